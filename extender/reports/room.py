"""The JSON of `berth make-room`."""

from typing import Any

from extender.disruption.plan import Move, Unresolved


def room_data(moves: list[Move], unresolved: list[Unresolved]) -> dict[str, Any]:
    return {
        "moves": [
            {"pod": pod.key, "from": pod.node, "to": to, "daemonSet": goal.subject}
            for pod, to, goal, _ in moves
        ],
        "unresolved": [
            {"node": each.node, "daemonSet": each.subject, "reason": each.reason, "remedy": each.remedy}
            for each in unresolved
        ],
    }
