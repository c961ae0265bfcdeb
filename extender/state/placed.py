"""The pods that are bound or nominated to nodes, indexed for the rules that look at a pod's neighbours."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from extender.model.pod import Pod
from extender.state.counts import add_count

MAX_QUERIES = 1024


@dataclass(slots=True, eq=False)
class _Family:
    """Bound pods that no selector can tell apart, so that a selector is tried once for all of them."""

    example: Pod
    queries: list["_Query"]
    rows: dict[int, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Query:
    namespace: str | None
    matches: Callable[[Pod], object]
    families: set[_Family] = field(default_factory=set)
    rows: dict[int, int] = field(default_factory=dict)


class PlacedPods:
    def __init__(self) -> None:
        self.nominated: dict[str, Pod] = {}  # by UID
        self.anti_affinity_keys: dict[str, int] = {}  # how many of their terms use each topology key
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._families: dict[str, dict[Hashable, _Family]] = {}  # by namespace
        self._queries: dict[Hashable, _Query] = {}

    def on(self, node: str) -> Iterable[Pod]:
        """The pods that are bound or nominated to a node, in no fixed order."""
        return self._by_node.get(node, {}).values()

    def examples(self) -> list[Pod]:
        """One bound pod of each family."""
        return [each.example for families in self._families.values() for each in families.values()]

    def matching(
        self, key: Hashable, matches: Callable[[Pod], object], namespace: str | None = None
    ) -> dict[int, int]:
        """How many bound pods match, by ledger row. Events keep the counts current for the next caller.

        `matches` may read only a pod's namespace, labels and constraints, and whether it is terminating.
        `key` must stand for everything else that it depends on.
        """
        query = self._queries.pop((key, namespace), None)
        if query is None:
            query = _Query(namespace, matches)
            for each in self._families if namespace is None else [namespace]:
                for family in self._families.get(each, {}).values():
                    if matches(family.example):
                        family.queries.append(query)
                        query.families.add(family)
                        for row, count in family.rows.items():
                            add_count(query.rows, row, count)
            self.forget_queries(keep=MAX_QUERIES - 1)
        self._queries[key, namespace] = query
        return query.rows

    def forget_queries(self, keep: int = 0) -> None:
        while len(self._queries) > keep:
            oldest = self._queries.pop(next(iter(self._queries)))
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
        for term in pod.constraints.anti_affinity:
            add_count(self.anti_affinity_keys, term.topology_key, sign)
        if pod.node:
            self._count_in_family(pod, row, sign)

    def _count_in_family(self, pod: Pod, row: int, sign: int) -> None:
        # The pods of one workload share these objects, and the family's example keeps them alive.
        key = id(pod.labels), id(pod.constraints), pod.terminating
        families = self._families.get(pod.namespace) or self._families.setdefault(pod.namespace, {})
        family = families.get(key) or families.setdefault(key, self._new_family(pod))
        add_count(family.rows, row, sign)
        for query in family.queries:
            add_count(query.rows, row, sign)
        if not family.rows:
            for query in families.pop(key).queries:
                query.families.remove(family)
            if not families:
                del self._families[pod.namespace]

    def _new_family(self, pod: Pod) -> _Family:
        family = _Family(pod, [])
        for query in self._queries.values():
            if query.namespace in (None, pod.namespace) and query.matches(pod):
                family.queries.append(query)
                query.families.add(family)
        return family
