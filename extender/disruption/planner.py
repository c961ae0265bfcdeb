"""Plans node after node in one fork, so that no two moves count on the same room or the same budget."""

from collections.abc import Container, Hashable, Iterable

from extender.disruption.destinations import equivalence_class
from extender.disruption.goal import Goal
from extender.disruption.plan import MoveOptions, MovePlan, Step, Stuck, Unresolved
from extender.disruption.search import PlanState, Search, unchecked_of
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT
from extender.scheduling.placement import bind, place
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause

# A move often frees more than is needed, so a node that was passed over may be helped in a later round.
_ROUNDS = 3


def plan_moves(cluster: Cluster, goals: Iterable[Goal], options: MoveOptions) -> MovePlan:
    ordered = sorted(goals, key=lambda goal: (not goal.due, goal.node, -goal.priority, goal.subject))
    with cluster.fork():
        return Planner(cluster, options).plan(ordered)


class Planner:
    def __init__(self, cluster: Cluster, options: MoveOptions) -> None:
        self._cluster, self.state, self._plan = cluster, PlanState(cluster, options), MovePlan()

    def plan(self, goals: list[Goal]) -> MovePlan:
        cluster, state = self._cluster, self.state
        groups: dict[tuple[bool, str], list[Goal]] = {}
        for goal in goals:
            if goal.due and not goal.obstacles(cluster):
                self.settle(Step(goal.node, (goal,), met_now=True))
                continue
            groups.setdefault((goal.due, goal.node), []).append(goal)
            if pod := goal.placeholder(cluster):
                cluster.placeholders.add(Placeholder(pod, goal.node, PlaceholderCause.PLANNED_MOVE))
                state.placeholders.setdefault(goal.node, {})[goal.subject] = pod.uid
        if groups:
            self.place_waiting_pods({node for _, node in groups})
        left = list(groups.values())
        for _ in range(_ROUNDS):
            before, left = left, self._round(left, may_strand=False)
            if sum(map(len, left)) in (0, sum(map(len, before))):
                break
            state.destinations.forget()
        if state.options.allow_pending and left:
            self._round(left, may_strand=True)
        self._plan.unresolved.sort()
        return self._plan

    def place_waiting_pods(self, nodes: Container[str], staying: Container[str] = ()) -> None:
        """Pods that are waiting and fit somewhere will take that room before any replacement can.

        Those in `staying` are known not to.
        """
        cluster, state = self._cluster, self.state
        waiting = [
            pod
            for pod in cluster.pods.values()
            if not (pod.node or pod.nominated or pod.terminating or pod.gates)
            and (not pod.daemon_set or pod.constraints.pinned_to in nodes)
        ]
        unplaced: set[Hashable] = set()
        tolerating: dict[tuple[str | None, Hashable], list[Pod]] = {}
        for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.created, pod.name)):
            alike = equivalence_class(pod)
            # A DaemonSet's pod has a reservation, and a refusal that Berth can't check is believed.
            stays = pod.daemon_set or pod.uid in staying or alike in unplaced
            if not (stays or (pod.unschedulable and unchecked_of(cluster, pod))):
                if place(cluster, pod):
                    if pod.unschedulable and pod.workload:
                        state.refused.add(pod.workload)
                    continue
                unplaced.add(alike)
            if pod.constraints.tolerates(ANY_ROOM_TAINT):
                pinned_to = pod.constraints.pinned_to if pod.daemon_set else None
                tolerating.setdefault((pinned_to, alike), []).append(pod)
        for (pinned_to, _), pods in tolerating.items():
            state.tolerating.setdefault(pinned_to, []).append(pods)

    def _round(self, groups: list[list[Goal]], *, may_strand: bool) -> list[list[Goal]]:
        """Returns the goals that are still not met."""
        self._plan.unresolved.clear()
        left = []
        for group in groups:
            unresolved = self._solve(group, may_strand)
            if unresolved and len(group) > 1:
                # One that can't be helped must not keep the others out.
                unresolved = [each for goal in group for each in self._solve([goal], may_strand)]
            self._plan.unresolved += unresolved
            if subjects := {each.subject for each in unresolved}:
                left.append([goal for goal in group if goal.subject in subjects])
        return left

    def _solve(self, goals: list[Goal], may_strand: bool) -> list[Unresolved]:
        try:
            step = Search(self.state, goals).moves(may_strand=may_strand)
        except Stuck as stuck:
            return stuck.of(goals)
        if other := goals[0].delay:
            reason = f"DaemonSet {other} is in mid-rollout there, and the taint would disturb it"
            return Stuck(reason, "let that rollout finish, or undo it", transient=True).of(goals)
        self.settle(step)
        return []

    def settle(self, step: Step) -> None:
        cluster = self._cluster
        for move in step.moves:
            if not move.surges:
                self.state.allowances.spend(move.pod)
            if move.to:
                bind(cluster, move.replacement, move.to)
            else:
                cluster.remove_pod(move.pod.uid)
        for goal in step.goals:
            if uid := self.state.placeholders.get(step.node, {}).pop(goal.subject, None):
                cluster.placeholders.drop(uid)
            goal.achieve(cluster)
            for old in goal.leaving:
                cluster.remove_pod(old.uid)
        if step.moves:
            self.state.destinations.room_freed(step.node)
        self._plan.steps.append(step)
