"""Reduces Kubernetes objects to the records that the decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from extender.controllers.canary import manifests, scene
from extender.controllers.canary.manifests import VISIT, VOLUME, ZONE, Json, Owner, pod_spec
from extender.controllers.canary.records import Reason, Spec
from extender.model.node import Node
from extender.model.pod import read_template
from extender.scheduling.evaluator import evaluate
from extender.scheduling.upstream.taint_toleration import REMOVAL_TAINTS
from extender.state.cluster import Cluster

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# kube-scheduler uses the first wording up to 1.32, and the second from 1.33.
_VOLUME_ELSEWHERE = ("volume node affinity conflict", "PersistentVolume's node affinity")


@dataclass(frozen=True, slots=True)
class Objects:
    """The set's own objects by name, and any other objects that have taken a name that it needs."""

    stateful_sets: Mapping[str, Json]
    pods: Mapping[str, Json]
    claims: Mapping[str, Json]
    budget: Json | None


def _at(value: Any, *path: str | int) -> Any:
    """Returns the value at the path, or None. Any field may be missing, because people edit objects."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 18 else 0


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _identity(item: Json) -> Json:
    metadata = item["metadata"]
    deleted_at = _time(metadata.get("deletionTimestamp"))
    return {"name": metadata["name"], "uid": metadata["uid"], "deleted_at": deleted_at}


def _belongs_to(owner: Owner, item: Json) -> bool:
    return any(reference["uid"] == owner.uid for reference in item["metadata"].get("ownerReferences", ()))


def _is_observed(item: Json) -> bool:
    return bool(_at(item, "status", "observedGeneration") == item["metadata"]["generation"])


def _stateful_set(item: Json) -> scene.OwnedStatefulSet:
    template = item["spec"]["template"]
    annotations = _at(template, "metadata", "annotations") or {}
    affinity = _at(template, "spec", "affinity", "nodeAffinity")
    required = _at(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
    return scene.OwnedStatefulSet(
        **_identity(item),
        visit=_number(annotations.get(VISIT)),
        volume=_number(annotations.get(VOLUME)),
        node=_at(required, "nodeSelectorTerms", 0, "matchFields", 0, "values", 0) or "",
        zone=annotations.get(ZONE, ""),
        image=_at(template, "spec", "containers", 0, "image") or "",
        storage_class_name=_at(item, "spec", "volumeClaimTemplates", 0, "spec", "storageClassName") or "",
        observed=_is_observed(item),
    )


def _describe(detail: Json, otherwise: str) -> str:
    return ": ".join(filter(None, (detail.get("reason"), detail.get("message")))) or otherwise


def _why_not_ready(pod: Json, conditions: Mapping[str, Json]) -> tuple[Reason, str]:
    status = pod.get("status", {})
    if not pod["spec"].get("nodeName"):
        return Reason.UNSCHEDULABLE, _at(conditions, "PodScheduled", "message") or "no scheduler took the pod"
    if status.get("phase") == "Failed":
        return Reason.POD_LOST, _describe(status, "the pod failed")
    state = _at(status, "containerStatuses", 0, "state") or {}
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        return Reason.IMAGE_PULL, _describe(waiting, "")
    if "terminated" in state or waiting.get("reason") == "CrashLoopBackOff":
        return Reason.CRASHED, _describe(state.get("terminated", waiting), "the container ended")
    if "running" in state or status.get("phase") == "Running":
        return Reason.NOT_READY, _describe(conditions.get("Ready", {}), "the pod runs but is not Ready")
    return Reason.NOT_STARTED, _describe(waiting, "the kubelet did not start the pod")


def _pod(item: Json) -> scene.OwnedPod:
    conditions = {condition["type"]: condition for condition in _at(item, "status", "conditions") or ()}
    created = datetime.fromisoformat(item["metadata"]["creationTimestamp"])
    ready_at = _time(_at(conditions, "Ready", "lastTransitionTime")) or created
    reason, message = _why_not_ready(item, conditions)
    return scene.OwnedPod(
        **_identity(item),
        visit=_number(_at(item, "metadata", "annotations", VISIT)),
        volume=_number(_at(item, "metadata", "annotations", VOLUME)),
        node=item["spec"].get("nodeName", ""),
        ready=_at(conditions, "Ready", "status") == "True",
        # The kubelet's clock may be behind the API server's.
        seconds_to_ready=max((ready_at - created).total_seconds(), 0.0),
        reason=reason,
        message=message,
        volume_out_of_reach=reason is Reason.UNSCHEDULABLE
        and any(text in message for text in _VOLUME_ELSEWHERE),
    )


def _claim(item: Json) -> scene.OwnedClaim:
    return scene.OwnedClaim(
        **_identity(item),
        volume=_number(_at(item, "metadata", "annotations", VOLUME)),
        bound=_at(item, "status", "phase") == "Bound",
    )


def _objects_of(owner: Owner, index: int, objects: Objects) -> scene.MemberObjects:
    workload = objects.stateful_sets.get(owner.stateful_set_name(index))
    pod = objects.pods.get(owner.pod_name(index))
    claim = objects.claims.get(owner.claim_name(index))
    workload_clash = claim_clash = ""
    # The StatefulSet that owned the pod may be gone by now, so the label decides whose pod it is.
    if pod and _at(pod, "metadata", "labels", manifests.SET_UID_LABEL) != owner.uid:
        pod, workload_clash = None, f"Pod {owner.pod_name(index)}"
    if workload and not _belongs_to(owner, workload):
        workload, pod, workload_clash = None, None, f"StatefulSet {owner.stateful_set_name(index)}"
    if claim and not _belongs_to(owner, claim):
        claim, claim_clash = None, f"PersistentVolumeClaim {owner.claim_name(index)}"
    return scene.MemberObjects(
        _stateful_set(workload) if workload else None,
        _pod(pod) if pod else None,
        _claim(claim) if claim else None,
        workload_clash,
        claim_clash,
    )


def read_member_objects(owner: Owner, members: int, objects: Objects) -> dict[int, scene.MemberObjects]:
    """Returns the objects of every member, and of members that were dropped when the set shrank."""
    items = (*objects.stateful_sets.values(), *objects.pods.values(), *objects.claims.values())
    found = {_number(_at(item, "metadata", "labels", manifests.MEMBER_LABEL)) for item in items}
    return {index: _objects_of(owner, index, objects) for index in sorted({*range(members), *found})}


def read_budget(owner: Owner, item: Json | None) -> tuple[scene.DisruptionBudget | None, str]:
    """Returns the set's disruption budget, or else a description of the object that has taken its name."""
    if item is None:
        return None, ""
    if not _belongs_to(owner, item):
        return None, f"PodDisruptionBudget {owner.stem}"
    wanted = item["spec"].get("minAvailable")
    allowed = _is_observed(item) and (_at(item, "status", "disruptionsAllowed") or 0) > 0
    return scene.DisruptionBudget(wanted if isinstance(wanted, int) else -1, allowed), ""


def _schedulable(node: Node) -> bool:
    # A set that tolerates everything must still let go of a node that an autoscaler is removing.
    is_leaving = any(taint.key in REMOVAL_TAINTS for taint in node.taints)
    return node.ready and not node.unschedulable and not is_leaving


def survey(cluster: Cluster, owner: Owner, spec: Spec) -> dict[str, scene.Site]:
    pod = read_template({"spec": pod_spec(spec, spec.image)}, owner.namespace, owner.name)
    with_room = set(evaluate(cluster, pod).passing)
    return {
        name: scene.Site(
            name=name,
            zone=node.zone or "",
            schedulable=_schedulable(node),
            selected=pod.constraints.selects(name, node.labels),
            tolerated=not pod.constraints.forbidding(node.taints),
            has_room=name in with_room,
        )
        for name, node in cluster.nodes.items()
    }
