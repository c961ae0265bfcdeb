"""Pod Security: the level that a namespace's label enforces. The API server's own defaults can't be seen."""

import re
from collections.abc import Iterator
from typing import Any

from extender.model.kinds import Kind
from extender.model.namespace import Namespace
from extender.model.versions import NEWEST_MINOR_VERSION
from extender.workloads.api_admission.draft import Draft

_LEVEL = "pod-security.kubernetes.io/enforce"
_APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED = ("RuntimeDefault", "Localhost")
_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_SELINUX_TYPES = (None, "", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_RESTRICTED_VOLUMES = (
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
)
# These are allowed from each minor version on.
_SYSCTLS = {
    0: ("kernel.shm_rmid_forced", "ip_local_port_range", "tcp_syncookies", "ping_group_range"),
    1: ("ip_unprivileged_port_start",),
    27: ("ip_local_reserved_ports",),
    29: ("tcp_keepalive_time", "tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes"),
    32: ("tcp_rmem", "tcp_wmem"),
    37: ("tcp_slow_start_after_idle", "tcp_notsent_lowat"),
}


def apply_pod_security(draft: Draft, template: dict[str, Any]) -> None:
    """`template` is as it was written, since a snapshot keeps no security context."""
    namespace: Namespace | None = draft.cluster.stores[Kind.NAMESPACE].items.get(draft.namespace)
    if namespace is None or (level := namespace.labels.get(_LEVEL)) not in ("baseline", "restricted"):
        return
    version = draft.cluster.server_version or NEWEST_MINOR_VERSION
    if pinned := re.fullmatch(r"v1\.([0-9]{1,4})", namespace.labels.get(f"{_LEVEL}-version", "")):
        version = min(version, int(pinned[1]))
    faults = list(_below_baseline(template, version))
    # OpenShift fills in the security context first.
    is_filled_in = namespace.metadata.annotations and namespace.metadata.annotations.openshift_uid_range
    if level == "restricted" and not is_filled_in:
        faults += _below_restricted(template["spec"], version)
    if faults:
        listed = ", ".join(dict.fromkeys(faults))
        draft.refusals.append(
            f"namespace {draft.namespace} enforces Pod Security {level}, and it has {listed}"
        )


def _below_baseline(template: dict[str, Any], version: int) -> Iterator[str]:
    spec = template["spec"]
    containers = _containers(spec)
    yield from (key for key in ("hostNetwork", "hostPID", "hostIPC") if spec.get(key))
    if any(_at(each, "hostPath") is not None for each in _list(spec, "volumes")):
        yield "a hostPath volume"
    if any(_at(port, "hostPort") for each in containers for port in _list(each, "ports")):
        yield "a hostPort"
    if version >= 34 and any(map(_names_a_host, containers)):
        yield "a host in a probe or a lifecycle hook"
    for key, profile in (_at(template, "metadata", "annotations") or {}).items():
        if key.startswith(_APP_ARMOR) and not re.match("runtime/default$|localhost/|$", str(profile or "")):
            yield "an unconfined AppArmor profile"
    allowed = [name for since, names in _SYSCTLS.items() if since <= version for name in names]
    for sysctl in _list(spec, "securityContext", "sysctls"):
        if str(_at(sysctl, "name")).removeprefix("net.ipv4.") not in allowed:
            yield "an unsafe sysctl"
    for context in (_at(each, "securityContext") for each in (spec, *containers)):
        if _at(context, "privileged") or _at(context, "windowsOptions", "hostProcess"):
            yield "a privileged container"
        if any(each not in _CAPABILITIES for each in _list(context, "capabilities", "add")):
            yield "added capabilities"
        if _at(context, "procMount") not in (None, "Default") and not _has_own_users(spec, version):
            yield "an unmasked procMount"
        for key, since in (("seccompProfile", 19), ("appArmorProfile", 0)):
            if version >= since and _at(context, key, "type") not in (None, *_CONFINED):
                yield f"an unconfined {key}"
        options = _at(context, "seLinuxOptions")
        if _at(options, "type") not in _SELINUX_TYPES or _at(options, "user") or _at(options, "role"):
            yield "custom seLinuxOptions"


def _below_restricted(spec: dict[str, Any], version: int) -> Iterator[str]:
    shared = _at(spec, "securityContext")
    for volume in filter(None, _list(spec, "volumes")):
        sources = [key for key, source in volume.items() if key != "name" and source is not None]
        yield from (f"a volume of type {key[:40]!r}" for key in sources if key not in _RESTRICTED_VOLUMES)
    for own in (_at(each, "securityContext") for each in _containers(spec)):
        if _at(own, "procMount") not in (None, "Default"):
            yield "an unmasked procMount"
        if not _has_own_users(spec, version):
            non_root = _at(shared, "runAsNonRoot"), _at(own, "runAsNonRoot")
            if False in non_root or True not in non_root:
                yield "no runAsNonRoot: true"
            if version >= 23 and 0 in (_at(shared, "runAsUser"), _at(own, "runAsUser")):
                yield "runAsUser: 0"
        if version >= 25 and _at(spec, "os", "name") == "windows":
            continue
        if version >= 8 and _at(own, "allowPrivilegeEscalation") is not False:
            yield "no allowPrivilegeEscalation: false"
        if version >= 19 and not (
            _at(own, "seccompProfile", "type") or _at(shared, "seccompProfile", "type")
        ):
            yield "no seccompProfile"
        if version >= 22 and "ALL" not in _list(own, "capabilities", "drop"):
            yield "no capabilities.drop: [ALL]"
        if version >= 22 and any(each != "NET_BIND_SERVICE" for each in _list(own, "capabilities", "add")):
            yield "added capabilities"


def _has_own_users(spec: dict[str, Any], version: int) -> bool:
    return version >= 35 and spec.get("hostUsers") is False


def _names_a_host(container: Any) -> bool:
    handlers = [_at(container, key) for key in ("livenessProbe", "readinessProbe", "startupProbe")]
    handlers += [_at(container, "lifecycle", key) for key in ("postStart", "preStop")]
    return any(_at(each, key, "host") for each in handlers for key in ("httpGet", "tcpSocket"))


def _containers(spec: dict[str, Any]) -> list[Any]:
    return _list(spec, "initContainers") + _list(spec, "containers")


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := _at(value, *keys), list) else []
