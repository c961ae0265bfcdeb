"""What a name on the command line stands for: a pod, or a workload in kubectl's KIND/NAME form."""

import re

import msgspec

from extender.analysis.explain.templates import OWNER_KINDS
from extender.cli.inputs.source import Source
from extender.config.manifests import Workload, workloads_of
from extender.model.api_admission import ApiAdmission
from extender.model.errors import InputError
from extender.model.kinds import ANSWER_KINDS, SERVED, WORKLOAD_KINDS, Kind
from extender.model.owners import applied_as, belongs_to, owners_of
from extender.model.pod import Pod
from extender.model.with_security import security_in
from extender.state.cluster import Cluster
from extender.workloads.api_admission.stored_template import as_sibling, with_security_checked
from extender.workloads.daemon_sets import secured

# A snapshot keeps the templates of these kinds.
_STORED = (Kind.DEPLOYMENT, Kind.STATEFUL_SET, Kind.CRON_JOB, Kind.JOB)
_UNTRIED = ApiAdmission(
    notes=("Admission may change or refuse its pods. Give its manifest to -f to check that.",)
)


def load_named(source: Source, given: str, namespace: str) -> tuple[Cluster, Workload]:
    """A workload stands for its pod that has waited longest. If none waits, it stands for another replica."""
    prefix, _, name = given.rpartition("/")
    its_type = kind_called(prefix or "pod")
    cluster = source.load((*ANSWER_KINDS, *OWNER_KINDS, *[Kind.CRON_JOB] * (its_type is Kind.CRON_JOB)))
    if its_type is Kind.POD:
        return cluster, Workload("Pod", _find_pod(cluster, name, namespace))
    # NAMESPACE/NAME comes first, even in a namespace that is called `jobs`.
    if pod := cluster.pod_named(prefix, name):
        return cluster, Workload("Pod", pod)
    kind = its_type.value if its_type else custom_kind(cluster, namespace, prefix)
    own = [pod for pod in cluster.pods_in(namespace) if not pod.terminating and belongs_to(pod, kind, name)]
    own.sort(key=lambda pod: (pod.created, pod.name))
    if its_type is None and not own:
        return cluster, Workload("Pod", _find_pod(cluster, name, prefix))
    waiting = [pod for pod in own if not pod.node]
    # A Deployment's template may be newer than its pods, and a quota may be keeping the new ones out.
    wants_template = not own or (its_type is Kind.DEPLOYMENT and not waiting)
    if its_type and wants_template and (template := _template(source, cluster, its_type, namespace, name)):
        return cluster, template._replace(pod=_secured(source, cluster, template.pod, kind, name, own))
    if not own:
        raise InputError(_absence(source, cluster, kind, namespace, name))
    pod = waiting[0] if waiting else _secured(source, cluster, own[-1], kind, name, own)
    return cluster, Workload(kind, pod, name=name)


def _secured(source: Source, cluster: Cluster, pod: Pod, kind: str, name: str, own: list[Pod]) -> Pod:
    """Another replica must pass Pod Security and have its ServiceAccount, though the others once did."""
    key, its_type = f"{pod.namespace}/{name}", kind_called(kind)
    if source.server_dry_run and pod.uid not in cluster.pods and its_type is not Kind.DAEMON_SET:
        return pod
    if its_type is Kind.DAEMON_SET and key in cluster.daemon_sets:
        return secured(cluster, cluster.daemon_sets[key], pod)
    stored = cluster.stores[its_type].items.get(key) if its_type else None
    if (written := security_in(stored or pod)) is None and stored is None:
        return pod
    sibling = as_sibling(cluster, own[-1], written) if own else None
    return with_security_checked(cluster, pod, f"{kind} {key}", written, sibling)


def kind_called(text: str) -> Kind | None:
    """As in kubectl, a version and a group may follow, as they do in `deployments.v1.apps`."""
    word, _, group = text.lower().partition(".")
    for kind, short in WORKLOAD_KINDS.items():
        if word in (short, kind.value.lower(), SERVED[kind].plural):
            return kind if re.sub(r"^v1\.?", "", group) in ("", SERVED[kind].group) else None
    return None


def _find_pod(cluster: Cluster, name: str, namespace: str) -> Pod:
    if pod := cluster.pod_named(namespace, name):
        return pod
    elsewhere = min((pod.namespace for pod in cluster.pods.values() if pod.name == name), default=None)
    owned = next((applied_as(pod) for pod in cluster.pods_in(namespace) if applied_as(pod)[1] == name), None)
    meant = f"{elsewhere}/{name}" if elsewhere else owned and f"{owned[0].lower()}/{name}"
    hint = f"did you mean {meant}?" if meant else "a finished pod doesn't count"
    raise InputError(f"no pod {name} in namespace {namespace} ({hint})")


def custom_kind(cluster: Cluster, namespace: str, text: str) -> str:
    """Only the pods show how the kind of a custom resource is spelt."""
    word = text.lower().partition(".")[0]
    kinds = (kind for pod in cluster.pods_in(namespace) for kind, _ in owners_of(pod))
    return next((kind for kind in kinds if word in (kind.lower(), f"{kind.lower()}s")), text)


def _template(source: Source, cluster: Cluster, its_type: Kind, namespace: str, name: str) -> Workload | None:
    key, manifest = f"{namespace}/{name}", None
    if its_type is Kind.DAEMON_SET:
        daemon_set = cluster.daemon_sets.get(key)
        return Workload("DaemonSet", daemon_set.template.with_admission(_UNTRIED)) if daemon_set else None
    if source.snapshot is None:
        from extender.kube import api
        from extender.kube.errors import ApiError
        from extender.kube.feed import resource_of

        try:
            manifest = source.ask(
                lambda connection: api.get(connection, resource_of(its_type), namespace, name)
            )
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    elif its_type in _STORED and (stored := cluster.stores[its_type].items.get(key)):
        manifest = msgspec.json.decode(msgspec.json.encode(stored))
    if manifest is None:
        return None
    return source.admit(cluster, workloads_of(manifest | {"kind": its_type.value}, namespace, namespace))[0]


def _absence(source: Source, cluster: Cluster, kind: str, namespace: str, name: str) -> str:
    elsewhere = min(
        (pod.namespace for pod in cluster.pods.values() if belongs_to(pod, kind, name)), default=None
    )
    if elsewhere and elsewhere != namespace:
        hint = f"did you mean -n {elsewhere}?"
    elif source.snapshot:
        hint = "the snapshot has neither its pods nor its template"
    else:
        hint = f"or it has no pods, and you may not get {kind.lower()}s"
    return f"no {kind} {name} in namespace {namespace} ({hint})"
