"""Every pod that waits for a node, grouped by workload and cause."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from extender.analysis.explain.blockers import Blockers
from extender.analysis.explain.diagnosis import Cause, Diagnosis
from extender.analysis.explain.nearest_nodes import NearestNodes, find_nearest_nodes
from extender.disruption.preemption import could_preempt
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.queueing.positions import Position, Positions
from extender.scheduling.evaluator import equivalence_class, unplaced
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.state.cluster import Cluster

MOST_PREEMPTION_TRIALS = 3
NO_REMEDY = "No small change lets it in. `berth explain --verbose` has every reason."


@dataclass
class Waiting:
    workload: str
    pods: list[Pod]  # The oldest comes first, and the remedy is for it.
    rule: str
    reason: str
    remedy: str
    notes: list[str]
    place: Position | None  # This is the oldest pod's place in its queue.


def pending(cluster: Cluster, namespace: str | None = None) -> list[Waiting]:
    """Those that have waited longest come first."""
    pods = cluster.pods.values() if namespace is None else cluster.pods_in(namespace)
    waiting = [pod for pod in pods if pod.node is None and not pod.terminating]
    report = _Report(cluster)
    for pod in sorted(waiting, key=lambda pod: (pod.created, pod.key)):
        report.add(pod)
    return list(report.groups.values())


class _Report:
    def __init__(self, cluster: Cluster) -> None:
        self.groups: dict[Hashable, Waiting] = {}
        self._cluster, self._holds, self._places = cluster, Blockers(cluster), Positions(cluster)
        self._misses: dict[Hashable, NearestNodes] = {}
        self._remedies: dict[Hashable, str] = {}

    def add(self, pod: Pod) -> None:
        cluster, holds = self._cluster, self._holds.on(pod)
        alike, place = equivalence_class(cluster, pod, Scope.ALL), self._places.of(pod)
        # A pod that is further back in line may be refused where one that is alike passes.
        if alike not in self._misses or (place and not holds and self._misses[alike].evaluation.passes):
            self._misses[alike] = find_nearest_nodes(cluster, unplaced(cluster, pod))
        diagnosis = Diagnosis(cluster, pod, holds, self._misses[alike], place)
        cause, workload = diagnosis.cause, "/".join(applied_as(pod))
        assert cause is not None
        # Each replica's claims are named after it, which makes no new cause.
        reason = cause.reason.replace(pod.name, "<pod>") if pod.volumes.claims and pod.name else cause.reason
        key = pod.namespace, workload, cause.rule, reason
        if group := self.groups.get(key):
            group.pods.append(pod)
            group.reason = group.reason if group.reason == cause.reason else reason
            return
        # A remedy depends on the namespace's LimitRanges, and may change the pod's siblings too.
        same = alike, pod.namespace, cause, tuple(holds), pod.workload, pod.may_preempt
        if same not in self._remedies:
            self._remedies[same] = self._remedy(pod, cause, diagnosis, self._misses[alike], held=bool(holds))
        notes = self._misses[alike].notes
        self.groups[key] = Waiting(
            workload, [pod], cause.rule, cause.reason, self._remedies[same], notes, place
        )

    def _remedy(
        self, pod: Pod, cause: Cause, diagnosis: Diagnosis, misses: NearestNodes, *, held: bool
    ) -> str:
        if not (held or cause.advice) and (node := self._node_to_preempt_on(pod, misses)):
            return f"Wait: it could preempt pods of a lower priority on {node}."
        return next(diagnosis.remedies(), NO_REMEDY)

    def _node_to_preempt_on(self, pod: Pod, misses: NearestNodes) -> str | None:
        """A scheduler preempts within moments, so this is rare, and a few likely nodes are enough to try."""
        curable = [
            group.nearest
            for group in misses.groups
            if not any(rule_named(each.rule).reads_only_the_node for each in group.failed)
        ]
        if not (pod.may_preempt and curable):
            return None
        lowest = self._lowest_priorities[:MOST_PREEMPTION_TRIALS]
        if not (outranked := [node for least, node in lowest if least < pod.priority]):
            return None
        # Where only a few nodes have pods to preempt, they matter more than the nearest misses do.
        likely = outranked if len(outranked) < MOST_PREEMPTION_TRIALS else [*curable[:2], outranked[0]]
        judged = misses.evaluation.cycle.pod
        return next((node for node in likely if could_preempt(self._cluster, judged, node)), None)

    @cached_property
    def _lowest_priorities(self) -> list[tuple[int, str]]:
        """The lowest priority on each node that has pods, in rising order."""
        on = self._cluster.placed.on
        found = (
            (min((each.priority for each in on(node)), default=None), node) for node in self._cluster.nodes
        )
        return sorted((least, node) for least, node in found if least is not None)
