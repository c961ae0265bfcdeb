"""Finds the fewest copies of some nodes that make a change fit.

Probes play only the cases that have failed before, and propose the counts. Whole checks alone decide.
"""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice, repeat
from operator import le
from typing import NamedTuple

from extender.analysis.simulate.check import Case, Check, Play
from extender.analysis.simulate.outcome import LossKind, Outcome
from extender.state.cluster import Cluster

MOST_COPIES = 5000  # Kubernetes supports no more nodes than this in a cluster.
_GUESSES = 8  # After this many, a search no longer trusts its estimates.
_MOST_GROWTH = 8  # A step is at most this many times as long as the last.
_COPIES_FOR_A_FULL_ONE = 1.2  # A scheduler that spreads leaves gaps on each copy.
_MARGIN_ERROR = 4  # An estimate of the copies that a case could spare is often off by this many.
_CHECKS_KEPT = 8

_Counts = tuple[int, ...]


class _Seen(NamedTuple):
    """What the search keeps of a play."""

    counts: _Counts
    case: Case
    stranded: int
    asked: Counter[str]  # by the pods that are left over, and that a copy could hold
    copies_left: list[int]
    may_need_more_copies: bool

    @property
    def surviving(self) -> list[int]:
        """The originals, except those whose copies were all lost together, as with their zone."""
        return [at for at, count in enumerate(self.counts) if self.copies_left[at] or count < 2]


class _Miss(NamedTuple):
    number: int
    lack: float  # The pods that were left over would fill about this many more.


def with_fewest_copies(check: Check, originals: Sequence[str]) -> Check:
    """With any copy fewer, more pods are stranded. If no number is enough, it adds those that help."""
    return _Search(check, originals).run()


