"""The pod that a DaemonSet's controller makes next, and the nodes that it makes one for."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from extender.model.api_admission import ApiAdmission
from extender.model.daemonset import DaemonSet
from extender.model.footprint import footprint_of
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import OwnerReference, PodStatus
from extender.model.with_security import security_in
from extender.scheduling.evaluator import unplaced
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import GENERATION, largest
from extender.workloads.api_admission.draft import Draft
from extender.workloads.api_admission.limit_ranger import apply_limit_ranges
from extender.workloads.api_admission.placement import apply_priority
from extender.workloads.api_admission.pod_security import enforced_level
from extender.workloads.api_admission.resource_quota import quota_charges
from extender.workloads.api_admission.stored_template import Sibling, with_security_checked
from extender_core.footprint import Footprint


def next_pod(cluster: Cluster, daemon_set: DaemonSet) -> Pod:
    """It has the size that API admission will give it, and is not pinned to a node."""
    template = daemon_set.template
    generation = {GENERATION: daemon_set.generation} if daemon_set.generation else {}
    return replace(
        template,
        labels={**template.labels, **generation},
        owner=OwnerReference(kind="DaemonSet", name=template.name, uid=daemon_set.uid, controller=True),
        eviction=replace(template.eviction, daemon=True),
        # A manifest's template has been through API admission already.
        footprint=template.footprint if template.admission else _next_size(cluster, daemon_set),
    )


def _next_size(cluster: Cluster, daemon_set: DaemonSet) -> Footprint:
    """Its pods show what admission adds, but it may have none, or none since a LimitRange was made."""
    seen, template = cluster.reservations.next_size(daemon_set), daemon_set.template
    draft = Draft(cluster, template.namespace, template.sizing)
    apply_limit_ranges(draft)
    return largest([seen, footprint_of(draft.spec, PodStatus())]) if draft.changes else seen


def admitted(cluster: Cluster, pod: Pod) -> Pod:
    """Adds what LimitRanges, PriorityClasses and quotas make of a stored DaemonSet's next pod."""
    if pod.admission:
        return pod
    draft = Draft(cluster, pod.namespace, pod.sizing)
    apply_limit_ranges(draft)
    apply_priority(draft)
    if (priority := draft.spec.priority) is not None:
        pod = replace(pod, priority=priority).with_extras(may_preempt=draft.spec.preemption_policy != "Never")
    charges = tuple(quota_charges(draft, pod, cluster.pods_in(pod.namespace)))
    is_judged = charges or draft.refusals
    return pod.with_admission(ApiAdmission(tuple(draft.refusals), charges=charges)) if is_judged else pod


def secured(cluster: Cluster, daemon_set: DaemonSet, pod: Pod, old: Pod | None = None) -> Pod:
    """Adds what Pod Security and the ServiceAccount plugin make of a stored DaemonSet's next pod."""
    if daemon_set.template.admission:
        return pod
    daemons = cluster.reservations.daemons_of(daemon_set.key)
    own = [old] if old else (each for pods in daemons.on_node.values() for each in pods)
    # Where no level is enforced, only the account matters, and that is not worth a visit to every node.
    most = None if enforced_level(Draft(cluster, pod.namespace, pod.sizing)) else 1
    shown = islice(filter(security_in, own), most)
    sibling = None
    if newest := max(shown, key=lambda each: (each.created, each.name), default=None):
        sibling = Sibling(newest, daemon_set.template.sizing, daemons.is_current(newest, daemon_set))
    return with_security_checked(cluster, pod, f"DaemonSet {daemon_set.key}", daemon_set.security, sibling)


def next_in_place_of(cluster: Cluster, pod: Pod) -> Pod:
    """What takes the place of a node agent's pod, with that pod's name and UID."""
    daemon_set = cluster.daemon_sets.get(pod.daemon_set or "")
    if daemon_set is None or pod.admission:
        return unplaced(cluster, pod)
    made = secured(cluster, daemon_set, admitted(cluster, next_pod(cluster, daemon_set)), pod)
    return replace(made, uid=pod.uid, name=pod.name, daemon_set=pod.daemon_set)


def as_applied(cluster: Cluster, template: Pod, *, surges: bool) -> DaemonSet:
    """The DaemonSet that a manifest would make, over any of the same name."""
    known = cluster.daemon_sets.get(template.key)
    uid = known.uid if known else "manifest"
    return DaemonSet(
        template.key,
        uid,
        None,
        template,
        generation="new",
        rolled_out=False,
        surges=surges,
        terminating=False,
    )


def belongs_on(cluster: Cluster, daemon_set: DaemonSet, node: Node, ignoring: Collection[str] = ()) -> bool:
    """Whether its controller wants a pod there, once the taints with the keys in `ignoring` are lifted."""
    return (
        not daemon_set.terminating
        and cluster.reservations.daemons_of(daemon_set.key).may_run_on(daemon_set, node)
        and all(taint.key in ignoring for taint in daemon_set.forbidding(node))
    )


def next_pods(cluster: Cluster, daemon_set: DaemonSet, nodes: Iterable[Node]) -> Iterator[tuple[Pod, str]]:
    """Gives a pod, with the node that it is for, for each of the nodes that the DaemonSet belongs on."""
    pod = secured(cluster, daemon_set, admitted(cluster, next_pod(cluster, daemon_set)))
    for node in nodes:
        if belongs_on(cluster, daemon_set, node):
            uid = f"{pod.uid} {daemon_set.generation} on {node.name}"
            yield replace(pod, uid=uid, name=unused_name(cluster, pod, node.name)), node.name


def unused_name(cluster: Cluster, template: Pod, suffix: object) -> str:
    name = f"{template.name.rstrip('-')}-{suffix}"
    while cluster.pod_named(template.namespace, name):
        name += "x"
    return name
