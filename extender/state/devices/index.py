"""The cluster's devices. Pods in forks, placeholders and assumed pods get theirs here, as bound pods have."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from extender.model.decoding import encode
from extender.model.devices import (
    CLASS_PREFIX,
    Allocation,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import PodResourceClaim
from extender.state.devices.allocator import (
    MOST_RETREATS,
    USUAL_RETREATS,
    Outcome,
    Search,
    matches,
    selectors_of,
)
from extender.state.devices.holdings import Holding, Holdings
from extender.state.devices.needs import NO_NEEDS, Fault, Needs, Wanted, extended_key
from extender.state.devices.pools import Device, PoolId, Pools
from extender.state.journal import Journal
from extender.state.store import Store
from extender_core.column import Column
from extender_core.ledger import Ledger

MOST_REMEMBERED = 64
PLACEHOLDER = "placeholder "  # This comes before the UID of a placeholder's pod, where that is a consumer.
# Without all of these, Berth can't tell which devices are free.
SUPPLY_KINDS = (Kind.DEVICE_CLASS, Kind.RESOURCE_SLICE, Kind.RESOURCE_CLAIM)


class Answers(NamedTuple):
    """What is known of some needs on each node. The columns are for the core's `Predicate`."""

    outcomes: dict[str, Outcome]
    sound: Column
    met: Column
    scored: Column
    score: Column  # This is for the alternatives that were taken, where `scored` says that it is known.


class Supply(NamedTuple):
    """The devices of some classes, by ledger row. A device that several nodes reach counts on each."""

    total: Column
    used: Column
    free: Column
    devices: dict[str, list[DeviceId]]  # by node
    pools: set[PoolId]
    outdated: set[str]


