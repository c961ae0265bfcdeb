"""The pods that affinity and spread look at."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from extender.model.constraints import Labels, LabelSelector, PodTerm, Requirement
from extender.model.namespace import NAME_LABEL, NamespaceLabels
from extender.model.node import Node
from extender.model.pod import Pod


def narrowed(
    selector: LabelSelector | None,
    labels: Labels,
    same: Iterable[str] | None,
    different: Iterable[str] | None = None,
) -> LabelSelector | None:
    """A selector with `matchLabelKeys` and `mismatchLabelKeys` merged in, as the API server does."""
    if selector is None or not (same or different):
        return selector
    added = [Requirement(key, "In", (labels[key],)) for key in same or () if key in labels]
    added += [Requirement(key, "NotIn", (labels[key],)) for key in different or () if key in labels]
    return LabelSelector(selector.match_labels, (*(selector.match_expressions or ()), *added))


@dataclass(slots=True)
class Family:
    """Bound pods with one namespace, labels and anti-affinity, so that a selector is tried once for all."""

    example: Pod
    members: list[tuple[Pod, Node]] = field(default_factory=list)


class Neighbours:
    def __init__(
        self, pod: Pod, pods: Iterable[Pod], nodes: Mapping[str, Node], namespaces: NamespaceLabels
    ) -> None:
        self.namespaces = namespaces
        self.guessed_namespaces = False  # a selector needed labels that aren't known
        self.nominees: dict[str, list[Pod]] = {}
        looks_around = bool(
            pod.constraints.affinity or pod.constraints.anti_affinity or pod.constraints.spread
        )
        families: dict[tuple[str, int, int], Family] = {}
        for other in pods:
            anti_affinity = other.constraints.anti_affinity
            if not (looks_around or anti_affinity) or not other.holds_room or other.uid == pod.uid:
                continue
            if other.node is None:
                if other.nominated and other.priority >= pod.priority:
                    self.nominees.setdefault(other.nominated, []).append(other)
            elif node := nodes.get(other.node):
                # The pods of one workload share these objects.
                key = other.namespace, id(other.labels), id(anti_affinity)
                family = families.get(key) or families.setdefault(key, Family(other))
                family.members.append((other, node))
        self.families = list(families.values())

    def term_selects(self, term: PodTerm, owner: Pod, other: Pod) -> bool:
        """Whether one of `owner`'s affinity terms is about `other`."""
        if term.namespace_selector is None and other.namespace not in (term.namespaces or (owner.namespace,)):
            return False
        selector = narrowed(
            term.label_selector, owner.labels, term.match_label_keys, term.mismatch_label_keys
        )
        if selector is None or not selector.matches(other.labels):
            return False
        if term.namespace_selector is None or other.namespace in (term.namespaces or ()):
            return True
        return self._selects_namespace(term.namespace_selector, other.namespace)

    def _selects_namespace(self, selector: LabelSelector, namespace: str) -> bool:
        labels = self.namespaces.get(namespace)
        if labels is None:
            keys = {*(selector.match_labels or ()), *(each.key for each in selector.match_expressions or ())}
            self.guessed_namespaces |= bool(keys - {NAME_LABEL})
        return selector.matches(labels or {NAME_LABEL: namespace})
