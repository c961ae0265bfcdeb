"""A loopback proxy in front of an API server, for the faults that the real one can't be made to show."""

import asyncio
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from tests.harness.processes import free_port

FORWARDED_HEADERS = ("Authorization", "Accept", "Content-Type")


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)
    body: bytes = b""

    @property
    def watch(self):
        return self.query.get("watch") in ("true", "1")

    @property
    def resource(self):
        """Meaningful for lists and watches."""
        return self.path.rpartition("/")[2]


@dataclass(eq=False)
class _Stream:
    resource: str
    chunks: asyncio.Queue = field(default_factory=asyncio.Queue)  # Of (when due, bytes or None for the end).
    silent: bool = False
    cut_next: bool = False
    holds_chunk: bool = False


class Proxy:
    """Point a client at `kubeconfig`. Where a method takes `resources` (plurals), none means all."""

    def __init__(self, plane, token=None):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = plane.write_kubeconfig({"token": token or plane.tokens["admin"]}, server=self.url)
        self.requests = []  # Of Seen.
        self._plane = plane
        self._streams = set()
        self._delay = (0.0, ())
        self._held = None
        self._faults = []
        self._server = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.come_back()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.go_down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def open_watches(self, *resources):
        return sum(not stream.silent for stream in self._matching(resources))

    def watched(self):
        """The resources that have an open stream."""
        return {stream.resource for stream in self._matching(())}

    def owes_events(self):
        return any(stream.holds_chunk or not stream.chunks.empty() for stream in self._matching(()))

    def delay_watches(self, seconds, *resources):
        """Each event arrives this much later. Throughput is unchanged."""
        self._delay = (seconds, resources)

    def hold(self, *resources):
        """Keeps back all events, on new streams too, until `resume`."""
        self._held = resources

    def resume(self):
        self._held = None

    def go_silent(self, *resources):
        """The open streams never send or close again. New ones work."""
        for stream in self._matching(resources):
            stream.silent = True

    def end_silence(self):
        """The streams that went silent catch up."""
        for stream in self._matching(()):
            stream.silent = False

    def drop_watches(self, *resources):
        """Drops the open streams' connections at once."""
        self.inject(ConnectionResetError(), *resources)

    def cut_mid_line(self, *resources):
        """Each open stream sends half of its next event, and drops the connection."""
        for stream in self._matching(resources):
            stream.cut_next = True

    def inject(self, data, *resources):
        """Sends these bytes down the open streams, or with None ends them cleanly."""
        for stream in self._matching(resources):
            self._loop.call_soon_threadsafe(stream.chunks.put_nowait, (0, data))

    def expire_watches(self, *resources):
        """Ends the open streams with 410, as the API server does, which forces a new list."""
        expired = _status(410, reason="Expired", message="too old resource version")
        self.inject(orjson.dumps({"type": "ERROR", "object": expired}) + b"\n", *resources)
        self.inject(None, *resources)

    def fail(self, status, times=1, *, retry_after=None, when=lambda seen: True, body=None):
        """Answers the next `times` requests (math.inf: until `heal`) for which `when(Seen)` is true.

        With a status of None, it drops their connections.
        """
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        reply = {"status": status, "headers": headers, "body": body or orjson.dumps(_status(status))}
        self._faults.append({"left": times, "when": when, "reply": reply})

    def heal(self):
        self._faults = []

    def go_down(self):
        """Drops every connection, and refuses new ones until `come_back`."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    def come_back(self):
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def _matching(self, resources):
        return [stream for stream in self._streams.copy() if not resources or stream.resource in resources]

    async def _listen(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._plane.serving_certificate, self._plane.serving_key)
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._plane.tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"Accept-Encoding": "identity"},
        )
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listener = await self._loop.create_server(self._server, "127.0.0.1", self.port, ssl=tls)

    async def _close(self):
        if self._server is None:
            return
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        self._server = None
        await self._upstream.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _handle(self, request):
        seen = Seen(request.method, request.path, dict(request.query), dict(request.headers))
        self.requests.append(seen)
        seen.body = await request.content.read()
        for fault in self._faults:
            if fault["left"] > 0 and fault["when"](seen):
                fault["left"] -= 1
                if fault["reply"]["status"] is None:
                    return _drop(request)
                return web.Response(content_type="application/json", **fault["reply"])
        headers = {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}
        url = URL(self._plane.url + request.raw_path, encoded=True)
        with suppress(aiohttp.ClientError, OSError):
            body = seen.body or None
            async with self._upstream.request(request.method, url, headers=headers, data=body) as upstream:
                kept = {
                    key: upstream.headers[key]
                    for key in ("Content-Type", "Retry-After")
                    if key in upstream.headers
                }
                if seen.watch and upstream.status == 200:
                    return await self._relay(
                        request, web.StreamResponse(headers=kept), upstream, seen.resource
                    )
                if "limit" in seen.query:  # A list may be too large to hold.
                    response = web.StreamResponse(status=upstream.status, headers=kept)
                    await response.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        await response.write(chunk)
                    return response
                return web.Response(status=upstream.status, headers=kept, body=await upstream.read())
        return _drop(request)

    async def _relay(self, request, response, upstream, resource):
        stream = _Stream(resource)
        reading = asyncio.create_task(self._read(upstream, stream))
        self._streams.add(stream)
        try:
            await response.prepare(request)
            while True:
                due, chunk = await stream.chunks.get()
                stream.holds_chunk = True
                while time.monotonic() < due or stream.silent or self._holds(resource):
                    await asyncio.sleep(max(due - time.monotonic(), 0.01))
                stream.holds_chunk = False
                if chunk is None:
                    return response
                if isinstance(chunk, Exception):
                    raise chunk
                if stream.cut_next:
                    await response.write(chunk[: max(1, chunk.find(b"\n") // 2)])
                    raise ConnectionResetError
                await response.write(chunk)
        finally:
            self._streams.remove(stream)
            reading.cancel()

    def _holds(self, resource):
        held = self._held
        return held is not None and (not held or resource in held)

    async def _read(self, upstream, stream):
        def enqueue(chunk):
            seconds, resources = self._delay
            delay = seconds if not resources or stream.resource in resources else 0
            stream.chunks.put_nowait((time.monotonic() + delay, chunk))

        try:
            async for chunk in upstream.content.iter_any():
                enqueue(chunk)
            enqueue(None)
        except (aiohttp.ClientError, OSError) as error:
            enqueue(error)


def _drop(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)


def _status(code, reason="", message="made up by the test's proxy"):
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }
