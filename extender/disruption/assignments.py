"""Chooses a node for each waiting pod, so that the fewest running pods must move."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate, takewhile

from extender.disruption.attachments import attached_elsewhere
from extender.disruption.claimants import size_of
from extender.disruption.plan import Step, Stuck
from extender.disruption.protection import is_leaving, is_starting, pod_protection
from extender.disruption.room_trials import Assignment, Failure, RoomTrials, moves_in
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate_some
from extender.state.cluster import Cluster
from extender.state.queues.classes import has_claims, size_and_constraints
from extender_core.offer import Verdict

_EXACT_PODS = 4  # With more, a failure is put down to the node that failed, and not to the later ones.
_NEVER = 10**9
_OPTIONS_PER_PLACEMENT = 16  # Weighing this many nodes takes about as long as one placement.


def open_nodes(cluster: Cluster, pod: Pod) -> list[str]:
    """The nodes that the pod selects and could start on, the nearest to fitting first."""
    requests = {name: amount for name, amount in pod.footprint.requests.items() if amount}

    def lack(name: str) -> tuple[float, str]:
        free = cluster.ledger.available(name)
        return sum([max(1 - free.get(each, 0) / amount, 0) for each, amount in requests.items()]), name

    offer = evaluate_some(cluster, pod, lambda rule: rule.reads_only_the_node)
    nodes = (cluster.nodes[name] for name in offer.names(Verdict.PASSED, Verdict.CROWDED))
    names = (node.name for node in nodes if not (is_leaving(node) or is_starting(node)))
    if attached_elsewhere(cluster, pod, None):
        names = (name for name in names if not attached_elsewhere(cluster, pod, name))
    return sorted(names, key=lack)


def _needs(pod: Pod) -> Hashable:
    """The members of a StatefulSet or an Indexed Job each have labels of their own, but need the same."""
    return size_and_constraints(pod), pod.priority, has_claims(pod) and pod.uid


class Assignments:
    """A branch and bound. What a node would cost by itself is the bound, and a trial has the last word."""

    def __init__(self, cluster: Cluster, trials: RoomTrials, pods: Sequence[Pod], most_nodes: int) -> None:
        self.failures: dict[str, Stuck] = {}  # by node
        self.exact = True
        self._cluster, self._trials, self._most_nodes = cluster, trials, most_nodes
        classes: dict[Hashable, int] = {}
        # A pod that must be near others has to follow them.
        self._pods = sorted(
            sorted(pods, key=lambda pod: -classes.setdefault(_needs(pod), len(classes))),
            key=lambda pod: (not pod.constraints.affinity, size_of(pod)),
            reverse=True,
        )
        self._open: dict[Hashable, list[str]] = {}
        self._bounds: dict[Hashable, int] = {}  # by node and pods, as is the next
        self._costs: dict[Hashable, int] = {}
        self._best: list[Step] | None = None
        self._fewest, self._floor = _NEVER, 0
        # On these nodes a trial failed, or took more moves than the number beside them.
        self._improvable: list[tuple[int, Assignment]] = []

    def best(self, among: set[str] | None = None) -> list[Step] | None:
        for alike, pod in {_needs(pod): pod for pod in self._pods}.items():
            nodes = [name for name in open_nodes(self._cluster, pod) if among is None or name in among]
            hopeful = []
            for name in nodes[: 8 * self._most_nodes]:
                hopeful += [name] * (self._bound(name, [pod]) < _NEVER)
                if len(hopeful) >= self._most_nodes + len(self._pods):
                    break
            self.exact &= not hopeful or len(nodes) <= self._most_nodes + len(self._pods)
            self._open[alike] = sorted(hopeful, key=lambda name: self._bound(name, [pod]))
            for name in () if hopeful else nodes[:3]:
                self._cost(name, [pod])  # This says why.
        self._floor = self._least_for_the_largest()
        if self._floor < _NEVER:
            self._extend({}, 0, 0, 0)
        self._improve()
        return self._best

    def _improve(self) -> None:
        """One node's cheapest moves may take room or a budget that another needs, so others are tried.

        This comes last, so that it has only the effort that is left.
        """
        for least, chosen in sorted(self._improvable, key=lambda each: each[0]):
            if max(least, self._floor) >= self._fewest:
                return
            if len(chosen) > _EXACT_PODS or self._trials.may_strand or self._trials.is_spent:
                self.exact = False
                continue
            costs = {node: self._cost(node, pods) for node, pods in chosen.items()}
            steps, exact = self._trials.backtrack(chosen, costs, self._pods, self._fewest - 1)
            self.exact &= exact
            if steps:
                self._best, self._fewest = steps, moves_in(steps)

    def _least_for_the_largest(self) -> int:
        """No plan has fewer moves, since none gets a place on a node for less than the node's best rate."""
        pod, rates = self._pods[0], []
        count = sum(_needs(each) == _needs(pod) for each in self._pods)
        for node in self._open[_needs(pod)]:
            bounds = (self._bound(node, [pod] * copies) for copies in range(1, count + 1))
            each = [bound / copies for copies, bound in enumerate(takewhile(_NEVER.__gt__, bounds), 1)]
            rates += [min(each)] * len(each)
            if rates.count(0) >= count:
                break
        return math.ceil(round(sum(sorted(rates)[:count]), 6)) if len(rates) >= count else _NEVER

    def _extend(self, chosen: Assignment, index: int, first: int, spent: int) -> int:
        """Returns the index of the pod whose node is to be changed next."""
        if index == len(self._pods):
            return self._try(chosen, spent)
        pod, options = self._pods[index], []
        alike = _needs(pod)
        # Pods that are alike take the nodes in order, so that no choice is tried twice.
        first = first if index and _needs(self._pods[index - 1]) == alike else 0
        for position, node in enumerate(self._open[alike][first:], first):
            there = chosen.get(node, [])
            before = self._cost(node, there) if there else 0
            options.append((max(self._bound(node, [*there, pod]) - before, 0), position, node, before))
        self._trials.spend(len(options) / _OPTIONS_PER_PLACEMENT)
        for more, position, node, before in options if len(self._pods) > _EXACT_PODS else sorted(options):
            if self._trials.is_spent:
                self.exact = False
                return -1
            if spent + more >= min(self._fewest, _NEVER // 2):
                continue
            there = [*chosen.get(node, []), pod]
            if (total := spent - before + self._cost(node, there)) >= min(self._fewest, _NEVER // 2):
                continue
            if (back := self._extend(chosen | {node: there}, index + 1, position, total)) < index:
                return back
        return index - 1

    def _try(self, chosen: Assignment, least: int) -> int:
        found = self._trials.play(chosen, self._pods)
        other_moves_may_help = (
            not found.after_the_moves if isinstance(found, Failure) else moves_in(found) > least
        )
        if other_moves_may_help:
            self._improvable.append((least, chosen))
        if not isinstance(found, Failure):
            if (moves := moves_in(found)) < self._fewest:
                self._best, self._fewest = found, moves
            return -1 if self._fewest <= self._floor else len(self._pods)
        self.failures.pop(found.node, None)
        self.failures = {found.node: found.stuck} | self.failures
        if len(self._pods) <= _EXACT_PODS:
            return len(self._pods)
        self.exact = False
        return self._pods.index(chosen[found.node][-1])

    def _cost(self, node: str, pods: list[Pod]) -> int:
        if (key := (node, *map(_needs, pods))) not in self._costs:
            found = self._trials.alone(node, pods, self._pods)
            if isinstance(found, Failure):
                self.failures.setdefault(node, found.stuck)
            self._costs[key] = _NEVER if isinstance(found, Failure) else len(found[0].moves)
        return self._costs[key]

    def _bound(self, node: str, pods: list[Pod]) -> int:
        """No fewer pods would free enough. This is arithmetic alone."""
        if (key := (node, *(pod.footprint for pod in pods))) in self._bounds:
            return self._bounds[key]
        cluster, needed, movable = self._cluster, Counter[str](), []
        for pod in pods:
            needed.update(pod.footprint.requests)
        free, deletes = cluster.ledger.available(node), self._trials.options.delete_emptydir_data
        for pod in cluster.placed.on(node):
            if pod.terminating or pod.is_released:
                needed.subtract(pod.footprint.requests)
            elif not pod_protection(cluster, pod, delete_emptydir_data=deletes):
                movable.append(pod.footprint.requests)
        bound = 0
        for name, amount in needed.items():
            if amount > 0 and (short := amount - free.get(name, 0)) > 0:
                sums = accumulate(sorted((each.get(name, 0) for each in movable), reverse=True))
                bound = max(bound, next((count for count, got in enumerate(sums, 1) if got >= short), _NEVER))
        self._bounds[key] = bound
        return bound
