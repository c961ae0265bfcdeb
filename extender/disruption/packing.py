"""Vector bin packing on plain numbers. It only proposes: nothing here knows Kubernetes' rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappop, heappush
from random import Random

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]

_STEPS_FOR_A_NODE, _STEPS_FOR_A_TRADE = 100, 12
_NODES_TO_COMPARE = 5
_LIKELY_TO_GO = 1e6
_BESIDE_A_SIBLING = 1e3
_MOST_SIBLINGS_AVOIDED = 64
_BITS = 66  # An amount has at most 64, and the highest shows whether a subtraction has had to borrow.


@dataclass(eq=False)
class Shape:
    """What the pods of one equivalence class share."""

    size: Vector  # by resource
    barred: Mask | None  # the nodes that never take it
    is_exclusive: bool = False  # No two may share a node.
    homes: list[int] = field(default_factory=list)

    @cached_property
    def amounts(self) -> int:
        return _as_one_number(self.size)


def _as_one_number(amounts: Vector) -> int:
    """Gives each resource its own bits, so that one subtraction serves them all. None may be negative."""
    return sum(int(amount) << _BITS * at for at, amount in enumerate(amounts.tolist()))


@dataclass(eq=False, slots=True)
class Item:
    uid: str
    shape: Shape


class Packing:
    """Empties node after node. Only the pods of emptied nodes move, and they may push each other on."""

    def __init__(
        self,
        free: Vector,
        closed: Mask,
        weights: Vector,
        likely_to_go: Iterable[int],
        steps: int,
        tightly: bool,
    ) -> None:
        """`free` has a row for each resource. `steps` limits the pushing."""
        self._before, self._free, self._weights = free, free.copy(), weights
        self._closed, self._penalty = closed, np.where(closed, np.inf, 0.0)
        self._penalty[list(likely_to_go)] += _LIKELY_TO_GO
        self._arrivals: dict[int, list[Item]] = {}
        self._siblings: dict[Shape, Counter[int]] = {}
        self._weight_of: dict[Shape, float] = {}
        self._undo: list[tuple[Item, int, bool]] = []
        self._random, self._steps, self._tightly = Random(0), steps, tightly
        self._borrow_bits = _as_one_number(np.full(len(free), 2.0 ** (_BITS - 1)))
        self._room_before: dict[int, int] = {}
        self.node_of: dict[Item, int] = {}

    def empty(self, node: int, items: Sequence[Item]) -> bool:
        """With False, the node stays and nothing has moved."""
        self._undo.clear()
        return self._empty(node, items, _STEPS_FOR_A_NODE)

    def trade(self, kept: int, its_items: Sequence[Item], node: int, items: Sequence[Item]) -> bool:
        """Keeps a node that was emptied, and empties another instead. With False, nothing has changed."""
        self._undo.clear()
        for item in its_items:
            self._shift(item, self.node_of[item], arrives=False)
        self._penalty[kept] = np.inf if self._closed[kept] else 0
        self._steps = max(self._steps, _STEPS_FOR_A_TRADE)
        if not (traded := self._empty(node, items, _STEPS_FOR_A_TRADE)):
            self._penalty[kept] = np.inf
        return traded

    def _empty(self, node: int, items: Sequence[Item], most_steps: int) -> bool:
        self._penalty[node] = np.inf
        arrived = list(self._arrivals.get(node, ()))
        for item in arrived:
            self._shift(item, node, arrives=False)
        if self._settle([*items, *arrived], most_steps):
            return True
        for item, at, arrives in reversed(self._undo.copy()):
            self._shift(item, at, arrives=not arrives)
        self._penalty[node] = np.inf if self._closed[node] else 0
        return False

    def add(self, items: Sequence[Item]) -> None:
        """Finds room for those of the pods that it can."""
        for item in sorted(items, key=self._weight, reverse=True):
            if (node := self._choose(item.shape)) is not None:
                self._shift(item, node, arrives=True)

    def _settle(self, items: list[Item], most_steps: int) -> bool:
        heap = sorted((-self._weight(item), number, item) for number, item in enumerate(items))
        number, steps, failures = len(heap), 0, Counter[Item]()
        while heap:
            item = heappop(heap)[2]
            if (node := self._choose(item.shape)) is None:
                steps, self._steps = steps + 1, self._steps - 1
                failures[item] += 1
                if steps > most_steps or self._steps < 0:
                    return False
                if (found := self._cheapest_push(item.shape, failures)) is None:
                    return False
                node, pushed = found
                for each in pushed:
                    self._shift(each, node, arrives=False)
                    heappush(heap, (-self._weight(each), number := number + 1, each))
            self._shift(item, node, arrives=True)
        return True

    def _choose(self, shape: Shape) -> int | None:
        left = self._free - shape.size[:, None]
        # Either the tightest node, or the one whose free room best matches what the pod asks for.
        scores = (self._weights if self._tightly else -shape.size * self._weights**2) @ left
        scores += self._penalty
        scores[left.min(axis=0) < 0] = np.inf
        self._bar(shape, scores)
        node = int(scores.argmin())
        return node if scores[node] < np.inf else None

    def _bar(self, shape: Shape, scores: Vector) -> None:
        if shape.barred is not None:
            scores[shape.barred] = np.inf
        siblings = self._siblings_of(shape)
        if shape.is_exclusive or len(siblings) <= _MOST_SIBLINGS_AVOIDED:
            scores[list(siblings)] += np.inf if shape.is_exclusive else _BESIDE_A_SIBLING

    def _cheapest_push(self, shape: Shape, failures: Counter[Item]) -> tuple[int, list[Item]] | None:
        """A node and the arrivals to take off it. A pod that has often found no room is the last to go."""
        size = shape.size[:, None]
        scores = self._weights @ np.maximum(size - self._free, 0) + self._penalty
        scores[(self._before < size).any(axis=0)] = np.inf
        self._bar(shape, scores)
        possible = np.flatnonzero(scores < np.inf)
        if not len(possible):
            return None
        nearest = possible[scores[possible].argsort(kind="stable")[:_NODES_TO_COMPARE]].tolist()
        nearest += [int(self._random.choice(possible)) for _ in range(2)]
        options = [(node, self._to_push(node, shape, failures)) for node in dict.fromkeys(nearest)]
        return min(
            options, key=lambda each: sum((failures[one] + 0.5) * self._weight(one) for one in each[1])
        )

    def _to_push(self, node: int, shape: Shape, failures: Counter[Item]) -> list[Item]:
        """It takes them all off, and puts back what still fits, the hardest to place first."""
        if node not in self._room_before:
            self._room_before[node] = _as_one_number(self._before[:, node]) | self._borrow_bits
        room, bits, pushed = self._room_before[node] - shape.amounts, self._borrow_bits, []
        luck, items = self._random.random, self._arrivals[node]
        ranks = [luck() - failures[each] if each in failures else luck() for each in items]
        for at in sorted(range(len(items)), key=ranks.__getitem__):
            if (left := room - items[at].shape.amounts) & bits == bits:
                room = left
            else:
                pushed.append(items[at])
        return pushed

    def _shift(self, item: Item, node: int, *, arrives: bool) -> None:
        self._undo.append((item, node, arrives))
        siblings = self._siblings_of(item.shape)
        if arrives:
            self._free[:, node] -= item.shape.size
            self._arrivals.setdefault(node, []).append(item)
            self.node_of[item] = node
            siblings[node] += 1
        else:
            self._free[:, node] += item.shape.size
            self._arrivals[node].remove(item)
            del self.node_of[item]
            siblings[node] -= 1
            if not siblings[node]:
                del siblings[node]

    def _siblings_of(self, shape: Shape) -> Counter[int]:
        if shape not in self._siblings:
            self._siblings[shape] = Counter(shape.homes)
        return self._siblings[shape]

    def _weight(self, item: Item) -> float:
        if (weight := self._weight_of.get(item.shape)) is None:
            weight = self._weight_of[item.shape] = float(self._weights @ item.shape.size)
        return weight
