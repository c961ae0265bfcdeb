"""The one cause of a pod's wait and what would end it, as both `explain` and `pending` give them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from extender.analysis.explain.blockers import Blocker, was_tried
from extender.analysis.explain.nearest_nodes import NearestNodes
from extender.analysis.explain.remedies import Remedy, emptying, find_remedies
from extender.disruption.preemption import Preemption
from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.model.units import counted
from extender.queueing.admission import ADMISSION_RULES
from extender.queueing.positions import Position
from extender.scheduling.evaluator import unplaced
from extender.scheduling.upstream.dynamic_resources import unallocated
from extender.state.cluster import Cluster

NAMED_PODS = 3
_VOLUME_WORDS = ("volume", "available disk", "free storage", "pvc")


class Cause(NamedTuple):
    rule: str
    reason: str
    advice: str = ""  # This is given where no change to the pod or the nodes is called for.


class Diagnosis:
    """`misses` may be those of another pod that is alike."""

    def __init__(
        self, cluster: Cluster, pod: Pod, holds: list[Blocker], misses: NearestNodes, place: Position | None
    ) -> None:
        self._cluster, self._pod, self._holds, self._misses = cluster, pod, holds, misses
        self._place = place

    @cached_property
    def cause(self) -> Cause | None:
        """None for a pod that has a node or is yet to be made, if nothing is in its way."""
        pod, is_waiting = self._pod, self._pod.uid in self._cluster.pods and not self._pod.node
        obstacle = self._misses.cause()
        if self._holds:
            # The queue lifts Berth's own gate. Lifting it by hand would jump the line.
            in_line = self._place is not None and pod.gates == (GATE,) and len(self._holds) == 1
            return Cause(self._holds[0].rule, self._holds[0].reason, self._in_line() if in_line else "")
        if is_waiting and (victims := leaving_victims(self._cluster, pod)):
            there = self._misses.obstacles_on(pod.nominated or "")
            reason = f"waiting for its victims to leave {pod.nominated}: {some_pods(victims)}"
            advice = "Wait for their grace period to end. If it has, check the node's kubelet."
            return Cause(there[0].rule if there else "none", reason, advice)
        if obstacle is not None and obstacle.rule == "admission":
            advice = "Correct the manifest, or the object that the cause names."
            return Cause(obstacle.rule, obstacle.reason, advice)
        if obstacle is not None:
            in_line = obstacle.rule in ADMISSION_RULES
            return Cause(obstacle.rule, obstacle.reason, self._in_line() if in_line else "")
        if not self._cluster.nodes:
            return Cause("no_nodes", "the cluster has no nodes", "Add a node.")
        return self._although_it_fits() if is_waiting else None

    def remedies(self) -> Iterator[str]:
        lifting = tuple(each.remedy for each in self._holds)
        if self.cause is None:
            return
        if self.cause.advice:
            yield self.cause.advice
        elif self._misses.evaluation.passes:
            yield str(Remedy(lifting, None))
        elif self._pod.daemon_set and (emptied := emptying(self._misses)):
            # Moving pods comes first, since any change to a DaemonSet restarts its pod on every node.
            found = list(find_remedies(self._misses))
            move = next((each for each in found if each.removes_pods and len(each.changes) == 1), emptied)
            yield f"{move.after(lifting)} `berth make-room {self._make_room_argument()}` plans a safe move."
            yield from (str(each.after(lifting)) for each in found if each is not move)
        else:
            yield from (str(each.after(lifting)) for each in find_remedies(self._misses))

    def _make_room_argument(self) -> str:
        pod, stored = self._pod, self._cluster.daemon_sets.get(self._pod.daemon_set or "")
        is_stored = pod.uid in self._cluster.pods or (stored and stored.template.owner == pod.owner)
        return str(pod.daemon_set) if is_stored else "-f FILE"

    def _in_line(self) -> str:
        return (
            f"It waits in line for {self._place.waits_for}."
            if self._place
            else "Wait for the pods that go first."
        )

    def _although_it_fits(self) -> Cause:
        cluster, pod = self._cluster, self._pod
        for claim in filter(None, map(cluster.volumes.claims.get, pod.claim_keys)):
            if claim.selected_node and not claim.is_bound:
                its_class = cluster.volumes.classes.get(claim.class_name)
                maker = its_class.provisioner if its_class else "its provisioner"
                reason = f"claim {claim.metadata.name} waits for {maker} to make its volume"
                return Cause(
                    "volume", reason, "Check that the provisioner is running, and read the claim's events."
                )
        if pod.nominated:
            return Cause("none", f"it is about to be bound to {pod.nominated}", "Wait for its scheduler.")
        if not was_tried(pod):
            advice = f"Wait. If this lasts, check that {pod.scheduler} is running."
            return Cause("none", "it fits, and its scheduler has not placed it yet", advice)
        if claims := unallocated(cluster, unplaced(cluster, pod)):
            advice = "Free or add a device that it asks for, and check that the device's driver is running."
            return Cause("resource_claim", f"resource claim {claims[0]} is unallocated", advice)
        message = (pod.scheduler_message or "that it is unschedulable").partition(" preemption:")[0]
        reason = f"it fits by all that Berth could check, but its scheduler said: {message}"
        if pod.volumes.claims and any(word in message.lower() for word in _VOLUME_WORDS):
            return Cause("volume", reason, "Read the events of its claims.")
        advice = "If room has just appeared, wait. Otherwise check its scheduler's profile and extenders."
        return Cause("unknown", reason, advice)


def leaving_victims(cluster: Cluster, pod: Pod) -> list[Pod]:
    """kube-scheduler preempts no more for a pod while its nominated node has any of these."""
    there = cluster.placed.on(pod.nominated) if pod.nominated in cluster.nodes and pod.nominated else ()
    leaving = (each for each in there if each.node and each.terminating and each.priority < pod.priority)
    return sorted(leaving, key=lambda each: each.key)


def show_preemption(preemption: Preemption) -> str:
    return f"could preempt {some_pods(preemption.victims)} on {preemption.node}"


def some_pods(pods: list[Pod]) -> str:
    keys, rest = sorted(each.key for each in pods)[:NAMED_PODS], len(pods) - NAMED_PODS
    return ", ".join(keys) + (f" and {counted(rest, 'other')}" if rest > 0 else "")
