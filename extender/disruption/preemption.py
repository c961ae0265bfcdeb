"""Which pods kube-scheduler would preempt, for another one to get in."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import filterfalse
from operator import is_, sub
from random import Random
from typing import NamedTuple

from extender.disruption.budgets import count_violations
from extender.disruption.victim_search import (
    NOT_YET,
    VictimSearch,
    breaks_gang,
    evaluate_on,
    evicted,
    fails_upstream,
    lets_in,
    most_valued_first,
    outranked,
)
from extender.model.kinds import Kind
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.queueing.admission import allows_preemption
from extender.scheduling.evaluator import disagrees_with_scheduler, evaluate, evaluate_some, without_own_room
from extender.scheduling.registry import RULES, rule_named
from extender.scheduling.rule import CycleState, Scope
from extender.scheduling.upstream.node_resources_fit import (
    NodeResourcesFit,
    amounts_on_nodes,
    amounts_on_some_nodes,
)
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

MOST_CANDIDATES = 100  # kube-scheduler too stops looking at about this many nodes.


_Amounts = tuple[tuple[str, int], ...]
_Ranking = tuple[int, bool]  # This is the preemptor's priority, and whether ties are reversed.


class _Basis(NamedTuple):
    """All that decides the victims on a node, beside the preemptor."""

    pods: list[Pod]
    free: dict[str, int]
    revision_of_budgets: int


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
    known: "dict[str, VictimsBySums] | None" = None,
    *,
    reverse_ties: bool = False,
) -> Preemption | None:
    """The node and victims that kube-scheduler would most likely choose, for a pod that fits nowhere.

    It compares the first `most` nodes that have victims, in the order of their names or a `random` one.
    A caller that asks often about one cluster passes the same `known`, which keeps the work on each node.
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
    latest = ""
    # No node does less harm than one victim of the lowest priority, who breaks no budget and no gang.
    lowest = min(cluster.placed.priorities, default=0)
    unbeatable, compared = (0, False, lowest, lowest + 2**31, 1), 0
    only_full = _only_full(cluster, pod, nodes)
    if len(only_full) < len(nodes):
        nodes = list(filter(resolvable_nodes(cluster, pod, nodes).__contains__, nodes))
    known, amounts = {} if known is None else known, tuple(amounts_on_nodes(cluster, pod))
    for node in nodes:
        if compared == most or (least, latest) == (unbeatable, NOT_YET):
            break
        if least == unbeatable and not _has_later_start(cluster, node, lowest, latest):
            compared += 1
            continue
        sums = _up_to_date(known, cluster, node) if node in only_full else None
        if sums and (staying := sums.staying(pod)) is not None:
            choice = sums.choice((pod.priority, reverse_ties), amounts, staying)
        else:
            choice = _choice_of(cluster, choose_victims(cluster, pod, node, reverse_ties=reverse_ties))
        if choice is None:
            continue
        # Of nodes with equal harm, kube-scheduler takes the one whose victims started last.
        if best is None or choice.harm < least or (choice.harm == least and choice.started > latest):
            best, least, latest = Preemption(node, list(choice.victims)), choice.harm, choice.started
        compared += 1
    return best


def _has_later_start(cluster: Cluster, node: str, priority: int, than: str) -> bool:
    starts = [each.started or NOT_YET for each in cluster.placed.on(node) if each.priority == priority]
    return max(starts, default="") > than


def resolvable_nodes(cluster: Cluster, pod: Pod, nodes: list[str]) -> set[str]:
    """Leaves out the nodes that refuse the pod because of pods on other nodes, to spare each a trial."""
    found = set(nodes)
    # A placeholder may give way to the pod, which only a trial can tell.
    held = {each.node for each in cluster.placeholders.items.values()}
    with without_own_room(cluster, pod):
        cycle = CycleState(cluster, pod)
        for rule in RULES:
            if (rows := rule.resolvable_rows(cycle)) is not None:
                offer = evaluate_some(cluster, pod, partial(is_, rule), Offer.of(cluster.ledger, nodes))
                if refused := offer.names(Verdict.REFUSED, Verdict.REFUSED):
                    found -= set(refused).difference(held, map(cluster.ledger.name, rows))
    return found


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


class _Choice(NamedTuple):
    victims: list[Pod]
    harm: tuple[int, ...]
    started: str  # This is the earliest start among the victims of the highest priority.


def _choice_of(cluster: Cluster, victims: list[Pod] | None) -> _Choice | None:
    # Deleting its mirror doesn't stop a static pod.
    if not victims or any(each.eviction.static for each in victims):
        return None
    victims.sort(key=lambda each: each.key)
    _, started = min((-each.priority, each.started or NOT_YET) for each in victims)
    return _Choice(victims, harm(cluster, victims), started)


