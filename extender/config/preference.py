"""How replicas are to be shared out: over the clusters of a preference, or the pools of a split."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from extender.model.errors import InputError

ANY_NAME = "*"
PREFERENCE_KIND = "ReplicaSchedulingPreference"
MAX_COUNT = 2**31 - 1

_TARGET_KINDS = {
    "Deployment": "Deployment",
    "ReplicaSet": "ReplicaSet",
    "FederatedDeployment": "Deployment",
    "FederatedReplicaSet": "ReplicaSet",
}


@dataclass(frozen=True, slots=True)
class Preference:
    weight: int = 0
    min_replicas: int = 0
    max_replicas: int | None = None


@dataclass(frozen=True, slots=True)
class SchedulingPreference:
    """A ReplicaSchedulingPreference, with its defaults applied."""

    namespace: str
    name: str
    target_kind: str
    total: int
    rebalance: bool
    clusters: dict[str, Preference]
    template: dict[str, Any]

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_preferences(value: object, place: str) -> dict[str, Preference]:
    """Read a map from a name, or `*`, to weight, minReplicas and maxReplicas."""
    preferences = {}
    for name, entry in _mapping(value, place).items():
        if not isinstance(name, str):
            raise InputError(f"{place}: the name {name!r} is not text (put it in quotes)")
        preferences[name] = _read_preference(entry, f"{place}[{name!r}]")
    return preferences


def find_scheduling_preference(documents: list[Any], source: str) -> SchedulingPreference:
    """Read the one preference in a file, which may hold other manifests or be a `kubectl get` list."""
    objects = []
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else document
        objects += items if isinstance(items, list) else [document]
    if len(objects) != 1:
        objects = [item for item in objects if isinstance(item, dict) and item.get("kind") == PREFERENCE_KIND]
    if len(objects) != 1:
        raise InputError(f"{source}: expected one {PREFERENCE_KIND}, found {len(objects)}")
    return read_scheduling_preference(objects[0], source)


def read_scheduling_preference(document: object, source: str) -> SchedulingPreference:
    resource = _mapping(document, source)
    if resource.get("kind", PREFERENCE_KIND) != PREFERENCE_KIND:
        raise InputError(f"{source}: kind: expected {PREFERENCE_KIND}, got {_shown(resource['kind'])}")
    metadata = _mapping(resource.get("metadata") or {}, f"{source}: metadata")
    place = f"{source}: spec"
    spec = _fields(
        resource.get("spec"), place, ("targetKind", "totalReplicas", "rebalance", "clusters", "template")
    )
    kind = _text(spec.get("targetKind", "Deployment"), f"{place}.targetKind")
    if kind not in _TARGET_KINDS:
        raise InputError(f"{place}.targetKind: expected Deployment or ReplicaSet, got {_shown(kind)}")
    rebalance = spec.get("rebalance", False)
    if not isinstance(rebalance, bool):
        raise InputError(f"{place}.rebalance: expected true or false, got {_shown(rebalance)}")
    clusters = read_preferences(spec.get("clusters", {}), f"{place}.clusters")
    return SchedulingPreference(
        namespace=_text(metadata.get("namespace") or "default", f"{source}: metadata.namespace"),
        name=_text(metadata.get("name") or "", f"{source}: metadata.name"),
        target_kind=_TARGET_KINDS[kind],
        total=_count(spec.get("totalReplicas"), f"{place}.totalReplicas"),
        rebalance=rebalance,
        clusters=clusters or {ANY_NAME: Preference(weight=1)},
        template=_mapping(spec.get("template", {}), f"{place}.template"),
    )


def _read_preference(value: object, place: str) -> Preference:
    fields = _fields(value, place, ("weight", "minReplicas", "maxReplicas"))
    counts = {key: _count(count, f"{place}.{key}") for key, count in fields.items()}
    least, most = counts.get("minReplicas", 0), counts.get("maxReplicas")
    if most is not None and least > most:
        raise InputError(f"{place}: minReplicas {least} is above maxReplicas {most}")
    return Preference(counts.get("weight", 0), least, most)


def _fields(value: object, place: str, known: Collection[str]) -> dict[str, Any]:
    fields = _mapping(value, place)
    for key in fields:
        if key not in known:
            close = get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"expected {', '.join(known)}"
            raise InputError(f"{place}: unknown key {_shown(key)} ({hint})")
    # As in Kubernetes, a null field is an absent one.
    return {key: field for key, field in fields.items() if field is not None}


def _mapping(value: object, place: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected a mapping, got {_shown(value)}")
    return value


def _text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: expected text, got {_shown(value)}")
    return value


def _count(value: object, place: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= MAX_COUNT:
        raise InputError(f"{place}: expected a whole number from 0 to {MAX_COUNT}, got {_shown(value)}")
    return value


def _shown(value: object) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return repr(value)[:60]
