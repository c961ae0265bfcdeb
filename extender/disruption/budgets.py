"""PodDisruptionBudgets, as the Eviction API enforces them and as kube-scheduler counts them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from msgspec.structs import replace

from extender.model.budget import SYNC_FAILED, BudgetStatus, PodDisruptionBudget
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.pod import Health, Pod, State
from extender.model.shapes import Condition
from extender.model.units import counted
from extender.state.cluster import Cluster

_MOST_DISRUPTED_PODS = 2000  # The API server refuses evictions while a budget lists more than this.
_EMPTY_SELECTORS_COUNT_FROM = 38  # An older kube-scheduler skips them, and pods that have no labels.
_WITHOUT_SCALE = ("Job", "DaemonSet")

# A budget is filed under its namespace and one label that its selector requires, if there is one.
_Index = dict[str, dict[tuple[str, str] | None, list[PodDisruptionBudget]]]


def budgets_of(cluster: Cluster, pod: Pod) -> list[PodDisruptionBudget]:
    """The budgets that select a pod. An empty selector selects the namespace, and a missing one nothing."""
    filed = _index(cluster).get(pod.namespace)
    if not filed:
        return []
    return [
        budget
        for label in (None, *pod.labels.items())
        for budget in filed.get(label, ())
        if budget.spec.selector is not None and budget.spec.selector.matches(pod.labels)
    ]


def count_violations(cluster: Cluster, victims: Iterable[Pod]) -> int:
    """kube-scheduler's NumPDBViolations: the victims that take some budget below zero."""
    taken: Counter[str] = Counter()
    violations, counts_all = 0, cluster.minor_version >= _EMPTY_SELECTORS_COUNT_FROM
    for pod in victims:
        violates = False
        for budget in budgets_of(cluster, pod) if pod.labels or counts_all else ():
            selector = budget.spec.selector
            is_empty = selector is None or not (selector.match_labels or selector.match_expressions)
            if (counts_all or not is_empty) and pod.name not in (budget.status.disrupted_pods or ()):
                taken[budget.key] += 1
                violates |= taken[budget.key] > budget.status.disruptions_allowed
        violations += violates
    return violations


