"""The taint that keeps other pods off a node while room is being made there for a waiting pod."""

from extender.model.constraints import Constraints, Taint, Toleration
from extender.model.moving import read_expiry
from extender.model.node import Node

KEY = "berth.internal/making-room"
# A real one has its expiry for a value, so only a toleration for any value counts.
ANY_ROOM_TAINT = Taint(KEY, "NoSchedule", "any expiry")
TOLERATION = Toleration(KEY, "Exists", effect="NoSchedule")


def expiry_on(node: Node) -> int | None:
    """When a node's taint expires, in Unix seconds. A value that can't be read has expired."""
    for taint in node.taints:
        if taint.key == KEY:
            return read_expiry(taint.value or "")
    return None


def own_tolerations(constraints: Constraints) -> tuple[Toleration, ...]:
    """Without the one that Berth gave the pod while it waited, which its replacement won't have."""
    return tuple(each for each in constraints.tolerations if each != TOLERATION)
