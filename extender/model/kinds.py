"""The kinds of object that a cluster can hold, and how to read each."""

from collections.abc import Callable
from enum import Enum
from typing import Generic, NamedTuple, TypeVar

from extender.model import controllers
from extender.model.api_admission import LimitRange, PriorityClass, ResourceQuota, RuntimeClass
from extender.model.budget import PodDisruptionBudget
from extender.model.configmap import POLICY_LABEL, ConfigMap
from extender.model.daemonset import DaemonSet, read_daemon_set
from extender.model.decoding import Json, decoder
from extender.model.deviceclass import DeviceClass
from extender.model.namespace import Namespace
from extender.model.node import Node, read_node
from extender.model.pod import Pod
from extender.model.replicas import read_replica
from extender.model.resourceclaim import ResourceClaim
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


class Served(NamedTuple, Generic[R]):
    api_version: str
    plural: str
    read: Callable[[Json], R]
    label_selector: str | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Kind(Enum):
    """A member's value is the `kind` of its objects."""

    NODE = "Node"
    POD = "Pod"
    DAEMON_SET = "DaemonSet"
    DEPLOYMENT = "Deployment"
    JOB = "Job"
    CRON_JOB = "CronJob"
    DEVICE_CLASS = "DeviceClass"
    NAMESPACE = "Namespace"
    CONFIG_MAP = "ConfigMap"
    LIMIT_RANGE = "LimitRange"
    RESOURCE_QUOTA = "ResourceQuota"
    PRIORITY_CLASS = "PriorityClass"
    RUNTIME_CLASS = "RuntimeClass"
    SERVICE = "Service"
    REPLICA_SET = "ReplicaSet"
    STATEFUL_SET = "StatefulSet"
    REPLICATION_CONTROLLER = "ReplicationController"
    DISRUPTION_BUDGET = "PodDisruptionBudget"
    VOLUME_CLAIM = "PersistentVolumeClaim"
    VOLUME = "PersistentVolume"
    STORAGE_CLASS = "StorageClass"
    CSI_NODE = "CSINode"
    CSI_DRIVER = "CSIDriver"
    STORAGE_CAPACITY = "CSIStorageCapacity"
    VOLUME_ATTACHMENT = "VolumeAttachment"
    RESOURCE_CLAIM = "ResourceClaim"


SERVED: dict[Kind, Served[AnyRecord]] = {
    Kind.NODE: Served("v1", "nodes", read_node),
    Kind.POD: Served("v1", "pods", read_replica),
    Kind.DAEMON_SET: Served("apps/v1", "daemonsets", read_daemon_set),
    Kind.DEPLOYMENT: Served("apps/v1", "deployments", decoder(controllers.Deployment)),
    Kind.JOB: Served("batch/v1", "jobs", decoder(controllers.Job)),
    Kind.CRON_JOB: Served("batch/v1", "cronjobs", decoder(controllers.CronJob)),
    Kind.DEVICE_CLASS: Served("resource.k8s.io/v1", "deviceclasses", decoder(DeviceClass)),
    Kind.NAMESPACE: Served("v1", "namespaces", decoder(Namespace)),
    Kind.CONFIG_MAP: Served("v1", "configmaps", decoder(ConfigMap), POLICY_LABEL),
    Kind.LIMIT_RANGE: Served("v1", "limitranges", decoder(LimitRange)),
    Kind.RESOURCE_QUOTA: Served("v1", "resourcequotas", decoder(ResourceQuota)),
    Kind.PRIORITY_CLASS: Served("scheduling.k8s.io/v1", "priorityclasses", decoder(PriorityClass)),
    Kind.RUNTIME_CLASS: Served("node.k8s.io/v1", "runtimeclasses", decoder(RuntimeClass)),
    Kind.SERVICE: Served("v1", "services", decoder(controllers.Service)),
    Kind.REPLICA_SET: Served("apps/v1", "replicasets", controllers.read_replica_set),
    Kind.STATEFUL_SET: Served("apps/v1", "statefulsets", decoder(controllers.StatefulSet)),
    Kind.REPLICATION_CONTROLLER: Served(
        "v1", "replicationcontrollers", decoder(controllers.ReplicationController)
    ),
    Kind.DISRUPTION_BUDGET: Served("policy/v1", "poddisruptionbudgets", decoder(PodDisruptionBudget)),
    Kind.VOLUME_CLAIM: Served("v1", "persistentvolumeclaims", decoder(PersistentVolumeClaim)),
    Kind.VOLUME: Served("v1", "persistentvolumes", decoder(PersistentVolume)),
    Kind.STORAGE_CLASS: Served("storage.k8s.io/v1", "storageclasses", decoder(StorageClass)),
    Kind.CSI_NODE: Served("storage.k8s.io/v1", "csinodes", decoder(CsiNode)),
    Kind.CSI_DRIVER: Served("storage.k8s.io/v1", "csidrivers", decoder(CsiDriver)),
    Kind.STORAGE_CAPACITY: Served("storage.k8s.io/v1", "csistoragecapacities", decoder(CsiStorageCapacity)),
    Kind.VOLUME_ATTACHMENT: Served("storage.k8s.io/v1", "volumeattachments", decoder(VolumeAttachment)),
    Kind.RESOURCE_CLAIM: Served("resource.k8s.io/v1", "resourceclaims", decoder(ResourceClaim)),
}

# Berth can't work without these. It carries on without any other kind that it may not list.
REQUIRED = (Kind.NODE, Kind.POD, Kind.DAEMON_SET)
# Every cluster holds these, and the kinds that its maker asks for.
ALWAYS = (*REQUIRED, Kind.DEVICE_CLASS)
# Every command that judges a pod holds these, as does make-room's controller, so that they agree.
ANSWER_KINDS = tuple(
    kind for kind in Kind if kind not in (Kind.CONFIG_MAP, Kind.DEPLOYMENT, Kind.JOB, Kind.CRON_JOB)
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
