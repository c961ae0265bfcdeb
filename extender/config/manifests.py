"""The pods that a manifest's workloads would make, with what controllers and the API server add."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.config.api_validation import check_api_version, check_limits, check_selector, check_strategy
from extender.config.claim_templates import with_claim_templates
from extender.config.companions import Companions, read_companions
from extender.config.custom_workloads import PodCount, count_pods, is_suspended
from extender.config.files import name_of
from extender.config.hooks import Stage, stages_of
from extender.config.manifest_files import read_objects
from extender.config.spelling import check_pod_spec, check_workload
from extender.config.templates import find_requests, find_templates, group_of
from extender.config.validation import Section, WrittenMetadata, validate
from extender.model.constraints import Toleration
from extender.model.daemonset import as_daemon_pod
from extender.model.errors import InputError
from extender.model.kinds import SERVED, WORKLOAD_KINDS
from extender.model.ordinals import JOB_INDEX, POD_INDEX, POD_NAME
from extender.model.pod import Pod, read_template
from extender.model.pod_security import service_account_of
from extender.model.shapes import GATE
from extender.model.unchecked import Unchecked

_WORKLOADS = {kind.value: SERVED[kind].api_version for kind in WORKLOAD_KINDS}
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
_INSTALLERS = (
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("helm.cattle.io", "HelmChart"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
)


class Origin(NamedTuple):
    """What admission needs to know about a manifest's pod."""

    template: dict[str, Any]  # This has the labels and the owner that its controller adds.
    pod_from: Callable[[dict[str, Any]], Pod]  # This reads a changed template as the first one was read.
    is_whole: bool = False  # It is from a user's file. A stored template may have been cut down.

    @property
    def service_account(self) -> str | None:
        return service_account_of(self.template["spec"]) if self.is_whole else None


class Workload(NamedTuple):
    kind: str
    pod: Pod
    replicas: int = 1
    spec: Mapping[str, Any] = {}  # This is the mapping that holds the pod template, as it was written.
    origin: Origin | None = None
    name: str | None = None  # This is set where a stored pod stands for its workload.
    stages: tuple[Stage, ...] = (Stage.WITH,)
    suspended: bool = False
    pod_count: PodCount | None = None  # Only a custom resource has this.


class Borrower(NamedTuple):
    """An Argo Rollout whose template is in a Deployment that the files don't hold."""

    manifest: dict[str, Any]
    key: str
    lender: str


class Manifests(NamedTuple):
    workloads: list[Workload]
    companions: Companions
    unchecked: list[Unchecked]
    borrowers: list[Borrower]

    def add(self, manifest: dict[str, Any], key: str, workloads: list[Workload]) -> None:
        self.workloads.extend(workloads)
        doubts = [each.pod_count.doubt for each in workloads if each.pod_count and each.pod_count.doubt]
        gates = (gate for each in workloads if each.replicas for gate in each.pod.gates if gate != GATE)
        doubts += [f"Its pods wait until another tool lifts the gate {gate}." for gate in gates]
        if doubts:
            self.unchecked.append(Unchecked(f"{manifest['kind']} {key}", " ".join(dict.fromkeys(doubts))))


class _Object(Section, extra="ignore"):
    """A workload, or a template inside one."""

    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}


def read_manifests(paths: Sequence[Path], namespace: str | None, default_namespace: str) -> Manifests:
    """As with kubectl, a namespace that an object names must equal `namespace`."""
    objects, fallback = read_objects(paths), namespace or default_namespace
    read = Manifests([], read_companions(objects, fallback), [], [])
    found = [(place, manifest) for place, manifest in objects if _makes_pods(manifest)]
    # `helm template` prints every hook, even those that only `helm test` or `helm uninstall` creates.
    found = [(place, manifest) for place, manifest in found if stages_of(manifest)] or found
    deployments = {_key_of(each, fallback): each for _, each in found if each["kind"] == "Deployment"}
    for place, manifest in found:
        key = _key_of(manifest, fallback)
        if lender := _lender_of(manifest, key):
            if lender not in deployments:
                read.borrowers.append(Borrower(manifest, key, lender))
                continue
            manifest = with_template_of(manifest, deployments[lender])
        try:
            workloads = workloads_of(manifest, namespace, default_namespace, strict=True)
            read.add(manifest, key, list(map(_as_whole, workloads)))
        except InputError as error:
            # A custom resource may give its templates a shape of its own, so it doesn't stop the others.
            if _is_built_in(manifest) or len(found) == 1:
                raise InputError(f"{place}: {error}") from None
            reason = f"Its pods were not counted, since it can't be read ({place}: {error})."
            read.unchecked.append(Unchecked(f"{manifest['kind']} {key}", reason))
    for _, manifest in objects:
        if stages_of(manifest) and (unseen := _why_pods_are_unseen(manifest)):
            read.unchecked.append(Unchecked(f"{manifest['kind']} {_key_of(manifest, fallback)}", unseen))
    if not any(read):
        raise no_workload_in(paths, [manifest["kind"] for _, manifest in objects])
    return read


def _as_whole(workload: Workload) -> Workload:
    return workload._replace(origin=workload.origin and workload.origin._replace(is_whole=True))


