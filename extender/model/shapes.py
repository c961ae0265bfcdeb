"""The fields of Kubernetes' objects that Berth reads."""

from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import replace

from extender.model.constraints import Affinity, LabelSelector, Opaque, Spread, Taint, Toleration
from extender.model.constraints import Int32 as Int32
from extender.model.decoding import Shape, read_version
from extender.model.resources import Quantity

ResourceList = dict[str, Quantity] | None

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
# Berth repeats here each cost that it sets, so a cost that differs from this one is a user's.
BERTH_DELETION_COST = "berth.internal/deletion-cost"
GATE = "berth.internal/queue"
ADMITTED = "berth.internal/admitted"  # This holds the time at which the gate was lifted.
GANG_SIZE = "berth.internal/gang-size"
KEPT_ROOM = "berth.internal/kept-room"
QUEUED_SINCE = "berth.internal/queued-since"  # The pod waits as if it had been made at this time.
GANG_BY = "berth.internal/gang-by"
MOVE = "berth.internal/move"
CORDONED = "berth.internal/cordoned"  # A run has cordoned the node, and renews this expiry until it ends.


class OwnerReference(Shape):
    api_version: str = "apps/v1"
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Annotations(Shape):
    app_id: str | None = field(default=None, name="yunikorn.apache.org/app-id")
    queue: str | None = field(default=None, name="yunikorn.apache.org/queue")
    user_info: str | None = field(default=None, name="yunikorn.apache.org/user.info")
    split: str | None = field(default=None, name="berth.internal/split")
    available: str | None = field(default=None, name="berth.internal/available")
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    selected_node: str | None = field(default=None, name="volume.kubernetes.io/selected-node")
    deletion_cost: Any = field(default=None, name=DELETION_COST)
    berth_deletion_cost: Any = field(default=None, name=BERTH_DELETION_COST)
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    is_default_class: str | None = field(default=None, name="storageclass.kubernetes.io/is-default-class")
    was_default_class: str | None = field(
        default=None, name="storageclass.beta.kubernetes.io/is-default-class"
    )
    template_generation: str | None = field(default=None, name="deprecated.daemonset.template.generation")
    admitted: str | None = field(default=None, name=ADMITTED)
    kept_room: str | None = field(default=None, name=KEPT_ROOM)
    queued_since: str | None = field(default=None, name=QUEUED_SINCE)
    move: str | None = field(default=None, name=MOVE)
    cordoned: str | None = field(default=None, name=CORDONED)
    surge_replicas: str | None = field(default=None, name="evictionSurgeReplicas")
    gang_size: str | None = field(default=None, name=GANG_SIZE)
    gang_by: str | None = field(default=None, name=GANG_BY)
    group_name: str | None = field(default=None, name="scheduling.k8s.io/group-name")
    volcano_group_name: str | None = field(default=None, name="scheduling.volcano.sh/group-name")
    task_groups: str | None = field(default=None, name="yunikorn.apache.org/task-groups")
    task_group_name: str | None = field(default=None, name="yunikorn.apache.org/task-group-name")
    gang_parameters: str | None = field(default=None, name="yunikorn.apache.org/schedulingPolicyParameters")
    pod_group_name: str | None = field(default=None, name="kueue.x-k8s.io/pod-group-name")
    pod_group_size: str | None = field(default=None, name="kueue.x-k8s.io/pod-group-total-count")
    fast_admission: str | None = field(default=None, name="kueue.x-k8s.io/pod-group-fast-admission")
    sized_by_autoscaler: str | None = field(default=None, name="vpaObservedContainers")
    revision: str | None = field(default=None, name="deployment.kubernetes.io/revision")
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")
    do_not_disrupt: str | None = field(default=None, name="karpenter.sh/do-not-disrupt")
    removal_disabled: str | None = field(default=None, name="autoscaling.cast.ai/removal-disabled")
    do_not_evict: str | None = field(default=None, name="karpenter.sh/do-not-evict")
    safe_to_evict: str | None = field(default=None, name="cluster-autoscaler.kubernetes.io/safe-to-evict")
    daemon_set_pod: str | None = field(default=None, name="cluster-autoscaler.kubernetes.io/daemonset-pod")
    scale_down_disabled: str | None = field(
        default=None, name="cluster-autoscaler.kubernetes.io/scale-down-disabled"
    )
    prefer_no_eviction: str | None = field(
        default=None, name="descheduler.alpha.kubernetes.io/prefer-no-eviction"
    )


class Identity(Shape):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None


class Metadata(Identity):
    generation: int | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: Annotations | None = None
    owner_references: tuple[OwnerReference, ...] | None = None


class AnyObject(Shape):
    metadata: Identity = Identity()


class ApiObject(Shape):
    """An object that the cluster keeps as it was read. A subclass adds the fields that Berth needs."""

    metadata: Metadata = Metadata()

    @property
    def key(self) -> str:
        """Its namespace/name, or its name if it has no namespace."""
        return "/".join(filter(None, (self.metadata.namespace, self.metadata.name)))

    @property
    def uid(self) -> str:
        return self.metadata.uid or ""

    @property
    def version(self) -> int | None:
        return read_version(self.metadata.resource_version)

    @property
    def controller(self) -> OwnerReference | None:
        for each in self.metadata.owner_references or ():
            if each.controller:
                return each
        return None


