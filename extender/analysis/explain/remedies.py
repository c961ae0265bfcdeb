"""The smallest sets of remedies that let a pod in. Each is tried in a fork before it is offered."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count, islice, product
from typing import NamedTuple

from extender.analysis.explain.nearest_nodes import NearestNodes, find_nearest_nodes
from extender.analysis.explain.removals import NAMED_PODS, Removals, show_removal
from extender.analysis.explain.typos import Typos
from extender.analysis.explain.whole_workload import Finding, Proposal, WholeWorkloads, add_nodes
from extender.config.manifests import Workload
from extender.disruption.attachments import attached_elsewhere
from extender.model.constraints import HOSTNAME
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.scheduling.changes import with_constraints
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import CycleState, Obstacle, Remedy
from extender.state.cluster import Cluster
from extender_core.offer import Offer

MOST_NODES = 8
MOST_TRIALS = 24
MOST_CHANGES = 4
_MOST_COMBINATIONS = 16
# No rule can make these three. The trial does, once it has made the other changes.
_REMOVAL = Remedy("removal", "", 3, lambda pod: None)
_NEW_NODE = Remedy("node", "", 4, lambda pod: None)
_OTHER_NODE = _NEW_NODE._replace(cost=4.5)  # It has the labels that the pod selects.


class Fix(NamedTuple):
    """All the changes that it takes."""

    changes: tuple[str, ...]
    node: str | None  # The pod then fits here. None stands for the node that the changes add.
    removes_pods: bool = False
    note: str = ""

    def __str__(self) -> str:
        text = "; ".join(self.changes)
        where = (
            "" if self.node is None or f" {self.node} " in f"{text} " else f". It then fits on {self.node}"
        )
        return f"{text[:1].upper()}{text[1:]}{where}. {self.note}".rstrip()


class Search:
    """What the searches for the pods of one report share."""

    def __init__(self, cluster: Cluster, manifest: Workload | None = None) -> None:
        self.removals, self.typos = Removals(cluster), Typos(cluster)
        self.workloads = WholeWorkloads(cluster, manifest)


class _Passed(NamedTuple):
    proposal: Proposal
    removal: str = ""  # This says which pods go.
    changes_claims: bool = False


def find_fixes(nearest: NearestNodes, pod: Pod, search: Search) -> Iterator[Fix]:
    """Yields the best first, and works out no more than is asked for. `nearest` may be a similar pod's.

    What is enough for the whole workload comes before what is not, and both before what overrides a choice.
    """
    cluster, serials = nearest.evaluation.cycle.cluster, count()
    untried: list[tuple[bool, float, int, str, tuple[Remedy, ...]]] = []

    def consider(node: str, remedies: tuple[Remedy, ...]) -> None:
        if len(remedies) <= MOST_CHANGES:
            overrides, cost = any(each.overrides for each in remedies), sum(each.cost for each in remedies)
            heapq.heappush(untried, (overrides, cost, next(serials), node, remedies))

    for node, remedies in _candidates(nearest, search):
        consider(node, remedies)
    judged = nearest.evaluation.cycle.pod
    if found := search.workloads.unstall(pod):
        yield Fix(found.also, None, note=found.note)

    offered: list[set[str]] = []
    partial: list[Fix] = []
    unattached: dict[frozenset[str], Fix] = {}
    trials = 0
    while untried and trials < MOST_TRIALS:
        overrides, *_, node, remedies = heapq.heappop(untried)
        while overrides and partial:
            yield partial.pop(0)
        sorts = {each.sort for each in remedies}
        if any(earlier <= sorts for earlier in offered):
            continue
        trials += 1
        with cluster.fork() as future:
            tried = _try(future, judged, node, remedies, search)
        if isinstance(tried, _Passed) and (held := _held_volume(cluster, pod, node, tried, search)):
            note = f"But it would not start there, since {held}."
            unattached.setdefault(frozenset(sorts), _fix_of(Finding(tried.proposal, note=note), node, tried))
            continue
        if isinstance(tried, _Passed):
            offered.append(sorts)
            # Each replica has claims of its own, and the trial has changed only this pod's.
            found = search.workloads.judge(pod, tried.proposal, play=not tried.changes_claims)
            fix = _fix_of(found, node, tried)
            if found.is_enough:
                yield fix
            else:
                partial.append(fix)
            continue
        # One obstacle can hide another: a split is checked only on nodes that have room.
        for further in tried:
            if sorts.isdisjoint(each.sort for each in further):
                consider(node, remedies + further)
    yield from partial
    yield from (fix for sorts, fix in unattached.items() if not any(each <= sorts for each in offered))


def _held_volume(cluster: Cluster, pod: Pod, node: str, tried: _Passed, search: Search) -> str | None:
    """A rollout may take the workload's own pods away, and its play says whether that is soon enough."""
    proposal = tried.proposal
    if tried.changes_claims or not pod.volumes.claims:
        return None
    rolls = proposal.changes_template or pod.uid not in cluster.pods
    leaving = {each.uid for each in (*proposal.removed, *(search.workloads.pods_of(pod) if rolls else ()))}
    return attached_elsewhere(cluster, pod, None if proposal.node_like else node, leaving)


