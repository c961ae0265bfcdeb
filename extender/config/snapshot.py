"""A cluster saved by `kubectl get nodes,pods,daemonsets -A -o json` (or yaml), replayed as list events."""

import codecs
import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from extender.config.documents import MAX_DEPTH, decode_text, encoding_of, read_documents
from extender.config.files import STANDARD_INPUT, name_of, read_file
from extender.model.decoding import Json, Shape, decoder, encode
from extender.model.errors import InputError
from extender.model.events import AnyRecord, Change, Event, Kind, ListBegan, ListEnded, Seen, listed
from extender.model.namespace import NamespaceLabels, read_namespace
from extender.model.pod import Pod, reduce_pod
from extender.model.shapes import AnyObject, PodObject

MAX_JSON_BYTES = 4 << 30
# Up to this size, a file that isn't plain JSON gets a second reading as YAML, which is far slower.
_SECOND_READING_BYTES = 16 << 20

_BATCH_BYTES = 256 << 10

_GROUPS = {"Node": "", "Pod": "", "Namespace": "", "DaemonSet": "apps", "DeviceClass": "resource.k8s.io"}
_KINDS = {kind.value: kind for kind in Kind}
_STARTS_AS_JSON = re.compile(rb"\s*[\[{]")
_LIST_HEAD = re.compile(
    rb'(?:\xef\xbb\xbf)?\{\s*"apiVersion":\s*"v1",\s*(?:"kind":\s*"List",\s*)?"items":\s*\['
    rb'(?=(?P<opening>\s*\{\s*"\w+"))'
)
_BETWEEN_DOCUMENTS = re.compile(rb"(?:\s|---|\xef\xbb\xbf)*")
_BYTE = re.compile(r"(.*) \(byte ([0-9]+)\)")
# kubectl writes these two keys first, which saves a pass over every object to learn its kind.
_KUBECTL_HEAD = re.compile(rb'\{\s*"apiVersion":\s*"([\w./]+)",\s*"kind":\s*"(Pod|Node)"')


class _Envelope(Shape, frozen=True):
    api_version: str | None = None
    kind: str | None = None
    items: list[msgspec.Raw] | None = None


class _TypedPod(PodObject, frozen=True, kw_only=True):
    api_version: Literal["v1"]
    kind: Literal["Pod"]


_Document = _Envelope | list[msgspec.Raw]
_decode_json = msgspec.json.Decoder(_Document).decode
_decode_pods = decoder(list[_TypedPod])
_decode_items = decoder(list[msgspec.Raw])
_decode_envelope = decoder(_Envelope)
_decode_identity = decoder(AnyObject)


def load_snapshot(path: Path, apply: Callable[[Event], None]) -> NamespaceLabels:
    """Apply a complete list of every kind. Returns the labels of the Namespaces that the file holds."""
    source = name_of(path)
    with _no_collections():
        replay = _Replay(apply)
        for kind in Kind:
            apply(ListBegan(kind))
        if not _stream(path, replay):
            replay.file(read_file(path, MAX_JSON_BYTES), source)
        if not replay.is_snapshot:
            cure = "make one with: kubectl get nodes,pods,daemonsets -A -o json"
            raise InputError(f"{source}: holds no nodes, pods or DaemonSets ({cure})")
        for kind in Kind:
            apply(ListEnded(kind))
    return replay.namespaces


