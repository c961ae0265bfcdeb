"""Which workloads want pods that their controllers should have made by now."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from extender.model.controllers import Job, ReplicaSet, StatefulSet
from extender.model.daemonset import DaemonSet
from extender.model.kinds import Kind
from extender.model.pod import Health, Pod
from extender.model.shapes import Condition
from extender.state.cluster import Cluster
from extender.workloads.controllers import awaits_min_ready
from extender.workloads.daemon_sets import belongs_on

_JOB_ENDS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet", "Suspended")


class MissingPods(NamedTuple):
    namespace: str
    kind: str  # This and the name are those of what a user applied.
    name: str
    controller: str  # Its events say what went wrong. It is written as kubectl's KIND/NAME.
    number: int
    spec: Any
    pods: list[Pod]  # The controller has these.
    since: str  # Nothing is known to have changed after this time.
    failure: str | None = None  # The controller has recorded this refusal.
    may_be_backing_off: bool = False


def missing_pods(cluster: Cluster, namespace: str | None) -> Iterator[MissingPods]:
    """The controller's own status must agree, since a snapshot may hold only some of the pods."""
    owned: dict[tuple[str, str, str], list[Pod]] = {}
    for pod in cluster.pods.values() if namespace is None else cluster.pods_in(namespace):
        if pod.owner and not pod.state.finished:
            owned.setdefault((pod.namespace, pod.owner.kind, pod.owner.name), []).append(pod)
    for kind, find in _FINDERS.items():
        for owner in cluster.stores[kind].items.values():
            metadata = owner.metadata
            if namespace in (None, metadata.namespace) and not metadata.deletion_timestamp:
                where, name = metadata.namespace or "default", metadata.name or ""
                pods = owned.get((where, kind.value, name), [])
                since = max([metadata.creation_timestamp or "", *(each.created for each in pods)])
                controller = f"{kind.value.lower()}/{name}"
                whole = MissingPods(where, kind.value, name, controller, 0, owner.spec, pods, since)
                if (found := find(cluster, owner, whole)).number > 0:
                    yield found
    for each in cluster.daemon_sets.values():
        where, name = each.template.namespace, each.template.name
        if each.unscheduled > 0 and namespace in (None, where):
            pods = owned.get((where, "DaemonSet", name), [])
            since = max([each.created, *(pod.created for pod in pods)])
            if number := _nodes_without(cluster, each):
                spec = {"template": each.written}
                yield MissingPods(where, "DaemonSet", name, f"daemonset/{name}", number, spec, pods, since)


def _true(conditions: tuple[Condition, ...] | None, *types: str) -> Condition | None:
    return next((each for each in conditions or () if each.type in types and each.status == "True"), None)


def _of_replica_set(cluster: Cluster, owner: ReplicaSet, whole: MissingPods) -> MissingPods:
    failure = _true(owner.status.conditions, "ReplicaFailure")
    if failure is None or failure.reason != "FailedCreate":
        return whole
    if parent := owner.controller:
        whole = whole._replace(kind=parent.kind, name=parent.name)
    return whole._replace(
        number=(owner.spec.replicas or 0) - sum(not each.terminating for each in whole.pods),
        since=failure.last_transition_time or whole.since,
        failure=failure.message or "",
    )


def _of_stateful_set(cluster: Cluster, owner: StatefulSet, whole: MissingPods) -> MissingPods:
    spec, status = owner.spec, owner.status
    wanted = spec.replicas or 0
    if status.observed_generation != owner.metadata.generation or status.observed_generation is None:
        return whole
    if (status.replicas or 0) >= wanted:
        return whole
    ordinals = range(spec.ordinals.start, spec.ordinals.start + wanted)
    suffixes = ((pod.name.rpartition("-")[2], pod) for pod in whole.pods)
    present = {int(text): pod for text, pod in suffixes if text.isdecimal() and int(text) in ordinals}
    if spec.pod_management_policy != "Parallel":
        for ordinal in ordinals:
            if (pod := present.get(ordinal)) is None:
                break
            if pod.health is not Health.HEALTHY or pod.terminating:
                return whole
        if whole.pods and awaits_min_ready(cluster, whole.pods[0]):
            return whole
    return whole._replace(number=wanted - len(present))


def _of_job(cluster: Cluster, owner: Job, whole: MissingPods) -> MissingPods:
    spec, status = owner.spec, owner.status
    if spec.suspend or not status.start_time or _true(status.conditions, *_JOB_ENDS):
        return whole
    if spec.managed_by not in (None, "kubernetes.io/job-controller"):
        return whole
    wanted = 1 if spec.parallelism is None else spec.parallelism
    if spec.completions is not None:
        wanted = min(wanted, spec.completions - status.succeeded)
    elif status.succeeded:
        return whole
    return whole._replace(
        number=wanted - max(status.active, len(whole.pods)),
        since=max(whole.since, status.start_time),
        may_be_backing_off=bool(status.failed),
    )


def _nodes_without(cluster: Cluster, daemon_set: DaemonSet) -> int:
    served = cluster.reservations.daemons_of(daemon_set.key).on_node
    others = (node for name, node in cluster.nodes.items() if name not in served)
    return min(daemon_set.unscheduled, sum(belongs_on(cluster, daemon_set, node) for node in others))


_FINDERS: dict[Kind, Any] = {
    Kind.REPLICA_SET: _of_replica_set,
    Kind.REPLICATION_CONTROLLER: _of_replica_set,
    Kind.STATEFUL_SET: _of_stateful_set,
    Kind.JOB: _of_job,
}