def _candidates(nearest: NearestNodes, search: Search) -> Iterator[tuple[str, tuple[Remedy, ...]]]:
    cycle = nearest.evaluation.cycle
    if corrections := search.typos.corrections(cycle.pod):
        corrected = find_nearest_nodes(cycle.cluster, _changed(cycle.pod, corrections))
        if corrected.evaluation.passes:
            yield min(corrected.evaluation.passing), corrections
        for node, remedies in _on_nearest_nodes(corrected, search):
            yield node, corrections + remedies
    # A node with a mistyped label is no cure.
    yield from (
        each for each in _on_nearest_nodes(nearest, search) if not corrections or _OTHER_NODE not in each[1]
    )


def _on_nearest_nodes(nearest: NearestNodes, search: Search) -> Iterator[tuple[str, tuple[Remedy, ...]]]:
    cycle, cause = nearest.evaluation.cycle, nearest.cause()
    # The group that holds the cause comes first, and then those with the least in the way.
    groups = nearest.groups[:1] + sorted(nearest.groups[1:], key=lambda group: len(group.failed))
    for node in (group.nearest for group in groups[:MOST_NODES]):
        for remedies in _combinations(cycle, node, nearest.obstacles_on(node), search.removals, cause):
            yield node, remedies
        if not cycle.pod.daemon_set:
            no_node_matches = cause is not None and rule_named(cause.rule).selects_nodes
            yield node, (_OTHER_NODE if no_node_matches else _NEW_NODE,)


def _changed(pod: Pod, remedies: tuple[Remedy, ...]) -> Pod:
    for each in remedies:
        pod = each.apply(pod) or pod
    return pod


def _try(
    cluster: Cluster, given: Pod, node: str, remedies: tuple[Remedy, ...], search: Search
) -> _Passed | list[tuple[Remedy, ...]]:
    """Returns what was done if that lets the pod in, and otherwise remedies for what is still in the way."""
    pod, own = _changed(given, remedies), tuple(each for each in remedies if each.text)
    fields = "footprint", "constraints", "split"
    edited = any(getattr(pod, each) != getattr(given, each) for each in fields)
    changes_claims = pod.resource_claims != given.resource_claims or any(each.sort == "claim" for each in own)
    passed = _Passed(Proposal(own, changes_template=edited), "", changes_claims)
    if _NEW_NODE in remedies or _OTHER_NODE in remedies:
        labels = _labels_wanted(cluster, pod, node) if _OTHER_NODE in remedies else ()
        proposal = passed.proposal._replace(node_like=node, node_labels=labels)
        [added] = add_nodes(cluster, proposal)
        return [] if _obstacles(cluster, pod, added) is not None else passed._replace(proposal=proposal)
    if pod.constraints.anti_affinity != given.constraints.anti_affinity:
        # This is how a rollout would end. Whether it gets there is judged later.
        for other in search.workloads.pods_of(pod):
            if other.node and other.uid in cluster.pods:
                cluster.put_pod(with_constraints(other, anti_affinity=pod.constraints.anti_affinity))
    if (obstacles := _obstacles(cluster, pod, node)) is None:
        return passed if own else []
    if _REMOVAL not in remedies:
        return _combinations(CycleState(cluster, pod), node, obstacles, search.removals)
    removed = search.removals.remove_for(pod, node, obstacles)
    if removed is None or (len(removed) > NAMED_PODS and not pod.daemon_set):
        return []
    if _obstacles(cluster, pod, node) is not None:
        return []
    proposal = passed.proposal._replace(removed=removed)
    return passed._replace(proposal=proposal, removal=show_removal(node, obstacles, removed))


