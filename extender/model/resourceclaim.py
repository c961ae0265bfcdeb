"""A ResourceClaim, for whether it has its devices and which nodes can reach them."""

from extender.model.constraints import NodeSelector
from extender.model.decoding import Shape
from extender.model.shapes import ApiObject


class Allocation(Shape):
    node_selector: NodeSelector | None = None


class ResourceClaimStatus(Shape):
    allocation: Allocation | None = None


class ResourceClaim(ApiObject):
    status: ResourceClaimStatus = ResourceClaimStatus()
