"""A cordoned node takes only the pods that tolerate it."""

from collections.abc import Iterator

from extender.model.node import CORDON
from extender.scheduling.rule import CycleState, NodeFilter, Obstacle, Remedy
from extender.scheduling.upstream.taint_toleration import untaint
from extender_core.fit import Check


class NodeUnschedulable(NodeFilter):
    name = "cordon"
    reads = ("constraints.tolerations",)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if not cycle.pod.constraints.tolerates(CORDON):
            yield cycle.cluster.columns.predicate(
                self.reason("cordoned"), None, lambda node: not node.unschedulable
            )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        yield Remedy(self.name, f"uncordon {node}", 1.5, lambda _: untaint(cycle.cluster, node, CORDON))
