"""A pod, reduced once to what scheduling needs."""

from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any, ClassVar

from msgspec.structs import replace

from extender.model.api_admission import ApiAdmission
from extender.model.claims import (
    NO_VOLUMES,
    DeviceCharge,
    PodClaim,
    PodVolumes,
    resource_claims_of,
    volumes_of,
)
from extender.model.constraints import Constraints, Labels, make_constraints
from extender.model.containers import PodContainers, PodImages, containers_of
from extender.model.decoding import Json, Record, decoder, encode, read_version
from extender.model.errors import InputError
from extender.model.eviction import EvictionTraits, traits_of, with_start, with_volumes
from extender.model.footprint import footprint_of, older_footprint_of
from extender.model.kept_room import KeptRoom, read_kept_room
from extender.model.membership import Membership, in_pod_group, membership_of
from extender.model.moving import HASH_LABEL, PodMove, read_move
from extender.model.planned_affinity import without_plan
from extender.model.shapes import (
    Annotations,
    Metadata,
    OwnerReference,
    PodObject,
    PodResourceClaim,
    PodSpec,
    PodStatus,
)
from extender.model.sharing import Shared
from extender_core.footprint import Footprint

_DEFAULT_SCHEDULER = "default-scheduler"
SYSTEM_CRITICAL = 2_000_000_000
BUILT_IN_PRIORITIES = {
    "system-cluster-critical": SYSTEM_CRITICAL,
    "system-node-critical": SYSTEM_CRITICAL + 1000,
}


