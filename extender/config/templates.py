"""Finds the pod templates, and the requests outside them, in an object of any kind."""

from collections.abc import Iterator
from typing import Any, NamedTuple

# Objects of these API groups describe or patch other objects' templates, and make no pods.
_POLICY_GROUPS = ("kyverno.io", "gatekeeper.sh", "apiextensions.k8s.io")
# The amounts in these groups' objects are not requests for pods of their own.
_PODLESS_GROUPS = (
    *_POLICY_GROUPS,
    "autoscaling.k8s.io",
    "resource.k8s.io",
    "karpenter.sh",
    "kueue.x-k8s.io",
    "cert-manager.io",
)
# Another object must name one of these before any pod is made of it.
_BLUEPRINTS = (
    ("", "PodTemplate"),
    *(("argoproj.io", kind) for kind in ("WorkflowTemplate", "ClusterWorkflowTemplate")),
    *(("serving.kserve.io", kind) for kind in ("ServingRuntime", "ClusterServingRuntime")),
    *(("tekton.dev", kind) for kind in ("Task", "ClusterTask", "Pipeline")),
    *(("trainer.kubeflow.org", kind) for kind in ("TrainingRuntime", "ClusterTrainingRuntime")),
)


class Template(NamedTuple):
    path: str
    role: str  # This tells the templates of one object apart, as "worker" does.
    template: dict[str, Any]
    holders: tuple[dict[str, Any], ...]  # These mappings lead to it, from the outermost.

    @property
    def parent(self) -> dict[str, Any]:
        return self.holders[-1]


def group_of(manifest: dict[str, Any]) -> str:
    return str(manifest.get("apiVersion") or "").rpartition("/")[0]


def find_templates(manifest: dict[str, Any]) -> list[Template]:
    group = group_of(manifest)
    if group.endswith(_POLICY_GROUPS) or (group, manifest.get("kind")) in _BLUEPRINTS:
        return []
    return list(_search({key: manifest.get(key) for key in ("spec", "template")}, "", "", ()))


def find_requests(manifest: dict[str, Any]) -> str | None:
    """The path of the first place where a custom resource asks for resources outside any pod template."""
    group = group_of(manifest)
    if "." not in group or group.endswith(_PODLESS_GROUPS) or (group, manifest.get("kind")) in _BLUEPRINTS:
        return None
    return next(_requests(manifest.get("spec"), "spec", "spec"), None)


def _search(value: Any, path: str, role: str, holders: tuple[dict[str, Any], ...]) -> Iterator[Template]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = item.get("name") or item.get("groupName") if isinstance(item, dict) else None
            yield from _search(item, f"{path}[{index}]", str(name or index), holders)
    elif isinstance(value, dict):
        holders = (*holders, value)
        for key, item in value.items():
            place = f"{path}.{key}" if path else key
            if _is_template(key, item):
                yield Template(place, role if role and key == "template" else _role(key, role), item, holders)
            else:
                yield from _search(item, place, role if key in ("spec", "template") else key.lower(), holders)


def _role(key: str, role: str) -> str:
    """One mapping may hold two templates, which only their keys tell apart."""
    return {"leaderTemplate": "leader", "workerTemplate": "worker"}.get(key) or role or key.lower()


def _is_template(key: str, value: Any) -> bool:
    spec = value.get("spec") if isinstance(value, dict) else None
    return "template" in key.lower() and isinstance(spec, dict) and "containers" in spec


def _requests(value: Any, key: str, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _requests(item, key, f"{path}[{index}]")
    elif isinstance(value, dict) and not _is_template(key, value):
        amounts = ("requests", "limits", "cpu", "memory") if "resource" in key.lower() else ()
        is_machine = key == "domain" and (value.get("cpu") or value.get("memory"))  # as in KubeVirt
        if any(map(value.get, amounts)) or (value.get("cores") and value.get("memory")) or is_machine:
            yield path
        for name, item in value.items():
            yield from _requests(item, name, f"{path}.{name}")
