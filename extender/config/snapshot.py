"""A cluster saved by `berth snapshot` or by kubectl, replayed as list events."""

import gc
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import orjson

from extender.config.documents import MAX_DEPTH, decode_text, read_documents
from extender.config.files import CHUNK_BYTES, MAX_BYTES, check_size, files_in, joined, name_of, read_chunks
from extender.config.saving import HEADER_KIND, HEADER_VERSION, Header
from extender.config.validation import misspelt
from extender.model.decoding import Json, NotJsonError, Shape, decoder, elements, encode, members, parse
from extender.model.errors import InputError
from extender.model.events import Event, Kind, ListBegan, ListEnded, listed, name_in
from extender.model.kinds import ALWAYS, SERVED, WORKLOAD_KINDS
from extender.model.pod import Pod
from extender_core.outline import end_of_value, split

MAX_JSON_BYTES = 4 << 30

_KINDS = {kind.value: kind for kind in Kind}
_STARTS_AS_JSON = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')
_LIST_HEAD = re.compile(
    rb'(?:\xef\xbb\xbf)?\{\s*"apiVersion":\s*"v1",\s*(?:"kind":\s*"List",\s*)?"items":\s*\[\s*(?=\{\s*"apiVersion")'
)
_BETWEEN_DOCUMENTS = re.compile(rb"(?:\s|---|#.*|\xef\xbb\xbf)*")
_LOG_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+ ====)")
# kubectl writes these two keys first, which saves a pass over every object to learn its kind.
_KUBECTL_HEAD = re.compile(rb'\{\s*"apiVersion":\s*"([\w./]+)",\s*"kind":\s*"(Pod|Node)"')

log = logging.getLogger(__name__)


class _Type(Shape):
    api_version: str = ""
    kind: str = ""


class _HeaderObject(Shape):
    spec: Header = Header()


_decode_type = decoder(_Type)
_decode_header = decoder(_HeaderObject)


def load_snapshot(
    paths: Path | Sequence[Path], apply: Callable[[Event], None], *, with_security: bool = True
) -> Header:
    """Apply a complete list of every kind. Several files add up."""
    paths = [paths] if isinstance(paths, Path) else paths
    replay, was_collecting = _Replay(apply, with_security), gc.isenabled()
    gc.disable()
    try:
        for kind in Kind:
            apply(ListBegan(kind))
        for path in files_in(paths, subfolders=True):
            replay.file(read_chunks(path, MAX_JSON_BYTES), name_of(path))
        if not replay.is_snapshot:
            raise _not_a_snapshot(", ".join(map(name_of, paths)))
        known = replay.known_kinds()
        for kind in Kind:
            apply(ListEnded(kind, available=kind in known))
    finally:
        if was_collecting:
            gc.enable()
    return replay.header


def _not_a_snapshot(source: str) -> InputError:
    remedy = "make one with `berth snapshot`, or with: kubectl get nodes,pods,daemonsets -A -o json"
    return InputError(f"{source}: holds no nodes, pods or DaemonSets ({remedy})")


