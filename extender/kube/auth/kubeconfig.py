"""Finds and merges kubeconfig files as kubectl does.

The client's own merger takes the last file's current context instead of the first's, fails on an empty
file, and quotes the file's text, tokens included, in its errors.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from extender.config.documents import read_documents
from extender.config.files import read_file
from extender.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: list[dict[str, Any]] | None = None


class Variable(Struct):
    name: str
    value: str


class Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False


class User(Struct, rename="kebab"):
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    token: str | None = None
    token_file: str | None = field(default=None, name="tokenFile")
    username: str | None = None
    password: str | None = None
    plugin: Plugin | None = field(default=None, name="exec")
    auth_provider: dict[str, Any] | None = None
    act_as: str | None = field(default=None, name="as")
    as_uid: str | None = None
    as_groups: list[str] | None = None


class _Context(Struct):
    cluster: str = ""
    user: str | None = None
    namespace: str | None = None


class _Entry(Struct):
    name: str
    cluster: Cluster | None = None
    user: User | None = None
    context: _Context | None = None


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass(frozen=True, repr=False)
class Profile:
    """One context, with every path in it absolute."""

    source: str  # Names it in errors.
    kubeconfigs: tuple[Path, ...]
    context: str | None
    namespace: str
    cluster: Cluster
    user: User

    @property
    def files(self) -> tuple[Path, ...]:
        """The files whose replacement changes the credentials."""
        user = self.user
        named = self.cluster.certificate_authority, user.client_certificate, user.client_key, user.token_file
        return (*self.kubeconfigs, *(Path(name) for name in named if name))


def contexts(kubeconfig: Path | None) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in _merge(_locate(kubeconfig)).contexts or ()))


def read_profile(kubeconfig: Path | None, context: str | None) -> Profile:
    paths = _locate(kubeconfig)
    merged = _merge(paths)
    if kubeconfig is None and not context and not merged.current_context and _in_a_pod():
        return _service_account()
    if not paths:
        looked_at = os.environ.get("KUBECONFIG") or "~/.kube/config"
        raise InputError(f"no kubeconfig at {looked_at}, and not running in a pod: pass --kubeconfig")
    source = os.pathsep.join(map(str, paths))
    name = context or merged.current_context
    if not name:
        raise InputError(f"{source}: no current-context: set one, or pass --context")
    chosen = _find(merged.contexts, "context", name, source).context or _Context()
    cluster = _find(merged.clusters, "cluster", chosen.cluster, source).cluster or Cluster()
    user = _find(merged.users, "user", chosen.user, source).user if chosen.user else None
    return Profile(source, paths, name, chosen.namespace or "default", cluster, user or User())


def _locate(kubeconfig: Path | None) -> tuple[Path, ...]:
    if kubeconfig is not None:
        return (kubeconfig,)
    # Unlike pathlib, os.path doesn't raise for a container's user, who may have no home or no access to it.
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    return tuple(Path(name) for name in listed.split(os.pathsep) if os.path.exists(name))  # noqa: PTH110


def _merge(paths: tuple[Path, ...]) -> _File:
    files = [_parse(path) for path in paths]
    return _File(
        current_context=next((file.current_context for file in files if file.current_context), None),
        clusters=[entry for file in files for entry in file.clusters or ()],
        users=[entry for file in files for entry in file.users or ()],
        contexts=[entry for file in files for entry in file.contexts or ()],
    )


def _parse(path: Path) -> _File:
    data = read_file(path)
    try:
        documents = read_documents(data, "", last_key_wins=True)
        file = msgspec.convert(documents[0] if documents else {}, _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a kubeconfig: {error}") from None
    except InputError as error:
        # Only the place is given, because the rest may quote text that is a secret.
        line = re.match(r":(\d+)", str(error))
        raise InputError(f"{path}: not valid YAML{f' at line {line[1]}' if line else ''}") from None
    _anchor_paths(file, path.absolute().parent)
    return file


def _anchor_paths(file: _File, folder: Path) -> None:
    def anchored(name: str | None) -> str | None:
        return name and str(folder / name)

    for entry in (*(file.clusters or ()), *(file.users or ())):
        if cluster := entry.cluster:
            cluster.certificate_authority = anchored(cluster.certificate_authority)
        if user := entry.user:
            user.client_certificate = anchored(user.client_certificate)
            user.client_key = anchored(user.client_key)
            user.token_file = anchored(user.token_file)
            if user.plugin and os.sep in user.plugin.command:
                user.plugin.command = str(folder / user.plugin.command)


def _find(entries: list[_Entry] | None, kind: str, name: str, source: str) -> _Entry:
    for entry in entries or ():
        if entry.name == name:
            return entry
    known = ", ".join(repr(entry.name) for entry in entries or ()) or "none"
    raise InputError(f"{source}: no {kind} named {name!r} (it has {known})")


def _in_a_pod() -> bool:
    named = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(named) and (SERVICE_ACCOUNT / "token").exists()


def _service_account() -> Profile:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    namespace = SERVICE_ACCOUNT / "namespace"
    return Profile(
        source="the pod's service account",
        kubeconfigs=(),
        context=None,
        namespace=read_file(namespace).decode().strip() if namespace.exists() else "default",
        cluster=Cluster(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
        ),
        user=User(token_file=str(SERVICE_ACCOUNT / "token")),
    )
