"""The wire format of lists and watches. Objects are cut out of the JSON but not parsed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec import field

from extender.kube.connection import Connection, Request
from extender.kube.errors import ApiError, refusal
from extender.model.decoding import Json, Shape, decoder, elements, members, parse
from extender.model.errors import InputError

# About this much JSON can be split in a millisecond.
PAGE_BYTES = 1 << 19
FIRST_PAGE_ITEMS = 100
PAGE_ITEMS = range(10, 2001)
# etcd stores at most a few megabytes for an object, and JSON's escapes can make that six times as long.
LONGEST_LINE_BYTES = 32 << 20

Change = Literal["ADDED", "MODIFIED", "DELETED"]


class Garbled(ApiError):
    """A watch sent something unreadable. Resuming would fetch it again, so only a new list gets past it."""


class _Metadata(Shape):
    resource_version: str
    continue_token: str = field(default="", name="continue")


class _Versioned(Shape):
    metadata: _Metadata


_decode_metadata = decoder(_Metadata)
_decode_versioned = decoder(_Versioned)


@dataclass(frozen=True)
class Page:
    items: list[memoryview]
    version: str
    continue_token: str


class Collection:
    """The objects of one resource that a namespace and selectors pick."""

    def __init__(self, name: str, path: str, field_selector: str | None, label_selector: str | None) -> None:
        self.name = name
        self._path = path
        self._limit = FIRST_PAGE_ITEMS
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._selectors = {key: value for key, value in selectors.items() if value}

    async def page(self, connection: Connection, continue_token: str = "") -> Page:
        """The API server limits a page by count, so each page's size sets the count for the next."""
        page, size = await self._fetch(connection, self._limit, continue_token)
        if page.items:
            self._limit = max(PAGE_ITEMS[0], min(PAGE_BYTES * len(page.items) // size, PAGE_ITEMS[-1]))
        return page

    async def latest_version(self, connection: Connection) -> str:
        page, _ = await self._fetch(connection, 1, "")
        return page.version

    def watch_request(self, version: str, seconds: int) -> Request:
        query = self._selectors | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        return Request(f"watch {self.name}", "GET", self._path, query)

    async def _fetch(self, connection: Connection, limit: int, continue_token: str) -> tuple[Page, int]:
        query = self._selectors | {"limit": str(limit)}
        if continue_token:
            query["continue"] = continue_token
        body = await connection.fetch(Request(f"list {self.name}", "GET", self._path, query))
        try:
            listed = members(body.strip())
            metadata, items = _decode_metadata(listed["metadata"]), elements(listed.get("items", b"[]"))
        except (InputError, KeyError):
            raise ApiError(
                f"cannot list {self.name}: {connection.server} did not answer with a list"
            ) from None
        return Page(items, metadata.resource_version, metadata.continue_token), len(body)


class EventReader:
    """Reads one watch stream, whose chunks may end anywhere."""

    def __init__(self, action: str) -> None:
        self._action = action
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[Change | Literal["BOOKMARK"], Json, str]]:
        """Yields each finished event's type, object and resource version. An ERROR event is raised."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self._partial = bytes(self._partial) + lines[0], bytearray()
        self._partial += rest
        yield from map(self._read, filter(None, lines))
        if len(self._partial) > LONGEST_LINE_BYTES:
            raise Garbled(f"cannot {self._action}: an event is over {LONGEST_LINE_BYTES >> 20} MiB")

    def finish(self) -> None:
        if self._partial:
            raise ApiError(f"cannot {self._action}: the stream ended in the middle of an event")

    def _read(self, line: bytes) -> tuple[Change | Literal["BOOKMARK"], Json, str]:
        with suppress(InputError, KeyError):
            event = members(line.strip())
            change, raw = parse(event["type"]), event["object"]
            if change in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK"):
                return change, raw, _decode_versioned(raw).metadata.resource_version
            if change == "ERROR":
                raise refusal(self._action, bytes(raw))
        raise Garbled(f"cannot {self._action}: the server sent something that is not an event")
