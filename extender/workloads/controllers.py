"""The controllers that replace a pod, in one table of kinds."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from extender.model.controllers import ReplicaSet, ReplicationController, StatefulSet
from extender.model.kinds import SERVED, Kind
from extender.model.owners import controller_kind
from extender.model.pod import Health, Pod
from extender.model.shapes import Metadata, PodTemplateSpec
from extender.state.cluster import Cluster

_REVISION = "controller-revision-hash"


class NotReplaced(Exception):
    """The owner would not make a new pod at once, or Berth can't tell. The words follow the pod's name."""


class NextPod(NamedTuple):
    metadata: Metadata
    spec: PodTemplateSpec
    same_revision: bool  # The old pod is known to have come from this very template.
    overlaps: bool  # It is made while the old pod is still stopping.


class Controllers:
    """It keeps what it has counted, so make a new one after the cluster has changed."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._active: dict[str, Counter[str | None]] = {}

    def next_pod(self, pod: Pod) -> NextPod:
        """Raises NotReplaced."""
        if pod.owner is None:
            raise NotReplaced("has no owner to replace it")
        if (kind := controller_kind(pod)) not in _NEXT_POD:
            raise NotReplaced(
                f"belongs to a {pod.owner.kind}, and Berth can't tell what that would make next"
            )
        store, named = self.cluster.stores[kind], f"{kind.value} {pod.owner.name}"
        if not store.available:
            raise NotReplaced(f"has an owner that can't be checked, since no {SERVED[kind].plural} were read")
        owner = self.cluster.peers.controller_of(pod)
        if owner is None or (owner.uid and pod.owner.uid and owner.uid != pod.owner.uid):
            raise NotReplaced(f"has lost its {named}")
        if owner.metadata.deletion_timestamp:
            raise NotReplaced(f"belongs to {named}, which is being deleted")
        if owner.spec.replicas == 0:
            raise NotReplaced(f"is being scaled away by {named}")
        template = owner.spec.template
        if owner.spec.replicas is None or not (template.spec and template.spec.containers):
            raise NotReplaced(f"belongs to {named}, which the snapshot holds only in part (take a new one)")
        observed = owner.status.observed_generation
        if observed is not None and observed < (owner.metadata.generation or 0):
            raise NotReplaced(f"belongs to {named}, whose controller has not yet acted on its last change")
        if any(
            (each.type, each.status) == ("ReplicaFailure", "True") for each in owner.status.conditions or ()
        ):
            raise NotReplaced(f"belongs to {named}, which is failing to make pods")
        return _NEXT_POD[kind](self, pod, owner)

    def active_siblings(self, pod: Pod) -> int:
        """How many pods its owner counts as replicas. The pod itself is one."""
        if pod.namespace not in self._active:
            pods = self.cluster.pods_in(pod.namespace)
            self._active[pod.namespace] = Counter(each.workload for each in pods if not each.terminating)
        return self._active[pod.namespace][pod.workload]

    @cached_property
    def active_replica_sets(self) -> Counter[tuple[str | None, str, str]]:
        """How many ReplicaSets want pods, by the namespace, kind and name of what controls them."""
        return Counter(
            (each.metadata.namespace, parent.kind, parent.name)
            for each in self.cluster.stores[Kind.REPLICA_SET].items.values()
            if each.spec.replicas and (parent := each.controller)
        )


def _of_replica_set(controllers: Controllers, pod: Pod, owner: ReplicaSet | ReplicationController) -> NextPod:
    parent, template = owner.controller, owner.spec.template
    if parent and controllers.active_replica_sets[owner.metadata.namespace, parent.kind, parent.name] > 1:
        raise NotReplaced(f"belongs to {parent.kind} {parent.name}, which is in mid-rollout")
    if controllers.active_siblings(pod) > (owner.spec.replicas or 0):
        raise NotReplaced(f"may be scaled away, since {owner.metadata.name} has more pods than it wants")
    assert template.spec is not None
    # A Deployment makes a ReplicaSet for each template. One that nothing controls may have been edited.
    return NextPod(template.metadata or Metadata(), template.spec, parent is not None, overlaps=True)


def _of_stateful_set(controllers: Controllers, pod: Pod, owner: StatefulSet) -> NextPod:
    spec, status, name = owner.spec, owner.status, owner.metadata.name
    first, suffix = spec.ordinals.start, pod.name.removeprefix(f"{name}-")
    if not suffix.isdecimal() or not first <= (ordinal := int(suffix)) < first + (spec.replicas or 0):
        raise NotReplaced(f"is being scaled away by StatefulSet {name}")
    if spec.pod_management_policy != "Parallel":
        for earlier in (f"{name}-{each}" for each in range(first, ordinal)):
            if not _is_ready(controllers.cluster.pod_named(pod.namespace, earlier)):
                raise NotReplaced(f"would not be made again until {earlier} is ready")
        if ordinal > first and awaits_min_ready(controllers.cluster, pod):
            raise NotReplaced(
                "would not be made again until its siblings have been ready for minReadySeconds"
            )
    updated = status.update_revision is not None and pod.labels.get(_REVISION) == status.update_revision
    if spec.update_strategy.type != "OnDelete" and status.update_revision is not None:
        # Below the partition a pod is made from an earlier template, which only a ControllerRevision holds.
        held_back = ordinal < first + spec.update_strategy.rolling_update.partition
        if not updated or (held_back and status.current_revision != status.update_revision):
            raise NotReplaced(f"belongs to StatefulSet {name}, which is in mid-rollout")
    assert spec.template.spec is not None
    given = spec.template.metadata or Metadata()
    revision = {_REVISION: status.update_revision} if status.update_revision else {}
    metadata = Metadata(labels=(given.labels or {}) | revision, annotations=given.annotations)
    return NextPod(metadata, spec.template.spec, updated, overlaps=False)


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
}
