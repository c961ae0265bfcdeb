"""The `oidc` auth-provider: sends its ID token, and refreshes and saves it as kubectl does.

The client's own refresh does not check the provider's certificate unless the kubeconfig names an authority.
"""

import asyncio
import base64
import fcntl
import math
import os
import ssl
import time
from typing import Any, BinaryIO
from urllib.parse import quote_plus

import aiohttp
import orjson
from yarl import URL

from extender.config.documents import write_yaml
from extender.kube.auth.kubeconfig import KubeContext, OidcSettings, read_document, read_user
from extender.kube.auth.proxies import is_loopback, proxy_for
from extender.kube.auth.trust import trust_as_go_does
from extender.kube.errors import no_answer, one_line
from extender.model.errors import BerthError

DEADLINE_SECONDS = 30.0
EXPIRY_MARGIN_SECONDS = 10.0

_ACTION = "refresh the OIDC id-token"
# The provider's other words are never shown, because they may repeat the request.
_OAUTH_ERRORS = ("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client")


def refresh_at(token: str) -> float:
    """Returns when a token is due to be refreshed. One that can't be read is due now."""
    try:
        _, payload, _ = token.strip().split(".")
        claims = orjson.loads(base64.urlsafe_b64decode(payload + "=="))
        return float(claims.get("exp", math.inf)) - EXPIRY_MARGIN_SECONDS
    except (ValueError, TypeError, AttributeError):
        return 0.0


async def id_token(profile: KubeContext, settings: OidcSettings, authority: bytes | None) -> str:
    if time.time() < refresh_at(settings.id_token):
        return settings.id_token
    if not (settings.refresh_token and settings.idp_issuer_url and settings.client_id):
        raise BerthError(
            f"{profile.source}: the auth-provider has no valid id-token, and a refresh needs "
            "refresh-token, idp-issuer-url and client-id: log in again"
        )
    path = profile.user_file
    try:
        # A refresh token may work only once, so it is not spent unless its successor can be saved.
        with path.open("r+b") as file:
            # Several contexts and processes can share a user. The first refreshes, and the rest read that.
            await asyncio.to_thread(fcntl.flock, file, fcntl.LOCK_EX)
            latest = read_user(path, profile.user_name).auth_provider
            if latest and time.time() < refresh_at(latest.config.id_token):
                return latest.config.id_token
            tokens = await _refresh(settings, authority)
            _save(file, profile, tokens)
    except OSError as error:
        raise BerthError(f"cannot {_ACTION}: {path} can't be written ({error.strerror})") from None
    return tokens["id-token"]


async def _refresh(settings: OidcSettings, authority: bytes | None) -> dict[str, str]:
    """Returns the kubeconfig's keys that have new values."""
    timeout = aiohttp.ClientTimeout(DEADLINE_SECONDS)
    connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(_trusting, authority))
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        discovery = f"{settings.idp_issuer_url.rstrip('/')}/.well-known/openid-configuration"
        status, reply = await _ask(session, "GET", discovery)
        if not isinstance(endpoint := reply.get("token_endpoint"), str):
            raise BerthError(f"cannot {_ACTION}: the provider named no token_endpoint (HTTP {status})")
        for request in _grants(settings):
            status, reply = await _ask(session, "POST", endpoint, allow_redirects=False, **request)
            if status == 200:
                break
        else:
            cause = f", {reply['error']}" if reply.get("error") in _OAUTH_ERRORS else ""
            raise BerthError(f"cannot {_ACTION}: the provider refused (HTTP {status}{cause}): log in again")
    tokens = {"id-token": reply.get("id_token"), "refresh-token": reply.get("refresh_token")}
    issued = {key: token for key, token in tokens.items() if token and isinstance(token, str)}
    if "id-token" not in issued:
        raise BerthError(f"cannot {_ACTION}: the provider gave no id_token: log in with the scope openid")
    return issued


def _grants(settings: OidcSettings) -> list[dict[str, Any]]:
    """Some providers want the client's name in a header and some in the form, so kubectl tries both."""
    form = {"grant_type": "refresh_token", "refresh_token": settings.refresh_token}
    client = {"client_id": settings.client_id, "client_secret": settings.client_secret}
    basic = base64.b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    return [
        {"data": form, "headers": {"Authorization": f"Basic {basic}"}},
        {"data": form | {key: value for key, value in client.items() if value}},
    ]


def _trusting(authority: bytes | None) -> ssl.SSLContext:
    pem = None if authority is None else authority.decode("ascii", errors="ignore") or "empty"
    try:
        context = ssl.create_default_context(cadata=pem)
    except ssl.SSLError:
        raise BerthError(f"cannot {_ACTION}: idp-certificate-authority holds no certificate") from None
    trust_as_go_does(context)
    return context


async def _ask(
    session: aiohttp.ClientSession, method: str, address: str, **request: Any
) -> tuple[int, dict[str, Any]]:
    url = _protected(address)
    try:
        async with session.request(method, url, proxy=proxy_for(url, os.environ), **request) as response:
            for hop in (*response.history, response):
                _protected(str(hop.url))
            reply = orjson.loads(await response.read())
    except (aiohttp.ClientError, OSError, ValueError) as error:
        if not isinstance(error, orjson.JSONDecodeError):
            raise BerthError(str(no_answer(_ACTION, one_line(str(url.origin())), error))) from None
        reply = {}
    return response.status, reply if isinstance(reply, dict) else {}


def _protected(address: str) -> URL:
    try:
        url = URL(address)
        if url.host and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))):
            return url
    except ValueError:
        pass
    raise BerthError(f"cannot {_ACTION}: the provider's address is not an https URL")


def _save(file: BinaryIO, profile: KubeContext, tokens: dict[str, str]) -> None:
    """Writes in place, as kubectl does, which keeps the file's owner, mode, links and mounts."""
    document = read_document(profile.user_file)
    for entry in document.get("users") or ():
        if entry and entry.get("name") == profile.user_name:
            provider = (entry.get("user") or {}).get("auth-provider") or {}
            provider["config"] = (provider.get("config") or {}) | tokens
    content = write_yaml(document).encode()
    # The file grows first, so that a full disk stops the write before anything is overwritten.
    file.write(b"\n" * (len(content) - file.seek(0, os.SEEK_END)))
    file.seek(0)
    file.write(content)
    file.truncate()
