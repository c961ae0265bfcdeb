"""How many replicas each member should end with, and how many it may have now. Pure functions.

Both start from the workloads as they are, and writing any part of an answer leaves the answer the same.
That is why a new leader can take over in mid-move with nothing handed to it.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from extender.config.preference import ANY_NAME, Preference, SchedulingPreference
from extender.controllers.replicas.records import Standing, State
from extender.scheduling.planner import plan

Counts = dict[str, int]


def entry_for(preference: SchedulingPreference, member: str) -> Preference | None:
    return preference.clusters.get(member, preference.clusters.get(ANY_NAME))


def desired_replicas(preference: SchedulingPreference, members: Mapping[str, Standing]) -> Counts:
    """The plan, for every member that can take replicas."""
    usable = {name: member for name, member in members.items() if member.state.takes_replicas}
    entries = {name: entry for name in usable if (entry := entry_for(preference, name))}

    have = {name: member.replicas for name, member in usable.items()}
    ready = {name: member.ready for name, member in usable.items()}
    total = _movable(preference, members)
    run = partial(plan, total=total, clusters=usable, rebalance=preference.rebalance, key=preference.key)

    def share(entries: Mapping[str, Preference], capacity: Counts) -> Counts:
        # Where there are too many, the ready ones stay, as in a ReplicaSet.
        present = {
            name: min(max(have[name], entry.min_replicas), capacity.get(name, total))
            for name, entry in entries.items()
        }
        staying = run(entries, current=ready, capacity=present).plan
        return run(
            entries, current=staying if sum(staying.values()) == total else have, capacity=capacity
        ).plan

    fitting = share(entries, {name: m.capacity for name, m in usable.items() if m.capacity is not None})
    # What fits nowhere is placed all the same, so that autoscalers see it: first by weight...
    weighted = share(
        {name: replace(entry, min_replicas=fitting[name]) for name, entry in entries.items()}, {}
    )
    # ...then in the minimums of members that have no weight.
    minimums = share(entries, {})
    return share(
        {name: Preference(1, weighted[name], max(weighted[name], minimums[name])) for name in entries}, {}
    )


def next_replicas(
    preference: SchedulingPreference, members: Mapping[str, Standing], desired: Counts
) -> Counts:
    """What to write now. Scaling up is never held back; a surplus stays until it has been replaced."""
    have = {name: members[name].replicas for name in desired}
    ready = {name: members[name].ready for name in desired}
    counts = dict(desired)

    def shortfall(present: Counts) -> int:
        return sum(max(0, desired[name] - present[name]) for name in desired)

    def hold(number: int, ceilings: Counts) -> int:
        held = 0
        for name in sorted(counts):
            more = max(0, min(number - held, ceilings[name] - counts[name]))
            counts[name] += more
            held += more
        return held

    # A ready replica makes way only for a ready one, and any replica only for one that has been written.
    serving = hold(shortfall(ready), ready)
    hold(shortfall(have) - serving, have)

    # A share that only a faulty or misspelt member could take stays where it is, maximums permitting.
    possible = plan(preference.clusters, _movable(preference, members), members, key=preference.key).plan
    hold(
        sum(possible.values()) - sum(desired.values()),
        {name: _within_maximum(have[name], entry_for(preference, name)) for name in desired},
    )
    return counts


def _movable(preference: SchedulingPreference, members: Mapping[str, Standing]) -> int:
    # A workload of the other kind can't be changed, but its replicas run, so they aren't started twice.
    fixed = sum(member.replicas for member in members.values() if member.state is State.KIND_MISMATCH)
    return max(0, preference.total - fixed)


def _within_maximum(count: int, entry: Preference | None) -> int:
    return count if entry is None or entry.max_replicas is None else min(count, entry.max_replicas)
