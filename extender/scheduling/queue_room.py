"""How much of a queue is taken, and what its policy says."""

import math
from collections.abc import Iterable, Iterator

from extender.model.claims import UNSEEN_CLAIM
from extender.model.devices import CLASS_PREFIX
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.state.cluster import Cluster
from extender.state.queues.classes import Path, Rank
from extender.state.queues.tree import Usage, add_to, lineage
from extender.state.queues.waiting import unix_time_of


def rooms(
    cluster: Cluster, path: Path, amounts: Amounts, *, admitted: bool = False
) -> Iterator[tuple[str, str, int]]:
    """Yields the queue, the resource and the room that is left, for each max that bears on the amounts.

    Pods that are `admitted` don't count against each other, or a lowered max would stop every one of them.
    """
    # An assumed pod takes its queue's room whichever node it lands on.
    bound, assumed = cluster.usage.by_queue, cluster.assumed.usage.by_queue
    for queue in path:
        for name, most in cluster.policy.queues[queue].max.items():
            if amounts.get(name):
                room = most - bound[queue].get(name, 0) - assumed[queue].get(name, 0)
                if cluster.placeholders.items:
                    room -= cluster.placeholders.usage.by_queue[queue].get(name, 0)
                if not admitted:
                    room -= cluster.waiting.admitted.by_queue[queue].get(name, 0)
                yield queue, name, room


def fits_queue(cluster: Cluster, path: Path, amounts: Amounts, *, admitted: bool = False) -> bool:
    return all(amounts[name] <= room for _, name, room in rooms(cluster, path, amounts, admitted=admitted))


def exceeded_max(cluster: Cluster, path: Path, amounts: Amounts) -> tuple[str, str] | None:
    """A queue and a resource for which the amounts would not fit even if the queue were empty."""
    for queue in path:
        for name, most in cluster.policy.queues[queue].max.items():
            if amounts.get(name, 0) > most:
                return queue, name
    return None


def charge_in(cluster: Cluster, queue: str, pod: Pod) -> Amounts:
    return with_held_claims(cluster, queue, pod.charge, [pod]) if pod.device_charges else pod.charge


def with_held_claims(cluster: Cluster, queue: str, amounts: Amounts, pods: Iterable[Pod]) -> Amounts:
    """A shared claim that has its devices is free only in a queue that counts it already.

    It may have them for a pod of another queue, or for one that has just gone.
    """
    total = dict(amounts)
    for each in {each for pod in pods if not pod.node for each in pod.device_charges if each.is_allocated}:
        if not any(usage.counts(queue, each.shared_claim or "") for usage in _usages(cluster)):
            add_to(total, each.amounts)
    return total


def _usages(cluster: Cluster) -> tuple[Usage, ...]:
    return cluster.usage, cluster.assumed.usage, cluster.placeholders.usage, cluster.waiting.admitted


def max_that_may_bear(cluster: Cluster, path: Path, pod: Pod) -> tuple[str, str] | None:
    """A queue and a resource whose max the pod might break with a claim that Berth has not seen."""
    if UNSEEN_CLAIM not in pod.device_charges:
        return None
    # Where Berth may never see a claim, a max for an extended resource is taken to be for requests alone.
    served = cluster.devices.class_of if cluster.stores[Kind.RESOURCE_CLAIM].available else ()
    limits = ((queue, name) for queue in path for name in cluster.policy.queues[queue].max)
    return next((each for each in limits if each[1].startswith(CLASS_PREFIX) or each[1] in served), None)


def share_for_weight(cluster: Cluster, queue: str) -> float | None:
    """The queue's largest share of any resource, of the nearest max above it or else of all nodes."""
    configured = cluster.policy.queues
    if (weight := configured[queue].weight) is None:
        return None
    used: dict[str, int] = {}
    for usage in _usages(cluster):
        add_to(used, usage.by_queue[queue])
    whole = dict(cluster.waiting.allocatable)
    add_to(whole, _all_devices(cluster, used))
    for above in reversed([name for name in lineage(queue) if name != queue and name in configured]):
        whole |= configured[above].max
    return max((used[name] / whole[name] for name in used if whole.get(name)), default=0.0) / weight


def _all_devices(cluster: Cluster, used: Amounts) -> dict[str, int]:
    """By resource, the devices of the classes in use. A class and the resource that it serves are one."""
    devices, found = cluster.devices, {}
    for key in [name for name in used if name.startswith(CLASS_PREFIX)] if devices.slices else ():
        found[key] = devices.count(name := key.removeprefix(CLASS_PREFIX))
        if name in devices.classes and (served := devices.classes[name].spec.extended_resource_name):
            found[served] = found[key]
            found[key] += cluster.waiting.allocatable.get(served, 0)
    return found


def backfill_seconds(cluster: Cluster, path: Path) -> float:
    """The nearest queue that sets a time decides."""
    for queue in path:
        if (seconds := cluster.policy.queues[queue].backfill_seconds) is not None:
            return seconds
    return math.inf


def seconds_waited(cluster: Cluster, rank: Rank) -> float:
    return max(cluster.unix_time() - unix_time_of(rank.created), 0.0)


def is_overdue(cluster: Cluster, path: Path, rank: Rank) -> bool:
    seconds = backfill_seconds(cluster, path)
    return seconds < math.inf and seconds_waited(cluster, rank) >= seconds


def scales_up(cluster: Cluster, path: Path) -> bool:
    return any(cluster.policy.queues[queue].scale_up for queue in path)
