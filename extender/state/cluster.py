"""The cluster: it applies the events of a watch or a snapshot to its objects."""

import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from msgspec.structs import replace

from extender.config.policy import Policy
from extender.model.claims import NO_VOLUMES
from extender.model.controllers import ReplicaSet
from extender.model.daemonset import DaemonSet
from extender.model.events import Deleted, Event, Kind, ListBegan, ListEnded, Seen
from extender.model.kinds import AnyRecord
from extender.model.namespace import NamespaceLabels
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.sharing import forget_unused
from extender.state.assumed import AssumedPod
from extender.state.objects import ClusterObjects
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender.state.queues.tree import Tree

_LONGEST_KEPT = 600  # in seconds; `berth control` never writes a later time.
# A what-if keeps coming back to every workload, while a scheduler sees a few at a time.
_MOST_CLASSES, _MOST_CLASSES_IN_A_FORK = 256, 8192


class _Classes:
    def __init__(self, basis: object) -> None:
        self.basis = basis
        self.items: dict[Hashable, tuple[Pod, dict[Hashable, Any]]] = {}
        # The rules and then the scores ask about the same pod.
        self.latest: tuple[Pod | None, dict[Hashable, Any]] = None, {}


class Cluster(ClusterObjects):
    def __init__(
        self, policy: Policy, clock: Callable[[], float] = time.monotonic, kinds: Iterable[Kind] = ()
    ) -> None:
        super().__init__(policy, clock, kinds)
        self.on_synced: Callable[[], None] = lambda: None
        self.on_move: Callable[[Pod], None] = lambda pod: None  # The pod's `move` has changed.
        # If so, it holds no ReplicaSet's template, and none of the ten that a Deployment keeps as history.
        self.only_schedules = False
        self._gone_unnoticed: list[Deleted] = []
        self._server_version: int | None = None

    @property
    def server_version(self) -> int | None:
        """The minor version, once the API server or a snapshot has said it."""
        return self._server_version

    @server_version.setter
    def server_version(self, version: int | None) -> None:
        if version != self._server_version:
            self._server_version = version
            self.devices.set_version(self.minor_version)
            self._charge_again(list(self.pods.values()))
            for pod in [each for each in self.pods.values() if each.older_footprint is not None]:
                self._change_pod(pod.uid, self._as_its_version_counts(pod))

    @property
    def minor_version(self) -> int:
        """The 34 of Kubernetes 1.34. Where it is unknown, this is the newest that Berth is tested with."""
        return self.server_version or 34

    @property
    def is_forked(self) -> bool:
        return self._journal.forked

    def memo_for(self, pod: Pod) -> dict[Hashable, Any]:
        """What has been worked out for the pod's equivalence class. It outlasts changes to pods and nodes.

        An entry may depend only on `basis` and `key` below, and on what empties `memo`. It may point at
        columns and at the counts of `placed.matching`, which stay current, but must not copy from them.
        """
        basis = (
            self.policy,
            self.scheduler_config,
            self._server_version,
            self.ledger.layout,
            self.columns.revision,
            self.placed.revision,
            self.peers.revision,
            not self.foreign.callers,
        )
        kept: _Classes | None = self.memo.get(Cluster)
        if kept is None or kept.basis != basis:
            kept = self.memo[Cluster] = _Classes(basis)
        elif kept.latest[0] is pod:
            return kept.latest[1]
        # The pods of one workload share these objects, and the stored pod keeps them alive.
        key = (
            id(pod.labels),
            id(pod.constraints),
            id(pod.footprint),
            id(pod.containers.images),
            id(pod.owner),
            pod.namespace,
            pod.extras.scheduler,
            pod.node,
            pod.volumes is NO_VOLUMES,
            pod.extras.admission is None,
            pod.membership.split is None,
            not pod.resource_claims,
        )
        if (known := kept.items.get(key)) is None:
            if len(kept.items) >= (_MOST_CLASSES_IN_A_FORK if self._journal.forked else _MOST_CLASSES):
                kept.items.clear()
            known = kept.items[key] = pod, {}
        kept.latest = pod, known[1]
        return known[1]

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.memo.clear()
        self.queues = Tree(policy.queues)
        self.usage.set_tree(self.queues)
        self.assumed.usage.set_tree(self.queues)
        self.placeholders.usage.set_tree(self.queues)
        self.waiting.configure(self.queues, policy)
        self.demand.set_resources(policy.score.scarce, self.pods.values())
        self.reservations.set_policy(policy, self.daemon_sets.values())
        self.generation += 1

    def set_namespaces(self, namespaces: NamespaceLabels) -> None:
        if namespaces != self.namespaces:
            self.namespaces = namespaces
            self.placed.forget_queries()

    def apply(self, event: Event) -> None:
        """Work that touches many nodes is put off. Follow with `settle`, or with `step` until it is done."""
        self.generation += 1
        if isinstance(event, Seen):
            self._see(event.kind, event.record, event.listed)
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
        loaded = self.synced or all(self.stores[kind].listed for kind in self.kinds)
        if self._gone_unnoticed:
            self._delete(self._gone_unnoticed.pop())
        elif not (loaded and (self._expire() or self.reservations.step())):
            if loaded and not self.synced:
                self.on_synced()
            self.synced = loaded
            return False
        self.generation += 1
        return True

    def settle(self) -> None:
        while self.step():
            pass

    def resolve_doubt(self, asked: AssumedPod, node: str | None) -> None:
        self.generation += 1
        self.assumed.resolve_doubt(asked, node, self.ledger)

    def _expire(self) -> bool:
        return (
            self.assumed.expire()
            or self.foreign.expire()
            or self.placeholders.expire()
            or self.waiting.expire()
        )

    def _see(self, kind: Kind, record: AnyRecord, listed: bool) -> None:
        if isinstance(record, Pod):
            key = record.uid
            self.freshness.advance(None if listed else record.version)
        else:
            key = record.name if isinstance(record, Node) else record.key
        store = self.stores[kind]
        if (
            self.only_schedules
            and isinstance(record, ReplicaSet)
            and record.is_idle
            and key not in store.items
        ):
            return
        if not (store.is_news(key, record) if listed else store.believes(key, record)):
            return
        if isinstance(record, Pod):
            self._see_pod(record)
        elif isinstance(record, Node):
            self.put_node(record)
        elif isinstance(record, DaemonSet):
            self.put_daemon_set(record)
        elif self.only_schedules and isinstance(record, ReplicaSet):
            # This is no deletion, since a rollback may bring an idle one back.
            self.put_object(kind, key, None if record.is_idle else record.for_scheduling())
        else:
            self.put_object(kind, key, record)

    def _see_pod(self, pod: Pod) -> None:
        if pod.state.finished:
            self._delete(Deleted(Kind.POD, pod.uid, pod.uid, None))
            return
        namesake = self.pod_named(pod.namespace, pod.name)
        if namesake is not None and namesake.uid != pod.uid and pod.name:
            # Two pods can't have one name, so the older of the two has been deleted.
            if (namesake.version or 0) > (pod.version or 0) and self._pods.is_listed(namesake.uid):
                return
            self._delete(Deleted(Kind.POD, namesake.uid, namesake.uid, None))
        pod = self._as_its_version_counts(pod)
        just_bound = self.synced and not self.is_placed_or_gone(pod.uid)
        known = self.pods.get(pod.uid)
        self._change_pod(pod.uid, pod)
        if pod.move != (known and known.move):
            self.on_move(pod)
        if pod.kept_room != (known and known.kept_room):
            self._keep_room(pod)
        if just_bound and pod.node:
            self.foreign.note_binding(pod.scheduler, pod.node)

    def _keep_room(self, pod: Pod) -> None:
        if pod.uid in self.placeholders.reclaimed:
            self.placeholders.drop(pod.uid)
        # Only a pod that waits in a queue or a gang has an entry, and one that is on its way needs no room.
        entry = self.waiting.entries.get(pod.uid)
        is_waiting = (entry and entry.pod_class) or pod.uid in self.placeholders.woken
        if (
            pod.kept_room
            and is_waiting
            and 0 < (left := pod.kept_room.until - self.unix_time()) < _LONGEST_KEPT
        ):
            account = None if self.waiting.is_admitted(pod) else self.account_for(pod)
            cause, deadline = PlaceholderCause.RECLAIM, self.clock() + left
            self.placeholders.add(Placeholder(pod, pod.kept_room.node, cause, deadline, account))

    def _as_its_version_counts(self, pod: Pod) -> Pod:
        if pod.older_footprint is None or (self._server_version or 37) >= 37:
            return pod
        return replace(pod, footprint=pod.older_footprint).with_extras(older_footprint=None)

    def _delete(self, event: Deleted) -> None:
        store = self.stores[event.kind]
        if event.kind is Kind.POD:
            self.freshness.advance(event.version)
        if not store.believes_deletion(event):
            return
        store.remember_deletion(event.key, event.uid, event.version)
        if event.kind is Kind.POD:
            self.remove_pod(event.key)
        elif event.kind is Kind.NODE:
            self.remove_node(event.key)
        elif event.kind is Kind.DAEMON_SET:
            self.remove_daemon_set(event.key)
        else:
            self.put_object(event.kind, event.key, None)
        forget_unused()

    def _end_list(self, event: ListEnded) -> None:
        self.stores[event.kind].available = event.available
        if event.kind is Kind.RESOURCE_SLICE:
            self.memo.clear()
        for key, record in self.stores[event.kind].end_list().items():
            self._gone_unnoticed.append(Deleted(event.kind, key, record.uid, None))
        if event.kind is Kind.POD:
            self.freshness.restart_at(event.version)
            # These pods came and went while the watch was down.
            for pod in (assumed.pod for assumed in self.assumed):
                if pod.uid not in self.pods and pod.version and self.freshness.has_shown(pod):
                    self._gone_unnoticed.append(Deleted(Kind.POD, pod.uid, pod.uid, None))
