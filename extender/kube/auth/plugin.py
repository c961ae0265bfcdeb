"""Runs a kubeconfig's exec credential plugin.

The client's runner has no deadline, can't be stopped, and hides a failure.
"""

import asyncio
import base64
import contextlib
import os
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from extender.kube.auth.kubeconfig import Cluster, Plugin
from extender.kube.errors import one_line
from extender.model.errors import BerthError

DEADLINE_SECONDS = 60.0


class Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct):
    status: Issued


async def run_plugin(plugin: Plugin, cluster: Cluster, authority: bytes | None) -> Issued:
    name = f"credential plugin {one_line(plugin.command)}"
    environment = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    environment["KUBERNETES_EXEC_INFO"] = _request(plugin, cluster, authority)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args or (), env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "its arguments are not valid"
        raise BerthError(one_line(f"{name} did not start: {cause}. {plugin.install_hint or ''}")) from None
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            output, complaints = await process.communicate()
    except TimeoutError:
        raise BerthError(f"{name} did not finish in {DEADLINE_SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        last_words = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        for variable in plugin.env or ():
            if len(variable.value) >= 16:  # Long enough to be a secret, and not a word of the message.
                last_words = last_words.replace(variable.value, "***")
        raise BerthError(f"{name} exited with {process.returncode}: {one_line(last_words) or 'no message'}")
    try:
        issued = msgspec.json.decode(output, type=_Output).status
    except (ValueError, RecursionError):
        raise BerthError(f"{name} did not print an ExecCredential") from None
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise BerthError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _request(plugin: Plugin, cluster: Cluster, authority: bytes | None) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions or ()}
        described = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority and base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in described.items() if value}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(request).decode()
