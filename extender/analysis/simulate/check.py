"""All of the plays that the verdict on one change rests on. A search asks for only a few at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, groupby, product
from typing import Any, NamedTuple

from extender.analysis.simulate.change import Change
from extender.analysis.simulate.losses import FEW_LOSSES, Loss, Losses, domains_of
from extender.analysis.simulate.outcome import LossKind, Outcome
from extender.analysis.simulate.plays import Fork, Plays, worst_way
from extender.analysis.simulate.scheduler import Scheduler


class Case(NamedTuple):
    """Names a play of the change, or of a loss after it. It means the same for any similar change."""

    way: int = 0
    order: int = 0
    loss: str | None = None
    loss_kind: LossKind = LossKind.DELETION
    loss_order: int = 0


class Play(NamedTuple):
    case: Case
    outcome: Outcome
    copies_left: list[int]  # of each original, once the lost ones are taken off
    may_need_more_copies: bool


Fails = Callable[[Play], bool]


class Check:
    """`label` says which nodes to lose in turn, after the change."""

    def __init__(self, scheduler: Scheduler, change: Change, label: str | None) -> None:
        self.scheduler, self.change, self.label = scheduler, change, label
        ways = change.each_way(scheduler.cluster)
        self._fork = Fork(lambda: scheduler)
        self._ways = [Plays(self._fork, each, measure=label is None) for each in ways]
        self._losses: dict[tuple[int, int], Losses] = {}

    def but(self, **fields: Any) -> "Check":
        return Check(self.scheduler, replace(self.change, **fields), self.label)

    @property
    def effort(self) -> int:
        """About how many placements the change takes in all of its orders."""
        with closing(self._fork):
            return sum(each.effort for each in self._ways)

    def plays(self) -> list[Play]:
        """Every play of `judge`."""
        plays: list[Play] = []

        def note(play: Play) -> bool:
            plays.append(play)
            return False

        self.find(note)
        return plays

    def first_cases(self) -> list[Case]:
        """The first order, which is usually the hardest, of the change and of each loss if those are few."""
        names = domains_of(self.scheduler.cluster, self.label, self.change.lose) if self.label else {}
        return [Case(), *(Case(loss=name) for name in names if len(names) <= FEW_LOSSES)]

    def judge(self) -> tuple[Outcome, list[Loss]]:
        """Returns the worst outcome, and any losses with the worst first."""
        answers = []
        with closing(self._fork):
            if self.label is None:
                return worst_way(self._ways), []
            for way, plays in enumerate(self._ways):
                with self._losses_after(way, plays.worst().order) as losses:
                    answers.append(losses.judge())
        return max(answers, key=lambda each: each[0].severity)

    def find(self, fails: Fails, suspects: Sequence[Case] = ()) -> Play | None:
        """The first of the plays of `judge` that fails, with the suspects ahead of the rest."""
        ways = dict.fromkeys((*(case.way for case in suspects), *range(len(self._ways))))
        with closing(self._fork):
            return next(filter(None, (self._find(way, fails, suspects) for way in ways)), None)

    def probe(self, fails: Fails, cases: Iterable[Case]) -> Play | None:
        """The first of these plays that fails. It need not be one that `judge` has."""
        with closing(self._fork):
            return self._probe(fails, cases)

    def _probe(self, fails: Fails, cases: Iterable[Case]) -> Play | None:
        for (way, order), group in groupby(cases, lambda each: (each.way, each.order)):
            later = [case for case in group if case.loss is not None]
            with self._losses_after(way, order) if later else nullcontext() as losses:
                possible = (case for case in later if losses and case.loss in losses.domains)
                if found := self._first_failure(fails, losses, (Case(way, order), *possible)):
                    return found
        return None

    def _find(self, way: int, fails: Fails, suspects: Sequence[Case]) -> Play | None:
        plays = self._ways[way]
        # If the first order is the only one, the losses follow it in the same fork.
        with self._losses_after(way, 0) if self.label else nullcontext() as losses:
            if losses and len(plays.orders) == 1:
                return self._first_failure(fails, losses, _cases_of(losses, Case(way), suspects))
        likely = (case.order for case in suspects if case.order in plays.orders)
        found = self._probe(fails, (Case(way, order) for order in chain(likely, plays.orders)))
        if found or not self.label:
            return found
        before = Case(way, plays.worst().order)
        with self._losses_after(way, before.order) as losses:
            return self._first_failure(fails, losses, _cases_of(losses, before, suspects))

    def _first_failure(self, fails: Fails, losses: Losses | None, cases: Iterable[Case]) -> Play | None:
        return next(filter(fails, (self._play(case, losses) for case in cases)), None)

    def _play(self, case: Case, losses: Losses | None) -> Play:
        before = self._ways[case.way].outcome(case.order)
        if losses is None or case.loss is None:
            return Play(case, before, list(map(len, before.copies)), before.may_need_more_copies)
        outcome = losses.plays(case.loss, case.loss_kind).outcome(case.loss_order)
        left = [len(names.difference(losses.domains[case.loss])) for names in before.copies]
        return Play(case, outcome, left, losses.has_run_out(outcome))

    @contextmanager
    def _losses_after(self, way: int, order: int) -> Iterator[Losses]:
        if (way, order) not in self._losses:
            self._losses[way, order] = Losses(self._ways[way], order, self.label or "")
        with closing(self._losses[way, order]) as losses:
            yield losses


def _cases_of(losses: Losses, before: Case, suspects: Sequence[Case]) -> Iterator[Case]:
    yield before
    for case in suspects:
        if case.loss in losses.domains and case.loss_order in losses.plays(case.loss, case.loss_kind).orders:
            yield case._replace(way=before.way, order=before.order)
    # The kinds of one loss share their evictions, as long as one follows the other.
    for name, kind in product(losses.domains, LossKind):
        yield from (
            Case(before.way, before.order, name, kind, each) for each in losses.plays(name, kind).orders
        )
