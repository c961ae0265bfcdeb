"""What each queue's guarantee entitles it to, and what it has borrowed beyond that."""

from collections.abc import Iterable

from extender.model.resources import Amounts
from extender.state.cluster import Cluster
from extender.state.queues.classes import Path


def claimed(cluster: Cluster, queue: str, name: str) -> int:
    """What the queue's pods hold of a resource, with those that are on their way to a node."""
    usages = cluster.usage, cluster.assumed.usage, cluster.placeholders.usage, cluster.waiting.admitted
    return sum(usage.by_queue[queue].get(name, 0) for usage in usages)


def is_below_guarantee(cluster: Cluster, path: Path) -> bool:
    """Whether a queue on the path has less than its guarantee of every resource that it lists."""
    queues = cluster.policy.queues
    return any(
        all(claimed(cluster, queue, name) < amount for name, amount in queues[queue].guaranteed.items())
        for queue in path
        if queues[queue].guaranteed
    )


def guarantees_for(cluster: Cluster, queues: Iterable[str], amounts: Amounts) -> list[tuple[str, Amounts]]:
    """The part of each queue's guarantee that bears on the amounts. A queue that has none is left out."""
    found = (
        (
            queue,
            {
                name: each
                for name, each in cluster.policy.queues[queue].guaranteed.items()
                if amounts.get(name)
            },
        )
        for queue in queues
    )
    return [(queue, guaranteed) for queue, guaranteed in found if guaranteed]
