"""Measures a member's capacity for a workload, regardless of what the workload's own pods are doing."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from extender.analysis.capacity import capacity
from extender.config.preference import SchedulingPreference
from extender.controllers.replicas.records import Limit
from extender.controllers.replicas.workload import MemberWorkload
from extender.model.namespace import NamespaceLabels
from extender.model.owners import belongs_to
from extender.model.pod import Pod
from extender.state.cluster import Cluster

STUCK_AFTER = timedelta(minutes=1)
# Once the stuck pods are gone, nothing shows whether the cause remains, so the limit expires.
LIMIT_DURATION = timedelta(minutes=30)


@dataclass(frozen=True, slots=True)
class Measurement:
    replicas: int  # This many fit once the workload's own pods are taken out, up to its total.
    live: int = 0
    bound: int = 0
    stuck: int = 0


def measure_room(
    cluster: Cluster,
    namespaces: NamespaceLabels,
    preference: SchedulingPreference,
    template: Pod,
    now: datetime,
) -> Measurement:
    neighbours = cluster.pods_in(preference.namespace)
    own = [pod for pod in neighbours if belongs_to(pod, preference.target_kind, preference.name)]
    cluster.set_namespaces(namespaces)
    with cluster.fork() as future:
        for pod in own:
            future.remove_pod(pod.uid)
        replicas = capacity(future, template, limit=preference.total).replicas
    live = [pod for pod in own if not pod.terminating]
    return Measurement(
        replicas,
        live=len(live),
        bound=sum(pod.node is not None for pod in live),
        stuck=sum(_is_stuck(pod, now) for pod in live),
    )


def without_outdated(measured: Measurement, workload: MemberWorkload) -> Measurement:
    """Discounts the stuck pods of an earlier template, which say nothing about the current one."""
    return replace(measured, stuck=max(0, measured.stuck - workload.outdated) if workload.observed else 0)


def learn_limit(earlier: Limit | None, measured: Measurement, now: datetime) -> Limit | None:
    """Sets a limit when pods are stuck although Berth sees room for them. Other shortages need none."""
    limit = earlier if earlier and now < earlier.until and measured.bound <= earlier.replicas else None
    fitting = measured.live - measured.stuck
    if measured.stuck and fitting < (limit or measured).replicas:
        return Limit(fitting, now + LIMIT_DURATION)
    return limit


def usable_room(measured: Measurement, limit: Limit | None, workload: MemberWorkload | None) -> int:
    # A pod that has a node has room, even if that node is now cordoned and could take no new one.
    running = min(measured.bound - workload.outdated, workload.replicas) if workload else 0
    return max(running, min(measured.replicas, (limit or measured).replicas))


def _is_stuck(pod: Pod, now: datetime) -> bool:
    since = pod.unschedulable_since or pod.created
    return pod.unschedulable and now - datetime.fromisoformat(since) >= STUCK_AFTER
