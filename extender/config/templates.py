"""Finds the pod templates in an object of any kind, such as a Rollout or a RayCluster."""

from collections.abc import Iterator
from typing import Any, NamedTuple

# Objects of these API groups describe or patch other objects' templates, and make no pods.
_POLICY_GROUPS = ("kyverno.io", "gatekeeper.sh", "apiextensions.k8s.io")


class Template(NamedTuple):
    path: str
    role: str  # This tells the templates of one object apart, as "worker" does.
    template: dict[str, Any]
    parent: dict[str, Any]


def find_templates(manifest: dict[str, Any]) -> list[Template]:
    if str(manifest.get("apiVersion")).rpartition("/")[0].endswith(_POLICY_GROUPS):
        return []
    return list(_search({key: manifest.get(key) for key in ("spec", "template")}, "", ""))


def _search(value: Any, path: str, role: str) -> Iterator[Template]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = item.get("name") or item.get("groupName") if isinstance(item, dict) else None
            yield from _search(item, f"{path}[{index}]", str(name or index))
    elif isinstance(value, dict):
        for key, item in value.items():
            place = f"{path}.{key}" if path else key
            if _is_template(key, item):
                yield Template(place, role or key.lower(), item, value)
            else:
                yield from _search(item, place, role if key in ("spec", "template") else key.lower())


def _is_template(key: str, value: Any) -> bool:
    spec = value.get("spec") if isinstance(value, dict) else None
    return "template" in key.lower() and isinstance(spec, dict) and "containers" in spec
