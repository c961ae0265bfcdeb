"""Which of the nodes that pass are best."""

from math import log

from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core import score as core
from extender_core.ledger import Plane
from extender_core.offer import Offer

# The strategy's own term spans 1. Each of these outweighs those before it.
_SIBLINGS = 2.0
_INTRUDING = 4.0
_LEAVING_A_UNIT_IDLE = 4.0
_STRANDING_A_UNIT = 64.0
_SOFT_TAINT = 1e6
# As kube-scheduler weighs a pod in a zone against one on the node, by the number of each.
_USUAL_ZONES = 3


def score(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Add the policy's score. Reserved room, and room that pods in flight will likely take, count as used."""
    policy = cluster.policy.score
    total = sum(policy.weights.values()) * (1 if policy.strategy == "spread" else -1)
    for resource, weight in policy.weights.items():
        if weight:
            core.add_free_share(offer, pod.footprint, resource, weight / total)
    for resource in policy.scarce:
        if cluster.ledger.has(Plane.ALLOCATABLE, resource):
            core.subtract_stranding(
                offer,
                pod.footprint,
                resource,
                intruding=_INTRUDING,
                stranding=_STRANDING_A_UNIT,
                leaving=_LEAVING_A_UNIT_IDLE,
            )


def add_stock_preferences(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Add what kube-scheduler would have preferred, before narrowing takes the choice from it."""
    if repelling := cluster.columns.repelling(pod.constraints):
        core.subtract_column(offer, repelling, _SOFT_TAINT)
    if cluster.policy.score.strategy == "spread" and (siblings := cluster.workloads.siblings(pod)):
        on_node, in_zone = log(len(offer) + 2), log(_USUAL_ZONES + 2)
        zones = cluster.columns.zones()
        core.subtract_siblings(offer, siblings, zones, on_node=on_node, in_zone=in_zone, weight=_SIBLINGS)