class _Search:
    def __init__(self, base: Check, originals: Sequence[str]) -> None:
        self._base, self._originals = base, originals
        self._rooms = [_room_of_a_copy(base.scheduler.cluster, name) for name in originals]
        self._check = lru_cache(_CHECKS_KEPT)(self._new_check)
        self._seen: dict[_Counts, dict[Case, _Seen]] = {}
        self._nearest_failures: dict[Case, _Seen] = {}  # These had the most copies.
        self._suspects = base.first_cases()  # The latest to fail comes first.
        self._most = max(MOST_COPIES // len(originals), 1)
        self._ample: int | None = None  # More copies of each than this are known not to help.
        self._hopeless: Counter[str | None] = Counter()  # So many pods are stranded even then, by loss.

    def run(self) -> Check:
        counts = self._all(0)
        while not self._holds(counts := self._propose(counts)):
            pass
        if any(number for loss, number in self._hopeless.items() if loss is not None):
            return self._check(self._lower_by_sums(counts))
        while True:
            check = self._check(counts)
            if not (fewer := next(filter(self._holds, _one_fewer(counts)), None)):
                return check
            counts = fewer

    def _propose(self, counts: _Counts) -> _Counts:
        counts, before = self._raise(counts), None
        while counts != before:
            before = counts
            # The node with the most copies to spare gives them up first, or else the one that was named last.
            for at in sorted(range(len(counts)), key=partial(self._to_spare, counts))[::-1]:
                counts = self._lower(counts, at)
        return counts

    def _raise(self, counts: _Counts) -> _Counts:
        """Adds what each failure lacks until the probes pass, so that little is left to take off."""
        misses_of: dict[Case, list[_Miss]] = {}
        # The cases take turns, since the copies that are added for one may serve the others too.
        while self._ample is None and (failure := self._probe(counts, self._suspects[::-1])):
            if max(counts) == self._most or (any(counts) and not failure.may_need_more_copies):
                self._see_if_ample(max(counts))
            misses = misses_of.setdefault(failure.case, [])
            misses.append(self._miss(failure))
            is_nearer = len(misses) == 1 or misses[-1].lack < misses[-2].lack
            growing = (is_nearer and failure.surviving) or range(len(counts))
            counts = _topped_up(counts, growing, _guess(misses) - misses[-1].number, self._most)
        return counts if self._ample is None else self._all(self._ample)

    def _see_if_ample(self, number: int) -> None:
        check = self._check(self._all(number))
        outcome, _ = check.judge()
        if number == self._most or not outcome.may_need_more_copies:
            self._ample = number
            self._nearest_failures.clear()
            for case, played, *_ in check.plays():
                self._hopeless[case.loss] = max(self._hopeless[case.loss], len(played.stranded))

    def _lower(self, counts: _Counts, at: int) -> _Counts:
        """Lowers one count for as long as the probes pass."""
        while (fewer := self._narrow(counts, at)) != counts and self._probe(fewer):
            pass
        return fewer

    def _narrow(self, counts: _Counts, at: int) -> _Counts:
        """It plays the tightest cases, or the one that has failed, and leaves the others to the end."""
        low, high, misses, drop, tries = -1, counts[at], list[_Miss](), 1, 0
        margins, least = self._margins(counts, at), self._to_spare(counts, at)[0]
        suspects = [case for case in self._suspects if margins.get(case, least) <= least + _MARGIN_ERROR]
        suspects.sort(key=lambda case: margins.get(case, math.inf))
        number = max(high - max(least, 1), 0)
        while high - low > 1:
            if failure := self._probe(_with(counts, at, number), suspects):
                low, suspects = number, [failure.case]
                misses.append(_Miss(number, self._lack(failure, [at])))
            else:
                high = number
            middle = (low + high + 1) // 2
            guesses = (_guess(each) for each in (misses, misses[-1:]) if each)
            if (tries := tries + 1) > _GUESSES:
                number = middle
            elif (number := next((each for each in guesses if each < high), high)) == high:
                number, drop = max(high - drop, middle), 2 * drop
        return _with(counts, at, high)

    def _to_spare(self, counts: _Counts, at: int) -> list[int]:
        """The margins, the least first. Where no case has failed, every copy may be spare."""
        return sorted(self._margins(counts, at).values()) or [counts[at]]

    def _margins(self, counts: _Counts, at: int) -> dict[Case, int]:
        """About how many copies of one original each case could spare, if all copies were alike."""
        return {
            case: sum(counts[each] for each in failure.surviving) - _guess([self._miss(failure)])
            for case, failure in self._nearest_failures.items()
            if counts[at] and at in failure.surviving
        }

    def _lower_by_sums(self, counts: _Counts) -> _Counts:
        """Other counts put a hopeless pod on another node, where another loss strands it."""
        least = self._stranded_in_all(counts)
        for at in reversed(range(len(counts))):

            def is_enough(number: int, counts: _Counts = counts, at: int = at) -> bool:
                return self._stranded_in_all(_with(counts, at, number)) <= least

            counts = _with(counts, at, bisect_left(range(counts[at]), True, key=is_enough))
        return counts

    def _stranded_in_all(self, counts: _Counts) -> Counter[LossKind | None]:
        """Adds up the worst play of each loss, by its kind. None stands for the change itself."""
        worst: Counter[tuple[LossKind | None, str | None]] = Counter()
        for case, outcome, *_ in self._check(counts).plays():
            key = None if case.loss is None else case.loss_kind, case.loss
            worst[key] = max(worst[key], len(outcome.stranded))
        return Counter(kind for kind, _ in worst.elements())

    def _holds(self, counts: _Counts) -> bool:
        failed = [case for case, seen in self._seen.get(counts, {}).items() if self._fails(seen)]
        suspects = failed + sorted(self._suspects, key=partial(self._has_passed_with_fewer, counts))
        return not self._check(counts).find(partial(self._learn, counts), suspects)

    def _probe(self, counts: _Counts, suspects: Sequence[Case] = ()) -> _Seen | None:
        seen = self._seen.setdefault(counts, {})
        if not any(map(self._fails, seen.values())):
            cases = [
                case for case in suspects or self._suspects if not self._has_passed_with_fewer(counts, case)
            ]
            if cases:
                self._check(counts).probe(partial(self._learn, counts), cases)
        return next(filter(self._fails, seen.values()), None)

    def _has_passed_with_fewer(self, counts: _Counts, case: Case) -> bool:
        plays = (seen[case] for seen in self._seen.values() if case in seen)
        return any(not self._fails(each) and all(map(le, each.copies_left, counts)) for each in plays)

    def _learn(self, counts: _Counts, play: Play) -> bool:
        """Returns whether the play has failed."""
        case, outcome = play.case, play.outcome
        left = play.copies_left[-len(counts) :]  # The copies with a given count come first in a change.
        asked = _asked(outcome, self._rooms)
        seen = _Seen(counts, case, len(outcome.stranded), asked, left, play.may_need_more_copies)
        if fails := self._fails(seen):
            self._suspects = list(dict.fromkeys([case, *self._suspects]))
            if sum(left) >= sum(self._nearest_failures.get(case, seen).copies_left):
                self._nearest_failures[case] = seen
        if case in self._suspects:
            self._seen.setdefault(counts, {})[case] = seen
        return fails

    def _fails(self, seen: _Seen) -> bool:
        return seen.stranded > self._hopeless[seen.case.loss]

    def _miss(self, failure: _Seen) -> _Miss:
        """It counts all of the surviving copies together."""
        surviving = failure.surviving
        return _Miss(sum(failure.counts[at] for at in surviving), self._lack(failure, surviving))

    def _lack(self, failure: _Seen, growing: Sequence[int]) -> float:
        """How many more copies of the growing originals, in all, the pods that are left over would fill."""
        total = sum((self._rooms[at] for at in growing), Counter[str]())
        filled = len(growing) * max((failure.asked[name] / room for name, room in total.items()), default=0)
        return filled * (1 - self._hopeless[failure.case.loss] / failure.stranded)

    def _all(self, number: int) -> _Counts:
        return (number,) * len(self._originals)

    def _new_check(self, counts: _Counts) -> Check:
        copies = dict(zip(self._originals, counts, strict=True))
        return self._base.but(copies={**self._base.change.copies, **copies})


def _asked(outcome: Outcome, rooms: Sequence[Counter[str]]) -> Counter[str]:
    workloads = {each.pod.workload for each in outcome.stranded}
    # A budget keeps a stranded pod's siblings where they are, and they will need room too.
    siblings = (pod for pod, _ in outcome.blocked if pod.workload in workloads)
    pods = (*(each.pod for each in outcome.stranded), *siblings)
    asked: Counter[str] = Counter()
    for requests, number in Counter(tuple(pod.footprint.requests.items()) for pod in pods).items():
        if any(all(amount <= room[name] for name, amount in requests) for room in rooms):
            asked.update({name: amount * number for name, amount in requests})
    return asked


def _guess(misses: list[_Miss]) -> int:
    """Where the lack would end, if it went on falling as it did between the last two misses."""
    number, lack = misses[-1]
    step = lack * _COPIES_FOR_A_FULL_ONE
    if len(misses) > 1:
        last_step, fall = number - misses[-2].number, misses[-2].lack - lack
        step = min(lack / fall, _MOST_GROWTH) * last_step if fall > 0 else 2 * last_step
    return number + max(round(step), 1 << max(len(misses) - _GUESSES // 2, 0))


def _topped_up(counts: _Counts, growing: Sequence[int], more: int, most: int) -> _Counts:
    """Each further copy goes to the growing original that has the fewest, and was named first."""
    slots = heapq.merge(*(zip(range(counts[at], most), repeat(at)) for at in growing))
    added = Counter(at for _, at in islice(slots, more))
    return tuple(count + added[at] for at, count in enumerate(counts))


def _with(counts: _Counts, at: int, number: int) -> _Counts:
    return (*counts[:at], number, *counts[at + 1 :])


def _one_fewer(counts: _Counts) -> list[_Counts]:
    return [_with(counts, at, counts[at] - 1) for at in reversed(range(len(counts))) if counts[at]]


def _room_of_a_copy(cluster: Cluster, original: str) -> Counter[str]:
    room = Counter(cluster.nodes[original].allocatable)
    for pod in cluster.placed.on(original):
        if pod.node and pod.eviction.belongs_to_its_node:
            room -= Counter(pod.footprint.requests)
    return room