class State(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    UNKNOWN = "Unknown"  # Its node is silent, so it may still be running.

    @property
    def finished(self) -> bool:
        return self in _FINISHED


class Health(StrEnum):
    HEALTHY = "Healthy"
    UNHEALTHY = "Unhealthy"
    UNKNOWN = "Unknown"


_FINISHED = frozenset({State.SUCCEEDED, State.FAILED})
_STATES: dict[str | None, State] = {None: State.PENDING, "": State.PENDING} | {
    each.value: each for each in State
}
_HEALTH: dict[str, Health] = {"True": Health.HEALTHY, "False": Health.UNHEALTHY}
_UNKNOWN_STATE, _UNKNOWN_HEALTH = State.UNKNOWN, Health.UNKNOWN


class _Workload(Record):
    """What the pods of one workload take from their metadata."""

    labels: Labels
    owner: OwnerReference | None
    daemon_set: str | None
    membership: Membership
    workload: str | None
    eviction: EvictionTraits


class PodExtras(Record):
    """What few pods have. The others share one of these, which makes each of them a third smaller."""

    deletion_cost: str | None = None
    berth_set_deletion_cost: bool = False
    unschedulable_since: str | None = None
    gates: tuple[str, ...] = ()
    admitted: str | None = None  # This is when its gate was lifted. A bound pod no longer has it.
    simulated: bool = False  # A simulated controller made it, so it stands only for itself.
    scheduler_message: str | None = None  # This is why its scheduler says that it has no node.
    may_preempt: bool = True
    older_footprint: Footprint | None = None  # Kubernetes before 1.37 counts this, if it differs.
    attempt_failed: bool = False  # Its last attempt ended in an error, such as a refused binding.
    maybe_resized: bool = False  # Its spec was edited after it was made, and no autoscaler sizes it.
    runs_to_completion: bool = False
    move: PodMove | None = None
    was_gated: bool = False
    kept_room: KeptRoom | None = None  # A bound pod has neither this nor the next.
    queued_since: str | None = None
    scheduler: str = _DEFAULT_SCHEDULER
    unschedulable: bool = False
    device_charges: tuple[DeviceCharge, ...] = ()  # The cluster works these out from its claims.
    admission: ApiAdmission | None = None  # Only a pod that is yet to be created has this.


_NO_EXTRAS = PodExtras()


def _part(path: str) -> Any:
    return property(attrgetter(path))


def _extra(name: str) -> Any:
    return _part(f"extras.{name}")


class Pod(Record):
    """Each field takes 1.2 MB in the largest cluster, so one that few pods use belongs in `extras`."""

    uid: str  # A pod without a UID has its namespace/name here.
    namespace: str
    name: str
    version: int | None
    created: str  # RFC 3339 times sort as text.
    labels: Labels
    owner: OwnerReference | None  # This is the owner that controls it.
    daemon_set: str | None  # The DaemonSet that controls it is named as namespace/name.
    membership: Membership
    workload: str | None  # Pods that are spread or split together have the same value.
    eviction: EvictionTraits
    containers: PodContainers
    footprint: Footprint
    constraints: Constraints  # A DaemonSet's bound pod without pod affinity keeps only its node selector.
    priority: int
    node: str | None
    nominated: str | None
    state: State
    health: Health
    terminating: bool
    started: str = ""  # This is when its kubelet took it up.
    volumes: PodVolumes = NO_VOLUMES
    resource_claims: tuple[PodResourceClaim, ...] = ()
    extras: PodExtras = _NO_EXTRAS

    deletion_cost: ClassVar[str | None] = _extra("deletion_cost")
    berth_set_deletion_cost: ClassVar[bool] = _extra("berth_set_deletion_cost")
    unschedulable_since: ClassVar[str | None] = _extra("unschedulable_since")
    gates: ClassVar[tuple[str, ...]] = _extra("gates")
    admitted: ClassVar[str | None] = _extra("admitted")
    simulated: ClassVar[bool] = _extra("simulated")
    scheduler_message: ClassVar[str | None] = _extra("scheduler_message")
    may_preempt: ClassVar[bool] = _extra("may_preempt")
    older_footprint: ClassVar[Footprint | None] = _extra("older_footprint")
    attempt_failed: ClassVar[bool] = _extra("attempt_failed")
    maybe_resized: ClassVar[bool] = _extra("maybe_resized")
    runs_to_completion: ClassVar[bool] = _extra("runs_to_completion")
    move: ClassVar[PodMove | None] = _extra("move")
    was_gated: ClassVar[bool] = _extra("was_gated")
    kept_room: ClassVar[KeptRoom | None] = _extra("kept_room")
    queued_since: ClassVar[str | None] = _extra("queued_since")
    scheduler: ClassVar[str] = _extra("scheduler")
    unschedulable: ClassVar[bool] = _extra("unschedulable")
    device_charges: ClassVar[tuple[DeviceCharge, ...]] = _extra("device_charges")
    admission: ClassVar[ApiAdmission | None] = _extra("admission")
    split: ClassVar[str | None] = _part("membership.split")
    group: ClassVar[str | None] = _part("membership.group")
    sizing: ClassVar[PodSpec] = _part("containers.sizing")
    images: ClassVar[PodImages] = _part("containers.images")

    def with_extras(self, **changes: object) -> "Pod":
        return replace(self, extras=replace(self.extras, **changes))

    def with_admission(self, admission: ApiAdmission | None) -> "Pod":
        return self if admission is self.extras.admission else self.with_extras(admission=admission)

    def without_split(self) -> "Pod":
        return replace(self, membership=replace(self.membership, split=None))

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def app_id(self) -> str:
        if self.membership.app_id:
            return self.membership.app_id
        return f"{self.owner.kind}/{self.owner.name}" if self.owner else f"Pod/{self.name}"

    @property
    def charge(self) -> Mapping[str, int]:
        """What it takes of its queue: its requests, and its devices."""
        if not self.device_charges:
            return self.footprint.requests
        total = dict(self.footprint.requests)
        for each in self.device_charges:
            for name, count in each.amounts.items() if self.node or not each.is_allocated else ():
                total[name] = total.get(name, 0) + count
        return total

    @property
    def claim_keys(self) -> list[str]:
        return [f"{self.namespace}/{self.claim_name(each)}" for each in self.volumes.claims]

    def claim_name(self, claim: PodClaim) -> str:
        """A replica's own claim follows its name. A template has its owner's name, and is the first."""
        is_template = self.owner is not None and self.owner.name == self.name
        if is_template or not claim.volume:
            return claim.name
        return f"{self.name}-{claim.volume}" if claim.ephemeral else f"{claim.volume}-{self.name}"

    @property
    def is_released(self) -> bool:
        """Whether a run has taken it from its ReplicaSet, to evict it once its replacement is ready."""
        return self.move is not None and self.move.hash is not None and HASH_LABEL not in self.labels

    @property
    def holds_room(self) -> bool:
        # A terminating pod still runs, so only a finished one gives its room back.
        return bool(self.node or self.nominated) and not self.state.finished


_decode = decoder(PodObject)
_workloads: Shared[_Workload] = Shared(attrgetter("labels"))
_constraints: Shared[Constraints] = Shared()
_NO_METADATA, _NO_SPEC, _NO_STATUS, _NO_CONSTRAINTS = Metadata(), PodSpec(), PodStatus(), Constraints()


def read_pod(raw: Json) -> Pod:
    pod = reduce_pod(_decode(raw))
    return (
        replace(pod, eviction=with_start(pod.eviction, pod.started)) if pod.eviction.opt_out_seconds else pod
    )


def read_template(template: Mapping[str, Any], namespace: str, name: str) -> Pod:
    """The pod that the API server would make of a template or a manifest."""
    try:
        raw = encode(template)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"pod {namespace}/{name}: {error}") from None
    return reduce_template(_decode(raw), namespace, name)


