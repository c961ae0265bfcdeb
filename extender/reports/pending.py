"""The JSON of `berth pending`."""

from typing import Any

from extender.analysis.explain.pending import Waiting
from extender.reports.apps import position_item


def _waiting_data(group: Waiting) -> dict[str, Any]:
    oldest = group.pods[0]
    return {
        "namespace": oldest.namespace,
        "workload": group.workload,
        "pods": sorted(pod.key for pod in group.pods),
        "rule": group.rule,
        "reason": group.reason,
        "remedy": group.remedy,
        "since": oldest.created or None,
        "schedulerMessage": oldest.scheduler_message,
        "line": group.place and position_item(group.place),
        "notes": group.notes,
    }


def pending_data(groups: list[Waiting]) -> dict[str, Any]:
    return {"items": [_waiting_data(each) for each in groups]}
