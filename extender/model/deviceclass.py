"""A DeviceClass, for the extended resources that it can serve on any node."""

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
