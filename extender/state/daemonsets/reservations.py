"""Room that each node keeps for DaemonSets' pods that are still to come."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.policy import Policy
from extender.model import room_taint
from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import is_ignored
from extender.state.daemonsets.daemons import Daemons, largest, node_of, revision_of
from extender.state.daemonsets.injected import InjectedSize
from extender.state.daemonsets.lapses import Wait, WaitCause, continued
from extender.state.journal import Journal
from extender_core.counts import file_under
from extender_core.footprint import Footprint
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Reason

RULE = "daemonset"
STARTUP_TAINTS = (
    "node.kubernetes.io/*",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "karpenter.sh/unregistered",
    "*/agent-not-ready",  # Cilium and many CSI drivers use this name.
    room_taint.KEY,
)
_NO_DAEMONS = Daemons()


class Reservation(NamedTuple):
    size: Footprint  # of the pod to come
    replaces: tuple[Footprint, ...] = ()  # of the pods that will make way for it
    nominee: str | None = None  # This is the pod's UID, if kube-scheduler has nominated it to the node.

    def held(self) -> dict[str, int]:
        """What must stay free meanwhile, by ledger column."""
        held = self.size.by_column()
        for old in self.replaces:
            for name, amount in old.by_column().items():
                if name in held:
                    held[name] = max(0, held[name] - amount)
        return held


class _Needs(NamedTuple):
    """The DaemonSets that should run on one node and have no current pod there, and what each is owed."""

    daemon_sets: frozenset[str] = frozenset()
    reservations: Mapping[str, Reservation] = {}
    waits: Mapping[str, Wait] = {}
    lapsed: frozenset[str] = frozenset()


_NO_NEEDS = _Needs()


class Reservations:
    def __init__(
        self,
        ledger: Ledger,
        nodes: Mapping[str, Node],
        policy: Policy,
        journal: Journal,
        clock: Callable[[], float],
        served_by_devices: Callable[[str], bool],
        ignored_resources: Callable[[Pod], tuple[str, ...]],
    ) -> None:
        self.by_node: dict[str, Mapping[str, Reservation]] = {}  # then by DaemonSet
        self.daemons: dict[str, Daemons] = {}  # by DaemonSet, even one that is not known
        self.covered: dict[str, DaemonSet] = {}  # Room is kept for these.
        self.room_reasons: dict[int, Reason] = {}  # by the number in the GUARDED plane
        self.port_reasons: dict[str, Reason] = {}  # by holder in the ledger's reserved ports
        self.on_reserved: Callable[[str], None] = lambda uid: None  # Room is now kept for this waiting pod.
        self._ledger = ledger
        self._nodes = nodes
        self._policy = policy
        self._journal = journal
        self._clock = clock
        self._served_by_devices = served_by_devices
        self._ignored_resources = ignored_resources
        self._needs: dict[str, _Needs] = {}  # by node
        self._needed_on: dict[str, tuple[int, set[str]]] = {}  # by DaemonSet: its number, and the nodes
        self._lapsed_on: dict[str, dict[str, str]] = {}  # the nodes, by DaemonSet
        # For each DaemonSet, this is when one of its pods was last created, bound or deleted.
        self._progress_at: dict[str, float] = {}
        self._injected: dict[str, InjectedSize] = {}  # by DaemonSet
        self._numbers = count(1)
        self._outdated: OrderedDict[str, None] = OrderedDict()  # the nodes that are still to be refreshed
        self._batch: dict[str, None] | None = None  # the nodes to refresh when the batch ends
        self._next_lapse = math.inf  # No reservation lapses earlier than this.

    def stop_clock(self) -> None:
        """No reservation lapses from now on, as none does for a command, which has seen no history."""
        now = self._clock()
        self._clock = lambda: now

    def daemons_of(self, key: str) -> Daemons:
        return self.daemons.get(key, _NO_DAEMONS)

    def set_policy(self, policy: Policy, daemon_sets: Iterable[DaemonSet]) -> None:
        self._policy = policy
        self.covered = {each.key: each for each in daemon_sets if self._covers(each)}
        self.refresh_later(self._nodes)

    def set_daemon_set(self, key: str, daemon_set: DaemonSet | None) -> Iterable[str]:
        """Returns the nodes to refresh."""
        old = self.covered.pop(key, None)
        if daemon_set is None or not self._covers(daemon_set):
            return self._nodes if old else ()
        self.covered[key] = daemon_set
        same = old and replace(old, version=daemon_set.version, unscheduled=daemon_set.unscheduled)
        return () if same == daemon_set else self._nodes

    def swap_pod(self, old: Pod | None, new: Pod | None) -> tuple[set[str], set[str]]:
        """Follow a change to a DaemonSet's pod. Returns the pod's nodes, and the other nodes to refresh."""
        own: set[str] = set()
        others: set[str] = set()
        # The new version is counted first. Otherwise an update to the only pod of some size would seem to
        # change the DaemonSet's size, and every node that waits for it would be refreshed.
        for pod, sign in ((new, 1), (old, -1)):
            if pod is None or pod.daemon_set is None or (node := node_of(pod)) is None:
                continue
            key, daemon_set = pod.daemon_set, self.covered.get(pod.daemon_set)
            daemons = self.daemons.get(key) or self.daemons.setdefault(key, Daemons())
            own.add(node)
            if not daemons.file(pod, node, sign):
                continue
            was_running = daemon_set and daemons.is_running(daemon_set)
            was_added = daemon_set and daemons.added_selector(daemon_set)
            if daemons.count(pod, sign) and daemon_set:
                others.update(self._needed_on[key][1] if key in self._needed_on else ())
                if was_running != daemons.is_running(daemon_set):
                    others.update(daemons.on_node)
            if daemon_set and was_added != daemons.added_selector(daemon_set):
                others.update(self._nodes)
            if not daemons.on_node:
                del self.daemons[key]
        return own, others

    def note_progress(self, old: Pod | None, new: Pod | None) -> list[str]:
        """Call this once a DaemonSet's pod has changed. Returns the nodes whose reservations come back."""
        pod = new or old
        if pod is None or pod.daemon_set not in self.covered:
            return []
        if old and new and (old.node, old.terminating) == (new.node, new.terminating):
            return []
        self._journal.put(self._progress_at, pod.daemon_set, self._clock())
        return list(self._lapsed_on.get(pod.daemon_set, ()))

    def learn_size(self, key: str) -> None:
        """Remember what admission added to its pods. Call this before a DaemonSet changes or loses one."""
        daemon_set, daemons = self.covered.get(key), self.daemons_of(key)
        if daemon_set is None:
            return
        if daemons.is_running(daemon_set):
            size = InjectedSize(daemon_set.uid, daemon_set.template.footprint, daemons.next_size(daemon_set))
            if size != self._injected.get(key):
                self._journal.put(self._injected, key, size)
        else:
            self._journal.put(self._injected, key, self._last_injected(daemon_set))

    def would_learn_from(self, pod: Pod) -> bool:
        """Whether admission added more to the pod than is known, while the watch has shown no sibling."""
        daemon_set = self.covered.get(pod.daemon_set or "")
        if daemon_set is None or revision_of(pod) != (daemon_set.uid, daemon_set.generation):
            return False
        if self.daemons_of(daemon_set.key).is_running(daemon_set):
            return False
        known = self.next_size(daemon_set)
        return largest([known, pod.footprint]) != largest([known])

    def learn_from(self, pod: Pod) -> None:
        """The pod must be one that the API server has. The watch overrules it."""
        if self.would_learn_from(pod):
            each = self.covered[pod.daemon_set or ""]
            size = largest([self.next_size(each), pod.footprint])
            self._journal.put(self._injected, each.key, InjectedSize(each.uid, each.template.footprint, size))
            self.refresh_later(self._nodes)

    def forget(self, key: str) -> None:
        self._journal.put(self._injected, key, None)
        self._journal.put(self._progress_at, key, None)

    def next_size(self, daemon_set: DaemonSet) -> Footprint:
        """How large the DaemonSet's next pod will be, once admission has added to it."""
        daemons = self.daemons_of(daemon_set.key)
        injected = None if daemons.is_running(daemon_set) else self._last_injected(daemon_set)
        return (
            injected.applied_to(daemon_set.template.footprint) if injected else daemons.next_size(daemon_set)
        )

    def kept_after(self, pod: Pod) -> Footprint | None:
        """What is sure to be reserved once a bound pod has gone. It is at least the pod's size, or None."""
        daemon_set, node = self.covered.get(pod.daemon_set or ""), self._nodes.get(pod.node or "")
        if daemon_set is None or node is None or pod.terminating:
            return None
        daemons, size = self.daemons[daemon_set.key], self.next_size(daemon_set)
        is_sure = (
            revision_of(pod) == (daemon_set.uid, daemon_set.generation)
            and len(daemons.on_node[node.name]) == 1
            and daemons.has_twin(pod)
            and daemons.may_run_on(daemon_set, node)
            and not daemon_set.forbidding(node)
            and self._could_fit(daemon_set, size, node)
        )
        return size if is_sure else None

    def why_idle(self, node: str, key: str) -> WaitCause | None:
        """Why room that is kept on a node, or was until it lapsed, has not been taken by the DaemonSet."""
        needs = self._needs.get(node, _NO_NEEDS)
        if key in needs.waits and (key in needs.lapsed or any(needs.reservations[key].held().values())):
            return needs.waits[key].cause
        return None

    def _last_injected(self, daemon_set: DaemonSet) -> InjectedSize | None:
        known = self._injected.get(daemon_set.key)
        if known is not None and known.uid == daemon_set.uid:
            return known
        size = self.daemons_of(daemon_set.key).outdated_size(daemon_set)
        return size and InjectedSize(daemon_set.uid, None, size)

    def refresh_later(self, names: Iterable[str]) -> None:
        if self._journal.forked:
            for name in names:
                self.refresh(name)
        else:
            self._outdated.update(dict.fromkeys(names))

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Refreshes each node only once, at the end of the block.

        Only DaemonSets' pods may be judged inside it, since no reservation binds them.
        """
        outer, self._batch = self._batch, {}
        try:
            yield
        finally:
            names, self._batch = self._batch, outer
            for name in names:
                self.refresh(name)

    def step(self) -> bool:
        """Do one piece of the work that was put off or has come due. False if there is none."""
        if self._outdated:
            self.refresh(self._outdated.popitem(last=False)[0])
            return True
        if (now := self._clock()) < self._next_lapse:
            return False
        lapses = [
            (wait.due(self._progress_at.get(key, -math.inf)), name)
            for name, needs in self._needs.items()
            for key, wait in needs.waits.items()
            if key not in needs.lapsed
        ]
        self._next_lapse = min((due for due, _ in lapses if due > now), default=math.inf)
        self.refresh_later(name for due, name in lapses if due <= now)
        return bool(self._outdated)

    def refresh(self, name: str) -> None:
        if self._batch is not None:
            self._batch[name] = None
            return
        node, old, now = self._nodes.get(name), self._needs.get(name, _NO_NEEDS), self._clock()
        if node is None:
            return
        needed, reservations, waits, lapsed = set(), {}, {}, set()
        for key, daemon_set in self.covered.items():
            if (reservation := self._wanted(daemon_set, node)) is None:
                continue
            needed.add(key)
            if not self._could_fit(daemon_set, reservation.size, node):
                continue
            reservations[key] = reservation
            if daemon_set.forbidding(node):
                continue  # The wait begins when the node's start-up taints are lifted.
            revision = daemon_set.uid, daemon_set.generation
            progress_at = self._progress_at.get(key, -math.inf)
            wait = Wait(revision, self._cause(daemon_set, name, reservation), now)
            wait = waits[key] = continued(old.waits.get(key), wait, progress_at, has_lapsed=key in old.lapsed)
            if now < (due := wait.due(progress_at)):
                self._next_lapse = min(self._next_lapse, due)
                continue
            lapsed.add(key)
            del reservations[key]
            if reservation.replaces:
                # The growth is given up. The room that the old pod has now is still kept for the next one.
                reservations[key] = Reservation(largest(reservation.replaces), reservation.replaces)
        self._set(
            name, _Needs(frozenset(needed), dict(sorted(reservations.items())), waits, frozenset(lapsed))
        )
        for key in reservations:
            for pod in self.daemons_of(key).on_node.get(name, ()):
                if pod.node is None:
                    self.on_reserved(pod.uid)

    def _cause(self, daemon_set: DaemonSet, node: str, reservation: Reservation) -> WaitCause:
        daemons, ledger = self.daemons_of(daemon_set.key), self._ledger
        pods = daemons.on_node.get(node, ())
        if all(pod.node or pod.terminating or not daemons.is_current(pod, daemon_set) for pod in pods):
            return WaitCause.UNREPLACED if pods else WaitCause.UNCREATED
        free, own = ledger.available(node), {pod.uid for pod in pods}
        lacks_room = any(
            amount > free.get(name, amount) for name, amount in reservation.size.requests.items()
        )
        lacks_port = any(
            holder not in own and any(map(port.clashes, reservation.size.ports))
            for holder, port in (ledger.ports.held(ledger.row(node)) if reservation.size.ports else ())
        )
        return WaitCause.STARVED if lacks_room or lacks_port else WaitCause.UNBOUND

    def clear(self, name: str) -> None:
        """Call this before the node is deleted."""
        self._set(name, _NO_NEEDS)

    def _wanted(self, daemon_set: DaemonSet, node: Node) -> Reservation | None:
        daemons = self.daemons_of(daemon_set.key)
        waiting, leaving, nominee = [], [], None
        for pod in daemons.on_node.get(node.name, ()):
            current = not pod.terminating and daemons.is_current(pod, daemon_set)
            if current and pod.node:
                return None
            if current and not pod.constraints.selects(node.name, node.labels):
                return None  # Admission has barred this pod from its own node.
            if current:
                waiting.append(pod.footprint)
                nominee = pod.uid if pod.nominated == node.name else nominee
            elif pod.node:
                leaving.append(pod.footprint)
        if not daemons.may_run_on(daemon_set, node):
            return None
        if not all(self._is_startup_taint(taint.key) for taint in daemon_set.forbidding(node)):
            return None
        size = largest(waiting) if waiting else self.next_size(daemon_set)
        return Reservation(size, () if daemon_set.surges else tuple(leaving), nominee)

    def _set(self, name: str, new: _Needs) -> None:
        old = self._needs.get(name, _NO_NEEDS)
        if new == old:
            return
        self._journal.record(self._set, name, old)
        self._needs[name], self.by_node[name] = new, new.reservations
        if not new.daemon_sets:
            del self._needs[name]
        if not new.reservations:
            del self.by_node[name]
        for key in new.daemon_sets - old.daemon_sets:
            if key not in self._needed_on:
                number = next(self._numbers)
                self._needed_on[key] = number, set()
                text = f"node(s) had room reserved for DaemonSet {key}"
                self.room_reasons[number] = Reason(RULE, text, code="room", subject=key)
            self._needed_on[key][1].add(name)
        for key in old.daemon_sets - new.daemon_sets:
            self._needed_on[key][1].remove(name)
            if not self._needed_on[key][1]:
                del self.room_reasons[self._needed_on.pop(key)[0]]
        for key in new.lapsed ^ old.lapsed:
            file_under(self._lapsed_on, key, name, name if key in new.lapsed else None)
        self._write_to_ledger(name, old.reservations, new.reservations)

    def _write_to_ledger(
        self, name: str, old: Mapping[str, Reservation], new: Mapping[str, Reservation]
    ) -> None:
        ports = self._ledger.reserved_ports
        for key, reservation in old.items():
            self._ledger.reserved_for.pop(reservation.nominee or "", None)
            ports.delete(f"{key} {name}")
            self.port_reasons.pop(f"{key} {name}", None)
        reserved: dict[str, int] = {}
        most: dict[str, int] = {}
        guarded: dict[str, int] = {}
        for key, reservation in new.items():
            # A resource is guarded even if none of it is reserved, because kube-scheduler may see the
            # old pod go before Berth does.
            for column, amount in reservation.held().items():
                reserved[column] = reserved.get(column, 0) + amount
                if amount > most.get(column, -1):
                    most[column], guarded[column] = amount, self._needed_on[key][0]
            if reservation.nominee:
                self._ledger.reserved_for[reservation.nominee] = reservation.held()
            if reservation.size.ports:
                ports.add(f"{key} {name}", self._ledger.row(name), reservation.size.ports)
                text = f"node(s) had a host port reserved for DaemonSet {key}"
                self.port_reasons[f"{key} {name}"] = Reason(RULE, text, code="port", subject=key)
        self._ledger.write(Plane.RESERVED, name, reserved)
        self._ledger.write(Plane.GUARDED, name, guarded)

    def _covers(self, daemon_set: DaemonSet) -> bool:
        policy = self._policy.daemon_sets
        return policy.reserve and not daemon_set.terminating and policy.covers(daemon_set.key)

    def _is_startup_taint(self, key: str) -> bool:
        return any(
            fnmatchcase(key, each) for each in STARTUP_TAINTS + self._policy.daemon_sets.startup_taints
        )

    def _could_fit(self, daemon_set: DaemonSet, size: Footprint, node: Node) -> bool:
        return all(
            amount <= node.allocatable.get(name, 0)
            or is_ignored(name, self._ignored_resources(daemon_set.template))
            or (self._served_by_devices(name) and not node.allocatable.get(name))
            for name, amount in size.requests.items()
        )
