"""Pure functions that say how many replicas each member should end with, and how many it may have now.

Both start from the workloads as they are, and give the same answer after any part of it has been written.
A new leader can therefore take over in the middle of a move without any saved plan.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from extender.config.preference import ANY_NAME, Preference, SchedulingPreference
from extender.controllers.replicas.records import MemberState, Presence
from extender.scheduling.replica_planner import plan

Counts = dict[str, int]


def entry_for(preference: SchedulingPreference, member: str) -> Preference | None:
    return preference.clusters.get(member, preference.clusters.get(ANY_NAME))


def desired_replicas(preference: SchedulingPreference, members: Mapping[str, Presence]) -> Counts:
    """Returns the final count for every member that can take replicas."""
    usable = {name: member for name, member in members.items() if member.state.takes_replicas}
    entries = {name: entry for name in usable if (entry := entry_for(preference, name))}

    have = {name: member.replicas for name, member in usable.items()}
    ready = {name: member.ready for name, member in usable.items()}
    total = _movable(preference, members)
    run = partial(plan, total=total, clusters=usable, rebalance=preference.rebalance, key=preference.key)

    def share(entries: Mapping[str, Preference], capacity: Counts) -> Counts:
        # When there are too many replicas, the ready ones stay, as they do in a ReplicaSet.
        present = {
            name: min(max(have[name], entry.min_replicas), capacity.get(name, total))
            for name, entry in entries.items()
        }
        staying = run(entries, current=ready, capacity=present).plan
        current = staying if sum(staying.values()) == total else have
        return run(entries, current=current, capacity=capacity).plan

    fitting = share(entries, {name: m.capacity for name, m in usable.items() if m.capacity is not None})
    # Replicas that fit nowhere are still placed, so that autoscalers see them. They are shared by weight.
    floors = {name: replace(entry, min_replicas=fitting[name]) for name, entry in entries.items()}
    weighted = share(floors, {})
    # Any that are left then fill the minimums of the members that have no weight.
    minimums = share(entries, {})
    bounds = {name: Preference(1, weighted[name], max(weighted[name], minimums[name])) for name in entries}
    return share(bounds, {})


def next_replicas(
    preference: SchedulingPreference, members: Mapping[str, Presence], desired: Counts
) -> Counts:
    """Returns the counts to write now. Members scale up at once, but keep a surplus until it is replaced."""
    have = {name: members[name].replicas for name in desired}
    ready = {name: members[name].ready for name in desired}
    counts = dict(desired)

    def shortfall(present: Counts) -> int:
        return sum(max(0, desired[name] - present[name]) for name in desired)

    def keep(number: int, ceilings: Counts) -> int:
        kept = 0
        for name in sorted(counts):
            more = max(0, min(number - kept, ceilings[name] - counts[name]))
            counts[name] += more
            kept += more
        return kept

    # A ready replica goes only once its replacement is ready, and any other once its replacement is written.
    serving = keep(shortfall(ready), ready)
    keep(shortfall(have) - serving, have)

    # Replicas that only a faulty or misspelt member could take stay where they are, within the maximums.
    possible = plan(preference.clusters, _movable(preference, members), members, key=preference.key).plan
    ceilings = {name: _within_maximum(have[name], entry_for(preference, name)) for name in desired}
    keep(sum(possible.values()) - sum(desired.values()), ceilings)
    return counts


def _movable(preference: SchedulingPreference, members: Mapping[str, Presence]) -> int:
    # A workload of the other kind can't be changed, but its replicas run and must not be started twice.
    fixed = sum(member.replicas for member in members.values() if member.state is MemberState.KIND_MISMATCH)
    return max(0, preference.total - fixed)


def _within_maximum(count: int, entry: Preference | None) -> int:
    return count if entry is None or entry.max_replicas is None else min(count, entry.max_replicas)
