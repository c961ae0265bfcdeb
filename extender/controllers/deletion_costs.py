"""Sets each pod's deletion cost so that a ReplicaSet that scales down keeps its split.

A pod's cost is minus the number of replicas at which the split first needs it. That depends only on the
pod's place in its own pool, so scaling changes no other pod's cost. Nothing is remembered between runs.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from extender.config.preference import ANY_NAME
from extender.config.split import Split, read_split
from extender.controllers.manager import Manager
from extender.controllers.reconcile import Controller, WorkQueue
from extender.kube import api
from extender.kube.errors import ApiError
from extender.model.events import Deleted, Event, Kind, Seen
from extender.model.node import Node
from extender.model.owners import controller_kind
from extender.model.pod import Health, Pod
from extender.model.shapes import BERTH_DELETION_COST, DELETION_COST
from extender.scheduling.replica_planner import needed_at

# This is the cost of a pod that the split needs at no size. It is small because Karpenter reads costs too.
SURPLUS_COST = -1_000_000
# The pods of a ReplicaSet often change together, so their events are gathered for this long.
GATHER_SECONDS = 0.2
# A ReplicaSet deletes its pods in any order, and until it is done the gaps make the other costs look wrong.
# So after a pod has left, costs that are set already are kept for this long.
SETTLE_SECONDS = 3.0
# A node may be relabelled, or a relist may find that a pod is gone, without any event about that pod.
RESYNC_SECONDS = 60.0

log = logging.getLogger(__name__)


def cost_changes(pods: Sequence[Pod], nodes: Mapping[str, Node]) -> list[tuple[Pod, int]]:
    """Returns the pods of one ReplicaSet that need a new cost, starting with the first to be deleted."""
    # The template of a ReplicaSet can be edited, and the newest pod shows what it says now.
    newest = max(pods, key=_age)
    split = read_split(newest.split) if newest.split else None
    if not isinstance(split, Split):
        return []
    pools: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in sorted(pods, key=_age):
        # A ReplicaSet deletes its unbound pods first, whatever they cost.
        if pod.node is not None:
            pools[nodes[pod.node].labels.get(split.label) if pod.node in nodes else None].append(pod)
    # An empty pool counts too, or its first pod would change the cost of every other.
    counts = dict.fromkeys(split.pools.keys() - {ANY_NAME}, 0)
    counts |= {name: len(members) for name, members in pools.items() if name is not None}
    sizes = needed_at(split.pools, counts, newest.workload or "")
    changes = []
    for name, members in pools.items():
        costs = [max(-size, SURPLUS_COST) for size in (sizes.get(name, []) if name is not None else [])]
        costs += [SURPLUS_COST] * (len(members) - len(costs))
        for tier in _tiers(members):
            changes += _assign([pod for pod in tier if not _has_users_cost(pod)], costs[: len(tier)])
            del costs[: len(tier)]
    return sorted(changes, key=lambda change: change[1])


def _tiers(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Groups a pool's pods by what outranks Berth's costs, starting with those that are deleted last."""
    tiers: dict[tuple[bool, int], list[Pod]] = defaultdict(list)
    for pod in pods:
        # Berth's costs are negative. A user's negative cost is taken to mean "delete this one first".
        side = 0 if not _has_users_cost(pod) else 1 if (pod.deletion_cost or "").startswith("-") else -1
        tiers[pod.health is not Health.HEALTHY, side].append(pod)
    return [tiers[key] for key in sorted(tiers)]


def _assign(pods: Iterable[Pod], costs: Iterable[int]) -> list[tuple[Pod, int]]:
    """Gives each pod one of the costs. A pod that already has one of them keeps it, which saves a write."""
    free, changing = Counter(map(str, costs)), []
    for pod in pods:
        if pod.deletion_cost and free[pod.deletion_cost]:
            free[pod.deletion_cost] -= 1
        else:
            changing.append(pod)
    return list(zip(changing, map(int, free.elements()), strict=False))


def _has_users_cost(pod: Pod) -> bool:
    return pod.deletion_cost is not None and not pod.berth_set_deletion_cost


def _age(pod: Pod) -> tuple[str, str]:
    return pod.created, pod.name


def _key_of(pod: Pod | None) -> str | None:
    # No other controller reads the cost.
    if pod and pod.split and controller_kind(pod) in (Kind.REPLICA_SET, Kind.REPLICATION_CONTROLLER):
        return pod.workload
    return None


