"""The pods that are on nodes or on their way, indexed for the rules and scores that look at neighbours."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from extender.model.constraints import LabelSelector
from extender.model.pod import Pod
from extender.state.indexes.affinities import Affinities
from extender.state.indexes.selector_index import SelectorIndex
from extender_core.counts import add_count, list_under

_FEW_CLASSES = 32
MAX_QUERIES = 1024
_ANY_LABELS = LabelSelector()


@dataclass(slots=True, eq=False)
class _PodClass:
    """An equivalence class: no selector can tell its pods apart, so each is tried once for all of them."""

    example: Pod
    queries: list["_Query"]
    rows: dict[int, int] = field(default_factory=dict)  # of the bound pods
    assumed: dict[int, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Query:
    namespace: str | None
    selector: LabelSelector
    matches: Callable[[Pod], object]
    classes: set[_PodClass] = field(default_factory=set)
    rows: dict[int, int] = field(default_factory=dict)
    assumed: dict[int, int] = field(default_factory=dict)


class PlacedPods:
    def __init__(self) -> None:
        self.nominated: dict[str, Pod] = {}  # by UID
        self.anti_affinity_keys: dict[str, int] = {}  # how many of their terms use each topology key
        self.affinities = Affinities()
        self.priorities: dict[int, int] = {}  # how many of them have each
        self._by_node: dict[str, list[Pod]] = {}
        self._classes: dict[str, dict[Hashable, _PodClass]] = {}  # by namespace
        self._classes_by_label: dict[str, dict[tuple[str, str], list[_PodClass]]] = {}  # made on demand
        self._queries: dict[Hashable, _Query] = {}
        self._queries_by_label: SelectorIndex[_Query] = SelectorIndex()
        self._repelling: SelectorIndex[_PodClass] = SelectorIndex()  # by the selectors of their anti-affinity
        self.max_queries = MAX_QUERIES
        self.revision = 0  # This grows whenever counts that `matching` returned stop being kept current.

    def on(self, node: str) -> Iterable[Pod]:
        """The pods that are bound or nominated to a node, in no fixed order."""
        return self._by_node.get(node, ())

    def examples(self) -> list[Pod]:
        """One bound pod of each equivalence class."""
        classes = (each for in_namespace in self._classes.values() for each in in_namespace.values())
        return [each.example for each in classes if each.rows]

    def matching(
        self,
        key: Hashable,
        matches: Callable[[Pod], object],
        namespace: str | None = None,
        selector: LabelSelector | None = None,
    ) -> tuple[dict[int, int], dict[int, int]]:
        """How many bound pods match, by ledger row, and how many assumed ones, each on its likeliest node.

        Events keep the counts current for the next caller. `matches` may read only a pod's namespace, labels
        and constraints, and whether it is terminating. `key` must stand for everything else that it depends
        on. If only pods that `selector` selects can match, naming it spares other pods the test.
        """
        query = self._queries.pop((key, namespace), None)
        if query is None:
            selector = selector or _ANY_LABELS
            query = _Query(namespace, selector, matches)
            self._queries_by_label.add(namespace, selector, query, query)
            for each in self._classes if namespace is None else [namespace]:
                for alike in self._selectable(each, selector):
                    if matches(alike.example):
                        alike.queries.append(query)
                        query.classes.add(alike)
                        for row, count in alike.rows.items():
                            add_count(query.rows, row, count)
                        for row, count in alike.assumed.items():
                            add_count(query.assumed, row, count)
            self.forget_queries(keep=self.max_queries - 1)
        self._queries[key, namespace] = query
        return query.rows, query.assumed

    def _selectable(self, namespace: str, selector: LabelSelector) -> Iterable[_PodClass]:
        """A plan asks about every workload, and must not walk over a whole namespace for each."""
        classes = self._classes.get(namespace, {})
        if not selector.match_labels or len(classes) < _FEW_CLASSES:
            return classes.values()
        filed = self._classes_by_label.get(namespace)
        if filed is None:
            filed = self._classes_by_label[namespace] = {}
            for alike in classes.values():
                for label in alike.example.labels.items():
                    list_under(filed, label, alike, 1)
        return min((filed.get(label, ()) for label in selector.match_labels.items()), key=len)

    def may_repel(self, pod: Pod) -> bool:
        """False if no pod that is bound or nominated has an anti-affinity to this one."""
        return bool(self.nominated or self._repelling.candidates(pod.namespace, pod.labels))

    def repelling(self, pod: Pod, matches: Callable[[Pod], object]) -> dict[int, int]:
        """The bound pods of `matching`, for a test that only pods that repel this one can pass."""
        rows: dict[int, int] = {}
        for alike in set(self._repelling.candidates(pod.namespace, pod.labels)):
            if matches(alike.example):
                # Most pods are repelled by one class alone, whose counts are copied in one step.
                rows |= {row: rows.get(row, 0) + n for row, n in alike.rows.items()} if rows else alike.rows
        return rows

    def forget_queries(self, keep: int = 0) -> None:
        while len(self._queries) > keep:
            self.revision += 1
            oldest = self._queries.pop(next(iter(self._queries)))
            self._queries_by_label.remove(oldest.namespace, oldest.selector, oldest)
            for alike in oldest.classes:
                alike.queries.remove(oldest)

    def count(self, pod: Pod, node: str, row: int, sign: int) -> None:
        list_under(self._by_node, node, pod, sign)
        add_count(self.priorities, pod.priority, sign)
        for term in pod.constraints.anti_affinity:
            add_count(self.anti_affinity_keys, term.topology_key, sign)
        if pod.node:
            self._count_in_class(pod, row, sign)
        elif sign > 0:
            self.nominated[pod.uid] = pod
        else:
            del self.nominated[pod.uid]

    def count_assumed(self, pod: Pod, row: int, sign: int) -> None:
        if row:
            self._count_in_class(pod, row, sign, assumed=True)

    def _count_in_class(self, pod: Pod, row: int, sign: int, assumed: bool = False) -> None:
        constraints = pod.constraints
        if constraints.preferred_pods or constraints.affinity:
            self.affinities.count(pod, row, sign)
        # The pods of one workload share these objects, and the class's example keeps them alive.
        key = id(pod.labels), id(constraints), pod.terminating
        classes = self._classes.get(pod.namespace) or self._classes.setdefault(pod.namespace, {})
        alike = classes.get(key) or classes.setdefault(key, self._new_class(pod))
        add_count(alike.assumed if assumed else alike.rows, row, sign)
        for query in alike.queries:
            add_count(query.assumed if assumed else query.rows, row, sign)
        if not (alike.rows or alike.assumed):
            for query in classes.pop(key).queries:
                query.classes.remove(alike)
            if (filed := self._classes_by_label.get(pod.namespace)) is not None:
                for label in pod.labels.items():
                    list_under(filed, label, alike, -1)
            for number, term in enumerate(pod.constraints.anti_affinity):
                if term.label_selector is not None:
                    self._repelling.remove(None, term.label_selector, (alike, number))
            if not classes:
                del self._classes[pod.namespace]
                self._classes_by_label.pop(pod.namespace, None)

    def _new_class(self, pod: Pod) -> _PodClass:
        alike = _PodClass(pod, [])
        if (filed := self._classes_by_label.get(pod.namespace)) is not None:
            for label in pod.labels.items():
                list_under(filed, label, alike, 1)
        for number, term in enumerate(pod.constraints.anti_affinity):
            if term.label_selector is not None:
                self._repelling.add(None, term.label_selector, (alike, number), alike)
        for query in self._queries_by_label.candidates(pod.namespace, pod.labels):
            if query.matches(pod):
                alike.queries.append(query)
                query.classes.add(alike)
        return alike
