"""Plays a change in several orders, and in none twice."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from msgspec import structs

from extender.analysis.simulate.change import Change, CommonStart, Start
from extender.analysis.simulate.outcome import Outcome, usage_of
from extender.analysis.simulate.scheduler import Scheduler
from extender.analysis.simulate.trial import Trial

MOST_ORDERS, FEWEST_ORDERS = 32, 3
# Within those limits, orders are tried until they add up to about this many placements.
_PLACEMENTS = 10_000
_SPARE_NODES = 10  # Room is ample only if this many more nodes than are needed would take a pod.


class Fork:
    """Keeps the start of the latest change open, for its next order or way, until `close`."""

    def __init__(self, scheduler: Callable[[], Scheduler]) -> None:
        """`scheduler` is called for each start, and must show the cluster in the same state every time."""
        self._scheduler, self._common_fork, self._own_fork = scheduler, ExitStack(), ExitStack()
        self._common: CommonStart | None = None
        self._open: tuple[Change, Start] | None = None

    def start(self, change: Change) -> Start:
        if self._open is None or self._open[0] is not change:
            self._open = None
            self._own_fork.close()
            if self._common is None or not change.is_a_way_of(self._common.change):
                self.close()
                scheduler = self._scheduler()
                self._common_fork.enter_context(scheduler.cluster.fork())
                self._common = CommonStart(scheduler, change)
            self._own_fork.enter_context(self._common.scheduler.cluster.fork())
            self._open = change, Start(self._common, change)
        return self._open[1]

    def close(self) -> None:
        self._open = self._common = None
        self._own_fork.close()
        self._common_fork.close()


class Plays:
    def __init__(self, fork: Fork, change: Change, *, cases: int = 1, measure: bool = True) -> None:
        """`cases` says how many such changes share the effort."""
        self._fork, self.change, self._cases, self._measure = fork, change, cases, measure
        self._played: dict[int, Outcome] = {}  # by order
        self._orders = 0

    @property
    def orders(self) -> range:
        """The orders that a verdict rests on. The first shows how many those are."""
        self.outcome(0)
        return range(self._orders)

    @property
    def effort(self) -> int:
        """About how many placements all of the orders take."""
        return len(self.orders) * self.outcome(0).attempts

    def outcome(self, order: int) -> Outcome:
        if order not in self._played:
            with self.playing(order):
                pass
        return self._played[order]

    @contextmanager
    def playing(self, order: int) -> Iterator[Trial]:
        """Inside the block, the cluster is as this order leaves it."""
        start = self._fork.start(self.change)
        progress = start.scheduler.progress
        earlier_attempts = progress.attempts
        with start.playing(order) as (trial, outcome):
            if order not in self._played:
                outcome.attempts = progress.attempts - earlier_attempts
                if order == 0:
                    self._orders = _orders_to_try(trial, outcome, self._cases)
                earlier = (each for number, each in self._played.items() if number < order)
                if self._measure and all(outcome.harm > each.harm for each in earlier):
                    outcome.after = usage_of(trial.cluster)
                self._played[order] = outcome
            yield trial

    def worst(self) -> Outcome:
        """The outcome of the first order that does the most harm, with the count of those that fit."""
        outcomes = [self.outcome(order) for order in self.orders]
        worst = max(outcomes, key=lambda each: each.harm)
        notes, losing = list(worst.notes), sum(bool(each.lost) for each in outcomes)
        if worst.lost and losing < len(outcomes):
            notes.append(f"Pods are lost for good in {losing} of the {len(outcomes)} orders that were tried.")
        return replace(
            worst,
            notes=notes,
            # Another order may preempt other pods.
            unchecked=list(dict.fromkeys(item for each in outcomes for item in each.unchecked)),
            orders_tried=len(outcomes),
            orders_that_fit=sum(not each.stranded for each in outcomes),
        )


def worst_way(ways: Sequence[Plays]) -> Outcome:
    """The worst outcome among the ways in which one change may come about."""
    outcomes = [each.worst() for each in ways]
    worst = max(outcomes, key=lambda each: each.severity)
    worst.may_need_more_copies = any(each.may_need_more_copies for each in outcomes)
    worst.unchecked = list(dict.fromkeys(item for each in outcomes for item in each.unchecked))
    if worst.stranded and outcomes[0].succeeds:
        worst.notes.append("Nothing is stranded once the lost nodes have been deleted from the API.")
    return worst


def _orders_to_try(trial: Trial, first: Outcome, cases: int) -> int:
    pods = len(trial.origins) - len(trial.pins)
    if pods < 1 or (pods == 1 and not trial.shares_attachments):
        return 1
    affordable = _PLACEMENTS // (pods * cases)
    if affordable < MOST_ORDERS and first.succeeds and not first.victims and _has_room_to_spare(trial, first):
        return 1
    return min(max(affordable, FEWEST_ORDERS), MOST_ORDERS)


def _has_room_to_spare(trial: Trial, outcome: Outcome) -> bool:
    """Whether each workload could place all of its pods again, now that the others have been placed."""
    pods = [each.pod for each in outcome.placements if each.pod.uid not in trial.pins]
    counts = Counter(pod.workload or pod.uid for pod in pods)
    for workload, pod in {pod.workload or pod.uid: pod for pod in pods}.items():
        # The others can't have filled the nodes of a pod that had far more of them than there are pods.
        if trial.choices[pod.uid] > 2 * len(pods) + _SPARE_NODES:
            continue
        another = structs.replace(pod, uid="another replica", node=None)
        if trial.scheduler.count_nodes(another, trial.order.random) < counts[workload] + _SPARE_NODES:
            return False
    return True
