"""The routes on `--listen`: the verbs, the read-only API and the probes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import perf_counter

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from extender.analysis.reports import Item, app_items, node_items, queue_items
from extender.kube.pacing import Pacer
from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.runtime.probes import probe_routes
from extender.sidecar.extender import Extender
from extender.sidecar.health import Health
from extender.sidecar.metrics import Metrics
from extender.state.cluster import Cluster

MAX_BODY_BYTES = 128 << 20
MAX_BUFFERED_BYTES = 2 * MAX_BODY_BYTES  # This covers the bodies and the replies of all calls.
_JSON = "application/json"
_STREAM_CHUNK_BYTES = 64 << 10
_REPLY_CHUNK_BYTES = 1 << 20


class _Rejected(InputError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class _Buffered:
    """Counts the bytes that all calls hold in memory."""

    total = 0


class _LargeResponse(Response):
    """Sends its body in pieces, so that it counts as buffered until the caller has read it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _Buffered.total += len(self.body)
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            for start in range(0, len(self.body), _REPLY_CHUNK_BYTES):
                piece = self.body[start : start + _REPLY_CHUNK_BYTES]
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            _Buffered.total -= len(self.body)


async def _read_body(request: Request) -> bytes:
    too_large = int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES
    chunks, size = [], 0
    try:
        while not too_large:
            message = await request.receive()
            if message["type"] != "http.request":
                raise InputError("the body ended early")
            chunks.append(message["body"])
            size += len(chunks[-1])
            _Buffered.total += len(chunks[-1])
            if _Buffered.total > MAX_BUFFERED_BYTES:
                raise _Rejected(429, "too many large calls at once")
            too_large = size > MAX_BODY_BYTES
            if not (too_large or message.get("more_body")):
                return b"".join(chunks)
    finally:
        _Buffered.total -= size
    raise _Rejected(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")


def build_app(cluster: Cluster, extender: Extender, health: Health, metrics: Metrics) -> Starlette:
    def verb(name: str, answer: Callable[[bytes], Awaitable[bytes]]) -> Route:
        duration, bad_requests = metrics.durations.labels(name), metrics.bad_requests.labels(name)

        async def endpoint(request: Request) -> Response:
            began = perf_counter()
            try:
                reply = await answer(await _read_body(request))
            except InputError as error:
                bad_requests.inc()
                status = error.status if isinstance(error, _Rejected) else 400
                return Response(encode({"Error": str(error)[:1000]}), status, media_type=_JSON)
            metrics.last_call_at = cluster.clock()
            duration.observe(perf_counter() - began)
            return (_LargeResponse if len(reply) > _REPLY_CHUNK_BYTES else Response)(reply, media_type=_JSON)

        return Route(f"/{name}", endpoint, methods=["POST"])

    def report(head: Callable[[], bytes], items: Callable[[Cluster], Iterator[Item]]) -> Response:
        if not cluster.synced:
            return Response(encode({"Error": health.staleness()}), 503, media_type=_JSON)
        return StreamingResponse(_stream(head(), items(cluster)), media_type=_JSON)

    async def nodes(_: Request) -> Response:
        return report(lambda: b"{", node_items)

    async def apps(_: Request) -> Response:
        return report(lambda: b'{"queues":%b,' % encode(queue_items(cluster)), app_items)

    return Starlette(
        routes=[
            verb("filter", extender.filter),
            verb("prioritize", extender.prioritize),
            verb("preempt", extender.preempt),
            Route("/v1/nodes", nodes),
            Route("/v1/apps", apps),
            *probe_routes(metrics.registry, health.staleness),
        ]
    )


async def _stream(head: bytes, items: Iterator[Item]) -> AsyncIterator[bytes]:
    """Encodes a report item by item, so that a large one neither blocks calls nor takes much memory."""
    pacer, chunk, separator = Pacer(), bytearray(head + b'"items":['), b""
    for item in items:
        chunk += separator + encode(item)
        separator = b","
        if len(chunk) >= _STREAM_CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
        await pacer.breathe()
    yield bytes(chunk + b"]}")
