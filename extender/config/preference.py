"""How replicas are to be shared out: over the clusters of a preference, or the pools of a split."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from extender.config.documents import whole
from extender.config.validation import Section, WrittenMetadata, validate
from extender.model.errors import InputError

ANY_NAME = "*"
PREFERENCE_KIND = "ReplicaSchedulingPreference"

_Count = Annotated[int, Field(ge=0, le=2**31 - 1), BeforeValidator(whole)]
# KubeFed's names for the two kinds start with "Federated".
_WithoutFederated = BeforeValidator(lambda kind: str(kind).removeprefix("Federated"))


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


class _Entry(Section):
    weight: _Count = 0
    min_replicas: _Count = 0
    max_replicas: _Count | None = None


def _read_entry(value: object) -> Preference:
    entry = _Entry.model_validate(value)
    if entry.max_replicas is not None and entry.min_replicas > entry.max_replicas:
        raise ValueError(f"minReplicas {entry.min_replicas} is above maxReplicas {entry.max_replicas}")
    return Preference(entry.weight, entry.min_replicas, entry.max_replicas)


Preferences = dict[str, Annotated[Preference, PlainValidator(_read_entry)]]


class _Spec(Section):
    target_kind: Annotated[Literal["Deployment", "ReplicaSet"], _WithoutFederated] = "Deployment"
    total_replicas: _Count
    rebalance: bool = False
    clusters: Preferences = {}
    template: dict[str, Any] = {}


class _Resource(Section, extra="ignore"):
    kind: Literal["ReplicaSchedulingPreference"] = "ReplicaSchedulingPreference"
    metadata: WrittenMetadata = WrittenMetadata()
    spec: _Spec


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
    resource = validate(_Resource, document, source)
    namespace, name, spec = resource.metadata.namespace or "default", resource.metadata.name, resource.spec
    clusters = spec.clusters or {ANY_NAME: Preference(weight=1)}
    return SchedulingPreference(
        namespace, name, spec.target_kind, spec.total_replicas, spec.rebalance, clusters, spec.template
    )
