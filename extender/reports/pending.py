"""The JSON of `berth pending`."""

from typing import Any

from extender.analysis.explain.never_created import NeverCreated
from extender.analysis.explain.pending import Waiting
from extender.reports.apps import position_item


def _waiting_data(group: Waiting) -> dict[str, Any]:
    oldest = group.pods[0]
    return {
        "namespace": oldest.namespace,
        "workload": group.workload,
        "pods": sorted(pod.key for pod in group.pods),
        "neverCreated": 0,
        "rule": group.rule,
        "reason": group.reason,
        "remedy": group.remedy,
        "since": oldest.created or None,
        "schedulerMessage": oldest.scheduler_message,
        "line": group.place and position_item(group.place),
        "notes": group.notes,
    }


def _never_created_data(refused: NeverCreated) -> dict[str, Any]:
    missing = refused.missing
    return {
        "namespace": missing.namespace,
        "workload": f"{missing.kind}/{missing.name}",
        "pods": [],
        "neverCreated": missing.number,
        "rule": refused.rule,
        "reason": refused.reason,
        "remedy": refused.remedy,
        "since": missing.since or None,
        "schedulerMessage": None,
        "line": None,
        "notes": [],
    }


def pending_data(groups: list[Waiting], refused: list[NeverCreated]) -> dict[str, Any]:
    return {"items": [*map(_waiting_data, groups), *map(_never_created_data, refused)]}
