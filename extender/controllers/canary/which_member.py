"""Chooses the member that moves, through a pipe of selectors with the most urgent first."""

from collections.abc import Callable, Iterator, Sequence

from extender.controllers.canary.records import Member, Phase
from extender.controllers.canary.scene import Scene

Selector = Callable[[Scene, Member], bool]


def _unplaced(scene: Scene, member: Member) -> bool:
    return not member.node


def _node_gone(scene: Scene, member: Member) -> bool:
    return member.node not in scene.sites


def _node_unschedulable(scene: Scene, member: Member) -> bool:
    return not scene.sites[member.node].usable


def _wrong_storage_class(scene: Scene, member: Member) -> bool:
    return member.storage_class_name != scene.spec.storage_class_name


def _no_pod(scene: Scene, member: Member) -> bool:
    # A move seldom cures this, so the member gets only its fair share of the rounds.
    waited = scene.now - (member.moved_at or member.since)
    return member.phase is Phase.STUCK and waited >= scene.spec.period * scene.spec.members


def _unready_for_a_period(scene: Scene, member: Member) -> bool:
    return member.phase is Phase.FAILED


def is_healthy(scene: Scene, member: Member) -> bool:
    # A pod outlives its node for a while, and still says that it is Ready.
    return member.phase is Phase.READY and member.node in scene.sites


_SELECTORS: tuple[Selector, ...] = (
    _unplaced,
    _node_gone,
    _node_unschedulable,
    _wrong_storage_class,
    _no_pod,
    _unready_for_a_period,
    is_healthy,
)


def min_available(members: Sequence[Member]) -> int:
    return max(sum(member.in_budget for member in members) - 1, 0)


def _may_disrupt(scene: Scene, members: Sequence[Member]) -> bool:
    # The budget's status lags behind the pods, so the members' own health is checked as well.
    if not all(is_healthy(scene, member) for member in members if member.in_budget):
        return False
    if scene.budget is None:
        return bool(scene.budget_clash)
    return scene.budget.min_available == min_available(members) and scene.budget.allows_disruption


def movers(scene: Scene, members: Sequence[Member]) -> Iterator[int]:
    """Yields the members that may move now, by selector and then by how long ago each last moved."""
    may_disrupt = _may_disrupt(scene, members)
    left = [index for index, member in enumerate(members) if may_disrupt or not is_healthy(scene, member)]
    left.sort(key=lambda index: members[index].visit)
    for selects in _SELECTORS:
        selected = [index for index in left if selects(scene, members[index])]
        yield from selected
        left = [index for index in left if index not in selected]
