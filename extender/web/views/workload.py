"""One workload: its pods, and where they are."""

from collections.abc import Mapping
from typing import Any

from extender.config.policy import Policy
from extender.model.errors import InputError
from extender.model.owners import applied_as
from extender.web.held import HeldCluster
from extender.web.views.cluster import draw_nodes


def workload_view(held: HeldCluster, fields: Mapping[str, str]) -> dict[str, Any]:
    cluster = held.answering(Policy)
    namespace, kind, name = (fields.get(each, "") for each in ("namespace", "kind", "name"))
    pods = [pod for pod in cluster.pods_in(namespace) if applied_as(pod) == (kind, name)]
    if not pods:
        raise InputError(f"{kind} {namespace}/{name} has no pods")
    pods.sort(key=lambda pod: (pod.node is not None, pod.name))
    nodes = [cluster.nodes[each] for each in {pod.node or "" for pod in pods} if each in cluster.nodes]
    return draw_nodes(cluster, nodes, fields.get("resource"), pods) | {
        "namespace": namespace,
        "kind": kind,
        "name": name,
        "pods": pods,
        "waiting": sum(pod.node is None for pod in pods),
    }
