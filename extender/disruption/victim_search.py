"""Tries sets of victims on one node.

A search is a generator that pauses between small steps. No fork is open then, and the cluster may change.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import combinations, islice
from operator import attrgetter
from typing import NamedTuple, TypeVar

from extender.config.gangs import Terms
from extender.disruption.budgets import count_violations
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.scheduling.evaluator import Evaluation
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster
from extender_core.offer import Offer

# Past this many sets, the search for the fewest victims settles for one from which none can be spared.
MOST_SETS = 300
# Taking pods off a node costs more than judging it, so this many trials share the pods that they all evict.
_TRIALS_IN_A_STEP = 12
NOT_YET = "~"  # This sorts after every time. To kube-scheduler, a pod that has not started is the youngest.

T = TypeVar("T")
Steps = Generator[None, None, T]


@contextmanager
def without_assumed(cluster: Cluster, chosen: Callable[[AssumedPod], bool] | None = None) -> Iterator[None]:
    with cluster.fork():
        for each in list(filter(chosen, cluster.assumed)):
            cluster.assumed.forget(each.pod.uid)
        # A pod that was woken may not come back either.
        for uid in list(cluster.placeholders.woken):
            cluster.placeholders.drop(uid)
        yield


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


class VictimSearch(NamedTuple):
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
            rest = all_but(victims, batch)
            with self._evicting(rest):
                if self._lets_in(()):
                    # Most of a crowded node's pods stay, so they are put back ever more at a time.
                    victims, start, size = rest, start + size, 2 * size
                elif size > _TRIALS_IN_A_STEP:
                    size = _TRIALS_IN_A_STEP
                else:
                    needed = list(batch)
                    for each in batch:
                        if self._lets_in(fewer := all_but(needed, [each])):
                            needed = fewer
                    victims, start = all_but(victims, all_but(batch, needed)), start + size
        return victims

    def _lets_in(self, victims: Iterable[Pod]) -> bool:
        return lets_in(self.cluster, self.pod, self.node, victims)

    @contextmanager
    def _evicting(self, victims: Sequence[Pod]) -> Iterator[None]:
        assumed = without_assumed(self.cluster, self.ignored) if self.ignored else nullcontext()
        with assumed, evicted(self.cluster, (each.uid for each in (*self.gone, *victims))):
            yield


def fewest_victims(
    search: VictimSearch, pods: list[Pod], within_budgets: Callable[[Sequence[Pod]], list[Pod]]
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


def all_but(pods: Iterable[Pod], others: Iterable[Pod]) -> list[Pod]:
    uids = {each.uid for each in others}
    return [each for each in pods if each.uid not in uids]


def _size(pod: Pod) -> tuple[int, int]:
    return pod.footprint.requests.get("cpu", 0), pod.footprint.requests.get("memory", 0)


def most_valued_first(cluster: Cluster, pods: Iterable[Pod], *, reverse_ties: bool = False) -> list[Pod]:
    """kube-scheduler has no order for pods that started in the same second, so a caller may try both."""
    return sorted(
        sorted(pods, key=lambda each: (each.created or NOT_YET, each.key), reverse=reverse_ties),
        key=lambda each: (
            -count_violations(cluster, [each]),
            not breaks_gang(cluster, [each]),
            -each.priority,
            each.started or NOT_YET,
            each.simulated,
        ),
    )


def outranked(cluster: Cluster, pod: Pod, node: str) -> list[Pod]:
    lower = (each for each in cluster.placed.on(node) if each.node and each.priority < pod.priority)
    return sorted(lower, key=attrgetter("key"))


def fails_upstream(cluster: Cluster, pod: Pod, node: str) -> bool:
    obstacles = evaluate_on(cluster, pod, node, Scope.ALL).obstacles()[node]
    rules = [rule_named(each.rule) for each in obstacles]
    return any(rule.scope > Scope.POLICY for rule in rules) and all(rule.preemption_helps for rule in rules)


def lets_in(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    with evicted(cluster, (each.uid for each in victims)):
        # The rule for resources leaves assumed pods to kube-scheduler, which checks no list of Berth's.
        for other in _assumed_on(cluster, node):
            if other.uid != pod.uid:
                cluster.place(other, node)
        return evaluate_on(cluster, pod, node, Scope.ALL).passes


def _assumed_on(cluster: Cluster, node: str) -> list[Pod]:
    """The pods that have passed filter, and that may be on their way to this node."""
    if node not in cluster.nodes or not cluster.assumed.charges(cluster.ledger, node):
        return []
    row = cluster.ledger.row(node)
    return [each.pod for each in cluster.assumed if len(each.possible.without(row)) < len(each.possible)]


def evaluate_on(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> Evaluation:
    return admit(cluster, pod, Offer.of(cluster.ledger, [node]), scope, sampled=True).evaluation


@contextmanager
def evicted(cluster: Cluster, uids: Iterable[str]) -> Iterator[None]:
    with cluster.fork() as future:
        for uid in uids:
            future.remove_pod(uid)
        yield
