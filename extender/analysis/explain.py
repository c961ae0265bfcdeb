"""Which nodes a pod can use, and every reason that each of the others refuses it."""

from dataclasses import dataclass

from extender.analysis.hidden_admission import hidden_admission_notes
from extender.analysis.line import Places
from extender.analysis.numbered import replica_to_explain
from extender.analysis.ranking import Ranking, rank
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate, unplaced
from extender.scheduling.rule import Obstacle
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
    ranking: Ranking


def explain(cluster: Cluster, pod: Pod, replicas: int = 1) -> Explanation:
    """A pod of the cluster is judged as if it had yet to be placed. Any other is judged as a new one."""
    notes = []
    if pod.uid in cluster.pods:
        if pod.node:
            notes.append(f"It is already on {pod.node}. This is where it could go if it were not.")
        elif pod.nominated:
            notes.append(f"It is nominated to {pod.nominated}, where it waits for pods to leave.")
        if not pod.node and pod.scheduler != "default-scheduler":
            notes.append(f"Only the scheduler named {pod.scheduler} will place it.")
        if place := Places(cluster).of(pod):
            notes.append(str(place))
        pod = unplaced(cluster, pod)
    else:
        pod, which = replica_to_explain(cluster, pod, replicas)
        notes += which + hidden_admission_notes(cluster, pod)
    with cluster.fork() as future:
        for uid in _replaced_by(future, pod):
            future.remove_pod(uid)
        evaluation = evaluate(future, pod)
        fits, obstacles = sorted(evaluation.passing), evaluation.obstacles()
        ranking = rank(future, pod, fits)
    refused = {name: obstacles[name] for name in sorted(obstacles) if obstacles[name]}
    if not fits and any(other.node and other.priority < pod.priority for other in cluster.pods.values()):
        notes.append("It outranks some running pods, and Berth doesn't model preemption.")
    return Explanation(
        fits, refused, None if fits else _nearest_miss(pod, refused), notes + evaluation.notes(), ranking
    )


def _replaced_by(cluster: Cluster, pod: Pod) -> list[str]:
    """A DaemonSet's manifest takes the place of the pods that it has now."""
    if pod.daemon_set is None or pod.uid in cluster.pods:
        return []
    return [other.uid for other in cluster.pods.values() if other.daemon_set == pod.daemon_set]


def _nearest_miss(pod: Pod, refused: dict[str, list[Obstacle]]) -> Miss | None:
    """Of the nodes that lack only room, the one that lacks the least share of what the pod asks."""
    misses = []
    for node, obstacles in refused.items():
        short: dict[str, int] = {}
        for each in obstacles:
            if each.resource is None or each.short is None:
                break
            if not each.shared:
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
