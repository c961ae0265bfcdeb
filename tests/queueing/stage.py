"""A cluster in this process, with a stand-in for kube-scheduler that retries in the least helpful order."""

from datetime import UTC, datetime

import msgspec

from extender.model.planned_affinity import node_affinity_of
from extender.queueing.lost_members import LostMembers
from extender.queueing.running import AdmissionTimer
from extender.queueing.ungate import pods_to_ungate
from tests.queueing.driver import Driver
from tests.world import World

EPOCH = 1_800_000_000
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class Stage(World, Driver):
    """With `gated`, there is no sidecar."""

    def __init__(self, *objects, policy=None, gated=False):
        super().__init__(policy=policy)
        self.cluster.unix_time = lambda: EPOCH + self.now
        for body in objects:
            self.add(body)
        self.gated = gated
        self.bodies = {}
        self.planned = {}
        self._lost_members = LostMembers(self.cluster)
        self._timer = AdmissionTimer(self.cluster)

    @property
    def timestamp(self):
        return datetime.fromtimestamp(EPOCH + self.now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    @property
    def running(self):
        return sorted(name for name, body in self.bodies.items() if "nodeName" in body["spec"])

    def record(self, name):
        return self.cluster.pod_named("default", name)

    def store(self, body):
        self.bodies[body["metadata"]["name"]] = self.add(body, creationTimestamp=self.timestamp)

    def remove(self, name):
        self.delete(self.bodies.pop(name))

    def change(self, name, **changes):
        self.bodies[name] = self.update(self.bodies[name], **changes)

    def settle(self):
        last = None
        while last != self.running:
            last = self.running
            self._lost_members.keep_room()
            for name in self.release() if self.gated else ():
                self.lift(name)
            for name in reversed(list(self.bodies)):
                self.attempt(name)

    def release(self):
        pods = pods_to_ungate(self.cluster, self._timer, 1000)
        self.planned |= {pod.name: pod.constraints for pod in pods}
        return [pod.name for pod in pods]

    def lift(self, name):
        annotations = self.bodies[name]["metadata"].get("annotations", {})
        spec = {"schedulingGates": []}
        if name in self.planned:
            nodes = {"nodeAffinity": msgspec.to_builtins(node_affinity_of(self.planned[name]))}
            spec["affinity"] = self.bodies[name]["spec"].get("affinity", {}) | nodes
        self.change(
            name,
            spec=spec,
            annotations=annotations | {"berth.internal/admitted": self.timestamp},
        )

    def liking(self, name, node):
        labels = self.cluster.nodes[node].labels
        return sum(
            each.weight
            for each in self.planned[name].preferred_nodes
            if each.preference.matches(node, labels)
        )

    def attempt(self, name):
        pod, body = self.record(name), self.bodies[name]
        if pod.node or pod.gates or pod.scheduler != "default-scheduler":
            return
        nodes = self.offered_to(pod)
        if nodes and not self.gated:
            nodes = self.filter(body, nodes)
        if self.gated and name in self.planned:
            nodes.sort(key=lambda node: -self.liking(name, node))
        if nodes:
            self.change(name, spec={"nodeName": nodes[0]})
        elif not pod.unschedulable:
            self.change(name, status=UNSCHEDULABLE)
