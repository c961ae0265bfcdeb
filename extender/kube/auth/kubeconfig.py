"""Finds and merges kubeconfig files as kubectl does.

The client's own merger takes the last file's current context instead of the first's, fails on an empty
file, and quotes the file's text, tokens included, in its errors.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from extender.config.documents import DocumentError, read_documents
from extender.config.files import read_file
from extender.config.validation import Section, validate
from extender.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# Go reads a null in a list as an empty item.
_Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
_OrEmpty = BeforeValidator(lambda value: {} if value is None else value)


class _Part(Section, extra="ignore", alias_generator=lambda name: name.replace("_", "-")):
    """A part of a kubeconfig. Most of its keys are written with hyphens."""


class ClusterEntry(_Part):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Annotated[dict[str, Any], _OrEmpty]] = []


class Variable(_Part):
    name: str
    value: str = ""


class ExecPlugin(Section, extra="ignore"):
    command: str
    api_version: str
    args: list[_Text] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False


class OidcSettings(_Part):
    idp_issuer_url: str = ""
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: str = ""
    client_id: str = ""
    client_secret: str = ""
    id_token: str = ""
    refresh_token: str = ""


class AuthProvider(_Part):
    name: str = ""
    config: OidcSettings = OidcSettings()


class User(_Part):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = Field(default="", alias="tokenFile")
    username: str = ""
    password: str = ""
    plugin: ExecPlugin | None = Field(default=None, alias="exec")
    auth_provider: AuthProvider | None = None
    act_as: str = Field(default="", alias="as")
    as_uid: str = ""
    as_groups: list[_Text] = []


class _Context(_Part):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Part):
    name: str = ""
    cluster: ClusterEntry = ClusterEntry()
    user: User = User()
    context: _Context = _Context()


class _File(_Part):
    current_context: str = ""
    clusters: list[Annotated[_Entry, _OrEmpty]] = []
    users: list[Annotated[_Entry, _OrEmpty]] = []
    contexts: list[Annotated[_Entry, _OrEmpty]] = []


@dataclass(frozen=True, repr=False)
class KubeContext:
    """One context. A relative path in its cluster or user starts at the file that defines it."""

    source: str  # Errors name the profile by this text.
    cluster: ClusterEntry
    user: User
    namespace: str
    cluster_file: Path
    user_file: Path
    kubeconfigs: tuple[Path, ...] = ()
    context: str | None = None
    user_name: str = ""


def contexts(kubeconfig: Path | None) -> list[str]:
    return list(_named({path: _parse(path) for path in _locate(kubeconfig)}, "context"))


def read_profile(kubeconfig: Path | None, context: str | None) -> KubeContext:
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
    # For a user who is not defined, kubectl asks for a password only if the server has TLS.
    needs_user = chosen.user and not cluster.server.startswith("http://")
    anyone = _named(files, "user").get(chosen.user, (User(), cluster_file))
    user, user_file = find("user", chosen.user) if needs_user else anyone
    namespace = chosen.namespace or "default"
    return KubeContext(
        source, cluster, user, namespace, cluster_file, user_file, tuple(files), context, chosen.user
    )


def read_user(path: Path, name: str) -> User:
    return next((entry.user for entry in _parse(path).users if entry.name == name), User())


def _locate(kubeconfig: Path | None) -> tuple[Path, ...]:
    if kubeconfig is not None:
        return (kubeconfig,)
    # Unlike pathlib, os.path doesn't raise for a container's user, who may have no home or no access to it.
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    return tuple(Path(name) for name in listed.split(os.pathsep) if os.path.exists(name))  # noqa: PTH110


def _parse(path: Path) -> _File:
    return validate(_File, read_document(path), f"{path}: not a kubeconfig", secret=True)


def read_document(path: Path) -> Any:
    try:
        documents = read_documents(read_file(path), str(path), last_key_wins=True)
    except DocumentError as error:
        # Only the place and the hint are given, because the rest may quote text that is a secret.
        place = f" at line {error.line}" if error.line else ""
        raise InputError(f"{path}: not valid YAML{place}{error.hint}") from None
    return documents[0] if documents else {}


def _named(files: dict[Path, _File], kind: str) -> dict[str, tuple[Any, Path]]:
    """Returns each cluster, user or context with its file. The first to use a name wins."""
    found: dict[str, tuple[Any, Path]] = {}
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s"):
            found.setdefault(entry.name, (getattr(entry, kind), path.absolute()))
    return found


def _service_account() -> KubeContext | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    token, namespace_file = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    if not (host and port and token.exists()):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = ClusterEntry.model_validate({"server": server, "certificate-authority": "ca.crt"})
    namespace = read_file(namespace_file).decode().strip() if namespace_file.exists() else "default"
    return KubeContext("the pod's service account", cluster, User(tokenFile="token"), namespace, token, token)
