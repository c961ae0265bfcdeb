"""Which of the nodes that pass are best."""

from math import log
from random import Random

from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.scarce import protect_scarce
from extender.state.cluster import Cluster
from extender_core import score as core
from extender_core.offer import Offer

# The strategy's own term spans 1. Each of these outweighs those before it.
_SIBLINGS = 2.0
_SOFT_TAINT = 1e6
# kube-scheduler weighs a sibling in the zone against one on the node by how many zones and nodes there are.
_USUAL_ZONES = 3

# The optional kinds that a cluster should hold, for `choose_node` to choose as kube-scheduler does.
SCORED_KINDS = (
    Kind.NAMESPACE,
    Kind.SERVICE,
    Kind.REPLICA_SET,
    Kind.STATEFUL_SET,
    Kind.REPLICATION_CONTROLLER,
)


def choose_node(cluster: Cluster, pod: Pod, offer: Offer, rng: Random | None = None) -> int:
    """The position of the best node that passed, or -1. The pod must not be on a node, or assumed.

    `rng` breaks ties. Without it the first name in alphabetical order wins.
    """
    core.clear(offer)
    score(cluster, pod, offer)
    return core.pick_best(offer, rng.random() if rng else -1)


def score(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Add the policy's score. Reserved room, and room that assumed pods will likely take, count as used."""
    protect_scarce(cluster, pod, offer)
    policy = cluster.policy.score
    total = sum(policy.weights.values()) * (1 if policy.strategy == "spread" else -1)
    for resource, weight in policy.weights.items():
        if weight:
            core.add_free_share(offer, pod.footprint, resource, weight / total)


def narrow(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Leave out the nodes that assumed pods crowd, and those beyond `candidates`. The best one stays."""
    score(cluster, pod, offer)
    # Narrowing takes the choice from kube-scheduler, so add what it would have preferred.
    if soft_taints := cluster.columns.soft_taints(pod.constraints):
        core.subtract_column(offer, soft_taints, _SOFT_TAINT)
    if cluster.policy.score.strategy == "spread" and (siblings := cluster.workloads.siblings(pod)):
        on_node, in_zone = log(len(offer) + 2), log(_USUAL_ZONES + 2)
        zones = cluster.columns.domains("zones", lambda node: node.zone).column
        core.subtract_siblings(offer, siblings, zones, on_node=on_node, in_zone=in_zone, weight=_SIBLINGS)
    core.leave_out_crowded(offer, core.best(offer))
    core.keep_best(offer, cluster.policy.candidates)
