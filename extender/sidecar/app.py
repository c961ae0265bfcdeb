"""The routes on `--listen`: the verbs, the read-only API and the probes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import perf_counter

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from extender.kube.tasks import Pacer
from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.reports.apps import Item, app_items, queue_items
from extender.reports.nodes import node_items
from extender.runtime.probes import probe_routes
from extender.sidecar.extender import Extender
from extender.sidecar.metrics import VERBS, Metrics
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


class _Verb:
    """An ASGI endpoint. Every pod waits for it, and a Request and a Response cost as much as the decision."""

    def __init__(self, name: str, answer: Callable[[bytes], Awaitable[bytes]], metrics: Metrics) -> None:
        self._name, self._answer, self._metrics = name, answer, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = perf_counter()
        try:
            reply = await self._answer(await _read_body(scope, receive))
        except InputError as error:
            self._metrics.bad_requests.labels(self._name).inc()
            status = error.status if isinstance(error, _Rejected) else 400
            await _reply(send, status, encode({"Error": str(error)[:1000]}))
        else:
            await _reply(send, 200, reply)
            self._metrics.count_answer(self._name, perf_counter() - began)


async def _reply(send: Send, status: int, body: bytes) -> None:
    """Sends a large body in pieces, so that it counts as buffered until the caller has read it."""
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    _Buffered.total += len(body)
    try:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for start in range(0, len(body), _REPLY_CHUNK_BYTES):
            end = start + _REPLY_CHUNK_BYTES
            await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})
    finally:
        _Buffered.total -= len(body)


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    too_large = int(dict(scope["headers"]).get(b"content-length", 0)) > MAX_BODY_BYTES
    chunks, size = [], 0
    try:
        while not too_large:
            message = await receive()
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


def build_app(extender: Extender) -> ASGIApp:
    cluster, health, metrics = extender.state.cluster, extender.state.health, extender.state.metrics

    def report(head: Callable[[], bytes], items: Callable[[Cluster], Iterator[Item]]) -> Response:
        if not cluster.synced:
            return Response(encode({"Error": health.staleness()}), 503, media_type=_JSON)
        return StreamingResponse(_stream(head(), items(cluster)), media_type=_JSON)

    async def nodes(_: Request) -> Response:
        return report(lambda: b"{", node_items)

    async def apps(_: Request) -> Response:
        return report(lambda: b'{"queues":%b,' % encode(queue_items(cluster)), app_items)

    async def refusals(_: Request) -> Response:
        return Response(encode(extender.state.refusals.history.report()), media_type=_JSON)

    verbs = {f"/{name}": _Verb(name, getattr(extender, name), metrics) for name in VERBS}
    routes = [Route(path, verb, methods=["POST"]) for path, verb in verbs.items()]
    routes += [Route("/v1/nodes", nodes), Route("/v1/apps", apps), Route("/v1/refusals", refusals)]
    router = Router(routes + probe_routes(metrics.registry, health.staleness))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Every pod waits for the verbs, so they skip the router.
        verb = verbs.get(scope["path"]) if scope.get("method") == "POST" else None
        await (verb or router)(scope, receive, send)

    return app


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
