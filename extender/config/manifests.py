"""The pods that a manifest's workloads would make, with what controllers and the API server add."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.config.claim_templates import with_claim_templates
from extender.config.companions import Companions, read_companions
from extender.config.documents import read_documents
from extender.config.files import files_in, name_of, read_file
from extender.config.templates import find_templates
from extender.config.validation import Section, WrittenMetadata, misspelt, validate
from extender.model.constraints import Toleration
from extender.model.daemonset import as_daemon_pod
from extender.model.errors import InputError
from extender.model.kinds import SERVED, WORKLOAD_KINDS
from extender.model.ordinals import JOB_INDEX, POD_INDEX, POD_NAME
from extender.model.pod import Pod, read_template

_WORKLOADS = {kind.value: SERVED[kind].group for kind in WORKLOAD_KINDS}
# Controllers add these labels, and `matchLabelKeys` names them. A manifest is taken to be a new revision.
_JOB_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")
_REVISION_LABELS = {
    "Deployment": ("pod-template-hash",),
    "StatefulSet": ("controller-revision-hash",),
    "DaemonSet": ("controller-revision-hash",),
    "Rollout": ("rollouts-pod-template-hash",),
    "CloneSet": ("controller-revision-hash", "pod-template-hash"),
    "Job": _JOB_LABELS,
    "CronJob": _JOB_LABELS,
}
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """What admission needs to know about a manifest's pod."""

    template: dict[str, Any]  # This has the labels and the owner that its controller adds.
    pod_from: Callable[[dict[str, Any]], Pod]  # This reads a changed template as the first one was read.
    companions: Companions = ()


class Workload(NamedTuple):
    kind: str
    pod: Pod
    replicas: int = 1
    spec: Mapping[str, Any] = {}  # This is the mapping that holds the pod template, as it was written.
    origin: Origin | None = None
    name: str | None = None  # This is set where a stored pod stands for its workload.


class _Object(Section, extra="ignore"):
    """A workload, or a template inside one."""

    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}


def read_manifests(paths: Sequence[Path], namespace: str | None, default_namespace: str) -> list[Workload]:
    """Returns the files' workloads. As with kubectl, a namespace that one names must equal `namespace`."""
    objects = [each for path in files_in(paths) for each in _objects(read_file(path), name_of(path))]
    found = [(place, manifest) for place, manifest in objects if _makes_pods(manifest)]
    if not found:
        others = ", ".join(sorted({repr(manifest["kind"][:40]) for _, manifest in objects})[:5])
        cause = "holds no Pod, Deployment, or other object with a pod template"
        raise InputError(f"{', '.join(map(name_of, paths))}: {cause}" + (others and f", only {others}"))
    # `helm template` prints the chart's test pods, which an install doesn't create.
    found = [(place, manifest) for place, manifest in found if not _is_helm_test(manifest)] or found
    workloads, faults = [], []
    for place, manifest in found:
        try:
            workloads += workloads_of(manifest, namespace, default_namespace)
        except InputError as error:
            if _is_built_in(manifest):
                raise InputError(f"{place}: {error}") from None
            # A custom resource may give its templates a shape of its own, so it doesn't stop the others.
            faults.append(f"{place}: {error}")
    if not workloads:
        raise InputError(faults[0])
    companions = read_companions(objects, namespace or default_namespace)
    workloads = [
        each._replace(origin=each.origin and each.origin._replace(companions=companions))
        for each in workloads
    ]
    for fault in faults:
        log.warning("%s; it gets no answer", fault)
    return workloads


