"""The sets of pods whose requests cover a shortfall, cheapest first. This is arithmetic alone."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import add, ge, sub
from typing import NamedTuple

from extender.disruption.goal import Cost
from extender.model.pod import Pod

EXACT_CANDIDATES = 12  # With no more than these, every set is looked at.
_MOST_STEPS = 1000  # With more, the search for each size of set stops after this many steps.


class Candidate(NamedTuple):
    pod: Pod
    frees: tuple[int, ...]  # of each resource that is short
    cost: Cost
    budget: str | None
    equivalence_class: Hashable  # The pods of one are interchangeable.


class Covers:
    """Yields the fewest pods first, then the cheapest.

    No set has a pod to spare, or takes more pods from a budget than `allowed` gives.
    """

    def __init__(
        self, candidates: Sequence[Candidate], short: Sequence[int], allowed: Mapping[str, int]
    ) -> None:
        self.exact = True  # No set has been passed over so far.
        self._short, self._allowed = tuple(short), allowed
        self._bounded = len(candidates) > EXACT_CANDIDATES
        classes: dict[Hashable, int] = {}
        self._candidates = sorted(
            sorted(candidates, key=lambda each: (each.pod.namespace, each.pod.name)),
            key=lambda each: (
                -self._weight(each.frees),
                classes.setdefault(each.equivalence_class, len(classes)),
            ),
        )

    def __iter__(self) -> Iterator[list[Candidate]]:
        if not self._short:
            yield []
            return
        ranks = sorted({each.cost[0] for each in self._candidates})
        for size in range(1, self._most_pods() + 1):
            for highest in ranks:
                eligible = [each for each in self._candidates if each.cost[0] <= highest]
                found = [each for each in self._of_size(eligible, size) if _cost(each)[0][0] == highest]
                yield from sorted(found, key=_cost)

    def _weight(self, amounts: Sequence[int]) -> float:
        return sum(min(amount / short, 1) for amount, short in zip(amounts, self._short, strict=True))

    def _most_pods(self) -> int:
        """The size beyond which no set can be within its budgets, or 0 if none covers at all."""
        by_budget: dict[str | None, list[Candidate]] = {}
        for each in self._candidates:
            by_budget.setdefault(each.budget, []).append(each)
        groups = [(pods, len(pods) if key is None else self._allowed[key]) for key, pods in by_budget.items()]
        for index, short in enumerate(self._short):
            largest = (
                sorted((each.frees[index] for each in pods), reverse=True)[:most] for pods, most in groups
            )
            if sum(map(sum, largest)) < short:
                return 0
        return sum(min(len(pods), most) for pods, most in groups)

    def _of_size(self, candidates: list[Candidate], size: int) -> list[list[Candidate]]:
        if size == 1:
            alone = (each for each in reversed(candidates) if all(map(ge, each.frees, self._short)))
            allowed = (each for each in alone if each.budget is None or self._allowed[each.budget] > 0)
            return [[each] for each in {each.equivalence_class: each for each in allowed}.values()]
        for index, short in enumerate(self._short):
            if sum(sorted((each.frees[index] for each in candidates), reverse=True)[:size]) < short:
                return []
        # These are the most that any one candidate frees, from each position on.
        frees = [each.frees for each in reversed(candidates)]
        most = list(accumulate(frees, lambda one, other: tuple(map(max, one, other))))[::-1]
        found: list[list[Candidate]] = []
        taken: Counter[str] = Counter()
        steps = 0

        def extend(chosen: list[Candidate], start: int, missing: tuple[int, ...]) -> None:
            nonlocal steps
            left = size - len(chosen)
            if not left or max(missing) <= 0:
                # A pod is spare if the rest would still cover the shortfall.
                if not left and all(max(map(add, missing, each.frees)) > 0 for each in chosen):
                    found.append(chosen)
                return
            for position in range(start, len(candidates) - left + 1):
                each = candidates[position]
                if position > start and each.equivalence_class == candidates[position - 1].equivalence_class:
                    continue
                if any(
                    amount * left < needed for amount, needed in zip(most[position], missing, strict=True)
                ):
                    return
                steps += 1
                if self._bounded and steps > _MOST_STEPS:
                    self.exact = False
                    return
                rest = tuple(map(sub, missing, each.frees))
                if left == 1 and max(rest) > 0:
                    continue
                if each.budget is None:
                    extend([*chosen, each], position + 1, rest)
                elif taken[each.budget] < self._allowed[each.budget]:
                    taken[each.budget] += 1
                    extend([*chosen, each], position + 1, rest)
                    taken[each.budget] -= 1

        extend([], 0, self._short)
        return found


def _cost(cover: list[Candidate]) -> tuple[list[int], float]:
    return sorted((each.cost[0] for each in cover), reverse=True), sum(each.cost[1] for each in cover)
