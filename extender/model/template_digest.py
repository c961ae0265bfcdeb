"""Tells whether a manifest's pod template is the one that runs, with no need to keep that one whole.

A default that is missing here makes two equal templates differ, which costs only a needless rollout.
"""

import re
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from extender.model.decoding import Json, Shape, decoder
from extender.model.errors import InputError
from extender.model.resources import to_milli

_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "resources": {},
    "stdin": False,
    "stdinOnce": False,
    "tty": False,
}
_PROBE = {
    "initialDelaySeconds": 0,
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}
# These are the values that mean the same as no value, by the key of the mapping that has them.
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "template": {"metadata": {}},
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "hostNetwork": False,
        "hostPID": False,
        "hostIPC": False,
        "priorityClassName": "",
        "serviceAccountName": "",
        "volumeMode": "Filesystem",
    },
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{key: {"defaultMode": 0o644} for key in ("configMap", "secret", "projected", "downwardAPI")},
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "grpc": {"service": ""},
    "env": {"value": ""},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "volumeMounts": {"readOnly": False, "subPath": ""},
    "persistentVolumeClaim": {"readOnly": False},
    "hostPath": {"type": ""},
    "emptyDir": {"medium": ""},
    "serviceAccountToken": {"expirationSeconds": 3600},
}
_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "requests", "limits")
_CREDENTIAL = re.compile(
    r"pass(?!ive|thr)|pwd|_pw\b|secret|token|cred|auth|bearer|key|salt|dsn|webhook|licen[cs]e|(\b|_)pin\b"
    r"|:(//)?[^/\s]{0,200}@|(^|\s)-(p|[au]\b)",
    re.IGNORECASE,
)
# Such a variable is empty, is a switch, or says where a file is, whatever else its name suggests.
_HOLDS_NOTHING = re.compile(r"\w+=(|yes|no|true|false)|\w+_(FILE|DIR)=/[\w./-]*")
# A user may write anything under these keys, wherever in a template they are.
_FREE_TEXT = ("command", "args", "env", "httpHeaders", "annotations", "options", "volumeAttributes")


class _Spec(Shape):
    template: dict[str, Any] = {}  # noqa: RUF012


class _Status(Shape):
    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class _Metadata(Shape):
    generation: int | None = None


class _Whole(Shape):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


_decode = decoder(_Whole)


def digest_of(template: Mapping[str, Any]) -> str | None:
    """It has 32 bits, as `pod-template-hash` has, so very many templates share each value."""
    try:
        text = msgspec.json.encode(_plain(template, "template"), order="sorted")
    except (InputError, TypeError, ValueError, OverflowError):
        return None
    return blake2b(text, digest_size=4).hexdigest()


def running_digest(raw: Json) -> str | None:
    """The digest of a stored workload's template, if that is whole and no rollout is under way."""
    whole = _decode(raw)
    status, spec = whole.status, whole.spec.template.get("spec")
    # The API server sets `dnsPolicy` in every template, and `berth snapshot` cuts it out with the rest.
    if not (isinstance(spec, dict) and spec.get("dnsPolicy")):
        return None
    settled = (
        status.observed_generation is not None
        and status.observed_generation == whole.metadata.generation
        and status.updated_replicas >= status.replicas
        and status.updated_number_scheduled >= status.current_number_scheduled
    )
    return digest_of(whole.spec.template) if settled else None


def may_hold_a_credential(raw: Json) -> bool:
    """Whether a stored workload's template seems to spell one out. A digest could confirm a guess at it."""
    return any(map(_CREDENTIAL.search, _free_text(_decode(raw).spec.template, "template")))


def _free_text(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _free_text(each, key)
    elif key in ("env", "httpHeaders"):
        if isinstance(value, dict) and "value" in value:
            text = f"{value.get('name')}={value['value']}"
            yield "" if _HOLDS_NOTHING.fullmatch(text) else text
    elif key in _FREE_TEXT:
        yield from (
            (f"{name}={text}" for name, text in value.items()) if isinstance(value, dict) else [str(value)]
        )
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _free_text(each, name)


def _plain(value: Any, key: str) -> Any:
    """Leaves out all that the API server would fill in or drop."""
    if isinstance(value, list):
        return [_plain(each, key) for each in value]
    if not isinstance(value, dict):
        return value
    if key in ("requests", "limits"):
        return {name: str(to_milli(name, amount)) for name, amount in value.items()}
    if key in _MAPS:
        return value
    defaults = {**_DEFAULTS.get(key, {}), **dict.fromkeys(_MAPS, {})}  # noqa: RUF024
    if key in ("containers", "initContainers"):
        defaults["imagePullPolicy"] = _pull_policy(str(value.get("image")))
    elif key == "spec":
        # The older name is an alias, which the API server fills in from the newer one, and the reverse.
        account = value.get("serviceAccountName") or value.get("serviceAccount")
        value = value | {"serviceAccountName": account, "serviceAccount": None}
    plain = ((name, _plain(each, name)) for name, each in value.items())
    return {name: each for name, each in plain if each not in (None, [], defaults.get(name))}


def _pull_policy(image: str) -> str:
    name, pinned, _ = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"
