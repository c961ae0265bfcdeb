"""One node, with its pods and what it keeps for DaemonSets."""

from collections.abc import Mapping
from typing import Any

from extender.config.policy import Policy
from extender.model.errors import InputError
from extender.model.owners import applied_as
from extender.model.selectors import show_taint
from extender.reports.nodes import node_with_pods
from extender.reports.usage import conditions, totals
from extender.web.held import HeldCluster
from extender.web.views.cluster import bound_to, parts_on


def node_view(held: HeldCluster, fields: Mapping[str, str]) -> dict[str, Any]:
    cluster, name = held.answering(Policy), fields.get("name", "")
    # The command takes a part of a name, but a link to a node that has gone must not show another.
    if (node := cluster.nodes.get(name)) is None:
        raise InputError(f"no node {name}")
    item, pods = node_with_pods(cluster, name), bound_to(cluster, name)
    uses = totals([item])
    reservations = cluster.reservations.by_node.get(name, {})
    return {
        "command": ["nodes", name],
        "node": node,
        "item": item,
        "conditions": conditions(node),
        "taints": list(map(show_taint, node.taints)),
        "uses": uses,
        "shares": {resource: parts_on(cluster, item, resource) for resource in uses},
        "asked": [
            each for each in uses if each != "pods" and (item["requested"].get(each) or uses[each].reserved)
        ],
        "owners": {pod.key: applied_as(pod) for pod in pods},
        "reservations": {key: each.held() for key, each in sorted(reservations.items())},
    }
