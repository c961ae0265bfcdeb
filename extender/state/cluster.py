"""The cluster: applies events to the ledger and to everything kept beside it."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from extender.config.policy import Policy
from extender.model.daemonset import DaemonSet
from extender.model.deviceclass import DeviceClass
from extender.model.events import AnyRecord, Change, Deleted, Event, Kind, ListBegan, ListEnded, Seen
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.apps import Apps, account_of, app_key, seniority
from extender.state.claims import Claims
from extender.state.columns import NodeColumns
from extender.state.freshness import Freshness
from extender.state.queues import Account, Tree, Usage
from extender.state.reported import ReportedRoom
from extender.state.reservations import Reservations
from extender.state.store import Store
from extender.state.workloads import Workloads
from extender_core.ledger import Ledger

# Longer than kube-scheduler's ten-minute wait for volumes.
CLAIM_SECONDS = 11 * 60
# Longer than kube-scheduler's ten-second back-off.
PROMISE_SECONDS = 12

_LIST, _UPDATE_AVAILABLE = Change.LIST, Change.UPDATE_AVAILABLE


class Cluster:
    def __init__(self, policy: Policy, clock: Callable[[], float] = time.monotonic) -> None:
        self.policy = policy
        self.clock = clock
        self.synced = False  # every kind has been listed, and the reservations worked out
        self.generation = 0  # grows with every change
        self.memo: dict[Hashable, Any] = {}  # emptied when the policy or the DeviceClasses change
        self.on_placed_or_gone: Callable[[str], None] = lambda uid: None

        self._nodes: Store[Node] = Store()
        self._pods: Store[Pod] = Store()
        self._daemon_sets: Store[DaemonSet] = Store()
        self._device_classes: Store[DeviceClass] = Store()
        self.stores: dict[Kind, Store[Any]] = {
            Kind.NODE: self._nodes,
            Kind.POD: self._pods,
            Kind.DAEMON_SET: self._daemon_sets,
            Kind.DEVICE_CLASS: self._device_classes,
        }
        self.nodes = self._nodes.items  # by name
        self.pods = self._pods.items  # by UID; no finished ones
        self.daemon_sets = self._daemon_sets.items  # by namespace/name
        self.anti_affine: dict[str, Pod] = {}  # the bound pods with required anti-affinity
        self.device_resources: frozenset[str] = frozenset()
        self._pods_by_name: dict[str, dict[str, Pod]] = {}
        self._gone_unnoticed: list[Deleted] = []

        self.ledger = Ledger()
        self.columns = NodeColumns(self.ledger, self.nodes)
        self.reported = ReportedRoom(self.ledger)
        self.reservations = Reservations(
            self.ledger, self.nodes, policy, clock, lambda resource: resource in self.device_resources
        )
        self.queues = Tree(policy.queues)
        self.usage = Usage(self.queues)  # by bound and nominated pods
        self.apps = Apps(self.usage)
        self.workloads = Workloads()
        self.claims = Claims(Usage(self.queues), self.workloads, clock, CLAIM_SECONDS)
        self.promises = Claims(Usage(self.queues), Workloads(), clock, PROMISE_SECONDS)
        self.freshness = Freshness(clock)

    def pod_named(self, namespace: str, name: str) -> Pod | None:
        return self._pods_by_name.get(namespace, {}).get(name)

    def pods_in(self, namespace: str) -> Iterable[Pod]:
        return self._pods_by_name.get(namespace, {}).values()

    def is_placed_or_gone(self, uid: str) -> bool:
        pod = self.pods.get(uid)
        return self._pods.was_deleted(uid) if pod is None else pod.node is not None

    def account_for(self, pod: Pod) -> Account:
        """Where a pod would be charged, even if the watch has not shown it or its application yet."""
        key = app_key(pod)
        app = self.apps.items.get(key)
        if app is not None and (pod.uid in app.tasks or account_of(pod) == app.account):
            return app.account
        founder = app.founder if app else self.claims.founder_of(key) or pod
        return account_of(min(founder, pod, key=seniority))

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.memo.clear()
        self.queues = Tree(policy.queues)
        for usage in (self.usage, self.claims.usage, self.promises.usage):
            usage.set_tree(self.queues)
        self.reservations.set_policy(policy, self.daemon_sets.values())
        self.generation += 1

    def apply(self, event: Event) -> None:
        """Work that touches many nodes is put off: follow with `settle`, or with `step` until it is done."""
        self.generation += 1
        if isinstance(event, Seen):
            self._see(event.change, event.record)
        elif isinstance(event, Deleted):
            self._delete(event)
        elif isinstance(event, ListBegan):
            self.stores[event.kind].begin_list()
        elif isinstance(event, ListEnded):
            self._end_list(event)
        elif event.kind is Kind.POD:
            self.freshness.advance(event.version)

    def step(self) -> bool:
        """Do one small piece of the work that was put off or has come due. False if there is none."""
        loaded = self.synced or all(store.listed for store in self.stores.values())
        if self._gone_unnoticed:
            self._delete(self._gone_unnoticed.pop())
        elif not (
            loaded and (self.claims.expire_one() or self.promises.expire_one() or self.reservations.step())
        ):
            self.synced = loaded
            return False
        self.generation += 1
        return True

    def settle(self) -> None:
        while self.step():
            pass

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """As if these pods were gone, for a what-if question. Nothing may be awaited inside."""
        uids = set(uids)
        pods = [self.pods[uid] for uid in uids if uid in self.pods]
        claims = [claim for uid in uids if (claim := self.claims.get(uid))]
        for pod in pods:
            self._swap_pod(pod, None)
        for claim in claims:
            self.claims.post(claim, -1)
        try:
            yield
        finally:
            for claim in claims:
                self.claims.post(claim, 1)
            for pod in pods:
                self._swap_pod(None, pod)

    def _see(self, change: Change, record: AnyRecord) -> None:
        if isinstance(record, Pod):
            if change is not _LIST:
                self.freshness.advance(record.version)
            if _accepts(self._pods, change, record.uid, record):
                self._see_pod(record)
        elif isinstance(record, Node):
            if _accepts(self._nodes, change, record.name, record):
                self._see_node(change, record)
        elif isinstance(record, DaemonSet):
            if _accepts(self._daemon_sets, change, record.key, record):
                self.daemon_sets[record.key] = record
                self.reservations.set_daemon_set(record.key, record)
        elif _accepts(self._device_classes, change, record.name, record):
            self._device_classes.items[record.name] = record
            self._collect_device_resources()

    def _delete(self, event: Deleted) -> None:
        store = self.stores[event.kind]
        if event.kind is Kind.POD:
            self.freshness.advance(event.version)
        if not store.believes_deletion(event):
            return
        store.remember_deletion(event.key, event.uid, event.version)
        if event.kind is Kind.POD:
            self._change_pod(event.key, None)
        elif (held := store.items.pop(event.key, None)) is None:
            return
        elif event.kind is Kind.NODE:
            self.columns.swap(held, None)
            self.reported.report(event.key, None)
            self.reservations.refresh(event.key)
            self.ledger.delete_node(event.key)
        elif event.kind is Kind.DAEMON_SET:
            self.reservations.set_daemon_set(event.key, None)
        else:
            self._collect_device_resources()

    def _end_list(self, event: ListEnded) -> None:
        for record in self.stores[event.kind].end_list():
            key = record.uid if event.kind is Kind.POD else getattr(record, "key", None) or record.name
            self._gone_unnoticed.append(Deleted(event.kind, key, record.uid, None))
        if event.kind is Kind.POD:
            self.freshness.restart_at(event.version)
            # These came and went while the watch was down.
            for pod in (claim.pod for claim in self.claims):
                if pod.uid not in self.pods and pod.version and self.freshness.has_shown(pod):
                    self._gone_unnoticed.append(Deleted(Kind.POD, pod.uid, pod.uid, None))

    def _see_node(self, change: Change, node: Node) -> None:
        old = self.nodes.get(node.name)
        if change is not _UPDATE_AVAILABLE:
            self.nodes[node.name] = node
            # Most updates are heartbeats.
            if old is None or replace(old, version=node.version) != node:
                self.ledger.set_node(node.name, node.capacity, node.allocatable)
                self.columns.swap(old, node)
                self._refresh_reservations(node.name)
        if change is not Change.UPDATE and node.name in self.nodes:
            self.reported.report(node.name, node.reported)

    def _see_pod(self, pod: Pod) -> None:
        if pod.state.finished:
            self._delete(Deleted(Kind.POD, pod.uid, pod.uid, None))
            return
        namesake = self.pod_named(pod.namespace, pod.name)
        if namesake is not None and namesake.uid != pod.uid and pod.name:
            # One name is one pod, so the older of the two has been deleted.
            if (namesake.version or 0) > (pod.version or 0) and self._pods.is_listed(namesake.uid):
                return
            self._delete(Deleted(Kind.POD, namesake.uid, namesake.uid, None))
        self._change_pod(pod.uid, pod)

    def _change_pod(self, uid: str, new: Pod | None) -> None:
        old = self.pods.get(uid)
        if old is not None or new is not None:
            self._swap_pod(old, new)
            if self.reported.by_node and self._pods.listed:
                self.reported.swap(old, new)
        if new is None or (new.node is not None and (old is None or old.node is None)):
            self.claims.end(uid)
            self.promises.end(uid)
            self.on_placed_or_gone(uid)

    def _swap_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            self._remove_pod(old, for_good=new is None)
        if new is not None:
            self._add_pod(new)
        self.apps.swap(old, new)
        if (old is not None and old.daemon_set) or (new is not None and new.daemon_set):
            for node in self.reservations.swap(old, new):
                self._refresh_reservations(node)

    def _add_pod(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        self._pods_by_name.setdefault(pod.namespace, {})[pod.name] = pod
        if pod.node is not None:
            row = self.ledger.charge(pod.uid, pod.node, pod.footprint, pod.daemon_set is not None)
            if pod.constraints.anti_affinity:
                self.anti_affine[pod.uid] = pod
        elif pod.nominated is not None:
            row = self.ledger.nominate(pod.uid, pod.nominated, pod.footprint, pod.priority)
        else:
            return
        self.workloads.count(pod, row, 1)

    def _remove_pod(self, pod: Pod, *, for_good: bool) -> None:
        if for_good:
            del self.pods[pod.uid]
            named = self._pods_by_name.get(pod.namespace, {})
            named.pop(pod.name, None)
            if not named:
                self._pods_by_name.pop(pod.namespace, None)
        if node := pod.node or pod.nominated:
            self.workloads.count(pod, self.ledger.row(node), -1)
            self.ledger.refund(pod.uid)
            self.anti_affine.pop(pod.uid, None)

    def _refresh_reservations(self, node: str) -> None:
        if self.synced:
            self.reservations.refresh(node)
        else:
            self.reservations.refresh_later(node)

    def _collect_device_resources(self) -> None:
        self.device_resources = frozenset().union(
            *(each.resources for each in self._device_classes.items.values())
        )
        self.memo.clear()
        self.reservations.refresh_all_later()


def _accepts(store: Store[Any], change: Change, key: str, record: AnyRecord) -> bool:
    return store.is_news(key, record) if change is _LIST else store.believes(key, record)
