"""Facts about nodes as columns for the core. Each is worked out once, and then kept current node by node."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from extender.model.constraints import Constraints, Taint
from extender.model.node import Node
from extender_core.column import Column
from extender_core.fit import OneOf, Predicate
from extender_core.ledger import Ledger
from extender_core.offer import Reason

MAX_COLUMNS = 256  # of each sort
FIRST_AMOUNT_COLUMNS = 8

T = TypeVar("T")


class Domains:
    """The values that a label has on the nodes. The column numbers them from 1, and has 0 for no value."""

    def __init__(self, value_of: Callable[[Node], str | None]) -> None:
        self.column = Column()
        self.numbers: dict[str, int] = {}
        self.values: dict[int, str] = {}
        self._value_of = value_of
        self._sizes: Counter[int] = Counter()
        self._unused: list[int] = []

    def count(self, by_row: dict[int, int]) -> dict[str, int]:
        """Sum counts by ledger row into counts by domain."""
        totals = self.column.group(by_row)
        totals.pop(0, None)
        return dict(zip(map(self.values.__getitem__, totals), totals.values(), strict=True))

    def check(self, reason: Reason, values: Iterable[str], *, inside: bool = True) -> OneOf:
        """Requires a node to be inside one of these domains, or else outside all of them."""
        return OneOf(reason, self.column, [self.numbers[each] for each in values], inside)

    def check_apart(self, reason: Reason, by_row: dict[int, int]) -> OneOf:
        """Requires a node to share no domain with any of these ledger rows."""
        return OneOf.apart_from(reason, self.column, by_row)

    def check_labelled(self, reason: Reason) -> OneOf:
        return OneOf(reason, self.column, [0], False)

    def set(self, row: int, node: Node | None) -> None:
        old, number = self.column[row], 0
        if node is not None and (value := self._value_of(node)) is not None:
            number = self.numbers.get(value) or (self._unused.pop() if self._unused else len(self.values) + 1)
            self.numbers[value], self.values[number] = number, value
            self._sizes[number] += 1
        self.column[row] = number
        if old:
            self._sizes[old] -= 1
            if not self._sizes[old]:
                del self.numbers[self.values.pop(old)]
                self._unused.append(old)


class NodeColumns:
    """A column's `key` must stand for everything, other than the node, that its cells depend on."""

    def __init__(self, ledger: Ledger, nodes: Mapping[str, Node]) -> None:
        self._ledger = ledger
        self._nodes = nodes
        self._domains: dict[Hashable, Domains] = {}
        self._amounts: dict[Hashable, tuple[Column, Callable[[Node], int]]] = {}
        self._most_amounts = FIRST_AMOUNT_COLUMNS
        self._dropped: deque[int] = deque(maxlen=MAX_COLUMNS)  # the hashes of recent keys
        self._answers: dict[Hashable, Column] = {}
        self._soft_taints = 0
        # This grows when a column stops being kept current, and when soft taints or a label's empty value
        # first appear or finally go.
        self.revision = 0

    def label(self, key: str) -> Domains:
        if found := self._domains.pop(name := ("label", key), None):
            self._domains[name] = found  # It is now the most recently used.
        return found or self.domains(name, lambda node: node.labels.get(key))

    def domains(self, key: Hashable, value_of: Callable[[Node], str | None]) -> Domains:
        def build() -> Domains:
            domains = Domains(value_of)
            for name, node in self._nodes.items():
                domains.set(self._ledger.row(name), node)
            return domains

        return self._recently_used(self._domains, key, build)

    def amounts(self, key: Hashable, amount_of: Callable[[Node], int]) -> Column:
        def build() -> tuple[Column, Callable[[Node], int]]:
            column = Column()
            for name, node in self._nodes.items():
                column[self._ledger.row(name)] = amount_of(node)
            return column, amount_of

        # A workload that has gone never asks again, so only those that live make this cache grow.
        if key not in self._amounts and hash(key) in self._dropped:
            self._most_amounts += 1
        return self._recently_used(self._amounts, key, build, self._most_amounts)[0]

    def among(self, reason: Reason, nodes: Iterable[str], *, inside: bool = True) -> OneOf:
        """Requires a node to be one of a few, or else none of them."""
        column = Column()
        for name in filter(self._nodes.__contains__, nodes):
            column[self._ledger.row(name)] = 1
        return OneOf(reason, column, [1], inside)

    def predicate(self, reason: Reason, key: Hashable, test: Callable[[Node], object]) -> Predicate:
        """A check that tests a node when it first meets it, and again only after the node has changed."""
        answers = self._recently_used(self._answers, (reason.rule, key), Column)
        return Predicate(reason, lambda name: test(self._nodes[name]), answers)

    def soft_taints(self, constraints: Constraints) -> Column | None:
        """How many PreferNoSchedule taints of each node a pod doesn't tolerate. None if no node has any."""

        def count(node: Node) -> int:
            return sum(not constraints.tolerates(taint) for taint in _soft_taints(node))

        return self.amounts(("soft taints", constraints.tolerations), count) if self._soft_taints else None

    def swap(self, row: int, old: Node | None, new: Node | None) -> None:
        had_soft_taints = bool(self._soft_taints)
        self._soft_taints += len(_soft_taints(new)) - len(_soft_taints(old))
        self.revision += had_soft_taints != bool(self._soft_taints)
        for domains in self._domains.values():
            blank = domains.numbers.get("")
            domains.set(row, new)
            self.revision += blank != domains.numbers.get("")
        for column, amount_of in self._amounts.values():
            column[row] = amount_of(new) if new else 0
        for column in self._answers.values():
            column[row] = 0

    def _recently_used(
        self, cache: dict[Hashable, T], key: Hashable, build: Callable[[], T], most: float = math.inf
    ) -> T:
        found = cache[key] = cache.pop(key) if key in cache else build()
        if len(cache) > min(most, MAX_COLUMNS):
            del cache[oldest := next(iter(cache))]
            self._dropped.append(hash(oldest))
            self.revision += 1
        return found


def _soft_taints(node: Node | None) -> list[Taint]:
    return [taint for taint in node.taints if taint.effect == "PreferNoSchedule"] if node else []
