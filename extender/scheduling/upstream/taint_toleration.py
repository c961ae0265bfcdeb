"""A pod must tolerate a node's NoSchedule and NoExecute taints."""

from collections.abc import Iterator

from extender.model.constraints import Taint
from extender.model.node import CORDON, Node
from extender.model.pod import Pod
from extender.model.selectors import show_taint
from extender.scheduling.rule import CycleState, Measure, Obstacle, UpstreamFilter
from extender_core.fit import Check


class TaintToleration(UpstreamFilter):
    name = "taint"
    checked_by_kubelet = reads_only_the_node = True
    reads = ("constraints.tolerations", "node")

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        pod, reason = cycle.pod, self.reason("untolerated taint")
        key = pod.constraints.tolerations, pod.node is None
        yield cycle.cluster.columns.predicate(reason, key, lambda node: not _untolerated(pod, node))

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for taint in _untolerated(cycle.pod, cycle.cluster.nodes[node]):
            yield Obstacle(self.name, f"untolerated taint {show_taint(taint)}")


def _untolerated(pod: Pod, node: Node) -> list[Taint]:
    taints = pod.constraints.forbidding(node.taints)
    if pod.node:
        # The kubelet ignores NoSchedule.
        return [taint for taint in taints if taint.effect == "NoExecute"]
    # A cordon's own taint is reported once, as the cordon.
    return [taint for taint in taints if not (node.unschedulable and taint == CORDON)]
