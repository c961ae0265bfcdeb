"""Replicas that affinity or spread tells apart by their ordinals, so that each may have other nodes."""

from extender.model.ordinals import numbered, ordinal_of, reads_ordinals
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate
from extender.state.cluster import Cluster

# Each of these replicas costs an evaluation of the whole cluster.
MOST_TRIED = 500


def is_told_apart(cluster: Cluster, pod: Pod) -> bool:
    if ordinal_of(pod) is None:
        return False
    wishes = pod.constraints
    return reads_ordinals((*wishes.affinity, *wishes.anti_affinity, *wishes.spread)) or any(
        reads_ordinals(other.constraints.anti_affinity) for other in cluster.placed.examples()
    )


def next_ordinals(cluster: Cluster, pod: Pod) -> range:
    """The next ordinals of the pod's workload, up to the last that a pod of any workload has."""
    first, last = ordinal_of(pod) or 0, -1
    for other in cluster.pods.values():
        if (ordinal := ordinal_of(other)) is not None and not other.state.finished:
            last = max(last, ordinal)
            if _workload_of(other) == _workload_of(pod):
                first = max(first, ordinal + 1)
    return range(first, max(first, last + 1))


def replica_to_explain(cluster: Cluster, template: Pod, replicas: int) -> tuple[Pod, list[str]]:
    """Of a manifest's new replicas, returns the first that fits nowhere or else the first, with a note."""
    if not is_told_apart(cluster, template):
        return template, []
    first, end = next_ordinals(cluster, template).start, (ordinal_of(template) or 0) + replicas
    pods = [numbered(template, ordinal) for ordinal in range(first, max(end, first + 1))[:MOST_TRIED]]
    pod = next((each for each in pods if not evaluate(cluster, each).passes), pods[0])
    return pod, [f"Its replicas are told apart by their indexes. This answer is for the replica {pod.name}."]


def _workload_of(pod: Pod) -> tuple[str, ...]:
    return (pod.namespace, pod.owner.kind, pod.owner.name) if pod.owner else (pod.uid,)
