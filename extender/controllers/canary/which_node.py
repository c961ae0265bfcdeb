"""Chooses a member's next node, through a pipe of requirements, the tour, and a pipe of preferences."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from extender.controllers.canary import tour
from extender.controllers.canary.records import Member, Tour
from extender.controllers.canary.scene import Scene, Site


@dataclass(frozen=True, slots=True)
class Trip:
    mover: Member
    others: Sequence[Member]
    vacated: str  # The mover's pod, if it has one, gives its room on this node back.


Filter = Callable[[Trip, list[Site]], list[Site]]


def _schedulable(trip: Trip, sites: list[Site]) -> list[Site]:
    return [site for site in sites if site.schedulable]


def _tolerated(trip: Trip, sites: list[Site]) -> list[Site]:
    return [site for site in sites if site.selected and site.tolerated]


def _with_room(trip: Trip, sites: list[Site]) -> list[Site]:
    return [site for site in sites if site.has_room or site.name == trip.vacated]


def _elsewhere(trip: Trip, sites: list[Site]) -> list[Site]:
    return [site for site in sites if site.name != trip.mover.node] or sites


def _in_due_zone(trip: Trip, sites: list[Site]) -> list[Site]:
    """Keeps the zone with the fewest members. A tie goes to the mover's own zone, which saves a volume."""
    members = Counter(member.zone for member in trip.others if member.node)
    waiting = Counter(site.zone for site in sites)
    due = min(waiting, key=lambda zone: (members[zone], zone != trip.mover.zone, -waiting[zone], zone))
    return [site for site in sites if site.zone == due]


def _with_fewest_members(trip: Trip, sites: list[Site]) -> list[Site]:
    members = Counter(member.node for member in trip.others)
    fewest = min(members[site.name] for site in sites)
    return [site for site in sites if members[site.name] == fewest]


_REQUIREMENTS: tuple[Filter, ...] = (_schedulable, _tolerated, _with_room)
# A preference compares only the nodes that it is given, so it never drops them all.
_PREFERENCES: tuple[Filter, ...] = (_elsewhere, _in_due_zone, _with_fewest_members)


def _through(pipe: Sequence[Filter], trip: Trip, sites: Iterable[Site]) -> list[Site]:
    kept = list(sites)
    for keep in pipe:
        kept = keep(trip, kept)
    return kept


def next_stop(scene: Scene, members: Sequence[Member], index: int, so_far: Tour) -> tuple[Site, Tour] | None:
    """Returns the member's next node, and the tour as it will be after that visit."""
    pod = scene.objects_of(index).pod
    trip = Trip(members[index], [*members[:index], *members[index + 1 :]], pod.node if pod else "")
    eligible = _through(_REQUIREMENTS, trip, scene.sites.values())
    if not eligible:
        return None
    lap, due = tour.current_lap(so_far, scene.seed, eligible)
    stop = min(_through(_PREFERENCES, trip, due), key=lambda site: tour.turn(scene.seed, site.name))
    return stop, tour.after_visit(lap, scene.seed, due, stop)
