"""The objects whose selectors say which pods belong together: Services, and the controllers of replicas."""

from extender.model.constraints import LabelSelector
from extender.model.decoding import Shape
from extender.model.pod import Pod
from extender.model.shapes import ApiObject, ClaimTemplate, PodTemplate

_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


def applied_as(pod: Pod) -> tuple[str, str]:
    """The kind and the name of what a user applied to get this pod, as far as the pod itself shows."""
    if pod.owner is None or pod.eviction.static:
        return "Pod", pod.name
    if pod.owner.kind == "ReplicaSet":
        # A controller names each ReplicaSet after itself and the template's hash.
        for label, kind in _HASH_LABELS.items():
            if label in pod.labels and pod.owner.name.endswith(suffix := f"-{pod.labels[label]}"):
                return kind, pod.owner.name.removesuffix(suffix)
    return pod.owner.kind, pod.owner.name


class ServiceSpec(Shape):
    selector: dict[str, str] | None = None


class Service(ApiObject):
    spec: ServiceSpec = ServiceSpec()


class TemplateSpec(Shape):
    node_name: str | None = None


class Template(Shape):
    spec: TemplateSpec = TemplateSpec()


class ReplicationControllerSpec(Shape):
    template: Template = Template()
    selector: dict[str, str] | None = None


class ReplicationController(ApiObject):
    spec: ReplicationControllerSpec = ReplicationControllerSpec()


class ReplicaSetSpec(Shape):
    template: Template = Template()
    selector: LabelSelector | None = None


class ReplicaSet(ApiObject):
    spec: ReplicaSetSpec = ReplicaSetSpec()


class StatefulSetSpec(Shape):
    template: PodTemplate = PodTemplate()  # A set that has no pods is explained by this.
    selector: LabelSelector | None = None
    volume_claim_templates: tuple[ClaimTemplate, ...] | None = None


class StatefulSet(ApiObject):
    spec: StatefulSetSpec = StatefulSetSpec()
