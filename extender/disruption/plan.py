"""What a plan is asked for, and what it holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.disruption.goal import Goal
from extender.model.pod import Pod


class MoveOptions(NamedTuple):
    allow_pending: bool = False
    spared: Mapping[str, str] = {}  # This says why a pod must stay, by its UID or its workload.
    ceilings: Mapping[str, int] = {}  # This is the most that each budget may still give, whatever it allows.
    delete_emptydir_data: bool = False
    allow_downtime: bool = False


class Move(NamedTuple):
    pod: Pod
    to: str | None  # None means that its replacement will be Pending.
    goal: Goal
    replacement: Pod
    surges: bool = False  # The replacement is ready before the pod is evicted.
    downtime: bool = False  # Its workload has no ready pod until the replacement is ready.
    steered: bool = False  # The plan counts on the sidecar to choose `to`. If not, `to` is a forecast.


class Step(NamedTuple):
    """How some goals are met on one node."""

    node: str
    goals: tuple[Goal, ...]
    moves: tuple[Move, ...] = ()  # in the order of eviction
    met_now: bool = False  # If not, and there are no moves, pods that are terminating will free the room.
    exact: bool = True  # If not, a cheaper set of moves may exist.


class Unresolved(NamedTuple):
    node: str
    subject: str
    reason: str
    remedy: str
    transient: bool = False  # It may pass by itself.


@dataclass
class MovePlan:
    steps: list[Step] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)  # These nodes are cordoned before the first move.

    @classmethod
    def of(
        cls, moves: Iterable[Move], emptied: Iterable[str], unresolved: Iterable[Unresolved] = ()
    ) -> "MovePlan":
        """A plan that empties nodes. Each move is a step, since the moves from several nodes take turns."""
        steps = [Step(move.goal.node, (move.goal,), (move,)) for move in moves]
        return cls(steps, list(unresolved), sorted(emptied))

    @property
    def moves(self) -> list[Move]:
        return [move for step in self.steps for move in step.moves]

    @property
    def goals(self) -> list[Goal]:
        """Those that the plan meets."""
        return [goal for step in self.steps for goal in step.goals]


class Stuck(Exception):
    """The goals of one node can't be met. The search or the run goes on to the next."""

    def __init__(self, reason: str, remedy: str, *, transient: bool = False) -> None:
        self.reason, self.remedy, self.transient = reason, remedy, transient

    def of(self, goals: Iterable[Goal]) -> list[Unresolved]:
        return [
            Unresolved(each.node, each.subject, self.reason, self.remedy, self.transient) for each in goals
        ]
