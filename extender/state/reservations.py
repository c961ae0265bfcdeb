"""Room that each node keeps for DaemonSets' pods that are still to come."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.policy import Policy
from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import is_ignored
from extender.state.daemons import Daemons, largest, node_of
from extender.state.journal import Journal
from extender_core.footprint import Footprint
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Reason

RULE = "daemonset"
LAPSE_SECONDS = 300
STARTUP_TAINTS = (
    "node.kubernetes.io/*",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "karpenter.sh/unregistered",
    "node.cilium.io/agent-not-ready",
)
_NO_DAEMONS = Daemons()


class Reservation(NamedTuple):
    size: Footprint  # of the pod to come
    replaces: tuple[Footprint, ...] = ()  # of the pods that will make way for it

    def held(self) -> dict[str, int]:
        """What must stay free meanwhile, by ledger column."""
        held = self.size.by_column()
        for old in self.replaces:
            for name, amount in old.by_column().items():
                if name in held:
                    held[name] = max(0, held[name] - amount)
        return held


class _Needs(NamedTuple):
    """What one node knows of the DaemonSets that have no current pod on it."""

    daemon_sets: frozenset[str] = frozenset()
    reservations: Mapping[str, Reservation] = {}
    # Since when each DaemonSet, by UID and generation, has been free to create its pod and has not.
    free_since: Mapping[tuple[str, str, str | None], float] = {}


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
    ) -> None:
        self.by_node: dict[str, Mapping[str, Reservation]] = {}  # then by DaemonSet
        self.daemons: dict[str, Daemons] = {}  # by DaemonSet, even one that is not known
        self.room_reasons: dict[int, Reason] = {}  # by the number in the GUARDED plane
        self.port_reasons: dict[str, Reason] = {}  # by holder in the ledger's reserved ports
        self._ledger = ledger
        self._nodes = nodes
        self._policy = policy
        self._journal = journal
        self._clock = clock
        self._served_by_devices = served_by_devices
        self._covered: dict[str, DaemonSet] = {}
        self._needs: dict[str, _Needs] = {}  # by node
        self._needed_on: dict[str, tuple[int, set[str]]] = {}  # by DaemonSet: its number, and the nodes
        self._numbers = count(1)
        self._outdated: OrderedDict[str, None] = OrderedDict()  # the nodes that are still to be refreshed
        self._next_lapse = math.inf  # No reservation lapses earlier than this.

    def set_policy(self, policy: Policy, daemon_sets: Iterable[DaemonSet]) -> None:
        self._policy = policy
        self._covered = {each.key: each for each in daemon_sets if self._covers(each)}
        self.refresh_later(self._nodes)

    def set_daemon_set(self, key: str, daemon_set: DaemonSet | None) -> Iterable[str]:
        """Returns the nodes to refresh."""
        old = self._covered.pop(key, None)
        if daemon_set is None or not self._covers(daemon_set):
            return self._nodes if old else ()
        self._covered[key] = daemon_set
        return () if old and replace(old, version=daemon_set.version) == daemon_set else self._nodes

    def swap_pod(self, old: Pod | None, new: Pod | None) -> tuple[set[str], set[str]]:
        """Follow a DaemonSet's pod. Returns its own nodes, and the other nodes to refresh."""
        own: set[str] = set()
        others: set[str] = set()
        # The new one goes first, so that a plain update never looks like the loss of a size.
        for pod, sign in ((new, 1), (old, -1)):
            if pod is None or pod.daemon_set is None or (node := node_of(pod)) is None:
                continue
            key, daemon_set = pod.daemon_set, self._covered.get(pod.daemon_set)
            daemons = self.daemons.get(key) or self.daemons.setdefault(key, Daemons())
            was_running = daemon_set and daemons.is_running(daemon_set)
            was_added = daemon_set and daemons.added_selector(daemon_set)
            own.add(node)
            if daemons.count(pod, node, sign) and daemon_set:
                others.update(self._needed_on[key][1] if key in self._needed_on else ())
                if was_running != daemons.is_running(daemon_set):
                    others.update(daemons.on_node)
            if daemon_set and was_added != daemons.added_selector(daemon_set):
                others.update(self._nodes)
            if not daemons.on_node:
                del self.daemons[key]
        return own, others

    def refresh_later(self, names: Iterable[str]) -> None:
        if self._journal.forked:
            for name in names:
                self.refresh(name)
        else:
            self._outdated.update(dict.fromkeys(names))

    def step(self) -> bool:
        """Do one piece of the work that was put off or has come due. False if there is none."""
        if self._outdated:
            self.refresh(self._outdated.popitem(last=False)[0])
            return True
        if (now := self._clock()) < self._next_lapse:
            return False
        lapses = [
            (since + LAPSE_SECONDS, name)
            for name, needs in self._needs.items()
            for (key, _, _), since in needs.free_since.items()
            if key in needs.reservations
        ]
        self._next_lapse = min((due for due, _ in lapses if due > now), default=math.inf)
        self.refresh_later(name for due, name in lapses if due <= now)
        return bool(self._outdated)

    def refresh(self, name: str) -> None:
        node, old, now = self._nodes.get(name), self._needs.get(name, _NO_NEEDS), self._clock()
        if node is None:
            return
        needed, reservations, free_since = set(), {}, {}
        for key, daemon_set in self._covered.items():
            if (reservation := self._wanted(daemon_set, node)) is None:
                continue
            needed.add(key)
            if not self._could_fit(reservation.size, node):
                continue
            if name not in self.daemons.get(key, _NO_DAEMONS).on_node and not daemon_set.forbidding(node):
                revision = key, daemon_set.uid, daemon_set.generation
                since = free_since[revision] = old.free_since.get(revision, now)
                if now >= since + LAPSE_SECONDS:
                    continue
                self._next_lapse = min(self._next_lapse, since + LAPSE_SECONDS)
            reservations[key] = reservation
        self._set(name, _Needs(frozenset(needed), dict(sorted(reservations.items())), free_since))

    def clear(self, name: str) -> None:
        """Call this before the node is deleted."""
        self._set(name, _NO_NEEDS)

    def _wanted(self, daemon_set: DaemonSet, node: Node) -> Reservation | None:
        daemons = self.daemons.get(daemon_set.key, _NO_DAEMONS)
        waiting, leaving = [], []
        for pod in daemons.on_node.get(node.name, ()):
            current = not pod.terminating and daemons.is_current(pod, daemon_set)
            if current and pod.node:
                return None
            if current and not pod.constraints.selects(node.name, node.labels):
                return None  # Admission has barred this pod from its own node.
            if current:
                waiting.append(pod.footprint)
            elif pod.node:
                leaving.append(pod.footprint)
        if not daemons.may_run_on(daemon_set, node):
            return None
        if not all(self._is_startup_taint(taint.key) for taint in daemon_set.forbidding(node)):
            return None
        size = largest(waiting) if waiting else daemons.next_size(daemon_set)
        return Reservation(size, () if daemon_set.surges else tuple(leaving))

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
                self.room_reasons[number] = Reason(RULE, f"node(s) had room reserved for DaemonSet {key}")
            self._needed_on[key][1].add(name)
        for key in old.daemon_sets - new.daemon_sets:
            self._needed_on[key][1].remove(name)
            if not self._needed_on[key][1]:
                del self.room_reasons[self._needed_on.pop(key)[0]]
        self._write_to_ledger(name, old.reservations, new.reservations)

    def _write_to_ledger(self, name: str, old: Iterable[str], new: Mapping[str, Reservation]) -> None:
        ports = self._ledger.reserved_ports
        for key in old:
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
            if reservation.size.ports:
                ports.add(f"{key} {name}", self._ledger.row(name), reservation.size.ports)
                text = f"node(s) had a host port reserved for DaemonSet {key}"
                self.port_reasons[f"{key} {name}"] = Reason(RULE, text)
        self._ledger.write(Plane.RESERVED, name, reserved)
        self._ledger.write(Plane.GUARDED, name, guarded)

    def _covers(self, daemon_set: DaemonSet) -> bool:
        policy = self._policy.daemon_sets
        return (
            policy.reserve
            and not daemon_set.terminating
            and any(fnmatchcase(daemon_set.template.namespace, pattern) for pattern in policy.namespaces)
            and not any(fnmatchcase(daemon_set.key, pattern) for pattern in policy.exempt)
        )

    def _is_startup_taint(self, key: str) -> bool:
        return any(
            fnmatchcase(key, each) for each in STARTUP_TAINTS + self._policy.daemon_sets.startup_taints
        )

    def _could_fit(self, size: Footprint, node: Node) -> bool:
        return all(
            amount <= node.allocatable.get(name, 0)
            or is_ignored(name, self._policy.ignored_resources)
            or (self._served_by_devices(name) and not node.allocatable.get(name))
            for name, amount in size.requests.items()
        )