def _objects(data: bytes, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    documents = read_documents(data, source, last_key_wins=True)
    for number, document in enumerate(documents, 1):
        yield from _flatten(document, f"{source}: document {number}" if len(documents) > 1 else source)


def _flatten(value: Any, place: str, implied_kind: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    manifest = {"kind": "List", "items": value} if isinstance(value, list) else value
    kind = manifest.get("kind") or implied_kind if isinstance(manifest, dict) else None
    if not kind or not isinstance(kind, str):
        raise InputError(f"{place}: not a Kubernetes object: it has no kind")
    if meant := misspelt(kind, _WORKLOADS):
        raise InputError(f"{place}: kind: {kind} is unknown (did you mean {meant}?)")
    if kind.endswith("List") and isinstance(manifest.get("items"), list):
        for index, item in enumerate(manifest["items"]):
            yield from _flatten(item, f"{place}: items[{index}]", kind.removesuffix("List"))
    else:
        yield place, manifest | {"kind": kind}


def _makes_pods(manifest: dict[str, Any]) -> bool:
    borrows_template = isinstance(manifest.get("spec"), dict) and "workloadRef" in manifest["spec"]
    return _is_built_in(manifest) or borrows_template or bool(find_templates(manifest))


def _is_built_in(manifest: dict[str, Any]) -> bool:
    group = str(manifest.get("apiVersion") or "").rpartition("/")[0]
    return manifest["kind"] in _WORKLOADS and group in ("", "extensions", _WORKLOADS[manifest["kind"]])


def _is_helm_test(manifest: dict[str, Any]) -> bool:
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return isinstance(annotations, dict) and str(annotations.get("helm.sh/hook")).startswith("test")


def workloads_of(manifest: dict[str, Any], namespace: str | None, default_namespace: str) -> list[Workload]:
    kind, whole = manifest["kind"], validate(_Object, manifest, "")
    metadata = validate(WrittenMetadata, whole.metadata, "metadata")
    name = metadata.name or metadata.generate_name or "unnamed"
    own_namespace = metadata.namespace or namespace or default_namespace
    if namespace and own_namespace != namespace:
        raise InputError(f"{kind} {name} is in namespace {own_namespace}, but --namespace is {namespace}")
    if _is_built_in(manifest):
        template, parent, path = whole, {}, ""
        for key in {"Pod": (), "CronJob": ("jobTemplate", "template")}.get(kind, ("template",)):
            path, parent = f"{path}spec.{key}.", template.spec
            template = validate(_Object, {} if parent.get(key) is None else parent[key], path[:-1])
        return [_workload(kind, "apps/v1", own_namespace, name, template, parent, path)]
    if not (templates := find_templates(manifest)):
        raise InputError(f"{kind} {name}: its pod template is in the workload that spec.workloadRef names")
    return [
        _workload(
            kind,
            str(manifest.get("apiVersion")),
            own_namespace,
            f"{name}-{each.role}" if len(templates) > 1 else name,
            validate(_Object, each.template, f"{kind} {name}: {each.path}"),
            each.parent,
            f"{each.path}.",
        )
        for each in templates
    ]


def _workload(
    kind: str,
    version: str,
    own_namespace: str,
    name: str,
    template: _Object,
    parent: dict[str, Any],
    path: str,
) -> Workload:
    """`parent` is the mapping that holds the template, and `path` is the template's place in the object."""
    spec, labels = template.spec, template.metadata.get("labels") or {}
    if not spec.get("containers"):
        raise InputError(f"{kind} {name}: {path}spec.containers: missing or empty")
    if isinstance(labels, dict):
        labels = _added_labels(kind, name, parent) | labels | _first_replicas_labels(kind, name, parent)
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": "manifest", "controller": True}
    pod_metadata = template.metadata | {"labels": labels} | ({"ownerReferences": [owner]} if path else {})
    # The node is left out, so that it is read as a pod that is yet to be placed.
    unplaced = {"metadata": pod_metadata, "spec": spec | {"nodeName": None}}
    try:
        pod = read_template(unplaced, own_namespace, name)
    except InputError as error:
        cause = str(error).removeprefix(f"pod {own_namespace}/{name}: ").replace("`$.", f"`{path}")
        raise InputError(f"{kind} {name}: {cause}") from None

    if (version, kind) == ("apps/v1", "DaemonSet"):
        pod = as_daemon_pod(pod, host_network=bool(spec.get("hostNetwork")))
    if templates := parent.get("volumeClaimTemplates"):
        pod = with_claim_templates(pod, templates, labels.get(POD_NAME, name), f"{kind} {name}")
    constraints = replace(pod.constraints, tolerations=_with_defaults(pod))
    node = spec.get("nodeName")
    pod = replace(pod, constraints=constraints, node=str(node) if node else None)
    replicas = parent.get("replicas", parent.get("parallelism"))
    if kind in _WORKLOADS and isinstance(replicas, str):
        raise InputError(f"{kind} {name}: spec: replicas: must be a whole number, not {replicas[:40]!r}")

    def pod_from(changed: dict[str, Any]) -> Pod:
        return _workload(kind, version, own_namespace, name, validate(_Object, changed, ""), parent, path).pod

    origin = Origin({"metadata": pod_metadata, "spec": spec}, pod_from)
    return Workload(kind, pod, replicas if type(replicas) is int else 1, parent, origin=origin)


def _added_labels(kind: str, name: str, spec: dict[str, Any]) -> dict[str, str]:
    if spec.get("manualSelector"):
        return {}
    labels = dict.fromkeys(_REVISION_LABELS.get(kind, ()), "new-revision")
    if kind in ("Job", "CronJob"):
        job = name if kind == "Job" else f"{name}-next"
        labels |= {"batch.kubernetes.io/job-name": job, "job-name": job}
    return labels


def _first_replicas_labels(kind: str, name: str, spec: dict[str, Any]) -> dict[str, str]:
    if kind == "StatefulSet":
        ordinals = spec.get("ordinals")
        start = ordinals.get("start") or 0 if isinstance(ordinals, dict) else 0
        return {POD_INDEX: str(start), POD_NAME: f"{name}-{start}"}
    return {JOB_INDEX: "0"} if spec.get("completionMode") == "Indexed" else {}


def _with_defaults(pod: Pod) -> tuple[Toleration, ...]:
    """Add the tolerations that the API server gives every pod that says nothing about these taints."""
    given = pod.constraints.tolerations
    return given + tuple(
        Toleration(key, "Exists", effect="NoExecute", toleration_seconds=300)
        for key in _TOLERATED_BY_DEFAULT
        if not any(each.key in (None, "", key) and each.effect in (None, "", "NoExecute") for each in given)
    )
