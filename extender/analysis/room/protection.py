"""The pods that are never evicted to make room, and the nodes that are left alone."""

from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY
from extender.state.cluster import Cluster

_OWNER_KINDS = {
    each.value: each for each in (Kind.REPLICA_SET, Kind.STATEFUL_SET, Kind.REPLICATION_CONTROLLER)
}
_SILENT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def protection_of(cluster: Cluster, pod: Pod, now: float) -> str | None:
    """Why a pod must stay, in words that follow its name. `now` is in Unix seconds."""
    traits = pod.eviction
    if traits.static:
        return "is a static pod"
    if traits.daemon:
        return "is a DaemonSet's pod"
    if pod.owner is None:
        return "has no owner to replace it"
    if pod.priority >= SYSTEM_CRITICAL:
        return "is system-critical"
    if traits.opts_out(now):
        return f"has the annotation {traits.opt_out}"
    if pod.group or pod.membership.gangs:
        return "is in a gang, whose other members could not go on without it"
    if volume := traits.local_data or (pod.volumes.claims and _local_volume(cluster, pod)):
        return f"has local data ({volume})"
    if pod.constraints.tolerates(ANY_ROOM_TAINT):
        return f"tolerates the taint {KEY}, so its replacement could come back"
    if kind := _OWNER_KINDS.get(pod.owner.kind):
        owner = cluster.stores[kind].items.get(f"{pod.namespace}/{pod.owner.name}")
        if owner is not None and (spec := owner.spec.template.spec) and spec.node_name:
            return "has a template that names its node"
    return None


def node_protection(node: Node) -> tuple[str, str] | None:
    """Why nothing is evicted from a node, and what would change that."""
    if node.opt_out:
        return f"the node has the annotation {node.opt_out}", "remove the annotation, or move a pod yourself"
    if not node.ready and any(taint.key in _SILENT for taint in node.taints):
        return "the node is not ready, so an evicted pod would not stop", "repair or replace the node"
    return None


def _local_volume(cluster: Cluster, pod: Pod) -> str | None:
    for key in pod.claim_keys:
        claim = cluster.stores[Kind.VOLUME_CLAIM].items.get(key)
        volume = claim and cluster.stores[Kind.VOLUME].items.get(claim.spec.volume_name or "")
        if volume is None:
            continue
        # A CSI driver for local disks names the node under a label of its own.
        required = (each for term in volume.node_terms or () for each in term.match_expressions or ())
        is_pinned = any(each.operator == "In" and each.values == (pod.node,) for each in required)
        if is_pinned or volume.spec.local is not None or volume.spec.host_path is not None:
            return f"PersistentVolume {volume.key}"
    return None
