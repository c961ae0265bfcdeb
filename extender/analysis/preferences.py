"""Finds the preferences that a plan gives up: those of moved pods that are less well met after it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from extender.disruption.plan import Move
from extender.model.constraints import LabelSelector, PodTerm, Spread
from extender.model.decoding import encode
from extender.model.pod import Pod
from extender.scheduling.upstream.terms import narrowed, selector_of, selects
from extender.state.cluster import Cluster


class GivenUp(NamedTuple):
    pod: Pod
    preference: str


def preferences_given_up(cluster: Cluster, moves: Sequence[Move]) -> list[GivenUp]:
    moves = [move for move in moves if {move.pod.node, move.to or move.pod.node} <= cluster.nodes.keys()]
    choosy = [move for move in moves if move.to and _has_wishes(move)]
    if not choosy:
        return []
    left = {move.pod.node for move in moves} - {move.to for move in moves}
    measure = _Measure(cluster, left)
    before = [dict(measure.faults(move.pod, move.pod.node or "")) for move in choosy]
    with cluster.fork() as future:
        for move in moves:
            future.remove_pod(move.pod.uid)
            if move.to:
                future.place(move.replacement, move.to)
        measure = _Measure(future, left)
        return [
            GivenUp(move.pod, words)
            for move, had in zip(choosy, before, strict=True)
            for (number, words), fault in measure.faults(move.pod, move.to or "")
            if fault > had[number, words]
        ]


def _has_wishes(move: Move) -> bool:
    """In a surge the old pod still counts, so a stock scheduler may break even a required spread."""
    return move.pod.constraints.has_preferences or bool(move.surges and move.pod.constraints.spread)


class _Measure:
    def __init__(self, cluster: Cluster, left: set[str | None]) -> None:
        """The nodes that pods have `left` count as cordoned."""
        self._cluster, self._left = cluster, left
        self._counts: dict[tuple[str, bytes, str], Counter[str | None]] = {}
        self._domains: dict[tuple[int, str, str | None], set[str]] = {}

    def faults(self, pod: Pod, name: str) -> Iterator[tuple[tuple[int, str], int]]:
        """Each preference, with how far the pod is from it on that node. 0 means that it is met."""
        wishes, labels = pod.constraints, self._cluster.nodes[name].labels
        weight = sum(
            each.weight for each in wishes.preferred_nodes if not each.preference.matches(name, labels)
        )
        yield (0, "its preferred nodes"), weight
        for number, (term, pull) in enumerate(wishes.preferred_pods):
            key, is_own = term.topology_key, selects(self._cluster, term, pod, pod)
            others = (
                self._by_domain(pod, term, selector_of(term, pod))[labels[key]] - is_own
                if key in labels
                else 0
            )
            words = f"to {'share' if pull > 0 else 'not share'} a {key} with certain pods"
            yield (number, words), int(others <= 0) if pull > 0 else others
        for number, spread in enumerate(wishes.soft_spread):
            yield (number, f"an even spread over {spread.topology_key}"), self._excess(pod, spread, name)
        for number, spread in enumerate(wishes.spread):
            yield (number, f"its maxSkew over {spread.topology_key}"), self._excess(pod, spread, name)

    def _excess(self, pod: Pod, spread: Spread, name: str) -> int:
        key, nodes = spread.topology_key, self._cluster.nodes
        selector = narrowed(spread.label_selector, pod.labels, spread.match_label_keys)
        counts = self._by_domain(pod, PodTerm(topology_key=key, label_selector=selector), selector)
        if (wishes := (id(pod.constraints), key, spread.node_taints_policy)) not in self._domains:
            usable = (node for node in nodes.values() if pod.constraints.selects(node.name, node.labels))
            if spread.node_taints_policy == "Honor":
                untainted = (node for node in usable if not pod.constraints.forbidding(node.taints))
                usable = (node for node in untainted if node.name not in self._left)
            self._domains[wishes] = {node.labels[key] for node in usable if key in node.labels}
        domains = self._domains[wishes]
        fewest = min((counts[each] for each in domains), default=0) if len(counts) >= len(domains) else 0
        return max(counts[nodes[name].labels.get(key)] - fewest - spread.max_skew, 0)

    def _by_domain(self, pod: Pod, term: PodTerm, selector: LabelSelector | None) -> Counter[str | None]:
        cluster, about = self._cluster, encode((selector, term.namespaces, term.namespace_selector))
        if (key := (pod.namespace, about, term.topology_key)) not in self._counts:
            counts = self._counts[key] = Counter()
            if selector is not None:
                matches, namespace = (
                    partial(selects, cluster, term, pod),
                    pod.namespace if term.is_local else None,
                )
                for row, count in cluster.placed.matching(key[:2], matches, namespace, selector)[0].items():
                    if node := cluster.nodes.get(cluster.ledger.name(row) or ""):
                        counts[node.labels.get(term.topology_key)] += count
        return self._counts[key]
