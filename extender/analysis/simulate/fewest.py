"""Finds the fewest copies of some nodes that make a change fit."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from extender.analysis.simulate.outcome import Outcome

MOST_COPIES = 5000  # Kubernetes supports no more nodes than this in a cluster.


def fewest_copies(originals: Sequence[str], judge: Callable[[Mapping[str, int]], Outcome]) -> dict[str, int]:
    """If no number is enough, this is the fewest that leave only the pods that more would not help."""

    @cache
    def tried(counts: tuple[int, ...]) -> tuple[int, bool]:
        outcome = judge(dict(zip(originals, counts, strict=True)))
        return len(outcome.stranded), outcome.has_filled_copies

    each = 0
    while each < MOST_COPIES and all(tried((each,) * len(originals))):
        each = min(2 * each or 1, MOST_COPIES)
    counts = [each] * len(originals)
    least_stranded = tried(tuple(counts))[0]
    # The nodes that were named last give up their copies first.
    for at in reversed(range(len(originals))):

        def is_enough(number: int, at: int = at) -> bool:
            return tried((*counts[:at], number, *counts[at + 1 :]))[0] <= least_stranded

        counts[at] = bisect_left(range(each), True, key=is_enough)
    return dict(zip(originals, counts, strict=True))
