"""What the watch, a list or a snapshot tells the cluster."""

from contextlib import suppress

from extender.model.decoding import Json, Record, decoder, read_version
from extender.model.errors import InputError
from extender.model.kinds import SERVED, AnyRecord
from extender.model.kinds import Kind as Kind
from extender.model.shapes import AnyObject
from extender.model.with_security import READ_WITH_SECURITY


class Seen(Record):
    kind: Kind
    record: AnyRecord
    listed: bool = False  # A listed object replaces the known one, whatever their versions are.


class Deleted(Record):
    """A deletion carries only an identity, because the cluster remembers what the object used."""

    kind: Kind
    key: str  # This is a pod's UID, or another object's namespace/name or name.
    uid: str
    version: int | None


class ListBegan(Record):
    kind: Kind


class ListEnded(Record):
    """Whatever was held at `ListBegan` and has not been listed since is gone."""

    kind: Kind
    version: int | None = None
    available: bool = True  # False if the kind could not be listed, or is missing from a snapshot.


class Bookmark(Record):
    """The watch has shown everything up to this version."""

    kind: Kind
    version: int | None


Event = Seen | Deleted | ListBegan | ListEnded | Bookmark

_decode_any = decoder(AnyObject)


def listed(kind: Kind, raw: Json, with_security: bool = False) -> Seen:
    read = READ_WITH_SECURITY[kind] if with_security else SERVED[kind].read
    return Seen(kind, read(raw), listed=True)


def watched(kind: Kind, change: str, raw: Json, with_security: bool = False) -> Event:
    """One line of a watch, whose `change` is ADDED, MODIFIED or DELETED."""
    read = READ_WITH_SECURITY[kind] if with_security else SERVED[kind].read
    return _deleted(kind, raw) if change == "DELETED" else Seen(kind, read(raw))


def name_in(raw: Json) -> str:
    """Returns the name or namespace/name of an object that can't be read whole, or "" if there is none."""
    with suppress(InputError):
        metadata = _decode_any(raw).metadata
        return "/".join(filter(None, (metadata.namespace, metadata.name)))[:320]
    return ""


def _deleted(kind: Kind, raw: Json) -> Deleted:
    metadata = _decode_any(raw).metadata
    key, uid = metadata.name or "", metadata.uid or ""
    if metadata.namespace or kind in (Kind.POD, Kind.DAEMON_SET):
        key = f"{metadata.namespace or 'default'}/{key}"
    if kind is Kind.POD:
        key = uid = uid or key
    return Deleted(kind, key, uid, read_version(metadata.resource_version))
