"""Simulates a change on a seeded random cluster, then does it on the real control plane, and compares.

BERTH_SIMULATE_SEEDS=0-120 runs other seeds than the usual few.
"""

import json
import os
import re
import time
from collections import Counter

import pytest

from tests.analysis.simulate.random_changes import PRIORITIES, Case
from tests.e2e.observing import is_unschedulable
from tests.harness import HttpError, wait_until
from tests.harness.objects import namespace, priority_class, taint

SEEDS = range(*map(int, os.environ.get("BERTH_SIMULATE_SEEDS", "0-6").split("-")))
# The scheduler is a stock one, which reserves nothing.
POLICY = {"daemonSets": {"reserve": False}}
WORKLOADS = ("deployments", "statefulsets", "daemonsets", "replicasets")
# Nothing says that a controller has given up, so a cluster that still has work must be still for this long.
STILL_SECONDS = 1.2


class RealCluster:
    def __init__(self, plane):
        self.api = plane.api
        self.api.create_all([priority_class(*each) for each in PRIORITIES.items()])
        self._scheduler = plane.start_scheduler(qps=1000, podMaxBackoffSeconds=1)
        plane.start_controllers("deployment", "replicaset", "statefulset", "daemonset", "disruption")
        plane.start_kubelet()

    def build(self, case):
        self.namespace, self._to_evict = case.namespace, []
        self.api.create_all([namespace(case.namespace), *case.nodes])
        self.api.create_all(case.agents)
        self.settle()
        self.api.create_all(case.workloads + case.others)
        return self.settle()

    def drain(self, nodes):
        cordon = taint("node.kubernetes.io/unschedulable")
        for name in nodes:
            taints = [*self.api.get("nodes", name)["spec"].get("taints", ()), cordon]
            self.api.patch("nodes", name, {"spec": {"unschedulable": True, "taints": taints}})
        movable = [each for each in self._pods_on(nodes) if _owner_kind(each) != "DaemonSet"]
        self._to_evict = [
            each for each in movable if _owner_kind(each) and "emptyDir" not in str(each["spec"])
        ]
        return {each["metadata"]["uid"] for each in movable}

    def lose(self, nodes):
        """The pod garbage collector would delete the nodes' pods, but only after a minute."""
        for name in nodes:
            self.api.delete("nodes", name)
        while pods := self._pods_on(nodes):
            for each in pods:
                self.api.delete("pods", each["metadata"]["name"], self.namespace, uid=each["metadata"]["uid"])

    def release(self, manifests):
        for manifest in manifests:
            if self.api.get(manifest["kind"], manifest["metadata"]["name"], self.namespace):
                self.api.replace(manifest)
            else:
                self.api.create(manifest)

    def settle(self):
        """Returns the pods, once the scheduler and the controllers have done all that they can."""
        last, since = None, 0

        def settled():
            nonlocal last, since
            self._to_evict = [each for each in self._to_evict if not self._evict(each)]
            workloads = [each for kind in (*WORKLOADS, "poddisruptionbudgets") for each in self._list(kind)]
            pods = self._list("pods")
            state = [each["metadata"]["resourceVersion"] for each in (*workloads, *pods)]
            if state != last or not all(map(_is_at_rest, pods)) or not all(map(_is_observed, workloads)):
                last, since = state, time.monotonic()
                return None
            is_done = (
                not self._to_evict and all(map(_is_complete, workloads)) and not any(map(_is_pending, pods))
            )
            if not is_done and self._scheduler_is_busy():
                since = time.monotonic()
            return [pods] if is_done or time.monotonic() - since > STILL_SECONDS else None

        return wait_until(lambda: time.sleep(0.1) or settled(), 120, "the cluster to settle")[0]

    def clear(self):
        def is_empty():
            for kind in (*WORKLOADS, "poddisruptionbudgets", "pods", "nodes"):
                self.api.request(
                    "DELETE", self.api.path(kind, None, self.namespace), {"gracePeriodSeconds": 0}
                )
            return not any(map(self._list, (*WORKLOADS, "pods")))

        wait_until(is_empty, what="the case to be deleted")

    def _evict(self, pod):
        name = pod["metadata"]["name"]
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": options,
        }
        try:
            self.api.request("POST", self.api.path("pods", name, self.namespace, "eviction"), eviction)
        except HttpError as error:
            return error.status == 404 or "Precondition failed" in str(error)
        return True

    def _scheduler_is_busy(self):
        waiting = r'^scheduler_pending_pods\{queue="(?:active|backoff)"\} [1-9]'
        return re.search(waiting, self._scheduler.metrics_text(), re.MULTILINE)

    def _pods_on(self, nodes):
        return [each for each in self._list("pods") if each["spec"].get("nodeName") in nodes]

    def _list(self, kind):
        return self.api.list(kind, self.namespace)