class VictimsBySums:
    """What `choose_victims` gives for a node of `_only_full`, without a fork for each pod."""

    def __init__(self, cluster: Cluster, basis: _Basis) -> None:
        self._cluster, self.basis = cluster, basis
        self._bound = [each for each in basis.pods if each.node]
        self._daemons = [each for each in self._bound if each.daemon_set]
        self._lower: dict[_Ranking, list[Pod]] = {}  # the most valued first
        self._choices: dict[tuple[_Ranking, _Amounts, tuple[str, ...]], _Choice | None] = {}

    def staying(self, pod: Pod) -> tuple[str, ...] | None:
        """The UIDs of the lower pods whose room would only be reserved again. None if it takes a trial."""
        cluster, uids = self._cluster, []
        for each in self._daemons:
            if each.priority >= pod.priority or each.daemon_set not in cluster.reservations.covered:
                continue
            kept = is_kept_out_of_reservations(cluster, pod) and cluster.reservations.kept_after(each)
            if kept != each.footprint:
                return None
            uids.append(each.uid)
        return tuple(uids)

    def choice(self, ranking: _Ranking, amounts: _Amounts, staying: tuple[str, ...]) -> _Choice | None:
        free = self.basis.free
        short = tuple([each for each in amounts if each[1] and each[1] > free.get(each[0], 0)])
        if (key := (ranking, short, staying)) not in self._choices:
            self._choices[key] = _choice_of(self._cluster, self._victims(*key))
        return self._choices[key]

    def _victims(self, ranking: _Ranking, short: _Amounts, staying: tuple[str, ...]) -> list[Pod] | None:
        if (lower := self._lower.get(ranking)) is None:
            priority, reverse_ties = ranking
            pods = (each for each in self._bound if each.priority < priority)
            lower = self._lower[ranking] = most_valued_first(self._cluster, pods, reverse_ties=reverse_ties)
        if staying:
            lower = [each for each in lower if each.uid not in staying]
        free, held = (
            self.basis.free,
            [[each.footprint.requests.get(name, 0) for each in lower] for name, _ in short],
        )
        if not short or any(name not in free for name, _ in short):
            return None
        # This has what would be left without any of the lower pods, of each resource that is short now.
        left = [free[name] - amount + sum(each) for (name, amount), each in zip(short, held, strict=True)]
        if min(left) < 0:
            return None
        victims = []
        for each, *requests in zip(lower, *held, strict=True):
            if min(after := list(map(sub, left, requests))) < 0:
                victims.append(each)
            else:
                left = after
        return victims


def _up_to_date(known: dict[str, VictimsBySums], cluster: Cluster, node: str) -> VictimsBySums:
    budgets = cluster.stores[Kind.DISRUPTION_BUDGET].revision
    basis = _Basis(list(cluster.placed.on(node)), cluster.ledger.available(node), budgets)
    if node not in known or known[node].basis != basis:
        known[node] = VictimsBySums(cluster, basis)
    return known[node]


def choose_victims(cluster: Cluster, pod: Pod, node: str, *, reverse_ties: bool = False) -> list[Pod] | None:
    """Takes away every pod of lower priority and puts back all that it can, as kube-scheduler does.

    Returns None if that does not help, or if only Berth's rules refuse the node: they begin no preemption.
    """
    if not could_preempt(cluster, pod, node):
        return None
    lower = outranked(cluster, pod, node)
    order = most_valued_first(cluster, lower, reverse_ties=reverse_ties)
    steps = VictimSearch(cluster, pod, node).spare(lower, order)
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


def is_kept_out_of_reservations(cluster: Cluster, pod: Pod) -> bool:
    return not (pod.daemon_set or pod.node or pod.priority >= SYSTEM_CRITICAL)


def _could_free_enough(cluster: Cluster, pod: Pod, node: str, victims: list[Pod]) -> bool:
    """A quick test, which spares a fork on most nodes."""
    free = cluster.ledger.available(node)
    short = [(name, amount - free.get(name, 0)) for name, amount in amounts_on_nodes(cluster, pod) if amount]

    def are_enough(pods: list[Pod]) -> bool:
        held = [each.footprint.requests for each in pods]
        return all(lack <= 0 or lack <= sum([each.get(name, 0) for each in held]) for name, lack in short)

    if are_enough([each for each in victims if not each.daemon_set]):
        return True
    return are_enough(victims) and (
        not is_kept_out_of_reservations(cluster, pod)
        or are_enough(list(filterfalse(cluster.reservations.kept_after, victims)))
    )
