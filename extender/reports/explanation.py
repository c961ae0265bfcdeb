"""The JSON of `berth explain`."""

from typing import Any

from extender.analysis.explain.explanation import Explanation
from extender.config.manifests import Workload
from extender.reports.subject import identity
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Obstacle

Groups = dict[tuple[str, str], dict[str, Obstacle]]


def by_reason(refused: dict[str, list[Obstacle]]) -> Groups:
    """Groups nodes by reason. Shortages come before rules of eligibility, and then larger groups first."""
    groups: Groups = {}
    for node, obstacles in refused.items():
        for each in obstacles:
            groups.setdefault((each.rule, each.reason), {}).setdefault(node, each)
    order = sorted(groups, key=lambda key: (rule_named(key[0]).reads_only_the_node, -len(groups[key]), key))
    return {key: groups[key] for key in order}


def explanation_data(workload: Workload, explanation: Explanation) -> dict[str, Any]:
    ranking = explanation.ranking
    miss, cause, preemption = explanation.nearest_miss, explanation.cause, explanation.preemption
    holds: list[dict[str, Any]] = [
        {"rule": each.rule, "reason": each.reason, "resource": None, "nodes": []}
        for each in explanation.holds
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
        "reasons": holds
        + [
            {
                "rule": rule,
                "reason": reason,
                "resource": next(iter(nodes.values())).resource,
                "nodes": [
                    {"name": node, "detail": each.detail, "short": each.short, "holders": list(each.holders)}
                    for node, each in nodes.items()
                ],
            }
            for (rule, reason), nodes in by_reason(explanation.refused).items()
        ],
        "nearestMiss": miss and {"node": miss.node, "short": miss.short},
        "notes": explanation.notes,
        "scores": [
            {"node": each.node, "total": each.total, "plugins": each.plugins} for each in ranking.nodes
        ],
        "scoresCaveat": ranking.caveat,
    }
