"""A pod's containers, which show what a webhook added to its template, and their images."""

from functools import lru_cache

from extender.model.decoding import Record, Shared
from extender.model.shapes import NodeImage, PodSpec

NO_SIZING = PodSpec()
_shared: Shared[PodSpec] = Shared()


def sizing_of(spec: PodSpec) -> PodSpec:
    """The part of the spec that API admission sizes and counts. It shows what a webhook added, too."""
    sizing = PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        resources=spec.resources,
        overhead=spec.overhead,
        host_network=spec.host_network,
        priority_class_name=spec.priority_class_name,
        active_deadline_seconds=spec.active_deadline_seconds,
    )
    return _shared.get(sizing, lambda: sizing)


class PodImages(Record):
    """There is one name for each container or volume, so a name may be repeated."""

    containers: tuple[str, ...] = ()
    init_containers: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()


def images_of(spec: PodSpec) -> PodImages:
    return _images(
        tuple([each.image for each in spec.containers or ()]),
        tuple([each.image for each in spec.init_containers or ()]),
        tuple([each.image.reference for each in spec.volumes or () if each.image is not None]),
    )


@lru_cache(maxsize=16384)
def _images(*groups: tuple[str | None, ...]) -> PodImages:
    return PodImages(*(tuple(_tagged(name or "") for name in names) for names in groups))


def _tagged(name: str) -> str:
    """kube-scheduler adds the default tag, but not the default registry."""
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


@lru_cache(maxsize=32768)
def shared_image(image: NodeImage) -> NodeImage:
    """Returns an equal image that was seen before, since most nodes list the same ones."""
    return image
