"""The controllers that replace a pod, in one table of kinds."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from extender.model.controllers import (
    ControllerStatus,
    Job,
    JobSpec,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
)
from extender.model.kinds import SERVED, Kind
from extender.model.pod import Health, Pod
from extender.model.pod_security import Security
from extender.model.shapes import Metadata, OwnerReference, PodSpec
from extender.state.cluster import Cluster

REVISION = "controller-revision-hash"
# A container exits with these after SIGKILL and SIGTERM. On a lost node it reports no code.
_EXIT_CODES = (137, 143, None)
_DEFAULT_BACKOFF_LIMIT = 6
_ACTIONS = ("Ignore", "Count", "FailIndex", "FailJob")  # from the mildest
# These operators make a missing pod again as it was. Each says whether that can be while the old one stops.
_OPERATORS = {
    ("apps.kruise.io", "CloneSet"): True,
    ("apps.kruise.io", "StatefulSet"): False,
    ("core.strimzi.io", "StrimziPodSet"): False,
    ("operators.coreos.com", "CatalogSource"): True,
    ("postgresql.cnpg.io", "Cluster"): False,
    ("ray.io", "RayCluster"): True,
}
# The pods of these belong to a ReplicaSet or a StatefulSet, once they exist.
_BUILT_ON_CONTROLLERS = {("argoproj.io", "Rollout"), ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")}
# These make a pod again under its old name, and so only once the old one has gone.
KEEPS_NAMES = ("StatefulSet", "LeaderWorkerSet")
# Whether these make another pod depends on a field that Berth does not read.
_DECIDED_BY = {
    ("argoproj.io", "Workflow"): "retryStrategy",
    ("kubevirt.io", "VirtualMachineInstance"): "runStrategy",
    ("tekton.dev", "TaskRun"): "retries",
}


class NotReplaced(Exception):
    """The owner would make no new pod. The words follow the pod's name."""


class NotWanted(NotReplaced):
    """The pod is on its way out anyway, so nothing will miss it."""


class CannotTell(NotReplaced):
    def __init__(self, words: str, what: str | None = None) -> None:
        super().__init__(words)
        self.what = what  # This is set if the cause is wider than one owner.


class NextPod(NamedTuple):
    metadata: Metadata
    spec: PodSpec
    same_revision: bool  # The old pod is known to have come from this very template.
    overlaps: bool  # It is made while the old pod is still stopping.
    delay: str | None = None  # It may not be made at once, or to last. The words follow the pod's name.
    failing: bool = False  # The API server is refusing the owner's pods.
    first_ordinal: int | None = None  # It waits for its siblings from this ordinal up to its own.
    failures_left: int | None = None  # Its Job fails if more of its pods than this are displaced.
    retries_left: int | None = None  # Its index fails if this pod is displaced more often.
    security: Security | None = None  # This is the template's, if the source shows it.


