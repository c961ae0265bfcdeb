"""The routes on `--listen`: the verbs, the read-only API and the probes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import perf_counter

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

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
MAX_BUFFERED_BYTES = 2 * MAX_BODY_BYTES  # of bodies and replies, over all calls
_JSON = "application/json"
_CONTENT_TYPE = (b"content-type", _JSON.encode())
_STREAM_CHUNK_BYTES = 64 << 10
_REPLY_CHUNK_BYTES = 1 << 20


class _Rejected(InputError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class _Share:
    """The bytes that one call holds, out of the `total` that all do."""

    total = 0
    size = 0

    def grow(self, size: int) -> None:
        self.size += size
        _Share.total += size

    def release(self) -> None:
        self.grow(-self.size)


class _Verb:
    """A plain ASGI endpoint, since a Request and a Response would cost as much as the decision."""

    def __init__(
        self, name: str, answer: Callable[[bytes], Awaitable[bytes]], cluster: Cluster, metrics: Metrics
    ) -> None:
        self._answer = answer
        self._clock = cluster.clock
        self._metrics = metrics
        self._duration = metrics.durations.labels(name)
        self._bad_requests = metrics.bad_requests.labels(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, share = perf_counter(), _Share()
        try:
            status, reply = 200, await self._answer(await _read_body(scope, receive, share))
            self._metrics.last_call_at = self._clock()
            self._duration.observe(perf_counter() - began)
        except InputError as error:
            self._bad_requests.inc()
            status = error.status if isinstance(error, _Rejected) else 400
            reply = encode({"Error": str(error)[:1000]})
        finally:
            share.release()
        headers = [_CONTENT_TYPE, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        if len(reply) <= _REPLY_CHUNK_BYTES:
            await send({"type": "http.response.body", "body": reply})
        else:
            await _send_large(reply, send, share)


async def _read_body(scope: Scope, receive: Receive, share: _Share) -> bytes:
    declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    chunks = []
    while max(declared, share.size) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] != "http.request":
            raise _Rejected(400, "the body ended early")
        chunks.append(message["body"])
        share.grow(len(chunks[-1]))
        if _Share.total > MAX_BUFFERED_BYTES:
            raise _Rejected(429, "too many large calls at once")
        if not message.get("more_body") and share.size <= MAX_BODY_BYTES:
            return b"".join(chunks)
    raise _Rejected(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")


async def _send_large(reply: bytes, send: Send, share: _Share) -> None:
    """In pieces, each of which waits for the caller, so that a reply that is not being read still counts."""
    share.grow(len(reply))
    try:
        for start in range(0, len(reply), _REPLY_CHUNK_BYTES):
            end = start + _REPLY_CHUNK_BYTES
            await send(
                {"type": "http.response.body", "body": reply[start:end], "more_body": end < len(reply)}
            )
    finally:
        share.release()


def build_app(cluster: Cluster, extender: Extender, health: Health, metrics: Metrics) -> ASGIApp:
    def report(head: Callable[[], bytes], items: Callable[[Cluster], Iterator[Item]]) -> Response:
        if not cluster.synced:
            return Response(encode({"Error": health.staleness()}), 503, media_type=_JSON)
        return StreamingResponse(_stream(head(), items(cluster)), media_type=_JSON)

    async def nodes(_: Request) -> Response:
        return report(lambda: b"{", node_items)

    async def apps(_: Request) -> Response:
        return report(lambda: b'{"queues":%b,' % encode(queue_items(cluster)), app_items)

    answers = {"filter": extender.filter, "prioritize": extender.prioritize, "preempt": extender.preempt}
    verbs = {f"/{name}": _Verb(name, answer, cluster, metrics) for name, answer in answers.items()}
    routed = Starlette(
        routes=[
            *(Route(path, verb, methods=["POST"]) for path, verb in verbs.items()),
            Route("/v1/nodes", nodes),
            Route("/v1/apps", apps),
            *probe_routes(metrics.registry, health.staleness),
        ]
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Every pod waits for a verb, so those go past the middleware and the router.
        verb = verbs.get(scope["path"]) if scope.get("method") == "POST" else None
        await (verb or routed)(scope, receive, send)

    return app


async def _stream(head: bytes, items: Iterator[Item]) -> AsyncIterator[bytes]:
    """Item by item, so that a large report holds neither the loop nor much memory."""
    pacer, chunk, separator = Pacer(), bytearray(head + b'"items":['), b""
    for item in items:
        chunk += separator + encode(item)
        separator = b","
        if len(chunk) >= _STREAM_CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
        await pacer.breathe()
    yield bytes(chunk + b"]}")
