"""What the three verbs share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from extender.model.pod import Pod
from extender.scheduling.evaluator import is_bound_by_policy
from extender.scheduling.unschedulable import UnschedulablePods
from extender.sidecar.health import Health
from extender.sidecar.metrics import Metrics
from extender.sidecar.waiting import WatchWait
from extender.sidecar.wire import CallReader
from extender.state.cluster import Cluster


@dataclass
class VerbState:
    cluster: Cluster
    health: Health
    metrics: Metrics
    live: bool  # With a snapshot nothing ever binds or changes, so no pod is assumed and no call waits.

    def __post_init__(self) -> None:
        self.reader = CallReader(self.cluster.ledger)
        self.unschedulable = UnschedulablePods(self.cluster)
        self.watch = WatchWait(self.cluster, self.metrics.waits)
        self._left_over: list[Callable[[], None]] = []

    def after_reply(self, job: Callable[[], None]) -> None:
        """Does the job while kube-scheduler reads the reply, so that the pod need not wait for it."""
        self._left_over.append(job)
        asyncio.get_running_loop().call_soon(self.catch_up)

    def catch_up(self) -> None:
        """A verb calls this before it looks at the cluster, in case another call has just been answered."""
        while self._left_over:
            self._left_over.pop(0)()

    @property
    def in_shadow(self) -> bool:
        return self.cluster.policy.mode == "shadow"

    def is_stale(self, verb: str) -> bool:
        stale = self.health.staleness() is not None
        if stale:
            self.metrics.stale_answers.labels(verb).inc()
        return stale

    def is_trusted(self, pod: Pod) -> bool:
        """Whether only kube-scheduler's own filters bind the pod. It ran them on a fresher view than ours."""
        return self.live and not is_bound_by_policy(self.cluster, pod)
