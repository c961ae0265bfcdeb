"""How many pods a custom resource makes of each of its templates, and how it replaces them."""

import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from extender.config.templates import Template, group_of
from extender.config.validation import show
from extender.model.constraints import LabelSelector, Requirement
from extender.model.errors import InputError

_COUNTS = ("replicas", "parallelism")
_MULTIPLIERS = (*_COUNTS, "size", "count", "instances", "shards", "numOfHosts", "numNodes")
_RAY_CLUSTER, _RAY_GROUP = "ray.io/cluster", "ray.io/group"
_RAY_AUTOSCALER = {
    "name": "autoscaler",
    "resources": {key: {"cpu": "500m", "memory": "512Mi"} for key in ("requests", "limits")},
}
_JOB_SET = "jobset.sigs.k8s.io"
_LWS = "leaderworkerset.sigs.k8s.io"


class PodCount(NamedTuple):
    replicas: int | None  # None keeps the number that there is.
    strategy: Mapping[str, Any] | None = None  # This is written as a Deployment's would be.
    labels: Mapping[str, str] = {}  # Its controller adds these.
    selector: LabelSelector | None = None  # This finds its pods, where their owner is something in between.
    doubt: str | None = None  # This says what was only guessed.
    keeps_old: bool = False
    most: int | None = None  # Its own autoscaler may raise it to this many pods.
    sidecars: tuple[dict[str, Any], ...] = ()  # Its controller adds these containers.
    makes_jobs: bool = False  # Its template is part of a Job's spec.


