"""Which pods an affinity term or a spread constraint is about."""

from collections.abc import Callable, Iterable
from functools import partial

from extender.model.constraints import Constraints, Labels, LabelSelector, PodTerm, Requirement, Spread
from extender.model.namespace import NAME_LABEL
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling.rule import CycleState
from extender.state.cluster import Cluster


def narrowed(
    selector: LabelSelector | None,
    labels: Labels,
    same: Iterable[str] | None,
    different: Iterable[str] | None = None,
) -> LabelSelector | None:
    """A selector with `matchLabelKeys` and `mismatchLabelKeys` merged in, as the API server does."""
    if selector is None or not (same or different):
        return selector
    # A stored pod's selector has them already, with the values that its labels had when it was created.
    known = labels.keys() - {each.key for each in selector.match_expressions or ()}
    added = [Requirement(key, "In", (labels[key],)) for key in same or () if key in known]
    added += [Requirement(key, "NotIn", (labels[key],)) for key in different or () if key in known]
    return LabelSelector(selector.match_labels, (*(selector.match_expressions or ()), *added))


def spread_selector(cluster: Cluster, selector: LabelSelector | None) -> LabelSelector | None:
    """The pods that a spread constraint counts. Before 1.38, an empty selector counts none."""
    is_empty = selector is not None and not (selector.match_labels or selector.match_expressions)
    return None if is_empty and cluster.minor_version < 38 else selector


def takes_part(wishes: Constraints, spread: Spread, keys: tuple[str, ...], node: Node) -> bool:
    """Whether a node counts for a spread constraint. It must have the labels `keys`."""
    return (
        all(key in node.labels for key in keys)
        and (spread.node_affinity_policy == "Ignore" or wishes.selects(node.name, node.labels))
        and not (spread.node_taints_policy == "Honor" and wishes.forbidding(node.taints))
    )


def selector_of(term: PodTerm, owner: Pod) -> LabelSelector | None:
    return narrowed(term.label_selector, owner.labels, term.match_label_keys, term.mismatch_label_keys)


def selects(cluster: Cluster, term: PodTerm, owner: Pod, other: Pod) -> bool:
    """Whether one of `owner`'s affinity terms is about `other`."""
    return _selects(cluster, term, owner.namespace, owner.labels, other)


def selecting(cluster: Cluster, term: PodTerm, owner: Pod) -> Callable[[Pod], bool]:
    """The test of `selects` for a cache to keep. It does not keep the whole of `owner` alive."""
    return partial(_selects, cluster, term, owner.namespace, owner.labels)


def _selects(cluster: Cluster, term: PodTerm, namespace: str, own: Labels, other: Pod) -> bool:
    if term.namespace_selector is None:
        in_namespace = other.namespace in (term.namespaces or (namespace,))
    else:
        labels = cluster.namespaces.get(other.namespace) or {NAME_LABEL: other.namespace}
        in_namespace = other.namespace in (term.namespaces or ()) or term.namespace_selector.matches(labels)
    if not in_namespace:
        return False
    selector = narrowed(term.label_selector, own, term.match_label_keys, term.mismatch_label_keys)
    return selector is not None and selector.matches(other.labels)


def selected_by_all(cluster: Cluster, terms: tuple[PodTerm, ...], owner: Pod) -> dict[int, int]:
    """How many bound pods every one of the terms is about, by ledger row."""
    tests = [selecting(cluster, term, owner) for term in terms]
    local = any(term.is_local for term in terms)
    return cluster.placed.matching(
        (owner.namespace, repr([(term, selector_of(term, owner)) for term in terms])),
        lambda other: all(test(other) for test in tests),
        owner.namespace if local else None,
        selector_of(terms[0], owner),
    )[0]


def nominees(cycle: CycleState) -> dict[str, list[Pod]]:
    """The nominated pods that count against this one, by node."""
    found: dict[str, list[Pod]] = {}
    for other in sorted(cycle.cluster.placed.nominated.values(), key=lambda each: each.key):
        if other.nominated and other.priority >= cycle.pod.priority:
            found.setdefault(other.nominated, []).append(other)
    return found
