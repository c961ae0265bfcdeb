"""The JSON of `berth explain`."""

from collections.abc import Hashable
from typing import Any

from extender.analysis.explain.explanation import Explanation
from extender.config.manifests import Workload
from extender.reports.subject import identity
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Obstacle

Groups = list[tuple[Obstacle, dict[str, Obstacle]]]  # Each has one of its obstacles, and all by node.


def by_reason(refused: dict[str, list[Obstacle]]) -> Groups:
    """Groups nodes by reason. Shortages come before rules of eligibility, and then larger groups first."""
    groups: dict[Hashable, tuple[Obstacle, dict[str, Obstacle]]] = {}
    for node, obstacles in refused.items():
        for each in obstacles:
            groups.setdefault(each.key, (each, {}))[1].setdefault(node, each)
    return sorted(
        groups.values(),
        key=lambda each: (rule_named(each[0].rule).reads_only_the_node, -len(each[1]), each[0].rule),
    )


def explanation_data(workload: Workload, explanation: Explanation) -> dict[str, Any]:
    ranking = explanation.ranking
    nearest, cause, preemption = explanation.nearest_node, explanation.cause, explanation.preemption
    blockers: list[dict[str, Any]] = [
        {"rule": each.rule, "reason": each.reason, "resource": None, "nodes": []}
        for each in explanation.blockers
    ]
    return identity(workload) | {
        "schedulable": bool(explanation.fits),
        "fits": explanation.fits,
        "cause": cause and {"rule": cause.rule, "reason": cause.reason},
        "remedies": explanation.remedies,
        "schedulerMessage": workload.pod.scheduler_message,
        "preemption": preemption
        and {
            "node": preemption.node,
            "victims": sorted(each.key for each in preemption.victims),
            "underWay": explanation.is_waiting_for_victims,
        },
        "reasons": blockers
        + [
            {
                "rule": first.rule,
                "reason": first.reason,
                "resource": first.resource,
                "nodes": [
                    {"name": node, "detail": each.detail, "short": each.short, "holders": list(each.holders)}
                    for node, each in nodes.items()
                ],
            }
            for first, nodes in by_reason(explanation.refused)
        ],
        "nearestMiss": nearest and {"node": nearest.node, "short": nearest.short},
        "notes": explanation.notes,
        "scores": [
            {"node": each.node, "total": each.total, "plugins": each.plugins} for each in ranking.nodes
        ],
        "scoresCaveat": ranking.caveat,
    }
