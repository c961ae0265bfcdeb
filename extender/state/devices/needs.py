"""What a pod asks of Dynamic Resource Allocation."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.model.devices import DeviceClaim, DeviceRequest, ExactRequest
from extender.model.node import Node


class Wanted(NamedTuple):
    key: str  # This is the claim's namespace/name. A claim that is yet to be made has a key with a space.
    name: str
    spec: DeviceClaim
    shared: bool = False  # The pod names it, so the pod's replicas would use the same one.


class Fault(NamedTuple):
    """Why a pod's claims can be met on no node."""

    code: str
    subject: str
    text: str


class Needs(NamedTuple):
    claims: tuple[Wanted, ...] = ()  # These are still to be allocated.
    allocated: tuple[Wanted, ...] = ()
    extended: tuple[tuple[str, str, int], ...] = ()  # Each is a resource, its class and the amount.
    faults: tuple[Fault, ...] = ()

    def on(self, node: Node, uid: str = "") -> tuple[Wanted, ...]:
        """The claims to allocate on a node. A resource that the node lists comes from its device plugin."""
        if not self.extended:
            return self.claims
        requests = tuple(
            DeviceRequest(resource, ExactRequest(device_class_name=its_class, count=amount))
            for resource, its_class, amount in self.extended
            if not node.allocatable.get(resource)
        )
        if not requests:
            return self.claims
        return *self.claims, Wanted(extended_key(uid), requests[0].name, DeviceClaim(requests))

    def requests(self) -> Iterator[ExactRequest]:
        """Every request that is still to be allocated, with each of its alternatives."""
        for claim in self.claims:
            for request in claim.spec.requests:
                yield from request.alternatives
        for _, its_class, amount in self.extended:
            yield ExactRequest(device_class_name=its_class, count=amount)


NO_NEEDS = Needs()


def extended_key(uid: str) -> str:
    return f"{uid} extended resources"
