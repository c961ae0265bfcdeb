"""What a run that moves pods keeps in the cluster until it ends, and so leaves there if it is killed."""

from extender.model.room_taint import expiry_on
from extender.state.cluster import Cluster


def tainted_nodes(cluster: Cluster) -> list[str]:
    return sorted(name for name, node in cluster.nodes.items() if expiry_on(node) is not None)


def has_taints_or_moves(cluster: Cluster) -> bool:
    return bool(tainted_nodes(cluster)) or any(pod.move for pod in cluster.pods.values())
