"""Plans the fewest moves that let a waiting pod, workload or gang start."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.disruption.assignments import Assignments, open_nodes
from extender.disruption.attachments import attached_elsewhere
from extender.disruption.claimants import MOST_PODS, Claimants, Subject, claimants_of
from extender.disruption.destinations import equivalence_class
from extender.disruption.leftovers import tainted_nodes
from extender.disruption.plan import MoveOptions, MovePlan, Step, Stuck, Unresolved
from extender.disruption.room_trials import RoomTrials
from extender.model.pod import Pod
from extender.model.units import counted, show_amount
from extender.state.cluster import Cluster

_SHOWN_NODES = 5


class Effort(NamedTuple):
    placements: int  # for each number of pods that is tried
    nodes: int  # Only this many, of those that are nearest to fitting, are searched.


FULL = Effort(20_000, 256)


def plan_start(cluster: Cluster, subject: Subject, options: MoveOptions, effort: Effort = FULL) -> MovePlan:
    """A gang gets room for its whole size or for none. Any other workload gets it for as many pods as can."""
    try:
        claimants = claimants_of(cluster, subject)
    except Stuck as stuck:
        return MovePlan(unresolved=[_unresolved("", str(subject), stuck)])
    if not claimants.pods:
        return MovePlan()
    with cluster.fork():
        return _RoomPlanner(cluster, str(subject), claimants, options, effort).plan()


def free_in_all(cluster: Cluster) -> Counter[str]:
    """What all the nodes have free, or soon will. Moves never add to it."""
    free: Counter[str] = Counter()
    for name in cluster.nodes:
        free.update({key: amount for key, amount in cluster.ledger.available(name).items() if amount > 0})
    for pod in cluster.pods.values():
        if pod.node and (pod.terminating or pod.is_released):
            free.update(pod.footprint.requests)
    return free


class _RoomPlanner:
    def __init__(
        self, cluster: Cluster, subject: str, claimants: Claimants, options: MoveOptions, effort: Effort
    ) -> None:
        self._cluster, self._subject, self._claimants, self._effort = cluster, subject, claimants, effort
        self._trials = RoomTrials(cluster, claimants.pods[:MOST_PODS], options, effort.placements)
        self._failures: dict[str, Stuck] = {}
        self._free = free_in_all(cluster)

    def plan(self) -> MovePlan:
        steps, count = self._for_the_most()
        if count < len(self._trials.pods) and self._trials.options.allow_pending:
            self._trials.may_strand = True
            steps, count = max((steps, count), self._for_the_most(), key=lambda each: each[1])
        # A gang that has room for its size can run.
        left = 0 if count and self._claimants.gang else len(self._claimants.pods) - count
        if not left:
            return MovePlan(steps)
        failures = self._failures or {"": Stuck(f"one run helps at most {MOST_PODS} pods", "run it again")}
        rest = f"for {counted(left, 'more pod')}: " * bool(count)
        unresolved = [_unresolved(node, self._subject, each, rest) for node, each in failures.items()]
        return MovePlan(steps, unresolved[:_SHOWN_NODES])

    def _for_the_most(self) -> tuple[list[Step], int]:
        pods, best = self._trials.pods, (list[Step](), 0)
        low, high = self._claimants.least, self._claimants.least if self._claimants.gang else len(pods)
        count = high
        while low <= high:
            if (steps := self._for(pods[:count])) is None:
                high = count - 1
            else:
                best, low = (steps, count), count + 1
            count = (low + high) // 2
        return best

    def _for(self, pods: list[Pod]) -> list[Step] | None:
        if stuck := self._hopeless(pods):
            self._failures = {"": stuck}
            return None
        # A run that is under way, or was killed, keeps to the nodes that it has closed if those will do.
        closed = set(tainted_nodes(self._cluster))
        for among in (closed, None) if closed else (None,):
            self._trials.renew(self._effort.placements)
            search = Assignments(self._cluster, self._trials, pods, self._effort.nodes)
            if (steps := search.best(among)) is not None:
                return [step._replace(exact=step.exact and search.exact) for step in steps]
        reason = f"the nodes can't be cleared for {counted(len(pods), 'pod')} at once"
        self._failures = search.failures or {"": Stuck(reason, "add a node")}
        if self._trials.is_spent:
            cut_short = Stuck(
                "the search was cut short, so a plan may exist", "name fewer pods, or add a node"
            )
            self._failures = {"": cut_short} | self._failures
        return None

    def _hopeless(self, pods: list[Pod]) -> Stuck | None:
        for pod in {equivalence_class(pod): pod for pod in pods}.values():
            if not open_nodes(self._cluster, pod):
                held = attached_elsewhere(self._cluster, pod, None)
                reason = f"no node is open to {pod.key}, however empty" + (f", and {held}" if held else "")
                return Stuck(reason, f"see `berth explain {pod.key}`")
        for name, amount in () if self._trials.may_strand else _total(pods).items():
            if amount > (free := self._free[name]):
                reason = (
                    f"it takes {show_amount(name, amount)} {name}, "
                    f"and all the nodes together have only {show_amount(name, free)} free"
                )
                return Stuck(reason, "add a node, or ask for less")
        return None


def _total(pods: Iterable[Pod]) -> Counter[str]:
    return sum((Counter(pod.footprint.requests) for pod in pods), Counter())


def _unresolved(node: str, subject: str, stuck: Stuck, prefix: str = "") -> Unresolved:
    return Unresolved(node, subject, prefix + stuck.reason, stuck.remedy, stuck.transient)
