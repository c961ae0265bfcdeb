"""A connection to one API server, which retries requests and follows its credentials as they are rotated."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Self

import aiohttp

from extender.kube.auth.credentials import load_credentials
from extender.kube.auth.kubeconfig import KubeContext, read_profile
from extender.kube.errors import ApiError, CutShort, Disconnected, no_answer, refusal
from extender.kube.retries import with_retries
from extender.kube.transport import Request, Transport
from extender.model.errors import BerthError

__all__ = ["ApiError", "Connection", "Request", "connect"]

DEADLINE_SECONDS = 30.0
RELOAD_PAUSE_SECONDS = 1.0
LARGEST_REPLY_BYTES = 256 << 20

log = logging.getLogger(__name__)


async def connect(kubeconfig: Path | None = None, context: str | None = None) -> "Connection":
    """Loads the credentials. The server is not contacted until the first request."""
    return Connection(kubeconfig, *await _load(kubeconfig, context))


async def _load(kubeconfig: Path | None, context: str | None) -> tuple[KubeContext, Transport]:
    profile = await asyncio.to_thread(read_profile, kubeconfig, context)
    credentials = await load_credentials(profile)
    return profile, await asyncio.to_thread(Transport, profile, credentials)


class Connection:
    def __init__(self, kubeconfig: Path | None, profile: KubeContext, transport: Transport) -> None:
        self.namespace = profile.namespace
        self._kubeconfig = kubeconfig
        self._context = profile.context
        self._transport = transport
        self._reloading: asyncio.Task[None] | None = None
        self._has_answered = False
        self._next_reload = 0.0
        self._reload_failure: str | None = None

    @property
    def server(self) -> str:
        return self._transport.server

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])
        await self._transport.close()

    async def fetch(self, request: Request, deadline: float = DEADLINE_SECONDS) -> bytes:
        """Returns the body of a successful reply, or raises ApiError. The deadline is for each attempt."""

        async def attempt() -> bytes:
            with self._explaining(request):
                async with asyncio.timeout(deadline), self._respond(request) as response:
                    return await _read_body(request, response)

        return await with_retries(request, attempt, lambda: self._has_answered)

    async def stream(self, request: Request, silence: float) -> AsyncGenerator[bytes, None]:
        """Yields b"" once the server has accepted the request, then the reply as it arrives."""

        async def attempt() -> aiohttp.ClientResponse:
            with self._explaining(request):
                async with asyncio.timeout(min(silence, DEADLINE_SECONDS)):
                    return await stack.enter_async_context(self._respond(request))

        async with AsyncExitStack() as stack:
            response = await with_retries(request, attempt, lambda: self._has_answered)
            yield b""
            try:
                while True:
                    with self._explaining(request):
                        async with asyncio.timeout(silence):
                            chunk = await response.content.readany()
                    if not chunk:
                        return
                    yield chunk
            except Disconnected as error:
                raise CutShort(str(error)) from None

    @contextmanager
    def _explaining(self, request: Request) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise no_answer(request.action, self.server, error) from None

    @asynccontextmanager
    async def _respond(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._transport.credentials.outdated():
            await self._reload()
        for may_retry in (True, False):
            transport = self._transport
            async with transport.send(request) as response:
                self._has_answered = True
                if response.status < 300:
                    yield response
                    return
                body = await _read_body(request, response)
            if response.status != 401 or not may_retry:
                break
            if self._transport is transport:
                await self._reload()
            if self._transport is transport:
                break  # There are no newer credentials to try.
        error = refusal(request.action, body, response.status, response.headers.get("Retry-After", ""))
        if error.status == 401 and self._reload_failure:
            raise ApiError(f"{error}, and renewing them failed: {self._reload_failure}", 401)
        raise error

    async def _reload(self) -> None:
        if self._reloading is None or self._reloading.done():
            if time.monotonic() < self._next_reload:
                return
            self._reloading = asyncio.create_task(self._replace_transport())
        # Requests share one reload, and a slow plugin outlives the deadline of the request that began it.
        await asyncio.shield(self._reloading)

    async def _replace_transport(self) -> None:
        try:
            # The context is pinned, so `kubectl config use-context` never moves Berth to another cluster.
            _, transport = await _load(self._kubeconfig, self._context)
        except BerthError as error:
            # A certificate and its key are not replaced in one step, and the old ones may still work.
            if self._reload_failure is None:
                log.warning("keeping the old credentials: %s", error)
            self._reload_failure = str(error)
        else:
            self._reload_failure = None
            previous, self._transport = self._transport, transport
            await previous.retire()
        self._next_reload = time.monotonic() + RELOAD_PAUSE_SECONDS


async def _read_body(request: Request, response: aiohttp.ClientResponse) -> bytes:
    body = BytesIO()
    while body.write(await response.content.readany()):
        if body.tell() > LARGEST_REPLY_BYTES:
            raise ApiError(f"cannot {request.action}: the reply is over {LARGEST_REPLY_BYTES >> 20} MiB")
    return body.getvalue()
