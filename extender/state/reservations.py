"""Room that each node keeps for DaemonSets' pods that are still to come."""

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
from extender.state.daemons import Daemons, node_of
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


class Reservations:
    def __init__(
        self,
        ledger: Ledger,
        nodes: Mapping[str, Node],
        policy: Policy,
        clock: Callable[[], float],
        served_by_devices: Callable[[str], bool],
    ) -> None:
        self.by_node: dict[str, dict[str, Reservation]] = {}  # then by DaemonSet
        self.daemons: dict[str, Daemons] = {}  # by DaemonSet, even one that is not known
        self.room_reasons: dict[int, Reason] = {}  # by the number in the GUARDED plane
        self.port_reasons: dict[str, Reason] = {}  # by holder in the ledger's reserved ports
        self._ledger = ledger
        self._nodes = nodes
        self._policy = policy
        self._clock = clock
        self._served_by_devices = served_by_devices
        self._covered: dict[str, DaemonSet] = {}
        self._numbers: dict[str, int] = {}
        self._next_number = count(1)
        self._outdated: OrderedDict[str, None] = OrderedDict()  # nodes still to refresh
        self._free_since: OrderedDict[tuple[str, str], float] = OrderedDict()  # by node and DaemonSet
        self._lapsed: dict[str, dict[str, str | None]] = {}  # by node and DaemonSet: the generation that did

    def set_policy(self, policy: Policy, daemon_sets: Iterable[DaemonSet]) -> None:
        self._policy = policy
        for daemon_set in daemon_sets:
            self.set_daemon_set(daemon_set.key, daemon_set)
        self.refresh_all_later()

    def set_daemon_set(self, key: str, daemon_set: DaemonSet | None) -> None:
        old = self._covered.pop(key, None)
        if daemon_set is not None and self._covers(daemon_set):
            self._covered[key] = daemon_set
            if old is None:
                number = self._numbers[key] = next(self._next_number)
                self.room_reasons[number] = Reason(RULE, f"node(s) had room reserved for DaemonSet {key}")
            elif replace(old, version=daemon_set.version) == daemon_set:
                return
        elif old is None:
            return
        else:
            del self.room_reasons[self._numbers.pop(key)]
        self.refresh_all_later()

    def swap(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Follow a DaemonSet's pod. Returns the nodes to refresh."""
        touched = set()
        keys = {pod.daemon_set for pod in (old, new) if pod and pod.daemon_set}
        before = [self._sample(key) for key in keys]
        if old and old.daemon_set and (node := node_of(old)):
            self.daemons[old.daemon_set].remove(old, node)
            touched.add(node)
        if new and new.daemon_set and (node := node_of(new)):
            self.daemons.setdefault(new.daemon_set, Daemons()).add(new, node)
            touched.add(node)
        if before != [self._sample(key) for key in keys]:
            self.refresh_all_later()
        for key in keys:
            if key in self.daemons and not self.daemons[key].on_node:
                del self.daemons[key]
        return touched

    def refresh_later(self, name: str) -> None:
        self._outdated[name] = None

    def refresh_all_later(self) -> None:
        self._outdated.update(dict.fromkeys(self._nodes))

    def step(self) -> bool:
        """Do one piece of the work that was put off. False if there is none."""
        if self._outdated:
            self.refresh(self._outdated.popitem(last=False)[0])
            return True
        oldest = next(iter(self._free_since.items()), None)
        if oldest is None or self._clock() - oldest[1] < LAPSE_SECONDS:
            return False
        (name, key), _ = self._free_since.popitem(last=False)
        if key in self._covered:
            self._lapsed.setdefault(name, {})[key] = self._covered[key].generation
        self.refresh(name)
        return True

    def refresh(self, name: str) -> None:
        node = self._nodes.get(name)
        lapsed_before = self._lapsed.pop(name, {})
        wanted: dict[str, Reservation] = {}
        free = set()
        for key, daemon_set in self._covered.items() if node else ():
            reservation = self.wanted(daemon_set, node) if node else None
            if node is None or reservation is None:
                continue
            if name not in self.daemons.get(key, _NO_DAEMONS).on_node and not daemon_set.forbidding(node):
                if key in lapsed_before and lapsed_before[key] == daemon_set.generation:
                    self._lapsed.setdefault(name, {})[key] = daemon_set.generation
                    continue
                free.add(key)
                self._free_since.setdefault((name, key), self._clock())
            wanted[key] = reservation
        held = self.by_node.get(name, {})
        for key in held.keys() - free:
            self._free_since.pop((name, key), None)
        if wanted or held:
            self._hold(name, held, wanted)

    def wanted(self, daemon_set: DaemonSet, node: Node) -> Reservation | None:
        """What the node should keep for this DaemonSet, lapses aside."""
        daemons = self.daemons.get(daemon_set.key, _NO_DAEMONS)
        size, leaving, surging = None, [], daemon_set.surges
        for pod in daemons.on_node.get(node.name, ()):
            current = not pod.terminating and daemons.is_current(pod, daemon_set)
            if pod.node is None:
                size = pod.footprint if current else size
            elif current:
                return None
            else:
                leaving.append(pod.footprint)
        if not daemon_set.selects(node):
            return None
        if not all(self._is_startup_taint(taint.key) for taint in daemon_set.forbidding(node)):
            return None
        size = size or daemons.next_size(daemon_set)
        if not self._could_fit(size, node):
            return None
        return Reservation(size, () if surging else tuple(leaving))

    def _hold(self, name: str, held: Mapping[str, Reservation], wanted: dict[str, Reservation]) -> None:
        ports = self._ledger.reserved_ports
        for key in held:
            ports.delete(f"{key} {name}")
            self.port_reasons.pop(f"{key} {name}", None)
        self.by_node.pop(name, None)
        if name not in self._nodes:
            return
        reserved: dict[str, int] = {}
        largest: dict[str, int] = {}
        guarded: dict[str, int] = {}
        for key, reservation in wanted.items():
            # A resource is guarded even when none of it is held: kube-scheduler sees an old pod go first.
            for column, amount in reservation.held().items():
                reserved[column] = reserved.get(column, 0) + amount
                if amount > largest.get(column, -1):
                    largest[column], guarded[column] = amount, self._numbers[key]
            if reservation.size.ports:
                ports.add(f"{key} {name}", self._ledger.row(name), reservation.size.ports)
                text = f"node(s) had a host port reserved for DaemonSet {key}"
                self.port_reasons[f"{key} {name}"] = Reason(RULE, text)
        if wanted:
            self.by_node[name] = wanted
        self._ledger.write(Plane.RESERVED, name, reserved)
        self._ledger.write(Plane.GUARDED, name, guarded)

    def _sample(self, key: str) -> object:
        daemon_set = self._covered.get(key)
        return daemon_set and self.daemons.get(key, _NO_DAEMONS).sample(daemon_set)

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
