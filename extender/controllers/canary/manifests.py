"""The names and manifests of the objects that a CanarySet owns."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from extender.controllers.canary.records import Member, Spec

Json = dict[str, Any]

SET_LABEL = "berth.internal/canary-set"
SET_UID_LABEL = "berth.internal/canary-set-uid"
MEMBER_LABEL = "berth.internal/canary-member"
VISIT = "berth.internal/canary-visit"
VOLUME = "berth.internal/canary-volume"
ZONE = "berth.internal/canary-zone"

_DISK = "disk"
_NOBODY = 65535
# A label may have 63 characters. The revision label adds 11 to the StatefulSet's name, and an index adds 3.
_LONGEST_STEM = 49


@dataclass(frozen=True, slots=True)
class Owner:
    namespace: str
    name: str
    uid: str

    @property
    def stem(self) -> str:
        """The set's name in a form that suits a StatefulSet: short, without dots, and still unique."""
        if len(self.name) <= _LONGEST_STEM and "." not in self.name:
            return self.name
        digest = sha256(self.name.encode()).hexdigest()[:8]
        return f"{self.name.replace('.', '-')[: _LONGEST_STEM - len(digest) - 1]}-{digest}"

    def stateful_set_name(self, index: int) -> str:
        return f"{self.stem}-{index}"

    def pod_name(self, index: int) -> str:
        return f"{self.stateful_set_name(index)}-0"

    def claim_name(self, index: int) -> str:
        return f"{_DISK}-{self.pod_name(index)}"

    def labels(self, index: int | None = None) -> dict[str, str]:
        member = {} if index is None else {MEMBER_LABEL: str(index)}
        return {SET_LABEL: self.stem, SET_UID_LABEL: self.uid, **member}

    def reference(self) -> Json:
        return {
            "apiVersion": "berth.internal/v1alpha1",
            "kind": "CanarySet",
            "name": self.name,
            "uid": self.uid,
        }


def pod_spec(spec: Spec, image: str) -> Json:
    """Returns a canary's spec without its node affinity. It meets the restricted Pod Security level."""
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": spec.node_selector,
        "tolerations": list(spec.tolerations),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "fsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "name": "canary",
                "image": image,
                "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    }


def _claim_template(owner: Owner, index: int, member: Member) -> Json:
    # The owner is set here, because a retention policy would also adopt someone else's claim of this name.
    return {
        "metadata": {
            "name": _DISK,
            "labels": owner.labels(index),
            "annotations": {VOLUME: str(member.volume)},
            "ownerReferences": [owner.reference()],
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": member.storage_class_name,
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }


def _metadata(owner: Owner, name: str, index: int | None = None) -> Json:
    return {
        "namespace": owner.namespace,
        "name": name,
        "labels": owner.labels(index),
        "ownerReferences": [{**owner.reference(), "controller": True}],
    }


def stateful_set(owner: Owner, spec: Spec, index: int, member: Member) -> Json:
    pod = pod_spec(spec, member.image)
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [member.node]}]}
    pod["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
    }
    claims = []
    if member.storage_class_name:
        claims = [_claim_template(owner, index, member)]
        pod["containers"][0]["volumeMounts"] = [{"name": _DISK, "mountPath": "/disk"}]
    annotations = {
        # A new visit number changes the template, so the pod is replaced even on the same node.
        VISIT: str(member.visit),
        VOLUME: str(member.volume),
        ZONE: member.zone,
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": _metadata(owner, owner.stateful_set_name(index), index),
        "spec": {
            "replicas": 1,
            "serviceName": owner.stem,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": owner.labels(index)},
            "template": {
                "metadata": {"labels": owner.labels(index), "annotations": annotations},
                "spec": pod,
            },
            "volumeClaimTemplates": claims,
        },
    }


def budget(owner: Owner, min_available: int) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _metadata(owner, owner.stem),
        "spec": {
            # maxUnavailable would not do, since it counts only the StatefulSets that have a pod right now.
            "minAvailable": min_available,
            "selector": {"matchLabels": owner.labels()},
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }
