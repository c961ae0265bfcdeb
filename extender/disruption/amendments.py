"""Changes the victims that kube-scheduler proposes, where Berth's rules need others."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from extender.disruption.budgets import disruptions_by, evictable
from extender.disruption.protection import preemption_protection
from extender.disruption.victim_search import (
    Steps,
    VictimSearch,
    all_but,
    breaks_gang,
    evicted,
    fails_upstream,
    fewest_victims,
    lets_in,
    most_valued_first,
    outranked,
    without_assumed,
)
from extender.model.pod import Pod
from extender.state.cluster import Cluster


def spare_gangs(
    cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod], spent: Counter[str]
) -> Steps[list[Pod] | None]:
    """Other victims on the node in the place of gangs' members, or None if there are not enough."""
    is_member = cluster.waiting.mark_of
    kept = [each for each in proposed if not is_member(each)]
    if len(all_but(_sparable(cluster, pod, node, proposed), kept)) + len(kept) < len(proposed):
        return None
    spent = spent + disruptions_by(cluster, kept)
    lower = (each for each in all_but(outranked(cluster, pod, node), proposed) if not is_member(each))
    ranked = most_valued_first(cluster, _unprotected(cluster, lower))
    search = VictimSearch(cluster, replace(pod, nominated=node), node, gone=kept)
    added = yield from fewest_victims(search, ranked, lambda some: evictable(cluster, some, spent))
    return sorted([*kept, *added], key=lambda each: -each.priority) if added else None


def disputes_victims(cluster: Cluster, pod: Pod, node: str, victims: Iterable[Pod]) -> bool:
    """Whether Berth's models of kube-scheduler's filters refuse what kube-scheduler has just accepted."""
    with evicted(cluster, (each.uid for each in victims)):
        return fails_upstream(cluster, pod, node)


def needless_daemon_pods(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> list[Pod]:
    """The DaemonSets' pods among victims that are enough without them.

    kube-scheduler names such a pod when it still sees another victim that has gone already.
    """
    if not any(each.daemon_set for each in proposed):
        return []
    spared = [each for each in _sparable(cluster, pod, node, proposed) if _returns(cluster, each, node)]
    rest = all_but(proposed, spared)
    return spared if spared and lets_in(cluster, pod, node, rest) else []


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
    search = VictimSearch(cluster, replace(pod, nominated=node), node, ignored)
    victims = yield from _add_victims(search, proposed, spent)
    return victims if victims and lets_in(cluster, pod, node, victims) else None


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
        and lets_in(cluster, pod, node, victims)
    )


def _need_amending(cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod]) -> bool:
    """Nobody is evicted for the sake of a pod that may never arrive."""
    with without_assumed(cluster):
        return node in cluster.nodes and not lets_in(cluster, pod, node, proposed)


def _add_victims(
    search: VictimSearch, proposed: Sequence[Pod], spent: Counter[str]
) -> Steps[list[Pod] | None]:
    cluster, pod, node = search.cluster, search.pod, search.node
    if node not in cluster.nodes:
        return None
    lower = all_but(outranked(cluster, pod, node), proposed)
    with without_assumed(cluster, search.ignored):
        sparable = _sparable(cluster, pod, node, proposed)
    returning = [each for each in sparable if _returns(cluster, each, node)]
    # Naming a pod that is leaving anyway costs nothing, and makes kube-scheduler wait for it.
    leaving = [each for each in lower if each.terminating]
    kept = all_but(proposed, returning) + leaving
    spent = spent + disruptions_by(cluster, kept)
    others = [
        each for each in _unprotected(cluster, all_but(lower, leaving)) if evictable(cluster, [each], spent)
    ]
    ranked = most_valued_first(cluster, others)
    added = yield from fewest_victims(
        search._replace(gone=kept), ranked, lambda some: evictable(cluster, some, spent)
    )
    if added is None:
        return None
    # A large added victim can make one of kube-scheduler's needless.
    order = most_valued_first(cluster, all_but(sparable, returning)) + leaving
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
    with evicted(cluster, [victim.uid]):
        return victim.daemon_set in cluster.reservations.by_node.get(node, ())
