"""Hands what a change asks for to the controller that makes it."""

from extender.analysis.simulate.release import Update
from extender.analysis.simulate.rollouts.by_ordinal import ByOrdinal
from extender.analysis.simulate.rollouts.on_each_node import OnEachNode
from extender.analysis.simulate.rollouts.replicas import Replicas
from extender.analysis.simulate.trial import Trial
from extender.model.kinds import Kind
from extender.model.pod import Pod


def add_replica(trial: Trial, pod: Pod) -> None:
    """Makes a pod that an autoscaler or a CronJob asks for."""
    first = None
    if pod.owner and pod.owner.kind == "StatefulSet":
        owner = trial.cluster.stores[Kind.STATEFUL_SET].items.get(f"{pod.namespace}/{pod.owner.name}")
        if owner and owner.spec.pod_management_policy != "Parallel":
            first = owner.spec.ordinals.start
    trial.create(pod, first_ordinal=first)


def start_rollout(update: Update, trial: Trial, number: int) -> Replicas | ByOrdinal | OnEachNode:
    if update.template.eviction.daemon and update.kind != "Pod":
        return OnEachNode(update, trial, number)
    return (ByOrdinal if update.kind == "StatefulSet" else Replicas)(update, trial, number)
