"""The objects of Dynamic Resource Allocation."""

from extender.model.constraints import NodeSelector
from extender.model.decoding import Shape
from extender.model.shapes import ApiObject


class DeviceClassSpec(Shape):
    extended_resource_name: str | None = None


class DeviceClass(ApiObject):
    spec: DeviceClassSpec | None = None

    @property
    def resources(self) -> frozenset[str]:
        named = self.spec.extended_resource_name if self.spec else None
        return frozenset(filter(None, (f"deviceclass.resource.kubernetes.io/{self.key}", named)))


class Allocation(Shape):
    node_selector: NodeSelector | None = None


class ResourceClaimStatus(Shape):
    allocation: Allocation | None = None


class ResourceClaim(ApiObject):
    status: ResourceClaimStatus = ResourceClaimStatus()
