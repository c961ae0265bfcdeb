"""A pod waits while it would take its queue, or one above it, past its max."""

from collections.abc import Hashable, Iterator

from extender.model.pod import Pod
from extender.scheduling.queue_room import rooms
from extender.scheduling.rule import CycleState, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit


class Queues(Rule):
    name = "queue"
    counts_room = True

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return cluster.account_for(pod), pod.footprint

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        route = cluster.queues.route(cluster.account_for(pod))
        return bool(route.forbidden) or any(rooms(cluster, route.charged, pod.footprint.requests))

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        if not cluster.policy.queues:
            return
        route = cluster.queues.route(cluster.account_for(pod))
        if route.forbidden:
            text = f"queue {route.forbidden} is not open to namespace {pod.namespace[:63]}"
            yield SharedLimit(self.reason(text))
            return
        requests = pod.footprint.requests
        for queue, name, room in rooms(
            cluster, route.charged, requests, admitted=cluster.waiting.is_admitted(pod)
        ):
            reason = self.reason(f"queue {queue} would exceed its max for {name}")
            yield SharedLimit(reason, name, requests[name], room)
