"""Plans node after node in one fork, so that no two moves count on the same room or the same budget."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.room.destinations import Destinations, family_of
from extender.disruption.room.needs import Need, rollouts_in_the_way, waiting_needs
from extender.disruption.room.records import Plan, Step, Terms, Unresolved
from extender.disruption.room.search import Scene, Search, fits, unchecked_of
from extender.model.constraints import Constraints
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT
from extender.scheduling.placement import bind
from extender.scheduling.registry import kinds_read_by
from extender.scheduling.rule import Scope
from extender.scheduling.scoring import SCORED_KINDS
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import Reservation
from extender.workloads.replacements import REPLACEMENT_KINDS, Replacements
from extender_core.footprint import Footprint

KINDS = tuple(
    dict.fromkeys((Kind.DISRUPTION_BUDGET, *kinds_read_by(Scope.ALL), *SCORED_KINDS, *REPLACEMENT_KINDS))
)
# A move often frees more than is needed, so a node that was passed over may be helped in a later round.
_ROUNDS = 3
_STAND_IN = "berth.internal/stand-in"  # No real DaemonSet's key has a dot before its slash.
_UNCONSTRAINED, _NO_LABELS = Constraints(), dict[str, str]()


def plan_room(cluster: Cluster, needs: Iterable[Need], terms: Terms) -> Plan:
    with cluster.fork():
        return _Planner(cluster, terms).plan(sorted(needs, key=_turn))


def _turn(need: Need) -> tuple[bool, str, int, str]:
    return not need.waiting, need.node, -need.pod.priority, need.daemon_set


class _Planner:
    def __init__(self, cluster: Cluster, terms: Terms) -> None:
        self._cluster, self._terms = cluster, terms
        replacements, allowances = Replacements(cluster), DisruptionsAllowed(cluster, terms.ceilings)
        self._destinations = Destinations(cluster, replacements)
        self._scene = Scene(cluster, terms, allowances, self._destinations, replacements)
        self._plan = Plan()
        self._stalled: dict[str, bool] = {}
        # This names the rollout that delays each node. It is filled in before the fork gains any pod.
        self._put_off: dict[str, str] = {}

    def plan(self, needs: list[Need]) -> Plan:
        for node in {need.node for need in needs if need.waiting}:
            if other := self._rollout_on(node):
                self._put_off[node] = other
        groups: dict[tuple[bool, str], list[Need]] = {}
        for need in needs:
            if need.waiting and fits(self._cluster, need.pod, need.node):
                self._settle(Step(need.node, (need,), fits_now=True))
            else:
                groups.setdefault((need.waiting, need.node), []).append(need)
                self._hold(need)
        if groups:
            self._seat_waiting_pods({node for _, node in groups})
        left = list(groups.values())
        for _ in range(_ROUNDS):
            before, left = left, self._round(left, may_strand=False)
            if sum(map(len, left)) in (0, sum(map(len, before))):
                break
            self._destinations.forget()
        if self._terms.allow_pending and left:
            self._round(left, may_strand=True)
        self._plan.unresolved.sort()
        return self._plan

    def _rollout_on(self, node: str) -> str | None:
        for other in rollouts_in_the_way(self._cluster, self._cluster.nodes[node]):
            if other.key not in self._stalled:
                self._stalled[other.key] = any(waiting_needs(self._cluster, other.key))
            # Two rollouts that are both stuck would put each other off for ever.
            if other.surges or not (other.key in self._terms.daemon_sets and self._stalled[other.key]):
                return other.key
        return None

    def _hold(self, need: Need) -> None:
        """Keep moved pods out of the room that a pod needs, where no reservation does so already."""
        cluster, size = self._cluster, need.pod.footprint
        if need.daemon_set in cluster.reservations.by_node.get(need.node, ()):
            return
        allocatable = cluster.nodes[need.node].allocatable
        if any(amount > allocatable.get(name, amount) for name, amount in size.requests.items()):
            return
        held = Reservation(size, tuple(each.footprint for each in need.replaces if each.node)).held()
        stand_in = replace(
            need.pod,
            uid=f"{_STAND_IN} {need.pod.uid}",
            name=f"{need.pod.name} (to come)",
            daemon_set=_STAND_IN,
            admission=None,
            labels=_NO_LABELS,
            constraints=_UNCONSTRAINED,
            footprint=Footprint(
                {name: held[name] for name in size.requests if held.get(name)}, {}, size.ports
            ),
        )
        cluster.place(stand_in, need.node)
        self._scene.holds.setdefault(need.node, []).append(stand_in.uid)

    def _seat_waiting_pods(self, nodes: set[str]) -> None:
        """Pods that are waiting and fit somewhere will take that room before any replacement can."""
        cluster, scene = self._cluster, self._scene
        waiting = [
            pod
            for pod in cluster.pods.values()
            if not (pod.node or pod.nominated or pod.terminating or pod.gates)
            and (not pod.daemon_set or pod.constraints.pinned_to in nodes)
        ]
        refused: set[Hashable] = set()
        rivals: dict[tuple[str | None, Hashable], list[Pod]] = {}
        for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.created, pod.name)):
            family = family_of(pod)
            # A DaemonSet's pod has a reservation, and a refusal that Berth can't check is believed.
            if not (
                pod.daemon_set or family in refused or (pod.unschedulable and unchecked_of(cluster, pod))
            ):
                if node := self._destinations.choose(pod):
                    bind(cluster, pod, node)
                    if pod.unschedulable and pod.workload:
                        scene.doubted.add(pod.workload)
                    continue
                refused.add(family)
            if pod.constraints.tolerates(ANY_ROOM_TAINT):
                rivals.setdefault((pod.constraints.pinned_to if pod.daemon_set else None, family), []).append(
                    pod
                )
        for (pinned_to, _), pods in rivals.items():
            scene.rivals.setdefault(pinned_to, []).append(pods)

    def _round(self, groups: list[list[Need]], *, may_strand: bool) -> list[list[Need]]:
        """Returns the groups that are still without room."""
        self._plan.unresolved.clear()
        left = []
        for group in groups:
            unresolved = self._solve(group, may_strand)
            if unresolved and len(group) > 1:
                # One that can't be helped must not keep the others out.
                unresolved = [each for need in group for each in self._solve([need], may_strand)]
            self._plan.unresolved += unresolved
            if keys := {each.daemon_set for each in unresolved}:
                left.append([need for need in group if need.daemon_set in keys])
        return left

    def _solve(self, needs: list[Need], may_strand: bool) -> list[Unresolved]:
        found = Search(self._scene, needs, may_strand=may_strand).run()
        if not isinstance(found, Step):
            return found
        if needs[0].waiting and (other := self._put_off.get(found.node)):
            reason = f"DaemonSet {other} is in mid-rollout there, and the taint would disturb it"
            remedy = "let that rollout finish, or undo it"
            return [Unresolved(found.node, need.daemon_set, reason, remedy, transient=True) for need in needs]
        self._settle(found)
        return []

    def _settle(self, step: Step) -> None:
        cluster, holds = self._cluster, self._scene.holds.get(step.node, [])
        for move in step.moves:
            self._scene.allowances.spend(move.pod)
            if move.to:
                bind(cluster, move.replacement, move.to)
            else:
                cluster.remove_pod(move.pod.uid)
        for need in step.needs:
            if (stand_in := f"{_STAND_IN} {need.pod.uid}") in holds:
                holds.remove(stand_in)
                cluster.remove_pod(stand_in)
            cluster.place(need.pod, step.node)
            for old in need.replaces:
                cluster.remove_pod(old.uid)
        if step.moves:
            self._destinations.room_freed(step.node)
        self._plan.steps.append(step)
