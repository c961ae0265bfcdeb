"""Keeps scarce resources, such as GPUs, usable by the pods that are likely to ask for them."""

from extender.model.pod import Pod
from extender.state.cluster import Cluster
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
# Among nodes that differ by less than this, kube-scheduler's own scores choose.
_TOLERANCE = 1.0


def protect_scarce(cluster: Cluster, pod: Pod, offer: Offer, points: float | None = None) -> None:
    """Scores the nodes by what the pod would do to their scarce resources. Call it before any other term.

    With `points`, the result is on kube-scheduler's scale. The best nodes get that many, and the others
    far fewer: on an even scale, the default profile's spreading would outweigh all but the worst harm.
    """
    present = [name for name in cluster.policy.score.scarce if cluster.ledger.has(Plane.ALLOCATABLE, name)]
    for resource in present:
        if sizes := cluster.demand.sizes(resource):
            subtract_fragmentation(offer, pod.footprint, resource, sizes, _FRAGMENTING_A_UNIT)
        subtract_stranding(
            offer,
            pod.footprint,
            resource,
            intruding=_INTRUDING,
            stranding=_STRANDING_A_UNIT,
            leaving=_LEAVING_A_UNIT_IDLE,
        )
    if present and points is not None:
        reward_best(offer, points, _TOLERANCE)
