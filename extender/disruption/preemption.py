"""Which pods kube-scheduler would preempt, for another one to get in."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

from extender.disruption.budgets import count_violations
from extender.disruption.victim_search import (
    VictimSearch,
    breaks_gang,
    evaluate_on,
    evicted,
    fails_upstream,
    lets_in,
    most_valued_first,
    outranked,
)
from extender.model.pod import Pod
from extender.queueing.admission import allows_preemption
from extender.scheduling.evaluator import disagrees_with_scheduler, evaluate, evaluate_some
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.scheduling.upstream.node_resources_fit import (
    NodeResourcesFit,
    amounts_on_nodes,
    amounts_on_some_nodes,
)
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

MOST_CANDIDATES = 100  # kube-scheduler too stops looking at about this many nodes.


class Preemption(NamedTuple):
    node: str
    victims: list[Pod]


def evaluate_after_evicting(
    cluster: Cluster, pod: Pod, node: str, victims: Iterable[str], scope: Scope
) -> Offer:
    with evicted(cluster, victims):
        return evaluate_on(cluster, pod, node, scope).offer


def find_preemption(
    cluster: Cluster,
    pod: Pod,
    offer: Offer | None = None,
    random: Random | None = None,
    most: int = MOST_CANDIDATES,
) -> Preemption | None:
    """The node and victims that kube-scheduler would most likely choose, for a pod that fits nowhere.

    It compares the first `most` nodes that have victims, in the order of their names or a `random` one.
    """
    if not (pod.may_preempt and allows_preemption(cluster, pod)):
        return None
    judged = evaluate(cluster, pod, offer).offer
    reasons = judged.refusal_counts()
    hopeful = {each for each in reasons if each.resolvable or not rule_named(each.rule).reads_only_the_node}
    nodes = sorted(node for node, _, reason, _ in judged.outcomes() if reason in hopeful)
    if random:
        random.shuffle(nodes)
    best: Preemption | None = None
    least: tuple[int, ...] = ()
    # No node does better than one victim of the lowest priority, who breaks no budget and no gang.
    lowest = min(cluster.placed.priorities, default=0)
    unbeatable, compared = (0, False, lowest, lowest + 2**31, 1), 0
    only_full = _only_full(cluster, pod, nodes)
    for node in nodes:
        victims = (_victims_by_sums if node in only_full else choose_victims)(cluster, pod, node)
        # Deleting its mirror doesn't stop a static pod.
        if not victims or any(each.eviction.static for each in victims):
            continue
        victims.sort(key=lambda each: each.key)
        if (harmed := harm(cluster, victims)) < least or best is None:
            best, least = Preemption(node, victims), harmed
        if (compared := compared + 1) == most or least == unbeatable:
            break
    return best


def _only_full(cluster: Cluster, pod: Pod, nodes: list[str]) -> set[str]:
    """The nodes that refuse the pod only for want of resources, whichever of their pods are evicted."""
    # With any of these, more than the bound pods take room, or an eviction can turn a rule against the pod.
    is_plain = not (
        pod.constraints.affinity
        or pod.split
        or pod.resource_claims
        or pod.membership.gangs
        or pod.daemon_set
        or cluster.pods.get(pod.uid, pod).holds_room
        or amounts_on_some_nodes(cluster, pod)
        or cluster.placed.nominated
        or cluster.assumed
        or cluster.placeholders.items
        or cluster.policy.queues
        or cluster.waiting.gangs
        or cluster.waiting.may_hold_anyone_up
    )
    if not (is_plain and nodes):
        return set()
    offer = Offer.of(cluster.ledger, nodes)
    evaluate_some(cluster, pod, lambda rule: rule.name != NodeResourcesFit.name, offer)
    return set(offer.names(Verdict.PASSED, Verdict.CROWDED))


def _victims_by_sums(cluster: Cluster, pod: Pod, node: str) -> list[Pod] | None:
    """What `choose_victims` gives for a node of `_only_full`, without a fork for each pod."""
    lower = [each for each in cluster.placed.on(node) if each.node and each.priority < pod.priority]
    if any(each.daemon_set for each in lower):
        return choose_victims(cluster, pod, node)  # Its room may be reserved once it has gone.
    free = cluster.ledger.available(node)
    # This has what would be left without any of the lower pods, of each resource that is short now.
    left = {
        name: free.get(name, 0) - amount + sum(each.footprint.requests.get(name, 0) for each in lower)
        for name, amount in amounts_on_nodes(cluster, pod)
        if amount and amount > free.get(name, 0)
    }
    if not left or min(left.values()) < 0 or not left.keys() <= free.keys():
        return None
    victims = []
    for each in most_valued_first(cluster, lower):
        after = {name: room - each.footprint.requests.get(name, 0) for name, room in left.items()}
        if min(after.values()) < 0:
            victims.append(each)
        else:
            left = after
    return victims


def choose_victims(cluster: Cluster, pod: Pod, node: str) -> list[Pod] | None:
    """Takes away every pod of lower priority and puts back all that it can, as kube-scheduler does.

    Returns None if that does not help, or if only Berth's rules refuse the node: they begin no preemption.
    """
    if not could_preempt(cluster, pod, node):
        return None
    lower = outranked(cluster, pod, node)
    steps = VictimSearch(cluster, pod, node).spare(lower, most_valued_first(cluster, lower))
    try:
        while True:
            next(steps)
    except StopIteration as end:
        victims: list[Pod] = end.value
        return victims


def could_preempt(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Whether `choose_victims` would find any. This is one small step, however many pods the node has."""
    lower = outranked(cluster, pod, node) if node in cluster.nodes else []
    if not (lower and _could_free_enough(cluster, pod, node, lower) and allows_preemption(cluster, pod)):
        return False
    return fails_upstream(cluster, pod, node) and lets_in(cluster, pod, node, lower)


def leaving_victims(cluster: Cluster, pod: Pod) -> list[Pod]:
    """kube-scheduler preempts no more for a pod while its nominated node has any of these."""
    lower = outranked(cluster, pod, pod.nominated) if pod.nominated and pod.nominated in cluster.nodes else []
    return [each for each in lower if each.terminating]


def harm(cluster: Cluster, victims: Sequence[Pod]) -> tuple[int, ...]:
    """kube-scheduler chooses the node where this is least, among those that Berth leaves it."""
    priorities = [each.priority for each in victims]
    return (
        count_violations(cluster, victims),
        breaks_gang(cluster, victims),
        max(priorities, default=-(2**31)),
        sum(each + 2**31 for each in priorities),
        len(victims),
    )


def looks_late(offer: Offer) -> bool:
    """Whether a refusal may come from a late watch, as it does if kube-scheduler's own filter disagrees."""
    return disagrees_with_scheduler(offer) or bool(offer.counts()[Verdict.CONTESTED])


def _could_free_enough(cluster: Cluster, pod: Pod, node: str, victims: list[Pod]) -> bool:
    """A quick test, which spares a fork on most nodes."""
    free, asked = cluster.ledger.available(node), pod.footprint.requests
    return all(
        asked[name] <= free[name] + sum(each.footprint.requests.get(name, 0) for each in victims)
        for name in ("cpu", "memory")
        if name in asked and name in free
    )
