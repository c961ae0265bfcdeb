"""A node, reduced to what scheduling needs."""

from functools import lru_cache
from sys import intern

from extender.model.constraints import Labels, Taint
from extender.model.decoding import Json, Record, decoder, read_version
from extender.model.errors import InputError
from extender.model.eviction import node_opt_out
from extender.model.footprint import MAX_RESOURCES
from extender.model.moving import read_expiry
from extender.model.resources import Amounts, Quantity, to_amounts
from extender.model.shapes import NodeImage, NodeObject, NodeSpec, NodeStatus, ResourceList
from extender.model.sharing import Shared

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
)
INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_ZONE_LABELS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Node(Record):
    name: str
    uid: str
    version: int | None
    created: str
    labels: Labels
    taints: tuple[Taint, ...]
    unschedulable: bool
    ready: bool
    capacity: Amounts
    allocatable: Amounts
    reported: Amounts | None  # the room in the `berth.internal/available` annotation
    fault: str | None  # why that annotation is ignored
    images: tuple[NodeImage, ...] = ()
    opt_out: str | None = None  # the annotation that asks for its pods to be left alone
    cordon_expiry: int | None = None  # A run that has not ended has cordoned it.

    @property
    def pool(self) -> str | None:
        return self._first_label(_POOL_LABELS)

    @property
    def instance_type(self) -> str | None:
        return self._first_label(INSTANCE_TYPE_LABELS)

    @property
    def zone(self) -> str | None:
        return self._first_label(_ZONE_LABELS)

    def _first_label(self, keys: tuple[str, ...]) -> str | None:
        return next((self.labels[key] for key in keys if self.labels.get(key)), None)


_decode = decoder(NodeObject)
_decode_report = decoder(dict[str, Quantity])
_images: Shared[NodeImage] = Shared()
_amounts: Shared[Amounts] = Shared()


def read_node(raw: Json) -> Node:
    node = _decode(raw)
    metadata, spec, status = node.metadata, node.spec or NodeSpec(), node.status or NodeStatus()
    if not metadata.name:
        raise InputError("a node has no name")
    try:
        capacity = _shared_amounts(status.capacity)
        # The API server defaults one to the other.
        allocatable = capacity if status.allocatable is None else _shared_amounts(status.allocatable)
    except InputError as error:
        raise InputError(f"node {metadata.name}: {error}") from None

    reported = fault = None
    if metadata.annotations and metadata.annotations.available:
        try:
            reported = _read_report(metadata.annotations.available)
        except InputError as error:
            fault = f"node {metadata.name}: berth.internal/available is ignored: {error}"
    cordoned = metadata.annotations.cordoned if metadata.annotations else None
    name, labels = intern(metadata.name), metadata.labels or {}
    return Node(
        name=name,
        uid=metadata.uid or "",
        version=read_version(metadata.resource_version),
        created=metadata.creation_timestamp or "",
        labels={
            intern(key): name if value == name else _shared_value(value) for key, value in labels.items()
        },
        taints=spec.taints or (),
        unschedulable=bool(spec.unschedulable),
        ready=any(each.type == "Ready" and each.status == "True" for each in status.conditions or ()),
        capacity=capacity,
        allocatable=allocatable,
        reported=reported,
        fault=fault,
        images=tuple(map(_images.one_like, status.images or ())),
        opt_out=node_opt_out(metadata.annotations),
        cordon_expiry=None if cordoned is None else read_expiry(cordoned),
    )


def _shared_amounts(quantities: ResourceList) -> Amounts:
    return _amounts.get(quantities, lambda: to_amounts(quantities))


@lru_cache(maxsize=1024)
def _shared_value(value: str) -> str:
    """The nodes of one pool have the same value for most labels."""
    return value


def _read_report(text: str) -> Amounts:
    quantities = _decode_report(text.encode())
    # Each kind of resource takes memory on every node of the cluster.
    if len(quantities) > MAX_RESOURCES:
        raise InputError(f"more than {MAX_RESOURCES} kinds of resource")
    return to_amounts(quantities)
