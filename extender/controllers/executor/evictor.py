"""Evicts one pod at a time, follows its replacement, and remembers what went wrong."""

import asyncio
import math
import time
from collections.abc import Iterable

from extender.controllers.executor import writes
from extender.controllers.executor.guard import WATCH_SECONDS, Guard, Host, to_the_end
from extender.controllers.executor.owners import late_obstacle
from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.plan import Move, Stuck
from extender.disruption.protection import move_protection, node_protection
from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.retries import retry_while
from extender.model.decoding import encode
from extender.model.node import read_node
from extender.model.pod import Health, Pod, read_pod
from extender.model.room_taint import expiry_on
from extender.runtime.token_bucket import TokenBucket
from extender.state.cluster import Cluster
from extender.workloads.controllers import awaits_min_ready
from extender.workloads.replacements import Replacements

SCHEDULING_SECONDS = 30.0  # This is the longest wait for a pod to be created or bound.
STOPPING_SECONDS = 600.0  # This is the longest wait for an evicted pod to stop.
STARTING_SECONDS = 180.0  # This is the longest wait for a replacement to be ready.
SPARED_SECONDS = 600.0  # A pod or a node that failed is tried again after this long.
_REFUSALS = (400, 403, 404, 409, 422, 500)


class Evictor:
    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        host: Host,
        guard: Guard,
        pace: TokenBucket | None,
        *,
        delete_emptydir_data: bool = False,
    ) -> None:
        self.moves: list[Move] = []  # Each has the node that the replacement really went to.
        self.ceilings: dict[str, int] = {}  # the evictions left to each budget, even if it recovers
        self._connection, self._cluster, self._host = connection, cluster, host
        self._guard, self._pace = guard, pace
        self.delete_emptydir_data = delete_emptydir_data
        self._spared: dict[str, tuple[float, str]] = {}  # until when and why, by UID or workload
        self._starting: dict[str | None, str] = {}  # the UID of each workload's latest replacement

    def spared(self) -> dict[str, str]:
        now = time.monotonic()
        self._spared = {key: each for key, each in self._spared.items() if each[0] > now}
        return {key: cause for key, (_, cause) in self._spared.items()}

    async def held_back(self, node: str, moves: list[Move]) -> bool:
        """Waits for the pace, and for earlier replacements to be ready. True if the plan may be stale."""
        pace, pods = self._pace, self._cluster.pods
        if pace is not None and pace.left() < 1:
            await self._guard.until(lambda: pace.left() >= 1, math.inf)
            return True
        # After a kill, a StatefulSet's pod may still be stopping, and its replacement will need room.
        for pod in self._cluster.placed.on(node):
            if pod.terminating and pod.owner and pod.owner.kind == "StatefulSet":
                await self._await_replacement(pod, self._siblings(pod))
                if pod.uid in pods:
                    raise Stuck(f"{pod.key} did not stop in time", "run this again once it has")
                return True
        return await self.awaited_start(node, [move.pod for move in moves])

    async def awaited_start(self, node: str, pods: Iterable[Pod]) -> bool:
        """Waits for an earlier replacement in these pods' workloads to be ready. False if there is none."""
        self._starting = {workload: uid for workload, uid in self._starting.items() if not self._is_up(uid)}
        awaited = self._starting.keys() - self.spared().keys()
        workload = next((pod.workload for pod in pods if pod.workload in awaited), None)
        if workload is None:
            return False
        starting = self._cluster.pods[self._starting[workload]]
        self._host.report(f"{node}: waiting for {starting.key} to be ready")
        if not await self._guard.until(lambda: self._is_up(starting.uid), STARTING_SECONDS):
            self._spare(workload, f"has a sibling that was moved and is not ready ({starting.key})")
        return True

    async def confirms(self, node: str, waiting: list[Pod], moves: list[Move]) -> bool:
        """The watch may be late, so all that counts is read again. The next victim is read last."""
        try:
            stored = read_node(encode(await api.get(self._connection, api.NODES, None, node)))
            if protected := node_protection(stored):
                raise Stuck(*protected)
            if expiry_on(stored) is None:
                await to_the_end(writes.set_taint(self._connection, node))
                return False
            if cause := await late_obstacle(
                self._connection, self._cluster, moves[0], delete_emptydir_data=self.delete_emptydir_data
            ):
                self._spare(moves[0].pod.uid, cause)
                return False
            for pod in (*waiting, *(move.pod for move in reversed(moves))):
                if not await self._is_unchanged(pod):
                    return False
        except ApiError as error:
            if error.status != 404:
                raise
            await asyncio.sleep(1)
            return False
        return True

    async def move(self, move: Move) -> None:
        pods, pod = self._cluster.pods, move.pod
        self._host.check()
        siblings = self._siblings(pod)
        run = asyncio.current_task()
        assert run is not None
        # An eviction that is under way is seen to its end, but none is sent again after Ctrl-C.
        with retry_while(lambda: not run.cancelling()):
            if not await to_the_end(self._evict(move)):
                return
        if not await self._guard.until(
            lambda: pod.uid not in pods or pods[pod.uid].terminating, WATCH_SECONDS
        ):
            self._spare(pod.uid, "was evicted and did not begin to stop")
        elif move.to is not None:
            replacement = await self._await_replacement(pod, siblings)
            self.moves[-1] = move._replace(to=replacement.node if replacement else None)
            self._judge(pod, replacement)

    async def _is_unchanged(self, pod: Pod) -> bool:
        fresh = read_pod(encode(await api.get(self._connection, api.PODS, pod.namespace, pod.name)))
        if pod.node and (
            cause := move_protection(
                self._cluster,
                fresh,
                Replacements(self._cluster),
                delete_emptydir_data=self.delete_emptydir_data,
            )
        ):
            self._spare(pod.uid, cause)
            return False
        if (fresh.uid, fresh.node) == (pod.uid, pod.node) and not (fresh.terminating or fresh.state.finished):
            return True
        pods = self._cluster.pods
        await self._guard.until(
            lambda: pod.uid not in pods or pods[pod.uid].version != pod.version, WATCH_SECONDS
        )
        return False

    async def _evict(self, move: Move) -> bool:
        pod, allowances = move.pod, DisruptionsAllowed(self._cluster, self.ceilings)
        budget = allowances.charged_for(pod)
        ceiling = {budget.key: allowances.left(budget) - 1} if budget else {}
        if (subject_uid := move.goal.subject_uid(self._cluster)) is None:
            return False
        try:
            await writes.evict(self._connection, move, subject_uid)
        except ApiError as error:
            if not (error.is_budget or error.status in _REFUSALS):
                raise
            self._host.report(f"{pod.node}: {error}")
            self._spare(pod.uid, f"was not evicted ({error})")
            return False
        self.ceilings |= ceiling
        self.moves.append(move)
        if self._pace is not None:
            self._pace.spend(1)
        self._host.evicted()
        self._host.report(f"{pod.node}: evicted {pod.key} for {move.goal.subject}")
        return True

    def _siblings(self, pod: Pod) -> set[str]:
        return {each.uid for each in self._cluster.pods_in(pod.namespace) if each.workload == pod.workload}

    async def _await_replacement(self, pod: Pod, siblings: set[str]) -> Pod | None:
        def replacement() -> Pod | None:
            pods = self._cluster.pods_in(pod.namespace)
            new = (each for each in pods if each.workload == pod.workload and each.uid not in siblings)
            return min(new, key=lambda each: each.node is not None, default=None)

        def is_bound() -> bool:
            return (found := replacement()) is not None and found.node is not None

        # A StatefulSet's replacement comes only after the old pod has stopped.
        await self._guard.until(lambda: is_bound() or pod.uid not in self._cluster.pods, STOPPING_SECONDS)
        await self._guard.until(is_bound, SCHEDULING_SECONDS)
        return replacement()

    def _judge(self, pod: Pod, replacement: Pod | None) -> None:
        """A workload whose pod was not replaced as planned loses no more of them."""
        if replacement is not None and pod.health is Health.HEALTHY:
            self._starting[pod.workload] = replacement.uid
        if replacement is None:
            fate = "never came"
        elif replacement.node in (None, pod.node):
            fate = "came back to the same node" if replacement.node else "found no node"
        else:
            self._host.report(f"{pod.node}: its replacement {replacement.key} is on {replacement.node}")
            return
        self._host.report(f"{pod.node}: the replacement of {pod.key} {fate}, so its siblings will stay")
        # A Pending replacement may yet start. In the other cases, only another eviction could show a change.
        may_start = replacement is not None and replacement.node is None
        self._spare(pod.workload or "", f"has a sibling whose replacement {fate}", for_good=not may_start)

    def _is_up(self, uid: str) -> bool:
        pod = self._cluster.pods.get(uid)
        return pod is None or (pod.health is Health.HEALTHY and not awaits_min_ready(self._cluster, pod))

    def _spare(self, key: str, cause: str, *, for_good: bool = False) -> None:
        self._spared[key] = math.inf if for_good else time.monotonic() + SPARED_SECONDS, cause
