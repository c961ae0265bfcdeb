"""A workload's next pod goes to the pool that the planner says is due, or to the next one that has room."""

from collections import Counter
from collections.abc import Callable

from extender.config.preference import ANY_NAME
from extender.config.split import Split, read_split
from extender.scheduling.planner import next_due
from extender.scheduling.rules.ask import Ask, reason
from extender_core.column import Column
from extender_core.fit import Check, Only
from extender_core.offer import Offer, Verdict

RULE = "split"
_NO_POOL = reason(RULE, "node(s) were in no pool of the pod's split that is under its maximum")


def split_of(ask: Ask) -> Split | None:
    """A pod whose annotation can't be read is placed as if it had none."""
    split = ask.pod.split and not ask.pod.daemon_set and read_split(ask.pod.split)
    return split if isinstance(split, Split) else None


def pool_sizes(ask: Ask, split: Split) -> dict[str, int]:
    """How many of the workload's pods each pool has, with those on their way."""
    column, numbers = ask.cluster.columns.label(split.label)
    counts = column.group(ask.cluster.workloads.siblings(ask.pod))
    if ask.waking:
        counts = Counter(counts) + Counter(column.group(ask.cluster.promises.workloads.siblings(ask.pod)))
    pools = numbers if ANY_NAME in split.pools else [pool for pool in split.pools if pool in numbers]
    return {pool: counts.get(numbers[pool], 0) for pool in pools}


def first_choice(ask: Ask, split: Split) -> Check | None:
    """The check for the pool that is due, supposing that it has room."""
    due = _due(ask, split, _under_maximum(ask, split))
    return None if due is None else _only(ask, split, due)


def check(ask: Ask, split: Split, offer: Offer, whole_cluster: Callable[[], Offer] | None) -> Check:
    """Takes offers that the other rules have judged. `whole_cluster` is given if `offer` may be a sample."""
    column, numbers = ask.cluster.columns.label(split.label)
    sizes, with_room = _under_maximum(ask, split), _with_room(offer, column)
    due = _due(ask, split, sizes)
    if due is not None and numbers[due] not in with_room:
        if whole_cluster is not None:
            with_room |= _with_room(whole_cluster(), column)
        due = _due(ask, split, {pool: size for pool, size in sizes.items() if numbers[pool] in with_room})
    return Only(_NO_POOL, column, -1) if due is None else _only(ask, split, due)


def _only(ask: Ask, split: Split, pool: str) -> Check:
    column, numbers = ask.cluster.columns.label(split.label)
    return Only(
        reason(RULE, f"node(s) were not in pool {pool}, which is due in the pod's split"),
        column,
        numbers[pool],
    )


def _with_room(offer: Offer, column: Column) -> set[int]:
    # A contested pool keeps its turn, since the watch will soon tell.
    return {pool for pool, verdict in offer.best_verdicts(column).items() if verdict <= Verdict.CONTESTED}


def _due(ask: Ask, split: Split, sizes: dict[str, int]) -> str | None:
    # The planner gives a pool of weight 0 only its minimum. Here it is also the last resort.
    due = next_due(split.pools, sizes, ask.pod.workload or "")
    return min(sizes, default=None) if due is None else due


def _under_maximum(ask: Ask, split: Split) -> dict[str, int]:
    sizes = {}
    for pool, size in pool_sizes(ask, split).items():
        most = (split.pools.get(pool) or split.pools[ANY_NAME]).max_replicas
        if most is None or size < most:
            sizes[pool] = size
    return sizes