class Devices:
    def __init__(self, stores: Mapping[Kind, Store[Any]], ledger: Ledger, journal: Journal) -> None:
        self.classes: dict[str, DeviceClass] = stores[Kind.DEVICE_CLASS].items
        self.claims: dict[str, ResourceClaim] = stores[Kind.RESOURCE_CLAIM].items
        self.templates: dict[str, ResourceClaimTemplate] = stores[Kind.RESOURCE_CLAIM_TEMPLATE].items
        self.slices: dict[str, ResourceSlice] = stores[Kind.RESOURCE_SLICE].items
        self.class_of: dict[str, str] = {}  # by the extended resource that it serves
        self.pools = Pools(stores[Kind.DEVICE_TAINT_RULE].items)
        self.holdings = Holdings(journal, self._touch_pool)
        # This hears whenever other extended resources may come from devices than before.
        self.on_resources_changed: Callable[[], None] = lambda: None
        self._nodes: dict[str, Node] = stores[Kind.NODE].items
        self._stores, self._ledger, self._journal = stores, ledger, journal
        self._supply_stores = [stores[kind] for kind in SUPPLY_KINDS]
        self._awaiting_claims: set[str] = set()  # The controller has yet to make claims for these pods.
        self._freed_early: set[str] = (
            set()
        )  # These claims, by UID, are allocated still, to pods that have gone.
        self._retreats_left: dict[bytes, int] = {}  # by the claims whose searches have been long
        self._answers: dict[Hashable, Answers] = {}
        self._supplies: dict[tuple[tuple[str, ...], bool], Supply] = {}
        self._counts: dict[str, int] = {}
        stores[Kind.DEVICE_CLASS].observers.append(lambda old, new: self._collect_classes())
        stores[Kind.DEVICE_TAINT_RULE].observers.append(lambda old, new: self._forget_all())
        stores[Kind.RESOURCE_SLICE].observers.append(self._swap_slice)
        stores[Kind.RESOURCE_CLAIM].observers.append(self._swap_claim)

    @property
    def visible(self) -> bool:
        classes, slices, claims = self._supply_stores
        return classes.available and slices.available and claims.available

    def set_version(self, minor: int) -> None:
        self.pools.version = minor
        self._collect_classes()

    def may_serve(self, pod: Pod) -> bool:
        """Whether the pod has claims, or asks for a resource that a class serves."""
        return bool(pod.resource_claims or (self.class_of and self.class_of.keys() & pod.footprint.requests))

    def may_allocate(self, pod: Pod) -> bool:
        """The same, except that without any slice an extended resource can come only from a device plugin."""
        return bool(pod.resource_claims) or (bool(self.slices) and self.may_serve(pod))

    def likeness(self, pod: Pod) -> Hashable:
        """Pods with equal values can have their devices on the same nodes."""
        if (needs := self.needs(pod)) is NO_NEEDS:
            return None
        wanted = encode([(each.spec, each.shared and each.key) for each in needs.claims])
        return wanted, tuple(each.key for each in needs.allocated), needs.extended, needs.faults

    def needs(self, pod: Pod, *, is_filtered: bool = False) -> Needs:
        """The claims of a pod that kube-scheduler has filtered exist, even if the watch is late."""
        if not self.may_serve(pod):
            return NO_NEEDS
        wanted: dict[str, Wanted] = {}
        allocated: dict[str, Wanted] = {}
        extended, faults = [], []
        for entry in pod.resource_claims:
            if isinstance(found := self._resolve(pod, entry, is_filtered), Wanted):
                (allocated if found.key in self.holdings.items else wanted)[found.key] = found
            elif found is not None:
                faults.append(found)
        for name, amount in pod.footprint.requests.items():
            if name in self.class_of:
                extended.append((name, self.class_of[name], amount))
        needs = Needs(tuple(wanted.values()), tuple(allocated.values()), tuple(extended))
        for request in needs.requests():
            name = request.device_class_name
            if name not in self.classes and self._stores[Kind.DEVICE_CLASS].available:
                faults.append(Fault("class", name, f"device class {name} does not exist"))
        return needs._replace(faults=tuple(dict.fromkeys(faults))) if faults else needs

    def _resolve(self, pod: Pod, entry: PodResourceClaim, is_filtered: bool) -> Wanted | Fault | None:
        """None means that Berth can't see the kind that would tell."""
        name, source = entry.resource_claim_name, entry.resource_claim_template_name
        key = f"{pod.namespace}/{name}"
        claim = self.claims.get(key) if name else None
        if source and claim and claim.controller and claim.controller.uid != pod.uid:
            name = claim = None  # This is a copy of the claim's pod, and gets a claim of its own.
        if claim is not None:
            if claim.metadata.deletion_timestamp:
                return Fault("deleting", name or "", f"resource claim {name} is being deleted")
            return Wanted(key, name or "", claim.spec.devices, shared=not source)
        template = self.templates.get(f"{pod.namespace}/{source}")
        if name and is_filtered and template:
            return Wanted(key, name, template.spec.spec.devices)
        if name and (pod.uid in self._stores[Kind.POD].items or not source):
            is_seen = self._stores[Kind.RESOURCE_CLAIM].available
            return Fault("missing", name, f"resource claim {name} does not exist") if is_seen else None
        if template is None and self._stores[Kind.RESOURCE_CLAIM_TEMPLATE].available:
            return Fault("template", source or "", f"resource claim template {source} does not exist")
        if pod.uid in self._awaiting_claims:
            return Fault("unmade", source or "", f"no resource claim has been made from template {source}")
        if template is None:
            return None
        return Wanted(f"{pod.uid} {entry.name}", entry.name, template.spec.spec.devices)

    def allocate(self, claims: Iterable[DeviceClaim], node: Node) -> Outcome:
        """What kube-scheduler would choose now. This allocates nothing."""
        search = Search(
            node.name, self.pools.on(node), self.holdings.in_use, self.classes, self.pools.version
        )
        wanted = list(claims)
        if self._retreats_left:
            left = self._retreats_left.pop(encode(wanted), MOST_RETREATS)
            search.retreats = min(left + USUAL_RETREATS, MOST_RETREATS)
        outcome = search.run(wanted)
        if search.retreats < MOST_RETREATS:
            self._retreats_left[encode(wanted)] = max(search.retreats, 0)
            if len(self._retreats_left) > MOST_REMEMBERED:
                del self._retreats_left[next(iter(self._retreats_left))]
        return outcome

    def answers(self, needs: Needs) -> tuple[Answers, Callable[[str], Outcome]]:
        """A node's outcome is worked out when it is first asked for, and again after its devices change."""
        key = encode([each.spec for each in needs.claims]), needs.extended
        found = self._answers[key] = (
            self._answers.pop(key)
            if key in self._answers
            else Answers({}, Column(), Column(), Column(), Column())
        )
        if len(self._answers) > MOST_REMEMBERED:
            del self._answers[next(iter(self._answers))]

        def outcome_on(name: str) -> Outcome:
            if name not in found.outcomes:
                node = self._nodes[name]
                found.outcomes[name] = self.allocate((each.spec for each in needs.on(node)), node)
            return found.outcomes[name]

        return found, outcome_on

    def of_class(self, name: str, node: Node) -> list[Device]:
        selectors = selectors_of(ExactRequest(device_class_name=name), self.classes)
        devices = self.pools.on(node).devices if name in self.classes else ()
        return [each for each in devices if matches(each, selectors) is True]

    def supply(self, *classes: str, local: bool = False) -> Supply:
        """Ask anew for each pod. This visits only the nodes whose devices have changed since.

        `local` leaves out the devices that several nodes reach, whose use changes all of those nodes.
        """
        if (supply := self._supplies.get((classes, local))) is None:
            supply = self._supplies[classes, local] = Supply(
                Column(), Column(), Column(), {}, set(), set(self._nodes)
            )
        while supply.outdated:
            if node := self._nodes.get(supply.outdated.pop()):
                if (devices := supply.devices.get(node.name)) is None:
                    reached = (each for name in classes for each in self.of_class(name, node))
                    found = {each.id for each in reached if each.reach.node_name or not local}
                    devices = supply.devices[node.name] = list(found)
                    supply.pools.update(each[:2] for each in found)
                row, used = self._ledger.row(node.name), sum(map(self.holdings.in_use.__contains__, devices))
                supply.total[row], supply.used[row], supply.free[row] = (
                    len(devices),
                    used,
                    len(devices) - used,
                )
        return supply

    def count(self, name: str) -> int:
        """How many devices of a class the nodes reach."""
        if name not in self._counts:
            self._counts[name] = len(set[DeviceId]().union(*self.supply(name).devices.values()))
        return self._counts[name]

    def hold(self, consumer: str, pod: Pod, node: str, *, is_filtered: bool = False) -> bool:
        """Gives a pod's claims the devices that they would get on a node. False if there are none."""
        if self._journal.undoing or not self.may_allocate(pod) or node not in self._nodes or not self.visible:
            return False
        needs, holdings = self.needs(pod, is_filtered=is_filtered), self.holdings
        for key in (each.key for each in needs.allocated):
            held = holdings.items[key]
            holdings.put(key, held._replace(consumers={**held.consumers, consumer: pod.key}))
        # The claim that kube-scheduler makes for extended resources is known only by its consumer.
        if needs.extended and holdings.by_consumer.get(pod.uid, {}).keys() - {
            each.key for each in needs.allocated
        }:
            needs = needs._replace(extended=())
        claims = needs.on(self._nodes[node], pod.uid)
        allocations = self.allocate([each.spec for each in claims], self._nodes[node]).allocations
        for claim, allocation in zip(claims, allocations or (), strict=False):
            holdings.put(claim.key, Holding(claim.spec, allocation, {consumer: pod.key}, node))
        return allocations is not None

    def release(self, consumer: str, *, for_good: bool = False) -> None:
        """A claim that kube-scheduler allocated keeps its devices, unless its last consumer goes for good."""
        if self._journal.undoing or consumer not in self.holdings.by_consumer:
            return
        for key, held in list(self.holdings.by_consumer[consumer].items()):
            rest = {uid: name for uid, name in held.consumers.items() if uid != consumer}
            stays = rest or not (held.expected_on or for_good)
            self.holdings.put(key, held._replace(consumers=rest) if stays else None)

    def free_early(self, gone: Pod) -> None:
        """Frees the devices that the claims' controller is about to, so that a placeholder can have them."""
        for key, held in list(self.holdings.by_consumer.get(gone.uid, {}).items()):
            claim = self.claims.get(key)
            is_own = claim is None or (claim.controller and claim.controller.uid == gone.uid)
            if is_own and len(held.consumers) == 1:
                self._freed_early.update([claim.uid] if claim else ())
                self.holdings.put(key, None)

    def expect(self, uid: str, pod: Pod | None, row: int) -> None:
        """An assumed pod holds devices on its likeliest node."""
        if self.slices or self.holdings.items:
            self.release(f"assumed {uid}")
            if pod is not None and row >= 0 and (node := self._ledger.name(row)):
                self.hold(f"assumed {uid}", pod, node, is_filtered=True)

    def keep(self, pod: Pod, node: str | None) -> None:
        """A placeholder holds devices on its node."""
        if node is None:
            self.release(PLACEHOLDER + pod.uid)
        else:
            self.hold(PLACEHOLDER + pod.uid, pod, node)

    def is_displaced(self, pod: Pod) -> bool:
        """Whether kube-scheduler has given the devices of a pod's placeholder to another claim."""
        in_use, kept = self.holdings.in_use, self.holdings.by_consumer.get(PLACEHOLDER + pod.uid, {})
        results = (each for held in kept.values() for each in held.allocation.devices.results)
        return any(
            len(in_use.get(each.id, ())) > 1 and not (each.consumed_capacity or each.admin_access)
            for each in results
        )

    def kept_on(self) -> list[str]:
        """The nodes for which placeholders hold devices."""
        return [
            node
            for node, chosen in self.holdings.expected.items()
            if any(each.startswith(PLACEHOLDER) for held in chosen.values() for each in held.consumers)
        ]

    def swap_pod(self, old: Pod | None, new: Pod | None, *, was_assumed: bool) -> None:
        """In a fork, this plays the scheduler and the claims' controller. Elsewhere the watch does."""
        forked = self._journal.forked
        if not forked and (pod := new or old) and pod.resource_claims:
            self._awaiting_claims.discard(pod.uid)
            if new and not new.node and not all(each.resource_claim_name for each in new.resource_claims):
                self._awaiting_claims.add(new.uid)
        if old and new and (old.node, old.resource_claims) == (new.node, new.resource_claims):
            return
        if old and (new is None or (forked and old.node)):
            self.release(old.uid, for_good=forked)
        # The watch may show a pod's binding before the allocation that came first.
        if new and new.node and (forked or was_assumed):
            self.hold(new.uid, new, new.node)

    def swap_node(self, name: str, row: int) -> None:
        self._forget_devices(name)
        self._touch(name, row)

    def _swap_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self._journal.undoing or (claim := new or old) is None:
            return
        holdings, held = self.holdings, self.holdings.items.get(claim.key)
        if new is None or (allocation := new.status.allocation) is None:
            self._freed_early.discard(claim.uid)
            if new is None or not (held and held.expected_on):
                holdings.put(claim.key, None)
            return
        if new.uid in self._freed_early:
            return
        namespace = new.metadata.namespace
        consumers = {each.uid: f"{namespace}/{each.name}" for each in new.status.reserved_for}
        if held is None:
            for uid in consumers:
                holdings.put(extended_key(uid), None)
        holdings.put(new.key, Holding(new.spec.devices, allocation, consumers))
        if holdings.expected:
            self._choose_again({(each.driver, each.pool) for each in allocation.devices.results})

    def _choose_again(self, pools: set[PoolId]) -> None:
        """kube-scheduler knows nothing of Berth's choices, and may have given those devices to another."""
        holdings, named = self.holdings, set[str]().union(*map(self.pools.nodes_of, pools))
        for name in sorted(holdings.expected.keys() & (self._nodes.keys() if "" in named else named)):
            chosen = sorted(holdings.expected[name].items())
            for key, _ in chosen:
                holdings.put(key, None)
            for key, held in chosen:
                found = (
                    self.allocate([held.spec], self._nodes[name]).allocations if name in self._nodes else ()
                )
                holdings.put(key, held._replace(allocation=found[0]) if found else held)

    def _swap_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        nodes: set[str] = set()
        for piece, present in ((old, False), (new, True)):
            if piece is not None:
                self.pools.file(piece, present=present)
                nodes |= {
                    piece.spec.node_name or "",
                    *self.pools.nodes_of((piece.spec.driver, piece.spec.pool.name)),
                }
        if len(self.slices) <= 1:
            self.on_resources_changed()
        if "" in nodes:
            self._forget_all()
        for name in nodes:
            self._forget_devices(name)
            if name in self._nodes:
                self._touch(name, self._ledger.row(name))

    def _touch_pool(self, pool: PoolId) -> None:
        for name in self.pools.nodes_of(pool):
            if not name:
                self._answers.clear()
                self._supplies = {key: each for key, each in self._supplies.items() if pool not in each.pools}
            elif name in self._nodes:
                self._touch(name, self._ledger.row(name))

    def _touch(self, name: str, row: int) -> None:
        for answers in self._answers.values():
            if answers.outcomes.pop(name, None) is not None:
                answers.sound[row] = answers.met[row] = answers.scored[row] = 0
        for supply in self._supplies.values():
            supply.total[row] = supply.used[row] = supply.free[row] = 0
            supply.outdated.add(name)

    def _forget_devices(self, node: str) -> None:
        self.pools.forget(node)
        self._counts.clear()
        for supply in self._supplies.values():
            supply.devices.pop(node, None)

    def _forget_all(self) -> None:
        self.pools.forget_all()
        self._counts.clear()
        self._answers.clear()
        self._supplies.clear()

    def _collect_classes(self) -> None:
        # Of two classes that name one resource, the newer serves it, and then the first by name.
        by_name = sorted(self.classes.values(), key=lambda each: each.key, reverse=True)
        classes = sorted(by_name, key=lambda each: each.metadata.creation_timestamp or "")
        self.class_of = {name: each.key for each in classes if (name := each.spec.extended_resource_name)}
        # Before 1.36 the feature is off by default, and the API server then drops that field.
        if self.class_of or self.pools.version >= 36:
            self.class_of |= {CLASS_PREFIX + name: name for name in self.classes}
        self._forget_all()
        self.on_resources_changed()


def count_by_class(claim: DeviceClaim, allocation: Allocation) -> Counter[str]:
    classes = {
        f"{request.name}/{each.name}" if each.name else request.name: each.device_class_name
        for request in claim.requests
        for each in request.alternatives
    }
    results = (each for each in allocation.devices.results if not each.admin_access)
    return Counter(classes[each.request] for each in results if each.request in classes)
