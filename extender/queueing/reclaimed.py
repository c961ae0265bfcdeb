"""Room that pods were stopped for. Its pod or gang goes first, and starts only once all of it is free."""

from extender.model.pod import Pod
from extender.queueing.pod_sets import has_started
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder


def reclaimed_for(cluster: Cluster, pod: Pod) -> list[Placeholder]:
    """The placeholders of the pod, or of all its gang if that has not started."""
    reclaimed, waiting = cluster.placeholders.reclaimed, cluster.waiting
    if pod.uid not in reclaimed:
        return []
    gang = waiting.gangs.get(waiting.gang_key_of(pod) or ("", "", ""))
    if gang is None or has_started(cluster, gang):
        return [reclaimed[pod.uid]]
    return [each for each in reclaimed.values() if waiting.gang_key_of(each.pod) == gang.key]


def goes_first(cluster: Cluster, pod: Pod) -> bool:
    return pod.kept_room is not None and pod.kept_room.until > cluster.unix_time()
