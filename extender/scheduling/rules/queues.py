"""A pod waits while it would take its queue, or one above it, past its max."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask, reason
from extender_core.fit import Budget, Check

RULE = "queue"


def checks(ask: Ask) -> Iterator[Check]:
    cluster, pod = ask.cluster, ask.pod
    if not cluster.policy.queues:
        return
    route = cluster.queues.route(cluster.account_for(pod))
    if route.forbidden:
        yield Budget(reason(RULE, f"queue {route.forbidden} is not open to namespace {pod.namespace[:63]}"))
        return
    # A pod in flight takes its queue's room whichever node it lands on.
    used, claimed, requests = cluster.usage.by_queue, cluster.claims.usage.by_queue, pod.footprint.requests
    for queue in route.charged:
        for name, most in cluster.policy.queues[queue].max.items():
            if amount := requests.get(name):
                room = most - used[queue].get(name, 0) - claimed[queue].get(name, 0)
                if ask.waking:
                    room -= cluster.promises.usage.by_queue[queue].get(name, 0)
                yield Budget(
                    reason(RULE, f"queue {queue} would exceed its max for {name}"), name, amount, room
                )
