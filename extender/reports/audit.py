"""The JSON of `berth audit`."""

from typing import Any

from extender.analysis.audit import Finding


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
