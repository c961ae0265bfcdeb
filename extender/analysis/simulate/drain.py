"""What `kubectl drain --ignore-daemonsets` does: it cordons, and evicts each pod as soon as it may."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from msgspec.structs import replace

from extender.analysis.simulate.release import Update, title_of
from extender.analysis.simulate.trial import Trial
from extender.disruption.budgets import DisruptionsAllowed, budgets_of, desired_healthy, is_frozen
from extender.model.budget import PodDisruptionBudget
from extender.model.kinds import Kind
from extender.model.node import CORDON
from extender.model.pod import Health, Pod, State
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import pods_over_max

_LOCAL_DATA = "it has local data in an emptyDir volume"


def to_evict(cluster: Cluster, node: str) -> list[Pod]:
    """kubectl spares only static pods and those of apps/v1 DaemonSets. The order makes a trial repeatable."""
    pods = (
        pod for pod in cluster.placed.on(node) if pod.node and not (pod.daemon_set or pod.eviction.static)
    )
    return sorted(pods, key=lambda pod: pod.uid)


def as_its_owner_sees(pod: Pod) -> Pod:
    """An annotation may call a pod a node's agent, but only a DaemonSet ties the replacement to that node."""
    if pod.eviction.daemon and not (pod.owner and "DaemonSet" in pod.owner.kind):
        return replace(pod, eviction=replace(pod.eviction, daemon=False))
    return pod


def tighten_budgets(cluster: Cluster, release: Sequence[Update]) -> None:
    """A workload that the release scales down leaves its budget fewer pods to spare."""
    released = {(each.template.namespace, each.kind, each.template.name) for each in release}
    scaled = ((each.old, each.replicas) for each in release if not each.template.eviction.daemon)
    for pods, replicas in (*scaled, *pods_over_max(cluster, released)):
        ready = [pod for pod in pods if pod.node and pod.health is Health.HEALTHY]
        if (dropped := len(ready) - replicas) <= 0:
            continue
        for budget in list(budgets_of(cluster, ready[0])):
            old = budget.status
            healthy = old.current_healthy - dropped
            expected = max(old.expected_pods - len(pods) + replicas, healthy)
            desired = desired_healthy(budget, expected)
            allowed = max(min(old.disruptions_allowed, healthy - desired), 0)
            status = replace(
                old,
                disruptions_allowed=allowed,
                current_healthy=healthy,
                desired_healthy=desired,
                expected_pods=expected,
            )
            cluster.put_object(Kind.DISRUPTION_BUDGET, budget.key, replace(budget, status=status))


class Drain:
    def __init__(self, cluster: Cluster, nodes: Iterable[str], *, delete_emptydir_data: bool) -> None:
        self._cluster, self._delete_emptydir_data = cluster, delete_emptydir_data
        self._budgets = _Budgets(cluster)
        self._refused: list[tuple[Pod, list[str]]] = []
        # The pods that wait on the same budgets are kept together, so that only the first need be tried.
        self._waiting: dict[tuple[str, ...], deque[Pod]] = {}
        for name in nodes:
            node = cluster.nodes[name]
            taints = node.taints if CORDON in node.taints else (*node.taints, CORDON)
            cluster.put_node(replace(node, unschedulable=True, taints=taints))
            for pod in to_evict(cluster, name):
                self._enqueue(pod)

    def copy(self) -> "Drain":
        if not (self._waiting or self._refused):
            return self  # Nothing is left that could change it.
        other = copy(self)
        other._budgets = self._budgets.copy()
        other._waiting = {keys: pods.copy() for keys, pods in self._waiting.items()}
        return other

    def step(self, trial: Trial) -> bool:
        if self._waiting.keys() - {()}:
            self._budgets.follow(trial.readiness)
        return self._evict(trial, list(self._waiting.items()))

    def follow_up(self, trial: Trial) -> bool:
        """A step for only the budgets that have gained a ready pod, which is cheap enough to take often."""
        if not self._waiting:
            return False
        gained = [(key,) for key in self._budgets.follow(trial.readiness)]
        return self._evict(trial, [(keys, self._waiting[keys]) for keys in gained if keys in self._waiting])

    def _evict(self, trial: Trial, groups: list[tuple[tuple[str, ...], deque[Pod]]]) -> bool:
        evicted = False
        for keys, pods in groups:
            while pods:
                if self._is_there(pods[0]):
                    if keys and self._budgets.keeps(pods[0], keys[0]):
                        break
                    trial.displace(as_its_owner_sees(pods[0]))
                    evicted = True
                    if keys:
                        self._budgets.follow(trial.readiness)
                pods.popleft()
            if not pods:
                del self._waiting[keys]
        return evicted

    def blocked(self, trial: Trial, release: Sequence[Update]) -> Iterator[tuple[Pod, list[str]]]:
        """The pods that are left when the trial has ended, each with all that keeps it."""
        waiting: list[tuple[Pod, list[str]]] = [(pod, []) for pods in self._waiting.values() for pod in pods]
        for pod, reasons in (*self._refused, *waiting):
            if self._is_there(pod):
                self._budgets.follow(trial.readiness)
                yield pod, [*reasons, *filter(None, [self._budgets.reason(pod)])]
            elif _LOCAL_DATA in reasons and _keeps_empty_dir(pod, release):
                # kubectl refuses such a pod at once, and does not wait for a rollout to delete it.
                yield pod, [_LOCAL_DATA]

    def _enqueue(self, pod: Pod) -> None:
        if pod.terminating or pod.state is State.PENDING:
            keys: tuple[str, ...] = ()
        else:
            keys = self._budgets.keys_for(pod)
        reasons = []
        if pod.owner is None:
            reasons.append("it has no owner, so nothing would replace it")
        if pod.eviction.empty_dir and not self._delete_emptydir_data:
            reasons.append(_LOCAL_DATA)
        if reasons and not pod.terminating:
            self._refused.append((pod, reasons))
        elif pod.health is Health.HEALTHY:
            self._waiting.setdefault(keys, deque()).append(pod)
        else:
            # A budget may let an unready pod go when it would keep a ready one.
            self._waiting.setdefault(keys, deque()).appendleft(pod)

    def _is_there(self, pod: Pod) -> bool:
        return self._cluster.pods.get(pod.uid) is pod


