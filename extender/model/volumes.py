"""Claims, volumes and the objects that say where they can be used."""

from msgspec import field

from extender.model.claims import Disk, disk_in
from extender.model.constraints import LabelSelector, NodeSelector, NodeTerm, Opaque, Requirement
from extender.model.decoding import Shape
from extender.model.resources import Quantity, to_amount
from extender.model.shapes import Annotations, ApiObject, ClaimSpec, DiskSources, ResourceList

UNMADE = "unmade"  # This is the UID of a claim that comes with a manifest.
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_NO_ANNOTATIONS = Annotations()
# Each built-in driver that CSI has replaced has a field in a volume, a provisioner, and a CSI driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {old: driver for source, provisioner, driver in _MIGRATED for old in (source, provisioner)}

Handle = tuple[str, str]  # A CSI driver, and its name for one volume.


def handle_of(disk: Disk) -> Handle | None:
    return (_DRIVERS[disk.kind], disk.handle) if disk.kind in _DRIVERS else None


def _bytes_in(amounts: ResourceList) -> int:
    return to_amount("storage", (amounts or {}).get("storage"))


class Phase(Shape):
    phase: str | None = None


class PersistentVolumeClaim(ApiObject):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def is_bound(self) -> bool:
        return self.metadata.annotations is not None and self.metadata.annotations.bind_completed is not None

    @property
    def selected_node(self) -> str | None:
        """The node that kube-scheduler chose for a claim that waited for its first consumer."""
        return (self.metadata.annotations or _NO_ANNOTATIONS).selected_node

    @property
    def class_name(self) -> str:
        older = (self.metadata.annotations or _NO_ANNOTATIONS).storage_class
        return self.spec.storage_class_name or "" if older is None else older

    @property
    def size(self) -> int:
        return _bytes_in(self.spec.resources.requests if self.spec.resources else None)

    def __post_init__(self) -> None:
        _ = self.size  # A malformed quantity is reported when the object is read.


class ClaimReference(Shape):
    namespace: str = ""
    name: str = ""
    uid: str | None = None


class CsiSource(Shape):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Shape):
    required: NodeSelector | None = None


class VolumeSpec(DiskSources):
    access_modes: tuple[str, ...] | None = None
    capacity: ResourceList = None
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    host_path: Opaque | None = None
    local: Opaque | None = None
    node_affinity: VolumeAffinity | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None


class PersistentVolume(ApiObject):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        older = (self.metadata.annotations or _NO_ANNOTATIONS).storage_class
        return self.spec.storage_class_name or "" if older is None else older

    @property
    def size(self) -> int:
        return _bytes_in(self.spec.capacity)

    @property
    def claim_key(self) -> str | None:
        claim = self.spec.claim_ref
        return None if claim is None else f"{claim.namespace}/{claim.name}"

    @property
    def node_terms(self) -> tuple[NodeTerm, ...] | None:
        """Where it can be used, or None for anywhere. Only a node's labels count, never its name."""
        required = self.spec.node_affinity.required if self.spec.node_affinity else None
        if required is None:
            return None
        terms = required.node_selector_terms or ()
        if any(term.match_fields and not term.match_expressions for term in terms):
            return None
        return tuple(NodeTerm(term.match_expressions) for term in terms)

    @property
    def handle(self) -> Handle | None:
        if self.spec.csi is not None:
            return self.spec.csi.driver, self.spec.csi.volume_handle
        disk = disk_in(self.spec)
        return None if disk is None else handle_of(disk)

    def __post_init__(self) -> None:
        _ = self.size


class TopologyTerm(Shape):
    match_label_expressions: tuple[Requirement, ...] | None = None


class StorageClass(ApiObject):
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[TopologyTerm, ...] | None = None

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)

    @property
    def driver(self) -> str:
        return _DRIVERS.get(self.provisioner, self.provisioner)

    @property
    def is_default(self) -> bool:
        annotations = self.metadata.annotations or _NO_ANNOTATIONS
        return "true" in (annotations.is_default_class, annotations.was_default_class)

    @property
    def node_terms(self) -> tuple[NodeTerm, ...] | None:
        """Where it can make a volume, or None for anywhere."""
        if not self.allowed_topologies:
            return None
        return tuple(
            NodeTerm(
                tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions or ())
            )
            for term in self.allowed_topologies
        )


class VolumeCount(Shape):
    count: int | None = None


class NodeDriver(Shape):
    name: str = ""
    allocatable: VolumeCount | None = None
    topology_keys: tuple[str, ...] | None = None


class CsiNodeSpec(Shape):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(ApiObject):
    spec: CsiNodeSpec = CsiNodeSpec()

    def driver(self, name: str) -> NodeDriver | None:
        return next((each for each in self.spec.drivers or () if each.name == name), None)

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes each driver can attach, for the drivers that have a limit."""
        return {
            each.name: each.allocatable.count
            for each in self.spec.drivers or ()
            if each.allocatable and each.allocatable.count is not None
        }


class CsiDriverSpec(Shape):
    attach_required: bool | None = None
    storage_capacity: bool | None = None
    prevent_pod_scheduling_if_missing: bool | None = None


class CsiDriver(ApiObject):
    spec: CsiDriverSpec = CsiDriverSpec()


class CsiStorageCapacity(ApiObject):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity = None
    maximum_volume_size: Quantity = None

    @property
    def free(self) -> int:
        return to_amount("capacity", self.capacity)

    @property
    def largest(self) -> int | None:
        given = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return None if given is None else to_amount("maximumVolumeSize", given)

    def __post_init__(self) -> None:
        _ = self.free, self.largest


class AttachmentSource(Shape):
    volume: str | None = field(default=None, name="persistentVolumeName")


class AttachmentSpec(Shape):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(ApiObject):
    spec: AttachmentSpec = AttachmentSpec()
