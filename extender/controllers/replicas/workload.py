"""Reads and writes Deployments and ReplicaSets, which Berth treats alike."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from extender.config.preference import SchedulingPreference
from extender.model.errors import InputError

MANAGED_LABEL = "berth.internal/managed"
PREFERENCE_ANNOTATION = "berth.internal/preference"
DIGEST_ANNOTATION = "berth.internal/template-digest"


@dataclass(frozen=True, slots=True)
class MemberWorkload:
    uid: str
    version: str
    ours: bool
    generation: int = 0
    digest: str = ""
    replicas: int = 0
    ready: int = 0
    outdated: int = 0  # A rollout has yet to replace this many pods.
    deleting: bool = False
    observed: bool = True  # Its controller has seen this generation, so `outdated` is current.


def trim_workload(item: dict[str, Any]) -> dict[str, Any]:
    """A member has many workloads, so only a small record of each is cached."""
    metadata = {key: item["metadata"][key] for key in ("namespace", "name", "resourceVersion")}
    return {"metadata": metadata, "workload": read_workload(item)}


def read_workload(item: dict[str, Any]) -> MemberWorkload:
    metadata, status = item["metadata"], item.get("status", {})
    if not _is_ours(metadata):
        return MemberWorkload(metadata["uid"], metadata["resourceVersion"], ours=False)
    deleting = "deletionTimestamp" in metadata
    replicas = 0 if deleting else item["spec"]["replicas"]
    is_deployment = "strategy" in item["spec"]  # The items of a list carry no kind.
    return MemberWorkload(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        ours=True,
        observed=status.get("observedGeneration", metadata["generation"]) >= metadata["generation"],
        generation=metadata["generation"],
        digest=metadata["annotations"].get(DIGEST_ANNOTATION, ""),
        replicas=replicas,
        ready=min(status.get("readyReplicas", 0), replicas),
        outdated=status.get("replicas", 0) - status.get("updatedReplicas", 0) if is_deployment else 0,
        deleting=deleting,
    )


def _is_ours(metadata: dict[str, Any]) -> bool:
    # The name is compared too, because a copy made under another name keeps the label and the annotation.
    return (
        metadata.get("labels", {}).get(MANAGED_LABEL) == "true"
        and metadata.get("annotations", {}).get(PREFERENCE_ANNOTATION)
        == f"{metadata['namespace']}/{metadata['name']}"
        and not any(owner.get("controller") for owner in metadata.get("ownerReferences", ()))
    )


def pod_template(preference: SchedulingPreference) -> dict[str, Any]:
    template = preference.template.get("spec", {}).get("template")
    if not isinstance(template, dict):
        raise InputError("spec.template.spec.template: expected a pod template")
    return template


def template_digest(preference: SchedulingPreference) -> str:
    return hashlib.sha256(json.dumps(preference.template, sort_keys=True).encode()).hexdigest()[:16]


def manifest(preference: SchedulingPreference, replicas: int) -> dict[str, Any]:
    given = preference.template.get("metadata", {})
    marks = {PREFERENCE_ANNOTATION: preference.key, DIGEST_ANNOTATION: template_digest(preference)}
    return {
        "metadata": {
            "labels": given.get("labels", {}) | {MANAGED_LABEL: "true"},
            "annotations": given.get("annotations", {}) | marks,
        },
        "spec": preference.template["spec"] | {"replicas": replicas},
    }
