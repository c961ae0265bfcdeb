"""Which nodes a pod can use, and every reason that each of the others refuses it."""

from dataclasses import dataclass, replace
from itertools import islice

from extender.analysis.explain.blockers import DEFAULT_SCHEDULER, Blocker, Blockers
from extender.analysis.explain.diagnosis import Diagnosis, PendingCause
from extender.analysis.explain.hidden_admission import hidden_admission_notes
from extender.analysis.explain.nearest_nodes import find_nearest_nodes
from extender.analysis.explain.never_created import never_created
from extender.analysis.explain.numbered import replica_to_explain
from extender.analysis.explain.ranking import Ranking, rank
from extender.analysis.explain.remedies import Search
from extender.analysis.explain.removals import some_pods
from extender.config.manifests import Workload
from extender.disruption.attachments import attached_elsewhere
from extender.disruption.preemption import Preemption, find_preemption, leaving_victims
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.queueing.positions import Positions
from extender.scheduling.evaluator import unplaced
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster

MOST_REMEDIES = 3


@dataclass(frozen=True)
class NearestNode:
    node: str
    short: dict[str, int]


@dataclass(frozen=True)
class Explanation:
    fits: list[str]
    refused: dict[str, list[Obstacle]]
    nearest_node: NearestNode | None
    notes: list[str]
    ranking: Ranking
    blockers: list[Blocker]
    cause: PendingCause | None
    remedies: list[str]
    preemption: Preemption | None  # These are the victims that it could have, or that it is waiting for.
    is_waiting_for_victims: bool


def explain(cluster: Cluster, pod: Pod, replicas: int = 1, manifest: Workload | None = None) -> Explanation:
    """A pod of the cluster is judged as if it had yet to be placed. Any other is judged as a new one.

    Given the pod's `manifest`, remedies are tried for all its replicas.
    """
    if pod.uid in cluster.pods:
        judged, notes = unplaced(cluster, pod), _notes_on_stored(pod)
    else:
        pod, notes = replica_to_explain(cluster, pod, replicas)
        judged = pod
        notes += hidden_admission_notes(cluster, pod)
    place = Positions(cluster).of(pod)
    notes += [str(place)] if place else []
    blockers, leaving = Blockers(cluster).on(pod), leaving_victims(cluster, pod)
    preemption = Preemption(pod.nominated or "", leaving) if leaving else None
    with cluster.fork() as future:
        for uid in _replaced_by(future, pod):
            future.remove_pod(uid)
        evaluation = admit(future, judged).evaluation
        fits, obstacles = sorted(evaluation.passing), evaluation.obstacles()
        ranking = rank(future, judged, fits)
        diagnosis = Diagnosis(future, pod, blockers, find_nearest_nodes(future, judged), place)
        if diagnosis.seeks_victims and (preemption := find_preemption(future, judged)):
            notes.append(f"It could preempt {some_pods(preemption.victims)} on {preemption.node}.")
        found = diagnosis.remedies(Search(future, manifest), preempts=bool(preemption and not leaving))
        cause, remedies = diagnosis.cause, list(islice(found, MOST_REMEDIES))
    refused = {name: obstacles[name] for name in sorted(obstacles) if obstacles[name]}
    nearest = None if fits else _nearest_node(pod, refused)
    notes += evaluation.notes()
    if held := attached_elsewhere(cluster, pod, pod.node):
        notes.append(f"While {held}, it can start on no other node, wherever it is scheduled.")
    return Explanation(
        fits, refused, nearest, notes, ranking, blockers, cause, remedies, preemption, bool(leaving)
    )


def explain_named(cluster: Cluster, subject: Workload) -> tuple[Workload, Explanation]:
    """A workload of the cluster may be short of pods. Unless one waits, the answer is then about those."""
    pod, key = subject.pod, (subject.kind, subject.name or subject.pod.name)
    controller = f"{key[0].lower()}/{key[1]}"
    refused = [] if subject.kind == "Pod" else never_created(cluster, pod.namespace)
    own = (each for each in refused if key == each.missing[1:3] or controller == each.missing.controller)
    if (found := next(own, None)) is None:
        return subject, explain(cluster, pod, subject.replicas, subject if subject.origin else None)
    if pod.uid in cluster.pods and not pod.node:
        answer = explain(cluster, pod)
        return subject, replace(answer, notes=[*answer.notes, f"It also has {found.summary}. {found.remedy}"])
    if found.template:
        subject = found.template._replace(kind=found.missing.kind)
    cause = PendingCause(found.rule, None, found.summary)
    return subject, replace(explain(cluster, subject.pod), cause=cause, remedies=[found.remedy])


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


def _nearest_node(pod: Pod, refused: dict[str, list[Obstacle]]) -> NearestNode | None:
    """Of the nodes that lack only room, the one that lacks the least share of what the pod asks."""
    shortfalls = []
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
            shortfalls.append(NearestNode(node, short))
    asked = pod.footprint.requests
    return min(
        shortfalls,
        key=lambda each: sum(amount / max(asked.get(name, 1), 1) for name, amount in each.short.items()),
        default=None,
    )
