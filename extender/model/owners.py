"""The objects whose selectors say which pods belong together: Services, and the controllers of replicas."""

from extender.model.constraints import LabelSelector
from extender.model.decoding import Shape
from extender.model.shapes import ApiObject


class ServiceSpec(Shape):
    selector: dict[str, str] | None = None


class Service(ApiObject):
    spec: ServiceSpec = ServiceSpec()


class ReplicationControllerSpec(Shape):
    selector: dict[str, str] | None = None


class ReplicationController(ApiObject):
    spec: ReplicationControllerSpec = ReplicationControllerSpec()


class ReplicaSetSpec(Shape):
    selector: LabelSelector | None = None


class ReplicaSet(ApiObject):
    spec: ReplicaSetSpec = ReplicaSetSpec()


class StatefulSetSpec(Shape):
    selector: LabelSelector | None = None


class StatefulSet(ApiObject):
    spec: StatefulSetSpec = StatefulSetSpec()