class Controllers:
    """It keeps what it has counted, so make a new one after the cluster has changed."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._siblings: dict[str, dict[str | None, list[Pod]]] = {}

    def next_pod(self, pod: Pod) -> NextPod:
        """Raises NotReplaced."""
        if pod.owner is None:
            raise NotReplaced("has no owner to replace it")
        if (kind := _KINDS.get((pod.owner.api_version, pod.owner.kind))) is None:
            return _of_operator(self, pod, pod.owner)
        store, named = self.cluster.stores[kind], f"{kind.value} {pod.owner.name}"
        if not store.available:
            words = f"has an owner that can't be checked, since no {SERVED[kind].plural} were read"
            raise CannotTell(words, f"{kind.value}s")
        owner = store.items.get(f"{pod.namespace}/{pod.owner.name}")
        if owner is None or (owner.uid and pod.owner.uid and owner.uid != pod.owner.uid):
            raise CannotTell(f"has lost its {named}")
        if owner.metadata.deletion_timestamp:
            raise NotWanted(f"belongs to {named}, which is being deleted")
        size = owner.spec.backoff_limit if kind is Kind.JOB else owner.spec.replicas
        if size == 0 and kind is not Kind.JOB:
            raise NotWanted(f"is being scaled away by {named}")
        template = owner.spec.template
        if size is None or not (template.spec and template.spec.containers):
            words = f"belongs to a {kind.value} that the snapshot holds only in part (take a new one)"
            raise CannotTell(words, f"{kind.value}s")
        made = _NEXT_POD[kind](self, pod, owner)
        if made.spec is template.spec:
            made = made._replace(security=owner.security)
        observed = owner.status.observed_generation
        if observed is not None and observed < (owner.metadata.generation or 0):
            delay = f"belongs to {named}, whose controller has not yet acted on its last change"
            return made._replace(delay=delay)
        if _has_condition(owner.status, "ReplicaFailure"):
            return made._replace(delay=f"belongs to {named}, which is failing to make pods", failing=True)
        return made

    def next_of_new(self, pod: Pod, job: JobSpec | None) -> NextPod:
        """The same for a pod that a change makes, whose owner may not exist yet. Its template is left out."""
        if (owner := pod.owner) is None:
            raise NotReplaced("has no owner to replace it")
        if job is None and owner.kind == "CronJob":
            stored = self.cluster.stores[Kind.CRON_JOB].items.get(f"{pod.namespace}/{owner.name}")
            job = stored and stored.spec.job_template.spec
        if job is not None:
            return _retried(job, 0, f"{owner.kind} {owner.name}")
        kind = _group_and_kind(owner)
        is_controller = kind[0] in ("apps", "") or kind in _BUILT_ON_CONTROLLERS
        overlaps = owner.kind not in KEEPS_NAMES if is_controller else _operator_overlaps(owner)
        return NextPod(Metadata(), pod.sizing, same_revision=True, overlaps=overlaps)

    def pods_wanted(self, pod: Pod) -> int | None:
        """How many pods its owner means to have now, through any back-off. None if Berth can't tell."""
        if pod.owner is None:
            return 0
        kind = _KINDS.get((pod.owner.api_version, pod.owner.kind))
        if kind is None or not (store := self.cluster.stores[kind]).available:
            return None
        owner = store.items.get(f"{pod.namespace}/{pod.owner.name}")
        if owner is None or owner.metadata.deletion_timestamp or owner.uid not in ("", pod.owner.uid):
            return 0
        if kind is Kind.JOB:
            return 0 if _makes_no_pods(owner) else int(owner.width_left)
        return None if owner.spec.replicas is None else int(owner.spec.replicas)

    def siblings(self, pod: Pod) -> list[Pod]:
        """The pods that its owner counts as replicas. The pod itself is one."""
        if pod.namespace not in self._siblings:
            by_workload = self._siblings[pod.namespace] = {}
            for each in self.cluster.pods_in(pod.namespace):
                if not each.terminating:
                    by_workload.setdefault(each.workload, []).append(each)
        return self._siblings[pod.namespace].get(pod.workload, [])

    def active_beside(self, owner: ReplicaSet | ReplicationController) -> list[ReplicaSet]:
        """The ReplicaSets that want pods, among those of whatever controls this one."""
        parent = owner.controller
        return (
            self._active_sets.get((owner.metadata.namespace, parent.kind, parent.name), []) if parent else []
        )

    @cached_property
    def rollouts(self) -> list[list[ReplicaSet]]:
        """The groups of ReplicaSets that are `active_beside` one another."""
        return [each for each in self._active_sets.values() if len(each) > 1]

    @cached_property
    def _active_sets(self) -> dict[tuple[str | None, str, str], list[ReplicaSet]]:
        found: dict[tuple[str | None, str, str], list[ReplicaSet]] = {}
        for each in self.cluster.stores[Kind.REPLICA_SET].items.values():
            if each.spec.replicas and (parent := each.controller):
                found.setdefault((each.metadata.namespace, parent.kind, parent.name), []).append(each)
        return found


def _has_condition(status: ControllerStatus, *types: str) -> bool:
    return any(each.type in types and each.status == "True" for each in status.conditions or ())


