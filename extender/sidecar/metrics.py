"""The sidecar's metrics. Labels take only fixed values and the policy's own queue names."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from extender.kube.feed import Feed
from extender.model.versions import NEWEST_MINOR_VERSION
from extender.queueing.admission import ADMISSION_RULES
from extender.runtime.queue_metrics import QueueCollector
from extender.runtime.reload import PolicyMetrics
from extender.scheduling.full_replies import FullReplyCause
from extender.scheduling.registry import RULES
from extender.scheduling.rule import Scope
from extender.sidecar.health import WatchHealth
from extender.sidecar.wire import UNSEEN
from extender.state.cluster import Cluster

VERBS = ("filter", "prioritize", "preempt")
STALE = "stale"
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    def __init__(self, cluster: Cluster, health: WatchHealth, feed: Feed | None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._clock, self._last_call_at = cluster.clock, cluster.clock()
        histogram = partial(Histogram, namespace="berth", unit="seconds", registry=self.registry)
        durations = histogram("request_duration", "Time to answer a verb.", ["verb"], buckets=_SECONDS)
        self._durations = {verb: durations.labels(verb) for verb in VERBS}
        self.waits = histogram("wait_duration", "Time spent waiting for the watch.", buckets=_SECONDS[5:])
        applied = [each.name for each in RULES if each.scope < Scope.ALL]
        rules = (*applied, *ADMISSION_RULES, UNSEEN.rule, STALE)
        modes = ("enforce", "shadow")
        self.bad_requests = self._counter("bad_requests", "Calls answered with a 4xx.", verb=VERBS)
        self.stale_answers = self._counter("stale_answers", "Calls answered while stale.", verb=VERBS)
        self.refusals = self._counter(
            "refusals", "Filter calls in which a rule refused a node.", rule=rules, mode=modes
        )
        self.holds = self._counter("holds", "The refusals in which no node passed.", rule=rules, mode=modes)
        self.chosen = self._counter("chosen_nodes", "Filter calls in which Berth chose the node.")
        self.full_replies = self._counter(
            "full_replies",
            "Filter calls that left the choice to kube-scheduler.",
            reason=tuple(FullReplyCause),
        )
        self.vetoes = self._counter("preemption_vetoes", "Preempt calls that kept no node.")
        self.wakeups = self._counter("wakeups", "Waiting pods touched.", result=("sent", "failed"))
        self.policy = PolicyMetrics(self.registry)
        gauge, assumed, reserved = self._gauge, cluster.assumed, cluster.reservations.by_node.values()
        gauge("stale", "1 while Berth's view is not to be trusted.", lambda: health.staleness() is not None)
        gauge("shadow", "1 in shadow mode.", lambda: cluster.policy.mode == "shadow")
        newer = "1 if the cluster's version of Kubernetes is newer than Berth knows."
        gauge("kubernetes_too_new", newer, lambda: cluster.minor_version > NEWEST_MINOR_VERSION)
        since_call = "Time since the last call, or start-up."
        gauge("last_call_age_seconds", since_call, lambda: cluster.clock() - self._last_call_at)
        gauge("nodes", "Nodes in the ledger.", cluster.nodes.__len__)
        gauge("pods", "Pods that have not finished.", cluster.pods.__len__)
        gauge("claims", "Assumed pods, not yet seen bound.", assumed.__len__)
        refused = "Pods that Berth refused and that are not yet placed."
        gauge("waiting_pods", refused, cluster.waiting.refused.__len__)
        gauge("reservations", "DaemonSet pods that room is kept for.", lambda: sum(map(len, reserved)))
        self.registry.register(_ClusterCollector(cluster, feed))
        self.registry.register(QueueCollector(cluster))
        ProcessCollector(registry=self.registry)

    def count_answer(self, verb: str, seconds: float) -> None:
        self._last_call_at = self._clock()
        self._durations[verb].observe(seconds)

    def _gauge(self, name: str, help_text: str, read: Callable[[], float]) -> None:
        Gauge(f"berth_{name}", help_text, registry=self.registry).set_function(read)

    def _counter(self, name: str, help_text: str, **labels: tuple[str, ...]) -> Counter:
        counter = Counter(f"berth_{name}", help_text, list(labels), registry=self.registry)
        # Every series starts at zero, or `rate` would miss its first step.
        for values in product(*labels.values()) if labels else ():
            counter.labels(*values)
        return counter


class _ClusterCollector(Collector):
    def __init__(self, cluster: Cluster, feed: Feed | None) -> None:
        self._cluster = cluster
        self._feed = feed

    def collect(self) -> Iterator[Metric]:
        age = GaugeMetricFamily(
            "berth_watch_age_seconds", "Time since the watch heard anything.", labels=["resource"]
        )
        counters = [
            CounterMetricFamily(f"berth_{name}", help_text, labels=["resource"])
            for name, help_text in (
                ("relists", "Lists after the first."),
                ("relist_drift", "Objects that a relist found new, changed or gone."),
                ("watch_errors", "Lists and watches that failed."),
                ("unreadable_objects", "Objects from the watch that could not be read in full."),
            )
        ]
        for kind, watch in self._feed.watches.items() if self._feed else ():
            labels = [watch.resource.plural + kind.value.removeprefix(kind.api_kind)]
            age.add_metric(labels, watch.silent_for())
            counts = max(0, watch.lists - 1), self._cluster.stores[kind].drift, watch.errors, watch.unreadable
            for counter, count in zip(counters, counts, strict=True):
                counter.add_metric(labels, count)
        yield from (age, *counters, *self._queues())

    def _queues(self) -> Iterator[Metric]:
        units, labels = "cpu in cores, and the rest in bytes or units.", ["queue", "resource"]
        used = GaugeMetricFamily("berth_queue_usage", f"Requests charged to a queue: {units}", labels=labels)
        most = GaugeMetricFamily("berth_queue_max", f"A queue's max: {units}", labels=labels)
        owed = GaugeMetricFamily("berth_queue_guaranteed", f"A queue's guarantee: {units}", labels=labels)
        for name, queue in self._cluster.policy.queues.items():
            for resource in dict.fromkeys(("cpu", "memory", "pods", *queue.max, *queue.guaranteed)):
                scale = 1000 if resource == "cpu" else 1
                used.add_metric([name, resource], self._cluster.usage.by_queue[name].get(resource, 0) / scale)
                if resource in queue.max:
                    most.add_metric([name, resource], queue.max[resource] / scale)
                if resource in queue.guaranteed:
                    owed.add_metric([name, resource], queue.guaranteed[resource] / scale)
        yield from (used, most, owed)
