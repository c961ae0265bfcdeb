"""The devices that ResourceSlices publish, and which of them a node can reach."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from extender.model.constraints import Taint
from extender.model.devices import Attribute, DeviceId, DeviceSpec, DeviceTaintRule, Reach, ResourceSlice
from extender.model.node import Node
from extender.model.resources import Quantity
from extender_core.counts import file_under
from extender_core.quantity import parse_milli

PoolId = tuple[str, str]  # driver and pool
Counters = dict[tuple[str, str, str], int]  # by scope, set and name, in thousandths
V = TypeVar("V")


def milli(quantity: Quantity) -> int:
    """The readers of the kinds have refused any quantity that is malformed."""
    return 0 if quantity is None else parse_milli(str(quantity).strip())


@dataclass(slots=True, eq=False)
class Device:
    id: DeviceId
    spec: DeviceSpec
    reach: Reach
    pool: "Pool"
    taints: tuple[Taint, ...]  # These are only the taints that forbid.
    consumes: Counters
    matches: dict[str, bool | str] = field(default_factory=dict)  # by selector; text is an error
    is_plain: bool = False  # It serves one node, whole, and only being in use can rule it out.

    def named(self, table: Mapping[str, V] | None, name: str) -> V | None:
        """Looks up an attribute or a capacity. A name without a domain is in the driver's."""
        if not table:
            return None
        domain, _, bare = name.rpartition("/")
        if domain in ("", self.id[0]):
            return table.get(f"{self.id[0]}/{bare}", table.get(bare))
        return table.get(name)

    def attribute(self, name: str) -> Attribute | None:
        return self.named(self.spec.attributes, name)

    @property
    def unmodelled(self) -> str | None:
        spec = self.spec
        if spec.node_allocatable_resource_mappings or spec.node_allocatable_resources:
            return "devices that use up a node's own resources"
        if any(each.compatibility_groups for each in spec.consumes_counters):
            return "compatibility groups"
        return "attributes that are lists" if Attribute() in (spec.attributes or {}).values() else None


def _counter_scope(piece: ResourceSlice) -> str:
    """In 1.34, counters serve the devices in their slice. From 1.35, they serve the whole pool."""
    return piece.key if piece.spec.devices and piece.spec.shared_counters else ""


class Pool:
    """One generation of a pool."""

    def __init__(self, slices: list[ResourceSlice], rules: Iterable[DeviceTaintRule]) -> None:
        self.name = f"{slices[0].spec.driver}/{slices[0].spec.pool.name}"
        self.slices = slices
        sets = [(_counter_scope(piece), each) for piece in slices for each in piece.spec.shared_counters]
        self.counters: Counters = {
            (scope, each.name, name): milli(counter.value)
            for scope, each in sets
            for name, counter in (each.counters or {}).items()
        }
        self.devices = [self._device(piece, each, rules) for piece in slices for each in piece.spec.devices]
        self.is_valid = (
            len({each.id for each in self.devices}) == len(self.devices)
            and len({(scope, each.name) for scope, each in sets}) == len(sets)
            and all(each.consumes.keys() <= self.counters.keys() for each in self.devices)
        )
        for each in self.devices if self.is_valid else ():
            is_special = each.taints or each.consumes or each.spec.allow_multiple_allocations
            each.is_plain = bool(each.reach.node_name) and not (is_special or each.unmodelled)

    def _device(self, piece: ResourceSlice, spec: DeviceSpec, rules: Iterable[DeviceTaintRule]) -> Device:
        key = piece.spec.driver, piece.spec.pool.name, spec.name
        ruled = (
            each.spec.taint
            for each in rules
            if each.spec.device_selector is not None and each.spec.device_selector.matches(key)
        )
        consumes = {
            (_counter_scope(piece), each.counter_set, name): milli(counter.value)
            for each in spec.consumes_counters
            for name, counter in (each.counters or {}).items()
        }
        reach = spec if piece.spec.per_device_node_selection else piece.spec
        taints = tuple(each for each in (*spec.taints, *ruled) if each.forbids)
        return Device(key, spec, reach, self, taints, consumes)