def _of_replica_set(controllers: Controllers, pod: Pod, owner: ReplicaSet | ReplicationController) -> NextPod:
    """In mid-rollout too, a pod is replaced by its own ReplicaSet, and so from that one's template."""
    parent, template, delay = owner.controller, owner.spec.template, None
    if parent and len(controllers.active_beside(owner)) > 1:
        delay = f"belongs to {parent.kind} {parent.name}, which is in mid-rollout"
    elif len(controllers.siblings(pod)) > (owner.spec.replicas or 0):
        delay = f"may be scaled away, since {owner.metadata.name} has more pods than it wants"
    assert template.spec is not None
    # A Deployment makes a ReplicaSet for each template. One that nothing controls may have been edited.
    same_revision = parent is not None
    return NextPod(template.metadata or Metadata(), template.spec, same_revision, overlaps=True, delay=delay)


def _of_stateful_set(controllers: Controllers, pod: Pod, owner: StatefulSet) -> NextPod:
    spec, status, name = owner.spec, owner.status, owner.metadata.name
    first, suffix = spec.ordinals.start, pod.name.removeprefix(f"{name}-")
    if not suffix.isdecimal() or not first <= (ordinal := int(suffix)) < first + (spec.replicas or 0):
        raise NotWanted(f"is being scaled away by StatefulSet {name}")
    assert spec.template.spec is not None
    given = spec.template.metadata or Metadata()
    revision = {REVISION: status.update_revision} if status.update_revision else {}
    metadata = Metadata(labels=(given.labels or {}) | revision, annotations=given.annotations)
    updated = status.update_revision is not None and pod.labels.get(REVISION) == status.update_revision
    made = NextPod(metadata, spec.template.spec, updated, overlaps=False)
    if spec.update_strategy.type != "OnDelete" and status.update_revision is not None:
        rolling = f"belongs to StatefulSet {name}, which is in mid-rollout"
        held_back = ordinal < first + spec.update_strategy.rolling_update.partition
        if held_back and status.current_revision != status.update_revision:
            # Only a ControllerRevision holds the earlier template, but an unedited pod of it shows it.
            if pod.labels.get(REVISION) != status.current_revision or pod.maybe_resized:
                raise CannotTell(f"{rolling}, and would be made from an earlier template that was not read")
            made = NextPod(Metadata(), pod.sizing, same_revision=True, overlaps=False, delay=rolling)
        elif not updated:
            made = made._replace(delay=rolling)
    if spec.pod_management_policy == "Parallel":
        return made
    made = made._replace(first_ordinal=first)
    for earlier in (f"{name}-{each}" for each in range(first, ordinal)):
        if not _is_ready(controllers.cluster.pod_named(pod.namespace, earlier)):
            return made._replace(delay=f"would not be made again until {earlier} is ready")
    if ordinal > first and awaits_min_ready(controllers.cluster, pod):
        delay = "would not be made again until its siblings have been ready for minReadySeconds"
        return made._replace(delay=delay)
    return made


