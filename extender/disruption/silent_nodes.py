"""The nodes that are unreachable or not ready, where a deleted pod stays."""

from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.cluster import Cluster

_SILENT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def is_silent(node: Node) -> bool:
    """Whether its kubelet can't be relied on to stop a pod."""
    return not node.ready and any(taint.key in _SILENT for taint in node.taints)


def never_stops(cluster: Cluster, pod: Pod) -> bool:
    """Whether no kubelet would confirm its deletion."""
    node = cluster.nodes.get(pod.node or "")
    return node is not None and is_silent(node)
