"""The pods that are never evicted to make room, and the nodes that are left alone."""

from extender.model.constraints import HOSTNAME
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY
from extender.model.volumes import PersistentVolume
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements

_SILENT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def protection_of(cluster: Cluster, pod: Pod, now: float, replacements: Replacements) -> str | None:
    """Why a pod must stay, in words that follow its name. `now` is in Unix seconds."""
    traits = pod.eviction
    if traits.static:
        return "is a static pod"
    if traits.daemon:
        return "is a DaemonSet's pod"
    if pod.owner is None:
        return "has no owner to replace it"
    if pod.runs_to_completion or pod.owner.kind == "Job":
        return "runs to completion, so its work would be lost"
    if pod.priority >= SYSTEM_CRITICAL:
        return "is system-critical"
    if traits.opts_out(now):
        return f"has the annotation {traits.opt_out}"
    if pod.group or pod.membership.gangs:
        return "is in a gang, whose other members could not go on without it"
    if traits.local_data:
        return f"has local data ({traits.local_data})"
    for key in pod.claim_keys if pod.volumes.claims else ():
        claim = cluster.stores[Kind.VOLUME_CLAIM].items.get(key)
        volume = claim and cluster.stores[Kind.VOLUME].items.get(claim.spec.volume_name or "")
        if volume is None:
            return "uses volumes that could not be read, so it may have local data"
        if _is_local(volume, cluster.nodes.get(pod.node or "")):
            return f"has local data (PersistentVolume {volume.key})"
    if cause := replacements.obstacle(pod):
        return cause
    replacement = replacements.of(pod)
    if replacement.constraints.tolerates(ANY_ROOM_TAINT) or pod.constraints.tolerates(ANY_ROOM_TAINT):
        return f"tolerates the taint {KEY}, so its replacement could come back"
    if replacement.group or replacement.membership.gangs:
        return "would be replaced by a member of a gang, which could not start alone"
    return None


def node_protection(node: Node) -> tuple[str, str] | None:
    """Why nothing is evicted from a node, and what would change that."""
    if node.opt_out:
        return f"the node has the annotation {node.opt_out}", "remove the annotation, or move a pod yourself"
    if is_silent(node):
        return "the node is not ready, so an evicted pod would not stop", "repair or replace the node"
    return None


def is_silent(node: Node) -> bool:
    """Whether its kubelet can't be relied on to stop a pod."""
    return not node.ready and any(taint.key in _SILENT for taint in node.taints)


def _is_local(volume: PersistentVolume, node: Node | None) -> bool:
    if volume.spec.local is not None or volume.spec.host_path is not None:
        return True
    # A CSI driver for local disks names the node or its host, often under a label of its own.
    names = ((node.name,), (node.labels.get(HOSTNAME),)) if node else ()
    required = (each for term in volume.node_terms or () for each in term.match_expressions or ())
    return any(each.operator == "In" and each.values in names for each in required)