def _makes_no_pods(job: Job) -> bool:
    ending = _has_condition(job.status, "Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
    return ending or bool(job.spec.suspend) or not job.width_left


def _of_job(_: Controllers, pod: Pod, owner: Job) -> NextPod:
    if _makes_no_pods(owner):
        raise NotWanted(f"belongs to Job {owner.metadata.name}, which makes no more pods")
    return _retried(owner.spec, owner.status.failed, f"Job {owner.metadata.name}")


def _retried(spec: JobSpec, failed: int, named: str) -> NextPod:
    action = max((_action_on(spec, each) for each in _EXIT_CODES), key=_ACTIONS.index)
    if action in ("FailJob", "FailIndex"):
        raise NotReplaced(f"belongs to {named}, whose podFailurePolicy answers its going with {action}")
    per_index = spec.backoff_limit_per_index if action == "Count" else None
    if per_index == 0:
        raise NotReplaced(f"belongs to {named}, whose backoffLimitPerIndex allows no second try")
    if per_index and per_index <= failed:
        raise CannotTell(f"belongs to {named}, and its index may have used up backoffLimitPerIndex")
    limit = spec.backoff_limit
    if limit is None and not per_index:
        limit = _DEFAULT_BACKOFF_LIMIT
    return NextPod(
        spec.template.metadata or Metadata(),
        spec.template.spec or PodSpec(),
        same_revision=True,
        overlaps=spec.pod_replacement_policy != "Failed" and spec.pod_failure_policy is None,
        delay=f"belongs to {named}, which would start its work again",
        failures_left=None if action == "Ignore" or limit is None else limit - failed,
        retries_left=per_index and per_index - failed,
    )


def survives_stop(job: Job, *, evicted: bool) -> bool:
    """Whether it outlives a pod that is evicted, or else deleted. A FailJob rule sees uncounted pods too."""
    # Launchers such as torchrun answer SIGTERM with 1.
    return all(_action_on(job.spec, code, evicted=evicted) != "FailJob" for code in (*_EXIT_CODES, 1))


def _action_on(spec: JobSpec, exit_code: int | None, *, evicted: bool = True) -> str:
    """The first rule that matches the pod decides."""
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        conditions, codes = rule.on_pod_conditions or (), rule.on_exit_codes
        matches = evicted and any(
            (each.type, each.status or "True") == ("DisruptionTarget", "True") for each in conditions
        )
        if codes and exit_code is not None:
            matches = (exit_code in codes.values) == (codes.operator == "In")
        if matches and rule.action in _ACTIONS:
            return rule.action
    return "Count"


def _of_operator(controllers: Controllers, pod: Pod, owner: OwnerReference) -> NextPod:
    """The owner is not read, so its pods must show that it has settled on one template."""
    overlaps, named = _operator_overlaps(owner), f"{owner.kind} {owner.name}"
    siblings = controllers.siblings(pod)
    if pod.maybe_resized or len({each.labels.get(REVISION) for each in siblings}) > 1:
        raise CannotTell(f"belongs to {named}, and may differ from the template that it has now")
    if owner.kind == "StatefulSet" and not all(map(_is_ready, siblings)):
        raise CannotTell(f"belongs to {named}, which may wait for a pod that is not ready")
    delay = f"belongs to {named}, and only its operator knows when it may go"
    return NextPod(Metadata(), pod.sizing, same_revision=True, overlaps=overlaps, delay=delay)


def _operator_overlaps(owner: OwnerReference) -> bool:
    """Raises CannotTell, unless the operator is known to make a missing pod again."""
    kind, named = _group_and_kind(owner), f"{owner.kind} {owner.name}"
    if field := _DECIDED_BY.get(kind):
        raise CannotTell(f"belongs to {named}, which may not make another (that depends on its {field})")
    if kind not in _OPERATORS:
        raise CannotTell(f"belongs to a {owner.kind}, and Berth can't tell what that would make next")
    return _OPERATORS[kind]


def _group_and_kind(owner: OwnerReference) -> tuple[str, str]:
    return owner.api_version.rpartition("/")[0], owner.kind


def awaits_min_ready(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod's StatefulSet has a ready pod that it does not count as available yet."""
    owner = cluster.peers.controller_of(pod)
    if not (isinstance(owner, StatefulSet) and owner.spec.min_ready_seconds):
        return False
    siblings = (each for each in cluster.pods_in(pod.namespace) if each.workload == pod.workload)
    return owner.status.available_replicas < sum(map(_is_ready, siblings))


def _is_ready(pod: Pod | None) -> bool:
    return pod is not None and pod.health is Health.HEALTHY and not pod.terminating


_NEXT_POD: dict[Kind, Callable[[Controllers, Pod, Any], NextPod]] = {
    Kind.REPLICA_SET: _of_replica_set,
    Kind.REPLICATION_CONTROLLER: _of_replica_set,
    Kind.STATEFUL_SET: _of_stateful_set,
    Kind.JOB: _of_job,
}
_KINDS = {(SERVED[kind].api_version, kind.value): kind for kind in _NEXT_POD}
