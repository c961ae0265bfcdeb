"""The smallest sets of remedies that let a pod in. Each is tried in a fork before it is offered."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count, islice, product
from typing import NamedTuple

from extender.analysis.explain.nearest_nodes import NearestNodes
from extender.analysis.explain.removals import NAMED_PODS, Removals, show_removal
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import CycleState, Obstacle, Remedy
from extender.state.cluster import Cluster
from extender.workloads.new_node import add_nodes_like
from extender_core.offer import Offer

MOST_NODES = 8
MOST_TRIALS = 24
MOST_CHANGES = 4
_MOST_COMBINATIONS = 16
# No rule can make these two. The trial does, once it has made the other changes.
_REMOVAL = Remedy("removal", "", 3, lambda pod: None)
_NEW_NODE = Remedy("node", "", 4, lambda pod: None)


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


def find_fixes(nearest: NearestNodes, removals: Removals) -> Iterator[Fix]:
    """Yields the smallest first, and works out no more than is asked for."""
    cycle, serials = nearest.evaluation.cycle, count()
    untried: list[tuple[float, int, str, tuple[Remedy, ...]]] = []

    def consider(node: str, remedies: tuple[Remedy, ...]) -> None:
        if len(remedies) <= MOST_CHANGES:
            heapq.heappush(untried, (sum(each.cost for each in remedies), next(serials), node, remedies))

    # The group that holds the cause comes first, and then those with the least in the way.
    groups = nearest.groups[:1] + sorted(nearest.groups[1:], key=lambda group: len(group.failed))
    for node in (group.nearest for group in groups[:MOST_NODES]):
        for remedies in _combinations(cycle, node, nearest.obstacles_on(node), removals):
            consider(node, remedies)
        if not cycle.pod.daemon_set:
            consider(node, (_NEW_NODE,))

    offered: list[set[str]] = []
    trials = 0
    while untried and trials < MOST_TRIALS:
        *_, node, remedies = heapq.heappop(untried)
        sorts = {each.sort for each in remedies}
        if any(earlier <= sorts for earlier in offered):
            continue
        trials += 1
        with cycle.cluster.fork() as future:
            found = _try(future, cycle.pod, node, remedies, removals)
        if isinstance(found, Fix):
            offered.append(sorts)
            yield found
            continue
        # One obstacle can hide another: a split is checked only on nodes that have room.
        for further in found:
            if sorts.isdisjoint(each.sort for each in further):
                consider(node, remedies + further)


def _try(
    cluster: Cluster, pod: Pod, node: str, remedies: tuple[Remedy, ...], removals: Removals
) -> Fix | list[tuple[Remedy, ...]]:
    """Returns the fix if the remedies let the pod in, and otherwise those for what is still in the way."""
    if _NEW_NODE in remedies:
        [added], _ = add_nodes_like(cluster, node, 1)
        return [] if _obstacles(cluster, pod, added) is not None else Fix((f"add a node like {node}",), None)
    for each in remedies:
        pod = each.apply(pod) or pod
    changes = tuple(each.text for each in remedies if each is not _REMOVAL)
    if (obstacles := _obstacles(cluster, pod, node)) is None:
        return Fix(changes, node) if changes else []
    if _REMOVAL not in remedies:
        return _combinations(CycleState(cluster, pod), node, obstacles, removals)
    removed = removals.remove_for(pod, node, obstacles)
    if removed is None or (len(removed) > NAMED_PODS and not pod.daemon_set):
        return []
    fix = Fix((*changes, show_removal(node, obstacles, removed)), node, removes_pods=bool(removed))
    return fix if _obstacles(cluster, pod, node) is None else []


def _obstacles(cluster: Cluster, pod: Pod, node: str) -> list[Obstacle] | None:
    """None if the pod would start there."""
    evaluation = admit(cluster, pod, Offer.of(cluster.ledger, [node])).evaluation
    return None if evaluation.passes else evaluation.obstacles()[node]


def _combinations(
    cycle: CycleState, node: str, obstacles: list[Obstacle], removals: Removals
) -> list[tuple[Remedy, ...]]:
    """Each way to take one remedy for every obstacle."""
    choices = [
        [*rule_named(each.rule).remedies(cycle, node, each), *[_REMOVAL] * removals.could_help(each)]
        for each in obstacles
    ]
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
