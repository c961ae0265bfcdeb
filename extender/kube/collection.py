"""The wire format of lists and watches. Objects are cut out of the JSON but not parsed."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Literal

from msgspec import field

from extender.kube.connection import DEADLINE_SECONDS, Connection, Request
from extender.kube.errors import ApiError, refusal
from extender.model.decoding import Json, Shape, decoder, members, parse
from extender.model.errors import InputError
from extender_core.outline import split

PAGE_ITEMS = 2000
# etcd stores at most a few megabytes for an object, and JSON's escapes can make that six times as long.
LONGEST_LINE_BYTES = 32 << 20
_ITEMS_BEGIN = re.compile(rb'"items"\s*:\s*\[')

Change = Literal["ADDED", "MODIFIED", "DELETED"]


class Garbled(ApiError):
    """A watch sent something unreadable. Resuming would fetch it again, so only a new list gets past it."""


class _Metadata(Shape):
    resource_version: str
    continue_token: str = field(default="", name="continue")


class _Versioned(Shape):
    metadata: _Metadata


class _EmptiedList(_Versioned):
    items: tuple[()] = ()


_decode_list = decoder(_EmptiedList)
_decode_versioned = decoder(_Versioned)


class Page:
    """One reply to a list request, which is read as it arrives."""

    def __init__(self, connection: Connection, request: Request) -> None:
        self.version = ""  # Kubernetes' own kinds give this before their items, and custom resources after.
        self.continue_token = ""
        self._connection = connection
        self._request = request
        self._head = b""

    async def batches(self) -> AsyncGenerator[list[memoryview], None]:
        """Yields the items, a few at a time. The first batch is empty, and follows the list's opening."""
        rest = b""
        async with aclosing(self._connection.stream(self._request, DEADLINE_SECONDS)) as chunks:
            async for chunk in chunks:
                rest += chunk
                if not self._head and (found := _ITEMS_BEGIN.search(rest)):
                    self._head, rest = rest[: found.end()], rest[found.end() :]
                    with suppress(ApiError):
                        self._read_metadata(self._head + b"]}")
                    yield []
                if self._head:
                    items, stop = split(rest, 0)
                    rest = rest[stop:]
                    yield items
                if len(rest) > LONGEST_LINE_BYTES:
                    raise self._not_a_list()
        self._read_metadata(self._head + rest)
        if not self._head:
            yield []

    def _read_metadata(self, without_items: bytes) -> None:
        try:
            listed = _decode_list(without_items)
        except InputError:
            raise self._not_a_list() from None
        self.version, self.continue_token = listed.metadata.resource_version, listed.metadata.continue_token

    def _not_a_list(self) -> ApiError:
        return ApiError(
            f"cannot {self._request.action}: {self._connection.server} did not answer with a list"
        )


class Collection:
    """The objects of one resource that a namespace and selectors pick."""

    def __init__(self, name: str, path: str, field_selector: str | None, label_selector: str | None) -> None:
        self.name = name
        self._path = path
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._selectors = {key: value for key, value in selectors.items() if value}

    def page(self, connection: Connection, continue_token: str = "", *, cached: bool = False) -> Page:
        """With `cached`, the server may answer from its watch cache, with everything in one reply."""
        query = self._selectors | {"limit": str(PAGE_ITEMS)}
        if continue_token:
            query["continue"] = continue_token
        elif cached:
            query["resourceVersion"] = "0"
        return Page(connection, Request(f"list {self.name}", "GET", self._path, query))

    async def latest_version(self, connection: Connection) -> str:
        page = Page(
            connection, Request(f"list {self.name}", "GET", self._path, self._selectors | {"limit": "1"})
        )
        async for _ in page.batches():
            pass
        return page.version

    def watch_request(self, version: str, seconds: int) -> Request:
        query = self._selectors | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        return Request(f"watch {self.name}", "GET", self._path, query)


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
