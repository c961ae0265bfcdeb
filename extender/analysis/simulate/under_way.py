"""Rollouts that had begun before the change. One goes on, so its next pods need room in what is left."""

from collections.abc import Callable, Hashable, Iterable
from itertools import islice

from msgspec import to_builtins
from msgspec.structs import replace

from extender.analysis.simulate.release import Update, title_of
from extender.analysis.simulate.rollouts.replicas import Replicas
from extender.analysis.simulate.trial import Trial
from extender.config.manifests import Workload
from extender.config.rollout import Strategy, read_rollout
from extender.model.controllers import ReplicaSet, StatefulSet
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.workloads.controllers import REVISION
from extender.workloads.rollouts import revision_of

_Step = Callable[[Trial], bool]


class RolloutsUnderWay:
    """It plays only those that lose a pod to the change. The change is not to blame for the others."""

    def __init__(self, release: Iterable[Update]) -> None:
        self._seen = {each.title for each in release}
        self._followed = 0
        self._steps: list[_Step] = []

    def step(self, trial: Trial) -> bool:
        controllers = trial.scheduler.replacements.controllers
        by_owner: dict[Hashable, Pod] = {}
        for pod in islice(trial.displaced.values(), self._followed, None):
            if controllers.rollouts or (pod.owner and pod.owner.kind == "StatefulSet"):
                by_owner.setdefault((pod.namespace, pod.owner), pod)
        for pod in by_owner.values():
            owner = trial.cluster.peers.controller_of(pod)
            if isinstance(owner, ReplicaSet) and len(controllers.active_beside(owner)) < 2:
                continue
            if (title := title_of(pod)) not in self._seen:
                self._seen.add(title)
                if isinstance(owner, ReplicaSet):
                    self._steps += _of_deployment(trial, owner)
                elif isinstance(owner, StatefulSet):
                    self._steps += _of_stateful_set(trial, owner)
        self._followed = len(trial.displaced)
        acted = [each(trial) for each in self._steps]
        return any(acted)


def _of_deployment(trial: Trial, replica_set: ReplicaSet) -> list[_Step]:
    stores, namespace = trial.cluster.stores, replica_set.metadata.namespace or "default"
    active = trial.scheduler.replacements.controllers.active_beside(replica_set)
    if (parent := replica_set.controller) is None:
        return []
    key = f"{namespace}/{parent.name}"
    deployment = stores[Kind.DEPLOYMENT].items.get(key) if parent.kind == "Deployment" else None
    if deployment and deployment.spec.paused:
        return []
    everywhere = {pod.uid: pod for pod in trial.cluster.pods_in(namespace)} | trial.waiting
    names, newest = {each.metadata.name for each in active}, max(active, key=revision_of)
    pods = [
        pod
        for _, pod in sorted(everywhere.items())
        if pod.namespace == namespace and pod.owner and pod.owner.name in names and not pod.terminating
    ]
    new = [pod for pod in pods if pod.owner and pod.owner.name == newest.metadata.name]
    model = trial.successor(trial.displaced.get(new[0].uid, new[0])).pod if new else None
    if not (deployment and deployment.spec.strategy and revision_of(newest) and model):
        reason = (
            "It is in mid-rollout, and Berth can't tell what the rest of that needs. Ask when it has ended."
        )
        what = f"{parent.kind} {key}"
        trial.unchecked.setdefault(what, Unchecked(what, reason))
        return []
    template = replace(model, name=parent.name, uid=f"template {key}")
    strategy = _without_nulls(to_builtins(deployment.spec.strategy))
    rollout = read_rollout(Workload("Deployment", template, spec={"strategy": strategy}))
    kept = {pod.uid for pod in new}
    old = [pod for pod in pods if pod.uid not in kept]
    if rollout.strategy is not Strategy.ROLLING or not old:
        return []
    update = Update("Deployment", template, {}, rollout, deployment.spec.replicas or 0, old)
    return [Replicas(update, trial, 0, made=[pod.uid for pod in new]).step]


def _without_nulls(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}


def _of_stateful_set(trial: Trial, owner: StatefulSet) -> list[_Step]:
    spec, wanted, namespace = owner.spec, owner.status.update_revision, owner.metadata.namespace or "default"
    if spec.update_strategy.type == "OnDelete" or wanted in (None, owner.status.current_revision):
        return []
    first = spec.ordinals.start
    names = [f"{owner.metadata.name}-{each}" for each in range(first, first + (spec.replicas or 0))]
    partition = spec.update_strategy.rolling_update.partition
    to_check = names[partition:]

    def step(trial: Trial) -> bool:
        while to_check and (pod := trial.cluster.pod_named(namespace, to_check[-1])):
            if _is_outdated(trial, pod, wanted):
                in_order = spec.pod_management_policy != "Parallel"
                if in_order and not all(trial.is_ready(namespace, name) for name in names):
                    return False
                trial.displace(pod)
                return True
            if not trial.is_ready(namespace, pod.name):
                return False
            to_check.pop()
        return False

    return [step]


def _is_outdated(trial: Trial, pod: Pod, wanted: str | None) -> bool:
    return pod.node is not None and pod.uid not in trial.displaced and pod.labels.get(REVISION) != wanted
