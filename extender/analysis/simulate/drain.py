"""What `kubectl drain --ignore-daemonsets` does: it cordons, and evicts each pod as soon as it may."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from extender.analysis.simulate.trial import Trial
from extender.disruption.budgets import DisruptionsAllowed, budgets_of
from extender.model.budget import BudgetStatus, PodDisruptionBudget
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.node import CORDON
from extender.model.pod import Health, Pod, State
from extender.state.cluster import Cluster


def to_evict(cluster: Cluster, node: str) -> list[Pod]:
    """The pods are sorted, so that a trial can be repeated."""
    pods = (pod for pod in cluster.placed.on(node) if pod.node and not pod.eviction.belongs_to_its_node)
    return sorted(pods, key=lambda pod: pod.uid)


class Drain:
    def __init__(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        self._cluster = cluster
        self._budgets = _Budgets(cluster)
        self._refused: list[tuple[Pod, str]] = []
        # The pods that wait on the same budgets are kept together, so that only the first need be tried.
        self._waiting: dict[tuple[str, ...], deque[Pod]] = {}
        for name in nodes:
            node = cluster.nodes[name]
            taints = node.taints if CORDON in node.taints else (*node.taints, CORDON)
            cluster.put_node(replace(node, unschedulable=True, taints=taints))
            for pod in to_evict(cluster, name):
                self._enqueue(pod)

    def step(self, trial: Trial) -> bool:
        if self._waiting.keys() - {()}:
            self._budgets.follow(trial.readiness)
        evicted = False
        for keys, pods in list(self._waiting.items()):
            while pods:
                if self._is_there(pods[0]):
                    if keys and self._budgets.refusal(pods[0]):
                        break
                    trial.displace(pods[0])
                    evicted = True
                    if keys:
                        self._budgets.follow(trial.readiness)
                pods.popleft()
            if not pods:
                del self._waiting[keys]
        return evicted

    def blocked(self) -> Iterator[tuple[Pod, str]]:
        """The pods that are left when the trial has ended, each with the reason."""
        yield from (each for each in self._refused if self._is_there(each[0]))
        for pods in self._waiting.values():
            yield from ((pod, self._budgets.reason(pod)) for pod in pods if self._is_there(pod))

    def _enqueue(self, pod: Pod) -> None:
        if pod.terminating or pod.state is State.PENDING:
            keys: tuple[str, ...] = ()
        else:
            keys = tuple(each.key for each in budgets_of(self._cluster, pod))
        if pod.owner is None and not pod.terminating:
            self._refused.append((pod, "it has no owner, so nothing would replace it"))
        elif pod.eviction.empty_dir and not pod.terminating:
            self._refused.append((pod, "it has local data in an emptyDir volume"))
        elif pod.health is Health.HEALTHY:
            self._waiting.setdefault(keys, deque()).append(pod)
        else:
            # A budget may let an unready pod go when it would keep a ready one.
            self._waiting.setdefault(keys, deque()).appendleft(pod)

    def _is_there(self, pod: Pod) -> bool:
        return self._cluster.pods.get(pod.uid) is pod


class _Budgets(DisruptionsAllowed):
    """The allowances as the disruption controller would keep them, while pods go and others become ready."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._gained: Counter[str] = Counter()
        self._followed = 0

    def follow(self, readiness: list[tuple[Pod, int]]) -> None:
        for pod, change in readiness[self._followed :]:
            # A release's pods take the place of old ones that a rollout deletes, so neither counts.
            if not pod.uid.startswith("template "):
                for budget in budgets_of(self._cluster, pod):
                    self._gained[budget.key] += change
        self._followed = len(readiness)

    def left(self, budget: PodDisruptionBudget) -> int:
        status = budget.status
        # Pods that become ready must first make up for those that the budget lacks.
        lacking = max(status.desired_healthy - status.current_healthy, 0)
        return max(status.disruptions_allowed - lacking + self._gained[budget.key], 0)

    def reason(self, pod: Pod) -> str:
        if (budget := self.charged_for(pod)) is None:
            return self.refusal(pod) or ""
        if self._gained[budget.key] < 0:
            return f"disruption budget {budget.key} waits for a replacement that never becomes ready"
        return f"disruption budget {budget.key} allows no eviction"


def fill_in_budgets(cluster: Cluster) -> None:
    """Works out the status of each budget that has none, such as one that is not applied yet."""
    for budget in list(cluster.stores[Kind.DISRUPTION_BUDGET].items.values()):
        spec = budget.spec
        if budget.status != BudgetStatus() or spec.selector is None:
            continue
        neighbours = cluster.pods_in(budget.metadata.namespace or "default")
        pods = [pod for pod in neighbours if not pod.terminating and spec.selector.matches(pod.labels)]
        healthy = sum(pod.health is Health.HEALTHY for pod in pods)
        if spec.max_unavailable is None:
            desired = _rounded_up(spec.min_available or 0, len(pods))
        else:
            desired = max(len(pods) - _rounded_up(spec.max_unavailable, len(pods)), 0)
        status = BudgetStatus(
            observed_generation=budget.metadata.generation or 0,
            disruptions_allowed=max(healthy - desired, 0),
            current_healthy=healthy,
            desired_healthy=desired,
            expected_pods=len(pods),
        )
        cluster.put_object(Kind.DISRUPTION_BUDGET, budget.key, replace(budget, status=status))


def _rounded_up(amount: int | str, pods: int) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch("[0-9]{1,3}%", amount):
        raise InputError(f"a disruption budget has {amount[:40]!r} in place of a number or a percentage")
    return -(-int(amount[:-1]) * pods // 100)
