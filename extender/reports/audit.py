"""The JSON of `berth audit`."""

from typing import Any

from extender.analysis.audit import Finding

TITLES = {
    "starved": "Starved DaemonSet pods",
    "no_room": "No room for a DaemonSet pod that is still to come",
    "refused": "A DaemonSet pod that the API server would refuse",
    "stalled": "DaemonSets whose next pod is not coming",
    "port_conflict": "Host ports that two DaemonSets want",
    "overcommitted": "Overcommitted nodes",
    "queue_over_max": "Queues that are over their max",
    "unmatched_limit": "Limits of queues that count nothing",
    "gang_deadlock": "Gangs that block each other",
    "unknown_queue": "Queues that the policy doesn't have",
    "expired_taint": "Taints that making room has left behind",
    "expired_cordon": "Cordons that a run has left behind",
    "released_pod": "Pods that a run has left without an owner",
    "bypass": "Applications that bypass the scheduler",
}


def _finding_data(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "causes": list(finding.causes),
        "nodes": list(finding.nodes),
        "daemonSets": list(finding.daemon_sets),
        "pods": list(finding.pods),
    }


def audit_data(findings: list[Finding]) -> dict[str, Any]:
    return {"items": [_finding_data(finding) for finding in findings]}
