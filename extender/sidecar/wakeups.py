"""Everything that the sidecar writes: wake-ups, and warnings about unreadable splits."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.kube.pacing import Pacer
from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Scope
from extender.sidecar.extender import Extender
from extender.sidecar.health import Health
from extender.sidecar.metrics import Metrics
from extender.state.cluster import Cluster
from extender_core.offer import Offer

ANNOTATION = "berth.internal/woken"
WRITES_A_SECOND = 40
_PAUSE_SECONDS = 0.05
_IDLE_SWEEP_SECONDS = 0.5
_REST_FOR_EACH_SECOND_OF_WORK = 9
_REMEMBERED_WARNINGS = 10_000

log = logging.getLogger(__name__)


class Wakeups:
    def __init__(
        self,
        cluster: Cluster,
        extender: Extender,
        health: Health,
        metrics: Metrics,
        connection: Connection,
        scheduler_name: str | None,
    ) -> None:
        self._cluster = cluster
        self._unschedulable = extender.unschedulable
        self._unreadable_splits = extender.filter.unreadable_splits
        self._health = health
        self._wakeups = metrics.wakeups
        self._connection = connection
        self._scheduler_name = scheduler_name
        self._writes = TokenBucket(WRITES_A_SECOND, WRITES_A_SECOND, cluster.clock)
        self._complaints = TokenBucket(1 / 60, 1, cluster.clock)
        self._pacer = Pacer()
        self._left_waiting: deque[Pod] = deque()
        self._warned: set[str] = set()

    async def run(self) -> None:
        cluster = self._cluster
        while not cluster.synced:
            await asyncio.sleep(_PAUSE_SECONDS)
        await self._find_left_waiting()
        generation, swept_at = -1, 0.0
        while True:
            work = 0.0
            due = generation != cluster.generation or cluster.clock() - swept_at >= _IDLE_SWEEP_SECONDS
            if self._health.staleness() is None:
                if due:
                    generation, swept_at = cluster.generation, cluster.clock()
                    work = await self._sweep()
                await self._write_the_less_urgent()
            await asyncio.sleep(max(_PAUSE_SECONDS, work * _REST_FOR_EACH_SECOND_OF_WORK))

    async def _find_left_waiting(self) -> None:
        """A restart forgets who waits, so each unschedulable pod is woken once, when its queue has room."""
        no_nodes = Offer.of(self._cluster.ledger, [])
        for pod in list(self._cluster.pods.values()) if self._cluster.policy.mode == "enforce" else ():
            await self._pacer.breathe()
            if (
                pod.unschedulable
                and self._scheduler_name in (None, pod.scheduler)
                and pod.uid not in self._unschedulable
            ):
                if evaluate(self._cluster, pod, no_nodes, Scope.POLICY).exceeds_shared_limit:
                    self._unschedulable.refuse(pod, None)
                else:
                    self._left_waiting.append(pod)

    async def _sweep(self) -> float:
        """Returns the seconds that it spent deciding."""
        work, began, writes = 0.0, time.perf_counter(), 0
        for pod in self._unschedulable.sweep():
            work += time.perf_counter() - began
            await (self._pacer.breathe() if pod is None else self._wake(pod))
            began, writes = time.perf_counter(), writes + (pod is not None)
            # Start again from the highest priority, which may have found room meanwhile.
            if writes == WRITES_A_SECOND:
                break
        return work

    async def _write_the_less_urgent(self) -> None:
        """Writes only a few at a time, so that a long backlog delays no real wake-up."""
        for _ in range(min(5, len(self._left_waiting))):
            pod = self._left_waiting.popleft()
            known = pod.uid in self._unschedulable or self._cluster.is_placed_or_gone(pod.uid)
            if not known and self._cluster.policy.mode == "enforce":
                await self._wake(pod)
        for _ in range(min(5, len(self._unreadable_splits))):
            await self._warn(*self._unreadable_splits.popleft())

    async def _wake(self, pod: Pod) -> None:
        await self._wait_for_token()
        # With the UID, the patch can't reach a newer pod of the same name.
        patch: api.Object = {
            "metadata": {"uid": pod.uid, "annotations": {ANNOTATION: datetime.now(UTC).isoformat()}}
        }
        # Clearing a nomination of kube-scheduler's own would give away the room that it has made.
        known = self._cluster.pods.get(pod.uid)
        nudged = None if known is None or known.nominated else self._unschedulable.node_to_nudge(pod)
        if node := nudged or self._unschedulable.take_nomination(pod):
            patch["status"] = {"nominatedNodeName": node}
        try:
            written = await api.merge_patch(
                self._connection, api.PODS, pod.namespace, pod.name, patch, subresource="status"
            )
            if nudged:
                # Such a pod is retried only when room may have been freed, as it is by a lost nomination.
                await self._clear_nomination(pod, written)
        except InputError:
            self._unschedulable.drop(pod)
        except ApiError as error:
            if error.status in (400, 404, 409, 422):
                self._unschedulable.drop(pod)
                return
            self._wakeups.labels("failed").inc()
            if self._complaints.take_one():
                log.warning("wake-ups are failing: %s", error)
            self._unschedulable.keep_waiting(pod)
            await asyncio.sleep(1)
        else:
            self._wakeups.labels("sent").inc()
            log.debug("woke pod %.320s", pod.key)

    async def _clear_nomination(self, pod: Pod, written: api.Object) -> None:
        """A conflict means that kube-scheduler has tried the pod meanwhile, so the pod must stay known."""
        patch = {
            "metadata": {"resourceVersion": written["metadata"]["resourceVersion"]},
            "status": {"nominatedNodeName": None},
        }
        try:
            await api.merge_patch(
                self._connection, api.PODS, pod.namespace, pod.name, patch, subresource="status"
            )
        except ApiError as error:
            if error.status != 409:
                raise

    async def _warn(self, pod: Pod, fault: str) -> None:
        if pod.uid in self._warned:
            return
        if len(self._warned) >= _REMEMBERED_WARNINGS:
            self._warned.clear()
        self._warned.add(pod.uid)
        message = f"{fault}. The pod is placed as if it had no split."
        if self._cluster.policy.mode == "shadow":
            if self._complaints.take_one():
                log.info("shadow: would warn pod %.320s: %s", pod.key, message)
            return
        await self._wait_for_token()
        about = {"metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}}
        with suppress(InputError):
            await api.record_event(
                self._connection, api.PODS, about, "UnreadableSplit", message, warning=True
            )

    async def _wait_for_token(self) -> None:
        while not self._writes.take_one():
            await asyncio.sleep(1 / WRITES_A_SECOND)