def reduce_template(template: PodObject, namespace: str, name: str) -> Pod:
    given = template.metadata or _NO_METADATA
    metadata = Metadata(
        name=name,
        namespace=namespace,
        # No stored pod has a UID like this, so the template is never mistaken for one.
        uid=f"template {namespace}/{name}",
        labels=given.labels,
        annotations=given.annotations,
        owner_references=given.owner_references,
    )
    return reduce_pod(PodObject(metadata, template.spec))


def reduce_pod(pod: PodObject) -> Pod:
    metadata, spec, status = pod.metadata or _NO_METADATA, pod.spec or _NO_SPEC, pod.status or _NO_STATUS
    namespace, name = intern(metadata.namespace or "default"), metadata.name or ""
    try:
        footprint = footprint_of(spec, status)
        older = older_footprint_of(spec, status) if status.init_container_statuses else footprint
    except InputError as error:
        raise InputError(f"pod {namespace[:63]}/{name[:253]}: {error}") from None
    annotations, cost, berth_cost = metadata.annotations, None, None
    if annotations is not None and annotations.deletion_cost is not None:
        # Each pod has its own cost, which would keep it from sharing the rest with its workload.
        cost, berth_cost = annotations.deletion_cost, annotations.berth_deletion_cost
        annotations = replace(annotations, deletion_cost=None, berth_deletion_cost=None)
    if admitted := annotations.admitted if annotations is not None else None:
        annotations = annotations and replace(annotations, admitted=None)
    if move := annotations.move if annotations is not None else None:
        annotations = annotations and replace(annotations, move=None)
    kept_room, queued_since = (
        (annotations.kept_room, annotations.queued_since) if annotations else (None, None)
    )
    if annotations and (kept_room or queued_since):
        annotations = replace(annotations, kept_room=None, queued_since=None)
    shared = _workloads.get(
        (namespace, metadata.labels, annotations, metadata.owner_references),
        lambda: _workload_of(namespace, metadata),
    )
    health, unschedulable, since, message, failed = _UNKNOWN_HEALTH, False, None, None, False
    for condition in status.conditions or ():
        if condition.type == "Ready":
            health = _HEALTH.get(condition.status, _UNKNOWN_HEALTH)
        elif condition.type == "PodScheduled":
            unschedulable = condition.status == "False" and condition.reason == "Unschedulable"
            failed = condition.reason == "SchedulerError"
            since = condition.last_transition_time if unschedulable else None
            message = condition.message if condition.status == "False" else None
    node, nominated, priority = spec.node_name, status.nominated_node_name, spec.priority
    pod_group = spec.scheduling_group.pod_group_name if spec.scheduling_group else None
    membership = in_pod_group(shared.membership, pod_group) if pod_group else shared.membership
    if group := _group_of(namespace, spec):
        membership = replace(membership, group=group)
    if priority is None:
        priority = BUILT_IN_PRIORITIES.get(spec.priority_class_name or "", 0)
    extras = PodExtras(
        deletion_cost=None if cost is None else str(cost),
        berth_set_deletion_cost=cost is not None and cost == berth_cost,
        unschedulable_since=since,
        gates=tuple(gate.name for gate in spec.scheduling_gates) if spec.scheduling_gates else (),
        admitted=None if node else admitted,
        scheduler_message=None if node else message,
        may_preempt=spec.preemption_policy != "Never",
        older_footprint=None if older == footprint else older,
        attempt_failed=failed and not node,
        # Lifting a gate is an edit too.
        maybe_resized=(metadata.generation or 0) > 1 + bool(admitted)
        and not (annotations and annotations.sized_by_autoscaler),
        runs_to_completion=spec.restart_policy in ("Never", "OnFailure"),
        move=read_move(move, metadata.uid) if move else None,
        was_gated=bool(admitted),
        kept_room=read_kept_room(kept_room, metadata.uid) if kept_room and not node else None,
        queued_since=None if node else queued_since,
        scheduler=intern(spec.scheduler_name or _DEFAULT_SCHEDULER),
        unschedulable=unschedulable and not node,
    )
    return Pod(
        uid=metadata.uid or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        version=read_version(metadata.resource_version),
        created=shared_time(metadata.creation_timestamp or ""),
        started=shared_time(status.start_time or ""),
        labels=shared.labels,
        owner=shared.owner,
        daemon_set=shared.daemon_set,
        membership=membership,
        workload=shared.workload,
        eviction=with_volumes(shared.eviction, spec.volumes),
        footprint=footprint,
        containers=containers_of(spec),
        constraints=_constraints_of(spec, bound_daemon=bool(node and shared.daemon_set)),
        priority=priority,
        node=intern(node) if node else None,
        nominated=nominated if nominated and not node else None,
        state=_STATES.get(status.phase, _UNKNOWN_STATE),
        health=health,
        terminating=metadata.deletion_timestamp is not None,
        volumes=volumes_of(name, spec.volumes) if spec.volumes else NO_VOLUMES,
        resource_claims=resource_claims_of(spec, status) if spec.resource_claims else (),
        extras=_NO_EXTRAS if extras == _NO_EXTRAS else extras,
    )


