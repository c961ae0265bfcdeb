"""The goal that a pod fits on a node."""

from dataclasses import dataclass

from extender.disruption.goal import Goal
from extender.disruption.plan import MoveOptions
from extender.disruption.search import PlanState, Search
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Offer


@dataclass(frozen=True, kw_only=True)
class FitPod(Goal):
    kind = Kind.POD

    pod: Pod

    @property
    def waiting(self) -> tuple[Pod, ...]:
        return (self.pod,) if self.due else ()

    def obstacles(self, cluster: Cluster) -> list[Obstacle]:
        evaluation = evaluate(cluster, self.pod, Offer.of(cluster.ledger, [self.node]))
        return [] if evaluation.passes else evaluation.obstacles()[self.node]

    def achieve(self, cluster: Cluster) -> None:
        cluster.place(self.pod, self.node)

    def subject_uid(self, cluster: Cluster) -> str | None:
        return self.pod.uid if self.pod.uid in cluster.pods else None

    def is_done(self, cluster: Cluster) -> bool:
        pod = cluster.pods.get(self.pod.uid)
        return pod is None or pod.terminating or pod.node is not None

    def protection(self, pod: Pod) -> str | None:
        is_sibling = pod.workload is not None and pod.workload == self.pod.workload
        return "is of the same workload, so its replacement would wait instead" if is_sibling else None


def cheapest_removal(
    cluster: Cluster, pod: Pod, node: str, replacements: Replacements | None = None
) -> list[Pod] | None:
    """The cheapest unprotected pods whose going lets a pod onto a node, wherever they would go."""
    state = PlanState(cluster, MoveOptions(), replacements)
    return Search(state, [FitPod(subject=pod.key, node=node, pod=pod)]).victims()
