"""The node affinity that is added to a pod as its gate is lifted, so that a stock scheduler follows the plan.

Kubernetes lets a gated pod gain any preferred term, and its required terms gain expressions.
"""

from collections.abc import Collection, Mapping, Sequence
from math import ceil

from msgspec.structs import replace

from extender.model.constraints import (
    Affinity,
    Constraints,
    NodeAffinity,
    NodeSelector,
    NodeTerm,
    PreferredNodes,
    Requirement,
)

# No node has this label. It shows that the rest of a term is Berth's.
_MARK = Requirement("berth.internal/planned", "DoesNotExist")
_HEAVIEST = 100
# This bounds what is added to a pod.
_MOST_VALUES = 256

Domains = Mapping[str, Collection[str]]  # some values of each label


def with_plan(own: Constraints, node: str, avoided: Domains, barred: Domains) -> Constraints:
    """The node is only preferred, since nothing can be taken back once the gate is lifted."""
    there = NodeTerm((_MARK,), (Requirement("metadata.name", "In", (node,)),))
    # Together these outweigh the pod's own preferences, which the plan has allowed for.
    times = 1 + min(ceil(2 * sum(each.weight for each in own.preferred_nodes) / _HEAVIEST), 20)
    preferred = [*own.preferred_nodes, *[PreferredNodes(_HEAVIEST, there)] * times]
    if outside := _outside(avoided):
        # The scores are scaled to the best, so this decides wherever the planned node is not on offer.
        preferred.append(PreferredNodes(1, NodeTerm(outside)))
    terms = own.node_terms
    if outside := _outside(barred):
        narrowed = (
            replace(term, match_expressions=(*(term.match_expressions or ()), *outside))
            # An empty term matches no node, and must stay as it is.
            if term.match_expressions or term.match_fields
            else term
            for term in terms or ()
        )
        terms = (NodeTerm(outside),) if terms is None else tuple(narrowed)
    return replace(own, node_terms=terms, preferred_nodes=tuple(preferred), has_preferences=True)


def node_affinity_of(constraints: Constraints) -> NodeAffinity:
    required = None if constraints.node_terms is None else NodeSelector(constraints.node_terms)
    return NodeAffinity(required, constraints.preferred_nodes or None)


def without_plan(affinity: Affinity | None, *, bound: bool) -> Affinity | None:
    """Lets a workload's pods share their constraints again. A requirement counts until the pod is bound."""
    nodes = affinity.node_affinity if affinity else None
    if not (affinity and nodes and nodes.preferred and _is_marked(nodes.preferred[-1].preference)):
        return affinity
    preferred = tuple(each for each in nodes.preferred if not _is_marked(each.preference)) or None
    required = nodes.required
    if bound and required and (terms := required.node_selector_terms):
        own = tuple(map(_own_part, terms))
        required = None if own == (NodeTerm(),) else NodeSelector(own)
    affinity = replace(
        affinity, node_affinity=NodeAffinity(required, preferred) if required or preferred else None
    )
    return None if affinity == Affinity() else affinity


def _outside(domains: Domains) -> tuple[Requirement, ...]:
    found = [
        Requirement(key, "NotIn", tuple(sorted(values)[:_MOST_VALUES]))
        for key, values in domains.items()
        if values
    ]
    return (_MARK, *found) if found else ()


def _is_marked(term: NodeTerm) -> bool:
    return _MARK in (term.match_expressions or ())


def _own_part(term: NodeTerm) -> NodeTerm:
    given: Sequence[Requirement] = term.match_expressions or ()
    return (
        replace(term, match_expressions=tuple(given[: given.index(_MARK)]) or None)
        if _MARK in given
        else term
    )
