"""Finds and merges kubeconfig files as kubectl does.

The client's own merger takes the last file's current context instead of the first's, fails on an empty
file, and quotes the file's text, tokens included, in its errors.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from extender.config.documents import DocumentError, read_documents
from extender.config.files import read_file
from extender.config.validation import Section, validate
from extender.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Part(Section, extra="ignore", alias_generator=lambda name: name.replace("_", "-")):
    """A part of a kubeconfig. Most of its keys are written with hyphens."""


class Cluster(_Part):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class Variable(_Part):
    name: str
    value: str = ""


class Plugin(Section, extra="ignore"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False


class User(_Part):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = Field(default="", alias="tokenFile")
    username: str = ""
    password: str = ""
    plugin: Plugin | None = Field(default=None, alias="exec")
    auth_provider: dict[str, Any] = {}
    act_as: str = Field(default="", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []


class _Context(_Part):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Part):
    name: str
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Part):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


@dataclass(frozen=True, repr=False)
class Profile:
    """One context. A relative path in its cluster or user starts at the file that defines it."""

    source: str  # Errors name the profile by this text.
    cluster: Cluster
    user: User
    namespace: str
    cluster_file: Path
    user_file: Path
    kubeconfigs: tuple[Path, ...] = ()
    context: str | None = None


def contexts(kubeconfig: Path | None) -> list[str]:
    return list(_named({path: _parse(path) for path in _locate(kubeconfig)}, "context"))


def read_profile(kubeconfig: Path | None, context: str | None) -> Profile:
    files = {path: _parse(path) for path in _locate(kubeconfig)}
    context = context or next((file.current_context for file in files.values() if file.current_context), None)
    if kubeconfig is None and not context and (profile := _service_account()):
        return profile
    if not files:
        looked_at = os.environ.get("KUBECONFIG") or "~/.kube/config"
        raise InputError(f"no kubeconfig at {looked_at}, and not running in a pod: pass --kubeconfig")
    source = os.pathsep.join(map(str, files))
    if not context:
        raise InputError(f"{source}: no current-context: set one, or pass --context")

    def find(kind: str, name: str) -> tuple[Any, Path]:
        if name not in (known := _named(files, kind)):
            listed = ", ".join(map(repr, known)) or "none"
            raise InputError(f"{source}: no {kind} named {name!r} (it has {listed})")
        return known[name]

    chosen, _ = find("context", context)
    cluster, cluster_file = find("cluster", chosen.cluster)
    user, user_file = find("user", chosen.user) if chosen.user else (User(), cluster_file)
    namespace = chosen.namespace or "default"
    return Profile(source, cluster, user, namespace, cluster_file, user_file, tuple(files), context)


def _locate(kubeconfig: Path | None) -> tuple[Path, ...]:
    if kubeconfig is not None:
        return (kubeconfig,)
    # Unlike pathlib, os.path doesn't raise for a container's user, who may have no home or no access to it.
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    return tuple(Path(name) for name in listed.split(os.pathsep) if os.path.exists(name))  # noqa: PTH110


def _parse(path: Path) -> _File:
    try:
        documents = read_documents(read_file(path), str(path), last_key_wins=True)
    except DocumentError as error:
        # Only the place is given, because the rest may quote text that is a secret.
        raise InputError(f"{path}: not valid YAML{f' at line {error.line}' if error.line else ''}") from None
    return validate(_File, documents[0] if documents else {}, f"{path}: not a kubeconfig", secret=True)


def _named(files: dict[Path, _File], kind: str) -> dict[str, tuple[Any, Path]]:
    """Returns each cluster, user or context with its file. The first to use a name wins."""
    found: dict[str, tuple[Any, Path]] = {}
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s"):
            found.setdefault(entry.name, (getattr(entry, kind), path.absolute()))
    return found


def _service_account() -> Profile | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    token, namespace_file = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    if not (host and port and token.exists()):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster.model_validate({"server": server, "certificate-authority": "ca.crt"})
    namespace = read_file(namespace_file).decode().strip() if namespace_file.exists() else "default"
    return Profile("the pod's service account", cluster, User(tokenFile="token"), namespace, token, token)
