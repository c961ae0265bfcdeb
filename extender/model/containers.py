"""A pod's containers, which show what a webhook added to its template, and their images."""

from msgspec.structs import replace

from extender.model.decoding import Record
from extender.model.shapes import Container, ContainerPort, PodSpec, Resources
from extender.model.sharing import Shared


class PodImages(Record):
    """There is one name for each container or volume, so a name may be repeated."""

    containers: tuple[str, ...] = ()
    init_containers: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()


class PodContainers(Record):
    sizing: PodSpec  # This is the part of the spec that API admission sizes and counts.
    images: PodImages


_shared: Shared[PodContainers] = Shared()
_resources: Shared[Resources | None] = Shared()
_ports: Shared[tuple[ContainerPort, ...] | None] = Shared()


def containers_of(spec: PodSpec) -> PodContainers:
    sizing = PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        resources=spec.resources,
        overhead=spec.overhead,
        host_network=spec.host_network,
        priority_class_name=spec.priority_class_name,
        active_deadline_seconds=spec.active_deadline_seconds,
    )
    mounted = [each.image.reference for each in spec.volumes or () if each.image is not None]
    return _shared.get(
        (sizing, mounted), lambda: PodContainers(_with_shared_containers(sizing), _images_of(spec, mounted))
    )


def _with_shared_containers(spec: PodSpec) -> PodSpec:
    """Many workloads have the same sizes and ports."""

    def shared(containers: tuple[Container, ...] | None) -> tuple[Container, ...] | None:
        return containers and tuple(map(_with_shared_parts, containers))

    return replace(spec, containers=shared(spec.containers), init_containers=shared(spec.init_containers))


def _with_shared_parts(container: Container) -> Container:
    resources, ports = _resources.one_like(container.resources), _ports.one_like(container.ports)
    return replace(container, resources=resources, ports=ports)


def _images_of(spec: PodSpec, mounted: list[str | None]) -> PodImages:
    return PodImages(
        tuple(_tagged(each.image) for each in spec.containers or ()),
        tuple(_tagged(each.image) for each in spec.init_containers or ()),
        tuple(map(_tagged, mounted)),
    )


def _tagged(name: str | None) -> str:
    """kube-scheduler adds the default tag, but not the default registry."""
    return name if name and ":" in name.rpartition("/")[2] else f"{name or ''}:latest"
