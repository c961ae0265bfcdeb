"""What the Pod Security and ServiceAccount plugins find in a pod or a template, in any namespace."""

import re
from collections.abc import Iterator
from typing import Any

from extender.model.decoding import Shape

# The checks read only these keys of a spec and of its containers.
SPEC_KEYS = (
    *("hostNetwork", "hostPID", "hostIPC", "hostUsers", "os", "securityContext"),
    *("serviceAccountName", "serviceAccount", "volumes"),
)
CONTAINER_KEYS = (
    *("name", "securityContext", "ports"),
    *("livenessProbe", "readinessProbe", "startupProbe", "lifecycle"),
)
_APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/"
_SECCOMP = "seccomp.security.alpha.kubernetes.io/"
_CONFINED = ("RuntimeDefault", "Localhost")
_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_SELINUX_TYPES = (None, "", "container_t", "container_init_t", "container_kvm_t")
_RESTRICTED_VOLUMES = (
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
)
# These are allowed from each minor version on.
_IPV4_SYSCTLS = {
    0: ("ip_local_port_range", "tcp_syncookies", "ping_group_range", "ip_unprivileged_port_start"),
    27: ("ip_local_reserved_ports",),
    29: ("tcp_keepalive_time", "tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes"),
    32: ("tcp_rmem", "tcp_wmem"),
    37: ("tcp_slow_start_after_idle", "tcp_notsent_lowat"),
}
_SYSCTLS = {f"net.ipv4.{name}": since for since, names in _IPV4_SYSCTLS.items() for name in names}
_SYSCTLS["kernel.shm_rmid_forced"] = 0


class Violation(Shape, array_like=True):
    words: str
    since: int = 0  # The standard forbids it from this minor version on, and allows it again from `until`.
    until: int | None = None

    def holds_in(self, version: int) -> bool:
        return self.since <= version and (self.until is None or version < self.until)


class Security(Shape):
    """It holds no value of a security context, so a snapshot may keep it."""

    service_account: str | None = None
    baseline: tuple[Violation, ...] = ()
    restricted: tuple[Violation, ...] = ()  # That level forbids these as well.


def security_of(template: dict[str, Any]) -> Security:
    return Security(
        service_account_of(template["spec"]),
        tuple(dict.fromkeys(_below_baseline(template))),
        tuple(dict.fromkeys(_below_restricted(template["spec"]))),
    )


def service_account_of(spec: dict[str, Any]) -> str | None:
    """The one that must have been created. A controller makes `default` in every namespace."""
    name = spec.get("serviceAccountName") or spec.get("serviceAccount")
    return str(name) if name and name != "default" else None


def checked_annotations(annotations: Any) -> dict[str, Any]:
    given = annotations.items() if isinstance(annotations, dict) else ()
    return {key: value for key, value in given if _APP_ARMOR in key or _SECCOMP in key}


def _below_baseline(template: dict[str, Any]) -> Iterator[Violation]:
    spec = template["spec"]
    containers = _containers(spec)
    yield from (Violation(key) for key in ("hostNetwork", "hostPID", "hostIPC") if spec.get(key))
    if any(_at(each, "hostPath") is not None for each in _list(spec, "volumes")):
        yield Violation("a hostPath volume")
    if any(_at(port, "hostPort") for each in containers for port in _list(each, "ports")):
        yield Violation("a hostPort")
    if any(map(_names_a_host, containers)):
        yield Violation("a host in a probe or a lifecycle hook", 34)
    seccomp_keys = (f"{_SECCOMP}pod", *(f"container.{_SECCOMP}{_at(each, 'name')}" for each in containers))
    for key, profile in checked_annotations(_at(template, "metadata", "annotations")).items():
        if key.startswith(_APP_ARMOR) and not re.match("runtime/default$|localhost/|$", str(profile or "")):
            yield Violation("an unconfined AppArmor profile")
        if key in seccomp_keys and not re.match("(runtime|docker)/default$|localhost/", str(profile)):
            yield Violation("an unconfined seccompProfile", until=19)
    for sysctl in _list(spec, "securityContext", "sysctls"):
        if (since := _SYSCTLS.get(str(_at(sysctl, "name")))) != 0:
            yield Violation("an unsafe sysctl", until=since)
    for context in filter(None, (_at(each, "securityContext") for each in (spec, *containers))):
        if _at(context, "privileged") or _at(context, "windowsOptions", "hostProcess"):
            yield Violation("a privileged container")
        if any(each not in _CAPABILITIES for each in _list(context, "capabilities", "add")):
            yield Violation("added capabilities")
        if _at(context, "procMount") not in (None, "Default"):
            yield Violation("an unmasked procMount", until=_own_users_count_from(spec))
        for key, since in (("seccompProfile", 19), ("appArmorProfile", 0)):
            if _at(context, key, "type") not in (None, *_CONFINED):
                yield Violation(f"an unconfined {key}", since)
        options = _at(context, "seLinuxOptions")
        if (label := _at(options, "type")) not in _SELINUX_TYPES:
            yield Violation("custom seLinuxOptions", until=31 if label == "container_engine_t" else None)
        if _at(options, "user") or _at(options, "role"):
            yield Violation("custom seLinuxOptions")


def _below_restricted(spec: dict[str, Any]) -> Iterator[Violation]:
    shared, own_users = _at(spec, "securityContext"), _own_users_count_from(spec)
    windows = 25 if _at(spec, "os", "name") == "windows" else None
    for volume in (each for each in _list(spec, "volumes") if isinstance(each, dict)):
        for key, source in volume.items():
            if source is not None and key not in ("name", *_RESTRICTED_VOLUMES):
                yield Violation(f"a volume of type {key[:40]!r}")
    for own in (_at(each, "securityContext") for each in _containers(spec)):
        if _at(own, "procMount") not in (None, "Default"):
            yield Violation("an unmasked procMount")
        non_root = _at(shared, "runAsNonRoot"), _at(own, "runAsNonRoot")
        if False in non_root or True not in non_root:
            yield Violation("no runAsNonRoot: true", until=own_users)
        if 0 in (_at(shared, "runAsUser"), _at(own, "runAsUser")):
            yield Violation("runAsUser: 0", 23, own_users)
        if _at(own, "allowPrivilegeEscalation") is not False:
            yield Violation("no allowPrivilegeEscalation: false", 8, windows)
        if not (_at(own, "seccompProfile", "type") or _at(shared, "seccompProfile", "type")):
            yield Violation("no seccompProfile", 19, windows)
        if "ALL" not in _list(own, "capabilities", "drop"):
            yield Violation("no capabilities.drop: [ALL]", 22, windows)
        if any(each != "NET_BIND_SERVICE" for each in _list(own, "capabilities", "add")):
            yield Violation("added capabilities", 22, windows)


def _own_users_count_from(spec: dict[str, Any]) -> int | None:
    return 35 if spec.get("hostUsers") is False else None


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
