"""The pods that HorizontalPodAutoscalers and CronJobs would add to a cluster."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from extender.config.manifests import Workload, workloads_of
from extender.config.rollout import MOST_REPLICAS, read_rollout
from extender.model.autoscaler import AutoscalerSpec
from extender.model.controllers import Deployment, StatefulSet
from extender.model.errors import InputError
from extender.model.kinds import REPLICA_KINDS, Kind
from extender.model.ordinals import numbered, ordinal_of
from extender.model.owners import belongs_to
from extender.model.pod import Pod
from extender.model.shapes import ApiObject
from extender.model.unchecked import Unchecked
from extender.model.volumes import UNMADE
from extender.model.with_security import security_in
from extender.scheduling.unseen import unseen
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import largest
from extender.workloads.api_admission.chain import admit
from extender.workloads.api_admission.stored_template import as_sibling, with_security_checked
from extender.workloads.daemon_sets import unused_name

# A cluster must hold these too, for `pods_at_max`.
AT_MAX_KINDS = (Kind.AUTOSCALER, Kind.CRON_JOB, Kind.DEPLOYMENT)
_SCALABLE = {kind.value: kind for kind in (Kind.DEPLOYMENT, *REPLICA_KINDS)}

Target = tuple[str, str, str]  # This is a workload's namespace, kind and name.


class Growth(NamedTuple):
    pods: list[Pod]  # They have been through API admission, and have no node.
    unchecked: list[Unchecked]
    wanted: dict[str, int]  # The workloads that grow want this many replicas, by kind and key.


class _NoTemplate(Exception):
    """Berth does not know what the workload's next pod would be."""


def autoscalers(cluster: Cluster, *, only_new: bool = False) -> dict[Target, AutoscalerSpec]:
    """`only_new` leaves out those that did not come with a release."""
    found: dict[Target, AutoscalerSpec] = {}
    stored = cluster.stores[Kind.AUTOSCALER].items.values()
    # Of two for one target, the one that asks for more counts.
    for each in sorted(stored, key=lambda each: (each.spec.min_replicas, each.spec.max_replicas)):
        if each.uid == UNMADE or not only_new:
            target = each.spec.scale_target_ref
            found[each.metadata.namespace or "default", target.kind, target.name] = each.spec
    return found


def scaled(autoscaler: AutoscalerSpec | None, replicas: int, *, at_max: bool) -> int:
    """The number of replicas once the autoscaler has acted. It needs no metrics to enforce its bounds."""
    # Scaling a workload to zero switches its autoscaler off.
    if autoscaler is None or (replicas == 0 and autoscaler.min_replicas > 0):
        return replicas
    wanted = autoscaler.max_replicas
    if not at_max:
        wanted = min(max(replicas, autoscaler.min_replicas), wanted)
    return within_limit(wanted, autoscaler.scale_target_ref.kind, autoscaler.scale_target_ref.name)


def within_limit(wanted: int, kind: str, name: str) -> int:
    if wanted > MOST_REPLICAS:
        raise InputError(
            f"the autoscaler of {kind} {name} asks for {wanted:,} replicas, "
            f"over the limit of {MOST_REPLICAS:,}"
        )
    return wanted


def pods_at_max(cluster: Cluster, leave_out: Container[Target] = ()) -> Growth:
    """The pods that take every autoscaler to its maximum, and those of one run of each CronJob."""
    growth = _scale(cluster, autoscalers(cluster), leave_out, at_max=True)
    growth.unchecked.extend(unseen(cluster, (Kind.AUTOSCALER, Kind.CRON_JOB), "how many pods they add"))
    for cron_job in cluster.stores[Kind.CRON_JOB].items.values():
        target = (cron_job.metadata.namespace or "default", "CronJob", cron_job.metadata.name or "")
        if not (target in leave_out or cron_job.spec.suspend or cron_job.metadata.deletion_timestamp):
            own = _pods_of(cluster, target)
            try:
                run = _next_pod(cluster, Kind.CRON_JOB, cron_job, [])
            except _NoTemplate:
                growth.unchecked.append(_uncounted(target))
                continue
            # A run that is under way is the one run.
            count = (read_rollout(run).replicas or 0) - len(own)
            growth.pods.extend(_copies(cluster, run.pod, count, "run"))
    return growth


def pods_at_min(cluster: Cluster, leave_out: Container[Target] = ()) -> Growth:
    """The pods that a release's autoscalers add at once to workloads that the cluster has."""
    return _scale(cluster, autoscalers(cluster, only_new=True), leave_out, at_max=False)


def pods_over_max(cluster: Cluster, leave_out: Container[Target]) -> Iterator[tuple[list[Pod], int]]:
    """The pods of each workload that a release's autoscaler scales down, and how many it may keep."""
    for target, autoscaler in autoscalers(cluster, only_new=True).items():
        if target not in leave_out and len(pods := _pods_of(cluster, target)) > autoscaler.max_replicas:
            yield pods, autoscaler.max_replicas


def missing_replicas(cluster: Cluster, owner: Deployment | StatefulSet, own: list[Pod]) -> list[Pod]:
    """The pods that it wants besides its `own`, of which the newest comes last."""
    wanted = min(owner.spec.replicas or 0, MOST_REPLICAS)
    if wanted <= len(own) or owner.metadata.deletion_timestamp:
        return []
    kind = Kind.STATEFUL_SET if isinstance(owner, StatefulSet) else Kind.DEPLOYMENT
    try:
        return _up_to(wanted, _next_pod(cluster, kind, owner, own).pod, cluster, owner, own)
    except _NoTemplate:
        return []


