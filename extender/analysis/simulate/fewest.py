"""Finds the fewest copies of some nodes that make a change fit."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

MOST_COPIES = 5000  # Kubernetes supports no more nodes than this in a cluster.


class Attempt(NamedTuple):
    stranded: int
    may_need_more_copies: bool


def fewest_copies(
    originals: Sequence[str],
    judge: Callable[[Mapping[str, int]], Attempt],
    strands_any: Callable[[Mapping[str, int]], bool],
) -> dict[str, int]:
    """If no number makes everything fit, this returns only as many copies as help.

    `strands_any` says whether `judge` would find a stranded pod, and may stop at the first.
    """
    if not strands_any(none := dict.fromkeys(originals, 0)):
        return none

    @cache
    def tried(counts: tuple[int, ...]) -> Attempt:
        return judge(dict(zip(originals, counts, strict=True)))

    each, most = 1, max(MOST_COPIES // len(originals), 1)
    while each < most and tried((each,) * len(originals)).may_need_more_copies:
        each = min(2 * each, most)
    counts = [each] * len(originals)
    least_stranded = tried(tuple(counts)).stranded
    # The nodes that were named last give up their copies first.
    for at in reversed(range(len(originals))):

        def is_enough(number: int, at: int = at) -> bool:
            fewer = (*counts[:at], number, *counts[at + 1 :])
            if least_stranded:
                return tried(fewer).stranded <= least_stranded
            return not strands_any(dict(zip(originals, fewer, strict=True)))

        counts[at] = bisect_left(range(each), True, key=is_enough)
    return dict(zip(originals, counts, strict=True))
