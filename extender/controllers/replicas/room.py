"""A member's capacity for a workload. It must not depend on what that workload's own pods are doing."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from extender.analysis.capacity import capacity
from extender.config.preference import SchedulingPreference
from extender.controllers.replicas.records import Limit
from extender.controllers.replicas.workload import Workload
from extender.model.namespace import NamespaceLabels
from extender.model.pod import Pod
from extender.state.cluster import Cluster

STUCK_AFTER = timedelta(minutes=1)
# Once the stuck pods have moved away, nothing shows whether the cause has gone, so Berth tries again.
LIMIT_HOLDS = timedelta(minutes=30)
LONGEST_NAME = 253


@dataclass(frozen=True, slots=True)
class Room:
    replicas: int
    """What the ledger has room for with the workload's own pods taken out, up to the total."""
    live: int = 0
    bound: int = 0
    stuck: int = 0


def measure_room(
    cluster: Cluster,
    namespaces: NamespaceLabels,
    preference: SchedulingPreference,
    template: Pod,
    now: datetime,
) -> Room:
    own = [pod for pod in cluster.pods_in(preference.namespace) if _belongs(pod, preference)]
    with cluster.without(pod.uid for pod in own):
        replicas = capacity(cluster, template, limit=preference.total, namespaces=namespaces).replicas
    live = [pod for pod in own if not pod.terminating]
    return Room(
        replicas,
        live=len(live),
        bound=sum(pod.node is not None for pod in live),
        stuck=sum(_is_stuck(pod, now) for pod in live),
    )


def without_outdated(room: Room, workload: Workload) -> Room:
    """The pods of an earlier template say nothing about this one, however long they have been stuck."""
    return replace(room, stuck=max(0, room.stuck - workload.outdated) if workload.observed else 0)


def learn_limit(earlier: Limit | None, room: Room, now: datetime) -> Limit | None:
    """Only for stuck pods that the ledger can't explain: for the rest, it also sees the room return."""
    limit = earlier if earlier and now < earlier.until and room.bound <= earlier.replicas else None
    fitting = room.live - room.stuck
    if room.stuck and fitting < (limit or room).replicas:
        return Limit(fitting, now + LIMIT_HOLDS)
    return limit


def usable_room(room: Room, limit: Limit | None, workload: Workload | None) -> int:
    # A pod that has a node has room, even if that node is now cordoned and could take no new one.
    running = min(room.bound - workload.outdated, workload.replicas) if workload else 0
    return max(running, min(room.replicas, (limit or room).replicas))


def _belongs(pod: Pod, preference: SchedulingPreference) -> bool:
    # By its owner's name. Going by UID would miss the pods of a ReplicaSet that its watch has yet to show.
    if pod.owner is None or pod.owner.kind != "ReplicaSet":
        return False
    if preference.target_kind == "ReplicaSet":
        return pod.owner.name == preference.name
    suffix = "-" + pod.labels.get("pod-template-hash", "")
    return pod.owner.name == preference.name[: LONGEST_NAME - len(suffix)] + suffix


def _is_stuck(pod: Pod, now: datetime) -> bool:
    since = pod.unschedulable_since or pod.created
    return pod.unschedulable and now - datetime.fromisoformat(since) >= STUCK_AFTER
