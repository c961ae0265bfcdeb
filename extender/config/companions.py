"""The objects that admission reads, where they come in the same files as the workloads."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.model.kinds import SERVED, Kind
from extender.model.shapes import ApiObject

Companions = tuple[tuple[Kind, ApiObject], ...]

_NAMESPACED = (Kind.LIMIT_RANGE, Kind.RESOURCE_QUOTA)
ADMISSION_KINDS = (Kind.NAMESPACE, *_NAMESPACED, Kind.PRIORITY_CLASS, Kind.RUNTIME_CLASS)
_BY_TYPE = {(SERVED[kind].api_version, kind.value): kind for kind in ADMISSION_KINDS}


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
        found.append((kind, replace(read, metadata=replace(read.metadata, namespace=namespace))))
    return tuple(found)
