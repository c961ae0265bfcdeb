"""Pods and policies for the tests of queues, gangs and gates."""

import json

from tests.harness.objects import node, pod

GPU = "nvidia.com/gpu"
GATE = "berth.internal/queue"
GATED = {"schedulingGates": [{"name": GATE}]}


def gpu_node(name, gpus, **options):
    return node(name, cpu="64", resources={GPU: gpus}, **options)


def job(name, gpus=1, *, queue="batch", labels=None, **options):
    return pod(
        name,
        requests={GPU: str(gpus)},
        labels=({"queue": queue} if queue else {}) | (labels or {}),
        **options,
    )


def member(gang, number, size, gpus=1, *, labels=None, **options):
    labels = {"applicationId": gang} | (labels or {})
    return job(
        f"{gang}-{number}",
        gpus,
        labels=labels,
        annotations={"berth.internal/gang-size": str(size)},
        **options,
    )


def driver(app, executors, *, timeout=None, **options):
    """The first pod of a gang in YuniKorn's terms. It asks for no GPU, and each executor for one."""
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": executors, "minResource": {GPU: 1}},
    ]
    annotations = {
        "yunikorn.apache.org/task-group-name": "driver",
        "yunikorn.apache.org/task-groups": json.dumps(groups),
    }
    if timeout:
        annotations["yunikorn.apache.org/schedulingPolicyParameters"] = (
            f"placeholderTimeoutInSeconds={timeout}"
        )
    labels = {"applicationId": app, "queue": "batch"}
    return pod(f"{app}-driver", cpu="1", labels=labels, annotations=annotations, **options)


def executor(app, number, **options):
    annotations = {"yunikorn.apache.org/task-group-name": "executor"}
    return job(f"{app}-{number}", labels={"applicationId": app}, annotations=annotations, **options)


def batch(gpus=None, **keys):
    return {"queues": {"root.batch": ({"max": {GPU: gpus}} if gpus else {}) | keys}}


def teams(gpus=None, **weights):
    queues = {f"root.batch.{team}": {"weight": weight} for team, weight in weights.items()}
    return {"queues": batch(gpus)["queues"] | queues}
