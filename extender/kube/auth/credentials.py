"""Loads a profile's secrets, and tells when they should be loaded again."""

import asyncio
import base64
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

from kubernetes.aio.client import Configuration
from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from extender.config.files import read_file
from extender.kube.auth.kubeconfig import Profile
from extender.kube.auth.plugin import run_plugin
from extender.model.errors import BerthError, InputError

RENEW_EARLY_SECONDS = 30.0
AUTH_PROVIDER_SECONDS = 60.0

Stamp = tuple[int, int, int] | None


@dataclass(repr=False)
class Credentials:
    stamps: dict[Path, Stamp]
    authority: bytes | None
    certificate: bytes | None
    key: bytes | None
    authorization: str | None
    renew_at: float = math.inf

    def outdated(self) -> bool:
        return time.time() >= self.renew_at or any(_stamp(path) != was for path, was in self.stamps.items())


async def load_credentials(profile: Profile) -> Credentials:
    credentials = await asyncio.to_thread(_read_static, profile)
    if profile.user.auth_provider:
        credentials.authorization = await _ask_auth_provider(profile)
        credentials.renew_at = time.time() + AUTH_PROVIDER_SECONDS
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


def _read_static(profile: Profile) -> Credentials:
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
        if not (authorization := _bearer(read(path).decode("latin-1"), str(path))):
            raise InputError(f"{path}: the token file is empty")
    elif user.username and not user.token:
        authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    else:
        authorization = _bearer(user.token, profile.source)
    authority = cluster.certificate_authority_data, cluster.certificate_authority, profile.cluster_file
    return Credentials(
        stamps,
        data_or_file("certificate-authority", *authority),
        data_or_file("client-certificate", user.client_certificate_data, user.client_certificate),
        data_or_file("client-key", user.client_key_data, user.client_key),
        authorization,
    )


def _bearer(token: str, source: str) -> str | None:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{source}: the token holds characters that HTTP can't carry")
    return f"Bearer {token}" if token else None


async def _ask_auth_provider(profile: Profile) -> str:
    """Leaves `auth-provider` (OIDC) to the client, which saves a refreshed token as kubectl does."""
    configuration = Configuration()
    try:
        async with asyncio.timeout(AUTH_PROVIDER_SECONDS):
            files = await asyncio.to_thread(KubeConfigMerger, os.pathsep.join(map(str, profile.kubeconfigs)))
            loader = KubeConfigLoader(
                files.config,
                active_context=profile.context,
                config_base_path=None,
                config_persister=lambda _: files.save_changes(),
            )
            await loader.load_and_set(configuration)
        return str(configuration.api_key["BearerToken"])
    except Exception as error:  # The client raises all sorts, and their texts may hold tokens.
        raise BerthError(
            f"{profile.source}: the auth-provider gave no token ({type(error).__name__}): log in again"
        ) from None
