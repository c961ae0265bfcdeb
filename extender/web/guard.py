"""The page has no login, so it keeps other machines and other sites away."""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from extender.model.errors import InputError
from extender.runtime.server import split_address
from extender.web.render import STYLE_HASH, render

_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src '{STYLE_HASH}'; script-src 'self'; "
    "connect-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def check_address(address: str, *, allow_remote: bool) -> None:
    host, _ = split_address(address)
    try:
        is_loopback = ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not (is_loopback or allow_remote):
        raise InputError(
            f"--listen {address} is not loopback, and the page has no login "
            "(--allow-remote shows the cluster to whoever can reach it)"
        )


class Guard:
    """Another site can point its own name at this address, or make a browser send a request here."""

    def __init__(self, app: ASGIApp, host_names: Iterable[str]) -> None:
        self._app = app
        self._names = {"localhost", "127.0.0.1", "::1", *(name.lower() for name in host_names if name)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name, colon, port = host.rpartition(":")
        name = (name if colon and port.isdigit() else host).removeprefix("[").removesuffix("]")
        if name not in self._names and name != scope["server"][0].removeprefix("::ffff:"):
            return PlainTextResponse("berth web answers only to its own names. --host NAME adds one.\n", 421)
        is_own = headers.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
        if is_own and headers.get("sec-fetch-site", "none") in ("none", "same-origin"):
            return None
        if scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document":
            # A link that was shared on another site takes one more click, which that site can't make.
            query = scope["query_string"].decode("latin-1")
            target = f"/{quote(scope['path'].lstrip('/'))}{'?' * bool(query)}{query}"
            return HTMLResponse(render("elsewhere.html", target=target), 403)
        return PlainTextResponse("berth web refuses requests from other origins.\n", 403)
