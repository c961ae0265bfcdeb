"""A pod waits while it would take its queue, or one above it, past its max."""

from collections.abc import Hashable, Iterator

from extender.model.claims import UNSEEN_CLAIM
from extender.model.pod import Pod
from extender.model.units import show_shortage
from extender.scheduling.changes import lowering
from extender.scheduling.queue_room import charge_in, max_that_may_bear, rooms
from extender.scheduling.rule import CycleState, Obstacle, Remedy, Rule
from extender.state.cluster import Cluster
from extender.state.queues.classes import Path
from extender_core.fit import Check, SharedLimit


class Queues(Rule):
    name = "queue"
    counts_room = True

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not cluster.policy.queues

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        # This counts even where there are no queues, since a waiting pod's class outlasts the policy.
        charges = cluster.device_charges.stamped(pod).device_charges
        return cluster.account_for(pod), pod.footprint, charges, UNSEEN_CLAIM in charges and pod.uid

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        route, pod = cluster.queues.route(cluster.account_for(pod)), cluster.device_charges.stamped(pod)
        if route.forbidden or max_that_may_bear(cluster, route.charged, pod):
            return True
        return any(_limits(cluster, route.charged, pod))

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        if not cluster.policy.queues:
            return
        route = cluster.queues.route(cluster.account_for(pod))
        if route.forbidden:
            text = f"queue {route.forbidden} is not open to namespace {pod.namespace[:63]}"
            yield SharedLimit(self.reason(text, "closed", route.forbidden))
            return
        pod = cluster.device_charges.stamped(pod)
        if limit := max_that_may_bear(cluster, route.charged, pod):
            text = "queue {} has a max for {}, and Berth has not seen the pod's resource claim".format(*limit)
            yield SharedLimit(self.reason(text, "unseen", limit))
        for queue, name, asked, room in _limits(cluster, route.charged, pod):
            reason = self.reason(f"queue {queue} would exceed its max for {name}", "max", (queue, name))
            # All the replicas together pay only once for a claim that they share.
            once = asked - _unshared(pod, name) if cycle.counting_replicas and asked <= room else 0
            yield SharedLimit(reason, name, asked - once, room - once)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        if obstacle.code != "max":
            return
        yield from lowering(cycle, obstacle)
        (queue, name), short = obstacle.subject, obstacle.short or 0
        most = cycle.cluster.policy.queues[queue].max[name]
        text = f"raise the max of queue {queue} by {show_shortage(name, short)}"
        if charge_in(cycle.cluster, queue, cycle.cluster.device_charges.stamped(cycle.pod))[name] <= most:
            text += ", or wait for its pods to free that"
        raised = {name: most + short}
        yield Remedy(self.name, text, 1, lambda _: cycle.cluster.set_queue_max(queue, raised), (queue, name))


def _limits(cluster: Cluster, path: Path, pod: Pod) -> Iterator[tuple[str, str, int, int]]:
    """Yields the queue, the resource, what the pod would take and the room, for each max that bears on it."""
    admitted = bool(path) and cluster.waiting.is_admitted(pod)
    for queue in path:
        charge = charge_in(cluster, queue, pod)
        for _, name, room in rooms(cluster, (queue,), charge, admitted=admitted):
            yield queue, name, charge[name], room


def _unshared(pod: Pod, resource: str) -> int:
    own = (each for each in pod.device_charges if not each.shared_claim)
    return pod.footprint.requests.get(resource, 0) + sum(each.amounts.get(resource, 0) for each in own)
