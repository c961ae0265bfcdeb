"""A Deployment."""

from extender.model.constraints import LabelSelector
from extender.model.decoding import Shape
from extender.model.shapes import ApiObject, PodTemplate


class DeploymentSpec(Shape):
    replicas: int | None = None
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()


class Deployment(ApiObject):
    spec: DeploymentSpec = DeploymentSpec()
