"""The nodes that a plan or a simulation changes, as they are before it and after."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from extender.analysis.simulate.outcome import Layout
from extender.analysis.simulate.simulation import Simulation
from extender.disruption.goals.make_room import MakeRoom
from extender.disruption.goals.start_pod import StartPod
from extender.disruption.plan import MovePlan
from extender.model.pod import Pod
from extender.model.units import in_usual_order
from extender.reports.usage import Use
from extender.state.cluster import Cluster
from extender.web.drawing import Part
from extender.web.views.cluster import MOST_DRAWN, bound_to, parts_of
from extender_core.ledger import Plane


class Side(NamedTuple):
    """A node at one moment."""

    allocatable: Mapping[str, int]
    reserved: dict[str, int]
    staying: list[Pod]
    moving: list[Pod]

    def bar(self, resource: str) -> tuple[Use, list[Part]]:
        moving = set(map(id, self.moving))
        parts = parts_of([*self.staying, *self.moving], resource, lambda pod: id(pod) in moving)
        requested = sum(each.amount for each in parts)
        return Use(self.allocatable.get(resource, 0), requested, 0, self.reserved.get(resource, 0)), parts


class Change(NamedTuple):
    node: str
    tag: str | None
    before: Side | None  # A node that is added has none, and one that is lost has no `after`.
    after: Side | None


class Changes(NamedTuple):
    drawn: list[Change]
    more: int
    resources: list[str]


def changes_of_plan(cluster: Cluster, plan: MovePlan) -> Changes:
    gone, emptied = {move.pod.uid for move in plan.moves}, set(plan.emptied)
    arriving: dict[str, list[Pod]] = {}
    for move in plan.moves:
        arriving.setdefault(move.to or "", []).append(move.replacement)
    unmet = {(each.node, each.subject) for each in plan.unresolved}
    # Several moves may serve one goal. The pod of any other kind of goal is among the moves already.
    starting = (goal for goal in plan.goals if isinstance(goal, MakeRoom | StartPod))
    for goal in {(goal.node, goal.subject, goal.pod.key): goal for goal in starting}.values():
        if (goal.node, goal.subject) not in unmet:
            arriving.setdefault(goal.node, []).append(goal.pod)

    def change(name: str) -> Change:
        allocatable, reserved = cluster.nodes[name].allocatable, cluster.ledger.read(Plane.RESERVED, name)
        new, still_reserved = arriving.get(name, []), Counter(reserved)
        # A DaemonSet's pod takes the room that was reserved for it, and the place of an older one.
        daemon_sets = {pod.daemon_set for pod in new if pod.daemon_set}
        for key, reservation in cluster.reservations.by_node.get(name, {}).items():
            if key in daemon_sets:
                still_reserved -= Counter(reservation.held())
        staying, leaving = list[Pod](), list[Pod]()
        for pod in bound_to(cluster, name):
            (leaving if pod.uid in gone or pod.daemon_set in daemon_sets else staying).append(pod)
        before = Side(allocatable, reserved, staying, leaving)
        after = Side(allocatable, still_reserved, staying, new)
        return Change(name, "emptied" if name in emptied else None, before, after)

    names = [*plan.emptied, *(move.pod.node for move in plan.moves), *sorted(arriving)]
    touched = [name for name in dict.fromkeys(names) if name and name in cluster.nodes]
    return _changes(map(change, _some(touched)), len(touched))


def changes_of_simulation(answer: Simulation) -> Changes:
    if answer.outcome.after is None:
        return Changes([], 0, [])
    question, before, after = answer.question, answer.before.layout, answer.outcome.after.layout
    # A pod's replacement keeps its UID, and may get the same node.
    stayed = {(pod.uid, pod.node) for pod in before.pods} & {(pod.uid, pod.node) for pod in after.pods}
    stayed -= {(each.pod.uid, each.pod.node) for each in answer.outcome.placements}
    earlier, later = _sides(before, stayed), _sides(after, stayed)
    tags = dict.fromkeys([*question.drain, *answer.spare], "drained")
    tags |= {pod.node: "blocked" for pod, _ in answer.outcome.blocked if pod.node}
    lost = [*question.lose, *(answer.losses[0].nodes if answer.losses else ())]
    tags |= dict.fromkeys(sorted(later.keys() - earlier.keys()), "new") | dict.fromkeys(lost, "lost")
    for name in lost:
        later.pop(name, None)
    moved = {name for sides in (earlier, later) for name, side in sides.items() if side.moving}
    touched = list(dict.fromkeys([*tags, *sorted(moved)]))
    drawn = (Change(name, tags.get(name), earlier.get(name), later.get(name)) for name in _some(touched))
    return _changes(drawn, len(touched))


def _sides(layout: Layout, stayed: set[tuple[str, str | None]]) -> dict[str, Side]:
    sides = {
        name: Side(node.allocatable, layout.reserved.get(name, {}), [], [])
        for name, node in layout.nodes.items()
    }
    for pod in layout.pods:
        if side := sides.get(pod.node or ""):
            (side.staying if (pod.uid, pod.node) in stayed else side.moving).append(pod)
    return sides


def _some(names: Sequence[str]) -> Sequence[str]:
    """A long answer draws some of the nodes that pods leave, and as many of those that they go to."""
    return names if len(names) <= MOST_DRAWN else [*names[: MOST_DRAWN // 2], *names[-MOST_DRAWN // 2 :]]


def _changes(changes: Iterable[Change], touched: int) -> Changes:
    drawn = list(changes)
    moving = (pod for each in drawn for side in (each.before, each.after) if side for pod in side.moving)
    asked = {name for pod in moving for name, amount in pod.footprint.requests.items() if amount}
    resources = in_usual_order(dict.fromkeys({"cpu", "memory", *asked} - {"pods"}, 0))
    return Changes(drawn, touched - len(drawn), list(resources))
