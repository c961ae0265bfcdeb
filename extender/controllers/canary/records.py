"""A CanarySet's spec and status. The status is all that the controller remembers."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct


class _Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Spec(_Record, frozen=True):
    """The API server applies the defaults and limits that the CustomResourceDefinition gives."""

    members: int
    image: str
    period_seconds: int
    storage_class_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()

    @property
    def period(self) -> timedelta:
        return timedelta(seconds=self.period_seconds)


class Phase(StrEnum):
    UNPLACED = "Unplaced"
    MOVING = "Moving"  # It has a node, but no pod there yet.
    STUCK = "Stuck"  # It has waited too long for its pod to be created, which is not the node's fault.
    STARTING = "Starting"
    READY = "Ready"
    UNREADY = "Unready"  # It was Ready earlier in this visit.
    FAILED = "Failed"  # It has not been Ready for a period, and that has been reported.


class Member(_Record, frozen=True):
    phase: Phase
    since: datetime
    node: str = ""
    zone: str = ""
    image: str = ""
    storage_class_name: str = ""
    moved_at: datetime | None = None
    # The number of the move that brought it here. Objects that carry another number are outdated.
    visit: int = 0
    # The number of the move for which its volume was made, or 0 without a volume.
    volume: int = 0

    @property
    def in_budget(self) -> bool:
        """A member that can't get a pod is not counted, or it would use up the disruption budget for ever."""
        return self.phase not in (Phase.UNPLACED, Phase.STUCK)


class ZoneCursor(_Record, frozen=True):
    """How far this lap has come in one zone."""

    zone: str
    after: str
    # These nodes are behind the cursor, but were skipped because each had a member when its turn came.
    owed: tuple[str, ...] = ()


class Tour(_Record, frozen=True):
    moves: int = 0
    moved_at: datetime | None = None
    lap: int = 0
    visited: int = 0
    remaining: int = 0
    cursors: tuple[ZoneCursor, ...] = ()


class Reason(StrEnum):
    UNSCHEDULABLE = "Unschedulable"
    VOLUME_UNBOUND = "VolumeUnbound"
    NOT_STARTED = "NotStarted"
    IMAGE_PULL = "ImagePull"
    CRASHED = "Crashed"
    POD_LOST = "PodLost"
    NOT_READY = "NotReady"


class Failure(_Record, frozen=True):
    node: str
    reason: Reason
    message: str
    time: datetime


class SetCondition(_Record, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime


class SetStatus(_Record, frozen=True):
    members: tuple[Member, ...] = ()
    tour: Tour = Tour()
    failures: tuple[Failure, ...] = ()
    conditions: tuple[SetCondition, ...] = ()
