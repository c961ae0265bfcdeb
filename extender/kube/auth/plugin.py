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

import orjson
from pydantic import Field

from extender.config.validation import Section
from extender.kube.auth.kubeconfig import ClusterEntry, ExecPlugin, KubeContext
from extender.kube.auth.kuberc import allowed_command
from extender.kube.errors import one_line
from extender.model.errors import BerthError

DEADLINE_SECONDS = 60.0


class Issued(Section, extra="ignore"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = Field(default=None, strict=False)


async def run_plugin(plugin: ExecPlugin, profile: KubeContext, authority: bytes | None) -> Issued:
    command = str(profile.user_file.parent / plugin.command) if os.sep in plugin.command else plugin.command
    name = f"credential plugin {one_line(command)}"
    program = await asyncio.to_thread(allowed_command, command)
    environment = os.environ | {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = _request(plugin, profile.cluster, authority)
    try:
        process = await asyncio.create_subprocess_exec(
            program, *plugin.args, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "its arguments are not valid"
        raise BerthError(one_line(f"{name} did not start: {cause}. {plugin.install_hint}")) from None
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
        for variable in plugin.env:
            if len(variable.value) >= 16:  # A shorter value is more likely a plain word than a secret.
                last_words = last_words.replace(variable.value, "***")
        raise BerthError(f"{name} exited with {process.returncode}: {one_line(last_words) or 'no message'}")
    try:
        issued = Issued.model_validate(orjson.loads(output)["status"])
    except (ValueError, LookupError, TypeError):
        raise BerthError(f"{name} did not print an ExecCredential") from None
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise BerthError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _request(plugin: ExecPlugin, cluster: ClusterEntry, authority: bytes | None) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions}
        shared = {"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url"}
        described = cluster.model_dump(by_alias=True, include=shared)
        described["certificate-authority-data"] = authority and base64.b64encode(authority).decode()
        described["config"] = extensions.get("client.authentication.k8s.io/exec")
        spec["cluster"] = {key: value for key, value in described.items() if value}
    return orjson.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
