"""What a plan is asked for, and what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.disruption.room.needs import Need
from extender.model.pod import Pod


class Terms(NamedTuple):
    now: float  # in Unix seconds
    daemon_sets: frozenset[str] = frozenset()  # Room is being made for all of these.
    allow_pending: bool = False
    spared: Mapping[str, str] = {}  # This says why a pod must stay, by its UID or its workload.
    ceilings: Mapping[str, int] = {}  # This is the most that each budget may still give, whatever it allows.


class Move(NamedTuple):
    pod: Pod
    to: str | None  # None means that its replacement will be Pending.
    daemon_set: str
    replacement: Pod


class Step(NamedTuple):
    """How some DaemonSets' pods get onto one node."""

    node: str
    needs: tuple[Need, ...]
    moves: tuple[Move, ...] = ()  # in the order of eviction
    fits_now: bool = False  # If not, and there are no moves, pods that are terminating will free the room.
    exact: bool = True  # If not, a cheaper set of moves may exist.


class Unresolved(NamedTuple):
    node: str
    daemon_set: str
    reason: str
    remedy: str
    transient: bool = False  # It may pass by itself.


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)

    @property
    def moves(self) -> list[Move]:
        return [move for step in self.steps for move in step.moves]
