"""Writes a snapshot: every kind that Berth knows, cut down to the fields that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache

from msgspec.structs import replace

from extender.config.documents import read_documents
from extender.model.configmap import POLICY_KEY, SCHEDULER_CONFIG_KEY, ConfigMap
from extender.model.decoding import Json, Shape, encode, outline_of
from extender.model.errors import InputError
from extender.model.kinds import SERVED, Kind
from extender.model.shapes import DaemonSetObject, NodeObject, PodObject
from extender.model.template_digest import may_hold_a_credential
from extender.model.with_security import READ_WITH_SECURITY, security_in
from extender_core.outline import Outline

HEADER_VERSION, HEADER_KIND = "berth.internal/v1alpha1", "Snapshot"


class Header(Shape):
    """What a snapshot knows beyond its objects. One that kubectl wrote has none of this."""

    taken: str | None = None
    minor_version: int | None = None  # This is the 34 of Kubernetes 1.34.

    def unix_time(self) -> float | None:
        try:
            return None if self.taken is None else datetime.fromisoformat(self.taken).timestamp()
        except (ValueError, OverflowError):
            raise InputError("spec.taken: expected a time such as 2025-01-31T12:00:00Z") from None


# These kinds are reduced to a record of another type. Any other kind's record is its shape.
_SHAPES: dict[Kind, type] = {Kind.NODE: NodeObject, Kind.POD: PodObject, Kind.DAEMON_SET: DaemonSetObject}


def trimmed(kind: Kind, raw: Json) -> bytes:
    """Returns a listed object as a snapshot holds it. Raises InputError if Berth can't read it."""
    record = READ_WITH_SECURITY[kind](raw)
    if isinstance(record, ConfigMap) and len(data := record.data or {}) > 1:
        # The other keys' names stay, since they decide which key holds the policy.
        blanked = {key: text if key == POLICY_KEY else "" for key, text in data.items()}
        if text := data.get(SCHEDULER_CONFIG_KEY):
            blanked[SCHEDULER_CONFIG_KEY] = _without_credentials(str(text))
        raw = encode(replace(record, data=blanked))
    kept = bytes(_outline(_SHAPES.get(kind, type(record))).cut(raw)).strip()[1:].lstrip()
    digest = getattr(record, "template_digest", None)
    if digest and not may_hold_a_credential(raw):
        kept = encode({"templateDigest": digest})[1:-1] + b"," + kept
    if security := security_in(record):
        kept = encode({"security": security})[1:-1] + b"," + kept
    return _opening(kind) + (b"" if kept == b"}" else b",") + kept


def _without_credentials(scheduler_config: str) -> str:
    """An extender's `tlsConfig` may hold a private key. A text that can't be read is saved as invalid."""
    try:
        (config,) = read_documents(scheduler_config.encode(), SCHEDULER_CONFIG_KEY, most=1)
        for extender in filter(None, config.get("extenders") or ()):
            extender.pop("tlsConfig", None)
    except (InputError, ValueError, AttributeError, TypeError):
        return "{}"
    return encode(config).decode()


def snapshot_text(header: Header, objects: Mapping[Kind, Sequence[bytes]]) -> Iterator[bytes]:
    """Yields a List with an object on each line. `objects` has only the kinds that could be listed."""
    yield b'{"apiVersion":"v1","kind":"List","items":[\n'
    yield encode({"apiVersion": HEADER_VERSION, "kind": HEADER_KIND, "spec": header})
    for kind, items in objects.items():
        # An empty typed list says that there are none, as opposed to none that could be seen.
        empty = {"apiVersion": SERVED[kind].api_version, "kind": f"{kind.api_kind}List", "items": []}
        for item in items or [encode(empty)]:
            yield b",\n" + item
    yield b"\n]}\n"


@cache
def _opening(kind: Kind) -> bytes:
    return encode({"apiVersion": SERVED[kind].api_version, "kind": kind.api_kind})[:-1]


@cache
def _outline(shape: type) -> Outline:
    outline = outline_of(shape)
    assert outline is not None
    return outline
