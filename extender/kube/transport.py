"""The official client's ApiClient, set up for one set of credentials."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from tempfile import NamedTemporaryFile

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from extender.kube.auth.credentials import Credentials
from extender.kube.auth.kubeconfig import KubeContext
from extender.kube.auth.proxies import is_loopback, proxy_for
from extender.kube.auth.trust import trust_as_go_does
from extender.kube.official_client import ApiClient, Configuration
from extender.model.errors import InputError

READ_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class Request:
    action: str  # This completes the words "cannot ...", as "list pods" does.
    method: str
    path: str  # The caller has already quoted it.
    query: Mapping[str, str] = field(default_factory=dict)
    body: object = None
    content_type: str = "application/json"
    idempotent: bool = True  # Carrying it out twice does no more than carrying it out once.


class Transport:
    """A pool of connections. Building one reads certificates, so do it off the event loop."""

    def __init__(self, profile: KubeContext, credentials: Credentials) -> None:
        url = _server_url(profile)
        self.server = str(url).rstrip("/")
        self.credentials = credentials
        self._in_flight = 0
        self._retired = False
        self._compress = not (profile.cluster.disable_compression or is_loopback(url.raw_host or ""))
        self._headers = _identity_headers(profile, credentials if url.scheme == "https" else None)
        self._client = _client(profile, credentials, url)
        trust_as_go_does(self._client.rest_client.ssl_context)

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        method, url, _, body, _ = await self._client.param_serialize(
            request.method, request.path, query_params=dict(request.query), body=request.body
        )
        # The headers bypass `param_serialize`, which would keep only the last Impersonate-Group.
        headers = self._headers.copy()
        headers["Content-Type"] = request.content_type
        headers["Accept-Encoding"] = "gzip" if self._compress and "watch" not in request.query else "identity"
        self._in_flight += 1
        try:
            # Callers set the deadlines. The client's default would end every watch after five minutes.
            reply = await self._client.call_api(
                method, URL(url, encoded=True), headers, body, _request_timeout=aiohttp.ClientTimeout()
            )
            async with reply.response as response:
                yield response
        finally:
            self._in_flight -= 1
            if self._retired:
                await self.retire()

    async def retire(self) -> None:
        """Closes the pool as soon as the requests that are under way have ended."""
        self._retired = True
        if not self._in_flight:
            await self.close()

    async def close(self) -> None:
        await self._client.close()


def _server_url(profile: KubeContext) -> URL:
    server = profile.cluster.server
    try:
        url = URL(server if "://" in server else f"https://{server}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url.with_user(None).with_query(None).with_fragment(None)
    except ValueError:
        pass
    raise InputError(f"{profile.source}: the cluster's server is not an http or https URL")


def _identity_headers(profile: KubeContext, credentials: Credentials | None) -> CIMultiDict[str]:
    """Like kubectl, sends no credentials to a server without TLS."""
    user, authorization = profile.user, credentials.authorization if credentials else None
    pairs = [("Accept", "application/json"), ("User-Agent", "berth"), ("Authorization", authorization)]
    pairs += [("Impersonate-User", user.act_as), ("Impersonate-Uid", user.as_uid)]
    pairs += [("Impersonate-Group", group) for group in user.as_groups]
    for name, value in pairs:
        if value and not value.isprintable():
            raise InputError(f"{profile.source}: the value for {name} holds a control character")
    return CIMultiDict((name, value) for name, value in pairs if value)


def _client(profile: KubeContext, credentials: Credentials, server: URL) -> ApiClient:
    proxy = profile.cluster.proxy_url or proxy_for(server, os.environ)
    if proxy and not proxy.startswith(("http://", "https://")):
        raise InputError(f"{profile.source}: only http and https proxies are supported")
    configuration = Configuration(
        host=str(server).rstrip("/"),
        verify_ssl=not profile.cluster.insecure_skip_tls_verify,
        tls_server_name=profile.cluster.tls_server_name,
        proxy=proxy,
        # aiohttp's reading of the environment knows no CIDRs, proxies loopback, and adds ~/.netrc.
        client_session_kwargs={"trust_env": False, "read_bufsize": READ_BUFFER_BYTES},
    )
    if credentials.authority is not None:
        configuration.ca_cert_data = credentials.authority.decode("ascii", errors="ignore") or "empty"
    if credentials.certificate is not None and (not credentials.key or b"ENCRYPTED" in credentials.key):
        raise InputError(f"{profile.source}: the client certificate needs an unencrypted client-key")
    try:
        if credentials.certificate is None:
            return ApiClient(configuration)
        # OpenSSL reads a key only from a path. On Linux that path is in memory, so no folder is written.
        in_memory = hasattr(os, "memfd_create")
        with os.fdopen(os.memfd_create("client-key"), "wb") if in_memory else NamedTemporaryFile() as file:
            os.write(file.fileno(), b"%b\n%b" % (credentials.certificate, credentials.key or b""))
            configuration.cert_file = f"/proc/self/fd/{file.fileno()}" if in_memory else file.name
            return ApiClient(configuration)
    except ssl.SSLError as error:
        cause = "the certificate authority, client certificate or key is not valid"
        raise InputError(f"{profile.source}: {cause} ({getattr(error, 'reason', '') or 'not PEM'})") from None