class _Replay:
    """Applies each object in a file."""

    def __init__(self, apply: Callable[[Event], None], with_security: bool) -> None:
        self._apply, self._with_security = apply, with_security
        self._kinds: set[Kind] = set()
        self._empty_kinds: set[Kind] = set()
        self._implied_kinds: set[Kind] = set()  # Other objects show that the cluster has some of these.
        self.header = Header()
        self.is_snapshot = False
        self._other_kinds: set[str] = set()

    def known_kinds(self) -> set[Kind]:
        """The kinds of which the snapshot has every object. kubectl leaves no trace of a kind that is empty.

        A snapshot that does record its empty kinds was made with care, and so was not made without pods or
        DaemonSets, unless its other objects give that away.
        """
        basic = {Kind.POD, Kind.DAEMON_SET} - self._implied_kinds if self._empty_kinds else set()
        return {Kind.NODE, *self._kinds, *self._empty_kinds, *basic}

    def file(self, chunks: Iterator[bytes], source: str) -> None:
        data = next(chunks, b"")
        if not (head := _LIST_HEAD.match(data)):
            return self._whole(joined(chain([data], chunks)), source)
        after = self._list(data[head.end() :], chunks, source)
        if not _BETWEEN_DOCUMENTS.fullmatch(after):
            self._whole(after, f"{source}, after its first list")
        return None

    def _list(self, rest: bytes, chunks: Iterator[bytes], source: str) -> bytes:
        """Reads the items of kubectl's List as they come, which needs little memory. Returns what follows."""
        count = 0
        while True:
            items, stop = split(rest, 0)
            for index, raw in enumerate(items, count):
                self.item(raw, _Type(), f"{source}: items[{index}]", 1)
            count += len(items)
            if not (more := b"".join(islice(chunks, 1 + (len(rest) - stop) // CHUNK_BYTES))):
                break
            rest = rest[stop:] + more
        rest = b'{"items":[' + rest[stop:]
        end = end_of_value(rest, 0)
        try:
            parse(memoryview(rest)[:end])
        except NotJsonError as error:
            raise InputError(f"{source}: items[{count}]: {error}") from None
        return rest[end:]

    def _whole(self, data: bytes, source: str) -> None:
        # Logs may hold any bytes, so they go before the text is decoded. In UTF-16 they show only after.
        data = _without_logs(data, source)
        if not _STARTS_AS_JSON.match(data):
            data = _without_logs(decode_text(data, source).encode(), source)
        if _STARTS_AS_JSON.match(data):
            try:
                return self._documents([memoryview(data)[span] for span in _json_documents(data)], source)
            except NotJsonError as error:
                raise _syntax_error(data, source) or error from None
        check_size(len(data), MAX_BYTES, source)
        try:
            documents = [encode(value) for value in read_documents(data, source, last_key_wins=True)]
        except UnicodeError:
            raise InputError(f"{source}: holds half of a UTF-16 surrogate pair") from None
        return self._documents(documents, source)

    def _documents(self, documents: Sequence[Json], source: str) -> None:
        if not documents:
            raise _not_a_snapshot(source)
        for number, raw in enumerate(documents, 1):
            self.item(raw, _Type(), f"{source}: document {number}" if len(documents) > 1 else source)

    def item(self, raw: Json, implied: _Type, place: str, depth: int = 0) -> None:
        """Applies one object, or each object in a list."""
        if depth > MAX_DEPTH // 2 + 1:
            raise InputError(f"{place[:200]}: nested deeper than the limit of {MAX_DEPTH} levels")
        try:
            own, items = _open(raw, depth)
            if items is None:
                return self._object(raw, own if own.kind else implied)
        except InputError as error:
            name = name_in(raw)
            place += f" ({name})" if name and f"{name}:" not in str(error) else ""
            raise type(error)(f"{place}: {error}") from None
        self.is_snapshot |= not items
        # The API server leaves the kind out of a PodList's items.
        implied = _Type(own.api_version, own.kind.removesuffix("List"))
        if not items and (kind := _known_kind(implied)):
            self._empty_kinds.add(kind)
        for index, each in enumerate(items):
            self.item(each, implied, f"{place}: items[{index}]", depth + 1)
        return None

    def _object(self, raw: Json, its_type: _Type) -> None:
        if not its_type.kind:
            raise InputError("not a Kubernetes object: it has no kind")
        if (its_type.api_version, its_type.kind) == (HEADER_VERSION, HEADER_KIND):
            self.header = _decode_header(raw).spec
            self.header.unix_time()  # This refuses a time that can't be read, while its place is known.
            return
        if its_type.kind not in _KINDS and its_type.kind not in self._other_kinds:
            self._other_kinds.add(its_type.kind)
            if meant := misspelt(its_type.kind, [*_KINDS, "List"]):
                log.warning(
                    "skipping objects of the unknown kind %r (did you mean %s?)", its_type.kind[:100], meant
                )
        if (kind := _known_kind(its_type)) is None:
            return
        self.is_snapshot |= kind in (*ALWAYS, Kind.NAMESPACE)
        self._kinds.add(kind)
        event = listed(kind, raw, self._with_security)
        if isinstance(event.record, Pod):
            if not event.record.name:
                raise InputError("a pod has no name")
            if event.record.daemon_set:
                self._implied_kinds.add(Kind.DAEMON_SET)
        elif kind in WORKLOAD_KINDS:
            self._implied_kinds.add(Kind.POD)
        self._apply(event)


def _known_kind(its_type: _Type) -> Kind | None:
    kind = _KINDS.get(its_type.kind) or _KINDS.get(f"{its_type.kind}.{_group(its_type.api_version)}")
    # Custom resources reuse these names, as Longhorn's Node does.
    return kind if kind and _group(its_type.api_version) in ("", _group(SERVED[kind].api_version)) else None


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _without_logs(data: bytes, source: str) -> bytes:
    """Cuts out the logs that `kubectl cluster-info dump` writes between its lists. Line numbers are kept."""
    kept, position = [], 0
    while start := _LOG_START.search(data, position):
        # The closing marker follows the log directly, so it may not be at the start of a line.
        marker = b"==== END " + start[1]
        if (end := data.find(marker, start.end())) < 0:
            line = data.count(b"\n", 0, start.end()) + 1
            raise InputError(f"{source}:{line}: the dump ends inside a log, so it is incomplete")
        kept += [data[position : start.start()], b"\n" * data.count(b"\n", start.start(), end)]
        position = end + len(marker)
    return b"".join([*kept, data[position:]]) if kept else data


def _open(raw: Json, depth: int) -> tuple[_Type, list[memoryview] | None]:
    """Returns a value's type, and its items if it is a list."""
    if head := _KUBECTL_HEAD.match(raw):
        return _Type(head[1].decode(), head[2].decode()), None
    if depth == 0 and raw[:1] == b"[":
        return _Type(), elements(raw)
    own = _decode_type(raw)
    if own.kind and not own.kind.endswith("List"):
        return own, None
    items = members(raw).get("items", b"[]" if own.kind else None)
    return own, None if items is None else elements(items)


def _json_documents(data: bytes) -> Iterator[slice]:
    end = 0
    while (gap := _BETWEEN_DOCUMENTS.match(data, end)) and gap.end() < len(data):
        end = end_of_value(data, gap.end())
        yield slice(gap.end(), end)


def _syntax_error(data: bytes, source: str) -> InputError | None:
    """Finds the line of a fault, which the reading of single objects does not know."""
    for span in _json_documents(data):
        try:
            orjson.loads(memoryview(data)[span])
        except orjson.JSONDecodeError as error:
            line = data.count(b"\n", 0, span.start) + error.lineno
            return InputError(f"{source}:{line}: not valid JSON: {error.msg}")
    return None
