"""The inputs of one decision, apart from the saved state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from extender.controllers.canary.records import Member, Reason, Spec


@dataclass(frozen=True, slots=True)
class Site:
    """A node, as this CanarySet's pod would find it."""

    name: str
    zone: str
    schedulable: bool
    selected: bool
    tolerated: bool
    has_room: bool

    @property
    def usable(self) -> bool:
        return self.schedulable and self.selected and self.tolerated


@dataclass(frozen=True, slots=True, kw_only=True)
class Owned:
    name: str
    uid: str
    deleted_at: datetime | None = None  # This is the object's deletionTimestamp.


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnedStatefulSet(Owned):
    visit: int
    volume: int
    node: str
    zone: str
    image: str
    storage_class_name: str
    # Its controller has seen the current template, so it will not make a pod from an older one.
    observed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnedPod(Owned):
    visit: int
    volume: int
    node: str
    ready: bool
    seconds_to_ready: float = 0.0
    reason: Reason = Reason.NOT_READY  # This and the message say why the pod is not Ready.
    message: str = ""
    volume_out_of_reach: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnedClaim(Owned):
    volume: int
    bound: bool


@dataclass(frozen=True, slots=True)
class MemberObjects:
    """The StatefulSet, pod and volume claim of one member."""

    stateful_set: OwnedStatefulSet | None = None
    pod: OwnedPod | None = None
    claim: OwnedClaim | None = None
    # Each is "Kind name" if an object that is not this CanarySet's has taken one of the member's names.
    workload_clash: str = ""
    claim_clash: str = ""

    def name_clash(self, storage_class_name: str) -> str:
        return self.workload_clash or (self.claim_clash if storage_class_name else "")

    def pod_of(self, member: Member) -> OwnedPod | None:
        """Returns the pod if it belongs to the member's current visit."""
        pod = self.pod
        if pod and not pod.deleted_at and (pod.visit, pod.volume) == (member.visit, member.volume):
            return pod
        return None


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    min_available: int
    allows_disruption: bool  # This is also false while the budget's status is older than its spec.


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    spec: Spec
    now: datetime
    attended_since: datetime  # The controller has reconciled this set without a break since then.
    seed: str  # The seed shuffles the order of the tour.
    sites: Mapping[str, Site]
    member_objects: Mapping[int, MemberObjects] = field(default_factory=dict)
    budget: DisruptionBudget | None = None
    budget_clash: str = ""

    def objects_of(self, index: int) -> MemberObjects:
        return self.member_objects.get(index, MemberObjects())
