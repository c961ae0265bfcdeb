"""The DaemonSet pods that wait for a node, and those that a rollout is still to bring."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from extender.model.constraints import Constraints
from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY, TOLERATION
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import Daemons


class Need(NamedTuple):
    daemon_set: str
    node: str
    pod: Pod  # It tolerates the taint, and is not pinned to its node.
    waiting: bool  # If not, the pod doesn't exist yet.
    replaces: tuple[Pod, ...] = ()  # The rollout deletes these before it creates the pod.


def covered_daemon_sets(cluster: Cluster) -> list[str]:
    """The DaemonSets that room is made for when none is named."""
    policy = cluster.policy.daemon_sets
    return [
        key
        for key, each in sorted(cluster.daemon_sets.items())
        if any(fnmatchcase(each.template.namespace, pattern) for pattern in policy.namespaces)
        and not any(fnmatchcase(key, pattern) for pattern in policy.exempt)
    ]


def waiting_needs(cluster: Cluster, key: str, nodes: Collection[str] | None = None) -> Iterator[Need]:
    daemon_set, daemons = cluster.daemon_sets.get(key), _daemons(cluster, key)
    if daemon_set is None or daemon_set.terminating:
        return
    shared = None
    for node in daemons.on_node if nodes is None else nodes:
        for pod in daemons.on_node.get(node, ()):
            if not pod.node and node in cluster.nodes and _stays(daemons, daemon_set, pod):
                constraints = _tolerant(pod.constraints)
                if pod.constraints.selects(node, cluster.nodes[node].labels):
                    # Pods that share their constraints also share the evaluator's work.
                    constraints = replace(constraints, node_terms=None)
                shared = shared if constraints == shared else constraints
                yield Need(key, node, replace(pod, constraints=shared), waiting=True)
                break


def coming_needs(cluster: Cluster, key: str) -> Iterator[Need]:
    daemon_set, daemons = cluster.daemon_sets.get(key), _daemons(cluster, key)
    if daemon_set is None or daemon_set.terminating:
        return
    template = daemon_set.template
    template = replace(
        template, footprint=daemons.next_size(daemon_set), constraints=_tolerant(template.constraints)
    )
    for name, node in cluster.nodes.items():
        there = daemons.on_node.get(name, ())
        if any(_stays(daemons, daemon_set, pod) for pod in there):
            continue
        if daemons.may_run_on(daemon_set, node) and _is_open(node, template):
            yield _coming(template, name, () if daemon_set.surges else there)


def needs_of_manifest(cluster: Cluster, template: Pod, *, surges: bool) -> Iterator[Need]:
    """What a DaemonSet would need once it was applied, over any of the same name."""
    on_node = _daemons(cluster, template.key).on_node
    template = replace(template, constraints=_tolerant(template.constraints))
    for name, node in cluster.nodes.items():
        selected = template.node in (None, name) and template.constraints.selects(name, node.labels)
        if selected and _is_open(node, template):
            there = on_node.get(name, ())
            yield _coming(template, name, tuple(pod for pod in there if not (surges and pod.node)))


def rollouts_in_the_way(cluster: Cluster, node: Node) -> Iterator[DaemonSet]:
    """The DaemonSets that have yet to replace their pod on a node, and that the taint would stop."""
    for key, daemon_set in cluster.daemon_sets.items():
        daemons = _daemons(cluster, key)
        there = daemons.on_node.get(node.name, ())
        if (
            there
            and not any(_stays(daemons, daemon_set, pod) for pod in there)
            and not daemon_set.terminating
            and not daemon_set.template.constraints.tolerates(ANY_ROOM_TAINT)
        ):
            yield daemon_set


def _daemons(cluster: Cluster, key: str) -> Daemons:
    return cluster.reservations.daemons.get(key) or Daemons()


def _stays(daemons: Daemons, daemon_set: DaemonSet, pod: Pod) -> bool:
    return not pod.terminating and (daemon_set.updates_on_delete or daemons.is_current(pod, daemon_set))


def _tolerant(constraints: Constraints) -> Constraints:
    if constraints.tolerates(ANY_ROOM_TAINT):
        return constraints
    return replace(constraints, tolerations=(*constraints.tolerations, TOLERATION))


def _is_open(node: Node, pod: Pod) -> bool:
    return all(taint.key == KEY for taint in pod.constraints.forbidding(node.taints))


def _coming(template: Pod, node: str, replaces: tuple[Pod, ...]) -> Need:
    name = f"{template.name} on {node}"
    pod = replace(template, name=name, uid=f"coming {template.namespace}/{name}", node=None)
    return Need(template.key, node, pod, waiting=False, replaces=replaces)
