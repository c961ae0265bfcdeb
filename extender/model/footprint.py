"""A pod's requests, limits and host ports, as kube-scheduler works them out.

Where its versions differ about a resize that is in progress, the largest answer counts.

The API server's defaults are applied on the way. They change nothing in a stored pod, and
make a template read as the pod that it would become. Sums are in thousandths, rounded last.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import TypeVar

from msgspec.structs import replace

from extender.model.errors import InputError
from extender.model.nonzero_requests import NONZERO_REQUESTS, corrections
from extender.model.resources import from_milli, is_tracked, to_milli
from extender.model.shapes import Container, ContainerStatus, PodSpec, PodStatus, ResourceList, Resources
from extender.model.sharing import Shared
from extender_core.footprint import Footprint
from extender_core.ports import HostPort

MAX_RESOURCES = 256
MAX_QUANTITIES = 10_000  # This counts all of a pod's containers and their statuses.

_Milli = dict[str, int]
_Statuses = dict[str | None, ContainerStatus]  # by the container's name
_Value = TypeVar("_Value")
_NO_RESOURCES, _NO_STATUS = Resources(), PodStatus()
_footprints: Shared[Footprint] = Shared()


def footprint_of(spec: PodSpec, status: PodStatus) -> Footprint:
    # Only a pod that is on a node can be in the middle of a resize.
    status = status if spec.node_name else _NO_STATUS
    statuses = (status.container_statuses or ()) + (status.init_container_statuses or ())
    infeasible = bool(statuses) and _resize_is_infeasible(status)
    resized = {each.name: each for each in statuses if each.resources is not None}
    # From 1.36, the status of a pod with pod-level resources counts too.
    actual = ContainerStatus(None, status.resources, status.allocated_resources) if spec.resources else None
    sizes = _sizes(spec.containers, resized), _sizes(spec.init_containers, resized)
    key = sizes, spec.overhead, spec.resources, spec.host_network, infeasible, actual
    return _footprints.get(key, lambda: _work_out(spec, resized, infeasible, actual))


def _sizes(containers: tuple[Container, ...] | None, resized: _Statuses) -> list[object]:
    """Names and images are left out, so that all workloads of one size share a footprint."""
    return [
        (
            each.resources,
            each.ports,
            each.restart_policy,
            (status := resized.get(each.name)) and (status.resources, status.allocated_resources),
        )
        for each in containers or ()
    ]


def older_footprint_of(spec: PodSpec, status: PodStatus) -> Footprint:
    """Before 1.37, kube-scheduler ignores the status of an init container that is not a sidecar."""
    sidecars = {each.name for each in spec.init_containers or () if _is_sidecar(each)}
    kept = tuple(each for each in status.init_container_statuses or () if each.name in sidecars)
    return footprint_of(spec, replace(status, init_container_statuses=kept))


def _resize_is_infeasible(status: PodStatus) -> bool:
    for condition in status.conditions or ():
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return False


def _work_out(
    spec: PodSpec, resized: _Statuses, infeasible: bool, pod_status: ContainerStatus | None
) -> Footprint:
    containers = (spec.init_containers or ()) + (spec.containers or ())
    if sum(_count_quantities(each, resized.get(each.name)) for each in containers) > MAX_QUANTITIES:
        raise InputError(f"its containers have more than {MAX_QUANTITIES} requests and limits")

    def requests_of(container: Container, keeps_running: bool) -> _Milli:
        asked = container.resources or _NO_RESOURCES
        requests = _read(asked.limits) | _read(asked.requests)
        status = resized.get(container.name)
        if status is None or status.resources is None:
            return requests
        actual = _read(status.resources.requests), _read(status.allocated_resources)
        return _largest(*actual) if infeasible and keeps_running else _largest(requests, *actual)

    def limits_of(container: Container, keeps_running: bool) -> _Milli:
        limits = _read((container.resources or _NO_RESOURCES).limits)
        status = resized.get(container.name) if keeps_running else None
        if status is not None and status.resources is not None:
            limits = _largest({} if infeasible else limits, _read(status.resources.limits))
        # A container without a limit counts its request.
        return _largest(limits, requests_of(container, keeps_running))

    requests, limits = _peak(spec, requests_of), _peak(spec, limits_of)
    padded = _peak(
        spec, lambda container, keeps_running: NONZERO_REQUESTS | requests_of(container, keeps_running)
    )
    pod_requests: _Milli = {}
    if spec.resources is not None:
        pod_limits = _pod_level(spec.resources.limits)
        defaults = {
            name: limit for name, limit in pod_limits.items() if name not in requests or _is_huge(name)
        }
        pod_requests = defaults | _pod_level(spec.resources.requests)
        requests |= pod_requests
        if pod_status is not None:
            actual = (pod_status.resources or _NO_RESOURCES).requests, pod_status.allocated_resources
            requests = _largest(requests, *map(_pod_level, actual))
        limits = _largest(limits | pod_limits, requests)
    overhead = _read(spec.overhead)
    return Footprint(
        _amounts(_total(requests, overhead)) | {"pods": 1},
        _amounts(_total(limits, overhead)),
        tuple(dict.fromkeys(_host_ports(spec))),
        corrections(requests, overhead, pod_requests, padded, _phases(spec, requests_of)),
    )


def _count_quantities(container: Container, status: ContainerStatus | None) -> int:
    asked, actual = container.resources or _NO_RESOURCES, (status and status.resources) or _NO_RESOURCES
    allocated = status.allocated_resources if status else None
    return sum(
        len(each or ()) for each in (asked.requests, asked.limits, actual.requests, actual.limits, allocated)
    )


def _peak(spec: PodSpec, load_of: Callable[[Container, bool], _Milli]) -> _Milli:
    """The larger of the steady load, and each init container beside the sidecars before it."""
    sidecars: _Milli = {}
    peak: _Milli = {}
    for container in spec.init_containers or ():
        if _is_sidecar(container):
            sidecars = _total(sidecars, load_of(container, True))
        else:
            peak = _largest(peak, _total(sidecars, load_of(container, False)))
    return _largest(peak, _total(sidecars, *(load_of(each, True) for each in spec.containers or ())))


def _phases(spec: PodSpec, load_of: Callable[[Container, bool], _Milli]) -> list[list[_Milli]]:
    """Each init container beside the sidecars before it, and then the other containers without any."""
    sidecars: _Milli = {}
    phases = []
    for container in spec.init_containers or ():
        load = _total(sidecars, load_of(container, False))
        sidecars = load if _is_sidecar(container) else sidecars
        phases.append([load])
    return [*phases, [load_of(each, True) for each in spec.containers or ()]]


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    for container in (*filter(_is_sidecar, spec.init_containers or ()), *(spec.containers or ())):
        for port in container.ports or ():
            number = port.host_port or (port.container_port if spec.host_network else None) or 0
            if number > 65535:
                raise InputError(f"host port {number} is over 65535")
            if number > 0:
                yield HostPort(port.host_ip or "", number, port.protocol or "")


def _is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def _is_huge(name: str) -> bool:
    return name.startswith("hugepages-")


def _pod_level(resources: ResourceList) -> _Milli:
    return {
        name: milli for name, milli in _read(resources).items() if name in ("cpu", "memory") or _is_huge(name)
    }


def _read(resources: ResourceList) -> _Milli:
    return {name: to_milli(name, quantity) for name, quantity in _bounded(resources or {}).items()}


def _bounded(resources: dict[str, _Value]) -> dict[str, _Value]:
    if len(resources) > MAX_RESOURCES:
        raise InputError(f"asks for more than {MAX_RESOURCES} kinds of resource")
    return resources


def _combined(combine: Callable[[int, int], int], *loads: _Milli) -> _Milli:
    result: _Milli = {}
    for load in loads:
        for name, milli in load.items():
            result[name] = combine(result.get(name, 0), milli)
    return _bounded(result)


_total, _largest = partial(_combined, add), partial(_combined, max)


def _amounts(load: _Milli) -> dict[str, int]:
    return {name: from_milli(name, load[name]) for name in sorted(load) if is_tracked(name)}
