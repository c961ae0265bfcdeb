"""What the watch, a list or a snapshot tells the cluster."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Generic, TypeVar

from extender.model.daemonset import DaemonSet, read_daemon_set
from extender.model.decoding import Json, Record, decoder, read_version
from extender.model.deviceclass import DeviceClass, read_device_class
from extender.model.errors import InputError
from extender.model.node import Node, read_node
from extender.model.pod import Pod, read_pod
from extender.model.shapes import AnyObject


class Kind(Enum):
    NODE = "Node"
    POD = "Pod"
    DAEMON_SET = "DaemonSet"
    DEVICE_CLASS = "DeviceClass"


AnyRecord = Node | Pod | DaemonSet | DeviceClass
R = TypeVar("R", bound=AnyRecord)


class Seen(Record, Generic[R]):
    record: R
    listed: bool = False  # A listed object replaces the known one, whatever their versions are.


class Deleted(Record):
    """A deletion carries only an identity, because the cluster remembers what the object used."""

    kind: Kind
    key: str  # This is a pod's UID, a DaemonSet's namespace/name, or another object's name.
    uid: str
    version: int | None


class ListBegan(Record):
    kind: Kind


class ListEnded(Record):
    """Whatever was held at `ListBegan` and has not been listed since is gone."""

    kind: Kind
    version: int | None = None


class Bookmark(Record):
    """The watch has shown everything up to this version."""

    kind: Kind
    version: int | None


Event = Seen[AnyRecord] | Deleted | ListBegan | ListEnded | Bookmark

_READERS: dict[Kind, Callable[[Json], AnyRecord]] = {
    Kind.NODE: read_node,
    Kind.POD: read_pod,
    Kind.DAEMON_SET: read_daemon_set,
    Kind.DEVICE_CLASS: read_device_class,
}
_decode_any = decoder(AnyObject)


def listed(kind: Kind, raw: Json) -> Seen[AnyRecord]:
    return Seen(_READERS[kind](raw), listed=True)


def watched(kind: Kind, change: str, raw: Json) -> Event:
    """One line of a watch, whose `change` is ADDED, MODIFIED or DELETED."""
    return _deleted(kind, raw) if change == "DELETED" else Seen(_READERS[kind](raw))


def name_in(raw: Json) -> str:
    """Returns the name or namespace/name of an object that can't be read whole, or "" if there is none."""
    with suppress(InputError):
        metadata = _decode_any(raw).metadata
        return "/".join(filter(None, (metadata.namespace, metadata.name)))[:320]
    return ""


def _deleted(kind: Kind, raw: Json) -> Deleted:
    metadata = _decode_any(raw).metadata
    key, uid = metadata.name or "", metadata.uid or ""
    if kind in (Kind.POD, Kind.DAEMON_SET):
        key = f"{metadata.namespace or 'default'}/{key}"
    if kind is Kind.POD:
        key = uid = uid or key
    return Deleted(kind, key, uid, read_version(metadata.resource_version))