def _keeps_empty_dir(pod: Pod, release: Sequence[Update]) -> bool:
    """Whether the release gives the pod's workload new pods that a drain would refuse too."""
    title = title_of(pod)
    return any(each.title == title and each.replicas and each.template.eviction.empty_dir for each in release)


class _Budgets(DisruptionsAllowed):
    """The allowances as the disruption controller would keep them, while pods go and others become ready."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._gained: Counter[str] = Counter()
        self._followed = 0
        # Copies share these two, since no budget changes while a drain is played.
        self._keys: dict[tuple[str, int], tuple[Pod, tuple[str, ...]]] = {}  # The pod keeps its labels alive.
        self._verdicts: dict[tuple[str, int], bool] = {}

    def copy(self) -> "_Budgets":
        other = copy(self)
        other._gained = self._gained.copy()
        return other

    def keys_for(self, pod: Pod) -> tuple[str, ...]:
        """The keys of the budgets that select a pod."""
        if (known := self._keys.get(alike := (pod.namespace, id(pod.labels)))) is None:
            known = self._keys[alike] = pod, tuple(each.key for each in budgets_of(self._cluster, pod))
        return known[1]

    def keeps(self, pod: Pod, key: str) -> bool:
        """Whether there is a `refusal` for a pod of the drain. It changes only with its budget's gains."""
        if (verdict := self._verdicts.get(case := (pod.uid, self._gained.get(key, 0)))) is None:
            verdict = self._verdicts[case] = self.refusal(pod) is not None
        return verdict

    def follow(self, readiness: list[tuple[Pod, int]]) -> Iterable[str]:
        """Returns the keys of the budgets that have gained a ready pod since the last call."""
        gained: dict[str, None] = {}
        for pod, change in readiness[self._followed :]:
            # A release's pods take the place of old ones that a rollout deletes, so neither counts.
            if not pod.uid.startswith("template "):
                for key in self.keys_for(pod):
                    self._gained[key] += change
                    if change > 0:
                        gained[key] = None
        self._followed = len(readiness)
        return gained

    def left(self, budget: PodDisruptionBudget) -> int:
        if is_frozen(budget):
            return 0
        status = budget.status
        # Pods that become ready must first make up for those that the budget lacks.
        lacking = max(status.desired_healthy - status.current_healthy, 0)
        return max(status.disruptions_allowed - lacking + self._gained[budget.key], 0)

    def reason(self, pod: Pod) -> str | None:
        refusal, budget = self.refusal(pod), self.charged_for(pod)
        if refusal and budget and not is_frozen(budget) and self._gained[budget.key] < 0:
            return f"disruption budget {budget.key} waits for a replacement that never becomes ready"
        return refusal
