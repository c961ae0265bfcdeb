"""Shares replicas out by weight, minimum, maximum and capacity.

Each next replica goes to the cluster with the least (replicas above its minimum + 1/2) / weight, which is
the Sainte-Laguë rule. Ties go by KubeFed's order: weight descending, then a hash of the name and the key.
"""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import lcm
from types import MappingProxyType

from extender.config.preference import ANY_NAME, Preference

_NONE: Mapping[str, int] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Plan:
    plan: dict[str, int]
    """Every cluster's replicas, zeros included."""
    overflow: dict[str, int]
    """What capacity denied each cluster. It is no part of `plan`."""


@dataclass(slots=True)
class _Share:
    weight: int
    minimum: int
    replicas: int
    ceiling: int


def plan(
    preferences: Mapping[str, Preference],
    total: int,
    clusters: Iterable[str],
    *,
    current: Mapping[str, int] = _NONE,
    capacity: Mapping[str, int] = _NONE,
    rebalance: bool = False,
    key: str = "",
) -> Plan:
    """Plan `total` replicas. A cluster that `capacity` leaves out has room for any number."""
    replicas = dict.fromkeys(clusters, 0)
    ordered = _in_order(preferences, replicas, key)
    kept = _NONE if rebalance else current
    replicas.update(_share_out(ordered, total, kept, capacity))

    full = [name for name in ordered if name in capacity and replicas[name] >= capacity[name]]
    most = total if rebalance else total - sum(replicas.values())
    if not full or not most:
        return Plan(replicas, {})
    wanted = _share_out(ordered, total, kept, _NONE)
    denied = {name: min(wanted[name] - replicas[name], most) for name in full}
    return Plan(replicas, {name: denied[name] for name in replicas if denied.get(name, 0) > 0})


def next_due(preferences: Mapping[str, Preference], current: Mapping[str, int], key: str) -> str | None:
    """Where one more replica goes, without moving any. None if weights and maximums allow it nowhere."""
    due, least_rank, its_weight = None, 1, 0
    for name, preference in _in_order(preferences, current, key).items():
        above = current[name] - preference.min_replicas
        if above < 0:
            return name
        has_room = preference.max_replicas is None or current[name] < preference.max_replicas
        if has_room and (2 * above + 1) * its_weight < least_rank * preference.weight:
            due, least_rank, its_weight = name, 2 * above + 1, preference.weight
    return due


def needed_at(
    preferences: Mapping[str, Preference], counts: Mapping[str, int], key: str
) -> dict[str, list[int]]:
    """Returns, for each cluster's first `counts` replicas, the total at which `next_due` would add each.

    A list ends early if the cluster's maximum, or its weight of 0, means that the rest are never due.
    """
    ordered = list(_in_order(preferences, counts, key).items())
    minimums = [own.min_replicas for _, own in ordered]

    def total_at(place: int, above: int) -> int:
        total = sum(minimums) + 1
        for other_place, (_, other) in enumerate(ordered):
            # This counts the other's replicas that have a lower rank, or an equal one if it comes first.
            bound = (2 * above + 1) * other.weight - (other_place >= place)
            earlier = (bound // ordered[place][1].weight + 1) // 2
            limit = earlier if other.max_replicas is None else other.max_replicas - other.min_replicas
            total += min(earlier, limit)
        return total

    totals = {}
    for place, (name, own) in enumerate(ordered):
        most = own.max_replicas if own.weight else own.min_replicas
        before = sum(minimums[:place])
        totals[name] = [
            before + index + 1 if index < own.min_replicas else total_at(place, index - own.min_replicas)
            for index in range(counts[name] if most is None else min(counts[name], most))
        ]
    return totals


def _in_order(preferences: Mapping[str, Preference], names: Iterable[str], key: str) -> dict[str, Preference]:
    fallback = preferences.get(ANY_NAME)
    chosen = [(name, own) for name in names if (own := preferences.get(name, fallback))]
    return dict(sorted(chosen, key=lambda pair: (-pair[1].weight, _fnv1(pair[0] + key), pair[0])))


@lru_cache(maxsize=4096)
def _fnv1(text: str) -> int:
    value = 2166136261
    for byte in text.encode(errors="replace"):
        value = (value * 16777619 & 0xFFFFFFFF) ^ byte
    return value


def _share_out(
    ordered: Mapping[str, Preference], total: int, kept: Mapping[str, int], capacity: Mapping[str, int]
) -> dict[str, int]:
    shares = []
    left = total
    for name, preference in ordered.items():
        most = total if preference.max_replicas is None else preference.max_replicas
        ceiling = max(0, min(most, capacity.get(name, total)))
        minimum = min(preference.min_replicas, ceiling, left)
        left -= minimum
        shares.append(_Share(preference.weight, minimum, minimum, ceiling))

    staying = [
        max(share.minimum, min(kept.get(name, 0), share.ceiling))
        for name, share in zip(ordered, shares, strict=True)
    ]
    if sum(staying) <= total:
        for share, count in zip(shares, staying, strict=True):
            share.replicas = count
        _fill(shares, total - sum(staying))
    else:
        # Scaling down starts nothing new, and the weights choose which replicas stay.
        for share, count in zip(shares, staying, strict=True):
            share.ceiling = count
        _fill(shares, left)
        for share in shares:
            share.weight = 1
        _fill(shares, total - sum(share.replicas for share in shares))
    return {name: share.replicas for name, share in zip(ordered, shares, strict=True)}


def _fill(shares: list[_Share], count: int) -> None:
    """Hand out up to `count` replicas, with the result of doing so one at a time."""
    takers = [share for share in shares if share.weight and share.replicas < share.ceiling]
    if not takers or not count:
        return
    # Ranks are multiplied by twice this, which makes every one of them a whole number.
    scale = lcm(*(share.weight for share in takers))
    if count > len(takers):
        # Rounding adds at most half a replica to each taker, so this never hands out too many.
        level = _level(takers, count - len(takers), scale)
        for share in takers:
            due = share.minimum + (2 * share.weight * level + scale - 1) // (2 * scale)
            given = max(0, min(due, share.ceiling) - share.replicas)
            share.replicas += given
            count -= given

    def rank(share: _Share) -> int:
        return (2 * (share.replicas - share.minimum) + 1) * (scale // share.weight)

    line = [(rank(share), place) for place, share in enumerate(takers) if share.replicas < share.ceiling]
    heapq.heapify(line)
    while count and line:
        _, place = heapq.heappop(line)
        share = takers[place]
        share.replicas += 1
        count -= 1
        if share.replicas < share.ceiling:
            heapq.heappush(line, (rank(share), place))


def _level(takers: list[_Share], count: int, scale: int) -> int:
    """The replicas per weight, times `scale`, at which `count` would run out if replicas were divisible."""
    rate_changes = []
    for share in takers:
        step = scale // share.weight
        rate_changes.append(((share.replicas - share.minimum) * step, share.weight))
        rate_changes.append(((share.ceiling - share.minimum) * step, -share.weight))
    level = rate = 0
    left = count * scale
    for at, change in sorted(rate_changes):
        taken = rate * (at - level)
        if taken >= left:
            return level + left // rate
        left -= taken
        level = at
        rate += change
    return level
