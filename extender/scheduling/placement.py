"""The one placement: evaluate, choose and bind. These change the cluster, so the caller holds a fork."""

from collections.abc import Callable, Iterable
from random import Random

from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate
from extender.scheduling.registry import RULES
from extender.scheduling.rule import CycleState, Rule
from extender.scheduling.scoring import choose_node
from extender.scheduling.upstream.node_resources_fit import plain_limits
from extender.state.cluster import Cluster
from extender_core import fit as core
from extender_core.ledger import Plane
from extender_core.offer import Offer
from extender_core.score import count_passing, name_at

Chooser = Callable[[Cluster, Pod, Offer], int]


def find_node(
    cluster: Cluster,
    pod: Pod,
    offer: Offer | None = None,
    *,
    choose: Chooser | None = None,
    random: Random | None = None,
    assumed: Plane = Plane.EXPECTED,
    judged: bool = False,
) -> str | None:
    """The node that a pod which is on none would get. With `judged`, the offer has its verdicts already.

    Assumed pods count on their likeliest node, or with `Plane.ASSUMED` wherever they may land.
    Unless there is another way to `choose`, the scores decide, and `random` breaks their ties.
    """
    if offer is None or not judged:
        offer = evaluate(cluster, pod, offer).offer
    if cluster.assumed:
        core.fit(offer, plain_limits(cluster, pod, assumed), pod.priority, pod.uid)
    # Where many nodes are refused, scoring them would be wasted.
    passed = offer.survivors() if count_passing(offer) < 0.85 * len(offer) else offer
    if not len(passed):
        return None
    position = choose(cluster, pod, passed) if choose else choose_node(cluster, pod, passed, random)
    return name_at(passed, position) if position >= 0 else None


def place(cluster: Cluster, pod: Pod, offer: Offer | None = None) -> str | None:
    """Binds the pod to the node that `find_node` gives, if there is one."""
    if node := find_node(cluster, pod, offer):
        bind(cluster, pod, node)
    return node


def place_all(cluster: Cluster, pods: Iterable[tuple[Pod, Offer | None]], choose: Chooser) -> list[str]:
    """Places a gang's pods in order, each within its offer, and stops at the first that fits nowhere."""
    nodes = []
    for pod, offer in pods:
        # A gang can't take back a member, so it counts assumed pods wherever they may land.
        if (node := find_node(cluster, pod, offer, choose=choose, assumed=Plane.ASSUMED)) is None:
            break
        bind(cluster, pod, node)
        nodes.append(node)
    return nodes


def bind(cluster: Cluster, pod: Pod, node: str) -> None:
    """Plays a placement that was found before. The pod also takes what it would there, such as volumes."""
    cycle = CycleState(cluster, pod)
    if (rules := cluster.memo.get(bind)) is None:
        rules = cluster.memo[bind] = [rule for rule in RULES if type(rule).reserve is not Rule.reserve]
    for rule in rules:
        rule.reserve(cycle, node)
    cluster.place(pod, node)
