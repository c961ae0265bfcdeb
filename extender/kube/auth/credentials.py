"""Loads a profile's secrets, and tells when they should be loaded again."""

import asyncio
import base64
import math
import time
from dataclasses import dataclass
from pathlib import Path

from extender.config.files import read_file
from extender.kube.auth import oidc
from extender.kube.auth.kubeconfig import KubeContext
from extender.kube.auth.plugin import run_plugin
from extender.model.errors import InputError

RENEW_EARLY_SECONDS = 30.0

Stamp = tuple[int, int, int] | None


@dataclass(repr=False)
class Credentials:
    stamps: dict[Path, Stamp]
    authority: bytes | None
    certificate: bytes | None
    key: bytes | None
    authorization: str | None
    provider_authority: bytes | None = None
    renew_at: float = math.inf

    def outdated(self) -> bool:
        return time.time() >= self.renew_at or any(_stamp(path) != was for path, was in self.stamps.items())


async def load_credentials(profile: KubeContext) -> Credentials:
    credentials = await asyncio.to_thread(_read_static, profile)
    if (provider := profile.user.auth_provider) and provider.name:
        if provider.name != "oidc":
            cause = f"kubectl no longer has the auth-provider {provider.name[:40]!r}"
            raise InputError(f"{profile.source}: {cause}: use your cloud's exec plugin")
        token = await oidc.id_token(profile, provider.config, credentials.provider_authority)
        credentials.authorization = _bearer(token, profile.source)
        credentials.renew_at = oidc.refresh_at(token)
    elif profile.user.plugin and not (credentials.authorization or credentials.certificate):
        issued = await run_plugin(profile.user.plugin, profile, credentials.authority)
        credentials.authorization = _bearer(issued.token, profile.user.plugin.command)
        if issued.client_certificate_data and issued.client_key_data:
            credentials.certificate = issued.client_certificate_data.encode()
            credentials.key = issued.client_key_data.encode()
        if issued.expiration_timestamp:
            expiry = issued.expiration_timestamp.timestamp()
            credentials.renew_at = expiry - min(RENEW_EARLY_SECONDS, (expiry - time.time()) / 2)
    return credentials


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _read_static(profile: KubeContext) -> Credentials:
    cluster, user = profile.cluster, profile.user
    stamps = {path: _stamp(path) for path in profile.kubeconfigs}

    def read(path: Path) -> bytes:
        # The stamp is taken first, so that a file which is replaced meanwhile is read again.
        stamps[path] = _stamp(path)
        return read_file(path)

    def data_or_file(key: str, data: str, file: str, named_in: Path = profile.user_file) -> bytes | None:
        if not data:
            return read(named_in.parent / file) if file else None
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise InputError(f"{profile.source}: {key}-data is not base64") from None

    if user.token_file:
        path = profile.user_file.parent / user.token_file
        try:
            if not (authorization := _bearer(read(path).decode("utf-8-sig", "replace"), str(path))):
                raise InputError(f"{path}: the token file is empty")
        except InputError:
            # As in kubectl, `token` serves until the file can be read.
            if not (authorization := _bearer(user.token, profile.source)):
                raise
    elif user.username and not user.token:
        authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    else:
        authorization = _bearer(user.token, profile.source)
    authority = cluster.certificate_authority_data, cluster.certificate_authority, profile.cluster_file
    provider_authority = None
    if provider := user.auth_provider:
        data, file = provider.config.idp_certificate_authority_data, provider.config.idp_certificate_authority
        # Unlike the kubeconfig's other paths, this one starts at the working folder in kubectl.
        provider_authority = data_or_file(
            "idp-certificate-authority", data, file and str(Path(file).absolute())
        )
    return Credentials(
        stamps,
        data_or_file("certificate-authority", *authority),
        data_or_file("client-certificate", user.client_certificate_data, user.client_certificate),
        data_or_file("client-key", user.client_key_data, user.client_key),
        authorization,
        provider_authority,
    )


def _bearer(token: str, source: str) -> str | None:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{source}: the token holds characters that HTTP can't carry")
    return f"Bearer {token}" if token else None
