"""A pod that names its node can go to no other."""

from collections.abc import Iterator

from extender.model.pod import Pod
from extender.scheduling.rule import CycleState, UpstreamFilter
from extender.state.cluster import Cluster
from extender_core.fit import Check, Predicate


class NodeName(UpstreamFilter):
    name = "node_name"
    checked_by_kubelet = reads_only_the_node = selects_nodes = True
    reads = ("node",)

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not pod.node

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if node := cycle.pod.node:
            yield Predicate(self.reason(f"not the node that it names ({node})", subject=node), node.__eq__)
