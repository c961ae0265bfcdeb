"""Which pods and nodes are protected, and why. Whatever evicts a pod, or advises that, asks here.

A reason for a pod is in words that follow its name.
"""

from collections.abc import Hashable

from msgspec.structs import replace

from extender.disruption.attachments import sharing_an_attachment
from extender.disruption.silent_nodes import is_silent
from extender.disruption.victims import is_of_job, job_of
from extender.model.constraints import HOSTNAME
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.owners import controller_kind
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY, own_tolerations
from extender.model.volumes import PersistentVolume
from extender.state.cluster import Cluster
from extender.workloads.controllers import survives_stop
from extender.workloads.replacements import Replacements

_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_LEAVING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_PREEMPTIBILITY = "kai.scheduler/preemptibility"


def preemption_protection(cluster: Cluster, pod: Pod) -> str | None:
    """Why Berth never picks a pod as a victim. A higher priority outweighs the other reasons, not these."""
    if pod.eviction.belongs_to_its_node:
        return "is a static pod" if pod.eviction.static else "is a DaemonSet's pod"
    if pod.priority >= SYSTEM_CRITICAL:
        return "is system-critical"
    return (
        f"has the annotation {pod.eviction.opt_out}" if pod.eviction.opts_out(cluster.unix_time()) else None
    )


def pod_protection(cluster: Cluster, pod: Pod, *, delete_emptydir_data: bool = False) -> str | None:
    """Why a pod must stay, whatever would replace it."""
    if cause := preemption_protection(cluster, pod):
        return cause
    if pod.labels.get(_PREEMPTIBILITY) == "non-preemptible":
        return f"has the label {_PREEMPTIBILITY}=non-preemptible"
    if pod.owner is None:
        return "has no owner to replace it"
    if pod.runs_to_completion or pod.owner.kind == "Job":
        return "runs to completion, so its work would be lost"
    if pod.group or pod.membership.gangs:
        return "is in a gang, whose other members could not go on without it"
    return _data_protection(cluster, pod, delete_emptydir_data=delete_emptydir_data)


def stop_protection(cluster: Cluster, pod: Pod) -> str | None:
    """Why a pod is not stopped for a guarantee or a deadlock. Its whole Job or gang would go with it."""
    if cause := preemption_protection(cluster, pod):
        return cause
    if pod.owner is None:
        return "has no owner to replace it"
    if (node := cluster.nodes.get(pod.node or "")) and (found := node_protection(node)):
        return f"can't go, since {found[0]}"
    if is_of_job(pod):
        job = job_of(cluster, pod)
        if job is None or job.spec.managed_by not in (None, "kubernetes.io/job-controller"):
            return "belongs to a Job that Berth can't suspend"
        # With no `completions`, a Job makes no more pods after one has succeeded.
        if job.spec.completions is None and job.status.succeeded:
            return "belongs to a Job that would not start it again"
        if not (survives_stop(job, evicted=True) or survives_stop(job, evicted=False)):
            return "belongs to a Job that its podFailurePolicy would fail (ignore DisruptionTarget first)"
    # Any stop loses what is in memory.
    return _data_protection(cluster, pod, delete_emptydir_data=not pod.eviction.empty_dir_on_disk)


def _data_protection(cluster: Cluster, pod: Pod, *, delete_emptydir_data: bool) -> str | None:
    traits = replace(pod.eviction, empty_dir=False) if delete_emptydir_data else pod.eviction
    if traits.local_data:
        return f"has local data ({traits.local_data})"
    for key in pod.claim_keys if pod.volumes.claims else ():
        claim = cluster.stores[Kind.VOLUME_CLAIM].items.get(key)
        volume = claim and cluster.stores[Kind.VOLUME].items.get(claim.spec.volume_name or "")
        if volume is None:
            return "uses volumes that could not be read, so it may have local data"
        if _is_local(volume, cluster.nodes.get(pod.node or "")):
            return f"has local data (PersistentVolume {volume.key})"
    return None


