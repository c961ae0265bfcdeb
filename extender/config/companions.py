"""The objects that admission and the volume filters read, where they come with the workloads."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.model.kinds import ADMISSION_KINDS, SERVED, Kind
from extender.model.shapes import ApiObject
from extender.model.volumes import UNMADE

Companions = tuple[tuple[Kind, ApiObject], ...]

# Applying one of these again changes nothing that a filter reads.
FIXED_KINDS = (Kind.VOLUME_CLAIM, Kind.VOLUME, Kind.STORAGE_CLASS, Kind.RESOURCE_CLAIM)
_NAMESPACED = (Kind.LIMIT_RANGE, Kind.RESOURCE_QUOTA, Kind.VOLUME_CLAIM, Kind.RESOURCE_CLAIM)
_BY_TYPE = {(SERVED[kind].api_version, kind.value): kind for kind in (*ADMISSION_KINDS, *FIXED_KINDS)}


def read_companions(objects: Iterable[tuple[str, dict[str, Any]]], default_namespace: str) -> Companions:
    found = []
    for place, manifest in objects:
        if (kind := _BY_TYPE.get((str(manifest.get("apiVersion")), manifest["kind"]))) is None:
            continue
        try:
            read = SERVED[kind].read(encode(manifest))
        except (InputError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{place}: {kind.value}: {error}") from None
        assert isinstance(read, ApiObject)
        # Charts often give a namespace to an object that has none, and the API server drops it.
        namespace = (read.metadata.namespace or default_namespace) if kind in _NAMESPACED else None
        uid = UNMADE if kind is Kind.VOLUME_CLAIM else read.metadata.uid
        found.append((kind, replace(read, metadata=replace(read.metadata, namespace=namespace, uid=uid))))
    return tuple(found)
