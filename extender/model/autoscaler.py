"""A HorizontalPodAutoscaler."""

from extender.model.decoding import Shape
from extender.model.shapes import ApiObject


class ScaleTarget(Shape):
    kind: str = ""
    name: str = ""


class AutoscalerSpec(Shape):
    scale_target_ref: ScaleTarget = ScaleTarget()
    min_replicas: int = 1
    max_replicas: int = 0


class HorizontalPodAutoscaler(ApiObject):
    spec: AutoscalerSpec = AutoscalerSpec()
