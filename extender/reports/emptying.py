"""The JSON of `berth drain` and `berth consolidate`."""

from collections.abc import Sequence
from typing import Any

from extender.analysis.preferences import GivenUp
from extender.analysis.savings import Savings
from extender.disruption.plan import MovePlan, Unresolved
from extender.model.node import Node
from extender.reports.room import move_data
from extender.state.cluster import Cluster


def drain_data(plan: MovePlan, given_up: Sequence[GivenUp]) -> dict[str, Any]:
    return {
        "moves": list(map(move_data, plan.moves)),
        "unresolved": list(map(_unresolved_data, plan.unresolved)),
        "preferencesGivenUp": [{"pod": each.pod.key, "preference": each.preference} for each in given_up],
    }


def consolidation_data(cluster: Cluster, savings: Savings) -> dict[str, Any]:
    plan, kept, lower_bound = savings.found

    def described(node: Node) -> dict[str, Any]:
        facts = {"pool": node.pool, "zone": node.zone, "instanceType": node.instance_type}
        return {"node": node.name, **facts, "monthlyPrice": savings.price_of(node)}

    removed = [cluster.nodes[name] for name in plan.emptied if name in cluster.nodes]
    return {
        "remove": plan.emptied,
        "removed": list(map(described, removed)),
        "kept": [described(cluster.nodes[name]) | {"reason": reason} for name, reason in kept.items()],
        "lowerBound": lower_bound,
        "monthlySaving": savings.monthly(removed),
        "cheapestTypes": [
            {"pool": pool, "instanceType": kind, "nodes": count, "monthlyPrice": monthly}
            for pool, kind, count, monthly in savings.cheapest
        ],
    } | drain_data(plan, savings.given_up)


def _unresolved_data(each: Unresolved) -> dict[str, Any]:
    pod = None if each.subject == each.node else each.subject
    return {"node": each.node, "pod": pod, "reason": each.reason, "remedy": each.remedy}