@contextmanager
def _no_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Replay:
    def __init__(self, apply: Callable[[Event], None]) -> None:
        self._apply = apply
        self.namespaces: NamespaceLabels = {}
        self.is_snapshot = False

    def file(self, data: bytes, source: str) -> None:
        documents = _documents(data, source)
        for number, document in enumerate(documents, 1):
            self._document(document, f"{source}: document {number}" if len(documents) > 1 else source)

    def batch(self, array: bytes) -> None:
        """Most batches hold only pods, and those are decoded in a single pass."""
        try:
            pods = _decode_pods(array)
        except InputError:
            self._document(_decode_items(array), "")
            return
        self.is_snapshot = True
        for pod in pods:
            self._see(Seen(Change.LIST, reduce_pod(pod)))

    def _document(self, document: _Document | Json, place: str) -> None:
        if isinstance(document, list):
            self._items(_Envelope(items=document), place, 0)
        elif isinstance(document, _Envelope):
            self._items(document, place, 0)
        else:
            self._item(document, _Envelope(), place, 0)

    def _items(self, envelope: _Envelope, place: str, depth: int) -> None:
        if depth > MAX_DEPTH // 2:
            raise InputError(f"{place[:200]}: nested deeper than the limit of {MAX_DEPTH} levels")
        # The API server leaves the kind out of a PodList's items.
        implied = _Envelope(envelope.api_version, (envelope.kind or "").removesuffix("List"))
        self.is_snapshot |= not envelope.items
        for index, raw in enumerate(envelope.items or ()):
            self._item(raw, implied, f"{place}: items[{index}]", depth)

    def _item(self, raw: Json, implied: _Envelope, place: str, depth: int) -> None:
        try:
            head = _KUBECTL_HEAD.match(raw)
            envelope = _Envelope(head[1].decode(), head[2].decode()) if head else _decode_envelope(raw)
            if not _is_list(envelope):
                self._object(raw, envelope if envelope.kind else implied)
                return
        except InputError as error:
            raise InputError(f"{place}{_named(raw, str(error))}: {error}") from None
        self._items(envelope, place, depth + 1)

    def _object(self, raw: Json, envelope: _Envelope) -> None:
        if not envelope.kind:
            raise InputError("not a Kubernetes object: it has no kind")
        group = _GROUPS.get(envelope.kind)
        # Custom resources reuse these names, as Longhorn's Node does.
        if group is None or (
            envelope.api_version and envelope.api_version.rpartition("/")[0] not in ("", group)
        ):
            return
        self.is_snapshot = True
        if envelope.kind == "Namespace":
            name, labels = read_namespace(raw)
            self.namespaces[name] = labels
            return
        self._see(listed(_KINDS[envelope.kind], raw))

    def _see(self, event: Seen[AnyRecord]) -> None:
        if isinstance(event.record, Pod) and not event.record.name:
            raise InputError("a pod has no name")
        self._apply(event)


def _stream(path: Path, replay: _Replay) -> bool:
    """Read kubectl's List a piece at a time, which is faster and needs little memory.

    False for any other file, and on any fault. The file is then read whole, which finds the fault's
    place, and does no harm because listing an object twice changes nothing.
    """
    try:
        if path == STANDARD_INPUT or not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
            return False
        with path.open("rb") as file:
            rest = file.read(_BATCH_BYTES)
            head = _LIST_HEAD.match(rest)
            if head is None:
                return False
            # A guess at what lies between two items. Cut anywhere else, a batch is not valid JSON.
            joint, rest = b"}," + head["opening"], rest[head.end() :]
            while more := file.read(_BATCH_BYTES):
                items, found, rest = (rest + more).rpartition(joint)
                if found:
                    replay.batch(b"[%b}]" % items)
                    rest = head["opening"] + rest
                elif len(rest) > _SECOND_READING_BYTES:
                    return False
        replay.file(head[0] + rest, "")
    except (InputError, OSError):
        return False
    return True


def _is_list(envelope: _Envelope) -> bool:
    return envelope.kind.endswith("List") if envelope.kind else envelope.items is not None


def _named(raw: Json, message: str) -> str:
    try:
        metadata = _decode_identity(raw).metadata
    except InputError:
        return ""
    name = "/".join(filter(None, (metadata.namespace, metadata.name)))[:320]
    return f" ({name})" if name and f"{name}:" not in message else ""


def _documents(data: bytes, source: str) -> list[_Document | Json]:
    encoding = encoding_of(data)
    if encoding == "utf-8-sig":
        data = data.removeprefix(codecs.BOM_UTF8)
    elif encoding != "utf-8":
        data = decode_text(data, source).encode()
    if _STARTS_AS_JSON.match(data):
        try:
            return list(_json_documents(data, source))
        except InputError:
            if len(data) > _SECOND_READING_BYTES:
                raise
    try:
        values = read_documents(data, source, last_key_wins=True)
        encoded = [encode(value) for value in values]
    except UnicodeError:
        raise InputError(f"{source}: holds half of a UTF-16 surrogate pair") from None
    return [msgspec.json.decode(raw, type=list[msgspec.Raw]) if raw[:1] == b"[" else raw for raw in encoded]


def _json_documents(data: bytes, source: str) -> Iterator[_Document | Json]:
    """Split JSON into lists of slices of `data`. No tree is built, and nothing is copied."""
    view, start, end = memoryview(data), 0, len(data)
    while start < len(data):
        try:
            document = _decode_json(view[start:end])
        except RecursionError:
            raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            found = _BYTE.fullmatch(str(error))
            offset = start + int(found[2]) - 1 if found else len(data)
            if found and found[1].endswith("trailing characters") and offset < end:
                end = offset
                continue
            if not found and "truncated" not in str(error):
                raise InputError(f"{source}: {error}") from None
            cause = found[1].removeprefix("JSON is malformed: ") if found else "the file ends too soon"
            raise InputError(f"{source}:{data.count(10, 0, offset) + 1}: not valid JSON: {cause}") from None
        yield document if isinstance(document, list) or _is_list(document) else data[start:end]
        gap = _BETWEEN_DOCUMENTS.match(data, end)
        start, end = gap.end() if gap else end, len(data)