def count_pods(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    return _KINDS.get((group_of(manifest), manifest["kind"]), _of_any_kind)(manifest, name, template)


def _of_any_kind(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    parent = template.parent
    key = next((each for each in _COUNTS if type(parent.get(each)) is int), None)
    others = (
        each
        for holder in template.holders
        for each in _MULTIPLIERS
        if holder.get(each) not in (None, 1) and not (holder is parent and each == key)
    )
    if key is None or next(others, None):
        doubt = f"Berth can't tell how many pods it makes of {template.path}"
        return PodCount(
            parent[key] if key else None, doubt=f"{doubt}, and counted {parent[key] if key else 1}."
        )
    return PodCount(parent[key])


def _of_clone_set(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    return PodCount(_replicas(template.parent))


def _of_rollout(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    strategy = _part(template.parent, "strategy")
    canary = _part(strategy, "canary")
    replicas, given = _replicas(template.parent), canary.get("steps")
    steps = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    scales = [_part(each, "setCanaryScale") for each in steps if "setCanaryScale" in each]
    doubt = None
    if any("experiment" in each for each in steps):
        doubt = "The pods of its experiments were not counted."
    elif any(_number(each, "replicas", 0) > (replicas or 1) for each in scales):
        doubt = "A step scales its canary past its replicas, and those pods were not counted."
    if "blueGreen" not in strategy and not canary.get("trafficRouting"):
        surge, unavailable = canary.get("maxSurge", "25%"), canary.get("maxUnavailable", "25%")
        return PodCount(replicas, _rolling(surge, unavailable), doubt=doubt)
    # Stable pods stay until the promotion, or with dynamicStableScale until a step has moved their traffic.
    weights = [0, 100]
    if canary.get("dynamicStableScale") and not scales:
        weights[1:1] = [min(_number(each, "setWeight", 0), 100) for each in steps if "setWeight" in each]
    largest_step = max(later - earlier for earlier, later in pairwise(weights))
    return PodCount(replicas, _rolling(f"{largest_step}%", 0), doubt=doubt, keeps_old=True)


def _of_job_set(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    if len(template.holders) != 5:
        return _of_any_kind(manifest, name, template)
    _, spec, replicated, _, job = template.holders
    at_once = _number(job, "parallelism", 1)
    pods = _number(replicated, "replicas", 1) * min(at_once, _number(job, "completions", at_once))
    labels = {f"{_JOB_SET}/jobset-name": name, f"{_JOB_SET}/replicatedjob-name": template.role}
    pods = 0 if is_suspended(manifest, spec) else pods
    doubt = _exclusive(manifest, _part(replicated, "template"))
    return PodCount(pods, {"type": "Recreate"}, labels, LabelSelector(labels), doubt, makes_jobs=True)


def _of_leader_worker_set(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    spec, group = _part(manifest, "spec"), template.parent
    groups, size = _number(spec, "replicas", 1), _number(group, "size", 1)
    labels, index = {f"{_LWS}/name": name}, f"{_LWS}/worker-index"
    if template.role == "leader":
        size, labels = 1, labels | {index: "0"}
    selector = LabelSelector(labels)
    if template.role != "leader" and group.get("leaderTemplate"):
        size, selector = max(size - 1, 0), LabelSelector(labels, (Requirement(index, "NotIn", ("0",)),))
    given = _part(_part(spec, "rolloutStrategy"), "rollingUpdateConfiguration")
    # The limits count groups, and a group is available only when all of its pods are.
    surge = _groups(given, "maxSurge", 0, groups, math.ceil)
    unavailable = _groups(given, "maxUnavailable", 1, groups, math.floor) or int(not surge)
    strategy = _rolling(surge * size, unavailable * size)
    return PodCount(groups * size, strategy, labels, selector, _exclusive(manifest), not unavailable)


def _groups(
    limits: Mapping[str, Any], key: str, default: int, total: int, rounded: Callable[[float], int]
) -> int:
    if percentage := re.fullmatch("([0-9]{1,9})%", str(limits.get(key))):
        return rounded(int(percentage[1]) * min(total, 2**31) / 100)
    return _number(limits, key, default)


def _of_ray_cluster(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    group, is_head = template.parent, template.role == "headgroupspec"
    wanted = max(_number(group, "replicas", 0), _number(group, "minReplicas", 0))
    workers = min(wanted, _number(group, "maxReplicas", wanted)) * _number(group, "numOfHosts", 1)
    suspended = is_suspended(manifest, _part(manifest, "spec")) or group.get("suspend") is True
    labels = {_RAY_CLUSTER: name, _RAY_GROUP: "headgroup" if is_head else template.role}
    pods = 0 if suspended else 1 if is_head else workers
    # KubeRay leaves running pods alone when their template changes.
    count = PodCount(pods, {"type": "OnDelete"}, labels, LabelSelector(labels))
    if suspended or _part(manifest, "spec").get("enableInTreeAutoscaling") is not True:
        return count
    if is_head:
        return count._replace(sidecars=(_RAY_AUTOSCALER,))
    return count._replace(most=_number(group, "maxReplicas", 2**31 - 1) * _number(group, "numOfHosts", 1))


def _of_scaled_job(manifest: dict[str, Any], name: str, template: Template) -> PodCount:
    spec, at_once = _part(manifest, "spec"), _number(template.parent, "parallelism", 1)
    fewest, most = _number(spec, "minReplicaCount", 0), _number(spec, "maxReplicaCount", 100)
    return PodCount(max(fewest, 1) * at_once, {"type": "Recreate"}, most=most * at_once, makes_jobs=True)


def is_suspended(manifest: dict[str, Any], spec: Mapping[str, Any]) -> bool:
    """Kueue resumes what is submitted to one of its queues, so that has to fit."""
    labels = _part(_part(manifest, "metadata"), "labels")
    return spec.get("suspend") is True and "kueue.x-k8s.io/queue-name" not in labels


def _exclusive(*objects: dict[str, Any]) -> str | None:
    keys = (key for each in objects for key in _part(_part(each, "metadata"), "annotations"))
    key = next((key for key in keys if key.endswith("exclusive-topology")), None)
    return key and f"Berth does not model the placement that {key} asks for."


def _rolling(surge: object, unavailable: object) -> dict[str, Any]:
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def _part(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    return part if isinstance(part := parent.get(key), dict) else {}


def _replicas(spec: Mapping[str, Any]) -> int | None:
    return None if spec.get("replicas") is None else _number(spec, "replicas", 1)


def _number(parent: Mapping[str, Any], key: str, default: int) -> int:
    if (value := parent.get(key)) is None:
        return default
    if type(value) is not int or value < 0:
        raise InputError(f"{key}: must be a whole number, not {show(value)}")
    return value


_KINDS: dict[tuple[str, str], Callable[[dict[str, Any], str, Template], PodCount]] = {
    ("apps.kruise.io", "CloneSet"): _of_clone_set,
    ("argoproj.io", "Rollout"): _of_rollout,
    ("jobset.x-k8s.io", "JobSet"): _of_job_set,
    ("keda.sh", "ScaledJob"): _of_scaled_job,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _of_leader_worker_set,
    ("ray.io", "RayCluster"): _of_ray_cluster,
}
