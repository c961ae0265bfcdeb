"""What owns a pod, as far as the pod itself shows. The watch may not have shown the owner yet."""

import re

from extender.model.kinds import REPLICA_KINDS, SERVED, Kind
from extender.model.pod import Pod

_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_CONTROLLERS = {(SERVED[kind].api_version, kind.value): kind for kind in REPLICA_KINDS}
_LONGEST_NAME = 253


def controller_kind(pod: Pod) -> Kind | None:
    """The kind of the pod's controller, if it is one of REPLICA_KINDS."""
    return _CONTROLLERS.get((pod.owner.api_version, pod.owner.kind)) if pod.owner else None


def applied_as(pod: Pod) -> tuple[str, str]:
    """The kind and the name of what a user applied to get this pod."""
    if pod.owner is None or pod.eviction.static:
        return "Pod", pod.name
    if pod.owner.kind == "ReplicaSet":
        # A controller names each ReplicaSet after itself and the template's hash.
        for label, kind in _HASH_LABELS.items():
            if label in pod.labels and pod.owner.name.endswith(suffix := f"-{pod.labels[label]}"):
                return kind, pod.owner.name.removesuffix(suffix)
    return pod.owner.kind, pod.owner.name


def owners_of(pod: Pod) -> set[tuple[str, str]]:
    """The kind and the name of its controller, and of what was applied."""
    return {applied_as(pod), (pod.owner.kind, pod.owner.name)} if pod.owner else {applied_as(pod)}


def belongs_to(pod: Pod, kind: str, name: str) -> bool:
    if pod.owner is None:
        return False
    if kind == "CronJob":
        # Each of its Jobs is named after it and the minute for which it was scheduled.
        return pod.owner.kind == "Job" and bool(re.fullmatch(rf"{re.escape(name)}-\d{{8}}", pod.owner.name))
    if kind == "Deployment":
        # Its name is cut short to leave room for the hash.
        name = name[: _LONGEST_NAME - 1 - len(pod.labels.get("pod-template-hash", ""))]
    return (kind, name) in owners_of(pod)
