"""Which nodes a pod can use, and every reason that each of the others refuses it."""

from dataclasses import dataclass
from itertools import islice

from extender.analysis.explain.blockers import DEFAULT_SCHEDULER, Blocker, Blockers
from extender.analysis.explain.diagnosis import Cause, Diagnosis, leaving_victims, show_preemption
from extender.analysis.explain.hidden_admission import hidden_admission_notes
from extender.analysis.explain.nearest_nodes import find_nearest_nodes
from extender.analysis.explain.numbered import replica_to_explain
from extender.analysis.explain.ranking import Ranking, rank
from extender.disruption.preemption import Preemption, find_preemption
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.queueing.positions import Positions
from extender.scheduling.evaluator import unplaced
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster

MOST_REMEDIES = 3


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
    holds: list[Blocker]
    cause: Cause | None
    remedies: list[str]
    preemption: Preemption | None  # These are the victims that it could have, or that it is waiting for.
    is_waiting_for_victims: bool


def explain(cluster: Cluster, pod: Pod, replicas: int = 1) -> Explanation:
    """A pod of the cluster is judged as if it had yet to be placed. Any other is judged as a new one."""
    if pod.uid in cluster.pods:
        judged, notes = unplaced(cluster, pod), _notes_on_stored(pod)
    else:
        pod, notes = replica_to_explain(cluster, pod, replicas)
        judged = pod
        notes += hidden_admission_notes(cluster, pod)
    place = Positions(cluster).of(pod)
    notes += [str(place)] if place else []
    holds, leaving = Blockers(cluster).on(pod), leaving_victims(cluster, pod)
    preemption = Preemption(pod.nominated or "", leaving) if leaving else None
    with cluster.fork() as future:
        for uid in _replaced_by(future, pod):
            future.remove_pod(uid)
        evaluation = admit(future, judged).evaluation
        fits, obstacles = sorted(evaluation.passing), evaluation.obstacles()
        ranking = rank(future, judged, fits)
        diagnosis = Diagnosis(future, pod, holds, find_nearest_nodes(future, judged), place)
        cause, remedies = diagnosis.cause, list(islice(diagnosis.remedies(), MOST_REMEDIES))
        if not (fits or leaving or pod.node):
            preemption = find_preemption(future, judged)
            notes += [f"It {show_preemption(preemption)}."] if preemption else []
    refused = {name: obstacles[name] for name in sorted(obstacles) if obstacles[name]}
    miss = None if fits else _nearest_miss(pod, refused)
    notes += evaluation.notes()
    return Explanation(fits, refused, miss, notes, ranking, holds, cause, remedies, preemption, bool(leaving))


def _notes_on_stored(pod: Pod) -> list[str]:
    if pod.node:
        return [f"It is already on {pod.node}. This is where it could go if it were not."]
    notes = [f"It is nominated to {pod.nominated}."] if pod.nominated else []
    if pod.scheduler != DEFAULT_SCHEDULER:
        notes.append(f"Only the scheduler named {pod.scheduler} will place it.")
    return notes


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
