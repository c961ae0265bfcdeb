"""The workloads that make pods from a template, and the Services that select pods."""

import re
from collections.abc import Callable
from sys import intern
from typing import TypeVar

from msgspec.structs import replace

from extender.model.constraints import LabelSelector
from extender.model.decoding import Json, Shape, decoder
from extender.model.pod_security import Security
from extender.model.shapes import (
    Annotations,
    ApiObject,
    ClaimTemplate,
    Condition,
    Metadata,
    PodTemplate,
    UpdateStrategy,
)
from extender.model.sharing import Shared
from extender.model.template_digest import running_digest


class ServiceSpec(Shape):
    selector: dict[str, str] | None = None


class Service(ApiObject):
    spec: ServiceSpec = ServiceSpec()


class ControllerStatus(Shape):
    observed_generation: int | None = None
    replicas: int | None = None
    conditions: tuple[Condition, ...] | None = None


class ControllerSpec(Shape):
    replicas: int | None = None  # The API server always sets this, but an older snapshot lacks it.
    template: PodTemplate = PodTemplate()


class ReplicationControllerSpec(ControllerSpec):
    selector: dict[str, str] | None = None


class PodOwner(ApiObject, kw_only=True):
    security: Security | None = None  # This is its template's, where that was read whole.


class ReplicationController(PodOwner):
    spec: ReplicationControllerSpec = ReplicationControllerSpec()
    status: ControllerStatus = ControllerStatus()


class ReplicaSetSpec(ControllerSpec):
    selector: LabelSelector | None = None


class ReplicaSet(PodOwner):
    spec: ReplicaSetSpec = ReplicaSetSpec()
    status: ControllerStatus = ControllerStatus()

    @property
    def is_idle(self) -> bool:
        return self.spec.replicas == 0

    def for_scheduling(self) -> "ReplicaSet":
        """Just what spreads its pods, and what says how many of them it wants."""
        metadata = replace(self.metadata, creation_timestamp=None, annotations=None, owner_references=None)
        return ReplicaSet(metadata, ReplicaSetSpec(self.spec.replicas, selector=self.spec.selector))


class DeploymentSpec(ReplicaSetSpec):
    strategy: UpdateStrategy | None = None  # The API server always sets this, but an older snapshot lacks it.
    paused: bool | None = None
    min_ready_seconds: int = 0


class Deployment(PodOwner):
    spec: DeploymentSpec = DeploymentSpec()
    template_digest: str | None = None


_decode_replica_set, _decode_service = decoder(ReplicaSet), decoder(Service)
_NO_TEMPLATE = PodTemplate()
_annotations: Shared[Annotations | None] = Shared()


def read_replica_set(raw: Json) -> ReplicaSet:
    """Most ReplicaSets are a Deployment's history. They make no pods, so their templates are not kept."""
    read = _decode_replica_set(raw)
    spec = replace(read.spec, template=_NO_TEMPLATE) if read.is_idle else read.spec
    return replace(read, metadata=_lean(read.metadata), spec=spec)


def read_service(raw: Json) -> Service:
    read = _decode_service(raw)
    return replace(read, metadata=replace(_lean(read.metadata), creation_timestamp=None))


def _lean(metadata: Metadata) -> Metadata:
    """A cluster has several of these objects for each workload, and no rule selects one by its labels."""
    return replace(
        metadata,
        namespace=metadata.namespace and intern(metadata.namespace),
        labels=None,
        annotations=_annotations.one_like(metadata.annotations),
    )


class Ordinals(Shape):
    start: int = 0


class Partition(Shape):
    partition: int = 0
    max_unavailable: int | str | None = None  # An API server that ignores this field drops it.


class StatefulSetStrategy(Shape):
    type: str | None = None
    rolling_update: Partition = Partition()


class StatefulSetSpec(ControllerSpec):
    selector: LabelSelector | None = None
    volume_claim_templates: tuple[ClaimTemplate, ...] | None = None
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str | None = None
    min_ready_seconds: int = 0
    update_strategy: StatefulSetStrategy = StatefulSetStrategy()


class StatefulSetStatus(ControllerStatus):
    available_replicas: int = 0
    current_revision: str | None = None
    update_revision: str | None = None


class StatefulSet(PodOwner):
    spec: StatefulSetSpec = StatefulSetSpec()
    status: StatefulSetStatus = StatefulSetStatus()
    template_digest: str | None = None


class OnExitCodes(Shape):
    operator: str = "In"
    values: tuple[int, ...] = ()


class OnPodCondition(Shape):
    type: str = ""
    status: str = "True"


class PodFailureRule(Shape):
    action: str = ""
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: tuple[OnPodCondition, ...] | None = None


class PodFailurePolicy(Shape):
    rules: tuple[PodFailureRule, ...] = ()


class JobSpec(Shape):
    backoff_limit: int | None = None  # The API server always sets this, but an older snapshot lacks it.
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy | None = None
    pod_replacement_policy: str | None = None
    completions: int | None = None
    suspend: bool | None = None
    parallelism: int | None = None
    managed_by: str | None = None
    completion_mode: str | None = None
    manual_selector: bool | None = None
    template: PodTemplate = PodTemplate()


class UncountedPods(Shape):
    succeeded: tuple[str, ...] | None = None


class JobStatus(ControllerStatus):
    completion_time: str | None = None
    failed_indexes: str | None = None  # as in "1,3-5"
    uncounted_terminated_pods: UncountedPods | None = None
    start_time: str | None = None
    active: int = 0
    failed: int = 0
    succeeded: int = 0


class Job(PodOwner):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def width(self) -> int:
        """How many pods it runs at once before any has finished."""
        parallelism = 1 if self.spec.parallelism is None else self.spec.parallelism
        return parallelism if self.spec.completions is None else min(parallelism, self.spec.completions)

    @property
    def width_left(self) -> int:
        """How many pods it still has work for at once."""
        status, uncounted = self.status, self.status.uncounted_terminated_pods
        done = status.succeeded + len((uncounted and uncounted.succeeded) or ())
        # With no `completions`, a Job makes no more pods after one has succeeded.
        if self.spec.completions is None:
            return 0 if done else self.width
        for first, last in re.findall(r"(\d{1,10})(?:-(\d{1,10}))?", status.failed_indexes or ""):
            done += int(last or first) - int(first) + 1
        return max(min(self.width, self.spec.completions - done), 0)


class JobTemplate(Shape):
    spec: JobSpec = JobSpec()


class CronJobSpec(Shape):
    suspend: bool | None = None
    job_template: JobTemplate = JobTemplate()


class CronJob(PodOwner):
    spec: CronJobSpec = CronJobSpec()


_Rolled = TypeVar("_Rolled", Deployment, StatefulSet)


def with_digest(shape: type[_Rolled]) -> Callable[[Json], _Rolled]:
    """A snapshot holds the digest itself, since it has only a part of the template."""
    decode = decoder(shape)

    def read(raw: Json) -> _Rolled:
        workload = decode(raw)
        return replace(workload, template_digest=workload.template_digest or running_digest(raw))

    return read
