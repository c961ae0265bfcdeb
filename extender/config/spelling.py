"""Refuses a field of a built-in workload that was meant to bear on scheduling, and would be ignored."""

from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import cache
from typing import Any

from msgspec import inspect

from extender.config.validation import suggest
from extender.model.constraints import Affinity, Spread
from extender.model.errors import InputError
from extender.model.resources import is_tracked

_OF_A_WORKLOAD = (
    *("replicas", "parallelism", "completions", "strategy", "updateStrategy"),
    *("backoffLimit", "backoffLimitPerIndex", "podFailurePolicy"),
)
_OF_A_POD = (
    *("affinity", "containers", "hostNetwork", "initContainers", "nodeName", "nodeSelector", "overhead"),
    *("priorityClassName", "resourceClaims", "resources", "runtimeClassName", "schedulerName"),
    *("schedulingGates", "tolerations", "topologySpreadConstraints", "volumes"),
)
_OF_A_CONTAINER = ("ports", "resources", "restartPolicy")
_OF_RESOURCES = ("requests", "limits", "claims")
_OF_A_PORT = ("name", "containerPort", "hostPort", "hostIP", "protocol")
_OF_A_TOLERATION = ("key", "operator", "value", "effect", "tolerationSeconds")
# These valid keys are spelt much like one of those above.
_LOOKALIKES = ("ephemeralContainers", "resizePolicy", "restartPolicyRules", "schedulingGroup", "hostname")
# Wrong indentation puts these where nothing reads them.
_HOMES = {
    **dict.fromkeys(_OF_A_POD, "the pod's spec"),
    **dict.fromkeys(("requests", "limits"), "a container's resources"),
    **dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), "the pod's affinity"),
    "resources": "a container",
}


def check_workload(spec: Any, path: str) -> None:
    """`spec` is the mapping that holds the pod template."""
    _check_open(spec, _OF_A_WORKLOAD, path, also=("completionMode",))


def check_autoscaler(spec: Any, path: str) -> None:
    _check_open(spec, ("minReplicas", "maxReplicas", "scaleTargetRef"), path)


def check_budget(spec: Any, path: str) -> None:
    _check_open(spec, ("minAvailable", "maxUnavailable", "selector"), path)


def check_devices(spec: Any, shape: type, path: str) -> None:
    """`shape` is what Berth reads of the spec of a claim, a template or a DeviceClass."""
    _check_shape(spec, _described(shape), path, _check_open)


def check_pod_spec(spec: dict[str, Any], path: str) -> None:
    _check_open(spec, _OF_A_POD, path)
    _check_resources(spec.get("resources"), f"{path}.resources")
    _check_shape(spec.get("affinity"), _described(Affinity), f"{path}.affinity")
    for place, each in _items(spec, "topologySpreadConstraints", path):
        _check_shape(each, _described(Spread), place)
    for place, each in _items(spec, "tolerations", path):
        _check_closed(each, _OF_A_TOLERATION, place)
    for place, container in (*_items(spec, "containers", path), *_items(spec, "initContainers", path)):
        _check_open(container, _OF_A_CONTAINER, place)
        _check_resources(container.get("resources"), f"{place}.resources")
        for port_place, port in _items(container, "ports", place):
            _check_open(port, _OF_A_PORT, port_place)


def _items(parent: dict[str, Any], key: str, path: str) -> list[tuple[str, dict[str, Any]]]:
    items = parent[key] if isinstance(parent.get(key), list) else []
    return [(f"{path}.{key}[{index}]", each) for index, each in enumerate(items) if isinstance(each, dict)]


def _keys(value: Any) -> list[str]:
    """A key with nothing in it loses nothing by being ignored."""
    return (
        [key for key, each in value.items() if each not in (None, {}, [])] if isinstance(value, dict) else []
    )


def _check_open(value: Any, read: Collection[str], path: str, also: Collection[str] = _LOOKALIKES) -> None:
    """Kubernetes adds keys to such a mapping, so only a misplaced key or a near miss is refused."""
    for key in _keys(value):
        if key in read or key in also:
            continue
        if key in _HOMES:
            raise InputError(f"{path}.{key}: unknown field (it belongs in {_HOMES[key]})")
        if get_close_matches(key[:100].lower(), [each.lower() for each in read], cutoff=0.8):
            raise InputError(f"{path}.{key[:100]}: unknown field{suggest(key, read)}")


def _check_closed(value: Any, valid: Collection[str], path: str) -> None:
    for key in _keys(value):
        if key not in valid:
            hint = suggest(key, valid) or f" (use {', '.join(valid)})"
            raise InputError(f"{path}.{key[:100]}: unknown field{hint}")


def _check_resources(resources: Any, path: str) -> None:
    _check_closed(resources, _OF_RESOURCES, path)
    for side in {"requests", "limits"}.intersection(_keys(resources)):
        for name in _keys(resources[side]):
            if "/" not in name and not is_tracked(name):
                hint = suggest(name, ("cpu", "memory", "ephemeral-storage"))
                raise InputError(f"{path}.{side}.{name[:100]}: unknown resource{hint}")


def _check_shape(
    value: Any,
    shape: inspect.Type,
    path: str,
    check_keys: Callable[[Any, Collection[str], str], None] = _check_closed,
) -> None:
    match shape, value:
        case inspect.UnionType(types=(inner, inspect.NoneType())), _:
            _check_shape(value, inner, path, check_keys)
        case inspect.VarTupleType(item_type=inner), list():
            for index, each in enumerate(value):
                _check_shape(each, inner, f"{path}[{index}]", check_keys)
        case inspect.StructType(fields=fields), dict():
            types = {each.encode_name: each.type for each in fields}
            check_keys(value, types, path)
            for key in filter(types.__contains__, _keys(value)):
                _check_shape(value[key], types[key], f"{path}.{key}", check_keys)


@cache
def _described(shape: type) -> inspect.Type:
    return inspect.type_info(shape)
