"""Keeps scarce resources, such as GPUs, usable by the pods that are likely to ask for them."""

from extender.model.claims import UNSEEN_CLAIM
from extender.model.pod import Pod
from extender.scheduling.upstream.device_scores import prefer_alternatives
from extender.state.cluster import Cluster
from extender.state.indexes.demand import DEVICES
from extender_core.column import Column
from extender_core.fragmentation import reward_best, subtract_fragmentation
from extender_core.ledger import Plane
from extender_core.offer import Offer
from extender_core.score import subtract_stranding

# These are costs. The policy's strategy ranges from 0 to 1, so each of them outweighs it.
_FRAGMENTING_A_UNIT = 64.0
# The next three don't depend on demand. They break ties, and decide until a pod has asked for the resource.
_STRANDING_A_UNIT = 4.0
_INTRUDING = 4.0
_LEAVING_A_UNIT_IDLE = 4.0
# To get the devices that it would rather have matters more to a pod than all of those.
_ALTERNATIVES = 1000
# Among nodes that differ by less than this, kube-scheduler's own scores choose.
_TOLERANCE = 1.0

# By resource, as `subtract_stranding` takes them. The ledger has the supply of those that nodes list.
_Supplies = dict[str, tuple[Column, Column, int] | None]


def protect_scarce(cluster: Cluster, pod: Pod, offer: Offer, points: float | None = None) -> None:
    """Scores the nodes by what the pod would do to their scarce resources. Call it before any other term.

    With `points`, the result is on kube-scheduler's scale. The best nodes get that many, and the others
    far fewer: on an even scale, the default profile's spreading would outweigh all but the worst harm.
    """
    present = _listed_by_nodes(cluster)
    if classes := _scarce_classes(cluster):
        pod, devices = cluster.device_charges.stamped(pod), cluster.devices.supply(*classes, local=True)
        if UNSEEN_CLAIM not in pod.device_charges:
            present = present | {DEVICES: (devices.total, devices.used, cluster.demand.units(pod, DEVICES))}
    for resource, supply in present.items():
        if sizes := cluster.demand.sizes(resource):
            subtract_fragmentation(offer, pod.footprint, resource, sizes, _FRAGMENTING_A_UNIT, supply)
        subtract_stranding(
            offer,
            pod.footprint,
            resource,
            intruding=_INTRUDING,
            stranding=_STRANDING_A_UNIT,
            leaving=_LEAVING_A_UNIT_IDLE,
            supply=supply,
        )
    if pod.resource_claims and (present or points is None):
        prefer_alternatives(cluster, pod, offer, _ALTERNATIVES)
    if present and points is not None:
        reward_best(offer, points, _TOLERANCE)


def has_scarce(cluster: Cluster) -> bool:
    return bool(_listed_by_nodes(cluster) or _scarce_classes(cluster))


def _listed_by_nodes(cluster: Cluster) -> _Supplies:
    known: tuple[int, _Supplies] | None = cluster.memo.get(_listed_by_nodes)
    if known is None or known[0] != cluster.ledger.layout:
        listed = (name for name in cluster.policy.score.scarce if cluster.ledger.has(Plane.ALLOCATABLE, name))
        known = cluster.memo[_listed_by_nodes] = cluster.ledger.layout, dict.fromkeys(listed)
    return known[1]


def _scarce_classes(cluster: Cluster) -> list[str]:
    if not (cluster.devices.slices and cluster.devices.visible):
        return []
    if (found := cluster.memo.get(_scarce_classes)) is None:
        names = sorted(cluster.devices.classes)
        found = cluster.memo[_scarce_classes] = [
            name for name in names if cluster.demand.is_scarce(cluster.device_charges.resources_of(name))
        ]
    return found
