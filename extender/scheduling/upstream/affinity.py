"""Required pod affinity, and anti-affinity in both directions."""

from collections.abc import Iterator

from extender.model.constraints import PodTerm
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.selectors import show_selector
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.upstream.neighbours import Neighbours


def _about(term: PodTerm) -> str:
    return f"{show_selector(term.label_selector)} by {term.topology_key}"


class Attraction:
    """A pod's affinity. Only a pod that matches every term counts, for each of them."""

    def __init__(self, pod: Pod, neighbours: Neighbours) -> None:
        terms = pod.constraints.affinity
        self.keys = [term.topology_key for term in terms]
        self._reasons = [f"pod affinity ({_about(term)})" for term in terms]
        self._domains: set[tuple[str, str]] = set()
        for family in neighbours.families if terms else ():
            if all(neighbours.term_selects(term, pod, family.example) for term in terms):
                for _, node in family.members:
                    self._join(node)
        self._selects_itself = bool(terms) and all(neighbours.term_selects(term, pod, pod) for term in terms)

    @property
    def is_first(self) -> bool:
        """The first of a group of pods that want each other may start anywhere. The rest must follow it."""
        return self._selects_itself and not self._domains

    def obstacles(self, node: Node) -> Iterator[Obstacle]:
        for key, reason in zip(self.keys, self._reasons, strict=True):
            if key not in node.labels:
                yield Obstacle("pod_affinity", reason, f"has no {key} label")
            elif (key, node.labels[key]) not in self._domains and not self.is_first:
                yield Obstacle("pod_affinity", reason, f"no such pod in {node.labels[key]}")

    def left_behind(self) -> Obstacle:
        return Obstacle("pod_affinity", self._reasons[0])

    def _join(self, node: Node) -> None:
        self._domains.update((key, node.labels[key]) for key in self.keys if key in node.labels)


class Repulsion:
    """A pod's anti-affinity, and that of the pods already placed."""

    def __init__(self, pod: Pod, neighbours: Neighbours) -> None:
        self._pod, self._neighbours = pod, neighbours
        # For each kind of clash and its topology key: a pod that rules out each domain.
        self._clashes: dict[tuple[str, str, str], dict[str, Pod]] = {}
        for family in neighbours.families:
            for clash in self._clashes_with(family.example):
                holders, key = self._clashes.setdefault(clash, {}), clash[2]
                for other, node in family.members:
                    if key in node.labels:
                        holders.setdefault(node.labels[key], other)
        # By topology key: the terms that keep its replicas apart.
        self.between_replicas = {
            key: Obstacle(rule, reason) for rule, reason, key in self._own_clashes_with(pod)
        }

    def obstacles(self, node: Node) -> Iterator[Obstacle]:
        for (rule, reason, key), holders in self._clashes.items():
            if key in node.labels and (other := holders.get(node.labels[key])):
                where = "" if other.node == node.name else f" on {other.node}"
                yield Obstacle(rule, reason, f"{other.key}{where}", (other.key,))
        for other in self._neighbours.nominees.get(node.name, ()):
            for rule, reason, key in self._clashes_with(other):
                if key in node.labels:
                    yield Obstacle(rule, reason, f"{other.key} is nominated here", (other.key,))

    def _own_clashes_with(self, other: Pod) -> Iterator[tuple[str, str, str]]:
        for term in self._pod.constraints.anti_affinity:
            if self._neighbours.term_selects(term, self._pod, other):
                yield "pod_anti_affinity", f"pod anti-affinity ({_about(term)})", term.topology_key

    def _clashes_with(self, other: Pod) -> Iterator[tuple[str, str, str]]:
        own = list(self._own_clashes_with(other))
        yield from own
        for term in other.constraints.anti_affinity:
            # Replicas repel each other both ways, and saying it once is enough.
            said = any(key == term.topology_key for _, _, key in own)
            if not said and self._neighbours.term_selects(term, other, self._pod):
                reason = f"another pod's anti-affinity (by {term.topology_key})"
                yield "existing_pod_anti_affinity", reason, term.topology_key
