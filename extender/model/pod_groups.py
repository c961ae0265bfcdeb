"""The PodGroups of coscheduling, Volcano and Kubernetes, each of which states a gang's size."""

from extender.model.decoding import Shape
from extender.model.shapes import ApiObject


class GangPolicy(Shape):
    min_count: int = 1


class SchedulingPolicy(Shape):
    gang: GangPolicy | None = None


class PodGroupSpec(Shape):
    min_member: int | None = None
    scheduling_policy: SchedulingPolicy | None = None  # Only Kubernetes' own kind has this.


class PodGroup(ApiObject):
    spec: PodGroupSpec = PodGroupSpec()

    @property
    def size(self) -> int | None:
        """None if its pods need not start together."""
        policy = self.spec.scheduling_policy
        return (policy.gang.min_count if policy and policy.gang else self.spec.min_member) or None
