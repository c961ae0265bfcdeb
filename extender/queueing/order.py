"""Who is next: priority first, then fair share between sibling queues that have a weight, then age."""

from collections.abc import Callable, Mapping

from extender.state.queues.classes import Path, Rank


def who_is_next(heads: Mapping[Path, Rank], share_of: Callable[[str], float | None]) -> Path:
    """`heads` has each queue's first pod. `share_of` gives a queue's share for its weight, if it has one."""
    lowness = min(rank.lowness for rank in heads.values())

    def first_among(paths: list[Path], depth: int) -> Path:
        if len(paths) == 1:
            return paths[0]
        siblings: dict[str | None, list[Path]] = {}
        for path in paths:
            siblings.setdefault(path[-depth] if len(path) >= depth else None, []).append(path)
        weighted, rest = [], []
        for queue, below in siblings.items():
            path = first_among(below, depth + 1)
            if queue is None or len(siblings) == 1 or (share := share_of(queue)) is None:
                rest.append(path)
            else:
                weighted.append((share, heads[path], path))
        # A sibling without a weight takes no part in the sharing, so it competes with the winner by age.
        return min([*rest, min(weighted)[2]] if weighted else rest, key=heads.__getitem__)

    return first_among([path for path, rank in heads.items() if rank.lowness == lowness], 1)
