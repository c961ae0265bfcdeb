"""The pods that a rollout or a scale-up has yet to make."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.model.controllers import ReplicaSet, StatefulSet
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import missing_replicas
from extender.workloads.controllers import REVISION
from extender.workloads.replacements import Replacements


def pods_to_come(cluster: Cluster, replacements: Replacements) -> Iterator[Pod]:
    """A pod that takes an old one's place has its name and UID. One that can reuse its room is left out."""
    for old, new in (*_of_replica_sets(cluster, replacements), *_of_stateful_sets(cluster, replacements)):
        if new and old.node and not new.node and _needs_other_room(old, new):
            yield replace(new, uid=old.uid, name=old.name)
    for owner in cluster.stores[Kind.STATEFUL_SET].items.values():
        is_short = owner.status.replicas is not None and owner.status.replicas < (owner.spec.replicas or 0)
        if is_short and not owner.metadata.deletion_timestamp:
            yield from missing_replicas(cluster, owner)


def revision_of(replica_set: ReplicaSet) -> int:
    """It is 0 where the ReplicaSet shows none."""
    text = (replica_set.metadata.annotations and replica_set.metadata.annotations.revision) or ""
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _of_replica_sets(cluster: Cluster, replacements: Replacements) -> Iterator[tuple[Pod, Pod | None]]:
    for active in replacements.controllers.rollouts:
        *older, newest = sorted(
            active, key=lambda each: (revision_of(each), each.metadata.creation_timestamp or "")
        )
        if new := _pods_of(cluster, newest):
            model = replacements.successor(new[0]).pod
            yield from ((pod, model) for each in older for pod in _pods_of(cluster, each))


def _of_stateful_sets(cluster: Cluster, replacements: Replacements) -> Iterator[tuple[Pod, Pod | None]]:
    for owner in cluster.stores[Kind.STATEFUL_SET].items.values():
        wanted = owner.status.update_revision
        if owner.spec.update_strategy.type != "OnDelete" and wanted not in (
            None,
            owner.status.current_revision,
        ):
            outdated = (pod for pod in _pods_of(cluster, owner) if pod.labels.get(REVISION) != wanted)
            yield from ((pod, replacements.successor(pod).pod) for pod in outdated)


def _pods_of(cluster: Cluster, owner: ReplicaSet | StatefulSet) -> list[Pod]:
    pods = (pod for pod in cluster.pods_in(owner.metadata.namespace or "default") if not pod.terminating)
    return sorted(
        (pod for pod in pods if cluster.peers.controller_of(pod) is owner), key=lambda pod: pod.name
    )


def _needs_other_room(old: Pod, new: Pod) -> bool:
    has, needs = old.footprint, new.footprint
    return (
        any(amount > has.requests.get(name, 0) for name, amount in needs.requests.items())
        or any(amount > has.limits.get(name, 0) for name, amount in needs.limits.items())
        or needs.ports != has.ports
        or new.constraints != old.constraints
        or bool(new.resource_claims)
    )
