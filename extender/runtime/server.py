"""Serving HTTP, with bounds on what a slow or oversized request can hold."""

import asyncio
import math
import re
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from extender.model.errors import BerthError

# Go's client keeps an idle connection for 90 s, and fails a call if the server closes it first.
KEEP_ALIVE_SECONDS = 120
REQUEST_SECONDS = 30.0  # A caller has this long to send a request, and again to read the reply.
MAX_HEADER_BYTES = 256 << 10
MAX_CONNECTIONS = 256
MAX_PIPELINED = 32  # This many requests may be sent ahead of their replies. Go sends none.
_CHECK_SECONDS = 1.0
_SHUTDOWN_SECONDS = 3

# A shortcut gets a POST's body and a function that sends the JSON reply. If it can't reply at once, it
# returns the rest of its work, which the application then finds in its scope under this key.
UNFINISHED = "berth.unfinished"
Unfinished = Callable[[], Awaitable[bytes]]
Shortcut = Callable[[bytes, Callable[[bytes], None]], Unfinished | None]
# These two bound the memory that shortcuts hold, since the application doesn't count it.
_SHORTCUT_BYTES, _SHORTCUT_CONNECTIONS = 128 << 10, 8
_INERT_HEADERS = rb"(?:(?:Host|User-Agent|Content-Type|Accept-Encoding): [ -~]{1,255}\r\n){0,4}"
_PLAIN_POST = re.compile(
    rb"POST (/[a-z]{1,20}) HTTP/1\.1\r\n%bContent-Length: ([0-9]{1,6})\r\n%b\r\n"
    % (_INERT_HEADERS, _INERT_HEADERS)
)
_JSON_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise BerthError(f"cannot listen on {address!r}: expected HOST:PORT, such as 127.0.0.1:8888")
    return host.removeprefix("[").removesuffix("]"), int(port)


def listen(address: str) -> socket.socket:
    """Bind HOST:PORT. An empty host is every interface, as in Go."""
    host, port = split_address(address)
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except (OSError, TypeError, ValueError) as error:
        cause = getattr(error.__context__ or error, "strerror", error)
        raise BerthError(f"cannot listen on {address}: {cause}") from None


class _JoiningTransport:
    """Sends a verb's status line and headers together with its body, which follows at once.

    uvicorn writes the two apart. That costs a second system call, and wakes the caller twice.
    """

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        elif self._head:
            self._transport.write(self._head + data)
            self._head = b""
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _GuardedProtocol(HttpToolsProtocol):
    """Adds the limits that uvicorn lacks: on headers, on pipelining, and on slow requests and replies."""

    _bytes_without_body = 0
    _send_by = _take_by = math.inf
    _active_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        # The idlest connection is closed, so that a flood of them can't lock out a probe or the scheduler.
        if len(self.connections) >= MAX_CONNECTIONS:
            idlest = min(self.connections, key=lambda each: getattr(each, "_active_at", 0.0))
            self.connections.discard(idlest)
            idlest.transport.abort()
        super().connection_made(transport)
        self._active_at = monotonic()
        self._send_by = self._active_at + KEEP_ALIVE_SECONDS
        self._check_timer = self.loop.call_later(_CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._check_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._bytes_without_body += len(data)
        self._active_at = monotonic()
        if self._send_by == math.inf:
            self._send_by = self._active_at + KEEP_ALIVE_SECONDS
        super().data_received(data)
        if len(self.pipeline) > MAX_PIPELINED:
            self.pipeline.clear()
            self.transport.abort()
        elif self._bytes_without_body > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than {MAX_HEADER_BYTES >> 10} KiB.")

    def on_message_begin(self) -> None:
        self._send_by = self._active_at + REQUEST_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle is not None and self.scope["method"] == "POST":
            self.cycle.transport = _JoiningTransport(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_without_body, self._send_by = 0, math.inf
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._take_by = min(self._take_by, monotonic() + REQUEST_SECONDS)
        super().pause_writing()

    def resume_writing(self) -> None:
        # The time is for the whole reply, or a caller could hold it by reading a little now and then.
        if self.cycle is None or self.cycle.response_complete:
            self._take_by = math.inf
        super().resume_writing()

    def on_response_complete(self) -> None:
        if not self.flow.write_paused:
            self._take_by = math.inf
        super().on_response_complete()

    def _check(self) -> None:
        if monotonic() > min(self._send_by, self._take_by):
            self.transport.abort()
        else:
            self._check_timer = self.loop.call_later(_CHECK_SECONDS, self._check)


class _ShortcutProtocol(_GuardedProtocol):
    """Answers a plain POST as soon as it is read. Every pod waits for one, and ASGI adds a third to its time.

    Any other request goes to uvicorn unchanged, and so does one that can't be answered at once.
    """

    def __init__(self, *arguments: Any, shortcuts: Mapping[bytes, Shortcut], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._shortcuts = shortcuts
        self._is_parsing = False  # uvicorn has the start of a request.
        self._head: re.Match[bytes] | None = None
        self._received = b""

    def data_received(self, data: bytes) -> None:
        self._active_at = monotonic()
        if (head := self._head or self._begin(data)) is None:
            super().data_received(data)
            return
        self._received += data
        missing = head.end() + int(head[2]) - len(self._received)
        if missing < 0:
            self._hand_over()
        elif missing == 0:
            self._head = (
                None  # If the shortcut raises, the connection is closed and the call is not repeated.
            )
            if unfinished := self._shortcuts[head[1]](self._received[head.end() :], self._send):
                self._hand_over()
                self.scope[UNFINISHED] = unfinished  # type: ignore[literal-required]

    def _begin(self, data: bytes) -> re.Match[bytes] | None:
        is_busy = (
            self._is_parsing or self.flow.write_paused or (self.cycle and not self.cycle.response_complete)
        )
        head = None if is_busy or len(self.connections) > _SHORTCUT_CONNECTIONS else _PLAIN_POST.match(data)
        if head and head[1] in self._shortcuts and int(head[2]) <= _SHORTCUT_BYTES:
            self._unset_keepalive_if_required()
            self._head, self._send_by = head, self._active_at + REQUEST_SECONDS
        return self._head

    def _send(self, reply: bytes) -> None:
        self.transport.write(_JSON_REPLY % (len(reply), reply))
        self._received, self._send_by = b"", self._active_at + KEEP_ALIVE_SECONDS

    def _hand_over(self) -> None:
        received, self._head, self._received = self._received, None, b""
        super().data_received(received)

    def on_message_begin(self) -> None:
        self._is_parsing = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_parsing = False
        super().on_message_complete()

    def shutdown(self) -> None:
        if self._head:
            self._hand_over()
        super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._head:
            self._hand_over()
        super().connection_lost(exc)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # One process may run two servers, so `until_signalled` handles the signals for both.


async def serve_http(
    app: ASGIApp, listener: socket.socket, shortcuts: Mapping[bytes, Shortcut] | None = None
) -> None:
    """Serves until cancelled, then finishes the calls that are under way. `shortcuts` go by path."""
    config = uvicorn.Config(
        app,
        http=partial(_ShortcutProtocol, shortcuts=shortcuts or {}),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


async def until_signalled(job: Coroutine[Any, Any, None]) -> None:
    """Run a job, and cancel it on SIGTERM or SIGINT."""
    task = asyncio.create_task(job)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
