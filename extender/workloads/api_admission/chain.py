"""Runs the models of the admission plugins in the API server's order."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import orjson
from msgspec.structs import replace

from extender.config.companions import FIXED_KINDS, Companions
from extender.config.manifests import Origin, Workload
from extender.model.api_admission import ApiAdmission, ResourceQuota
from extender.model.decoding import Json, decoder, encode
from extender.model.errors import InputError
from extender.model.kinds import ADMISSION_KINDS, SERVED, Kind
from extender.model.namespace import Namespace
from extender.model.pod import BUILT_IN_PRIORITIES
from extender.model.pod_security import security_of
from extender.model.shapes import PodSpec
from extender.state.cluster import Cluster
from extender.workloads.api_admission.admin_access import check_admin_access
from extender.workloads.api_admission.draft import Draft
from extender.workloads.api_admission.limit_ranger import apply_limit_ranges
from extender.workloads.api_admission.placement import apply_namespace, apply_priority, apply_runtime_class
from extender.workloads.api_admission.pod_security import pod_security_refusal
from extender.workloads.api_admission.resource_quota import quota_charges
from extender.workloads.api_admission.service_account import check_service_account, lacks_account


@cache
def _spec_decoder() -> Callable[[Json], PodSpec]:
    """It is slow to build, and only a command that reads a manifest needs it."""
    return decoder(PodSpec)


def add_companions(cluster: Cluster, companions: Companions) -> None:
    """Puts in the cluster the objects that come with the workloads, such as a chart's classes."""
    for kind, new in companions:
        old = cluster.stores[kind].items.get(new.key)
        if kind in FIXED_KINDS and old is not None:
            continue
        if isinstance(new, ResourceQuota) and old is not None:
            new = replace(new, status=old.status)
        elif isinstance(new, Namespace) and old is not None:
            annotations = old.metadata.annotations or new.metadata.annotations
            metadata = replace(new.metadata, labels=old.labels | new.labels, annotations=annotations)
            new = replace(new, metadata=metadata)
        cluster.put_object(kind, new.key, new)


def apply_plugins(draft: Draft, runtime_class: object) -> None:
    """Runs all but ResourceQuota, which judges the finished pod."""
    apply_limit_ranges(draft)
    apply_namespace(draft)
    apply_priority(draft)
    check_admin_access(draft)
    apply_runtime_class(draft, runtime_class)


def admit(
    cluster: Cluster,
    workload: Workload,
    dry_run: dict[str, Any] | str | None = None,
    *,
    thorough: bool = False,
) -> Workload:
    """Returns the workload as admission would leave it. The rules `admission` and `quota` do the refusing.

    `dry_run` is the server's own answer: a pod, which takes the place of the models, or a refusal.
    `thorough` says that every kind was asked for, so one that is missing could not be read.
    """
    assert workload.origin is not None
    template = dry_run if isinstance(dry_run, dict) else workload.origin.template
    spec = template["spec"]
    draft = Draft(cluster, workload.pod.namespace, _spec_decoder()(encode(spec | {"nodeName": None})))
    try:
        if not isinstance(dry_run, dict):
            apply_plugins(draft, spec.get("runtimeClassName"))
            _check_as_written(draft, workload.origin)
        pod = workload.origin.pod_from(template | {"spec": spec | _changed_fields(draft)})
        charges = tuple(quota_charges(draft, pod, cluster.pods_in(pod.namespace)))
    except InputError as error:
        raise InputError(f"{workload.kind} {workload.pod.key}: in admission: {error}") from None
    if isinstance(dry_run, str):
        draft.refusals = [dry_run]
    elif dry_run is not None:
        draft.refusals = []
        draft.notes.append(
            "The API server admitted it in a dry run, and this answer is for the pod it returned."
        )
    kinds = [Kind.RESOURCE_QUOTA] if dry_run else ADMISSION_KINDS
    unseen = tuple(SERVED[each].plural for each in kinds if not cluster.stores[each].available)
    # A default PriorityClass only decides who goes first, so the classes count only where one is named.
    named = {
        Kind.PRIORITY_CLASS: draft.spec.priority_class_name not in (None, "", *BUILT_IN_PRIORITIES),
        Kind.RUNTIME_CLASS: bool(spec.get("runtimeClassName")),
    }
    depends_on = tuple(each.value for each in kinds if named.get(each, True))
    if not dry_run and lacks_account(draft, workload.origin.service_account):
        depends_on += (Kind.SERVICE_ACCOUNT.value,)
    refusals = tuple(dict.fromkeys(draft.refusals))
    admission = ApiAdmission(refusals, tuple(draft.notes), charges, () if thorough else unseen, depends_on)
    return workload._replace(pod=pod.with_admission(admission))


def _check_as_written(draft: Draft, origin: Origin) -> None:
    if not origin.is_whole:
        return
    namespaces = draft.cluster.stores[Kind.NAMESPACE].items
    if (namespace := namespaces.get(draft.namespace)) and namespace.metadata.deletion_timestamp:
        draft.refusals.append(f"namespace {draft.namespace} is being deleted")
    # Every cluster has kube-system, so a source that lacks it does not show which namespaces there are.
    elif namespace is None and "kube-system" in namespaces:
        draft.notes.append(f"Namespace {draft.namespace} does not exist, and is taken to be created first.")
    check_service_account(draft, origin.service_account)
    if refusal := pod_security_refusal(draft, security_of(origin.template)):
        draft.refusals.append(refusal)


def _changed_fields(draft: Draft) -> dict[str, Any]:
    fields = msgspec.structs.fields(PodSpec)
    changed = {each.encode_name: draft.changes[each.name] for each in fields if each.name in draft.changes}
    return dict(orjson.loads(encode(changed)))
