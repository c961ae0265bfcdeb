"""LimitRanger fills in missing requests and limits, and refuses those that are out of range."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.model.api_admission import LimitRangeItem
from extender.model.footprint import footprint_of
from extender.model.kinds import Kind
from extender.model.resources import Amounts, Quantity, to_amounts, to_milli
from extender.model.shapes import Container, PodSpec, PodStatus, Resources
from extender.model.units import show_amount
from extender.workloads.api_admission.draft import Draft, resources_of


def apply_limit_ranges(draft: Draft) -> None:
    ranges = [(each.metadata.name, each.spec.limits or ()) for each in draft.in_namespace(Kind.LIMIT_RANGE)]
    for name, items in ranges:
        before = draft.spec
        _fill(draft, name, [item for item in items if item.type == "Container"])
        if draft.spec is not before:
            draft.refusals += [
                f"with LimitRange {name}'s defaults, {each}" for each in _over_pod_level(draft, before)
            ]
    for name, items in ranges:
        for item in items:
            for subject, requests, limits in _subjects(draft, item.type):
                faults = _out_of_range(item, requests, limits)
                draft.refusals += [
                    f"LimitRange {name} {demand}, but {subject} {has}" for demand, has in faults
                ]


def _fill(draft: Draft, name: str, items: list[LimitRangeItem]) -> None:
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    for item in items:
        # A stored LimitRange has these defaults already, but one in a manifest does not.
        default = (item.max or {}) | (item.default or {})
        limits |= default
        requests |= (item.min or {}) | default | (item.default_request or {})
    filled: dict[str, None] = {}

    def with_defaults(container: Container) -> Container:
        own = resources_of(container)
        own_requests, own_limits = own.requests or {}, own.limits or {}
        filled.update(
            (f"a request of {requests[key]} {key}", None) for key in requests if key not in own_requests
        )
        filled.update((f"a limit of {limits[key]} {key}", None) for key in limits if key not in own_limits)
        for key, request in (requests | own_requests).items():
            if (
                key in limits
                and key not in own_limits
                and to_milli(key, request) > to_milli(key, limits[key])
            ):
                draft.refusals.append(
                    f"container {container.name} requests {request} {key}, which is over "
                    f"the limit of {limits[key]} that LimitRange {name} gives it"
                )
        return replace(container, resources=Resources(requests | own_requests, limits | own_limits))

    init_containers = tuple(map(with_defaults, draft.spec.init_containers or ()))
    containers = tuple(map(with_defaults, draft.spec.containers or ()))
    if filled:
        draft.change(init_containers=init_containers, containers=containers)
        draft.notes.append(f"LimitRange {name} fills in {', '.join(filled)}.")


def _over_pod_level(draft: Draft, before: PodSpec) -> Iterator[str]:
    """The pod is validated after its containers get their defaults, but its own were set before."""
    if draft.spec.resources is None:
        return
    limits = to_amounts(draft.spec.resources.limits)
    named = limits.keys() | (draft.spec.resources.requests or {}).keys()
    containers_only = footprint_of(replace(before, resources=None, overhead=None), PodStatus()).requests
    own = footprint_of(replace(before, overhead=None), PodStatus()).requests
    needed = footprint_of(replace(draft.spec, resources=None, overhead=None), PodStatus()).requests
    # A pod with limits of its own also requests whatever its containers did.
    for key in sorted(named | (containers_only.keys() & {"cpu", "memory"} if limits else set())):
        if needed.get(key, 0) > own.get(key, 0):
            more, less = show_amount(key, needed[key]), show_amount(key, own.get(key, 0))
            yield f"its containers request {more} {key}, which is over the pod's own request of {less}"
    for container in draft.spec.containers or ():
        for key, limit in to_amounts(resources_of(container).limits).items():
            if limit > limits.get(key, limit):
                more, less = show_amount(key, limit), show_amount(key, limits[key])
                yield f"container {container.name} has a limit of {more} {key}, over the pod's {less}"


def _subjects(draft: Draft, limit_type: str) -> Iterator[tuple[str, Amounts, Amounts]]:
    if limit_type == "Pod":
        yield "the pod", *draft.pod_totals()
    elif limit_type == "Container":
        for container in draft.containers:
            own = resources_of(container)
            yield f"container {container.name}", to_amounts(own.requests), to_amounts(own.limits)


def _out_of_range(item: LimitRangeItem, requests: Amounts, limits: Amounts) -> Iterator[tuple[str, str]]:
    def has(key: str) -> str:
        request, limit = (show_amount(key, each[key]) if key in each else None for each in (requests, limits))
        return (
            f"has {f'a request of {request}' if request else 'no request'} "
            f"and {f'a limit of {limit}' if limit else 'no limit'}"
        )

    for key, least in to_amounts(item.min).items():
        if key not in requests or min(requests[key], limits.get(key, least)) < least:
            yield f"wants at least {show_amount(key, least)} {key}", has(key)
    for key, most in to_amounts(item.max).items():
        if key not in limits or max(limits[key], requests.get(key, 0)) > most:
            yield f"wants a limit of at most {show_amount(key, most)} {key}", has(key)
    for key, ratio in (item.max_limit_request_ratio or {}).items():
        request, limit = requests.get(key), limits.get(key)
        if not request or not limit or limit * 1000 > request * to_milli(key, ratio):
            yield f"wants a {key} limit of at most {ratio} times the request", has(key)
