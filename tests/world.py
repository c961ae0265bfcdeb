"""A cluster and an extender in this process, with a clock and a watch that the test drives."""

import asyncio

import orjson

from extender.config.policy import Policy
from extender.model.events import Kind, ListBegan, ListEnded, listed, watched
from extender.scheduling.evaluator import evaluate_some, without_own_room
from extender.scheduling.rule import Scope
from extender.sidecar.extender import Extender
from extender.sidecar.metrics import Metrics
from extender.state.cluster import Cluster
from extender_core.offer import Verdict
from tests.harness.objects import pod, stored


class World:
    """Objects are dicts from tests.harness.objects. It stands in for the extender's WatchHealth too."""

    def __init__(self, *objects, policy=None, live=True):
        self.now = 1000.0
        self.stale = None
        self.during_wait = lambda: None  # what the watch shows while a call waits for it
        self.lost_contact_at = 0.0
        self.bound_unseen = {}  # The API server has these pods on these nodes, but the watch is late.
        self.gone_unseen = set()  # The API server lacks the pods with these names, but the watch is late.
        self.cluster = Cluster(Policy.model_validate(policy or {}), lambda: self.now, Kind)
        self.metrics = Metrics(self.cluster, self, None)
        self.extender = Extender(self.cluster, self, self.metrics, live=live, seed=0)
        objects = [each if "uid" in each["metadata"] else stored(each) for each in objects]
        for kind in Kind:
            self.relist(kind, *(each for each in objects if each["kind"] == kind.value))

    def staleness(self):
        return self.stale

    async def has_seen_budgets(self, namespaces, seconds):
        return True

    async def find_gone(self, pods, seconds):
        return [each for each in pods if each.name in self.gone_unseen]

    def cut_off_at(self):
        return self.lost_contact_at

    def note_refusal(self):
        pass

    def relist(self, kind, *objects):
        self.cluster.apply(ListBegan(kind))
        for each in objects:
            self.cluster.apply(listed(kind, orjson.dumps(each)))
        self.cluster.apply(ListEnded(kind, int(stored(pod())["metadata"]["resourceVersion"])))
        self.cluster.settle()

    def send(self, change, body):
        self.cluster.apply(watched(Kind(body["kind"]), change, orjson.dumps(body)))
        self.cluster.settle()
        return body

    def add(self, body, **metadata):
        return self.send("ADDED", stored(body, **metadata))

    def update(self, body, *, spec=None, status=None, **metadata):
        changed = body | {
            "spec": body["spec"] | (spec or {}),
            "status": body.get("status", {}) | (status or {}),
        }
        return self.send("MODIFIED", stored(changed, **metadata))

    def delete(self, body):
        return self.send("DELETED", stored(body))

    def bind(self, body, node):
        return self.update(body, spec={"nodeName": node})

    def set_policy(self, policy):
        self.cluster.set_policy(Policy.model_validate(policy))
        self.cluster.settle()

    def pass_time(self, seconds):
        self.now += seconds
        for each in self.cluster.assumed.overdue():
            self.cluster.resolve_doubt(each, self.bound_unseen.get(each.pod.name))
        self.cluster.settle()

    def amounts(self, plane, node):
        return {
            name: amount for name, amount in self.cluster.ledger.read(plane, node).items() if " " not in name
        }

    def filter(self, body, nodes=None):
        """The nodes that pass. `reasons` then has the rest."""
        reply = self._call(
            self.extender.filter, body, Nodes=None, NodeNames=nodes or list(self.cluster.nodes)
        )
        self.reasons = reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"]
        self.resolvable = list(reply["FailedNodes"])
        return reply["NodeNames"]

    def prioritize(self, body, nodes=None):
        reply = self._call(
            self.extender.prioritize, body, Nodes=None, NodeNames=nodes or list(self.cluster.nodes)
        )
        return {each["Host"]: each["Score"] for each in reply}

    def preempt(self, body, **victims):
        offered = {
            node: {"Pods": [{"UID": each["metadata"]["uid"]} for each in pods]}
            for node, pods in victims.items()
        }
        reply = self._call(self.extender.preempt, body, NodeNameToMetaVictims=offered)
        self.victims = reply["NodeNameToMetaVictims"]
        return list(self.victims)

    def offered_to(self, pod):
        """The nodes that kube-scheduler would offer. It knows nothing of Berth's rules or placeholders."""
        with self.cluster.fork() as cluster, without_own_room(cluster, pod):
            for uid in list(cluster.placeholders.items):
                cluster.placeholders.drop(uid)
            offer = evaluate_some(cluster, pod, lambda rule: rule.scope > Scope.POLICY)
            return offer.names(Verdict.PASSED, Verdict.CROWDED)

    def place(self, body):
        """Filter, and bind to the first node that passes, which it returns."""
        body = self.add(body)
        passed = (offered := self.offered_to(self.cluster.pods[body["metadata"]["uid"]])) and self.filter(
            body, offered
        )
        return self.bind(body, passed[0])["spec"]["nodeName"] if passed else None

    def woken(self):
        return [each.name for each in self.extender.state.unschedulable.sweep() if each]

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)

    def _call(self, verb, body, **fields):
        async def call():
            answer = asyncio.create_task(verb(orjson.dumps({"Pod": body, **fields})))
            await asyncio.sleep(0)
            # A wait for the watch passes on the test's clock.
            while not (await asyncio.wait([answer], timeout=0.01))[0]:
                self.during_wait()
                self.during_wait = lambda: None
                self.now += 0.25
            return orjson.loads(answer.result())

        return asyncio.run(call())