class Condition(Shape):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None


class Resources(Shape):
    requests: ResourceList = None
    limits: ResourceList = None


class ContainerPort(Shape):
    container_port: Int32 | None = None
    host_port: Int32 | None = None
    host_ip: str | None = field(default=None, name="hostIP")
    protocol: str | None = None


class Container(Shape):
    name: str | None = None
    image: str | None = None
    resources: Resources | None = None
    ports: tuple[ContainerPort, ...] | None = None
    restart_policy: str | None = None


class ContainerStatus(Shape):
    name: str | None = None
    resources: Resources | None = None
    allocated_resources: ResourceList = None


class ClaimSpec(Shape):
    access_modes: tuple[str, ...] | None = None
    resources: Resources | None = None
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str | None = None


class ClaimTemplate(Shape):
    metadata: Metadata = Metadata()
    spec: ClaimSpec = ClaimSpec()

    @property
    def claim_spec(self) -> ClaimSpec:
        """An older annotation may name the class, and then it overrides the field."""
        older = self.metadata.annotations.storage_class if self.metadata.annotations else None
        return self.spec if older is None else replace(self.spec, storage_class_name=older)


class EphemeralSource(Shape):
    volume_claim_template: ClaimTemplate | None = None


class ClaimSource(Shape):
    claim_name: str = ""


class DiskSource(Shape):
    """A disk of one of Kubernetes' built-in drivers. Each driver uses a few of these fields."""

    volume_id: str | None = field(default=None, name="volumeID")
    pd_name: str | None = None
    disk_uri: str | None = field(default=None, name="diskURI")
    iqn: str | None = None
    monitors: tuple[str, ...] | None = None
    pool: str | None = None
    image: str | None = None
    read_only: bool | None = None


class DiskSources(Shape):
    aws_elastic_block_store: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    iscsi: DiskSource | None = None
    portworx_volume: DiskSource | None = None
    rbd: DiskSource | None = None


class ImageSource(Shape):
    reference: str | None = None


class EmptyDir(Shape):
    medium: str | None = None


class Volume(DiskSources):
    name: str = ""
    image: ImageSource | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Opaque | None = None


class PodResourceClaim(Shape):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodResourceClaimStatus(Shape):
    name: str = ""
    resource_claim_name: str | None = None


class SchedulingGate(Shape):
    name: str = ""


Containers = Annotated[tuple[Container, ...], Meta(max_length=1000)] | None


class SchedulingGroup(Shape):
    pod_group_name: str | None = None


class WorkloadReference(Shape):
    """Kubernetes 1.35 names a pod's group in this way."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Shape):
    containers: Containers = None
    init_containers: Containers = None
    overhead: ResourceList = None
    resources: Resources | None = None
    host_network: bool | None = None
    subdomain: str | None = None
    restart_policy: str | None = None
    active_deadline_seconds: int | None = None
    node_name: str | None = None
    priority: Int32 | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    scheduler_name: str | None = None
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[Spread, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    resource_claims: tuple[PodResourceClaim, ...] | None = None
    scheduling_gates: tuple[SchedulingGate, ...] | None = None


class PodStatus(Shape):
    phase: str | None = None
    start_time: str | None = None
    nominated_node_name: str | None = None
    resources: Resources | None = None
    allocated_resources: ResourceList = None
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] | None = None


class PodObject(Shape):
    metadata: Metadata | None = None
    spec: PodSpec | None = None
    status: PodStatus | None = None


class PodTemplateSpec(PodSpec):
    """Only admission reads this field, so a pod that exists is read without it."""

    runtime_class_name: str | None = None


class PodTemplate(Shape):
    metadata: Metadata | None = None
    spec: PodTemplateSpec | None = None


class NodeSpec(Shape):
    unschedulable: bool | None = None
    taints: tuple[Taint, ...] | None = None


class NodeImage(Shape):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Shape):
    images: tuple[NodeImage, ...] | None = None
    capacity: ResourceList = None
    allocatable: ResourceList = None
    conditions: tuple[Condition, ...] | None = None


class NodeObject(Shape):
    metadata: Metadata = Metadata()
    spec: NodeSpec | None = None
    status: NodeStatus | None = None


class RollingUpdate(Shape):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class UpdateStrategy(Shape):
    type: str | None = None
    rolling_update: RollingUpdate | None = None


class DaemonSetSpec(Shape):
    template: PodTemplate = PodTemplate()
    update_strategy: UpdateStrategy | None = None
    min_ready_seconds: int | None = None


class DaemonSetStatus(Shape):
    observed_generation: int | None = None
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class DaemonSetObject(Shape):
    metadata: Metadata = Metadata()
    spec: DaemonSetSpec = DaemonSetSpec()
    status: DaemonSetStatus | None = None
    template_digest: str | None = None  # Only a snapshot has this.