def no_workload_in(paths: Sequence[Path], kinds: Iterable[str]) -> InputError:
    others = ", ".join(sorted({repr(kind[:40]) for kind in kinds})[:5])
    cause = "holds no Pod, Deployment, or other object with a pod template"
    return InputError(f"{', '.join(map(name_of, paths))}: {cause}" + (others and f", only {others}"))


def with_template_of(rollout: dict[str, Any], deployment: dict[str, Any]) -> dict[str, Any]:
    lent = deployment["spec"] if isinstance(deployment.get("spec"), dict) else {}
    return rollout | {
        "spec": {"selector": lent.get("selector")} | rollout["spec"] | {"template": lent.get("template")}
    }


def _key_of(manifest: dict[str, Any], default_namespace: str) -> str:
    metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName") or "unnamed"
    return f"{metadata.get('namespace') or default_namespace}/{name}"


def _lender_of(manifest: dict[str, Any], key: str) -> str | None:
    """The key of the Deployment whose template an Argo Rollout uses."""
    if (group_of(manifest), manifest["kind"]) != ("argoproj.io", "Rollout"):
        return None
    reference = manifest["spec"].get("workloadRef") if isinstance(manifest.get("spec"), dict) else None
    return f"{key.partition('/')[0]}/{reference.get('name')}" if isinstance(reference, dict) else None


def _why_pods_are_unseen(manifest: dict[str, Any]) -> str | None:
    if (group_of(manifest), manifest["kind"]) in _INSTALLERS:
        return "It installs manifests that Berth can't see. Render them, and give those to -f."
    if path := find_requests(manifest):
        return f"It asks for resources at {path}, outside any pod template, so those pods were not counted."
    return None


def _makes_pods(manifest: dict[str, Any]) -> bool:
    return _is_built_in(manifest) or bool(_lender_of(manifest, "") or find_templates(manifest))


def _is_built_in(manifest: dict[str, Any]) -> bool:
    """The API group of a custom resource has a dot."""
    return manifest["kind"] in _WORKLOADS and "." not in group_of(manifest)


def workloads_of(
    manifest: dict[str, Any], namespace: str | None, default_namespace: str, *, strict: bool = False
) -> list[Workload]:
    """`strict` is for what a user wrote, in which a field may be misspelt."""
    kind, whole = manifest["kind"], validate(_Object, manifest, "")
    metadata = validate(WrittenMetadata, whole.metadata, "metadata")
    name = metadata.name or metadata.generate_name or "unnamed"
    own_namespace = metadata.namespace or namespace or default_namespace
    if namespace and own_namespace != namespace:
        raise InputError(f"{kind} {name} is in namespace {own_namespace}, but --namespace is {namespace}")
    if not _is_built_in(manifest):
        return list(_custom_workloads(manifest, own_namespace, name, strict=strict))
    template, parent, path = whole, {}, ""
    for key in {"Pod": (), "CronJob": ("jobTemplate", "template")}.get(kind, ("template",)):
        path, parent = f"{path}spec.{key}.", template.spec
        template = validate(_Object, {} if parent.get(key) is None else parent[key], path[:-1])
    workload = _workload(kind, "apps/v1", own_namespace, name, template, parent, path)
    if strict:
        of_parent, of_pod = f"{kind} {name}: {path.removesuffix('.template.')}", f"{kind} {name}: {path}spec"
        check_api_version(manifest, _WORKLOADS[kind], f"{kind} {name}")
        check_workload(parent, of_parent)
        check_pod_spec(template.spec, of_pod)
        check_selector(parent, template.metadata.get("labels"), of_parent)
        check_strategy(parent, of_parent)
        check_limits(template.spec, of_pod)
    suspended = is_suspended(manifest, whole.spec) or is_suspended(manifest, parent)
    return [workload._replace(stages=stages_of(manifest) or (Stage.WITH,), suspended=suspended)]


def _custom_workloads(
    manifest: dict[str, Any], namespace: str, name: str, *, strict: bool
) -> Iterator[Workload]:
    kind, version, templates = manifest["kind"], str(manifest.get("apiVersion")), find_templates(manifest)
    if not templates:
        raise InputError(f"{kind} {name}: has no pod template")
    for each in templates:
        place = f"{kind} {name}: {each.path}"
        try:
            count = count_pods(manifest, name, each)
        except InputError as error:
            raise InputError(f"{kind} {name}: {error}") from None
        template = validate(_Object, each.template, place)
        if strict:
            check_pod_spec(template.spec, f"{place}.spec")
        if count.labels and isinstance(labels := template.metadata.get("labels") or {}, dict):
            metadata = template.metadata | {"labels": labels | dict(count.labels)}
            template = _Object(metadata=metadata, spec=template.spec)
        if count.sidecars and isinstance(containers := template.spec["containers"], list):
            spec = template.spec | {"containers": [*containers, *count.sidecars]}
            template = _Object(metadata=template.metadata, spec=spec)
        own_name = f"{name}-{each.role}" if len(templates) > 1 else name
        workload = _workload(kind, version, namespace, own_name, template, each.parent, f"{each.path}.")
        yield workload._replace(replicas=1 if count.replicas is None else count.replicas, pod_count=count)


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