class DeletionCostController(Controller):
    name = "deletion-costs"

    def __init__(self, manager: Manager) -> None:
        self.queue = WorkQueue()
        self._manager = manager
        self._cluster = manager.cluster
        # For each key, these hold the pod versions that were last patched and the costs last logged.
        self._patched: dict[str, set[tuple[str, int | None]]] = {}
        self._logged: dict[str, set[tuple[str, int]]] = {}
        # For each key, this holds the UIDs of its pods, and when one last left or they were first seen.
        self._members: dict[str, tuple[set[str], float]] = {}
        manager.on_event.append(self._notice)
        manager.on_policy.append(self._policy_changed)

    @property
    def _enabled(self) -> bool:
        return self._cluster.policy.splits.keep_on_scale_down

    @property
    def synced(self) -> bool:
        return self._cluster.synced or not self._enabled

    def start_term(self) -> Iterable[str]:
        self._patched.clear()
        self._logged.clear()
        self._members.clear()
        return self._all_keys()

    def _all_keys(self) -> set[str]:
        return set(filter(None, map(_key_of, self._cluster.pods.values()))) if self._enabled else set()

    def _policy_changed(self) -> None:
        for key in self._all_keys():
            self.queue.add(key)

    def _notice(self, event: Event) -> None:
        if isinstance(event, Seen) and isinstance(event.record, Pod):
            # The stored pod counts too, because a pod whose labels are edited leaves its ReplicaSet.
            pods = [event.record, self._cluster.pods.get(event.record.uid)]
        elif isinstance(event, Deleted) and event.kind is Kind.POD:
            pods = [self._cluster.pods.get(event.key)]
        else:
            return
        for key in filter(None, map(_key_of, pods if self._enabled else ())):
            self.queue.add(key, GATHER_SECONDS)

    async def reconcile(self, key: str) -> float | None:
        if self._enabled and not self._manager.cluster_is_current:
            return 1.0
        namespace = key.partition("/")[0]
        pods = [
            pod for pod in self._cluster.pods_in(namespace) if pod.workload == key and not pod.terminating
        ]
        if not (self._enabled and any(map(_key_of, pods))):
            self._patched.pop(key, None)
            self._logged.pop(key, None)
            self._members.pop(key, None)
            return None
        unsettled_for = self._seconds_until_settled(key, {pod.uid for pod in pods})
        # Until the watch shows our last writes, the same costs would be written again.
        if any((pod.uid, pod.version) in self._patched.get(key, ()) for pod in pods):
            return RESYNC_SECONDS
        changes = cost_changes(pods, self._cluster.nodes)
        if self._cluster.policy.mode == "shadow":
            self._log_only(key, changes)
        elif changes and unsettled_for > 0 and all(pod.deletion_cost for pod, _ in changes):
            return unsettled_for
        else:
            await self._write(key, changes)
        return RESYNC_SECONDS

    def _seconds_until_settled(self, key: str, uids: set[str]) -> float:
        now = self._cluster.clock()
        before, since = self._members.get(key, (uids, now))
        since = since if before <= uids else now
        self._members[key] = uids, since
        return since + SETTLE_SECONDS - now

    def _log_only(self, key: str, changes: Sequence[tuple[Pod, int]]) -> None:
        logged, self._logged[key] = self._logged.get(key, set()), {(pod.uid, cost) for pod, cost in changes}
        if news := [f"{pod.key} to {cost}" for pod, cost in changes if (pod.uid, cost) not in logged]:
            more = f", and of {len(news) - 3} more" if len(news) > 3 else ""
            log.info("shadow: would set the deletion cost of %s%s", ", ".join(news[:3]), more)

    async def _write(self, key: str, changes: Sequence[tuple[Pod, int]]) -> None:
        patched = self._patched[key] = set()
        refusal = None
        for pod, cost in changes:
            if not (self._enabled and self._cluster.policy.mode == "enforce" and self._manager.lease.held):
                return
            # The version makes the patch fail if a user has set a cost since Berth last saw the pod.
            annotations = dict.fromkeys((DELETION_COST, BERTH_DELETION_COST), str(cost))
            patch = {"metadata": {"resourceVersion": str(pod.version), "annotations": annotations}}
            try:
                await api.merge_patch(self._manager.connection, api.PODS, pod.namespace, pod.name, patch)
                log.debug("set the deletion cost of %s to %d", pod.key, cost)
            except ApiError as error:
                if error.status in (400, 403, 422):
                    refusal = error  # A webhook may refuse only this pod.
                    continue
                # The pod has changed or gone, and that event will queue its ReplicaSet again.
                if error.status not in (404, 409):
                    raise
            patched.add((pod.uid, pod.version))
        if refusal:
            raise refusal
