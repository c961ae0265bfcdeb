"""The objects that come with the workloads and bear on their pods, such as quotas and autoscalers."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from extender.config.spelling import check_autoscaler, check_budget, check_devices
from extender.config.templates import group_of
from extender.model.autoscaler import HorizontalPodAutoscaler
from extender.model.decoding import encode
from extender.model.devices import ClaimTemplateSpec, DeviceClassSpec, ResourceClaimSpec
from extender.model.errors import InputError
from extender.model.kinds import ADMISSION_KINDS, SERVED, Kind
from extender.model.shapes import ApiObject
from extender.model.volumes import UNMADE

Companions = tuple[tuple[Kind, ApiObject], ...]

# Applying one of these again changes nothing that a filter reads.
FIXED_KINDS = (Kind.VOLUME_CLAIM, Kind.VOLUME, Kind.STORAGE_CLASS, Kind.RESOURCE_CLAIM)
_DEVICES = (Kind.DEVICE_CLASS, Kind.RESOURCE_CLAIM_TEMPLATE, Kind.RESOURCE_SLICE, Kind.DEVICE_TAINT_RULE)
_DEVICE_SPECS = {
    Kind.DEVICE_CLASS: DeviceClassSpec,
    Kind.RESOURCE_CLAIM: ResourceClaimSpec,
    Kind.RESOURCE_CLAIM_TEMPLATE: ClaimTemplateSpec,
}
_APPLIED = (Kind.DISRUPTION_BUDGET, Kind.AUTOSCALER)
_NAMESPACED = (
    *_APPLIED,
    Kind.SERVICE_ACCOUNT,
    Kind.LIMIT_RANGE,
    Kind.RESOURCE_QUOTA,
    Kind.VOLUME_CLAIM,
    Kind.RESOURCE_CLAIM,
    Kind.RESOURCE_CLAIM_TEMPLATE,
)
_BY_TYPE = {
    (SERVED[kind].group, kind.value): kind
    for kind in (*ADMISSION_KINDS, *FIXED_KINDS, *_DEVICES, *_APPLIED, Kind.SERVICE_ACCOUNT)
}


def read_companions(objects: Iterable[tuple[str, dict[str, Any]]], default_namespace: str) -> Companions:
    found = []
    for place, written in objects:
        is_scaled_object = (group_of(written), written["kind"]) == ("keda.sh", "ScaledObject")
        manifest = _autoscaler_of(written) if is_scaled_object else written
        if (kind := _BY_TYPE.get((group_of(manifest), manifest["kind"]))) is None:
            continue
        if kind in _APPLIED:
            check = check_autoscaler if kind is Kind.AUTOSCALER else check_budget
            check(manifest.get("spec"), f"{place}: {kind.value}: spec")
            # The API server ignores the status that is applied to it.
            manifest = manifest | {"status": {}}
        if kind in _DEVICE_SPECS and manifest.get("apiVersion") == SERVED[kind].api_version:
            check_devices(manifest.get("spec"), _DEVICE_SPECS[kind], f"{place}: {kind.value}: spec")
        try:
            read = SERVED[kind].read(encode(manifest))
        except (InputError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{place}: {kind.value}: {error}") from None
        assert isinstance(read, ApiObject)
        if isinstance(read, HorizontalPodAutoscaler):
            _check_bounds(read, place)
        # Charts often give a namespace to an object that has none, and the API server drops it.
        namespace = (read.metadata.namespace or default_namespace) if kind in _NAMESPACED else None
        is_marked = kind in (Kind.VOLUME_CLAIM, Kind.RESOURCE_CLAIM, Kind.AUTOSCALER)
        uid = UNMADE if is_marked else read.metadata.uid
        found.append((kind, replace(read, metadata=replace(read.metadata, namespace=namespace, uid=uid))))
    return tuple(found)


def _check_bounds(autoscaler: HorizontalPodAutoscaler, place: str) -> None:
    spec, place = autoscaler.spec, f"{place}: HorizontalPodAutoscaler {autoscaler.metadata.name}"
    if not (spec.scale_target_ref.kind and spec.scale_target_ref.name):
        raise InputError(f"{place}: spec.scaleTargetRef: needs a kind and a name")
    if spec.max_replicas < max(spec.min_replicas, 1):
        raise InputError(f"{place}: spec.maxReplicas: must be at least 1, and no less than minReplicas")


def _autoscaler_of(scaled_object: dict[str, Any]) -> dict[str, Any]:
    """The HorizontalPodAutoscaler that KEDA makes."""

    def part(parent: dict[str, Any], key: str) -> dict[str, Any]:
        return parent[key] if isinstance(parent.get(key), dict) else {}

    spec, metadata = part(scaled_object, "spec"), part(scaled_object, "metadata")
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": metadata | {"name": f"keda-hpa-{metadata.get('name')}"},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment"} | part(spec, "scaleTargetRef"),
            "minReplicas": spec.get("minReplicaCount") or 0,
            "maxReplicas": spec.get("maxReplicaCount") or 100,
        },
    }
