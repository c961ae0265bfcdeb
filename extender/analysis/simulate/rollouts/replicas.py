"""The rollout of a Deployment or a Job, whose pods have no identity."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from extender.analysis.simulate.left_behind import delete_gracefully
from extender.analysis.simulate.release import Update
from extender.analysis.simulate.rollouts.spreading import with_controller
from extender.analysis.simulate.trial import Trial
from extender.config.rollout import Strategy
from extender.disruption.silent_nodes import never_stops
from extender.model.ordinals import numbered, ordinal_of
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import joining
from extender.workloads.daemon_sets import unused_name


class Replicas:
    """A Deployment, or any other workload whose pods are interchangeable."""

    def __init__(self, update: Update, trial: Trial, number: int, made: Sequence[str] = ()) -> None:
        """`made` has the UIDs of the new pods that exist already, if the rollout is under way."""
        self.update = update
        # Two workloads may have one name, if their kinds differ or the name is generated.
        self._template = replace(
            with_controller(trial.cluster, update), uid=f"{update.template.uid} {number}"
        )
        self._serial = count()
        self._new = list(made)
        self._old = _in_order_of_deletion(trial, [pod for pod in update.old if trial.exists(pod.uid)])
        self._surge, self._unavailable = update.rollout.limits(update.replicas)
        strategy = update.rollout.strategy
        self._why_unmade = _why_recreation_waits(trial.cluster, update)
        self._delete(trial, len(self._old) - (0 if strategy is Strategy.RECREATE else update.replicas))
        if update.kind in ("ReplicaSet", "ReplicationController"):
            # Its old pods stay, but any replacement comes from the new template.
            for pod in update.old:
                trial.change_successor(
                    replace(joining(self._template, pod), uid=pod.uid, name=pod.name), None
                )
        # A Deployment that is paused makes no pod from its new template.
        is_paused = update.kind == "Deployment" and self._old and not update.unchanged
        if strategy is Strategy.NEVER and not is_paused:
            self._create(trial, update.replicas - len(self._old))
        elif self._old and not made:
            # A Deployment scales its old ReplicaSet up before it starts on the new one.
            missing = update.replicas - len(self._old)
            if missing > 0 and (model := trial.successor(update.old[0]).pod):
                model = replace(model, name=update.template.name)
                self._old += [self._make(trial, model, "old") for _ in range(missing)]

    def step(self, trial: Trial) -> bool:
        replicas = self.update.replicas
        if self.update.rollout.strategy is Strategy.NEVER or (len(self._new) >= replicas and not self._old):
            return False
        if self._create(trial, min(replicas, replicas + self._surge - len(self._old)) - len(self._new)):
            return True
        available = sum(map(trial.is_available, self._new))
        surplus = len(self._old) + available - max(replicas - self._unavailable, 0)
        if self.update.rollout.keeps_old:
            if available < len(self._new):
                return False
            if available < replicas:
                # The largest step may come last, when the most new pods are running.
                surplus = min(surplus, len(self._old) - self._surge)
        return self._delete(trial, surplus)

    def left_over(self) -> int:
        """How many old pods should have been replaced by now."""
        return 0 if self.update.rollout.strategy is Strategy.NEVER else len(self._old)

    def _create(self, trial: Trial, number: int) -> bool:
        self._new += [self._make(trial, self._template, "new") for _ in range(number)]
        return number > 0

    def _make(self, trial: Trial, template: Pod, age: str) -> str:
        number = next(self._serial)
        if self.update.kind == "Pod" and not template.name.endswith("-"):
            name = template.name
        else:
            name = unused_name(trial.cluster, template, f"{age}-{number + 1}")
            if ordinal_of(template) is not None:
                template = numbered(template, number)
        uid = f"{self._template.uid} {number}"
        if self._why_unmade:
            trial.strand(replace(template, uid=uid, name=name), self._why_unmade)
        else:
            trial.create(replace(template, uid=uid, name=name), job=self.update.rollout.job)
        return uid

    def _delete(self, trial: Trial, number: int) -> bool:
        if number <= 0 or not self._old:
            return False
        self._old.sort(key=lambda uid: (uid not in trial.waiting, trial.is_available(uid)))
        for uid in self._old[:number]:
            delete_gracefully(trial, uid)
        del self._old[:number]
        return True


def _why_recreation_waits(cluster: Cluster, update: Update) -> str | None:
    if update.kind == "Deployment" and update.rollout.strategy is Strategy.RECREATE:
        for pod in (*update.old, *update.stopping):
            if never_stops(cluster, pod):
                return f"its strategy is Recreate, which waits for {pod.name} to stop on the unreachable node"
    return None


def _in_order_of_deletion(trial: Trial, pods: list[Pod]) -> list[str]:
    """A ReplicaSet starts with the lowest cost, and then the fullest nodes. Age decides little after that."""
    trial.order.random.shuffle(pods)
    on_node = Counter(pod.node for pod in pods)
    return [pod.uid for pod in sorted(pods, key=lambda pod: (_deletion_cost(pod), -on_node[pod.node]))]


def _deletion_cost(pod: Pod) -> int:
    return int(cost) if re.fullmatch("-?[0-9]{1,10}", cost := pod.deletion_cost or "") else 0
