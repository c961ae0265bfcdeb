"""A pod waits while it would take its queue, or one above it, past its max."""

from collections.abc import Hashable, Iterator

from extender.model.pod import Pod
from extender.scheduling.rule import CycleState, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit


class Queues(Rule):
    name = "queue"

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return cluster.account_for(pod), pod.footprint

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        if not cluster.policy.queues:
            return
        route = cluster.queues.route(cluster.account_for(pod))
        if route.forbidden:
            text = f"queue {route.forbidden} is not open to namespace {pod.namespace[:63]}"
            yield SharedLimit(self.reason(text))
            return
        # An assumed pod takes its queue's room whichever node it lands on.
        used, assumed = cluster.usage.by_queue, cluster.assumed.usage.by_queue
        for queue in route.charged:
            for name, most in cluster.policy.queues[queue].max.items():
                if amount := pod.footprint.requests.get(name):
                    room = most - used[queue].get(name, 0) - assumed[queue].get(name, 0)
                    reason = self.reason(f"queue {queue} would exceed its max for {name}")
                    yield SharedLimit(reason, name, amount, room)