def _labels_wanted(cluster: Cluster, pod: Pod, node: str) -> tuple[tuple[str, str], ...]:
    """The labels that the pod selects and the node lacks."""
    labels, wanted = cluster.nodes[node].labels, dict(pod.constraints.node_selector)
    for term in (pod.constraints.node_terms or ())[:1]:
        for each in term.match_expressions or ():
            if each.operator == "In" and each.values and not each.matches(labels):
                wanted.setdefault(each.key, each.values[0])
    return tuple(
        (key, value) for key, value in wanted.items() if key != HOSTNAME and labels.get(key) != value
    )


def _fix_of(found: Finding, node: str, tried: _Passed) -> Fix:
    proposal = found.proposal
    changes = [*(each.text for each in proposal.scaled), *filter(None, [tried.removal])]
    if proposal.node_like:
        labels = ",".join(f"{key}={value}" for key, value in proposal.node_labels)
        nodes = f"{1 + proposal.more:,} nodes" if proposal.more else "a node"
        changes.append(f"add {nodes} like {node}{labels and f', but labelled {labels}'}")
    # Where old pods must go first, the new ones may land anywhere.
    where = None if proposal.node_like or (found.also and found.note) else node
    return Fix((*changes, *found.also), where, bool(tried.proposal.removed), found.note)


def _obstacles(cluster: Cluster, pod: Pod, node: str) -> list[Obstacle] | None:
    """None if the pod would start there."""
    evaluation = admit(cluster, pod, Offer.of(cluster.ledger, [node])).evaluation
    return None if evaluation.passes else evaluation.obstacles()[node]


def _combinations(
    cycle: CycleState, node: str, obstacles: list[Obstacle], removals: Removals, cause: Obstacle | None = None
) -> list[tuple[Remedy, ...]]:
    """Each way to take one remedy for every obstacle."""

    def remedies_for(obstacle: Obstacle) -> Iterator[Remedy]:
        rule = rule_named(obstacle.rule)
        # If a taint is the cause, then every node that the pod selects is closed to it.
        is_meant = cause is not None and cause.key == obstacle.key and not rule.selects_nodes
        for each in rule.remedies(cycle, node, obstacle):
            yield each._replace(overrides=False) if is_meant else each
        if removals.could_help(obstacle):
            yield _REMOVAL

    choices = [list(remedies_for(each)) for each in obstacles]
    ways = islice(product(*choices), _MOST_COMBINATIONS) if choices else ()
    # To remove pods and change nothing else is the last of many ways, so the limit must not cut it off.
    only_removal = [(_REMOVAL,)] if choices and all(_REMOVAL in each for each in choices) else []
    return list(dict.fromkeys([*map(_merged, ways), *only_removal]))


def _merged(remedies: tuple[Remedy, ...]) -> tuple[Remedy, ...]:
    kept: dict[Hashable, Remedy] = {}
    for each in remedies:
        key = each.sort, each.subject
        kept[key] = max(kept.get(key, each), each, key=lambda remedy: remedy.cost)
    return tuple(kept.values())
