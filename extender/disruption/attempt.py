"""One attempt at emptying some nodes: how it is played, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.disruption.plan import Move
from extender.model.pod import Pod

Targets = Mapping[str, str]  # a node for each pod, by its UID
_MOST_STUCK = 200  # An attempt that has failed this often has said enough.


class Blocker(NamedTuple):
    pod: Pod
    cause: str  # The words follow its name.
    lacks_room: bool = False  # Some node refuses it only for lack of room.

    @property
    def reason(self) -> str:
        return f"{self.pod.key} {self.cause}"


@dataclass
class Attempt:
    nodes: list[str]
    moves: list[Move] = field(default_factory=list)
    started: list[tuple[Pod, str]] = field(default_factory=list)  # These were waiting, or are yet to come.
    blockers: list[Blocker] = field(default_factory=list)
    refusal: str | None = None  # The pods have places, but the outcome is not good enough.
    effort: int = 0  # This many placements were tried.

    @property
    def succeeds(self) -> bool:
        return not (self.blockers or self.refusal)

    @property
    def reason(self) -> str:
        return self.refusal or self.blockers[0].reason

    @property
    def targets(self) -> dict[str, str]:
        return {move.pod.uid: move.to for move in self.moves if move.to}


class Way(NamedTuple):
    """One way to play the moves."""

    targets: Mapping[str, str] = {}  # A steered pod that has none goes where the scheduler would put it.
    first: Mapping[str, int] = {}  # The pods with these UIDs go ahead of the others, the highest first.
    ties: int | None = None  # This seeds the scheduler's choice among equal nodes.
    make_way: int = 0  # For up to this many pods, others may be moved from the nodes that stay.
    may_strand: bool = False
    most_stuck: int = _MOST_STUCK
