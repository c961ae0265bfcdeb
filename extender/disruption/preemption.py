"""Which pods would have to go, for another one to get in.

A search is a generator that pauses between small steps. No fork is open then, and the cluster may change.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import combinations, islice
from random import Random
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from extender.config.gangs import Terms
from extender.disruption.budgets import count_violations, disruptions_by, evictable
from extender.disruption.protection import preemption_protection
from extender.model.pod import Pod
from extender.queueing.admission import admit, allows_preemption
from extender.scheduling.evaluator import Evaluation, disagrees_with_scheduler, evaluate, evaluate_some
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.scheduling.upstream.node_resources_fit import (
    NodeResourcesFit,
    amounts_on_nodes,
    amounts_on_some_nodes,
)
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

# Past this many sets, the search for the fewest victims settles for one from which none can be spared.
MOST_SETS = 300
MOST_CANDIDATES = 100  # kube-scheduler too stops looking at about this many nodes.
# Taking pods off a node costs more than judging it, so this many trials share the pods that they all evict.
_TRIALS_IN_A_STEP = 12

T = TypeVar("T")
Steps = Generator[None, None, T]


class Preemption(NamedTuple):
    node: str
    victims: list[Pod]


def evaluate_after_evicting(
    cluster: Cluster, pod: Pod, node: str, victims: Iterable[str], scope: Scope
) -> Offer:
    with _evicted(cluster, victims):
        return _evaluate_on(cluster, pod, node, scope).offer


@contextmanager
def without_assumed(cluster: Cluster, chosen: Callable[[AssumedPod], bool] | None = None) -> Iterator[None]:
    with cluster.fork():
        for each in list(filter(chosen, cluster.assumed)):
            cluster.assumed.forget(each.pod.uid)
        # A pod that was woken may not come back either.
        for uid in list(cluster.placeholders.woken):
            cluster.placeholders.drop(uid)
        yield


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
    for each in _most_valued_first(cluster, lower):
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
    lower = _outranked(cluster, pod, node)
    steps = _Search(cluster, pod, node).spare(lower, _most_valued_first(cluster, lower))
    try:
        while True:
            next(steps)
    except StopIteration as end:
        victims: list[Pod] = end.value
        return victims


def could_preempt(cluster: Cluster, pod: Pod, node: str) -> bool:
    """Whether `choose_victims` would find any. This is one small step, however many pods the node has."""
    lower = _outranked(cluster, pod, node) if node in cluster.nodes else []
    if not (lower and _could_free_enough(cluster, pod, node, lower) and allows_preemption(cluster, pod)):
        return False
    return _fails_upstream(cluster, pod, node) and _lets_in(cluster, pod, node, lower)


def leaving_victims(cluster: Cluster, pod: Pod) -> list[Pod]:
    """kube-scheduler preempts no more for a pod while its nominated node has any of these."""
    lower = (
        _outranked(cluster, pod, pod.nominated) if pod.nominated and pod.nominated in cluster.nodes else []
    )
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


def breaks_gang(cluster: Cluster, victims: Iterable[Pod]) -> bool:
    """Whether a gang that is whole would be left with some members, and fewer than its size."""
    waiting = cluster.waiting
    if not waiting.gangs:
        return False
    for key, lost in Counter(filter(None, map(waiting.gang_key_of, victims))).items():
        gang = waiting.gangs.get(key)
        if (
            gang
            and isinstance(terms := gang.terms, Terms)
            and 0 < len(gang.placed) - lost < terms.size <= len(gang.placed)
        ):
            return True
    return False


def spare_gangs(
    cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod], spent: Counter[str]
) -> Steps[list[Pod] | None]:
    """Other victims on the node in the place of gangs' members, or None if there are not enough."""
    is_member = cluster.waiting.mark_of
    kept = [each for each in proposed if not is_member(each)]
    if len(_except(_sparable(cluster, pod, node, proposed), kept)) + len(kept) < len(proposed):
        return None
    spent = spent + disruptions_by(cluster, kept)
    lower = (each for each in _except(_outranked(cluster, pod, node), proposed) if not is_member(each))
    ranked = _most_valued_first(cluster, _unprotected(cluster, lower))
    search = _Search(cluster, replace(pod, nominated=node), node, gone=kept)
    added = yield from _fewest(search, ranked, lambda some: evictable(cluster, some, spent))
    return sorted([*kept, *added], key=lambda each: -each.priority) if added else None


