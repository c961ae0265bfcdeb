"""The official client's HTTP transport, set up for one set of credentials."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import aiohttp
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from multidict import CIMultiDict
from yarl import URL

from extender.kube.auth.credentials import Credentials
from extender.kube.auth.kubeconfig import Profile
from extender.kube.auth.proxies import is_loopback, proxy_for
from extender.model.errors import InputError

READ_BUFFER_BYTES = 1 << 18


class Transport:
    """A pool of connections. Building one reads certificates, so do it off the event loop."""

    def __init__(self, profile: Profile, credentials: Credentials) -> None:
        url = _server_url(profile)
        self.server = str(url).rstrip("/")
        self.credentials = credentials
        self.in_flight = 0
        self._compress = not (profile.cluster.disable_compression or is_loopback(url.raw_host or ""))
        self._headers = _identity_headers(profile, credentials if url.scheme == "https" else None)
        self._client = _client(profile, credentials, url)

    async def send(
        self, method: str, target: str, body: object, content_type: str, *, streaming: bool
    ) -> aiohttp.ClientResponse:
        headers = self._headers.copy()
        headers["Content-Type"] = content_type
        headers["Accept-Encoding"] = "gzip" if self._compress and not streaming else "identity"
        reply = await self._client.request(
            method,
            URL(self.server + target, encoded=True),
            headers=headers,
            body=body,
            # Callers set the deadlines. The client's default would end every watch after five minutes.
            _request_timeout=aiohttp.ClientTimeout(total=None),
        )
        response: aiohttp.ClientResponse = reply.response
        return response

    async def close(self) -> None:
        await self._client.close()


def _server_url(profile: Profile) -> URL:
    server = profile.cluster.server
    try:
        url = URL(server if "://" in server else f"https://{server}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url.with_user(None).with_query(None).with_fragment(None)
    except ValueError:
        pass
    raise InputError(f"{profile.source}: the cluster's server is not an http or https URL")


def _identity_headers(profile: Profile, credentials: Credentials | None) -> CIMultiDict[str]:
    """Like kubectl, sends no credentials to a server without TLS."""
    user = profile.user
    pairs = [
        ("Accept", "application/json"),
        ("User-Agent", "berth"),
        ("Authorization", credentials.authorization if credentials else None),
        ("Impersonate-User", user.act_as),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups or ()),
    ]
    for name, value in pairs:
        if value and not value.isprintable():
            raise InputError(f"{profile.source}: the value for {name} holds a control character")
    return CIMultiDict((name, value) for name, value in pairs if value)


def _proxy(profile: Profile, server: URL) -> str | None:
    proxy = profile.cluster.proxy_url or proxy_for(server, os.environ)
    if proxy and not proxy.startswith(("http://", "https://")):
        raise InputError(f"{profile.source}: only http and https proxies are supported")
    return proxy


def _client(profile: Profile, credentials: Credentials, server: URL) -> RESTClientObject:
    configuration = Configuration(
        verify_ssl=not profile.cluster.insecure_skip_tls_verify,
        tls_server_name=profile.cluster.tls_server_name,
        proxy=_proxy(profile, server),
        # aiohttp's reading of the environment knows no CIDRs, proxies loopback, and adds ~/.netrc.
        client_session_kwargs={"trust_env": False, "read_bufsize": READ_BUFFER_BYTES},
    )
    # Python 3.13 refuses some cluster authorities that Go accepts, such as those without key identifiers.
    configuration.disable_strict_ssl_verification = True
    if credentials.authority is not None:
        configuration.ca_cert_data = credentials.authority.decode("ascii", errors="ignore") or "empty"
    with ExitStack() as stack:
        if credentials.certificate is not None:
            if not credentials.key or b"ENCRYPTED" in credentials.key:
                raise InputError(f"{profile.source}: the client certificate needs an unencrypted client-key")
            pair = credentials.certificate + b"\n" + credentials.key
            configuration.cert_file = stack.enter_context(_as_file(pair))
        try:
            return RESTClientObject(configuration)
        except ssl.SSLError as error:
            raise InputError(
                f"{profile.source}: the certificate authority, client certificate or key is not valid "
                f"({getattr(error, 'reason', None) or 'not PEM'})"
            ) from None


@contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """OpenSSL wants a path. On Linux the key stays in memory, so no folder need be writable."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("client-key"), "wb", buffering=0) as memory:
            memory.write(secret)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(secret)
            yield file.name
