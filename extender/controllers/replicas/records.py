"""What the decisions know of one preference in one member."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class MemberState(StrEnum):
    ACTIVE = "Active"
    SYNCING = "Syncing"
    WRITE_FAILED = "WriteFailed"
    UNREACHABLE = "Unreachable"
    NAME_CLASH = "NameClash"
    NAMESPACE_MISSING = "NamespaceMissing"
    KIND_MISMATCH = "KindMismatch"
    UNKNOWN_MEMBER = "UnknownMember"

    @property
    def takes_replicas(self) -> bool:
        return self in (MemberState.ACTIVE, MemberState.SYNCING, MemberState.WRITE_FAILED)

    @property
    def is_fault(self) -> bool:
        return self not in (MemberState.ACTIVE, MemberState.SYNCING)


@dataclass(frozen=True, slots=True)
class Limit:
    """How many replicas a member really takes, as its unschedulable pods have shown."""

    replicas: int
    until: datetime


@dataclass(frozen=True, slots=True)
class Presence:
    state: MemberState = MemberState.ACTIVE
    message: str = ""
    replicas: int = 0
    ready: int = 0
    capacity: int | None = None
    limit: Limit | None = None
    generation: int = 0  # Berth's last write left this generation, so any other means that someone edited it.
    current: bool = False  # The workload exists and has the preference's template.
