"""Refuses a built-in workload for the common mistakes that the API server would refuse it for."""

from typing import Any

from extender.model.errors import InputError
from extender.model.resources import to_milli


def check_api_version(manifest: dict[str, Any], served: str, place: str) -> None:
    if manifest.get("apiVersion") not in (None, served):
        raise InputError(f"{place}: apiVersion: must be {served}, not {str(manifest['apiVersion'])[:60]}")


def check_selector(spec: dict[str, Any], labels: Any, path: str) -> None:
    """`spec` is the mapping that holds the pod template."""
    for key, value in _mapping(spec, "selector", "matchLabels").items():
        if _mapping(labels).get(key) != value:
            raise InputError(f"{path}.selector: the template lacks its label {f'{key}={value}'[:100]}")


def check_strategy(spec: dict[str, Any], path: str) -> None:
    limits = _mapping(spec, "strategy", "rollingUpdate")
    if all(limits.get(key) in (0, "0%") for key in ("maxSurge", "maxUnavailable")):
        raise InputError(f"{path}.strategy.rollingUpdate: maxSurge and maxUnavailable can't both be 0")


def check_limits(spec: dict[str, Any], path: str) -> None:
    """The pod has been read by now, so its amounts are valid."""
    for key in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(key) or ()):
            limits = _mapping(container, "resources", "limits")
            for name, request in _mapping(container, "resources", "requests").items():
                limit = limits.get(name)
                if request and limit is not None and to_milli(name, request) > to_milli(name, limit):
                    place = f"{path}.{key}[{index}].resources.requests.{name}"
                    raise InputError(f"{place}: {request} is above its limit of {limit}")


def _mapping(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = _mapping(value).get(key)
    return value if isinstance(value, dict) else {}
