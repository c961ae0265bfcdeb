"""When a reservation stops being worth keeping, because its pod is not coming."""

from enum import Enum, auto
from typing import NamedTuple

LAPSE_SECONDS = 300
_STARVED_CHECK_SECONDS = 30


class WaitCause(Enum):
    """Why a node has no current pod of a DaemonSet."""

    UNCREATED = auto()  # The controller is free to create the pod, and has not.
    UNREPLACED = auto()  # An outdated pod is still there.
    UNBOUND = auto()  # The pod exists and has room, so something else keeps it waiting.
    STARVED = auto()  # The pod waits for its room, so the reservation never lapses.


class Wait(NamedTuple):
    revision: tuple[str, str | None]  # the DaemonSet's UID and the generation of its template
    cause: WaitCause
    since: float

    def due(self, progress_at: float) -> float:
        """When the reservation lapses, or when to look again whether a starved pod has got its room."""
        if self.cause is WaitCause.STARVED:
            return self.since + _STARVED_CHECK_SECONDS
        # A rollout reaches each node in its turn, so progress on other nodes extends the wait. That does
        # not hold for a missing pod, because the controller creates all of those at once.
        return (
            self.since if self.cause is WaitCause.UNCREATED else max(self.since, progress_at)
        ) + LAPSE_SECONDS


def continued(old: Wait | None, new: Wait, progress_at: float, *, has_lapsed: bool) -> Wait:
    """Chooses between the wait so far and one that starts now. `has_lapsed` is about the old one."""
    if old is None or old.revision != new.revision:
        return new
    is_due = old.due(progress_at) <= new.since
    if old.cause is WaitCause.UNBOUND and new.cause is WaitCause.STARVED and is_due and has_lapsed:
        return old  # The pod lacks room only because its reservation lapsed, so that must not bring it back.
    return old if old.cause is new.cause and not (is_due and old.cause is WaitCause.STARVED) else new
