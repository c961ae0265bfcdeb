"""Which nodes a pod can use, and every reason that each of the others refuses it."""

from dataclasses import dataclass

from extender.model.namespace import NamespaceLabels
from extender.model.pod import Pod
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.rules import queues, splits
from extender.scheduling.shortfall import Shortfalls
from extender.scheduling.survey import Survey, unplaced
from extender.state.cluster import Cluster


@dataclass(frozen=True)
class Miss:
    node: str
    short: dict[str, int]


@dataclass(frozen=True)
class Explanation:
    fits: list[str]
    refused: dict[str, list[Obstacle]]
    nearest_miss: Miss | None
    notes: list[str]


def explain(cluster: Cluster, pod: Pod, namespaces: NamespaceLabels | None = None) -> Explanation:
    """A pod of the cluster is judged as if it had yet to be placed. Any other is judged as a new one."""
    notes = []
    if pod.uid in cluster.pods:
        if pod.node:
            notes.append(f"It is already on {pod.node}. This is where it could go if it were not.")
        elif pod.nominated:
            notes.append(f"It is nominated to {pod.nominated}, where it waits for pods to leave.")
        if not pod.node and pod.scheduler != "default-scheduler":
            notes.append(f"Only the scheduler named {pod.scheduler} will place it.")
        pod = unplaced(cluster, pod)
    with cluster.without(_replaced_by(cluster, pod)):
        survey = Survey(cluster, pod, namespaces)
        obstacles = {name: survey.obstacles(cluster.nodes[name]) for name in sorted(cluster.nodes)}
        measures = survey.measures(feasible=[name for name, found in obstacles.items() if not found])
        shortfalls = Shortfalls(cluster)
        for name, found in obstacles.items():
            found += shortfalls.obstacles(pod, name, measures[name])
    fits = [name for name, found in obstacles.items() if not found]
    refused = {name: _without_echoes(found) for name, found in obstacles.items() if found}
    if not fits and any(other.node and other.priority < pod.priority for other in cluster.pods.values()):
        notes.append("It outranks some running pods, and Berth doesn't model preemption.")
    return Explanation(fits, refused, None if fits else _nearest_miss(pod, refused), notes + survey.notes())


def _replaced_by(cluster: Cluster, pod: Pod) -> list[str]:
    """A DaemonSet's manifest takes the place of the pods that it has now."""
    if pod.daemon_set is None or pod.uid in cluster.pods:
        return []
    return [other.uid for other in cluster.pods.values() if other.daemon_set == pod.daemon_set]


def _without_echoes(obstacles: list[Obstacle]) -> list[Obstacle]:
    """A split passes over a pool that has no room, which is no further reason against a full node."""
    others = [each for each in dict.fromkeys(obstacles) if each.rule != splits.RULE]
    return others or obstacles


def _nearest_miss(pod: Pod, refused: dict[str, list[Obstacle]]) -> Miss | None:
    """Of the nodes that lack only room, the one that lacks the least share of what the pod asks."""
    misses = []
    for node, obstacles in refused.items():
        short: dict[str, int] = {}
        for each in obstacles:
            if each.resource is None or each.short is None:
                break
            if each.rule != queues.RULE:
                short[each.resource] = max(short.get(each.resource, 0), each.short)
        else:
            if not short:
                return None  # Only its queue is in the way.
            misses.append(Miss(node, short))
    asked = pod.footprint.requests
    return min(
        misses,
        key=lambda miss: sum(amount / max(asked.get(name, 1), 1) for name, amount in miss.short.items()),
        default=None,
    )
