"""Every pod that waits for a node, grouped by workload and cause."""

from collections.abc import Hashable
from dataclasses import dataclass

from extender.analysis.explain.blockers import Blockers
from extender.analysis.explain.diagnosis import Diagnosis
from extender.analysis.explain.nearest_nodes import NearestNodes, find_nearest_nodes
from extender.analysis.explain.preemptors import preemptors
from extender.analysis.explain.remedies import Search
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.queueing.positions import Position, Positions
from extender.scheduling.evaluator import equivalence_class, unplaced
from extender.scheduling.rule import Scope
from extender.state.cluster import Cluster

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
    return report.with_remedies()


class _Report:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._blockers, self._places = cluster, Blockers(cluster), Positions(cluster)
        self._groups: dict[Hashable, Waiting] = {}
        self._nearest: dict[Hashable, NearestNodes] = {}
        self._by_remedy: dict[Hashable, tuple[Pod, Diagnosis, list[Waiting]]] = {}

    def add(self, pod: Pod) -> None:
        cluster, blockers = self._cluster, self._blockers.on(pod)
        alike, place = equivalence_class(cluster, pod, Scope.ALL), self._places.of(pod)
        # A pod that is further back in its queue may be refused where one that is alike passes.
        if alike not in self._nearest or (place and not blockers and self._nearest[alike].evaluation.passes):
            self._nearest[alike] = find_nearest_nodes(cluster, unplaced(cluster, pod))
        diagnosis = Diagnosis(cluster, pod, blockers, self._nearest[alike], place)
        cause, workload = diagnosis.cause, "/".join(applied_as(pod))
        assert cause is not None
        if group := self._groups.get(key := (pod.namespace, workload, cause.key)):
            group.pods.append(pod)
            if pod.volumes.claims and group.reason != cause.reason:
                # Each replica's claims are named after it.
                group.reason = cause.reason.replace(pod.name, "<pod>")
            return
        notes = self._nearest[alike].notes
        group = self._groups[key] = Waiting(workload, [pod], cause.rule, cause.reason, "", notes, place)
        # A remedy depends on the namespace's LimitRanges, and may change the pod's siblings too.
        same = alike, pod.namespace, cause, tuple(blockers), pod.workload, pod.may_preempt
        self._by_remedy.setdefault(same, (pod, diagnosis, []))[2].append(group)

    def with_remedies(self) -> list[Waiting]:
        cluster, search, cases = self._cluster, Search(self._cluster), self._by_remedy.values()
        able = preemptors(
            cluster,
            [unplaced(cluster, pod) for pod, each, _ in cases if pod.may_preempt and each.seeks_victims],
        )
        for pod, diagnosis, groups in cases:
            remedy = next(diagnosis.remedies(search, preempts=pod.uid in able), NO_REMEDY)
            for group in groups:
                group.remedy = remedy
        return list(self._groups.values())
