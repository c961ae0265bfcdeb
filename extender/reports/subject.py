"""What `berth explain` and `berth capacity` say about the pod that they were asked about."""

from typing import Any

from extender.config.manifests import Workload


def identity(workload: Workload) -> dict[str, Any]:
    pod = workload.pod
    return {
        "kind": workload.kind,
        "namespace": pod.namespace,
        "name": workload.name or pod.name,
        "pod": pod.key if workload.name or workload.kind == "Pod" else None,
        "requests": dict(pod.footprint.requests),
        "notInSnapshot": not_in_snapshot(workload),
    }


def not_in_snapshot(workload: Workload) -> list[str]:
    return list(workload.pod.admission.not_in_snapshot) if workload.pod.admission else []