class DisruptionsAllowed:
    """A running count of the evictions that each budget still allows, if no evicted pod comes back."""

    def __init__(self, cluster: Cluster, ceilings: Mapping[str, int] | None = None) -> None:
        """`ceilings` has the most that some budgets may give, whatever their status says."""
        self._cluster = cluster
        self._ceilings = ceilings or {}
        self._spent: Counter[str] = Counter()

    def refusal(self, pod: Pod) -> str | None:
        """Why the Eviction API would refuse to evict this pod next."""
        budgets = self._guarding(pod)
        if len(budgets) > 1:
            keys = ", ".join(sorted(each.key for each in budgets))
            return f"more than one disruption budget selects it ({keys})"
        budget = self.charged_for(pod) if budgets else None
        if budget is None or self.left(budget) > 0:
            return None
        key = budget.key
        if budget.status.sync_failed:
            return f"disruption budget {key} allows no eviction, since its status is {SYNC_FAILED}"
        if _is_outdated(budget):
            return f"the status of disruption budget {key} is out of date"
        if spent := self._spent[key]:
            return f"disruption budget {key} allows only {counted(spent, 'eviction')} at a time"
        if key in self._ceilings:
            return f"this run has used all that disruption budget {key} allowed"
        return f"disruption budget {key} allows no eviction"

    def charged_for(self, pod: Pod) -> PodDisruptionBudget | None:
        """The budget whose allowance evicting this pod would use."""
        budgets = self._guarding(pod)
        if len(budgets) != 1:
            return None
        budget, status = budgets[0], budgets[0].status
        if pod.health is not Health.HEALTHY and (
            budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            or status.current_healthy >= status.desired_healthy > 0
        ):
            return None
        return budget

    def left(self, budget: PodDisruptionBudget) -> int:
        if is_frozen(budget):
            return 0
        allowed = budget.status.disruptions_allowed
        return max(min(allowed, self._ceilings.get(budget.key, allowed)) - self._spent[budget.key], 0)

    def allows_surge(self, budget: PodDisruptionBudget) -> bool:
        """Whether it would allow an eviction if it had one more ready pod."""
        status = budget.status
        is_met = status.current_healthy - self._spent[budget.key] >= status.desired_healthy
        return is_met and status.expected_pods > 0 and not _is_outdated(budget)

    def spend(self, pod: Pod) -> None:
        if budget := self.charged_for(pod):
            self._spent[budget.key] += 1

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """What is spent inside the block is given back after it."""
        spent = self._spent.copy()
        try:
            yield
        finally:
            self._spent = spent

    def _guarding(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.terminating or pod.state is State.PENDING or pod.state.finished:
            return []
        return budgets_of(self._cluster, pod)


def disruptions_by(cluster: Cluster, deleted: Iterable[Pod]) -> Counter[str]:
    """What deleting pods takes from each budget. No budget can stop that, and it may take from several."""
    return Counter(
        budget.key for pod in deleted if not pod.terminating for budget in budgets_of(cluster, pod)
    )


def evictable(cluster: Cluster, pods: Iterable[Pod], spent: Mapping[str, int]) -> list[Pod]:
    """Those of the pods that the Eviction API would evict in this order, after `spent` disruptions."""
    budgets = cluster.stores[Kind.DISRUPTION_BUDGET].items
    ceilings = {key: budgets[key].status.disruptions_allowed - spent[key] for key in spent if key in budgets}
    allowances, allowed = DisruptionsAllowed(cluster, ceilings), []
    for pod in pods:
        # A pod that is still starting may be ready by the time that it is deleted.
        ready = (
            replace(pod, state=State.RUNNING, health=Health.HEALTHY) if pod.state is State.PENDING else pod
        )
        if allowances.refusal(ready) is None:
            allowances.spend(ready)
            allowed.append(pod)
    return allowed


def is_frozen(budget: PodDisruptionBudget) -> bool:
    """Whether it allows no eviction, however many of its pods are ready."""
    status = budget.status
    return (
        _is_outdated(budget) or status.sync_failed or len(status.disrupted_pods or ()) > _MOST_DISRUPTED_PODS
    )


def desired_healthy(budget: PodDisruptionBudget, expected: int) -> int:
    """How many pods must be ready, where their owners want `expected` of them."""
    spec = budget.spec
    if spec.max_unavailable is not None:
        return max(expected - rounded_up(spec.max_unavailable, expected), 0)
    if spec.min_available is not None:
        return rounded_up(spec.min_available, expected)
    return budget.status.desired_healthy


def fill_in_budgets(cluster: Cluster) -> None:
    """Gives each budget that was never applied the status that the disruption controller would."""

    @cache
    def alike_in(namespace: str) -> Iterable[list[Pod]]:
        """The replicas of a workload share their labels, so a selector is tried once for all of them."""
        groups: dict[int, list[Pod]] = {}
        for pod in cluster.pods_in(namespace):
            if not pod.terminating:
                groups.setdefault(id(pod.labels), []).append(pod)
        return groups.values()

    for budget in list(cluster.stores[Kind.DISRUPTION_BUDGET].items.values()):
        if not budget.was_applied and (selector := budget.spec.selector) is not None:
            groups = alike_in(budget.metadata.namespace or "default")
            pods = [pod for group in groups if selector.matches(group[0].labels) for pod in group]
            status = _status_of(cluster, budget, pods)
            cluster.put_object(Kind.DISRUPTION_BUDGET, budget.key, replace(budget, status=status))


def _status_of(cluster: Cluster, budget: PodDisruptionBudget, pods: list[Pod]) -> BudgetStatus:
    generation, expected = budget.metadata.generation or 0, len(pods)
    if budget.spec.max_unavailable is not None or isinstance(budget.spec.min_available, str):
        # These are measured against the owners' scale, which pods with no owner add nothing to.
        owned = [pod for pod in pods if pod.owner]
        if any(pod.owner and pod.owner.kind in _WITHOUT_SCALE for pod in owned):
            return BudgetStatus(
                generation, conditions=(Condition("DisruptionAllowed", "False", SYNC_FAILED),)
            )
        present, expected = Counter(pod.workload for pod in owned), 0
        for workload, pod in {pod.workload: pod for pod in owned}.items():
            owner = cluster.peers.controller_of(pod)
            expected += (owner and owner.spec.replicas) or present[workload]
    healthy, desired = sum(pod.health is Health.HEALTHY for pod in pods), desired_healthy(budget, expected)
    return BudgetStatus(generation, max(healthy - desired, 0) if expected else 0, healthy, desired, expected)


def rounded_up(amount: int | str, pods: int) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch("[0-9]{1,3}%", amount):
        raise InputError(f"a disruption budget has {amount[:40]!r} in place of a number or a percentage")
    return -(-int(amount[:-1]) * pods // 100)


def _is_outdated(budget: PodDisruptionBudget) -> bool:
    return budget.status.observed_generation < (budget.metadata.generation or 0)


def _index(cluster: Cluster) -> _Index:
    store = cluster.stores[Kind.DISRUPTION_BUDGET]
    known: tuple[int, _Index] | None = cluster.memo.get(_index)
    if known is None or known[0] != store.revision:
        index: _Index = {}
        for budget in store.items.values():
            required = (budget.spec.selector and budget.spec.selector.match_labels) or {}
            filed = index.setdefault(budget.metadata.namespace or "default", {})
            filed.setdefault(min(required.items(), default=None), []).append(budget)
        known = cluster.memo[_index] = store.revision, index
    return known[1]
