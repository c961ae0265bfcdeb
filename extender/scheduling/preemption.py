"""Which pods would have to go, for another one to get in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, islice
from typing import NamedTuple

from msgspec.structs import replace

from extender.model.pod import Pod
from extender.scheduling.budgets import count_violations
from extender.scheduling.evaluator import Evaluation, allows_preemption, evaluate
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster
from extender_core.offer import Offer

# Past this many sets, the search for the fewest victims settles for one from which none can be spared.
MOST_SETS = 300
MOST_CANDIDATES = 100  # kube-scheduler too stops looking at about this many nodes.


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
        yield


def find_preemption(cluster: Cluster, pod: Pod) -> Preemption | None:
    """The node and victims that kube-scheduler would most likely choose, for a pod that fits nowhere."""
    curable = sorted(
        node
        for node, _, reason, _ in evaluate(cluster, pod).offer.outcomes()
        if reason and (reason.resolvable or not rule_named(reason.rule).reads_only_the_node)
    )
    found = (
        Preemption(node, sorted(victims, key=lambda each: each.key))
        for node in curable
        if pod.may_preempt and (victims := choose_victims(cluster, pod, node))
    )
    return min(islice(found, MOST_CANDIDATES), key=lambda each: harm(cluster, each.victims), default=None)


def choose_victims(cluster: Cluster, pod: Pod, node: str) -> list[Pod] | None:
    """Takes away every pod of lower priority and puts back all that it can, as kube-scheduler does.

    Returns None if that does not help, or if only Berth's rules refuse the node: they begin no preemption.
    """
    if not could_preempt(cluster, pod, node):
        return None
    lower = _outranked(cluster, pod, node)
    return _spare(lower, _most_valued_first(cluster, lower), lambda rest: _lets_in(cluster, pod, node, rest))


def could_preempt(cluster: Cluster, pod: Pod, node: str) -> bool:
    """This is far quicker than choosing the victims."""
    lower = _outranked(cluster, pod, node)
    if not (lower and _could_free_enough(cluster, pod, node, lower) and allows_preemption(cluster, pod)):
        return False
    return _fails_upstream(cluster, pod, node) and _lets_in(cluster, pod, node, lower)


def harm(cluster: Cluster, victims: Sequence[Pod]) -> tuple[int, ...]:
    """kube-scheduler chooses the node where this is least."""
    priorities = [each.priority for each in victims]
    return (
        count_violations(cluster, victims),
        max(priorities, default=-(2**31)),
        sum(each + 2**31 for each in priorities),
        len(victims),
    )


def disagrees_with_scheduler(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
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
    rest = [each for each in proposed if each not in spared]
    return spared if spared and _lets_in(cluster, pod, node, rest) else []


def amend_victims(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> list[Pod] | None:
    """Changes victims that would not let the pod in to some that would, or returns None.

    kube-scheduler deletes what it is told to and checks nothing, so the answer passes every rule.
    """
    with without_assumed(cluster):
        if _lets_in(cluster, pod, node, proposed):
            return None  # Nobody is evicted for the sake of a pod that may never arrive.
    with without_assumed(cluster, cluster.assumed.is_fleeting):
        # A nominated pod waits for no turn, so no victim is added for the pods that are ahead in line.
        victims = _add_victims(cluster, replace(pod, nominated=node), node, proposed)
    return victims if victims and _lets_in(cluster, pod, node, victims) else None


def _add_victims(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> list[Pod] | None:
    lower = _outranked(cluster, pod, node)
    sparable = _sparable(cluster, pod, node, proposed)
    kept = [each for each in proposed if not (each in sparable and _returns(cluster, each, node))]
    # Naming a pod that is leaving anyway costs nothing, and makes kube-scheduler wait for it.
    leaving = [each for each in lower if each.terminating and each not in proposed]
    kept += leaving
    allowed = count_violations(cluster, kept)
    others = [
        each
        for each in lower
        if not (each.terminating or each.eviction.static or each.eviction.daemon or each in proposed)
        and count_violations(cluster, [*kept, each]) <= allowed
    ]

    def is_within_budgets(added: Sequence[Pod]) -> bool:
        return count_violations(cluster, [*kept, *added]) <= allowed

    with _evicted(cluster, (each.uid for each in kept)):
        ranked = _most_valued_first(cluster, others)
        added = _fewest(ranked, lambda some: _lets_in(cluster, pod, node, some), is_within_budgets)
    if added is None:
        return None
    # A large added victim can make one of kube-scheduler's needless.
    order = _most_valued_first(cluster, [each for each in kept if each in sparable]) + leaving
    victims = _spare([*kept, *added], order, lambda rest: _lets_in(cluster, pod, node, rest))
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


def _has_claims(pod: Pod) -> bool:
    return bool(pod.volumes.claims or pod.volumes.disks or pod.resource_claims)


def _returns(cluster: Cluster, victim: Pod, node: str) -> bool:
    """Whether its room would at once be reserved for its replacement, so that evicting it frees nothing."""
    with _evicted(cluster, [victim.uid] if victim.daemon_set else []):
        return victim.daemon_set in cluster.reservations.by_node.get(node, ())


def _fewest(
    pods: list[Pod], is_enough: Callable[[Sequence[Pod]], bool], is_allowed: Callable[[Sequence[Pod]], bool]
) -> list[Pod] | None:
    """The smallest set that is enough, from pods that are listed with the most valued first."""
    if not is_enough(pods):
        return None
    minimal = _spare(pods, pods, is_enough)
    most = len(minimal) if is_allowed(minimal) else len(pods)
    sets = (some for size in range(most + 1) for some in combinations(pods[::-1], size))
    for some in islice(sets, MOST_SETS):
        if is_allowed(some) and is_enough(some):
            return list(some)
    # Sparing the small pods first tends to leave fewer.
    by_size = _spare(pods, sorted(pods, key=_size), is_enough)
    return min(filter(is_allowed, (minimal, by_size)), key=len, default=None)


def _spare(victims: list[Pod], order: Iterable[Pod], is_enough: Callable[[Sequence[Pod]], bool]) -> list[Pod]:
    for pod in order:
        if is_enough(rest := [each for each in victims if each is not pod]):
            victims = rest
    return victims


def _size(pod: Pod) -> tuple[int, int]:
    return pod.footprint.requests.get("cpu", 0), pod.footprint.requests.get("memory", 0)


def _most_valued_first(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    return sorted(
        pods, key=lambda each: (-count_violations(cluster, [each]), -each.priority, each.created, each.key)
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
    return any(rule_named(each.rule).scope > Scope.POLICY for each in obstacles)


def _lets_in(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    with _evicted(cluster, (each.uid for each in victims)):
        return _evaluate_on(cluster, pod, node, Scope.ALL).passes


def _evaluate_on(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> Evaluation:
    return evaluate(cluster, pod, Offer.of(cluster.ledger, [node]), scope, sampled=True)


@contextmanager
def _evicted(cluster: Cluster, uids: Iterable[str]) -> Iterator[None]:
    with cluster.fork() as future:
        for uid in uids:
            future.remove_pod(uid)
        yield
