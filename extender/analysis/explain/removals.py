"""Which pods a remedy names for removal. The search that `make-room` uses chooses them."""

from collections import Counter
from functools import cached_property

from extender.analysis.unchecked import about_plan
from extender.disruption.budgets import evictable
from extender.disruption.claimants import GANG, Subject, gang_of
from extender.disruption.goals.fit_pod import cheapest_removal
from extender.disruption.goals.make_room import plan_room
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.protection import pod_protection
from extender.disruption.room import Effort, free_in_all, plan_start
from extender.disruption.silent_nodes import never_stops
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.units import counted, show_shortage
from extender.scheduling.rule import Obstacle
from extender.scheduling.rules.limit_ratios import LimitRatios
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements

NAMED_PODS = 3
# A report looks for moves for only this many workloads, and not for long.
MOST_PLANS = 8
_EFFORT = Effort(placements=300, nodes=8)


class Removals:
    """It keeps its answers, so make one for each report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._replacements = cluster, Replacements(cluster)
        self._plans: dict[tuple[str, bool], MovePlan] = {}
        self._offers: dict[Subject, str | None] = {}

    def could_help(self, obstacle: Obstacle) -> bool:
        return bool((obstacle.short and not obstacle.shared) or self._holders(obstacle))

    def remove_for(self, pod: Pod, node: str, obstacles: list[Obstacle]) -> list[Pod] | None:
        """In a fork, removes the pods that are in the way and returns them, unless some must stay."""
        cluster = self._cluster
        # A pod on another node may hold a claim that this one needs, or keep it out of a zone.
        far = {each.uid: each for one in obstacles for each in self._holders(one) if each.node != node}
        if len(evictable(cluster, far.values(), {})) < len(far):
            return None
        for each in far.values():
            is_sibling = pod.workload is not None and each.workload == pod.workload
            if is_sibling or pod_protection(cluster, each) or never_stops(cluster, each):
                return None
            cluster.remove_pod(each.uid)
        if (near := cheapest_removal(cluster, pod, node, self._replacements)) is None:
            return None
        for each in [*near, *(each for each in cluster.placed.on(node) if each.terminating)]:
            cluster.remove_pod(each.uid)
        return [*far.values(), *near]

    def moved_by_make_room(self, daemon_set: str, node: str, *, allow_downtime: bool = False) -> list[Pod]:
        if (key := (daemon_set, allow_downtime)) not in self._plans:
            options = MoveOptions(allow_downtime=allow_downtime)
            self._plans[key] = plan_room(self._cluster, daemon_set, options)
        return [move.pod for move in self._plans[key].moves if move.pod.node == node]

    def is_checked(self, daemon_set: str) -> bool:
        """Whether nothing is unchecked in the plan without downtime that `moved_by_make_room` made."""
        return not about_plan(self._cluster, self._plans[daemon_set, False])

    def offer_of_moves(self, pod: Pod) -> str | None:
        """Only if safe moves would start all the waiting pods of its workload, or its gang."""
        cluster, (kind, name) = self._cluster, applied_as(pod)
        if gang := gang_of(cluster, pod):
            kind, name = GANG, gang[1]
        if (subject := Subject(kind, pod.namespace, name)) not in self._offers:
            if len(self._offers) >= MOST_PLANS or Counter(pod.footprint.requests) - self._free:
                return None
            plan = plan_start(cluster, subject, MoveOptions(), _EFFORT)
            is_safe = plan.moves and not plan.unresolved and not about_plan(cluster, plan)
            self._offers[subject] = _show_moves(subject, plan) if is_safe else None
        return self._offers[subject]

    @cached_property
    def _free(self) -> Counter[str]:
        return free_in_all(self._cluster)

    def _holders(self, obstacle: Obstacle) -> list[Pod]:
        named = (self._cluster.pod_named(*key.split("/", 1)) for key in obstacle.holders)
        return [each for each in named if each and each.node]


def show_removal(node: str, obstacles: list[Obstacle], pods: list[Pod]) -> str:
    if not pods:
        return f"wait for the pods that are terminating on {node}"
    if not all(each.short and each.rule != LimitRatios.name for each in obstacles):
        return "remove " + " and ".join(f"{each.key} from {each.node}" for each in pods)
    most = {
        each.resource or "": each.short or 0 for each in sorted(obstacles, key=lambda each: each.short or 0)
    }
    amounts = " and ".join(show_shortage(name, most[name]) for name in sorted(most))
    return f"free {amounts} on {node} (removing {some_pods(pods)} would do)"


def _show_moves(subject: Subject, plan: MovePlan) -> str:
    command = f"berth make-room {subject.kind.lower()}/{subject.name} -n {subject.namespace}"
    moves = "a safe move" if len(plan.moves) == 1 else "safe moves"
    return f"Move {some_pods([move.pod for move in plan.moves])}. `{command}` plans {moves}."


def some_pods(pods: list[Pod]) -> str:
    keys, rest = sorted(each.key for each in pods)[:NAMED_PODS], len(pods) - NAMED_PODS
    return ", ".join(keys) + (f" and {counted(rest, 'other')}" if rest > 0 else "")