def _scale(
    cluster: Cluster, specs: dict[Target, AutoscalerSpec], leave_out: Container[Target], *, at_max: bool
) -> Growth:
    growth = Growth([], [], {})
    for target, autoscaler in sorted(specs.items(), key=lambda each: each[0]):
        if target not in leave_out:
            try:
                pods = _more_replicas(cluster, target, autoscaler, at_max=at_max)
            except _NoTemplate:
                growth.unchecked.append(_uncounted(target))
                continue
            if pods:
                growth.pods.extend(pods)
                # It grows only as far as one of its bounds.
                growth.wanted[_title(target)] = autoscaler.max_replicas if at_max else autoscaler.min_replicas
    return growth


def _more_replicas(
    cluster: Cluster, target: Target, autoscaler: AutoscalerSpec, *, at_max: bool
) -> list[Pod]:
    namespace, kind_name, name = target
    own, kind = _pods_of(cluster, target), _SCALABLE.get(kind_name)
    stored = cluster.stores[kind].items.get(f"{namespace}/{name}") if kind else None
    if kind and cluster.stores[kind].available and stored is None and not own:
        return []
    now = stored.spec.replicas if stored and stored.spec.replicas is not None else len(own) or 1
    wanted = scaled(autoscaler, now, at_max=at_max)
    if wanted <= (len(own) if at_max else now):
        return []
    if stored is None and own and own[-1].owner and own[-1].owner.kind == "ReplicaSet":
        # An Argo Rollout, like a Deployment, keeps its template in its ReplicaSets too.
        kind, stored = Kind.REPLICA_SET, cluster.peers.controller_of(own[-1])
    if kind is None or stored is None:
        raise _NoTemplate
    template = replace(_next_pod(cluster, kind, stored, own).pod, name=name)
    return _up_to(wanted, template, cluster, stored, own)


def _up_to(wanted: int, template: Pod, cluster: Cluster, stored: ApiObject, own: list[Pod]) -> list[Pod]:
    if isinstance(stored, StatefulSet):
        first, taken = stored.spec.ordinals.start, {pod.name for pod in own}
        replicas = (numbered(template, each) for each in range(first, first + wanted))
        return [pod for pod in replicas if pod.name not in taken]
    return list(_copies(cluster, template, wanted - len(own), "scaled"))


def _pods_of(cluster: Cluster, target: Target) -> list[Pod]:
    """The newest comes last."""
    pods = (pod for pod in cluster.pods_in(target[0]) if not pod.terminating and belongs_to(pod, *target[1:]))
    return sorted(pods, key=lambda pod: (pod.created, pod.name))


def _next_pod(cluster: Cluster, kind: Kind, stored: ApiObject, siblings: list[Pod]) -> Workload:
    """Webhooks can't be seen, so whatever a sibling has beyond the template is taken to be added again."""
    manifest: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(stored)) | {"kind": kind.value}
    sibling = next((pod for pod in reversed(siblings) if pod.node), None)
    spec = manifest.get("spec", {}).get("template", {}).get("spec")
    if sibling and spec and spec.get("containers"):
        for key, had in (
            ("containers", sibling.sizing.containers),
            ("initContainers", sibling.sizing.init_containers),
        ):
            names = {each.get("name") for each in spec.get(key, ())}
            injected = [each for each in had or () if each.name not in names]
            spec[key] = [*msgspec.json.decode(msgspec.json.encode(injected)), *spec.get(key, ())]
    try:
        workload = admit(cluster, workloads_of(manifest, None, "default")[0])
    except InputError:
        raise _NoTemplate from None
    written, title = security_in(stored), f"{kind.value} {stored.key}"
    beside = as_sibling(cluster, sibling, written) if sibling else None
    pod = with_security_checked(cluster, workload.pod, title, written, beside)
    return workload._replace(pod=joining(pod, sibling) if sibling else pod)


def joining(template: Pod, sibling: Pod) -> Pod:
    """The template's pod, as one more replica of its sibling's revision, and no smaller than that pod."""
    revision = {
        key: sibling.labels[key]
        for key in ("pod-template-hash", "controller-revision-hash")
        if key in sibling.labels
    }
    labels = {**template.labels, **revision}
    if template.footprint != sibling.footprint:
        template = replace(template, footprint=largest([template.footprint, sibling.footprint]))
    return replace(template, labels=labels, owner=sibling.owner, workload=sibling.workload)


def _copies(cluster: Cluster, template: Pod, count: int, word: str) -> Iterator[Pod]:
    for number in range(count):
        pod = template if ordinal_of(template) is None else numbered(template, number)
        name = unused_name(cluster, template, f"{word}-{number + 1}")
        yield replace(pod, uid=f"{template.uid} {template.workload} {word} {number}", name=name)


def _uncounted(target: Target) -> Unchecked:
    reason = "It would get more pods, but Berth does not have their template, so they were not counted."
    return Unchecked(_title(target), reason)


def _title(target: Target) -> str:
    namespace, kind, name = target
    return f"{kind} {namespace}/{name}"
