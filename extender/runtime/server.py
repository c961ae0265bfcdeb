"""Serving HTTP, with bounds on what a slow or oversized request can hold."""

import asyncio
import math
import signal
import socket
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # One process may run two servers, so `until_signalled` handles the signals for both.


async def serve_http(app: ASGIApp, listener: socket.socket) -> None:
    """Serves until cancelled, then finishes the calls that are under way."""
    config = uvicorn.Config(
        app,
        http=_GuardedProtocol,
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
