"""What a name on the command line stands for: a pod, or a workload in kubectl's KIND/NAME form."""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from extender.cli.inputs.source import Source
from extender.config.companions import ADMISSION_KINDS
from extender.config.manifests import Workload, workloads_of
from extender.model.api_admission import ApiAdmission
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.state.cluster import Cluster


class _Type(NamedTuple):
    group: str
    kind: str
    short: str
    stored: Kind | None = None  # A snapshot keeps the templates of this kind.

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


_TYPES = (
    _Type("", "Pod", "po"),
    _Type("", "ReplicationController", "rc"),
    _Type("apps", "DaemonSet", "ds"),
    _Type("apps", "Deployment", "deploy", Kind.DEPLOYMENT),
    _Type("apps", "ReplicaSet", "rs"),
    _Type("apps", "StatefulSet", "sts", Kind.STATEFUL_SET),
    _Type("batch", "CronJob", "cj", Kind.CRON_JOB),
    _Type("batch", "Job", "job", Kind.JOB),
)
_UNTRIED = ApiAdmission(
    notes=("Admission may change or refuse its pods. Give its manifest to -f to check that.",)
)


def load_named(source: Source, given: str, namespace: str, kinds: list[Kind]) -> tuple[Cluster, Workload]:
    """A workload stands for its pod that has waited longest. If none waits, it stands for another replica."""
    prefix, _, name = given.rpartition("/")
    its_type = _type_called(prefix or "pod")
    has_template = its_type is not None and its_type.kind != "Pod"
    cluster = source.load([*kinds, *ADMISSION_KINDS] if has_template else kinds)
    if its_type and not has_template:
        return cluster, Workload("Pod", _find_pod(cluster, name, namespace))
    # NAMESPACE/NAME comes first, even in a namespace that is called `jobs`.
    if pod := cluster.pod_named(prefix, name):
        return cluster, Workload("Pod", pod)
    own = _pods_of(cluster, namespace, its_type.kind if its_type else prefix.partition(".")[0], name)
    if its_type is None and not own:
        return cluster, Workload("Pod", _find_pod(cluster, name, prefix))
    waiting = [pod for pod in own if not pod.node]
    # A Deployment's template may be newer than its pods, and a quota may be keeping the new ones out.
    wants_template = its_type and (not own or (its_type.kind == "Deployment" and not waiting))
    if its_type and wants_template and (template := _template(source, cluster, its_type, namespace, name)):
        return cluster, template
    if not own:
        raise InputError(_absence(source, cluster, its_type.kind if its_type else prefix, namespace, name))
    pod = waiting[0] if waiting else own[-1]
    return cluster, Workload(its_type.kind if its_type else _kind_of_owner(pod, name), pod, name=name)


def _type_called(text: str) -> _Type | None:
    """As in kubectl, a version and a group may follow, as they do in `deployments.v1.apps`."""
    word, _, group = text.lower().partition(".")
    for each in _TYPES:
        if word in (each.short, each.kind.lower(), each.plural):
            return each if re.sub(r"^v1\.?", "", group) in ("", each.group) else None
    return None


def _find_pod(cluster: Cluster, name: str, namespace: str) -> Pod:
    if pod := cluster.pod_named(namespace, name):
        return pod
    elsewhere = min((pod.namespace for pod in cluster.pods.values() if pod.name == name), default=None)
    owned = next((applied_as(pod) for pod in cluster.pods_in(namespace) if applied_as(pod)[1] == name), None)
    meant = f"{elsewhere}/{name}" if elsewhere else owned and f"{owned[0].lower()}/{name}"
    hint = f"did you mean {meant}?" if meant else "a finished pod doesn't count"
    raise InputError(f"no pod {name} in namespace {namespace} ({hint})")


def _pods_of(cluster: Cluster, namespace: str, kind: str, name: str) -> list[Pod]:
    found = [pod for pod in cluster.pods_in(namespace) if not pod.terminating and _belongs(pod, kind, name)]
    return sorted(found, key=lambda pod: (pod.created, pod.name))


def _belongs(pod: Pod, kind: str, name: str) -> bool:
    if pod.owner is None:
        return False
    if kind == "CronJob":
        # Each of its Jobs is named after it and the minute for which it was scheduled.
        return pod.owner.kind == "Job" and bool(re.fullmatch(rf"{re.escape(name)}-\d{{8}}", pod.owner.name))
    if kind == "Deployment" and pod.owner.kind == "ReplicaSet" and pod.owner.name.rpartition("-")[0] == name:
        return "rollouts-pod-template-hash" not in pod.labels
    owners = (applied_as(pod), (pod.owner.kind, pod.owner.name))
    return any(
        its_name == name and kind.lower() in (its.lower(), f"{its.lower()}s") for its, its_name in owners
    )


def _kind_of_owner(pod: Pod, name: str) -> str:
    return pod.owner.kind if pod.owner and pod.owner.name == name else applied_as(pod)[0]


def _template(
    source: Source, cluster: Cluster, its_type: _Type, namespace: str, name: str
) -> Workload | None:
    key, manifest = f"{namespace}/{name}", None
    if its_type.kind == "DaemonSet":
        daemon_set = cluster.daemon_sets.get(key)
        return Workload("DaemonSet", replace(daemon_set.template, admission=_UNTRIED)) if daemon_set else None
    if source.snapshot is None:
        import asyncio

        manifest = asyncio.run(_fetch(source, its_type, namespace, name))
    elif its_type.stored and (stored := cluster.stores[its_type.stored].items.get(key)):
        manifest = msgspec.json.decode(msgspec.json.encode(stored))
    if manifest is None:
        return None
    return source.admit(cluster, workloads_of(manifest | {"kind": its_type.kind}, namespace, namespace))[0]


async def _fetch(source: Source, its_type: _Type, namespace: str, name: str) -> dict[str, Any] | None:
    from extender.kube import api
    from extender.kube.connection import connect
    from extender.kube.errors import ApiError

    resource = api.Resource(its_type.group, "v1", its_type.plural, its_type.kind)
    async with await connect(source.kubeconfig, source.context) as connection:
        try:
            return await api.get(connection, resource, namespace, name)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None


def _absence(source: Source, cluster: Cluster, kind: str, namespace: str, name: str) -> str:
    elsewhere = min(
        (pod.namespace for pod in cluster.pods.values() if _belongs(pod, kind, name)), default=None
    )
    if elsewhere and elsewhere != namespace:
        hint = f"did you mean -n {elsewhere}?"
    elif source.snapshot:
        hint = "the snapshot has neither its pods nor its template"
    else:
        hint = f"or it has no pods, and you may not get {kind.lower()}s"
    return f"no {kind} {name} in namespace {namespace} ({hint})"
