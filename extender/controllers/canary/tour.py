"""Decides which node is next. A lap visits each eligible node once, and keeps one cursor for each zone."""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec.structs import replace

from extender.controllers.canary.records import Tour, ZoneCursor
from extender.controllers.canary.scene import Site


def turn(seed: str, node: str) -> bytes:
    # In order of name a lap might never end, because an autoscaler keeps adding nodes with higher numbers.
    return blake2b(f"{seed}/{node}".encode(), digest_size=16).digest()


def still_due(tour: Tour, seed: str, sites: Sequence[Site]) -> list[Site]:
    reached = {cursor.zone: turn(seed, cursor.after) for cursor in tour.cursors}
    owed = {node for cursor in tour.cursors for node in cursor.owed}
    return [
        site for site in sites if site.name in owed or turn(seed, site.name) > reached.get(site.zone, b"")
    ]


def current_lap(tour: Tour, seed: str, eligible: Sequence[Site]) -> tuple[Tour, list[Site]]:
    """Returns the lap and the nodes that it has yet to visit. When none is left, the next lap begins."""
    if tour.lap and (due := still_due(tour, seed, eligible)):
        return tour, due
    return replace(tour, lap=tour.lap + 1, visited=0, cursors=()), list(eligible)


def after_visit(tour: Tour, seed: str, due: Sequence[Site], visited: Site) -> Tour:
    cursors = {cursor.zone: cursor for cursor in tour.cursors}
    before = cursors.get(visited.zone)
    after = max(visited.name, before.after if before else visited.name, key=lambda node: turn(seed, node))
    reached = turn(seed, after)
    owed = sorted(
        site.name
        for site in due
        if site.zone == visited.zone and site != visited and turn(seed, site.name) <= reached
    )
    cursors[visited.zone] = ZoneCursor(visited.zone, after, tuple(owed))
    return replace(
        tour,
        visited=tour.visited + 1,
        remaining=len(due) - 1,
        cursors=tuple(cursors[zone] for zone in sorted(cursors)),
    )
