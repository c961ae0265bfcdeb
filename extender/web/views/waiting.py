"""What waits and why, as `berth pending` and `berth explain` say it."""

from collections.abc import Mapping
from typing import Any

from extender.analysis.explain.explanation import explain_named
from extender.analysis.explain.never_created import never_created
from extender.analysis.explain.pending import pending
from extender.analysis.unchecked import about_contents, about_pods
from extender.config.manifests import Workload
from extender.config.policy import StockPolicy
from extender.model.errors import InputError
from extender.model.owners import applied_as
from extender.reports.basis import basis_data
from extender.reports.explanation import explanation_data
from extender.reports.pending import pending_data
from extender.web.held import HeldCluster


def waiting_view(held: HeldCluster, _: Mapping[str, str]) -> dict[str, Any]:
    cluster = held.answering(StockPolicy)
    data = pending_data(pending(cluster), never_created(cluster, None))
    return {
        "command": ["pending"],
        "pending": data | basis_data(cluster, about_contents(cluster)),
        "now": cluster.unix_time() if cluster.is_dated else None,
        "waiting": sum(len(each["pods"]) for each in data["items"]),
        "never_created": sum(each["neverCreated"] for each in data["items"]),
    }


def pod_view(held: HeldCluster, fields: Mapping[str, str]) -> dict[str, Any]:
    cluster = held.answering(StockPolicy)
    namespace, _, name = fields.get("name", "").partition("/")
    if (pod := cluster.pod_named(namespace, name)) is None:
        raise InputError(f"no pod {name} in namespace {namespace}")
    workload, explanation = explain_named(cluster, Workload("Pod", pod))
    return {
        "command": ["explain", f"pod/{name}", "-n", namespace],
        "data": explanation_data(workload, explanation) | basis_data(cluster, about_pods(cluster, [pod])),
        "pod": pod,
        "by_detail": _by_detail,
        "owner": applied_as(pod),
        "nodes": len(cluster.nodes),
    }


def _by_detail(nodes: list[dict[str, Any]], most: int) -> dict[str, list[str]]:
    """The nodes that lack the least come first."""
    groups: dict[str, list[str]] = {}
    for node in sorted(nodes, key=lambda node: node["short"] or 0)[:most]:
        groups.setdefault(node["detail"], []).append(node["name"])
    return groups