class Reachable(NamedTuple):
    """What a node can use. The devices are in the order in which kube-scheduler tries them."""

    devices: list[Device]
    incomplete: list[str]  # These pools are being published.
    invalid: list[str]


class Pools:
    def __init__(self, rules: Mapping[str, DeviceTaintRule]) -> None:
        self.version = 34
        self._rules = rules
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._by_node: dict[str, dict[str, ResourceSlice]] = {}  # Slices of no one node are under "".
        self._pools: dict[PoolId, dict[int, Pool]] = {}
        self._reachable: dict[str, Reachable] = {}

    def file(self, piece: ResourceSlice, *, present: bool) -> None:
        key, value = (piece.spec.driver, piece.spec.pool.name), piece if present else None
        file_under(self._slices, key, piece.key, value)
        file_under(self._by_node, piece.spec.node_name or "", piece.key, value)
        self._pools.pop(key, None)

    def nodes_of(self, pool: PoolId) -> set[str]:
        """The nodes that a pool's slices name. An empty name stands for any node."""
        return {each.spec.node_name or "" for each in self._slices.get(pool, {}).values()}

    def local_to(self, node: str) -> list[ResourceSlice]:
        return list(self._by_node.get(node, {}).values())

    @property
    def span_nodes(self) -> bool:
        """Whether some device may serve more than one node."""
        return "" in self._by_node

    def forget(self, node: str) -> None:
        self._reachable.pop(node, None)

    def forget_all(self) -> None:
        self._reachable.clear()
        self._pools.clear()

    def on(self, node: Node) -> Reachable:
        if (found := self._reachable.get(node.name)) is None:
            found = self._reachable[node.name] = self._gather(node)
        return found

    def _gather(self, node: Node) -> Reachable:
        reaching: dict[PoolId, list[ResourceSlice]] = {}
        for piece in (*self.local_to(node.name), *self.local_to("")):
            parts = piece.spec.devices if piece.spec.per_device_node_selection else (piece.spec,)
            if any(reaches(each, node) for each in parts):
                reaching.setdefault((piece.spec.driver, piece.spec.pool.name), []).append(piece)
        found, pools = Reachable([], [], []), []
        for key, slices in sorted(reaching.items()):
            newest = max(each.spec.pool.generation for each in slices)
            pool = self._pool(key, newest)
            here = sum(each.spec.pool.generation == newest for each in slices)
            expected = pool.slices[0].spec.pool.resource_slice_count
            if self.version >= 35 and here != expected:
                # From 1.35, the slices that don't reach the node count as well.
                if any(each.spec.pool.generation > newest for each in self._slices[key].values()):
                    continue
                here = len(pool.slices)
            if here != expected:
                found.incomplete.append(pool.name)
            elif not pool.is_valid:
                found.invalid.append(pool.name)
            if self.version < 35 or (here == expected and pool.is_valid):
                pools.append(pool)
        for pool in sorted(
            pools, key=lambda pool: any(each.spec.binding_conditions for each in pool.devices)
        ):
            found.devices.extend(each for each in pool.devices if reaches(each.reach, node))
        return found

    def _pool(self, key: PoolId, generation: int) -> Pool:
        known = self._pools.setdefault(key, {})
        if generation not in known:
            slices = [each for _, each in sorted(self._slices[key].items())]
            current = [each for each in slices if each.spec.pool.generation == generation]
            known[generation] = Pool(current, self._rules.values())
        return known[generation]


def reaches(reach: Reach, node: Node) -> bool:
    if reach.node_name:
        return reach.node_name == node.name
    terms = reach.node_selector.node_selector_terms or () if reach.node_selector else ()
    return bool(reach.all_nodes) or any(term.matches(node.name, node.labels) for term in terms)