def _owner_kind(pod):
    return next((each["kind"] for each in pod["metadata"].get("ownerReferences", ())), None)


def _is_pending(pod):
    return not pod["spec"].get("nodeName")


def _is_at_rest(pod):
    if "deletionTimestamp" in pod["metadata"]:
        return False
    return is_unschedulable(pod) if _is_pending(pod) else pod["status"]["phase"] == "Running"


def _is_observed(workload):
    return workload["status"].get("observedGeneration") == workload["metadata"]["generation"]


def _is_complete(workload):
    status = workload["status"]
    if workload["kind"] == "PodDisruptionBudget":
        return status["currentHealthy"] == status["expectedPods"] > 0
    if workload["kind"] == "DaemonSet":
        counts = ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady")
        return len({status.get(each, 0) for each in counts}) == 1
    counts = ("replicas", "readyReplicas", *["updatedReplicas"] * (workload["kind"] != "ReplicaSet"))
    return all(status.get(each, 0) == workload["spec"]["replicas"] for each in counts)


def compare(real, berth, kubeconfig, case):
    """Returns the simulated result, and how reality differed if it did."""
    before = real.build(case)
    if case.kind == "release":
        flags = ["-f", berth.write("release.json", case.release)]
    else:
        flags = [word for name in case.targets for word in (f"--{case.kind}", name)]
    answer = berth.json("simulate", *flags, "--kubeconfig", kubeconfig, policy=POLICY)

    movable = getattr(real, case.kind)(case.release or case.targets) or set()
    after = real.settle()
    real.clear()
    were_pending = {each["metadata"]["uid"] for each in before if _is_pending(each)}
    pending = [each for each in after if _is_pending(each) and each["metadata"]["uid"] not in were_pending]
    blocked = [each for each in after if each["metadata"]["uid"] in movable]
    agrees = {"fits": not pending, "tight": True, "stranded": bool(pending)}[answer["result"]]
    if agrees and (answer["result"] == "tight" or bool(blocked) == bool(answer["blocked"])):
        return answer["result"], None
    details = {
        "change": case.targets if case.kind != "release" else list(map(_sketch, case.release)),
        "nodes": [
            [each["metadata"]["labels"], each["status"]["capacity"]["cpu"], each["spec"]]
            for each in case.nodes
        ],
        "workloads": list(map(_sketch, case.workloads + case.agents)),
        "before": _places(before),
        "after": _places(after),
        "pending": [
            [each["metadata"]["name"], each["status"]["conditions"][0].get("message")] for each in pending
        ],
        "blocked": _places(blocked),
        "answer": {key: answer[key] for key in ("orders", "placements", "stranded", "blocked", "preempted")},
    }
    return answer["result"], json.dumps(details)


def _places(pods):
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}


def _sketch(workload):
    spec = workload["spec"]
    return [
        workload["kind"],
        workload["metadata"]["name"],
        spec.get("replicas"),
        spec.get("strategy"),
        spec["template"]["spec"],
    ]


@pytest.mark.timeout(60 * len(SEEDS))
def test_what_fits_leaves_no_pod_pending_and_what_is_stranded_leaves_one(plane, berth, capsys):
    real, results, differences = RealCluster(plane), Counter(), {}
    for seed in SEEDS:
        case = Case(seed)
        result, difference = compare(real, berth, plane.kubeconfig, case)
        results[result] += 1
        if difference:
            differences[seed] = difference
        if "BERTH_SIMULATE_SEEDS" in os.environ:
            with capsys.disabled():
                print(f"\nseed {seed}: {case.kind}: {result}: {difference or 'agrees'}", flush=True)
    assert not differences
    assert results["fits"] and results["stranded"], "the seeds should give both results"
