"""Computes a CanarySet's next state from its saved state and the current scene."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from extender.controllers.canary.cleaning import force_at
from extender.controllers.canary.records import Member, Phase, SetCondition, SetStatus, Tour
from extender.controllers.canary.results import VisitResult, deadline, failing_nodes, follow
from extender.controllers.canary.scene import Scene, Site
from extender.controllers.canary.which_member import is_healthy, movers
from extender.controllers.canary.which_node import next_stop

# Node events are too frequent to trigger a reconcile, so a set that found no move tries again this soon.
_LONGEST_RETRY = timedelta(seconds=15)


@dataclass(frozen=True, slots=True)
class Decision:
    state: SetStatus
    results: tuple[VisitResult, ...]
    moved: int | None


def _rebuilt(scene: Scene) -> SetStatus:
    """Rebuilds a lost status from the StatefulSets. The tour starts again one period from now."""
    members = [Member(Phase.UNPLACED, scene.now)] * scene.spec.members
    moves = 0
    for index, objects in scene.member_objects.items():
        workload = objects.stateful_set
        if workload is None or workload.deleted_at or index >= len(members):
            continue
        moves = max(moves, workload.visit)
        member = Member(
            phase=Phase.MOVING,
            since=scene.now,
            node=workload.node,
            zone=workload.zone,
            image=workload.image,
            storage_class_name=workload.storage_class_name,
            visit=workload.visit,
            volume=workload.volume,
        )
        pod = objects.pod_of(member)
        # A pod that is already Ready has been counted before, so it must not give a second result.
        members[index] = replace(member, phase=Phase.READY) if pod and pod.ready else member
    return SetStatus(tuple(members), Tour(moves=moves, moved_at=scene.now if moves else None))


def _sent_to(scene: Scene, index: int, member: Member, site: Site, visit: int) -> Member:
    storage_class = scene.spec.storage_class_name
    # A failed visit may leave the volume half made or stuck, and the next node would be blamed for that.
    keeps_volume = (
        is_healthy(scene, member)
        and (member.zone, member.storage_class_name) == (site.zone, storage_class)
        and scene.objects_of(index).claim is not None
    )
    return Member(
        phase=Phase.STUCK if member.phase is Phase.STUCK else Phase.MOVING,
        since=scene.now,
        node=site.name,
        zone=site.zone,
        image=scene.spec.image,
        storage_class_name=storage_class,
        moved_at=scene.now,
        visit=visit,
        volume=member.volume if keeps_volume else visit if storage_class else 0,
    )


def _move(scene: Scene, members: list[Member], tour: Tour) -> tuple[int, Member, Tour] | None:
    for index in movers(scene, members):
        member = members[index]
        blocked = scene.objects_of(index).name_clash(scene.spec.storage_class_name)
        stop = None if blocked else next_stop(scene, members, index, tour)
        if stop:
            site, onward = stop
            # A member that will probably get no pod must not use up a node's turn.
            tour = tour if member.phase is Phase.STUCK else onward
            moved = _sent_to(scene, index, member, site, tour.moves + 1)
        elif member.node:
            moved = Member(Phase.UNPLACED, scene.now)
        else:
            continue
        return index, moved, replace(tour, moves=tour.moves + 1, moved_at=scene.now)
    return None


def _troubles(scene: Scene, members: list[Member]) -> Iterator[tuple[str, str]]:
    """Yields the reasons why the set is not Ready. Those that need a person's attention come first."""
    storage_class = scene.spec.storage_class_name
    clashes = [scene.objects_of(index).name_clash(storage_class) for index in range(len(members))]
    for clash in filter(None, (*clashes, scene.budget_clash)):
        yield "NameClash", f"{clash} does not belong to this CanarySet"
    for index, member in enumerate(members):
        if member.phase is Phase.STUCK:
            yield "NoPod", f"member {index} gets no pod: see the events of this set and of its StatefulSet"
    unplaced = any(not member.node for member in members)
    if unplaced and not any(site.usable and site.has_room for site in scene.sites.values()):
        yield "NoEligibleNode", "no schedulable node that matches the spec has room for another member"
    if not all(is_healthy(scene, member) for member in members):
        yield "MembersNotReady", "not every member is Ready"
    if scene.budget is None:
        yield "NoBudget", "no Ready member moves without the disruption budget: see the events of this set"


def _readiness(scene: Scene, members: list[Member], before: tuple[SetCondition, ...]) -> SetCondition:
    trouble = next(_troubles(scene, members), None)
    status = "False" if trouble else "True"
    reason, message = trouble or ("MembersReady", "every member is Ready")
    since = next((old.last_transition_time for old in before if old.status == status), scene.now)
    return SetCondition("Ready", status, reason, message, since)


def _round_at(scene: Scene, tour: Tour) -> datetime:
    return tour.moved_at + scene.spec.period if tour.moved_at else scene.now


def decide(scene: Scene, saved: SetStatus) -> Decision:
    state = saved if saved.members else _rebuilt(scene)
    wanted = scene.spec.members
    members = [*state.members, *[Member(Phase.UNPLACED, scene.now)] * wanted][:wanted]
    followed = [follow(scene, member, scene.objects_of(index)) for index, member in enumerate(members)]
    members = [member for member, _ in followed]
    results = tuple(result for _, result in followed if result)

    tour, moved = state.tour, None
    if scene.now >= _round_at(scene, tour) and (move := _move(scene, members, tour)):
        moved, member, tour = move
        members[moved] = member
    failures = failing_nodes(scene, state.failures, results)
    conditions = (_readiness(scene, members, state.conditions),)
    return Decision(SetStatus(tuple(members), tour, failures, conditions), results, moved)


def next_look(scene: Scene, state: SetStatus) -> datetime:
    """Returns the next time at which the decision could change with no event on the set's own objects."""
    round_at = _round_at(scene, state.tour)
    times = [
        round_at if round_at > scene.now else scene.now + min(scene.spec.period, _LONGEST_RETRY),
        *(deadline(scene, member) for member in state.members),
        *(force_at(scene, objects.pod) for objects in scene.member_objects.values()),
    ]
    return min(time for time in times if time and time > scene.now)
