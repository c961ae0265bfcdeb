"""Turns a cluster into numbers, and proposes which nodes to empty and where their pods could go."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from extender.disruption.attempt import Attempt
from extender.disruption.destinations import equivalence_class
from extender.disruption.goals.empty_node import deletion_cost, pods_to_move
from extender.disruption.packing import Item, Mask, Packing, Shape, Vector
from extender.disruption.protection import may_leave_soon
from extender.disruption.silent_nodes import is_silent
from extender.model.constraints import HOSTNAME
from extender.model.node import CORDON
from extender.model.pod import Pod
from extender.model.resources import is_ignored
from extender.model.units import show_shortage
from extender.scheduling.evaluator import evaluate, evaluate_some
from extender.scheduling.upstream.terms import selects
from extender.state.cluster import Cluster
from extender_core.ledger import Plane
from extender_core.offer import Verdict

# These rules give the same verdict wherever the other pods are.
_FIXED_RULES = {"node_selector", "node_affinity", "taint", "volume"}
_STEPS = 800
_NODES_TO_TRADE, _MOST_TRADES = 10, 1500
_PODS_FOR_ALL_ORDERS = 10_000


class Limits(NamedTuple):
    prices: Mapping[str, float] | None = None  # by node. Without them, every node is worth the same.
    headroom: float = 0  # This share of cpu and memory stays free.
    domains: Sequence[Sequence[str]] = ()  # The pods must fit without any one of these sets of nodes.
    max_moves: int | None = None


class Proposal(NamedTuple):
    nodes: list[str]  # The best to remove comes first.
    targets: dict[str, str]


class _Packed(NamedTuple):
    nodes: list[str]
    packing: Packing
    tally: "Tally"


class Proposer:
    def __init__(
        self,
        cluster: Cluster,
        movable: Mapping[str, Sequence[Pod]],
        replacement: Callable[[Pod], Pod],
        arriving: Sequence[Pod] = (),
        limits: Limits = Limits(),  # noqa: B008
    ) -> None:
        """`movable` has the nodes that may be emptied, each with its pods."""
        self._cluster, self._limits, self._names = cluster, limits, sorted(cluster.nodes)
        self._index = {name: at for at, name in enumerate(self._names)}
        nodes = [cluster.nodes[name] for name in self._names]
        self._closed = np.array([node.unschedulable or is_silent(node) for node in nodes], dtype=bool)
        self._soon = {at for at, node in enumerate(nodes) if node.unschedulable or may_leave_soon(node)}
        self._masks: dict[Hashable, Mask | None] = {}
        self._loosely: dict[tuple[int, ...], Proposal] = {}  # by the order in which nodes were tried

        classes: dict[Hashable, list[Pod]] = {}
        for pod in (*(pod for pods in movable.values() for pod in pods), *arriving):
            classes.setdefault((pod.workload, equivalence_class(pod)), []).append(pod)
        examples = [replacement(pods[0]) if pods[0].node else pods[0] for pods in classes.values()]
        asked = {name for pod in examples for name in pod.footprint.requests} | {"cpu", "memory", "pods"}
        ignored = {name for pod in examples[:1] for name in cluster.ignored_resources(pod)}
        self._resources = sorted(name for name in asked if not is_ignored(name, tuple(ignored)))
        self._allocatable = self._read(Plane.ALLOCATABLE)
        free = self._allocatable - self._read(Plane.REQUESTED) - self._read(Plane.RESERVED)
        self._free = np.maximum(free, 0)

        self._items: dict[int, list[Item]] = {self._index[name]: [] for name in movable} | {-1: []}
        self._load, self._coming = np.zeros_like(free), np.zeros(len(self._resources))
        for example, pods in zip(examples, classes.values(), strict=True):
            shape = self._shape_of(example)
            shape.homes = [self._index[pod.node] for pod in pods if pod.node]
            np.add.at(self._load.T, shape.homes, shape.size)
            self._coming += shape.size * (len(pods) - len(shape.homes))
            for pod in pods:
                self._items[self._index[pod.node] if pod.node else -1].append(Item(pod.uid, shape))
        # A successor has the UID of the old pod, whose room is free by the time that it comes.
        self._given_back = np.zeros_like(free)
        for old in filter(None, (cluster.pods.get(pod.uid) for pod in arriving)):
            if old.node in self._index and not self._closed[at := self._index[old.node]]:
                self._given_back[:, at] += self._size(old)
        self._coming -= self._given_back.sum(axis=1)
        self._costs = {name: sum(map(deletion_cost, pods)) for name, pods in movable.items()}
        # Emptying a node takes this from the free room of the others.
        self._takes = self._load + self._free * ~self._closed
        self._spare = (self._free * ~self._closed).sum(axis=1) - self._coming
        self._weights = self._scarcity()
        # Nodes with other taints are no headroom for these pods, so each group keeps its own.
        self._alike = self._groups(
            [frozenset(each for each in node.taints if each.forbids) - {CORDON} for node in nodes]
        )
        self._has_headroom = np.isin(self._resources, ("cpu", "memory"))
        self._wanted = self._allocatable * limits.headroom * ~self._closed * self._has_headroom[:, None]
        self._domain = np.full(len(nodes), len(limits.domains))
        for number, names in enumerate(limits.domains):
            self._domain[[self._index[name] for name in names]] = number
        self._holds = self._takes.copy()  # All the pods of a lost node need room, protected or not.
        for name in self._index.keys() - movable.keys() if limits.domains else ():
            for pod in pods_to_move(cluster, name):
                self._holds[:, self._index[name]] += self._size(pod)

    def candidates(self) -> list[str]:
        return [self._names[at] for at in next(self._orders())]

    def value(self, nodes: Sequence[str]) -> tuple[float, int]:
        prices = self._limits.prices
        return round(sum(prices[name] for name in nodes), 6) if prices else 0, len(nodes)

    def merit(self, nodes: Sequence[str]) -> tuple[tuple[float, int], int]:
        return self.value(nodes), -sum(len(self._items[self._index[name]]) for name in nodes)

    def propose(self, banned: Set[str] = frozenset()) -> Proposal:
        allowed = {self._index[name] for name in self._costs.keys() - banned}
        orders = dict.fromkeys(tuple(at for at in order if at in allowed) for order in self._orders())
        found = [self._pack(order, tightly=False) for order in orders]
        self._loosely[next(iter(orders))] = Proposal(found[0].nodes, self._targets(found[0].packing))
        if len(orders) > 1 and max(len(each.nodes) for each in found) < self.most_removable():
            found += [self._pack(order, tightly=True) for order in list(orders)[:2]]
        found.sort(key=lambda each: self.merit(each.nodes), reverse=True)
        best = self._improve(found[0], next(iter(orders)))
        return Proposal(best.nodes, self._targets(best.packing))

    def looser_proposals(self) -> Iterator[Proposal]:
        """A scheduler that spreads leaves small gaps, so it may need more moves, of smaller pods."""
        worth = self._worth()
        size = (self._weights @ self._allocatable).tolist()
        usual = next(self._orders())
        smallest = sorted(
            usual, key=lambda at: (at not in self._soon, round(size[at] / worth[at], 9), self._largest(at))
        )
        for order in (tuple(usual), tuple(smallest)):
            if order not in self._loosely:
                packed = self._pack(order, tightly=False)
                self._loosely[order] = Proposal(packed.nodes, self._targets(packed.packing))
            yield self._loosely[order]

    def sets_between(self, tight: Sequence[str], loose: Sequence[str]) -> Iterator[list[str]]:
        """Trades more and more of the nodes with the largest pods for those that only `loose` has."""
        index, count = self._index, 1
        going = sorted(set(tight) - set(loose), key=lambda name: (-self._largest(index[name]), name))
        coming = sorted(set(loose) - set(tight), key=lambda name: (len(self._items[index[name]]), name))
        while count < min(len(going), len(coming)):
            yield self.allowed([*(each for each in tight if each not in going[:count]), *coming[:count]])
            count += 1 + count // 2

    def targets_for(self, nodes: Sequence[str]) -> dict[str, str]:
        """Places for as many as possible of the pods of exactly these nodes."""
        chosen, closed = [self._index[name] for name in nodes], self._closed.copy()
        closed[chosen] = True
        packing = Packing(self._free, closed, self._weights, (), _STEPS, tightly=False)
        items = [item for at in (*chosen, -1) for item in self._items[at]]
        if not packing.empty(chosen[0], items):
            packing.add(items)
        return self._targets(packing)

    def tally(self, nodes: Sequence[str] = ()) -> "Tally":
        tally = Tally(self)
        for name in nodes:
            tally.take(name)
        return tally

    def allowed(self, nodes: Sequence[str], emptied: Sequence[str] = ()) -> list[str]:
        """Those of the nodes, taken in turn, that the sums let go as well."""
        found, tally = [], self.tally(emptied)
        for name in nodes:
            if not tally.shortage(name):
                tally.take(name)
                found.append(name)
        return found

    def keep_share_for(self, waiting: Sequence[Pod]) -> None:
        """A pod that lacks only a large enough gap keeps that much free, so that room can be made for it."""
        lacks_a_gap: dict[Hashable, bool] = {}
        for pod in waiting:
            if (alike := equivalence_class(pod)) not in lacks_a_gap:
                lacks_a_gap[alike] = self._lacks_a_gap(pod)
            if lacks_a_gap[alike] and ((size := self._size(pod)) <= np.maximum(self._spare, 0)).all():
                self._spare -= size
                self._coming += size

    def lost_headroom(self, attempt: Attempt) -> str | None:
        """The sums take a pod to stay among nodes with the same taints. This goes by where each one went."""
        if not self._limits.headroom:
            return None
        room = np.where(self._closed, 0, self._free + self._given_back - self._wanted)
        emptied = [self._index[name] for name in attempt.nodes]
        for move in attempt.moves:
            room[:, self._index[move.pod.node or ""]] += self._size(move.pod)
            room[:, self._index[move.to or ""]] -= self._size(move.replacement)
        for pod, node in {pod.uid: (pod, node) for pod, node in attempt.started}.values():
            room[:, self._index[node]] -= self._size(pod) * (pod.uid in self._cluster.pods)
        room[:, emptied] = 0
        changed = {*emptied, *(self._index[move.to or ""] for move in attempt.moves)}
        groups = {self._alike[at] for at in changed if not self._closed[at]}
        sums = (room[:, np.equal(self._alike, group)].sum(axis=1) for group in sorted(groups))
        return next(filter(None, map(self._headroom_shortage, sums)), None)

    def most_removable(self) -> int:
        """No plan empties more nodes than this, since each resource must add up."""
        takes = np.sort(self._takes[:, [at for at in self._items if at >= 0]], axis=1).cumsum(axis=1)
        return int((takes <= np.maximum(self._spare, 0)[:, None]).sum(axis=1).min())

    def share_of(self, pods: Sequence[Pod], node: str) -> float:
        """About how many nodes like this one the pods would fill."""
        total, size = sum(map(self._size, pods)), self._allocatable[:, self._index[node]]
        return float(np.divide(total, size, out=np.zeros_like(size), where=size > 0).max())

    def _pack(self, order: Sequence[int], *, tightly: bool) -> _Packed:
        likely = map(self._index.__getitem__, self.allowed([self._names[at] for at in order]))
        packing = Packing(self._free, self._closed, self._weights, likely, _STEPS, tightly=tightly)
        packing.add(self._items[-1])
        emptied, tally = [], Tally(self)
        for at in order:
            if not tally.shortage(self._names[at]) and packing.empty(at, self._items[at]):
                tally.take(self._names[at])
                emptied.append(self._names[at])
        return _Packed(emptied, packing, tally)

    def _improve(self, packed: _Packed, order: Sequence[int]) -> _Packed:
        """Trades emptied nodes for ones that are worth more or have fewer pods, which may free one more."""
        (nodes, packing, tally), names, tries = packed, self._names, 0
        merits = {at: self.merit([names[at]]) for at in order}
        emptied = {self._index[name] for name in nodes}
        for at in sorted(set(order) - emptied, key=lambda at: (merits[at], -at), reverse=True):
            for other in sorted(emptied - self._soon, key=lambda at: (merits[at], at))[:_NODES_TO_TRADE]:
                if merits[other] >= merits[at] or tries > _MOST_TRADES:
                    break
                tally.take(names[other], -1)
                fits = not tally.shortage(names[at])
                tries += 10 if fits else 1
                if fits and packing.trade(other, self._items[other], at, self._items[at]):
                    tally.take(names[at])
                    emptied ^= {at, other}
                    break
                tally.take(names[other])
            if tries > _MOST_TRADES:
                break
        for at in order if emptied != {self._index[name] for name in nodes} else ():
            if at not in emptied and not tally.shortage(names[at]) and packing.empty(at, self._items[at]):
                tally.take(names[at])
                emptied.add(at)
        return _Packed([names[at] for at in order if at in emptied], packing, tally)

    def _targets(self, packing: Packing) -> dict[str, str]:
        return {item.uid: self._names[at] for item, at in packing.node_of.items()}

    def _orders(self) -> Iterator[list[int]]:
        """No one order is the best for every cluster. The first is, for most."""
        worth, names = self._worth(), self._names
        size = (self._weights @ self._allocatable).tolist()
        load = (self._weights @ self._load).tolist()
        moves = {at: len(items) for at, items in self._items.items() if at >= 0}
        keys: list[Callable[[int], tuple[float, ...]]] = [
            lambda at: (round(size[at] / worth[at], 9), moves[at]),
            lambda at: (moves[at] / worth[at], -worth[at]),
            lambda at: (load[at] / worth[at], moves[at]),
            lambda at: (-worth[at], moves[at]),
        ]
        if self._limits.max_moves is not None:
            # Both the moves and the room may run out, so each counts as a share of what there is.
            most, spare = self._limits.max_moves or 1, max(float(self._weights @ self._spare), 1e-9)
            keys.insert(0, lambda at: ((moves[at] / most + size[at] / spare) / worth[at],))
        for key in keys if sum(moves.values()) <= _PODS_FOR_ALL_ORDERS else keys[:1]:
            order = sorted(moves, key=lambda at: (key(at), self._costs[names[at]], load[at], at))
            yield sorted(self._evenly(order), key=lambda at: at not in self._soon)

    def _largest(self, at: int) -> float:
        return max((float(self._weights @ each.shape.size) for each in self._items[at]), default=0)

    def _worth(self) -> list[float]:
        prices = self._limits.prices
        return [max(prices.get(name, 0), 1e-9) if prices else 1 for name in self._names]

    def _evenly(self, order: list[int]) -> list[int]:
        """The largest domain sets how much must stay free, so its nodes go first."""
        left, ranks = np.bincount(self._domain).tolist(), {}
        for at in order if self._limits.domains else ():
            ranks[at] = -left[self._domain[at]]
            left[self._domain[at]] -= 1
        return sorted(order, key=ranks.__getitem__) if ranks else order

    def _scarcity(self) -> Vector:
        """What a unit of each resource is worth. The one that runs out first counts the most."""
        room = np.maximum(self._takes.sum(axis=1), 1)
        used = np.clip(1 - self._spare / room, 0.01, 1)
        weights: Vector = (used / used.max()) ** 2 / room * len(self._names)
        return weights

    def _lacks_a_gap(self, pod: Pod) -> bool:
        if evaluate(self._cluster, pod).exceeds_shared_limit:
            return False
        # No pod that can move frees a resource that the sums leave out.
        others = {
            name: amount for name, amount in pod.footprint.requests.items() if name not in self._resources
        }
        size, barred = self._size(pod)[:, None], self._barred(pod)
        usable = ~self._closed if barred is None else ~(self._closed | barred)
        if others:
            rooms = map(self._cluster.ledger.available, self._names)
            usable &= [all(room.get(name, 0) >= amount for name, amount in others.items()) for room in rooms]
        has_one, could_have_one = (
            (room[:, usable] >= size).all(axis=0).any() for room in (self._free, self._takes)
        )
        return bool(could_have_one and not has_one)

    def _headroom_shortage(self, beyond: Vector) -> str | None:
        short = self._short(beyond * self._has_headroom)
        return short and f"without it, the headroom would be {short} short"

    def _short(self, left: Vector) -> str | None:
        if left.min() > -0.5:
            return None
        lacking = zip(self._resources, left.tolist(), strict=True)
        return " and ".join(show_shortage(name, round(-amount)) for name, amount in lacking if amount <= -0.5)

    def _groups(self, keys: Sequence[Hashable]) -> list[int]:
        numbers: dict[Hashable, int] = {}
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def _read(self, plane: Plane) -> Vector:
        ledger = self._cluster.ledger
        rows = list(map(ledger.row, self._names))
        columns = (ledger.column(plane, name) for name in self._resources)
        return np.array([list(map(column.__getitem__, rows)) for column in columns], dtype=float)

    def _size(self, pod: Pod) -> Vector:
        return np.array([pod.footprint.requests.get(name, 0) for name in self._resources], dtype=float)

    def _shape_of(self, pod: Pod) -> Shape:
        terms = (term for term in pod.constraints.anti_affinity if term.topology_key == HOSTNAME)
        is_exclusive = bool(pod.footprint.ports) or any(
            selects(self._cluster, term, pod, pod) for term in terms
        )
        return Shape(self._size(pod), self._barred(pod), is_exclusive)

    def _barred(self, pod: Pod) -> Mask | None:
        wishes = pod.constraints
        key = (
            repr((wishes.node_selector, wishes.node_terms, wishes.tolerations)),
            pod.volumes.claims and pod.uid,
        )
        if key not in self._masks:
            offer = evaluate_some(self._cluster, pod, lambda rule: rule.name in _FIXED_RULES)
            refused = [self._index[name] for name in offer.names(Verdict.REFUSED, Verdict.REFUSED)]
            mask = np.zeros(len(self._names), dtype=bool)
            mask[refused] = True
            self._masks[key] = mask if refused else None
        return self._masks[key]


class Tally:
    """The sums that must hold once some nodes are emptied, however their pods are placed."""

    def __init__(self, proposer: Proposer) -> None:
        self._of, self._limits = proposer, proposer._limits
        self._spare, self._moves = proposer._spare.copy(), 0
        self._by_domain = np.zeros((len(self._limits.domains) + 1, len(self._spare)))
        np.add.at(self._by_domain, proposer._domain, proposer._holds.T)
        self._wanted = proposer._wanted
        self._beyond = np.zeros((max(proposer._alike, default=0) + 1, len(self._spare)))
        np.add.at(self._beyond, proposer._alike, (proposer._free * ~proposer._closed - self._wanted).T)

    def take(self, node: str, sign: int = 1) -> None:
        """With a sign of -1, the node is given back."""
        of, at = self._of, self._of._index[node]
        self._spare -= sign * of._takes[:, at]
        self._moves += sign * len(of._items[at])
        self._by_domain[of._domain[at]] -= sign * of._holds[:, at]
        self._beyond[of._alike[at]] -= sign * (of._takes[:, at] - self._wanted[:, at])

    def shortage(self, node: str) -> str | None:
        """Why the sums alone forbid emptying this node too."""
        of, limits, at = self._of, self._limits, self._of._index[node]
        takes = of._takes[:, at]
        spare = np.where(takes > 0, self._spare - takes, np.inf)
        if short := of._short(spare):
            others = " and those that wait or are yet to come" * bool(of._coming.any())
            return f"the other nodes are {short} short of holding its pods{others}"
        if limits.max_moves is not None and self._moves + len(of._items[at]) > limits.max_moves:
            return f"emptying it too would take more than --max-moves {limits.max_moves}"
        if limits.headroom and not of._closed[at]:
            beyond = self._beyond[of._alike[at]] - takes + self._wanted[:, at]
            if short := of._headroom_shortage(beyond):
                return short
        if limits.domains:
            by_domain = self._by_domain.copy()
            by_domain[of._domain[at]] -= of._holds[:, at]
            if short := of._short(spare - by_domain[:-1].max(axis=0)):
                return f"without it, the cluster would be {short} short after a loss"
        return None
