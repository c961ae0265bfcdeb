"""The nodes that are unreachable or not ready, where a deleted pod stays."""

from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.cluster import Cluster

UNREACHABLE = "node.kubernetes.io/unreachable"
_SILENT = ("node.kubernetes.io/not-ready", UNREACHABLE)


def is_silent(node: Node) -> bool:
    """Whether its kubelet can't be relied on to stop a pod."""
    return not node.ready and any(taint.key in _SILENT for taint in node.taints)


def is_unreachable(node: Node) -> bool:
    """Whether its kubelet does not answer at all."""
    return not node.ready and any(taint.key == UNREACHABLE for taint in node.taints)


def never_stops(cluster: Cluster, pod: Pod) -> bool:
    """A kubelet that reports its node as not ready is taken to stop any pod that is not Terminating yet."""
    node = cluster.nodes.get(pod.node or "")
    return node is not None and (is_silent(node) if pod.terminating else is_unreachable(node))
