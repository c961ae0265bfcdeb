"""Finds nodes that could all be drained together."""

from collections.abc import Callable
from contextlib import ExitStack

from extender.analysis.simulate.change import Change, playing
from extender.analysis.simulate.outcome import Outcome
from extender.analysis.simulate.scheduler import Scheduler
from extender.disruption.protection import removable_nodes
from extender.state.cluster import Cluster
from extender_core.ledger import Plane

_EASIEST_ORDER = 1
_PLACEMENTS_FOR_SECOND_TRIES = 20_000


def find_spare(scheduler: Scheduler, change: Change, judge: Callable[[list[str]], Outcome]) -> list[str]:
    """`judge` plays the change with some more nodes drained. The set is a safe one, if not the largest."""
    cluster, progress, before = scheduler.cluster, scheduler.progress, judge([])
    if not before.succeeds:
        return []

    def is_safe(nodes: list[str]) -> bool:
        outcome = judge(nodes)
        return outcome.succeeds and _upsets(outcome) <= _upsets(before)

    taken = {*change.drain, *change.lose}
    removable = removable_nodes(cluster, delete_emptydir_data=change.delete_emptydir_data)
    candidates = [name for name in removable if name not in taken]
    candidates.sort(key=lambda name: (not cluster.nodes[name].unschedulable, _fullness(cluster, name), name))
    spare = _drain_one_by_one(scheduler, change, candidates)

    # That took one order, so give nodes back until the whole drain fits in every order.
    step = 1 + len(spare) // 50
    while spare and not is_safe(spare):
        progress.stage = f"checking {len(spare):,} spare nodes"
        spare, step = spare[:-step], 2 * step
    limit, chosen = progress.attempts + _PLACEMENTS_FOR_SECOND_TRIES, set(spare)
    for name in candidates:
        if progress.attempts < limit and name not in chosen and is_safe([*spare, name]):
            spare.append(name)
    return sorted(spare)


def _drain_one_by_one(scheduler: Scheduler, change: Change, candidates: list[str]) -> list[str]:
    """A drain that works is kept, so that the next one can't count on the same room."""
    drained = []
    with playing(scheduler, change, _EASIEST_ORDER) as (trial, _), ExitStack() as kept:
        for number, name in enumerate(candidates, 1):
            scheduler.progress.stage = f"node {number:,} of {len(candidates):,}"
            drain = Change(drain=[name], delete_emptydir_data=change.delete_emptydir_data)
            with ExitStack() as attempt:
                _, outcome = attempt.enter_context(playing(trial.scheduler, drain, _EASIEST_ORDER))
                if outcome.succeeds and not _upsets(outcome):
                    drained.append(name)
                    kept.enter_context(attempt.pop_all())
    return drained


def _upsets(outcome: Outcome) -> int:
    return len(outcome.victims) + len(outcome.returned)


def _fullness(cluster: Cluster, name: str) -> float:
    """The largest share of any resource that the pods to be moved take."""
    requested, daemons = (cluster.ledger.read(plane, name) for plane in (Plane.REQUESTED, Plane.DAEMON))
    allocatable = cluster.nodes[name].allocatable.items()
    return max(
        ((requested.get(key, 0) - daemons.get(key, 0)) / most for key, most in allocatable if most), default=0
    )
