"""Cordons, taints, the node selector and required node affinity."""

from collections.abc import Iterator

from extender.model.constraints import Constraints, NodeTerm, Taint
from extender.model.node import CORDON, Node
from extender.model.selectors import show_requirement
from extender.scheduling.obstacle import Obstacle


def show_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' + taint.value if taint.value else ''}:{taint.effect}"


def _show_term(term: NodeTerm) -> str:
    requirements = (*(term.match_expressions or ()), *(term.match_fields or ()))
    return ",".join(map(show_requirement, requirements)) or "an empty term"


class Eligibility:
    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        terms = " or ".join(map(_show_term, constraints.node_terms or ())) or "no terms"
        self._outside_affinity = Obstacle("node_affinity", f"outside its node affinity ({terms})")

    def obstacles(self, node: Node) -> Iterator[Obstacle]:
        constraints = self._constraints
        if node.admits(constraints):
            return
        if node.unschedulable and not constraints.tolerates(CORDON):
            yield Obstacle("cordon", "cordoned")
        for taint in constraints.forbidding(node.taints):
            if not (node.unschedulable and taint == CORDON):
                yield Obstacle("taint", f"untolerated taint {show_taint(taint)}")
        for key, value in constraints.node_selector:
            if node.labels.get(key) != value:
                has = f"has {key}={node.labels[key]}" if key in node.labels else ""
                yield Obstacle("node_selector", f"outside its node selector ({key}={value})", has)
        terms = constraints.node_terms
        if terms is not None and not any(term.matches(node.name, node.labels) for term in terms):
            yield self._outside_affinity
