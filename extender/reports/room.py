"""The JSON of `berth make-room`."""

from typing import Any

from extender.disruption.claimants import Subject
from extender.disruption.plan import Move, Unresolved


def move_data(move: Move) -> dict[str, Any]:
    pod = move.pod
    return {"pod": pod.key, "from": pod.node, "to": move.to, "surge": move.surges, "downtime": move.downtime}


def room_data(
    moves: list[Move], unresolved: list[Unresolved], subject: Subject | None = None
) -> dict[str, Any]:
    """Without a subject, the room is for DaemonSets."""

    def purpose(daemon_set: str) -> dict[str, str]:
        return {"for": str(subject)} if subject else {"daemonSet": daemon_set}

    return {
        "moves": [move_data(move) | purpose(move.goal.subject) for move in moves],
        "unresolved": [
            {"node": each.node or None, **purpose(each.subject), "reason": each.reason, "remedy": each.remedy}
            for each in unresolved
        ],
    }
