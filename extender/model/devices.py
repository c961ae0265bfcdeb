"""The objects of Dynamic Resource Allocation, without drivers' configuration, which may hold secrets."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, field

from extender.model.constraints import NodeSelector, Opaque, Taint, Toleration
from extender.model.decoding import Json, Shape, decoder
from extender.model.resources import Quantity, to_milli
from extender.model.shapes import ApiObject

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"

DeviceId = tuple[str, str, str]  # driver, pool and name


class CelSelector(Shape):
    expression: str = ""


class DeviceSelector(Shape):
    cel: CelSelector = CelSelector()


class DeviceClassSpec(Shape):
    extended_resource_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceClass(ApiObject):
    spec: DeviceClassSpec = DeviceClassSpec()


class Attribute(Shape):
    """A list is none of these."""

    string: str | None = None
    version: str | None = None
    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")


class ValidRange(Shape):
    min: Quantity = None
    max: Quantity = None
    step: Quantity = None


class RequestPolicy(Shape):
    default: Quantity = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Shape):
    value: Quantity = None
    request_policy: RequestPolicy | None = None


class Counter(Shape):
    value: Quantity = None


class CounterSet(Shape):
    name: str = ""
    counters: dict[str, Counter] | None = None


class CounterConsumption(Shape):
    counter_set: str = ""
    counters: dict[str, Counter] | None = None
    compatibility_groups: tuple[str, ...] = ()


class Reach(Shape):
    """The nodes that can use a slice, or one device."""

    node_name: str | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None


class DeviceSpec(Reach):
    name: str = ""
    attributes: dict[str, Attribute] | None = None
    capacity: dict[str, Capacity] | None = None
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool | None = None
    binds_to_node: bool | None = None
    binding_conditions: tuple[str, ...] = ()
    node_allocatable_resource_mappings: Opaque | None = None
    node_allocatable_resources: Opaque | None = None


class ResourcePool(Shape):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Reach):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    per_device_node_selection: bool | None = None
    devices: tuple[DeviceSpec, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(ApiObject):
    spec: SliceSpec = SliceSpec()


class TaintSelector(Shape):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None

    def matches(self, device: DeviceId) -> bool:
        wanted = self.driver, self.pool, self.device
        return all(each in (None, actual) for each, actual in zip(wanted, device, strict=True))


class TaintRuleSpec(Shape):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(ApiObject):
    spec: TaintRuleSpec = TaintRuleSpec()


class CapacityRequests(Shape):
    requests: dict[str, Quantity] | None = None


class ExactRequest(Shape):
    """A request's `exactly`, or one of its alternatives. Only the latter has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool | None = None
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: tuple[Opaque, ...] = ()

    @property
    def wants_all(self) -> bool:
        return self.allocation_mode == "All"


class DeviceRequest(Shape):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[ExactRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class DeviceConstraint(Shape):
    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None

    @property
    def attribute(self) -> str:
        return self.match_attribute or self.distinct_attribute or ""

    def covers(self, request: DeviceRequest, alternative: ExactRequest) -> bool:
        names = self.requests
        return not names or request.name in names or f"{request.name}/{alternative.name}" in names


class DeviceClaim(Shape):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()


class ResourceClaimSpec(Shape):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Shape):
    request: str = ""  # An alternative is named as request/alternative.
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    consumed_capacity: dict[str, Quantity] | None = None

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class AllocatedDevices(Shape):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Shape):
    node_selector: NodeSelector | None = None
    devices: AllocatedDevices = AllocatedDevices()


class Consumer(Shape):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Shape):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(ApiObject):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ClaimTemplateSpec(Shape):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(ApiObject):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


_decode_slice, _decode_claim = decoder(ResourceSlice), decoder(ResourceClaim)
_decode_template = decoder(ResourceClaimTemplate)


def read_slice(raw: Json) -> ResourceSlice:
    piece = _decode_slice(raw)
    consumed = (each for device in piece.spec.devices for each in device.consumes_counters)
    for counters in (
        *(each.counters for each in piece.spec.shared_counters),
        *(each.counters for each in consumed),
    ):
        _check((name, each.value) for name, each in (counters or {}).items())
    for device in piece.spec.devices:
        for name, capacity in (device.capacity or {}).items():
            policy = capacity.request_policy or RequestPolicy()
            valid = policy.valid_range or ValidRange()
            amounts = capacity.value, policy.default, *policy.valid_values, valid.min, valid.max, valid.step
            _check((name, each) for each in amounts)
    return piece


def read_claim(raw: Json) -> ResourceClaim:
    claim = _decode_claim(raw)
    _check_requests(claim.spec.devices)
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        _check((result.consumed_capacity or {}).items())
    return claim


def read_claim_template(raw: Json) -> ResourceClaimTemplate:
    template = _decode_template(raw)
    _check_requests(template.spec.spec.devices)
    return template


def _check_requests(claim: DeviceClaim) -> None:
    for each in (each for request in claim.requests for each in request.alternatives):
        _check(((each.capacity and each.capacity.requests) or {}).items())


def _check(quantities: Iterable[tuple[str, Quantity]]) -> None:
    for name, quantity in quantities:
        if quantity is not None:
            to_milli(name, quantity)
