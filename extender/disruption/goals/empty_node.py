"""The goal that a node runs nothing but its own pods, and the goal that one of the others fits elsewhere."""

from collections.abc import Container
from dataclasses import dataclass

from msgspec.structs import replace

from extender.disruption.goal import Cost, Goal
from extender.disruption.goals.fit_pod import FitPod
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class EmptyNode(Goal):
    kind = Kind.NODE
    event_reason, purpose = "EmptyingNode", "to empty"

    def obstacles(self, cluster: Cluster) -> list[Obstacle]:
        pods = tuple(pod.key for pod in pods_to_move(cluster, self.node))
        return [Obstacle("empty_node", "the node has pods", holders=pods)] if pods else []

    def achieve(self, cluster: Cluster) -> None:
        """The moves are the whole outcome."""

    def subject_uid(self, cluster: Cluster) -> str | None:
        return node.uid if (node := cluster.nodes.get(self.node)) else None


@dataclass(frozen=True, kw_only=True)
class MakeWay(FitPod):
    """Pods leave a node that stays, for the replacement of a pod from a node that goes."""

    moved: Container[str] = ()  # These have moved already, or are yet to be made.

    def obstacles(self, cluster: Cluster) -> list[Obstacle]:
        # The search taints the node, but the executor of a drain does not.
        node = cluster.nodes[self.node]
        with cluster.fork():
            cluster.put_node(
                replace(node, taints=tuple(each for each in node.taints if each != ANY_ROOM_TAINT))
            )
            return super().obstacles(cluster)

    def protection(self, pod: Pod) -> str | None:
        return "has moved once already" if pod.uid in self.moved else super().protection(pod)

    def cost(self, pod: Pod, node: Node) -> Cost:
        rank, size = super().cost(pod, node)
        return rank, size + deletion_cost(pod)


def pods_to_move(cluster: Cluster, node: str) -> list[Pod]:
    return [
        pod
        for pod in cluster.placed.on(node)
        if pod.node and not (pod.eviction.belongs_to_its_node or pod.terminating or pod.is_released)
    ]


def deletion_cost(pod: Pod) -> int:
    """What its owner says that losing it costs. Berth's own costs only order the scaling down."""
    cost = pod.deletion_cost
    if cost is None or pod.berth_set_deletion_cost or len(cost) > 11:
        return 0
    return int(cost) if cost.removeprefix("-").isdecimal() else 0
