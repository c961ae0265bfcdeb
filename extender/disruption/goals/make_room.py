"""The goal that a DaemonSet's pod fits on its node, whether it waits or a rollout is still to bring it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from extender.disruption.goals.fit_pod import FitPod
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.planner import plan_moves
from extender.model.constraints import Constraints
from extender.model.daemonset import DaemonSet
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY, TOLERATION
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import Reservation
from extender.workloads.daemon_sets import as_applied, belongs_on, next_pod, secured
from extender_core.footprint import Footprint


@dataclass(frozen=True, kw_only=True)
class MakeRoom(FitPod):
    """Its pod tolerates the taint, and is not pinned to its node."""

    kind = Kind.DAEMON_SET

    def subject_uid(self, cluster: Cluster) -> str | None:
        daemon_set = cluster.daemon_sets.get(self.subject)
        return daemon_set.uid if daemon_set else None

    def placeholder(self, cluster: Cluster) -> Pod | None:
        size, room = self.pod.footprint, cluster.nodes[self.node].allocatable
        is_reserved = self.subject in cluster.reservations.by_node.get(self.node, ())
        if is_reserved or any(amount > room.get(name, amount) for name, amount in size.requests.items()):
            return None
        held = Reservation(size, tuple(each.footprint for each in self.leaving if each.node)).held()
        requests = {name: held[name] for name in size.requests if held.get(name)}
        return replace(self.pod, footprint=Footprint(requests, {}, size.ports))


def plan_room(cluster: Cluster, name: str | None, options: MoveOptions | None = None) -> MovePlan:
    """`name` is a DaemonSet's namespace/name. None stands for all that the policy covers."""
    goals = [*waiting_goals(cluster, name), *coming_goals(cluster, _chosen(cluster, name))]
    return plan_moves(cluster, goals, options or MoveOptions())


def waiting_goals(cluster: Cluster, name: str | None, nodes: Collection[str] | None = None) -> list[MakeRoom]:
    keys = _chosen(cluster, name)

    @cache
    def delays(other: str) -> bool:
        # Two rollouts that are both stuck would put each other off for ever.
        return cluster.daemon_sets[other].surges or not (
            other in keys and any(_waiting(cluster, other, None))
        )

    found = []
    for key in keys:
        for pod, node in _waiting(cluster, key, nodes):
            delay = next(filter(delays, rollouts_in_the_way(cluster, node)), None)
            found.append(MakeRoom(subject=key, node=node, pod=pod, priority=pod.priority, delay=delay))
    return found


def coming_goals(cluster: Cluster, keys: Collection[str]) -> Iterator[MakeRoom]:
    for key in sorted(cluster.daemon_sets.keys() & keys):
        daemon_set, on_node = cluster.daemon_sets[key], cluster.reservations.daemons_of(key).on_node
        pod = secured(cluster, daemon_set, next_pod(cluster, daemon_set))
        pod = replace(pod, constraints=tolerant(pod.constraints))
        for name, node in cluster.nodes.items():
            there = on_node.get(name, ())
            if not _staying(cluster, daemon_set, name) and belongs_on(cluster, daemon_set, node, [KEY]):
                yield _coming(pod, name, () if daemon_set.surges else there)


def manifest_goals(cluster: Cluster, pod: Pod, *, surges: bool) -> Iterator[MakeRoom]:
    """What a DaemonSet with this pod would need once it was applied, over any of the same name."""
    on_node = cluster.reservations.daemons_of(pod.key).on_node
    daemon_set = as_applied(cluster, pod, surges=surges)
    pod = replace(pod, constraints=tolerant(pod.constraints))
    for name, node in cluster.nodes.items():
        if belongs_on(cluster, daemon_set, node, [KEY]):
            yield _coming(pod, name, tuple(old for old in on_node.get(name, ()) if not (surges and old.node)))


def _chosen(cluster: Cluster, name: str | None) -> list[str]:
    live = (key for key, each in cluster.daemon_sets.items() if not each.terminating)
    return [key for key in live if (key == name if name else cluster.policy.daemon_sets.covers(key))]


def _waiting(cluster: Cluster, key: str, nodes: Collection[str] | None) -> Iterator[tuple[Pod, str]]:
    daemon_set, shared = cluster.daemon_sets[key], None
    for node in cluster.reservations.daemons_of(key).on_node if nodes is None else nodes:
        pod = next((each for each in _staying(cluster, daemon_set, node) if not each.node), None)
        if pod and node in cluster.nodes:
            constraints = tolerant(pod.constraints)
            if pod.constraints.selects(node, cluster.nodes[node].labels):
                # Pods that share their constraints also share the evaluator's work.
                constraints = replace(constraints, node_terms=None)
            shared = shared if constraints == shared else constraints
            yield replace(pod, constraints=shared), node


def rollouts_in_the_way(cluster: Cluster, node: str) -> Iterator[str]:
    """The DaemonSets that have yet to replace their pod on a node, and that the taint would stop."""
    for key, each in cluster.daemon_sets.items():
        is_outdated = node in cluster.reservations.daemons_of(key).on_node and not _staying(
            cluster, each, node
        )
        if is_outdated and not each.terminating and not each.template.constraints.tolerates(ANY_ROOM_TAINT):
            yield key


def _staying(cluster: Cluster, daemon_set: DaemonSet, node: str) -> list[Pod]:
    daemons = cluster.reservations.daemons_of(daemon_set.key)
    there = (pod for pod in daemons.on_node.get(node, ()) if not pod.terminating)
    return [pod for pod in there if daemon_set.updates_on_delete or daemons.is_current(pod, daemon_set)]


def tolerant(constraints: Constraints) -> Constraints:
    if constraints.tolerates(ANY_ROOM_TAINT):
        return constraints
    return replace(constraints, tolerations=(*constraints.tolerations, TOLERATION))


def _coming(template: Pod, node: str, leaving: tuple[Pod, ...]) -> MakeRoom:
    name = f"{template.name} on {node}"
    pod = replace(template, name=name, uid=f"coming {template.namespace}/{name}", node=None)
    return MakeRoom(
        subject=template.key, node=node, pod=pod, priority=pod.priority, due=False, leaving=leaving
    )
