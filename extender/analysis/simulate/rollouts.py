"""Models of the controllers that roll a workload out."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from extender.analysis.simulate.left_behind import delete_gracefully
from extender.analysis.simulate.release import Update
from extender.analysis.simulate.trial import Trial
from extender.config.rollout import Strategy
from extender.disruption.budgets import rounded_up
from extender.disruption.silent_nodes import never_stops
from extender.model.constraints import LabelSelector
from extender.model.controllers import ReplicaSet, ReplicaSetSpec, StatefulSet, StatefulSetSpec
from extender.model.kinds import Kind
from extender.model.ordinals import numbered, ordinal_of
from extender.model.pod import Pod
from extender.model.shapes import Metadata
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import node_of
from extender.workloads.autoscalers import joining
from extender.workloads.daemon_sets import as_applied, next_pods, unused_name


class Replicas:
    """A Deployment, or any other workload whose pods are interchangeable."""

    def __init__(self, update: Update, trial: Trial, number: int, made: Sequence[str] = ()) -> None:
        """`made` has the UIDs of the new pods that exist already, if the rollout is under way."""
        self.update = update
        # Two workloads may have one name, if their kinds differ or the name is generated.
        self._template = replace(
            _with_controller(trial.cluster, update), uid=f"{update.template.uid} {number}"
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
        template = _with_controller(trial.cluster, update)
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


class OnEachNode:
    """A DaemonSet. Every node is updated at once, so that all those on which it would stall are found."""

    def __init__(self, update: Update, trial: Trial, number: int) -> None:
        self.update = update
        cluster, rollout, key = trial.cluster, update.rollout, update.template.key
        old: dict[str | None, list[str]] = {}
        # Added nodes have brought pods of the old template with them.
        pods = {pod.uid: pod for pod in cluster.pods_in(update.template.namespace)} | trial.waiting
        for pod in pods.values():
            if pod.eviction.daemon and pod.owner and f"{pod.namespace}/{pod.owner.name}" == key:
                old.setdefault(trial.pins.get(pod.uid) or node_of(pod), []).append(pod.uid)
        daemon_set = as_applied(cluster, update.template, surges=rollout.surges)
        cluster.put_daemon_set(daemon_set)
        self._surging: dict[str, list[str]] = {}  # These are the old pods, by the new one that they wait for.
        wanted = list(next_pods(cluster, daemon_set, cluster.nodes.values()))
        self.matches_a_node = bool(wanted)
        why_stalled, self._stalled = _why_update_stalls(cluster, update, len(wanted)), 0
        for pod, node in wanted:
            if rollout.strategy is Strategy.NEVER and node in old:
                del old[node]
                continue
            if why_stalled and node in old and all(map(trial.is_available, old[node])):
                del old[node]
                trial.strand(pod, why_stalled)
                trial.pins[pod.uid] = node
                self._stalled += 1
                continue
            trial.create(pod, on=node)
            if daemon_set.surges and node in old and all(map(trial.is_available, old[node])):
                self._surging[pod.uid] = old.pop(node)
        for uids in old.values():
            for uid in uids:
                trial.delete(uid)

    def step(self, trial: Trial) -> bool:
        ready = list(filter(trial.is_available, self._surging))
        for new in ready:
            for uid in self._surging.pop(new):
                trial.delete(uid)
        return bool(ready)

    def left_over(self) -> int:
        return len(self._surging) + self._stalled


def _why_update_stalls(cluster: Cluster, update: Update, nodes: int) -> str | None:
    """A DaemonSet's pod that never stops counts against `maxUnavailable` until its node is deleted."""
    rollout = update.rollout
    if rollout.strategy is not Strategy.ROLLING or rollout.surges:
        return None
    stuck = [pod for pod in update.old if never_stops(cluster, pod)]
    if len(stuck) < max(rounded_up(rollout.max_unavailable, nodes), 1):
        return None
    return f"its DaemonSet's maxUnavailable is used up by {stuck[0].name}, whose node is unreachable"


def _with_controller(cluster: Cluster, update: Update) -> Pod:
    """Adds the object by whose selector kube-scheduler spreads the new pods. Returns their template."""
    template, owner = update.template, update.template.owner
    if owner is None or update.unchanged or not update.selector:
        return template
    if update.kind == "StatefulSet":
        # One that exists has the same selector, and a template that its old pods may still need.
        if template.key not in cluster.stores[Kind.STATEFUL_SET].items:
            metadata = Metadata(name=owner.name, namespace=template.namespace)
            spec = StatefulSetSpec(selector=LabelSelector(update.selector))
            cluster.put_object(Kind.STATEFUL_SET, template.key, StatefulSet(metadata, spec))
    elif update.kind in ("Deployment", "ReplicaSet"):
        revision = {
            key: template.labels[key] for key in ("pod-template-hash",) if update.kind == "Deployment"
        }
        owner = replace(owner, kind="ReplicaSet", name="-".join([owner.name, *revision.values()]))
        metadata = Metadata(name=owner.name, namespace=template.namespace)
        replica_set = ReplicaSet(metadata, ReplicaSetSpec(selector=LabelSelector(update.selector | revision)))
        cluster.put_object(Kind.REPLICA_SET, replica_set.key, replica_set)
    return replace(template, owner=owner)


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
