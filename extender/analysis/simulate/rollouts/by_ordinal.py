"""The rollout of a StatefulSet."""

from msgspec.structs import replace

from extender.analysis.simulate.release import Update
from extender.analysis.simulate.rollouts.spreading import with_controller
from extender.analysis.simulate.trial import Trial
from extender.config.rollout import Strategy
from extender.disruption.silent_nodes import never_stops
from extender.model.kinds import Kind
from extender.model.ordinals import numbered, ordinal_of
from extender.model.pod import Pod
from extender.state.cluster import Cluster


class ByOrdinal:
    """A StatefulSet. It makes its missing pods, removes its surplus, and updates from the highest down."""

    def __init__(self, update: Update, trial: Trial, number: int) -> None:
        self.update = update
        rollout, first = update.rollout, ordinal_of(update.template) or 0
        self._first = first if rollout.ordered else None
        self._at_once = (
            rollout.limits(update.replicas)[1] if _honours_max_unavailable(trial.cluster) else None
        )
        old = {pod.name: pod for pod in update.old if trial.exists(pod.uid)}
        template = with_controller(trial.cluster, update)
        self._names: list[str] = []
        self._outdated: dict[int, tuple[str, Pod]] = {}  # Each index has the old UID and the new pod.
        self._stalled: str | None = None
        # These have been placed again already, as during a hook, and so from the old template.
        self._moved = {
            pod.uid: trial.displaced.get(pod.uid) for pod in old.values() if pod.uid not in trial.waiting
        }
        for index in range(update.replicas):
            pod = numbered(template, first + index)
            pod = replace(pod, uid=f"{pod.uid} {number}")
            self._names.append(pod.name)
            held_back = rollout.strategy is not Strategy.NEVER and index < rollout.partition
            present = old.pop(pod.name, None)
            is_stuck = present and present.uid not in trial.displaced and never_stops(trial.cluster, present)
            if present is None:
                earlier = _from_earlier_template(trial, update, first + index) if held_back else None
                trial.create(replace(earlier, uid=pod.uid) if earlier else pod, first_ordinal=self._first)
            elif present.uid in trial.causes and present.uid not in trial.displaced:
                continue  # It is on an unreachable node, where a deletion never finishes.
            elif not held_back:
                trial.change_successor(replace(pod, uid=present.uid), self._first)
                if rollout.strategy is not Strategy.NEVER and is_stuck:
                    trial.strand(pod, "its StatefulSet waits for the old pod, which its node can't stop")
                elif rollout.strategy is not Strategy.NEVER:
                    self._outdated[index] = present.uid, pod
            if present and present.terminating and not (is_stuck or present.uid in trial.displaced):
                trial.displace(present)
        self._surplus = [pod.uid for pod in old.values()]
        self._unready = set(range(update.replicas))
        self._followed = 0

    def step(self, trial: Trial) -> bool:
        self._follow(trial)
        if self._stalled:
            del trial.waiting[self._stalled]
            self._stalled = None
        in_order = self.update.rollout.ordered
        if self._surplus and not (in_order and self._unready):
            while self._surplus:
                trial.delete(self._surplus.pop())
            return True
        if not self._outdated:
            return False
        highest = next(reversed(self._outdated))
        if in_order or self._at_once:
            awaited = self._unready
        else:
            awaited = {index for index in self._unready if index > highest}
        allowed = 0 if in_order and awaited else (self._at_once or 1) - len(awaited)
        for _ in range(min(allowed, len(self._outdated))):
            index, (uid, pod) = self._outdated.popitem()
            trial.delete(uid)
            trial.create(pod, first_ordinal=self._first)
            self._unready.add(index)
        if allowed <= 0:
            self._stall(trial, self._names[min(awaited)], self._outdated[highest][1])
        return allowed > 0

    def left_over(self) -> int:
        return len(self._outdated) + len(self._surplus)

    def _follow(self, trial: Trial) -> None:
        namespace = self.update.template.namespace
        if any(change < 0 for _, change in trial.readiness[self._followed :]) or not self._followed:
            self._unready = set(range(len(self._names)))
            # A pod that has been displaced since came back from the new template.
            self._outdated = {
                at: (uid, pod)
                for at, (uid, pod) in self._outdated.items()
                if trial.displaced.get(uid) is self._moved.get(uid)
            }
        self._followed = len(trial.readiness)
        self._unready = {at for at in self._unready if not trial.is_ready(namespace, self._names[at])}

    def _stall(self, trial: Trial, awaited: str, next_pod: Pod) -> None:
        """A pod that has no node explains the stall itself, but one that runs and is not ready does not."""
        pod = trial.cluster.pod_named(next_pod.namespace, awaited)
        if pod is not None and pod.node:
            self._stalled = next_pod.uid
            trial.strand(next_pod, f"its StatefulSet updates no pod until {awaited} is ready")


def _honours_max_unavailable(cluster: Cluster) -> bool:
    """It depends on the version and on a feature gate. Where it works, the API server gives it a default."""
    stored = cluster.stores[Kind.STATEFUL_SET].items.values()
    return any(each.spec.update_strategy.rolling_update.max_unavailable is not None for each in stored)


def _from_earlier_template(trial: Trial, update: Update, ordinal: int) -> Pod | None:
    """Below the partition, even a new replica is made as the present ones were."""
    model = (
        trial.successor(min(update.old, key=lambda pod: (len(pod.name), pod.name))).pod
        if update.old
        else None
    )
    if model is None:
        return None
    return replace(numbered(model, ordinal), volumes=update.template.volumes)
