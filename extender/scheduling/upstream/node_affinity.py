"""A pod's node selector and its required node affinity."""

from collections.abc import Iterator
from functools import partial

from extender.model.selectors import show_terms
from extender.scheduling.changes import with_constraints
from extender.scheduling.rule import CycleState, Measure, NodeFilter, Obstacle, Remedy
from extender_core.fit import Check


class NodeSelector(NodeFilter):
    name = "node_selector"
    checked_by_kubelet = selects_nodes = True
    reads = ("constraints.node_selector",)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if pairs := cycle.pod.constraints.node_selector:
            yield cycle.cluster.columns.predicate(
                self.reason("outside its node selector"),
                pairs,
                lambda node: all(node.labels.get(key) == value for key, value in pairs),
            )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        labels = cycle.cluster.nodes[node].labels
        for key, value in cycle.pod.constraints.node_selector:
            if labels.get(key) != value:
                has = f"has {key}={labels[key]}" if key in labels else ""
                yield self.obstacle(f"outside its node selector ({key}={value})", (key, value), has)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        labels, pairs = cycle.cluster.nodes[node].labels, cycle.pod.constraints.node_selector
        wrong = ", ".join(f"{key}={value}" for key, value in pairs if labels.get(key) != value)
        kept = tuple((key, value) for key, value in pairs if labels.get(key) == value)
        text = f"correct or drop {wrong} in its node selector"
        yield Remedy(self.name, text, 5, partial(with_constraints, node_selector=kept), overrides=True)


class NodeAffinity(NodeFilter):
    name = "node_affinity"
    checked_by_kubelet = selects_nodes = True
    reads = ("constraints.node_terms",)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if (terms := cycle.pod.constraints.node_terms) is not None:
            yield cycle.cluster.columns.predicate(
                self.reason(f"outside its node affinity ({show_terms(terms)})", subject=terms),
                terms,
                lambda node: any(term.matches(node.name, node.labels) for term in terms),
            )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        if not cycle.pod.daemon_set:
            text = "correct or drop its required node affinity"
            yield Remedy(self.name, text, 5, partial(with_constraints, node_terms=None), overrides=True)
