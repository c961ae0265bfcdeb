"""A pod on its way through admission."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from extender.model.footprint import footprint_of
from extender.model.kinds import Kind
from extender.model.shapes import Container, PodSpec, PodStatus, Resources
from extender.state.cluster import Cluster


@dataclass
class Draft:
    cluster: Cluster
    namespace: str
    spec: PodSpec
    changes: dict[str, object] = field(default_factory=dict)  # These fields of `spec` have been set.
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def change(self, **fields: Any) -> None:
        self.spec = replace(self.spec, **fields)
        self.changes |= fields

    def in_namespace(self, kind: Kind) -> list[Any]:
        stored = sorted(self.cluster.stores[kind].items.items())
        return [each for key, each in stored if key.rpartition("/")[0] == self.namespace]

    @property
    def containers(self) -> tuple[Container, ...]:
        return (self.spec.init_containers or ()) + (self.spec.containers or ())

    def pod_totals(self) -> tuple[dict[str, int], dict[str, int]]:
        """The requests and limits without overhead. Unlike in a footprint, a missing limit adds nothing."""
        spec = replace(self.spec, overhead=None)
        of_limits = replace(
            spec,
            containers=tuple(map(_requesting_its_limits, spec.containers or ())),
            init_containers=tuple(map(_requesting_its_limits, spec.init_containers or ())),
            resources=spec.resources and Resources(requests=spec.resources.limits),
        )
        requests, limits = (dict(footprint_of(each, PodStatus()).requests) for each in (spec, of_limits))
        return requests, limits


def resources_of(container: Container) -> Resources:
    """The API server defaults a request to its limit before any plugin runs."""
    given = container.resources or Resources()
    return Resources((given.limits or {}) | (given.requests or {}), given.limits or {})


def _requesting_its_limits(container: Container) -> Container:
    return replace(container, resources=Resources(requests=resources_of(container).limits))
