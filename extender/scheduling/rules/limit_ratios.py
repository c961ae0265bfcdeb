"""The sum of limits on a node stays within ratio x allocatable, with room left for its DaemonSets' limits."""

from collections.abc import Iterator
from typing import ClassVar

from extender.model.pod import Pod
from extender.scheduling.changes import lowering
from extender.scheduling.rule import CycleState, Measure, Obstacle, Remedy, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check, NodeLimit
from extender_core.footprint import limit_column
from extender_core.ledger import Plane


class LimitRatios(Rule):
    name = "limit_ratio"
    reusable = True
    counts_room = True
    reads = ("footprint",)
    phrases: ClassVar = {"limits": "would exceed the limit ratio for {}"}

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        return bool(cluster.policy.limit_ratios)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return any(pod.footprint.limits.get(name) for name in cluster.policy.limit_ratios)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        column = cycle.cluster.ledger.column
        for name, ratio in cycle.cluster.policy.limit_ratios.items():
            if amount := cycle.pod.footprint.limits.get(name):
                limits, allocatable = limit_column(name), column(Plane.ALLOCATABLE, name)
                yield NodeLimit(
                    self.reason(f"node(s) would exceed the limit ratio for {name}", "limits", name),
                    name,
                    amount,
                    allocatable,
                    column(Plane.REQUESTED, limits),
                    column(Plane.RESERVED, limits),
                    ratio=ratio.as_integer_ratio(),
                    where=allocatable,
                    contested=self.reason(
                        f"node(s) had pods on their way that reach the limit ratio for {name}",
                        "contested",
                        name,
                    ),
                    assumed=column(Plane.ASSUMED, limits),
                )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for each in failed:
            yield each.obstacle(f"its limit is {each.show(each.needed)}, {each.show(each.room)} is left")

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        return lowering(cycle, obstacle, "limits")
