"""The pods that a manifest's workloads would make, with what controllers and the API server add."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.config.documents import read_documents
from extender.model.constraints import Toleration
from extender.model.daemonset import as_daemon_pod
from extender.model.errors import InputError
from extender.model.pod import Pod, read_template

# For each kind: its API group, and the way to its pod template.
_WORKLOADS = {
    "Pod": ("", ()),
    "Deployment": ("apps", ("spec", "template")),
    "ReplicaSet": ("apps", ("spec", "template")),
    "StatefulSet": ("apps", ("spec", "template")),
    "DaemonSet": ("apps", ("spec", "template")),
    "Job": ("batch", ("spec", "template")),
    "CronJob": ("batch", ("spec", "jobTemplate", "spec", "template")),
}
# Controllers add these labels, and `matchLabelKeys` names them. A manifest is taken to be a new revision.
_JOB_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")
_REVISION_LABELS = {
    "Deployment": ("pod-template-hash",),
    "StatefulSet": ("controller-revision-hash",),
    "DaemonSet": ("controller-revision-hash",),
    "Job": _JOB_LABELS,
    "CronJob": _JOB_LABELS,
}
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Workload(NamedTuple):
    kind: str
    pod: Pod


def read_workloads(data: bytes, source: str, namespace: str | None, default_namespace: str) -> list[Workload]:
    """Every workload in a file. As with kubectl, one that names a namespace must agree with `namespace`."""
    documents = read_documents(data, source, last_key_wins=True)
    objects = list(_objects(documents, source))
    found = [(place, manifest) for place, manifest in objects if _is_workload(manifest)]
    if not found:
        *kinds, last = _WORKLOADS
        others = ", ".join(sorted({repr(manifest["kind"][:40]) for _, manifest in objects})[:5])
        raise InputError(f"{source}: holds no {', '.join(kinds)} or {last}" + (others and f", only {others}"))
    # `helm template` prints the chart's test pods, which an install doesn't create.
    found = [(place, manifest) for place, manifest in found if not _is_helm_test(manifest)] or found
    workloads = []
    for place, manifest in found:
        try:
            workloads.append(_workload(manifest, namespace, default_namespace))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return workloads


def _objects(documents: list[Any], source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, document in enumerate(documents, 1):
        yield from _flatten(document, f"{source}: document {number}" if len(documents) > 1 else source, "")


def _flatten(value: Any, place: str, implied_kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    manifest = {"kind": "List", "items": value} if isinstance(value, list) else value
    kind = manifest.get("kind") or implied_kind if isinstance(manifest, dict) else None
    if not kind or not isinstance(kind, str):
        raise InputError(f"{place}: not a Kubernetes object: it has no kind")
    if meant := next((each for each in _WORKLOADS if each != kind and each.lower() == kind.lower()), None):
        raise InputError(f"{place}: kind: {kind} is unknown (did you mean {meant}?)")
    if kind.endswith("List") and isinstance(manifest.get("items"), list):
        for index, item in enumerate(manifest["items"]):
            yield from _flatten(item, f"{place}: items[{index}]", kind.removesuffix("List"))
    else:
        yield place, manifest | {"kind": kind}


def _is_workload(manifest: dict[str, Any]) -> bool:
    group = str(manifest.get("apiVersion") or "").rpartition("/")[0]
    return manifest["kind"] in _WORKLOADS and group in ("", "extensions", _WORKLOADS[manifest["kind"]][0])


def _is_helm_test(manifest: dict[str, Any]) -> bool:
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return isinstance(annotations, dict) and str(annotations.get("helm.sh/hook")).startswith("test")


def _mapping(manifest: dict[str, Any], *path: str) -> dict[str, Any]:
    for depth, key in enumerate(path, 1):
        value = manifest.get(key)
        if not isinstance(value, dict | None):
            raise InputError(f"{'.'.join(path[:depth])}: must be a mapping")
        manifest = value or {}
    return manifest


def _workload(manifest: dict[str, Any], namespace: str | None, default_namespace: str) -> Workload:
    kind, metadata = manifest["kind"], _mapping(manifest, "metadata")
    name = metadata.get("name") or metadata.get("generateName") or "unnamed"
    own_namespace = metadata.get("namespace") or namespace or default_namespace
    if not isinstance(name, str) or not isinstance(own_namespace, str):
        raise InputError("metadata: the name and the namespace must be text (quote them)")
    if namespace and own_namespace != namespace:
        raise InputError(f"{kind} {name} is in namespace {own_namespace}, but --namespace is {namespace}")
    path = _WORKLOADS[kind][1]
    spec = _mapping(manifest, *path, "spec")
    if not spec.get("containers"):
        raise InputError(f"{kind} {name}: {'.'.join((*path, 'spec'))}.containers: missing or empty")

    pod_metadata = dict(_mapping(manifest, *path, "metadata"))
    labels = _mapping(manifest, *path, "metadata", "labels")
    pod_metadata["labels"] = _added_labels(kind, name) | {
        k: "" if v is None else v for k, v in labels.items()
    }
    if path:
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "manifest", "controller": True}
        pod_metadata["ownerReferences"] = [owner]
    try:
        # Without its node, so that it is read as a pod that is yet to be placed.
        pod = read_template(
            {"metadata": pod_metadata, "spec": spec | {"nodeName": None}}, own_namespace, name
        )
    except InputError as error:
        cause = str(error).removeprefix(f"pod {own_namespace}/{name}: ")
        raise InputError(
            f"{kind} {name}: {cause.replace('`$.', '`' + ''.join(f'{key}.' for key in path))}"
        ) from None

    if kind == "DaemonSet":
        pod = as_daemon_pod(pod, host_network=bool(spec.get("hostNetwork")))
    unmodelled = list(pod.constraints.unmodelled)
    if _mapping(manifest, "spec").get("volumeClaimTemplates") and "volumes" not in unmodelled:
        unmodelled.append("volumes")
    if spec.get("runtimeClassName") and not spec.get("overhead"):
        unmodelled.append("a runtime class")
    constraints = replace(pod.constraints, tolerations=_with_defaults(pod), unmodelled=tuple(unmodelled))
    node = spec.get("nodeName")
    return Workload(kind, replace(pod, constraints=constraints, node=str(node) if node else None))


def _added_labels(kind: str, name: str) -> dict[str, str]:
    labels = dict.fromkeys(_REVISION_LABELS.get(kind, ()), "new-revision")
    if kind == "Job":
        labels |= {"batch.kubernetes.io/job-name": name, "job-name": name}
    return labels


def _with_defaults(pod: Pod) -> tuple[Toleration, ...]:
    """Add the tolerations that the API server gives every pod that says nothing about these taints."""
    given = pod.constraints.tolerations
    return given + tuple(
        Toleration(key, "Exists", effect="NoExecute")
        for key in _TOLERATED_BY_DEFAULT
        if not any(each.key in (None, "", key) and each.effect in (None, "", "NoExecute") for each in given)
    )
