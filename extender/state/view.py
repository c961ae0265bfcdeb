"""The cluster's stores and indexes, and what can be looked up in them."""

import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from msgspec.structs import replace

from extender.config.policy import Policy
from extender.config.profile import Profile, SchedulerConfig
from extender.model.constraints import Spread
from extender.model.daemonset import DaemonSet
from extender.model.events import Kind
from extender.model.kinds import ALWAYS
from extender.model.namespace import Namespace, NamespaceLabels
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.assumed import AssumedPods
from extender.state.daemonsets.reservations import Reservations
from extender.state.devices.charges import DeviceCharges
from extender.state.devices.index import Devices
from extender.state.freshness import Freshness
from extender.state.indexes.columns import NodeColumns
from extender.state.indexes.demand import Demand
from extender.state.indexes.foreign import ForeignBindings
from extender.state.indexes.images import NodeImages
from extender.state.indexes.peers import Peers, Siblings
from extender.state.indexes.placed import PlacedPods
from extender.state.indexes.reported import ReportedRoom
from extender.state.indexes.volumes import Volumes
from extender.state.journal import Journal
from extender.state.placeholders import Placeholder, Placeholders, PodIndex
from extender.state.queues.apps import Apps, account_of, app_key, seniority
from extender.state.queues.gang_objects import GangObjects
from extender.state.queues.tree import Account, Tree, Usage
from extender.state.queues.waiting import WaitingPods
from extender.state.store import REMEMBERED_PODS, Store
from extender_core.ledger import Ledger


class ClusterView:
    def __init__(self, policy: Policy, clock: Callable[[], float], kinds: Iterable[Kind]) -> None:
        """`kinds` names the optional kinds to watch. The stores of the others stay empty."""
        self.kinds = tuple(dict.fromkeys((*ALWAYS, *kinds)))
        self.policy = policy
        self.scheduler_config: SchedulerConfig | None = None
        self.clock = clock
        self.unix_time: Callable[[], float] = time.time  # For a snapshot, this is when it was taken.
        self.is_dated = True  # False for a snapshot that does not say when it was taken.
        self.synced = False  # Every kind has been listed, and the reservations are worked out.
        self.generation = 0  # This grows with every event.
        self.memo: dict[Hashable, Any] = {}  # This is emptied when the policy or the DeviceClasses change.
        self.on_placed_or_gone: Callable[[str], None] = lambda uid: None

        self.stores: dict[Kind, Store[Any]] = {kind: Store() for kind in Kind}
        self._pods: Store[Pod] = Store(REMEMBERED_PODS)
        self.stores[Kind.POD] = self._pods
        self.nodes: dict[str, Node] = self.stores[Kind.NODE].items  # by name
        self.pods = self._pods.items  # by UID, without the finished ones
        self.daemon_sets: dict[str, DaemonSet] = self.stores[Kind.DAEMON_SET].items  # by namespace/name
        self.namespaces: NamespaceLabels = {}
        self._pods_by_name: dict[str, dict[str, Pod]] = {}
        self._journal = journal = Journal()

        self.ledger = Ledger()
        self.columns = NodeColumns(self.ledger, self.nodes)
        self.images = NodeImages()
        self.placed = PlacedPods()
        self.volumes = Volumes(self.stores)
        self.devices = Devices(self.stores, self.ledger, journal)
        self.device_charges = DeviceCharges(self.devices, self.pods)
        self.peers = Peers(self.stores)
        self.reported = ReportedRoom(self.ledger, journal)
        self.reservations = Reservations(
            self.ledger,
            self.nodes,
            policy,
            journal,
            clock,
            lambda name: name in self.devices.class_of,
            self.ignored_resources,
        )
        self.queues = Tree(policy.queues)
        self.apps = Apps(Usage(self.queues))
        self.workloads = Siblings()
        self.assumed = AssumedPods(Usage(self.queues), self.workloads, self.placed, journal, clock)
        self.assumed.on_expected = self.devices.expect
        self.demand = Demand(policy.score.scarce, journal)
        self.foreign = ForeignBindings(self.ledger, clock)
        self._pod_indexes: list[PodIndex] = [self.workloads, self.placed, self.volumes]
        self.placeholders = Placeholders(self.ledger, self._pod_indexes, Usage(self.queues), journal, clock)
        self.placeholders.on_posted = self.devices.keep
        self.placeholders.with_device_charges = self.device_charges.stamped
        self.waiting = WaitingPods(
            self.pods,
            self.assumed,
            self.placeholders.woken,
            self.foreign.callers,
            self.account_for,
            journal,
            lambda: self.unix_time(),
            GangObjects(self.stores, self.need_kinds),
        )
        self.waiting.configure(self.queues, policy)
        self.apps.on_moved = self.assumed.on_changed = self.placeholders.on_woken = self.waiting.refresh
        self.freshness = Freshness(clock, self.nodes)
        self.devices.on_resources_changed = self.memo.clear
        self.stores[Kind.NAMESPACE].observers.append(self._swap_namespace)

    @property
    def usage(self) -> Usage:
        return self.apps.usage

    def profile_of(self, pod: Pod) -> Profile | None:
        return self.scheduler_config.profiles.get(pod.scheduler) if self.scheduler_config else None

    def hard_spread_of(self, pod: Pod) -> tuple[Spread, ...]:
        """The pod's DoNotSchedule constraints or, if it has no constraint of any sort, its profile's."""
        own, profile = pod.constraints, self.profile_of(pod)
        if own.spread or own.soft_spread or not (profile and profile.hard_default_spread):
            return own.spread
        selector = self.peers.expected_selector_for(pod)
        defaults = profile.hard_default_spread if selector else ()
        return tuple(replace(each, label_selector=selector, match_label_keys=None) for each in defaults)

    def need_kinds(self, *kinds: Kind) -> None:
        """Whatever feeds the cluster lists these optional kinds too from now on."""
        self.kinds += tuple(kind for kind in dict.fromkeys(kinds) if kind not in self.kinds)

    def ignored_resources(self, pod: Pod) -> tuple[str, ...]:
        """The names and domains that go unchecked: those of the policy, and of the pod's scheduler."""
        profile = self.profile_of(pod)
        return self.policy.ignored_resources + (profile.ignored_resources if profile else ())

    def may_come_from_devices(self, resource: str) -> bool:
        """Whether a DeviceClass may serve an extended resource on a node that doesn't list it."""
        slices = self.stores[Kind.RESOURCE_SLICE]
        return resource in self.devices.class_of and (bool(slices.items) or not slices.available)

    def pod_named(self, namespace: str, name: str) -> Pod | None:
        by_name = self._pods_by_name.get(namespace)
        return by_name.get(name) if by_name else None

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
        founder = app.founder if app else self.assumed.founder_of(key) or pod
        return account_of(min(founder, pod, key=seniority))

    def placeholders_open_to(self, pod: Pod) -> list[Placeholder]:
        """The pod's own placeholder, or those of its gang that it may take one of."""
        if not self.placeholders.by_gang or (mark := self.waiting.mark_of(pod)) is None:
            return self.placeholders.open_to(pod, None, None)
        return self.placeholders.open_to(pod, self.waiting.gang_key_of(pod), mark.task_group)

    def _swap_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if old is not None:
            self.namespaces.pop(old.key, None)
        if new is not None:
            self.namespaces[new.key] = new.labels
        if (old and old.labels) != (new and new.labels):
            self.placed.forget_queries()
