"""What the three verbs share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.evaluator import is_at_stake, is_bound_by_policy, is_limited
from extender.sidecar.health import Health
from extender.sidecar.metrics import Metrics
from extender.sidecar.unschedulable import UnschedulablePods
from extender.sidecar.waiting import WatchWait
from extender.sidecar.wire import CallReader
from extender.state.cluster import Cluster
from extender_core.offer import Offer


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
        if self.live:
            self.cluster.on_synced = self._assume_pods_with_a_selected_node

    def _assume_pods_with_a_selected_node(self) -> None:
        """A restart forgets the assumed pods, but those that wait for a volume have left a trace."""
        cluster = self.cluster
        claims = cluster.stores[Kind.VOLUME_CLAIM].items
        for pod in [each for each in cluster.pods.values() if each.volumes.claims and each.node is None]:
            waiting = (claim for claim in map(claims.get, pod.claim_keys) if claim and not claim.is_bound)
            if node := next((claim.selected_node for claim in waiting if claim.selected_node), None):
                cluster.assume(pod, Offer.of(cluster.ledger, [node]), 0)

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

    def refuses_while_stale(self, pod: Pod) -> bool:
        when_stale = self.cluster.policy.when_stale
        if self.in_shadow or when_stale == "pass" or self.is_trusted(pod):
            return False
        return when_stale == "refuse" or is_limited(self.cluster, pod)

    def is_at_stake(self, pod: Pod) -> bool:
        return is_at_stake(self.cluster, pod)

    def is_trusted(self, pod: Pod) -> bool:
        """Whether only kube-scheduler's own filters bind the pod. It ran them on a fresher view than ours."""
        return self.live and not is_bound_by_policy(self.cluster, pod)
