"""The JSON of `berth capacity`."""

from typing import Any

from extender.analysis.capacity import Capacity
from extender.config.manifests import Workload
from extender.reports.subject import identity


def capacity_data(workload: Workload, capacity: Capacity) -> dict[str, Any]:
    return identity(workload) | {
        "replicas": capacity.replicas,
        "nodes": capacity.nodes,
        "exact": capacity.exact,
        "limitedBy": [
            {"rule": limit.rule, "reason": limit.reason, "resource": limit.resource, "nodes": nodes}
            for limit, nodes in capacity.limits
        ],
        "notes": capacity.notes,
    }
