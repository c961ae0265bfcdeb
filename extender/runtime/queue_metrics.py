"""Each queue's depth and oldest wait. The sidecar and `berth control` both serve them."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from extender.scheduling.queue_room import seconds_waited
from extender.state.cluster import Cluster


class QueueCollector(Collector):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def collect(self) -> Iterator[Metric]:
        cluster = self._cluster
        depths, waits = dict.fromkeys(cluster.policy.queues, 0), dict.fromkeys(cluster.policy.queues, 0.0)
        for path, classes in cluster.waiting.queues.items():
            # A class has one priority, so its first pod is its oldest.
            oldest = seconds_waited(cluster, min(classes.heads, key=lambda rank: rank.created))
            for queue in path:
                depths[queue] += classes.count
                waits[queue] = max(waits[queue], oldest)
        for name, help_text, values in (
            ("depth", "Pods that wait in a queue, or in one below it.", depths),
            ("oldest_wait_seconds", "The age of a queue's oldest waiting pod.", waits),
        ):
            family = GaugeMetricFamily(f"berth_queue_{name}", help_text, labels=["queue"])
            for queue, value in values.items():
                family.add_metric([queue], value)
            yield family
