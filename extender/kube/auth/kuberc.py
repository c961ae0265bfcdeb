"""Which credential plugins the user's kuberc allows. kubectl enforces that only for its own requests."""

import logging
import os
import shutil
from pathlib import Path

from extender.config.documents import read_documents
from extender.config.files import read_file
from extender.config.validation import Section, show, validate
from extender.kube.errors import one_line
from extender.model.errors import InputError

_VERSIONS = ("kubectl.config.k8s.io/v1beta1", "kubectl.config.k8s.io/v1alpha1")

log = logging.getLogger(__name__)


class _Entry(Section, extra="ignore"):
    command: str = ""
    name: str = ""  # This is how kubectl 1.35 spells `command`.


class _Preference(Section, extra="ignore"):
    credential_plugin_policy: str = ""
    credential_plugin_allowlist: list[_Entry] | None = None


def allowed_command(command: str) -> str:
    """Returns what to run for a plugin's command, or raises InputError if it may not run."""
    path, preference = _find_preference()
    policy, entries = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if policy not in ("", "AllowAll", "DenyAll", "Allowlist"):
        cause = f"must be AllowAll, DenyAll or Allowlist, not {show(policy)}"
        raise InputError(f"{path}: credentialPluginPolicy: {cause}")
    refused = f"credential plugin {one_line(command)} is not allowed by {path}"
    if policy != "Allowlist":
        if entries is not None:
            raise InputError(f"{path}: credentialPluginAllowlist: needs credentialPluginPolicy: Allowlist")
        if policy == "DenyAll":
            raise InputError(f"{refused}: credentialPluginPolicy is DenyAll")
        return command
    if not entries or any(len({each.command, each.name} - {""}) != 1 for each in entries):
        raise InputError(f"{path}: credentialPluginAllowlist: must have entries, each with one command")
    if (program := _resolve(command)) is None:
        raise InputError(f"{refused}: it is not installed, so it can't match credentialPluginAllowlist")
    if program not in (_resolve(each.command or each.name) for each in entries):
        raise InputError(f"{refused}: add it to credentialPluginAllowlist")
    # The path that was checked is the one that runs, even if the kubeconfig gives the plugin another PATH.
    return program


def _resolve(command: str) -> str | None:
    # As in kubectl, symbolic links are not followed.
    return shutil.which(os.path.normpath(command)) if command.isprintable() else None


def _find_preference() -> tuple[str, _Preference]:
    named = os.environ.get("KUBERC")
    path = named or os.path.expanduser("~/.kube/kuberc")  # noqa: PTH111
    is_off = named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false"
    if not is_off and (named or os.path.exists(path)):  # noqa: PTH110
        try:
            return path, _read_preference(path)
        except InputError as error:
            if named:
                raise
            log.warning("%s; like kubectl, Berth goes on without this kuberc", error)
    return path, _Preference()


def _read_preference(path: str) -> _Preference:
    documents = read_documents(read_file(Path(path)), path, last_key_wins=True)
    for each in documents:
        if (
            isinstance(each, dict)
            and each.get("kind") == "Preference"
            and each.get("apiVersion") in _VERSIONS
        ):
            return validate(_Preference, each, path)
    if documents:
        raise InputError(f"{path}: holds no Preference of {_VERSIONS[0]}")
    return _Preference()
