"""For each obstacle, a change to the pod or to the cluster that might remove it."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.model.api_admission import QuotaCharge
from extender.model.constraints import Taint, Toleration
from extender.model.kinds import Kind
from extender.model.node import CORDON, Node
from extender.model.pod import Pod
from extender.model.resources import is_extended, to_amount, to_milli
from extender.model.selectors import show_taint
from extender.model.shapes import Annotations, ClaimSpec, Metadata
from extender.model.units import show_amount, show_shortage
from extender.model.volumes import PersistentVolume, PersistentVolumeClaim
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import STARTUP_TAINTS
from extender_core.footprint import Footprint

MOST_REMOVED = 3
NEW_NODE = "a new node"
_MEBIBYTE = 2**20
# Kubernetes and its autoscalers set these because of the node's state, so a toleration is not offered.
_STATE_TAINTS = (
    "node.kubernetes.io/*",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt*",
    *STARTUP_TAINTS,
)


class Cure(NamedTuple):
    sort: str  # Two remedies made of the same sorts of cure are too alike to be worth showing both.
    text: str
    cost: float  # This ranks cures by how much they ask of the user. Adding a toleration costs 1.
    apply: Callable[[Pod], Pod | None]  # It runs in a fork, and returns the pod if it changes the pod.


def cures_for(cluster: Cluster, pod: Pod, node: Node, obstacles: list[Obstacle]) -> Iterator[list[Cure]]:
    """Yields the alternatives for each obstacle, or for all the shortages of one resource."""
    shortages: dict[str, int] = {}
    for each in obstacles:
        if each.resource and each.short and each.rule in ("resources", "daemonset", "reported_room"):
            shortages[each.resource] = max(shortages.get(each.resource, 0), each.short)
        else:
            yield list(_cures(cluster, pod, node, each))
    for resource, short in shortages.items():
        yield [*_lowering(cluster, pod, resource, short), *_freeing(cluster, pod, node, resource, short)]


def _cures(cluster: Cluster, pod: Pod, node: Node, obstacle: Obstacle) -> Iterator[Cure]:
    def wishing(text: str, cost: float, **wishes: Any) -> Cure:
        return Cure(obstacle.rule, text, cost, lambda pod: _with_wishes(pod, **wishes))

    match obstacle.rule:
        case "cordon":
            yield Cure("cordon", f"uncordon {node.name}", 1.5, lambda _: _untaint(cluster, node.name, CORDON))
        case "taint":
            for taint in node.taints:
                if obstacle.reason.endswith(f" {show_taint(taint)}"):
                    yield _for_taint(cluster, node, taint)
        case "node_selector":
            pairs = pod.constraints.node_selector
            wrong = ", ".join(f"{key}={value}" for key, value in pairs if node.labels.get(key) != value)
            kept = tuple((key, value) for key, value in pairs if node.labels.get(key) == value)
            yield wishing(f"correct or drop {wrong} in its node selector", 5, node_selector=kept)
        case "node_affinity" if not pod.daemon_set:
            yield wishing("correct or drop its required node affinity", 5, node_terms=None)
        case "pod_affinity":
            yield wishing("make its pod affinity preferred", 3, affinity=())
        case "spread":
            yield wishing("let its topology spread ScheduleAnyway", 3, spread=())
        case "pod_anti_affinity" | "existing_pod_anti_affinity":
            holders = _holders(cluster, obstacle)
            if obstacle.rule == "pod_anti_affinity" or all(_are_siblings(pod, each) for each in holders):
                text = "make its anti-affinity preferred"
                yield Cure("anti-affinity", text, 3, lambda pod: _without_anti_affinity(cluster, pod))
            else:
                yield from _removing(cluster, holders)
        case "host_ports" | "reserved_ports" | "daemonset":
            ports = ", ".join(map(str, pod.footprint.ports))
            text = f"change or drop its host port{'s' * (len(pod.footprint.ports) > 1)} {ports}"
            yield Cure("ports", text, 2.5, lambda pod: _with_footprint(pod, ports=()))
            yield from _removing(cluster, _holders(cluster, obstacle))
        case "limit_ratio" if obstacle.resource and obstacle.short:
            yield from _lowering(cluster, pod, obstacle.resource, obstacle.short, "limits")
        case "queue" if obstacle.resource and obstacle.short:
            yield from _for_queue(cluster, pod, obstacle, obstacle.resource, obstacle.short)
        case "quota" if obstacle.resource and obstacle.short:
            yield from _for_quota(pod, obstacle, obstacle.short)
        case "split":
            yield Cure(
                "split",
                "give its split a pool with room, or drop the split",
                3,
                lambda pod: replace(pod, split=None),
            )
        case "volume":
            yield from _removing(cluster, _holders(cluster, obstacle))
            if not obstacle.holders:
                yield from _for_claims(cluster, pod, node, obstacle)
        case "resource_claim":
            missing = re.fullmatch(r"resource claim (\S+) does not exist", obstacle.reason)
            text = (
                f"create resource claim {missing[1]}"
                if missing
                else f"give it devices that {node.name} can reach"
            )
            yield Cure("devices", text, 1 if missing else 5, lambda pod: replace(pod, resource_claims=()))


def adding_node_like(cluster: Cluster, node: Node) -> Cure:
    def add(_: Pod) -> None:
        own = (node.name, node.labels.get("kubernetes.io/hostname"))
        labels = {key: NEW_NODE if value in own else value for key, value in node.labels.items()}
        taints = tuple(each for each in node.taints if not _shows_state(each))
        fresh = replace(node, name=NEW_NODE, uid="", labels=labels, taints=taints)
        cluster.put_node(replace(fresh, unschedulable=False, reported=None))

    return Cure("node", f"add a node like {node.name}", 4, add)


def _for_taint(cluster: Cluster, node: Node, taint: Taint) -> Cure:
    if _shows_state(taint):
        text = f"get {node.name} working, so that it loses the taint {taint.key}"
        return Cure("repair", text, 3, lambda _: _untaint(cluster, node.name, taint))
    added = Toleration(taint.key, "Equal", taint.value, taint.effect)
    return Cure(
        "toleration",
        f"add a toleration for {show_taint(taint)}",
        # Few workloads belong beside the control plane, or on a node that is kept for its devices.
        5
        if taint.key.startswith("node-role.kubernetes.io/")
        else 3.5
        if taint.key in node.allocatable
        else 1,
        lambda pod: _with_wishes(pod, tolerations=(*pod.constraints.tolerations, added)),
    )


def _shows_state(taint: Taint) -> bool:
    return any(fnmatchcase(taint.key, each) for each in _STATE_TAINTS)


def _untaint(cluster: Cluster, name: str, taint: Taint) -> None:
    node = cluster.nodes[name]
    taints = tuple(each for each in node.taints if each.key != taint.key)
    cluster.put_node(replace(node, taints=taints, unschedulable=node.unschedulable and taint != CORDON))


def _lowering(
    cluster: Cluster, pod: Pod, resource: str, short: int, field: str = "requests"
) -> Iterator[Cure]:
    asked = getattr(pod.footprint, field).get(resource, 0)
    left = asked - short
    shown = show_amount(resource, left)
    if shown.endswith("i"):
        # A rounded amount may be more than there is room for.
        left -= left % _MEBIBYTE
        shown = f"{left >> 30}Gi" if left % 2**30 == 0 else f"{left >> 20}Mi"
    if left > 0 and resource != "pods" and _would_be_admitted(cluster, pod, resource, field, left):

        def lower(pod: Pod) -> Pod:
            amounts = dict(getattr(pod.footprint, field))
            return _with_footprint(pod, **{field: amounts | {resource: min(left, amounts[resource])}})

        cost = 1 + 5 * short / asked + 2 * is_extended(resource)
        must_be_equal = is_extended(resource) or resource.startswith("hugepages-")
        what = "request and limit" if must_be_equal else field[:-1]
        yield Cure(f"lower {field}", f"lower its {resource} {what} to {shown}", cost, lower)


def _would_be_admitted(cluster: Cluster, pod: Pod, resource: str, field: str, amount: int) -> bool:
    """Whether the API server could accept a pod whose requests or limits add up to this amount."""
    if field == "limits":
        return amount >= pod.footprint.requests.get(resource, 0)
    for each in cluster.stores[Kind.LIMIT_RANGE].items.values():
        for item in each.spec.limits or () if each.metadata.namespace == pod.namespace else ():
            least, ratio = (item.min or {}).get(resource), (item.max_limit_request_ratio or {}).get(resource)
            if least is not None and amount < to_amount(resource, least):
                return False
            if ratio and pod.footprint.limits.get(resource, 0) * 1000 > amount * to_milli(resource, ratio):
                return False
    return True


def _freeing(cluster: Cluster, pod: Pod, node: Node, resource: str, short: int) -> Iterator[Cure]:
    def size(other: Pod) -> int:
        return other.footprint.requests.get(resource, 0)

    others = [each for each in cluster.placed.on(node.name) if size(each) and may_be_removed(each)]
    others = sorted(
        (each for each in others if each.uid != pod.uid and not _are_siblings(pod, each)),
        key=lambda each: (size(each), each.key),
    )
    chosen: list[Pod] = []
    lacking = short
    while others and lacking > 0 and len(chosen) < MOST_REMOVED:
        chosen.append(next((each for each in others if size(each) >= lacking), others[-1]))
        others.remove(chosen[-1])
        lacking -= size(chosen[-1])
    if lacking <= 0:
        for cure in _removing(cluster, chosen):
            names = " and ".join(each.key for each in chosen)
            yield cure._replace(
                text=f"free {show_shortage(resource, short)} on {node.name} (removing {names} would do)"
            )


def _removing(cluster: Cluster, pods: list[Pod]) -> Iterator[Cure]:
    def remove(_: Pod) -> None:
        for each in pods:
            cluster.remove_pod(each.uid)

    if pods and all(map(may_be_removed, pods)):
        text = "remove " + " and ".join(f"{each.key} from {each.node}" for each in pods)
        yield Cure("removal", text, 2.5 + len(pods) / 2, remove)


def may_be_removed(pod: Pod) -> bool:
    return pod.node is not None and not (pod.eviction.daemon or pod.eviction.static)


def _holders(cluster: Cluster, obstacle: Obstacle) -> list[Pod]:
    return list(filter(None, (cluster.pod_named(*key.split("/", 1)) for key in obstacle.holders)))


def _for_queue(cluster: Cluster, pod: Pod, obstacle: Obstacle, resource: str, short: int) -> Iterator[Cure]:
    yield from _lowering(cluster, pod, resource, short)
    charged = cluster.queues.route(cluster.account_for(pod)).charged
    if queue := next((each for each in charged if obstacle.reason.startswith(f"queue {each} ")), None):
        most = cluster.policy.queues[queue].max[resource]
        text = f"raise the max of queue {queue} by {show_shortage(resource, short)}"
        if pod.footprint.requests[resource] <= most:
            text += ", or wait for its pods to free that"
        yield Cure("queue", text, 1, lambda _: cluster.set_queue_max(queue, {resource: most + short}))


def _for_quota(pod: Pod, obstacle: Obstacle, short: int) -> Iterator[Cure]:
    def enlarge(full: QuotaCharge, pod: Pod) -> Pod:
        assert pod.admission is not None
        larger = replace(full, room=full.room + short)
        charges = tuple(larger if each == full else each for each in pod.admission.charges)
        return replace(pod, admission=replace(pod.admission, charges=charges))

    for each in pod.admission.charges if pod.admission else ():
        if obstacle.reason.endswith(f" {each.quota} for {each.entry}"):
            text = f"raise {each.entry} in ResourceQuota {each.quota} by {show_amount(each.resource, short)}"
            yield Cure("quota", text, 1, partial(enlarge, each))


def _for_claims(cluster: Cluster, pod: Pod, node: Node, obstacle: Obstacle) -> Iterator[Cure]:
    named = [each for each in pod.volumes.claims if f"claim {pod.claim_name(each)} " in obstacle.reason]
    if not named:
        return
    names = " and ".join(f"claim {pod.claim_name(each)}" for each in named)

    def serve(pod: Pod) -> Pod:
        served = [
            replace(each, template=None, ephemeral=False, volume="", name=pod.claim_name(each))
            for each in named
        ]
        for each in served:
            volume = f"new volume for {pod.namespace}/{each.name}"
            metadata = Metadata(each.name, pod.namespace, annotations=Annotations(bind_completed="yes"))
            claim = PersistentVolumeClaim(metadata, ClaimSpec(volume_name=volume))
            cluster.put_object(Kind.VOLUME, volume, PersistentVolume(Metadata(volume)))
            cluster.put_object(Kind.VOLUME_CLAIM, claim.key, claim)
        claims = (*(each for each in pod.volumes.claims if each not in named), *served)
        return replace(pod, volumes=replace(pod.volumes, claims=claims))

    if re.fullmatch(r"claim \S+ (does not exist|is being deleted)", obstacle.reason):
        yield Cure("claim", f"create {names}{' anew' * obstacle.reason.endswith('deleted')}", 1, serve)
    elif missing := re.search(r"its (StorageClass \S+) does not exist", obstacle.reason):
        yield Cure("claim", f"create {missing[1]}, or a volume for {names}", 1, serve)
    elif maker := re.search(r"(\S+) has made no volume", obstacle.reason):
        text = f"get {maker[1]} to make the volume for {names} (the claim's events say what stops it)"
        yield Cure("claim", text, 1, serve)
    elif "has its volume elsewhere" in obstacle.reason:
        yield Cure("claim", f"move the data of {names} to a volume that {node.name} can reach", 7, serve)
    else:
        yield Cure("claim", f"give {names} a volume that {node.name} can reach", 2, serve)


def _are_siblings(pod: Pod, other: Pod) -> bool:
    return pod.workload is not None and pod.workload == other.workload


def _without_anti_affinity(cluster: Cluster, pod: Pod) -> Pod:
    """A change to a workload's template reaches all its pods."""
    for other in [each for each in cluster.pods_in(pod.namespace) if each.node and _are_siblings(pod, each)]:
        cluster.put_pod(_with_wishes(other, anti_affinity=()))
    return _with_wishes(pod, anti_affinity=())


def _with_wishes(pod: Pod, **wishes: Any) -> Pod:
    return replace(pod, constraints=replace(pod.constraints, **wishes))


def _with_footprint(pod: Pod, **parts: Any) -> Pod:
    kept = {name: getattr(pod.footprint, name) for name in ("requests", "limits", "ports")}
    return replace(pod, footprint=Footprint(**kept | parts))
