"""The routes that may face the network: probes and metrics."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route


def probe_routes(registry: CollectorRegistry, not_ready: Callable[[], str | None]) -> list[Route]:
    """`not_ready` returns the reason why the process is not ready, or None when it is."""

    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        reason = not_ready()
        return PlainTextResponse("ok\n") if reason is None else PlainTextResponse(f"{reason}\n", 503)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]


def probes_app(registry: CollectorRegistry, not_ready: Callable[[], str | None]) -> Starlette:
    return Starlette(routes=probe_routes(registry, not_ready))
