"""What the three verbs share."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from extender.config.split import read_split
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.queueing.admission import Admission, admit, is_limited
from extender.scheduling.evaluator import is_bound_by_policy
from extender.scheduling.rule import Scope
from extender.sidecar.daemon_sizes import DaemonSizes
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.sidecar.preemptors import Preemptors
from extender.sidecar.refusals import Refusals
from extender.sidecar.unschedulable import UnschedulablePods
from extender.sidecar.waiting import WatchWait
from extender.sidecar.wire import Call, CallReader
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

log = logging.getLogger(__name__)


@dataclass
class VerbState:
    cluster: Cluster
    health: WatchHealth
    metrics: Metrics
    live: bool  # With a snapshot nothing ever binds or changes, so no pod is assumed and no call waits.

    def __post_init__(self) -> None:
        self.reader = CallReader(self.cluster.ledger)
        self.unschedulable = UnschedulablePods(self.cluster)
        self.preemptors = Preemptors(self.cluster)
        self.daemon_sizes = DaemonSizes(self.cluster)
        self.watch = WatchWait(self.cluster, self.metrics.waits)
        self.refusals = Refusals(self.cluster, self.metrics)
        self.unreadable_splits: deque[tuple[Pod, str]] = deque(maxlen=1000)
        self._warned_of_whole_nodes = False
        self._earlier_attempts: dict[str, AssumedPod] = {}  # These wait for the end of a filter call.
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

    def begin_filter(self, body: bytes) -> tuple[Call, Offer]:
        """Reads a filter call, and notes what it says of the pod and of the watch."""
        call, offer = self.reader.read_call(body)
        self.catch_up()
        cluster, pod = self.cluster, call.pod
        cluster.placeholders.drop_wake_up(pod.uid)
        if earlier := cluster.assumed.begin_attempt(pod, self.health.cut_off_at):
            self._earlier_attempts[pod.uid] = earlier
        if pod.uid in cluster.assumed.failing:
            self.unschedulable.serve_healthy_first()
        cluster.foreign.note_caller(pod.scheduler)
        cluster.waiting.set_present(pod.uid)
        self.unschedulable.due.resume_gangs()
        if self.live:
            cluster.freshness.asked_about(pod)
            if pod.daemon_set:
                self.daemon_sizes.note_call(pod)
            for unseen in offer.names(Verdict.UNSEEN, Verdict.UNSEEN, 1):
                cluster.freshness.asked_about(unseen)
        if pod.split and isinstance(fault := read_split(pod.split), str):
            self.unreadable_splits.append((pod, fault))
        if call.whole_nodes is not None and not self._warned_of_whole_nodes:
            self._warned_of_whole_nodes = True
            log.warning(
                "got whole nodes: set nodeCacheCapable: true, or kube-scheduler scores every node as empty"
            )
        return call, offer

    def end_filter(self, pod: Pod) -> None:
        """Call this once the pod has been assumed or refused."""
        if earlier := self._earlier_attempts.pop(pod.uid, None):
            self.cluster.keep_attempt(earlier)

    def admit(self, pod: Pod, offer: Offer, *, last_resort: bool = True) -> Admission:
        self.catch_up()
        self.unschedulable.due.lost_members.find_nodes()
        scope = Scope.FILTERED if self.live else Scope.OFFERED
        sampled = self.unschedulable.is_sample(pod, offer)
        if self.live and self.cluster.policy.mode == "enforce":
            return self.unschedulable.admit(pod, offer, scope, sampled=sampled, last_resort=last_resort)
        return admit(self.cluster, pod, offer, scope, sampled=sampled, last_resort=last_resort)

    def is_stale(self, verb: str) -> bool:
        stale = self.health.staleness() is not None
        if stale:
            self.metrics.stale_answers.labels(verb).inc()
        return stale

    def refuses_while_stale(self, pod: Pod) -> bool:
        when_stale = self.cluster.policy.when_stale
        if when_stale == "pass" or self.is_trusted(pod):
            return False
        return when_stale == "refuse" or is_limited(self.cluster, pod)

    def is_trusted(self, pod: Pod) -> bool:
        """Whether only kube-scheduler's own filters bind the pod. It ran them on a fresher view than ours."""
        return self.live and not is_bound_by_policy(self.cluster, pod)