@lru_cache(maxsize=8192)
def shared_time(time: str) -> str:
    """A node's DaemonSet pods are made in the same second, and so is each wave of a rollout."""
    return time


def _group_of(namespace: str, spec: PodSpec) -> str | None:
    if spec.scheduling_group is not None and spec.scheduling_group.pod_group_name:
        return f"{namespace}/{spec.scheduling_group.pod_group_name}"
    if (workload := spec.workload_ref) is not None:
        return f"{namespace}/{workload.name}/{workload.pod_group}/{workload.pod_group_replica_key}"
    return None


def _workload_of(namespace: str, metadata: Metadata) -> _Workload:
    labels, annotations = metadata.labels or {}, metadata.annotations or Annotations()
    owner = next((each for each in metadata.owner_references or () if each.controller), None)
    owner = owner and replace(owner, api_version=intern(owner.api_version), kind=intern(owner.kind))
    is_daemon = owner is not None and (owner.api_version, owner.kind) == ("apps/v1", "DaemonSet")
    membership = membership_of(labels, annotations)
    if is_daemon:
        workload = None
    elif owner is not None:
        workload = f"{namespace}/{owner.kind}/{owner.name}/{owner.uid}"
    else:
        workload = membership.split and f"{namespace}/{membership.app_id}/{membership.split}"
    daemon_set = f"{namespace}/{owner.name}" if owner and is_daemon else None
    return _Workload(labels, owner, daemon_set, membership, workload, traits_of(annotations, owner))


def _constraints_of(spec: PodSpec, *, bound_daemon: bool) -> Constraints:
    # A DaemonSet pins each pod to its node by affinity, which no longer matters once the pod is bound.
    if bound_daemon and not (
        spec.affinity and (spec.affinity.pod_anti_affinity or spec.affinity.pod_affinity)
    ):
        if not (selector := spec.node_selector):
            return _NO_CONSTRAINTS
        return _constraints.get(selector, lambda: Constraints(node_selector=tuple(selector.items())))
    affinity = without_plan(spec.affinity, bound=bool(spec.node_name))
    inputs = spec.node_selector, affinity, spec.tolerations, spec.topology_spread_constraints
    return _constraints.get(inputs, lambda: make_constraints(*inputs))
