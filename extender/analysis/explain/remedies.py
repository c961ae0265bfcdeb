"""The smallest changes that let a pod in. Each is tried in a fork before it is offered."""

import heapq
from collections.abc import Iterator
from itertools import count, islice, product
from typing import NamedTuple

from extender.analysis.explain.changes import NEW_NODE, Cure, adding_node_like, cures_for, may_be_removed
from extender.analysis.explain.nearest_nodes import NearestNodes
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster
from extender_core.offer import Offer

MOST_NODES = 8
MOST_TRIALS = 24
MOST_CURES = 4
_MOST_COMBINATIONS = 16


class Remedy(NamedTuple):
    changes: tuple[str, ...]
    node: str | None  # The pod then fits here. None stands for the node that the changes add.
    removes_pods: bool = False

    def after(self, changes: tuple[str, ...]) -> "Remedy":
        return self._replace(changes=changes + self.changes)

    def __str__(self) -> str:
        text = "; ".join(self.changes)
        where = (
            "" if self.node is None or f" {self.node} " in f"{text} " else f". It then fits on {self.node}"
        )
        return f"{text[:1].upper()}{text[1:]}{where}."


class _Plan(NamedTuple):
    cost: float
    serial: int
    node: str
    cures: tuple[Cure, ...]


def find_remedies(misses: NearestNodes) -> Iterator[Remedy]:
    """Yields the smallest first, and works out no more than is asked for."""
    cluster, pod = misses.evaluation.cycle.cluster, misses.evaluation.cycle.pod
    plans: list[_Plan] = []
    serials = count()

    def consider(node: str, cures: tuple[Cure, ...]) -> None:
        if len(cures) <= MOST_CURES:
            heapq.heappush(plans, _Plan(sum(each.cost for each in cures), next(serials), node, cures))

    # The group that holds the cause comes first, and then those with the least in the way.
    groups = misses.groups[:1] + sorted(misses.groups[1:], key=lambda group: len(group.failed))
    for node in (group.nearest for group in groups[:MOST_NODES]):
        for cures in _combinations(cluster, pod, node, misses.obstacles_on(node)):
            consider(node, cures)
        if not pod.daemon_set:
            consider(NEW_NODE, (adding_node_like(cluster, cluster.nodes[node]),))

    offered: list[set[str]] = []
    trials = 0
    while plans and trials < MOST_TRIALS:
        plan = heapq.heappop(plans)
        sorts = {each.sort for each in plan.cures}
        if any(earlier <= sorts for earlier in offered):
            continue
        trials += 1
        further = _try(cluster, pod, plan)
        if further is None:
            offered.append(sorts)
            yield Remedy(
                tuple(each.text for each in plan.cures),
                None if plan.node == NEW_NODE else plan.node,
                "removal" in sorts,
            )
        # One obstacle can hide another: a split is checked only on nodes that have room.
        for cures in further or ():
            if sorts.isdisjoint(each.sort for each in cures):
                consider(plan.node, plan.cures + cures)


def emptying(misses: NearestNodes) -> Remedy | None:
    """The remedy of moving any number of pods off the nearest node, if nothing else is in the way there."""
    cluster, pod = misses.evaluation.cycle.cluster, misses.evaluation.cycle.pod
    if not misses.groups:
        return None
    node = misses.groups[0].nearest
    with cluster.fork() as future:
        for each in list(filter(may_be_removed, future.placed.on(node))):
            future.remove_pod(each.uid)
        passes = evaluate(future, pod, Offer.of(future.ledger, [node])).passes
    return Remedy((f"move other pods off {node}",), node, removes_pods=True) if passes else None


def _try(cluster: Cluster, pod: Pod, plan: _Plan) -> list[tuple[Cure, ...]] | None:
    """Returns None if the plan lets the pod in, and otherwise the cures for what is still in the way."""
    with cluster.fork() as future:
        for cure in plan.cures:
            pod = cure.apply(pod) or pod
        evaluation = admit(future, pod, Offer.of(future.ledger, [plan.node])).evaluation
        if evaluation.passes:
            return None
        if plan.node == NEW_NODE:
            return []
        return _combinations(future, pod, plan.node, evaluation.obstacles()[plan.node])


def _combinations(cluster: Cluster, pod: Pod, node: str, obstacles: list[Obstacle]) -> list[tuple[Cure, ...]]:
    """Each way to take one cure for every obstacle."""
    choices = product(*cures_for(cluster, pod, cluster.nodes[node], obstacles)) if obstacles else ()
    return [
        tuple({cure.text: cure for cure in each}.values()) for each in islice(choices, _MOST_COMBINATIONS)
    ]
