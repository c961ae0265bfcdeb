"""The one cause of a pod's wait and what would end it, as both `explain` and `pending` give them."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from extender.analysis.explain.blockers import Blocker, was_tried
from extender.analysis.explain.nearest_nodes import NearestNodes
from extender.analysis.explain.remedies import Fix, Search, find_fixes
from extender.analysis.explain.removals import show_removal, some_pods
from extender.disruption.preemption import leaving_victims
from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.queueing.admission import ADMISSION_RULES
from extender.queueing.positions import Position
from extender.state.cluster import Cluster

_VOLUME_WORDS = ("volume", "available disk", "free storage", "pvc")


class PendingCause(NamedTuple):
    rule: str
    key: Hashable  # Causes with equal keys are the same, however they are worded.
    reason: str
    advice: str = ""  # This is given where no change to the pod or the nodes is called for.


class Diagnosis:
    """`nearest` may be those of another pod that is alike."""

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        blockers: list[Blocker],
        nearest: NearestNodes,
        place: Position | None,
    ) -> None:
        self._cluster, self._pod, self._blockers, self._nearest = cluster, pod, blockers, nearest
        self._place = place

    @cached_property
    def cause(self) -> PendingCause | None:
        """None for a pod that has a node or is yet to be made, if nothing is in its way."""
        pod, is_waiting = self._pod, self._pod.uid in self._cluster.pods and not self._pod.node
        obstacle = self._nearest.cause()
        if self._blockers:
            # The queue lifts Berth's own gate. Lifting it by hand would jump the queue.
            (rule, reason, _), *others = self._blockers
            advice = self._queue_advice() if self._place and pod.gates == (GATE,) and not others else ""
            return PendingCause(rule, (rule, pod.gates, pod.scheduler), reason, advice)
        if is_waiting and (victims := leaving_victims(self._cluster, pod)):
            there = self._nearest.obstacles_on(pod.nominated or "")
            reason = f"waiting for its victims to leave {pod.nominated}: {some_pods(victims)}"
            advice = "Wait for their grace period to end. If it has, check the node's kubelet."
            rule = there[0].rule if there else "none"
            return PendingCause(rule, ("victims", pod.nominated), reason, advice)
        if obstacle is not None:
            advice = self._queue_advice() if obstacle.rule in ADMISSION_RULES else ""
            if obstacle.rule == "admission":
                advice = "Correct the manifest, or the object that the cause names."
            return PendingCause(obstacle.rule, obstacle.key, obstacle.reason, advice)
        if not self._cluster.nodes:
            return PendingCause("no_nodes", "no_nodes", "the cluster has no nodes", "Add a node.")
        return self._although_it_fits() if is_waiting else None

    @property
    def seeks_victims(self) -> bool:
        """Whether its scheduler would now look for victims, if the pod may preempt."""
        is_refused = not (self._nearest.evaluation.passes or self._pod.node or self._blockers)
        return is_refused and not leaving_victims(self._cluster, self._pod)

    def remedies(self, search: Search, *, preempts: bool) -> Iterator[str]:
        if self.cause is None:
            return
        if preempts and self._pod.uid in self._cluster.pods:
            yield "Wait: it could preempt pods of a lower priority."
        if not preempts and self._moves_may_help and (offer := search.removals.offer_of_moves(self._pod)):
            yield offer
        lifting = tuple(each.remedy for each in self._blockers)
        if self.cause.advice:
            yield self.cause.advice
        elif self._nearest.evaluation.passes:
            yield str(Fix(lifting, None))
        else:
            find = (
                self._fixes_for_daemon_set
                if self._pod.daemon_set
                else partial(find_fixes, self._nearest, self._pod)
            )
            yield from (str(each._replace(changes=lifting + each.changes)) for each in find(search))

    @property
    def _moves_may_help(self) -> bool:
        pod = self._pod
        is_waiting = pod.uid in self._cluster.pods and not (pod.node or pod.nominated or pod.daemon_set)
        is_held = any(each.rule != "gate" or pod.gates != (GATE,) for each in self._blockers)
        return is_waiting and not is_held and not self._nearest.evaluation.passes

    def _fixes_for_daemon_set(self, search: Search) -> Iterator[Fix]:
        """Moving pods comes first, since any change to a DaemonSet restarts its pod on every node."""
        pod, fixes = self._pod, find_fixes(self._nearest, self._pod, search)
        node = pod.constraints.pinned_to or ""
        if pod.uid not in self._cluster.pods:
            stored = self._cluster.daemon_sets.get(pod.daemon_set or "")
            argument = pod.daemon_set if stored and stored.template.owner == pod.owner else "-f FILE"
            note = f"`berth make-room {argument}` says whether a move is safe."
            for each in sorted(fixes, key=lambda each: not each.removes_pods):
                yield each._replace(note=note) if each.removes_pods else each
        elif moved := search.removals.moved_by_make_room(pod.daemon_set or "", node):
            text = show_removal(node, self._nearest.obstacles_on(node), moved)
            is_safe = search.removals.is_checked(pod.daemon_set or "")
            move = "a safe move" if is_safe else "a move, and says what it could not check"
            yield Fix((text,), node, note=f"`berth make-room {pod.daemon_set}` plans {move}.")
            yield from (each for each in fixes if not each.removes_pods)
        elif moved := search.removals.moved_by_make_room(pod.daemon_set or "", node, allow_downtime=True):
            text = show_removal(node, self._nearest.obstacles_on(node), moved)
            note = f"`berth make-room {pod.daemon_set} --allow-downtime` plans a move with downtime."
            yield Fix((text,), node, note=note)
            yield from (each for each in fixes if not each.removes_pods)
        else:
            yield from sorted(fixes, key=lambda each: not each.removes_pods)

    def _queue_advice(self) -> str:
        return (
            f"It waits in line for {self._place.waits_for}."
            if self._place
            else "Wait for the pods that go first."
        )

    def _although_it_fits(self) -> PendingCause:
        cluster, pod = self._cluster, self._pod
        for claim in filter(None, map(cluster.volumes.claims.get, pod.claim_keys)):
            if claim.selected_node and not claim.is_bound:
                its_class = cluster.volumes.classes.get(claim.class_name)
                maker = its_class.provisioner if its_class else "its provisioner"
                reason = f"claim {claim.metadata.name} waits for {maker} to make its volume"
                advice = "Check that the provisioner is running, and read the claim's events."
                return PendingCause("volume", ("provisioner", maker), reason, advice)
        if pod.nominated:
            reason = f"it is about to be bound to {pod.nominated}"
            return PendingCause("none", ("nominated", pod.nominated), reason, "Wait for its scheduler.")
        if not was_tried(pod):
            advice = f"Wait. If this lasts, check that {pod.scheduler} is running."
            return PendingCause("none", "untried", "it fits, and its scheduler has not placed it yet", advice)
        message = (pod.scheduler_message or "Unschedulable").partition(" preemption:")[0]
        reason = f"it fits by all that Berth could check, but its scheduler said: {message}"
        # Each replica's claims are named after it, which makes no new cause.
        key = "scheduler", message.replace(pod.name, "") if pod.volumes.claims else message
        if pod.volumes.claims and any(word in message.lower() for word in _VOLUME_WORDS):
            return PendingCause("volume", key, reason, "Read the events of its claims.")
        advice = "If room has just appeared, wait. Otherwise check its scheduler's profile and extenders."
        return PendingCause("unknown", key, reason, advice)
