"""Which pods a remedy names for removal. The search that `make-room` uses chooses them."""

from extender.analysis.unchecked import about_plan
from extender.disruption.budgets import evictable
from extender.disruption.goals.fit_pod import cheapest_removal
from extender.disruption.goals.make_room import plan_room
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.protection import pod_protection
from extender.model.pod import Pod
from extender.model.units import counted, show_shortage
from extender.scheduling.rule import Obstacle
from extender.scheduling.rules.limit_ratios import LimitRatios
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements

NAMED_PODS = 3


class Removals:
    """It keeps its answers, so make one for each report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._replacements = cluster, Replacements(cluster)
        self._plans: dict[tuple[str, bool], MovePlan] = {}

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
            if is_sibling or pod_protection(cluster, each):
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


def some_pods(pods: list[Pod]) -> str:
    keys, rest = sorted(each.key for each in pods)[:NAMED_PODS], len(pods) - NAMED_PODS
    return ", ".join(keys) + (f" and {counted(rest, 'other')}" if rest > 0 else "")
