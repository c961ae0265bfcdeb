"""Why a gang will not start unless someone changes something."""

from typing import NamedTuple

from extender.model.units import show_amount
from extender.queueing.gang_placement import place_when_emptied
from extender.queueing.pod_sets import PodSet, has_started, pod_sets_of, total_of
from extender.scheduling.queue_room import exceeded_max, scales_up, seconds_waited
from extender.state.cluster import Cluster
from extender.state.queues.gang_objects import NO_POD_GROUP
from extender.state.queues.gangs import Gang

# A controller needs a moment to create all the members.
INCOMPLETE_SECONDS = 60
# With more pods than this in a gang's way, it would take too long to find out whether it could ever fit.
MOST_REMOVED = 1000


class Fault(NamedTuple):
    reason: str  # as in an Event
    message: str


def fault_of(cluster: Cluster, gang: Gang) -> Fault | None:
    terms = gang.terms
    if terms is None or not gang.waiting.count or gang.admitted or has_started(cluster, gang):
        return None
    if isinstance(terms, str):
        # A controller needs a moment to create the PodGroup too.
        if terms == NO_POD_GROUP and seconds_waited(cluster, gang.waiting.heads[0]) < INCOMPLETE_SECONDS:
            return None
        return Fault("InvalidGang", f"Gang {gang.name} can't start: {terms}.")
    pod_class = next(iter(gang.waiting))
    never = f"Gang {gang.name} can never start"
    if gang.key[2].startswith("Pod/") and terms.size > 1 and not terms.starts_early:
        cause = "the pod has no controller and no applicationId label, so no other pod can join it"
        return Fault("InvalidGang", f"{never}: {cause}.")
    if closed := cluster.queues.route(cluster.account_for(pod_class.head)).forbidden:
        return Fault("InvalidGang", f"{never}: queue {closed} is not open to its namespace.")
    if (pod_sets := pod_sets_of(cluster, gang, terms)) is None:
        if seconds_waited(cluster, gang.waiting.heads[0]) < INCOMPLETE_SECONDS:
            return None
        message = f"Gang {gang.name} has only {gang.waiting.count} of its {terms.size} members."
        return Fault("IncompleteGang", message)
    total, path = total_of(pod_sets), pod_class.key.path
    if exceeded := exceeded_max(cluster, path, total):
        queue, name = exceeded
        most = show_amount(name, cluster.policy.queues[queue].max[name])
        cause = f"it needs {show_amount(name, total[name])} {name}, and the max of queue {queue} is {most}"
        return Fault("GangTooLarge", f"{never}: {cause}.")
    if not scales_up(cluster, path) and not _could_ever_fit(cluster, pod_sets):
        cause = f"its {terms.size} members would not fit even if all the room on the nodes were free"
        return Fault("GangTooLarge", f"{never} on these nodes: {cause}.")
    return None


def _could_ever_fit(cluster: Cluster, pod_sets: list[PodSet]) -> bool:
    if place_when_emptied(cluster, pod_sets):
        return True
    # Pods that hold host ports or keep others away will end too. An earlier run of the job is often one.
    has_ports = any(pod_set.example.footprint.ports for pod_set in pod_sets)
    keeps_apart = any(pod_set.example.constraints.anti_affinity for pod_set in pod_sets)
    if not (has_ports or keeps_apart):
        return False
    in_the_way = [
        pod.uid
        for pod in cluster.pods.values()
        if ((has_ports and pod.footprint.ports) or (keeps_apart and pod.constraints.anti_affinity))
        and pod.node
        and not pod.daemon_set
    ]
    if len(in_the_way) > MOST_REMOVED:
        return True
    with cluster.fork():
        for uid in in_the_way:
            cluster.remove_pod(uid)
        return bool(place_when_emptied(cluster, pod_sets))
