"""The canaries' metrics. Only failing nodes appear in labels, so the number of series is bounded."""

from collections.abc import Callable, Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.registry import Collector

from extender.controllers.canary.records import Phase, SetStatus
from extender.controllers.canary.results import VisitResult

_SET = ("namespace", "canaryset")


class CanaryMetrics(Collector):
    def __init__(self, leading: Callable[[], bool]) -> None:
        self._leading = leading
        self._registry = registry = CollectorRegistry()
        self._members = Gauge(
            "berth_canary_members", "Members in each phase.", (*_SET, "phase"), registry=registry
        )
        self._last_move = Gauge(
            "berth_canary_last_move_timestamp_seconds", "When a member last moved.", _SET, registry=registry
        )
        self._failing = Gauge(
            "berth_canary_node_failing",
            "1 for each node whose latest visit failed.",
            (*_SET, "node", "reason"),
            registry=registry,
        )
        self._failures = Counter(
            "berth_canary_failures_total", "Visits that failed.", (*_SET, "zone", "reason"), registry=registry
        )
        self._time_to_ready = Histogram(
            "berth_canary_time_to_ready_seconds",
            "From a canary pod's creation until it is Ready.",
            (*_SET, "zone"),
            buckets=(1, 2, 5, 10, 20, 30, 60, 120, 300),
            registry=registry,
        )
        self._all = (self._members, self._last_move, self._failing, self._failures, self._time_to_ready)

    def collect(self) -> Iterable[Metric]:
        # A former leader reports nothing, or it would keep alerts firing for nodes that have been repaired.
        return self._registry.collect() if self._leading() else ()

    def record(self, namespace: str, name: str, state: SetStatus, results: Sequence[VisitResult]) -> None:
        for phase in Phase:
            self._members.labels(namespace, name, phase).set(sum(m.phase is phase for m in state.members))
        if state.tour.moved_at:
            self._last_move.labels(namespace, name).set(state.tour.moved_at.timestamp())
        self._failing.remove_by_labels({"namespace": namespace, "canaryset": name})
        for failure in state.failures:
            self._failing.labels(namespace, name, failure.node, failure.reason).set(1)
        for result in results:
            if result.failure:
                self._failures.labels(namespace, name, result.zone, result.failure.reason).inc()
            else:
                self._time_to_ready.labels(namespace, name, result.zone).observe(result.seconds_to_ready)

    def forget(self, namespace: str, name: str) -> None:
        for metric in self._all:
            metric.remove_by_labels({"namespace": namespace, "canaryset": name})

    def clear(self) -> None:
        for metric in self._all:
            metric.clear()
