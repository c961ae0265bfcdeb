"""kube-scheduler guards plain room only against the pods that it has seen.

Where another scheduler has just bound a pod, Berth's view may be the fresher, so it guards that room itself.
"""

from collections.abc import Iterator

from extender.model.pod import Pod
from extender.scheduling.rule import CycleState, Measure, Obstacle, Rule
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes
from extender.state.cluster import Cluster
from extender_core.fit import Check, NodeLimit
from extender_core.ledger import Plane


class OtherSchedulers(Rule):
    name = "other_scheduler"
    reads = ("footprint", "scheduler")

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        return bool(cluster.foreign.by_scheduler)

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not cluster.foreign.callers

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return False

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, column = cycle.cluster, cycle.cluster.ledger.column
        for just_bound in cluster.foreign.by_scheduler.values() if cluster.foreign.callers else ():
            reason = self.reason("node(s) had pods on their way from two schedulers")
            for name, amount in amounts_on_nodes(cluster, cycle.pod):
                room = column(Plane.ALLOCATABLE, name), column(Plane.REQUESTED, name)
                assumed = column(Plane.ASSUMED, name)
                yield NodeLimit(
                    reason, name, amount, *room, where=just_bound, contested=reason, assumed=assumed
                )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> list[Obstacle]:
        return []  # Without assumed pods, this fails only where the rule for resources has said it all.
