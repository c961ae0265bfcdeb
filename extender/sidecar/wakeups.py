"""Everything that the sidecar writes: wake-ups, and warnings about unreadable splits."""

import asyncio
import logging
import math
import time
from collections import deque
from datetime import UTC, datetime
from itertools import chain

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.kube.tasks import Pacer
from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.runtime.pod_events import PodEvents
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling.evaluator import evaluate
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.sidecar.health import BEHIND_SECONDS
from extender.sidecar.verb import VerbState
from extender.state.queues.classes import size_and_constraints
from extender_core.offer import Offer

ANNOTATION = "berth.internal/woken"
# kube-scheduler retries a pod that found the cluster full only when room may have been freed, as it is by a
# lost nomination. No node has this name, so the nomination holds no room, and a later process knows it.
NO_NODE = "woken.berth.internal"
WRITES_A_SECOND = 40
_PAUSE_SECONDS = 0.05
_IDLE_SWEEP_SECONDS = 0.5
_REST_FOR_EACH_SECOND_OF_WORK = 9
_MOST_WRITES = 8
# kube-scheduler nominates a pod before it deletes the victims, so a nomination may look false for a while.
_EVICTION_SECONDS = 5.0

log = logging.getLogger(__name__)


class Wakeups:
    def __init__(self, state: VerbState, connection: Connection, scheduler_name: str | None) -> None:
        self._state = state
        self._cluster = cluster = state.cluster
        self._unschedulable = state.unschedulable
        self._connection = connection
        self._scheduler_name = scheduler_name
        self._writes = TokenBucket(WRITES_A_SECOND, WRITES_A_SECOND, cluster.clock)
        self._complaints = TokenBucket(1 / 60, 1, cluster.clock)
        self._pacer = Pacer()
        self._left_waiting: deque[tuple[Pod, bool]] = deque()  # The flag says that it may have been vetoed.
        self._falsely_nominated: deque[tuple[float, Pod]] = deque()  # with the time at which to look again
        self._is_behind = False
        self._events = PodEvents(cluster, connection)

    async def run(self) -> None:
        cluster = self._cluster
        while not cluster.synced:
            await asyncio.sleep(_PAUSE_SECONDS)
        await self._find_left_waiting()
        generation, swept_at = -1, 0.0
        while True:
            work = 0.0
            due = generation != cluster.generation or cluster.clock() - swept_at >= _IDLE_SWEEP_SECONDS
            if self._state.health.staleness() is None:
                if due:
                    generation, swept_at = cluster.generation, cluster.clock()
                    work = await self._sweep()
                await self._write_the_less_urgent()
            await self._wake_if_behind()
            await asyncio.sleep(max(_PAUSE_SECONDS, work * _REST_FOR_EACH_SECOND_OF_WORK))

    async def _find_left_waiting(self) -> None:
        """A restart forgets who waits, so each unschedulable pod is woken once, when its queue has room."""
        cluster, retried = self._cluster, set()
        is_enforcing = cluster.policy.mode == "enforce"
        no_nodes, lowest = Offer.of(cluster.ledger, []), min(cluster.placed.priorities, default=math.inf)
        for pod in [each for each in cluster.pods.values() if each.unschedulable or each.nominated]:
            await self._pacer.breathe()
            if self._scheduler_name not in (None, pod.scheduler):
                continue
            may_be_vetoed = pod.may_preempt and pod.priority > lowest and not pod.nominated
            if pod.nominated == NO_NODE:
                self._left_waiting.append((pod, True))
            elif self._is_falsely_nominated(pod):
                self._falsely_nominated.append((cluster.clock() + _EVICTION_SECONDS, pod))
            elif not pod.unschedulable or pod.uid in cluster.waiting.refused or not is_enforcing:
                continue
            elif evaluate(cluster, pod, no_nodes, Scope.POLICY).exceeds_shared_limit:
                self._unschedulable.refuse(pod, None, vetoed=may_be_vetoed)
            else:
                # One lost nomination makes kube-scheduler retry all the pods that are alike.
                alike = pod.priority, size_and_constraints(pod)
                self._left_waiting.append((pod, may_be_vetoed and alike not in retried))
                retried.add(alike)

    def _is_falsely_nominated(self, pod: Pod) -> bool:
        """Whether the pod has no room on its nominated node, and waits for no victim there.

        Losing that nomination is harmless, since kube-scheduler's next attempt would replace or clear it.
        It keeps that of a pod that may not preempt, and an autoscaler may name a node that is yet to join.
        """
        cluster, node = self._cluster, pod.nominated
        if node is None or node == NO_NODE:
            return node is not None
        if not (pod.unschedulable and pod.may_preempt and node in cluster.nodes):
            return False
        if any(each.terminating for each in cluster.placed.on(node)):
            return False
        found = evaluate(cluster, pod, Offer.of(cluster.ledger, [node]), Scope.OFFERED)
        return any(rule_named(each.rule).scope > Scope.POLICY for each in found.obstacles()[node])

    async def _wake_if_behind(self) -> None:
        """The pods that were refused while the watch fell behind now get the answer of a stale Berth."""
        behind_for = self._cluster.freshness.behind_for()
        was_behind, self._is_behind = self._is_behind, behind_for > BEHIND_SECONDS
        if self._is_behind and not was_behind:
            for pod in self._unschedulable.refused_since(self._cluster.clock() - behind_for):
                if not self._state.refuses_while_stale(pod):
                    await self._wake(pod, vetoed=self._unschedulable.was_vetoed(pod))

    async def _sweep(self) -> float:
        """Returns the seconds that it spent deciding."""
        work, began, writes = 0.0, time.perf_counter(), 0
        for pod in chain(self._state.preemptors.sweep(), self._unschedulable.sweep()):
            work += time.perf_counter() - began
            if pod is None:
                await self._pacer.breathe()
            else:
                vetoed = self._unschedulable.was_vetoed(pod) or self._state.preemptors.was_missed(pod)
                await self._wake(pod, vetoed=vetoed)
            began, writes = time.perf_counter(), writes + (pod is not None)
            # Start again from the highest priority, which may have found room meanwhile.
            if writes == WRITES_A_SECOND:
                break
        return work

    async def _write_the_less_urgent(self) -> None:
        """Writes only a few at a time, so that a long backlog delays no real wake-up."""
        while self._falsely_nominated and self._falsely_nominated[0][0] <= self._cluster.clock():
            self._left_waiting.append((self._falsely_nominated.popleft()[1], True))
        for _ in range(min(5, len(self._left_waiting))):
            pod, vetoed = self._left_waiting.popleft()
            now = self._cluster.pods.get(pod.uid)
            if now is None or now.node or now.nominated not in (pod.nominated, None, NO_NODE):
                continue
            is_due = pod.uid not in self._cluster.waiting.refused and self._cluster.policy.mode == "enforce"
            if is_due or now.nominated == NO_NODE:
                await self._wake(now, vetoed=vetoed)
        for _ in range(min(5, len(self._state.unreadable_splits))):
            pod, fault = self._state.unreadable_splits.popleft()
            await self._events.record(
                pod, "UnreadableSplit", f"{fault}. The pod is placed as if it had no split."
            )

    async def _wake(self, pod: Pod, *, vetoed: bool) -> None:
        await self._writes.take()
        # With the UID, the patch can't reach a newer pod of the same name.
        patch: api.Object = {
            "metadata": {"uid": pod.uid, "annotations": {ANNOTATION: datetime.now(UTC).isoformat()}}
        }
        node = self._unschedulable.take_nomination(pod)
        if not vetoed:
            self._unschedulable.note_plain_wake_up(pod)
        try:
            if vetoed:
                await self._lose_a_nomination(pod, patch)
            elif not (node and await self._nominate(pod, patch, node)):
                await self._patch(pod, patch)
        except InputError:
            self._unschedulable.drop(pod)
        except ApiError as error:
            if error.status in (400, 404, 409, 422):
                self._unschedulable.drop(pod)
                return
            self._state.metrics.wakeups.labels("failed").inc()
            if self._complaints.take_one():
                log.warning("wake-ups are failing: %s", error)
            self._unschedulable.keep_waiting(pod, vetoed=vetoed)
            if vetoed:
                self._left_waiting.append((pod, True))
            await asyncio.sleep(1)
        else:
            self._state.metrics.wakeups.labels("sent").inc()
            log.debug("woke pod %.320s", pod.key)

    async def _nominate(self, pod: Pod, patch: api.Object, node: str) -> bool:
        """Writes nothing if the pod has a nomination, which the watch may not have shown yet."""
        stored = await api.get(self._connection, api.PODS, pod.namespace, pod.name)
        if stored["spec"].get("nodeName") or stored.get("status", {}).get("nominatedNodeName"):
            return False
        return await self._set_nomination(pod, patch, stored, node)

    async def _set_nomination(
        self, pod: Pod, patch: api.Object, stored: api.Object, node: str | None
    ) -> bool:
        """Returns False if the pod has changed since it was read, so no newer nomination is overwritten."""
        metadata = patch["metadata"] | {"resourceVersion": stored["metadata"]["resourceVersion"]}
        try:
            await self._patch(pod, {"metadata": metadata, "status": {"nominatedNodeName": node}})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def _lose_a_nomination(self, pod: Pod, patch: api.Object) -> None:
        is_spent = self._is_falsely_nominated(pod) or self._state.preemptors.was_missed(pod)
        spent_nomination, was_set = pod.nominated if is_spent else None, False
        for _ in range(_MOST_WRITES):
            stored = await api.get(self._connection, api.PODS, pod.namespace, pod.name)
            nominated = stored.get("status", {}).get("nominatedNodeName")
            is_ours = nominated is not None and nominated in (NO_NODE, spent_nomination)
            if stored["spec"].get("nodeName") or (was_set and not is_ours):
                return
            if nominated and not is_ours:
                await self._patch(pod, patch)
                return
            if await self._set_nomination(pod, patch, stored, None if nominated else NO_NODE):
                if nominated:
                    return
                was_set = True
        raise ApiError(f"cannot wake pod {pod.key}: it keeps changing")

    async def _patch(self, pod: Pod, patch: api.Object) -> None:
        await api.merge_patch(
            self._connection, api.PODS, pod.namespace, pod.name, patch, subresource="status"
        )