def move_protection(
    cluster: Cluster, pod: Pod, replacements: Replacements, *, delete_emptydir_data: bool = False
) -> str | None:
    """Why a pod must stay, or would not be replaced at once on another node."""
    cause = pod_protection(cluster, pod, delete_emptydir_data=delete_emptydir_data)
    if cause := cause or replacements.obstacle(pod):
        return cause
    replacement = replacements.of(pod)
    if replacement.constraints.tolerates(ANY_ROOM_TAINT) or _tolerates_by_itself(pod):
        return f"tolerates the taint {KEY}, so its replacement could come back"
    if replacement.group or replacement.membership.gangs:
        return "would be replaced by a member of a gang, which could not start alone"
    for claim, other in sharing_an_attachment(cluster, replacement) if replacement.volumes.claims else ():
        return f"shares the ReadWriteOnce claim {claim.metadata.name} with {other.key} on {other.node}"
    return None


def advice_protection(
    cluster: Cluster, pod: Pod, replacements: Replacements, *, delete_emptydir_data: bool = False
) -> str | None:
    """As for a move. But advice evicts nothing, so it trusts an owner whose template was not read."""
    if controller_kind(pod):
        owner = cluster.peers.controller_of(pod)
        if not (owner and owner.spec.template.spec and owner.spec.template.spec.containers):
            return pod_protection(cluster, pod, delete_emptydir_data=delete_emptydir_data)
    return move_protection(cluster, pod, replacements, delete_emptydir_data=delete_emptydir_data)


def node_protection(node: Node) -> tuple[str, str] | None:
    """Why nothing is evicted from a node, and what would change that."""
    if node.opt_out:
        return f"the node has the annotation {node.opt_out}", "remove the annotation, or move a pod yourself"
    if is_silent(node):
        return "the node is not ready, so an evicted pod would not stop", "repair or replace the node"
    return None


def removal_protections(cluster: Cluster) -> dict[str, str]:
    """The nodes that may not be taken away even if their pods can move, each with the reason."""
    pools: dict[str, Hashable] = {}
    with_daemons, with_workloads, found = set(), set(), {}
    for name, node in cluster.nodes.items():
        pods = [pod for pod in cluster.placed.on(name) if not pod.terminating]
        daemon_sets = frozenset(pod.daemon_set for pod in pods if pod.daemon_set)
        pools[name] = node.pool or daemon_sets  # Without a label, a pool is known by its DaemonSets.
        if not all(pod.eviction.belongs_to_its_node for pod in pods):
            with_workloads.add(pools[name])
        elif daemon_sets and not node.unschedulable:
            with_daemons.add(name)
        if any(label in node.labels for label in _CONTROL_PLANE_LABELS):
            found[name] = "it is a control-plane node"
        elif protected := node_protection(node):
            found[name] = protected[0]
        elif is_leaving(node):
            found[name] = "an autoscaler is removing it already"
        elif is_starting(node) and not node.unschedulable:
            found[name] = "Karpenter has not initialized it yet"
        elif nominated := [pod.key for pod in pods if not (pod.node or pod.daemon_set)]:
            found[name] = f"{min(nominated)} is about to start there"
    # A pool that runs nothing else is there for its DaemonSets, as one for ingress or storage is.
    only_daemons = (name for name in with_daemons if pools[name] not in with_workloads)
    return dict.fromkeys(only_daemons, "its pool runs only DaemonSets, so it is there for them") | found


def is_leaving(node: Node) -> bool:
    return any(taint.key in _LEAVING for taint in node.taints)


def may_leave_soon(node: Node) -> bool:
    return any(taint.key == "DeletionCandidateOfClusterAutoscaler" for taint in node.taints)


def is_starting(node: Node) -> bool:
    return "karpenter.sh/nodepool" in node.labels and node.labels.get("karpenter.sh/initialized") != "true"


def _is_local(volume: PersistentVolume, node: Node | None) -> bool:
    if volume.spec.local is not None or volume.spec.host_path is not None:
        return True
    # A CSI driver for local disks names the node or its host, often under a label of its own.
    names = ((node.name,), (node.labels.get(HOSTNAME),)) if node else ()
    required = (each for term in volume.node_terms or () for each in term.match_expressions or ())
    return any(each.operator == "In" and each.values in names for each in required)


def _tolerates_by_itself(pod: Pod) -> bool:
    had = pod.constraints
    return had.tolerates(ANY_ROOM_TAINT) and replace(had, tolerations=own_tolerations(had)).tolerates(
        ANY_ROOM_TAINT
    )
