"""A pod's containers, which show what a webhook added to its template."""

from extender.model.decoding import Record, Shared
from extender.model.shapes import Container, PodSpec


class PodContainers(Record):
    main: tuple[Container, ...] = ()
    init: tuple[Container, ...] = ()


NO_CONTAINERS = PodContainers()
_shared: Shared[PodContainers] = Shared()


def containers_of(spec: PodSpec) -> PodContainers:
    both = spec.containers or (), spec.init_containers or ()
    return _shared.get(both, lambda: PodContainers(*both))
