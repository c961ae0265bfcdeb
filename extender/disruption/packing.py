"""Vector bin packing on plain numbers. It only proposes: nothing here knows Kubernetes' rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappop, heappush
from random import Random

import numpy as np
from numpy.typing import NDArray

from extender_core.counts import add_count
from extender_core.packing import highest_first, rule_out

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
        self._siblings: dict[Shape, dict[int, int]] = {}
        self._weight_of: dict[Shape, float] = {}
        self._undo: list[tuple[Item, int, bool]] = []
        self._random, self._steps, self._tightly = Random(0), steps, tightly
        self._borrow_bits = _as_one_number(np.full(len(free), 2.0 ** (_BITS - 1)))
        self._room_left: dict[int, int] = {}  # by node, as one number with the borrow bits set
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
        number, steps, failures = len(heap), 0, dict[Item, int]()
        while heap:
            item = heappop(heap)[2]
            if (node := self._choose(item.shape)) is None:
                steps, self._steps = steps + 1, self._steps - 1
                add_count(failures, item, 1)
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
        self._bar(shape, scores, self._free)
        node = int(scores.argmin())
        return node if scores[node] < np.inf else None

    def _bar(self, shape: Shape, scores: Vector, room: Vector) -> None:
        siblings = self._siblings_of(shape)
        avoided = siblings if shape.is_exclusive or len(siblings) <= _MOST_SIBLINGS_AVOIDED else {}
        penalty = np.inf if shape.is_exclusive else _BESIDE_A_SIBLING
        rule_out(scores, room, shape.size, shape.barred, avoided, penalty)

    def _cheapest_push(self, shape: Shape, failures: dict[Item, int]) -> tuple[int, list[Item]] | None:
        """A node and the arrivals to take off it. A pod that has often found no room is the last to go."""
        scores = self._weights @ np.maximum(shape.size[:, None] - self._free, 0) + self._penalty
        self._bar(shape, scores, self._before)
        possible = np.flatnonzero(scores < np.inf)
        if not len(possible):
            return None
        nearest = possible[scores[possible].argsort(kind="stable")[:_NODES_TO_COMPARE]].tolist()
        nearest += [int(self._random.choice(possible)) for _ in range(2)]
        options = [(node, self._to_push(node, shape, failures)) for node in dict.fromkeys(nearest)]
        return min(
            options, key=lambda each: sum((failures.get(one, 0) + 0.5) * self._weight(one) for one in each[1])
        )

    def _to_push(self, node: int, shape: Shape, failures: dict[Item, int]) -> list[Item]:
        """It takes pods off until there is room, the easiest to place first, and puts back those it can."""
        room, bits, taken, pushed = self._room_left[node] - shape.amounts, self._borrow_bits, [], []
        for item in highest_first(self._arrivals[node], self._random.random, failures):
            if room & bits == bits:
                break
            taken.append(item)
            room += item.shape.amounts
        for item in reversed(taken):
            if (left := room - item.shape.amounts) & bits == bits:
                room = left
            else:
                pushed.append(item)
        return pushed

    def _shift(self, item: Item, node: int, *, arrives: bool) -> None:
        self._undo.append((item, node, arrives))
        add_count(self._siblings_of(item.shape), node, 1 if arrives else -1)
        if node not in self._room_left:
            self._room_left[node] = _as_one_number(self._before[:, node]) | self._borrow_bits
        if arrives:
            self._free[:, node] -= item.shape.size
            self._room_left[node] -= item.shape.amounts
            self._arrivals.setdefault(node, []).append(item)
            self.node_of[item] = node
        else:
            self._free[:, node] += item.shape.size
            self._room_left[node] += item.shape.amounts
            self._arrivals[node].remove(item)
            del self.node_of[item]

    def _siblings_of(self, shape: Shape) -> dict[int, int]:
        if shape not in self._siblings:
            self._siblings[shape] = dict(Counter(shape.homes))
        return self._siblings[shape]

    def _weight(self, item: Item) -> float:
        if (weight := self._weight_of.get(item.shape)) is None:
            weight = self._weight_of[item.shape] = float(self._weights @ item.shape.size)
        return weight
