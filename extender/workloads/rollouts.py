"""The pods that a rollout or a scale-up has yet to make."""

from collections.abc import Iterator
from functools import cache
from itertools import zip_longest

from msgspec.structs import replace

from extender.model.controllers import Deployment, ReplicaSet, StatefulSet
from extender.model.kinds import Kind
from extender.model.owners import owners_of
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import missing_replicas
from extender.workloads.controllers import REVISION
from extender.workloads.replacements import Replacements


def pods_to_come(cluster: Cluster) -> list[Pod]:
    """A pod that takes an old one's place has its name and UID. One that can reuse its room is left out."""
    rollouts, stores = _Rollouts(cluster), cluster.stores
    pods = [pod for each in rollouts.replacements.controllers.rollouts for pod in rollouts.rolling(each)]
    for deployment in stores[Kind.DEPLOYMENT].items.values():
        pods += rollouts.recreated(deployment)
    for stateful_set in stores[Kind.STATEFUL_SET].items.values():
        pods += rollouts.of_stateful_set(stateful_set)
    return pods


def revision_of(replica_set: ReplicaSet) -> int:
    """It is 0 where the ReplicaSet shows none."""
    text = (replica_set.metadata.annotations and replica_set.metadata.annotations.revision) or ""
    return int(text) if text.isdecimal() and len(text) < 20 else 0


class _Rollouts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.replacements = cluster, Replacements(cluster)
        self._by_owner = cache(self._group_by_owner)

    def rolling(self, active: list[ReplicaSet]) -> Iterator[Pod]:
        """A paused rollout counts too, since it will need the room when it is resumed."""
        *older, newest = sorted(
            active, key=lambda each: (revision_of(each), each.metadata.creation_timestamp or "")
        )
        new = _live(self._pods_of(newest))
        if not (new and (model := self.replacements.successor(new[0]).pod)):
            return
        old = _live([pod for each in older for pod in self._pods_of(each)])
        if (parent := newest.controller) and parent.kind == "Deployment":
            deployment = self._cluster.stores[Kind.DEPLOYMENT].items.get(f"{model.namespace}/{parent.name}")
            if deployment and deployment.spec.replicas is not None:
                # The surge has made some old pods' successors already.
                old = old[: max(deployment.spec.replicas - len(new), 0)]
        yield from (_in_place_of(pod, model) for pod in old if _needs_other_room(pod, model))

    def recreated(self, deployment: Deployment) -> Iterator[Pod]:
        """Under `Recreate`, no new pod is made until every old one has stopped."""
        if deployment.spec.strategy and deployment.spec.strategy.type == "Recreate":
            own = self._pods_of(deployment)
            missing = missing_replicas(self._cluster, deployment, _live(own))
            stopping = [pod for pod in own if pod.terminating][: len(missing)]
            yield from (_in_place_of(old, new) if old else new for new, old in zip_longest(missing, stopping))

    def of_stateful_set(self, owner: StatefulSet) -> Iterator[Pod]:
        """After a rollback its status shows no rollout, so this goes by each pod's revision."""
        own, wanted = self._pods_of(owner), owner.status.update_revision
        if wanted and owner.spec.update_strategy.type != "OnDelete":
            for old in (pod for pod in _live(own) if pod.labels.get(REVISION) != wanted):
                if (new := self.replacements.successor(old).pod) and _needs_other_room(old, new):
                    yield new
        yield from missing_replicas(self._cluster, owner, own)

    def _pods_of(self, owner: Deployment | ReplicaSet | StatefulSet) -> list[Pod]:
        by_owner = self._by_owner(owner.metadata.namespace or "default")
        return by_owner.get((type(owner).__name__, owner.metadata.name or ""), [])

    def _group_by_owner(self, namespace: str) -> dict[tuple[str, str], list[Pod]]:
        found: dict[tuple[str, str], list[Pod]] = {}
        for pod in sorted(self._cluster.pods_in(namespace), key=lambda pod: (pod.created, pod.name)):
            for owner in owners_of(pod):
                found.setdefault(owner, []).append(pod)
        return found


def _live(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.terminating]


def _in_place_of(old: Pod, new: Pod) -> Pod:
    return replace(new, uid=old.uid, name=old.name)


def _needs_other_room(old: Pod, new: Pod) -> bool:
    has, needs = old.footprint, new.footprint
    return not new.node and (
        any(amount > has.requests.get(name, 0) for name, amount in needs.requests.items())
        or any(amount > has.limits.get(name, 0) for name, amount in needs.limits.items())
        or needs.ports != has.ports
        or new.constraints != old.constraints
        or bool(new.resource_claims)
    )