def looks_late(offer: Offer) -> bool:
    """Whether a refusal may come from a late watch, as it does if kube-scheduler's own filter disagrees."""
    return disagrees_with_scheduler(offer) or bool(offer.counts()[Verdict.CONTESTED])


def disputes_victims(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    """Whether Berth's models of kube-scheduler's filters refuse what kube-scheduler has just accepted."""
    with _evicted(cluster, (each.uid for each in victims)):
        return _fails_upstream(cluster, pod, node)


def needless_daemon_pods(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> list[Pod]:
    """The DaemonSets' pods among victims that are enough without them.

    kube-scheduler names such a pod when it still sees another victim that has gone already.
    """
    if not any(each.daemon_set for each in proposed):
        return []
    spared = [each for each in _sparable(cluster, pod, node, proposed) if _returns(cluster, each, node)]
    rest = _except(proposed, spared)
    return spared if spared and _lets_in(cluster, pod, node, rest) else []


def amend_victims(
    cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod], spent: Counter[str]
) -> Steps[list[Pod] | None]:
    """Changes victims that would not let the pod in to some that would, or returns None.

    `spent` has the disruptions that the budgets may not show yet. If the cluster changes between
    steps, the answer must pass `is_sound_amendment` before it is used.
    """
    if not _need_amending(cluster, pod, node, proposed):
        return None
    yield
    # kube-scheduler has counted a pod that binds slowly too, but it chose no victim for it if it chose none.
    ignored = cluster.assumed.is_fleeting if proposed else lambda assumed: True
    # A nominated pod has been admitted to its queue, so no victim is added for the pods ahead of it.
    search = _Search(cluster, replace(pod, nominated=node), node, ignored)
    victims = yield from _add_victims(search, proposed, spent)
    return victims if victims and _lets_in(cluster, pod, node, victims) else None


def is_sound_amendment(
    cluster: Cluster,
    pod: Pod,
    node: str,
    proposed: Sequence[Pod],
    victims: Sequence[Pod],
    spent: Counter[str],
) -> bool:
    """kube-scheduler deletes what it is told to and checks nothing, so the victims must pass every rule."""
    present = {each.uid: each for each in cluster.placed.on(node)}
    if not all(each.uid in present for each in victims):
        return False
    named, victims = {each.uid for each in proposed}, [present[each.uid] for each in victims]
    added = [each for each in victims if each.uid not in named]
    spent = spent + disruptions_by(cluster, (each for each in victims if each.uid in named))
    return (
        len(evictable(cluster, _unprotected(cluster, added), spent)) == len(added)
        and (breaks_gang(cluster, proposed) or _need_amending(cluster, pod, node, proposed))
        and _lets_in(cluster, pod, node, victims)
    )


def _need_amending(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> bool:
    """Nobody is evicted for the sake of a pod that may never arrive."""
    with without_assumed(cluster):
        return node in cluster.nodes and not _lets_in(cluster, pod, node, proposed)


class _Search(NamedTuple):
    """Tries sets of victims on one node."""

    cluster: Cluster
    pod: Pod
    node: str
    ignored: Callable[[AssumedPod], bool] | None = None  # These assumed pods take no room.
    gone: Sequence[Pod] = ()  # These are evicted in every trial.

    def is_enough(self, victims: Sequence[Pod]) -> Steps[bool]:
        yield
        with self._evicting(victims):
            return self._lets_in(())

    def first_enough(self, sets: Iterator[Sequence[Pod]]) -> Steps[list[Pod] | None]:
        while batch := list(islice(sets, _TRIALS_IN_A_STEP)):
            yield
            with self._evicting(()):
                if (found := next(filter(self._lets_in, batch), None)) is not None:
                    return list(found)
        return None

    def spare(self, victims: list[Pod], order: Sequence[Pod]) -> Steps[list[Pod]]:
        """Takes each pod of `order` off a list of victims, if the rest are enough."""
        start, size = 0, _TRIALS_IN_A_STEP
        while batch := order[start : start + size]:
            yield
            rest = _except(victims, batch)
            with self._evicting(rest):
                if self._lets_in(()):
                    # Most of a crowded node's pods stay, so they are put back ever more at a time.
                    victims, start, size = rest, start + size, 2 * size
                elif size > _TRIALS_IN_A_STEP:
                    size = _TRIALS_IN_A_STEP
                else:
                    needed = list(batch)
                    for each in batch:
                        if self._lets_in(fewer := _except(needed, [each])):
                            needed = fewer
                    victims, start = _except(victims, _except(batch, needed)), start + size
        return victims

    def _lets_in(self, victims: Iterable[Pod]) -> bool:
        return _lets_in(self.cluster, self.pod, self.node, victims)

    @contextmanager
    def _evicting(self, victims: Sequence[Pod]) -> Iterator[None]:
        assumed = without_assumed(self.cluster, self.ignored) if self.ignored else nullcontext()
        with assumed, _evicted(self.cluster, (each.uid for each in (*self.gone, *victims))):
            yield


def _add_victims(search: _Search, proposed: Sequence[Pod], spent: Counter[str]) -> Steps[list[Pod] | None]:
    cluster, pod, node = search.cluster, search.pod, search.node
    if node not in cluster.nodes:
        return None
    lower = _except(_outranked(cluster, pod, node), proposed)
    with without_assumed(cluster, search.ignored):
        sparable = _sparable(cluster, pod, node, proposed)
    returning = [each for each in sparable if _returns(cluster, each, node)]
    # Naming a pod that is leaving anyway costs nothing, and makes kube-scheduler wait for it.
    leaving = [each for each in lower if each.terminating]
    kept = _except(proposed, returning) + leaving
    spent = spent + disruptions_by(cluster, kept)
    others = [
        each for each in _unprotected(cluster, _except(lower, leaving)) if evictable(cluster, [each], spent)
    ]
    ranked = _most_valued_first(cluster, others)
    added = yield from _fewest(
        search._replace(gone=kept), ranked, lambda some: evictable(cluster, some, spent)
    )
    if added is None:
        return None
    # A large added victim can make one of kube-scheduler's needless.
    order = _most_valued_first(cluster, _except(sparable, returning)) + leaving
    victims = yield from search.spare([*kept, *added], order)
    return sorted(victims, key=lambda each: -each.priority)


def _sparable(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> list[Pod]:
    """The victims that Berth may take off kube-scheduler's list. No other code shortens that list.

    kube-scheduler may have chosen a victim for its volumes or devices, or to fit a pod that it has assumed.
    """
    has_claims = _has_claims(pod)
    is_awaited = cluster.assumed.charges(cluster.ledger, node)
    return [
        each
        for each in proposed
        if not (has_claims and _has_claims(each)) and (not is_awaited or _returns(cluster, each, node))
    ]


def _unprotected(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    return [each for each in pods if each.terminating or not preemption_protection(cluster, each)]


def _has_claims(pod: Pod) -> bool:
    return bool(pod.volumes.claims or pod.volumes.disks or pod.resource_claims)


def _returns(cluster: Cluster, victim: Pod, node: str) -> bool:
    """Whether its room would at once be reserved for its replacement, so that evicting it frees nothing."""
    if victim.daemon_set is None:
        return False
    with _evicted(cluster, [victim.uid]):
        return victim.daemon_set in cluster.reservations.by_node.get(node, ())


def _fewest(
    search: _Search, pods: list[Pod], within_budgets: Callable[[Sequence[Pod]], list[Pod]]
) -> Steps[list[Pod] | None]:
    """The smallest set that is enough, from pods that are listed with the most valued first."""

    def is_allowed(some: Sequence[Pod]) -> bool:
        return len(within_budgets(some)) == len(some)

    def what_remains(order: list[Pod]) -> Steps[list[Pod] | None]:
        if is_allowed(rest := (yield from search.spare(order, order))):
            return rest
        # Each budget's allowance goes to the pods that would be spared last.
        order = within_budgets(order[::-1])[::-1]
        return (yield from search.spare(order, order)) if (yield from search.is_enough(order)) else None

    if not (yield from search.is_enough(pods)):
        return None
    minimal = yield from what_remains(pods)
    most = len(pods if minimal is None else minimal)
    sets = (some for size in range(most + 1) for some in combinations(pods[::-1], size))
    if (exact := (yield from search.first_enough(filter(is_allowed, islice(sets, MOST_SETS))))) is not None:
        return exact
    # Sparing the small pods first tends to leave fewer.
    small_first = sorted(pods, key=_size)
    by_size = None if small_first == pods else (yield from what_remains(small_first))
    return min((each for each in (minimal, by_size) if each is not None), key=len, default=None)


def _except(pods: Iterable[Pod], others: Iterable[Pod]) -> list[Pod]:
    uids = {each.uid for each in others}
    return [each for each in pods if each.uid not in uids]


def _size(pod: Pod) -> tuple[int, int]:
    return pod.footprint.requests.get("cpu", 0), pod.footprint.requests.get("memory", 0)


def _most_valued_first(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    return sorted(
        pods,
        key=lambda each: (
            -count_violations(cluster, [each]),
            not breaks_gang(cluster, [each]),
            -each.priority,
            each.created,
            each.key,
        ),
    )


def _outranked(cluster: Cluster, pod: Pod, node: str) -> list[Pod]:
    lower = (each for each in cluster.placed.on(node) if each.node and each.priority < pod.priority)
    return sorted(lower, key=lambda each: each.key)


def _could_free_enough(cluster: Cluster, pod: Pod, node: str, victims: list[Pod]) -> bool:
    """A quick test, which spares a fork on most nodes."""
    free, asked = cluster.ledger.available(node), pod.footprint.requests
    return all(
        asked[name] <= free[name] + sum(each.footprint.requests.get(name, 0) for each in victims)
        for name in ("cpu", "memory")
        if name in asked and name in free
    )


def _fails_upstream(cluster: Cluster, pod: Pod, node: str) -> bool:
    obstacles = _evaluate_on(cluster, pod, node, Scope.ALL).obstacles()[node]
    rules = [rule_named(each.rule) for each in obstacles]
    return any(rule.scope > Scope.POLICY for rule in rules) and all(rule.preemption_helps for rule in rules)


def _lets_in(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    with _evicted(cluster, (each.uid for each in victims)):
        # The rule for resources leaves assumed pods to kube-scheduler, which checks no list of Berth's.
        for other in _assumed_on(cluster, node):
            if other.uid != pod.uid:
                cluster.place(other, node)
        return _evaluate_on(cluster, pod, node, Scope.ALL).passes


def _assumed_on(cluster: Cluster, node: str) -> list[Pod]:
    """The pods that have passed filter, and that may be on their way to this node."""
    if node not in cluster.nodes or not cluster.assumed.charges(cluster.ledger, node):
        return []
    row = cluster.ledger.row(node)
    return [each.pod for each in cluster.assumed if len(each.possible.without(row)) < len(each.possible)]


def _evaluate_on(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> Evaluation:
    return admit(cluster, pod, Offer.of(cluster.ledger, [node]), scope, sampled=True).evaluation


@contextmanager
def _evicted(cluster: Cluster, uids: Iterable[str]) -> Iterator[None]:
    with cluster.fork() as future:
        for uid in uids:
            future.remove_pod(uid)
        yield
