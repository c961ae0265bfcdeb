"""What one decision is made from, besides the saved state."""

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
    # When its deletion is, or was, due.
    deleted_at: datetime | None = None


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
    # Why it is not Ready.
    reason: Reason = Reason.NOT_READY
    message: str = ""
    volume_out_of_reach: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnedClaim(Owned):
    volume: int
    bound: bool


@dataclass(frozen=True, slots=True)
class Holdings:
    """The objects that bear one member's names."""

    stateful_set: OwnedStatefulSet | None = None
    pod: OwnedPod | None = None
    claim: OwnedClaim | None = None
    # "Kind name" of an object that has one of those names and is not this CanarySet's.
    strange_workload: str = ""
    strange_claim: str = ""

    def stranger(self, storage_class_name: str) -> str:
        return self.strange_workload or (self.strange_claim if storage_class_name else "")

    def pod_of(self, member: Member) -> OwnedPod | None:
        """The pod, if it is the one of the member's present visit."""
        pod = self.pod
        if pod and not pod.deleted_at and (pod.visit, pod.volume) == (member.visit, member.volume):
            return pod
        return None


@dataclass(frozen=True, slots=True)
class Budget:
    min_available: int
    # False too while its status is older than its spec.
    allows_disruption: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    spec: Spec
    now: datetime
    # Since when the controller has looked after this set without a break.
    attended_since: datetime
    # Shuffles the order of the tour.
    seed: str
    sites: Mapping[str, Site]
    holdings: Mapping[int, Holdings] = field(default_factory=dict)
    budget: Budget | None = None
    strange_budget: str = ""

    def held_by(self, index: int) -> Holdings:
        return self.holdings.get(index, Holdings())
