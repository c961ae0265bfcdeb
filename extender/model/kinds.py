"""The kinds of object that a cluster can hold, and how to read each."""

from collections.abc import Callable
from enum import Enum
from typing import Any, Generic, NamedTuple, Self, TypeVar

from extender.model import controllers, devices
from extender.model.api_admission import LimitRange, PriorityClass, ResourceQuota, RuntimeClass
from extender.model.autoscaler import HorizontalPodAutoscaler
from extender.model.budget import PodDisruptionBudget
from extender.model.configmap import POLICY_LABEL, ConfigMap
from extender.model.daemonset import DaemonSet, read_daemon_set
from extender.model.decoding import Json, decoder
from extender.model.namespace import Namespace
from extender.model.node import Node, read_node
from extender.model.pod import Pod
from extender.model.pod_groups import PodGroup
from extender.model.replicas import read_replica
from extender.model.shapes import ApiObject
from extender.model.volumes import (
    CsiDriver,
    CsiNode,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

AnyRecord = Node | Pod | DaemonSet | ApiObject
R = TypeVar("R", bound=AnyRecord)
_STORAGE, _RESOURCE = "storage.k8s.io/v1", "resource.k8s.io/v1"
_POD_GROUPS = "podgroups", decoder(PodGroup)


class Served(NamedTuple, Generic[R]):
    api_version: str
    plural: str
    read: Callable[[Json], R]
    label_selector: str | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Kind(Enum):
    """A member's value is the `kind` of its objects, with their group if several groups have that kind.

    The rest of its line says how they are `Served`.
    """

    served: Served[AnyRecord]
    __hash__ = object.__hash__  # Enum's own runs in Python, and every look-up of a store needs it.

    def __new__(cls, kind: str, *served: Any) -> Self:
        member = object.__new__(cls)
        member._value_, member.served = kind, Served(*served)
        return member

    @property
    def api_kind(self) -> str:
        return str(self.value).partition(".")[0]

    NODE = "Node", "v1", "nodes", read_node
    POD = "Pod", "v1", "pods", read_replica
    DAEMON_SET = "DaemonSet", "apps/v1", "daemonsets", read_daemon_set
    DEPLOYMENT = "Deployment", "apps/v1", "deployments", controllers.with_digest(controllers.Deployment)
    JOB = "Job", "batch/v1", "jobs", decoder(controllers.Job)
    CRON_JOB = "CronJob", "batch/v1", "cronjobs", decoder(controllers.CronJob)
    AUTOSCALER = (
        "HorizontalPodAutoscaler",
        "autoscaling/v2",
        "horizontalpodautoscalers",
        decoder(HorizontalPodAutoscaler),
    )
    DEVICE_CLASS = "DeviceClass", _RESOURCE, "deviceclasses", decoder(devices.DeviceClass)
    NAMESPACE = "Namespace", "v1", "namespaces", decoder(Namespace)
    SERVICE_ACCOUNT = "ServiceAccount", "v1", "serviceaccounts", decoder(ApiObject)
    CONFIG_MAP = "ConfigMap", "v1", "configmaps", decoder(ConfigMap), POLICY_LABEL
    LIMIT_RANGE = "LimitRange", "v1", "limitranges", decoder(LimitRange)
    RESOURCE_QUOTA = "ResourceQuota", "v1", "resourcequotas", decoder(ResourceQuota)
    PRIORITY_CLASS = "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", decoder(PriorityClass)
    RUNTIME_CLASS = "RuntimeClass", "node.k8s.io/v1", "runtimeclasses", decoder(RuntimeClass)
    SERVICE = "Service", "v1", "services", controllers.read_service
    REPLICA_SET = "ReplicaSet", "apps/v1", "replicasets", controllers.read_replica_set
    STATEFUL_SET = "StatefulSet", "apps/v1", "statefulsets", controllers.with_digest(controllers.StatefulSet)
    REPLICATION_CONTROLLER = (
        "ReplicationController",
        "v1",
        "replicationcontrollers",
        decoder(controllers.ReplicationController),
    )
    DISRUPTION_BUDGET = (
        "PodDisruptionBudget",
        "policy/v1",
        "poddisruptionbudgets",
        decoder(PodDisruptionBudget),
    )
    VOLUME_CLAIM = "PersistentVolumeClaim", "v1", "persistentvolumeclaims", decoder(PersistentVolumeClaim)
    VOLUME = "PersistentVolume", "v1", "persistentvolumes", decoder(PersistentVolume)
    STORAGE_CLASS = "StorageClass", _STORAGE, "storageclasses", decoder(StorageClass)
    CSI_NODE = "CSINode", _STORAGE, "csinodes", decoder(CsiNode)
    CSI_DRIVER = "CSIDriver", _STORAGE, "csidrivers", decoder(CsiDriver)
    STORAGE_CAPACITY = "CSIStorageCapacity", _STORAGE, "csistoragecapacities", decoder(CsiStorageCapacity)
    VOLUME_ATTACHMENT = "VolumeAttachment", _STORAGE, "volumeattachments", decoder(VolumeAttachment)
    RESOURCE_CLAIM = "ResourceClaim", _RESOURCE, "resourceclaims", devices.read_claim
    RESOURCE_CLAIM_TEMPLATE = (
        "ResourceClaimTemplate",
        _RESOURCE,
        "resourceclaimtemplates",
        devices.read_claim_template,
    )
    RESOURCE_SLICE = "ResourceSlice", _RESOURCE, "resourceslices", devices.read_slice
    DEVICE_TAINT_RULE = "DeviceTaintRule", _RESOURCE, "devicetaintrules", decoder(devices.DeviceTaintRule)
    POD_GROUP = "PodGroup.scheduling.k8s.io", "scheduling.k8s.io/v1beta1", *_POD_GROUPS
    COSCHEDULING_POD_GROUP = "PodGroup.scheduling.x-k8s.io", "scheduling.x-k8s.io/v1alpha1", *_POD_GROUPS
    VOLCANO_POD_GROUP = "PodGroup.scheduling.volcano.sh", "scheduling.volcano.sh/v1beta1", *_POD_GROUPS


SERVED = {kind: kind.served for kind in Kind}

# Berth can't work without these. It carries on without any other kind that it may not list.
REQUIRED = (Kind.NODE, Kind.POD, Kind.DAEMON_SET)
# Every cluster holds these, and the kinds that its maker asks for.
ALWAYS = (*REQUIRED, Kind.DEVICE_CLASS)
# These state the size of each tool's gangs.
POD_GROUP_KINDS = {
    "kubernetes": Kind.POD_GROUP,
    "coscheduling": Kind.COSCHEDULING_POD_GROUP,
    "volcano": Kind.VOLCANO_POD_GROUP,
}
# Every command that judges a pod holds these, as does make-room's controller, so that they agree.
ANSWER_KINDS = tuple(
    kind for kind in Kind if kind not in (Kind.CONFIG_MAP, Kind.JOB, Kind.CRON_JOB, *POD_GROUP_KINDS.values())
)
# With DeviceClasses, these show which devices there are, and who has or wants them.
DEVICE_KINDS = (
    Kind.RESOURCE_CLAIM,
    Kind.RESOURCE_CLAIM_TEMPLATE,
    Kind.RESOURCE_SLICE,
    Kind.DEVICE_TAINT_RULE,
)
# API admission reads these.
ADMISSION_KINDS = (
    Kind.NAMESPACE,
    Kind.LIMIT_RANGE,
    Kind.RESOURCE_QUOTA,
    Kind.PRIORITY_CLASS,
    Kind.RUNTIME_CLASS,
)
# These keep a number of pods running, and kube-scheduler spreads the pods by their selectors.
REPLICA_KINDS = (Kind.REPLICA_SET, Kind.STATEFUL_SET, Kind.REPLICATION_CONTROLLER)
# Berth knows what these do when a gang's member goes.
GANG_OWNER_KINDS = (Kind.JOB, *REPLICA_KINDS)
# A cluster holds each of these from the first gang that needs it.
GANG_KINDS = (*GANG_OWNER_KINDS, *POD_GROUP_KINDS.values())
# kube-scheduler's scores read these.
SCORED_KINDS = (Kind.NAMESPACE, Kind.SERVICE, *REPLICA_KINDS)
# These are the built-in kinds that make pods, each with its short name in kubectl.
WORKLOAD_KINDS = {
    Kind.POD: "po",
    Kind.REPLICATION_CONTROLLER: "rc",
    Kind.DAEMON_SET: "ds",
    Kind.DEPLOYMENT: "deploy",
    Kind.REPLICA_SET: "rs",
    Kind.STATEFUL_SET: "sts",
    Kind.CRON_JOB: "cj",
    Kind.JOB: "job",
}
