"""The pods that are on nodes or on their way, indexed for the rules and scores that look at neighbours."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from extender.model.constraints import LabelSelector
from extender.model.pod import Pod
from extender.state.counts import add_count
from extender.state.indexes.affinities import Affinities
from extender.state.indexes.selector_index import SelectorIndex

MAX_QUERIES = 1024
_ANY_LABELS = LabelSelector()


@dataclass(slots=True, eq=False)
class _Family:
    """Pods that no selector can tell apart, so that a selector is tried once for all of them."""

    example: Pod
    queries: list["_Query"]
    rows: dict[int, int] = field(default_factory=dict)  # of the bound pods
    assumed: dict[int, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Query:
    namespace: str | None
    selector: LabelSelector
    matches: Callable[[Pod], object]
    families: set[_Family] = field(default_factory=set)
    rows: dict[int, int] = field(default_factory=dict)
    assumed: dict[int, int] = field(default_factory=dict)


class PlacedPods:
    def __init__(self) -> None:
        self.nominated: dict[str, Pod] = {}  # by UID
        self.anti_affinity_keys: dict[str, int] = {}  # how many of their terms use each topology key
        self.affinities = Affinities()
        self.priorities: dict[int, int] = {}  # how many of them have each
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._families: dict[str, dict[Hashable, _Family]] = {}  # by namespace
        self._queries: dict[Hashable, _Query] = {}
        self._queries_by_label: SelectorIndex[_Query] = SelectorIndex()
        self._repelling: SelectorIndex[_Family] = SelectorIndex()  # by the selectors of their anti-affinity
        self.max_queries = MAX_QUERIES

    def on(self, node: str) -> Iterable[Pod]:
        """The pods that are bound or nominated to a node, in no fixed order."""
        return self._by_node.get(node, {}).values()

    def examples(self) -> list[Pod]:
        """One bound pod of each family."""
        families = (each for in_namespace in self._families.values() for each in in_namespace.values())
        return [each.example for each in families if each.rows]

    def matching(
        self, key: Hashable, matches: Callable[[Pod], object], namespace: str | None = None
    ) -> dict[int, int]:
        """How many bound pods match, by ledger row. Events keep the counts current for the next caller.

        `matches` may read only a pod's namespace, labels and constraints, and whether it is terminating.
        `key` must stand for everything else that it depends on.
        """
        return self.bound_and_assumed(key, matches, namespace)[0]

    def bound_and_assumed(
        self,
        key: Hashable,
        matches: Callable[[Pod], object],
        namespace: str | None = None,
        selector: LabelSelector = _ANY_LABELS,
    ) -> tuple[dict[int, int], dict[int, int]]:
        """The counts of `matching`, and those of the assumed pods, each on its likeliest node.

        If only pods that `selector` selects can match, naming it spares other pods the test.
        """
        query = self._queries.pop((key, namespace), None)
        if query is None:
            query = _Query(namespace, selector, matches)
            self._queries_by_label.add(namespace, selector, query, query)
            for each in self._families if namespace is None else [namespace]:
                for family in self._families.get(each, {}).values():
                    if matches(family.example):
                        family.queries.append(query)
                        query.families.add(family)
                        for row, count in family.rows.items():
                            add_count(query.rows, row, count)
                        for row, count in family.assumed.items():
                            add_count(query.assumed, row, count)
            self.forget_queries(keep=self.max_queries - 1)
        self._queries[key, namespace] = query
        return query.rows, query.assumed

    def repelling(self, pod: Pod, matches: Callable[[Pod], object]) -> dict[int, int]:
        """Like `matching`, for a test that only pods whose anti-affinity selects this one can pass."""
        rows: dict[int, int] = {}
        for family in set(self._repelling.candidates(pod.namespace, pod.labels)):
            if matches(family.example):
                # Most pods are repelled by one family alone, whose counts are copied in one step.
                rows |= {row: rows.get(row, 0) + n for row, n in family.rows.items()} if rows else family.rows
        return rows

    def forget_queries(self, keep: int = 0) -> None:
        while len(self._queries) > keep:
            oldest = self._queries.pop(next(iter(self._queries)))
            self._queries_by_label.remove(oldest.namespace, oldest.selector, oldest)
            for family in oldest.families:
                family.queries.remove(oldest)

    def count(self, pod: Pod, node: str, row: int, sign: int) -> None:
        on_node = self._by_node.get(node) or self._by_node.setdefault(node, {})
        for pods in (on_node,) if pod.node else (on_node, self.nominated):
            if sign > 0:
                pods[pod.uid] = pod
            else:
                del pods[pod.uid]
        if not on_node:
            del self._by_node[node]
        add_count(self.priorities, pod.priority, sign)
        for term in pod.constraints.anti_affinity:
            add_count(self.anti_affinity_keys, term.topology_key, sign)
        if pod.node:
            self._count_in_family(pod, row, sign)

    def count_assumed(self, pod: Pod, row: int, sign: int) -> None:
        if row:
            self._count_in_family(pod, row, sign, assumed=True)

    def _count_in_family(self, pod: Pod, row: int, sign: int, *, assumed: bool = False) -> None:
        if pod.constraints.preferred_pods or pod.constraints.affinity:
            self.affinities.count(pod, row, sign)
        # The pods of one workload share these objects, and the family's example keeps them alive.
        key = id(pod.labels), id(pod.constraints), pod.terminating
        families = self._families.get(pod.namespace) or self._families.setdefault(pod.namespace, {})
        family = families.get(key) or families.setdefault(key, self._new_family(pod))
        add_count(family.assumed if assumed else family.rows, row, sign)
        for query in family.queries:
            add_count(query.assumed if assumed else query.rows, row, sign)
        if not (family.rows or family.assumed):
            for query in families.pop(key).queries:
                query.families.remove(family)
            for number, term in enumerate(pod.constraints.anti_affinity):
                if term.label_selector is not None:
                    self._repelling.remove(None, term.label_selector, (family, number))
            if not families:
                del self._families[pod.namespace]

    def _new_family(self, pod: Pod) -> _Family:
        family = _Family(pod, [])
        for number, term in enumerate(pod.constraints.anti_affinity):
            if term.label_selector is not None:
                self._repelling.add(None, term.label_selector, (family, number), family)
        for query in self._queries_by_label.candidates(pod.namespace, pod.labels):
            if query.matches(pod):
                family.queries.append(query)
                query.families.add(family)
        return family
