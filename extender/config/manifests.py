"""The pods that a manifest's workloads would make, with what controllers and the API server add."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.config.documents import read_documents
from extender.config.validation import Section, validate
from extender.model.constraints import Toleration
from extender.model.daemonset import as_daemon_pod
from extender.model.errors import InputError
from extender.model.pod import Pod, read_template

# These are the kinds that make pods, with the API group of each.
_WORKLOADS = {"Pod": ""} | dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps")
_WORKLOADS |= {"Job": "batch", "CronJob": "batch"}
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


class _Metadata(Section, extra="ignore"):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _Object(Section, extra="ignore"):
    """A workload, or a template inside one."""

    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}


def read_workloads(data: bytes, source: str, namespace: str | None, default_namespace: str) -> list[Workload]:
    """Returns the file's workloads. As with kubectl, a namespace that one names must equal `namespace`."""
    documents = read_documents(data, source, last_key_wins=True)
    places = [f"{source}: document {n + 1}" if len(documents) > 1 else source for n in range(len(documents))]
    objects = [each for pair in zip(documents, places, strict=True) for each in _flatten(*pair)]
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


def _flatten(value: Any, place: str, implied_kind: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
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
    return manifest["kind"] in _WORKLOADS and group in ("", "extensions", _WORKLOADS[manifest["kind"]])


def _is_helm_test(manifest: dict[str, Any]) -> bool:
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return isinstance(annotations, dict) and str(annotations.get("helm.sh/hook")).startswith("test")


def _workload(manifest: dict[str, Any], namespace: str | None, default_namespace: str) -> Workload:
    kind, whole = manifest["kind"], validate(_Object, manifest, "")
    metadata = validate(_Metadata, whole.metadata, "metadata")
    name = metadata.name or metadata.generate_name or "unnamed"
    own_namespace = metadata.namespace or namespace or default_namespace
    if namespace and own_namespace != namespace:
        raise InputError(f"{kind} {name} is in namespace {own_namespace}, but --namespace is {namespace}")
    template, path = whole, ""
    for key in {"Pod": (), "CronJob": ("jobTemplate", "template")}.get(kind, ("template",)):
        path += f"spec.{key}."
        template = validate(_Object, template.spec.get(key, {}), path[:-1])
    spec, labels = template.spec, template.metadata.get("labels") or {}
    if not spec.get("containers"):
        raise InputError(f"{kind} {name}: {path}spec.containers: missing or empty")
    if isinstance(labels, dict):
        labels = _added_labels(kind, name) | {k: "" if v is None else v for k, v in labels.items()}
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "manifest", "controller": True}
    pod_metadata = template.metadata | {"labels": labels} | ({"ownerReferences": [owner]} if path else {})
    # The node is left out, so that it is read as a pod that is yet to be placed.
    unplaced = {"metadata": pod_metadata, "spec": spec | {"nodeName": None}}
    try:
        pod = read_template(unplaced, own_namespace, name)
    except InputError as error:
        cause = str(error).removeprefix(f"pod {own_namespace}/{name}: ").replace("`$.", f"`{path}")
        raise InputError(f"{kind} {name}: {cause}") from None

    if kind == "DaemonSet":
        pod = as_daemon_pod(pod, host_network=bool(spec.get("hostNetwork")))
    unmodelled = list(pod.constraints.unmodelled)
    if whole.spec.get("volumeClaimTemplates") and "volumes" not in unmodelled:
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
