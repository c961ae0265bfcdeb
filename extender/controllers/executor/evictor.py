"""Begins one move at a time, follows the replacement to its node, and remembers what went wrong."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Container, Iterable

from msgspec.structs import replace

from extender.controllers.executor import writes
from extender.controllers.executor.guard import WATCH_SECONDS, Guard, Host, to_the_end, without_resending
from extender.controllers.executor.owners import late_obstacle
from extender.controllers.executor.surges import Surges
from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.plan import Move, MoveOptions, Stuck
from extender.disruption.protection import move_protection, node_protection
from extender.disruption.surge import node_for
from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.model.decoding import encode
from extender.model.moving import PodMove
from extender.model.node import Node, read_node
from extender.model.pod import Health, Pod, read_pod
from extender.model.room_taint import expiry_on
from extender.model.units import counted
from extender.runtime.token_bucket import TokenBucket
from extender.state.cluster import Cluster
from extender.workloads.controllers import awaits_min_ready
from extender.workloads.replacements import Replacements

SCHEDULING_SECONDS = 30.0  # This is the longest wait for a pod to be created or bound.
STOPPING_SECONDS = 600.0  # This is the longest wait for an evicted pod to stop.
STARTING_SECONDS = 180.0  # This is the longest wait for a replacement to be ready.
SPARED_SECONDS = 600.0  # A pod or a node that failed is tried again after this long.
SETTLING_SECONDS = 3.0  # The status of a budget, a quota or an owner may be this far behind its pods.
PROGRESS_SECONDS = 10.0


class Evictor:
    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        host: Host,
        guard: Guard,
        pace: TokenBucket | None,
        options: MoveOptions,
    ) -> None:
        self.moves: list[Move] = []  # Each has the node that the replacement really went to.
        self.ceilings: dict[str, int] = {}  # the evictions left to each budget, even if it recovers
        self.unreplaced: list[tuple[Pod, str]] = []  # These are gone, each with its replacement's fate.
        self.failures = 0  # This counts the moves that began and were not made.
        self.surges = Surges(connection, cluster, host, guard, self._count, self._surge_failed)
        self._connection, self._cluster, self._host = connection, cluster, host
        self._guard, self._pace, self._options = guard, pace, options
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
        if await self.awaited_start(node, [move.pod for move in moves]):
            return True
        move = moves[0]
        if self.surges.items and (
            self.must_wait(move)
            or (
                move.to
                and not node_for(self._cluster, move.pod, move.replacement, [move.to], surges=move.surges)
            )
        ):
            return await self.awaited_surges()
        return False

    async def awaited_start(self, node: str, pods: Iterable[Pod]) -> bool:
        """Waits for an earlier replacement in these pods' workloads to be ready. False if there is none."""
        self._starting = {workload: uid for workload, uid in self._starting.items() if not self.is_up(uid)}
        awaited = self._starting.keys() - self.spared().keys()
        workload = next((pod.workload for pod in pods if pod.workload in awaited), None)
        if workload is None:
            return False
        starting = self._cluster.pods[self._starting[workload]]
        self._host.report(f"{node}: waiting for {starting.key} to be ready")
        if not await self._guard.until(lambda: self.is_up(starting.uid), STARTING_SECONDS):
            self._spare(workload, f"has a sibling that was moved and is not ready ({starting.key})")
        return True

    def is_starting(self, pod: Pod) -> bool:
        """Whether an evicted sibling's replacement is not ready yet."""
        uid = self._starting.get(pod.workload)
        return uid is not None and not self.is_up(uid)

    def must_wait(self, move: Move) -> bool:
        """Whether the move depends on one that is under way."""
        pod, surges, admission = move.pod, self.surges, move.replacement.admission
        if (
            admission
            and admission.charges
            and any(each.pod.namespace == pod.namespace for each in surges.items.values())
        ):
            return True
        return self.is_starting(pod) or not (
            surges.has_slot_for(pod) if move.surges else not surges.of_workload(pod)
        )

    async def adopt_leftovers(self) -> None:
        spared = self.spared()
        for pod in [each for each in self._cluster.pods.values() if each.move and not each.terminating]:
            assert pod.move is not None
            if pod.uid in spared:
                continue
            if pod.is_released:
                self.surges.adopt(pod, STARTING_SECONDS)
            else:
                await self._unmark(pod, replace(pod.move, hash=None))

    async def awaited_evictions(self, nodes: list[str], waiting: Container[str] = ()) -> bool:
        """Waits for what a killed run evicted from these nodes to be replaced. False if nothing is due.

        Until then a replacement has no room set aside, and its siblings look as if they could not move.
        The UIDs in `waiting` are no replacements.
        """
        cluster = self._cluster
        here = [pod for node in nodes for pod in cluster.placed.on(node) if not pod.daemon_set]
        workloads = {pod.workload for pod in here if pod.workload}
        namespaces = {pod.namespace for pod in here}

        def are_stopped() -> bool:
            return not any(pod.terminating and pod.uid in cluster.pods for pod in here)

        def are_replaced() -> bool:
            pods = (pod for name in namespaces for pod in cluster.pods_in(name) if pod.workload in workloads)
            return all(
                self.is_up(pod.uid) for pod in pods if pod.node not in nodes and pod.uid not in waiting
            )

        if are_stopped() and are_replaced():
            return False
        self._host.report("waiting for the moves that an earlier run began")
        await self._guard.until(are_stopped, STOPPING_SECONDS)
        await self._guard.until(lambda: False, SETTLING_SECONDS)  # A StatefulSet makes its pod only now.
        await self._guard.until(are_replaced, STARTING_SECONDS)
        return True

    async def awaited_surges(self, node: str | None = None) -> bool:
        """Waits for the surges from a node, or for all, to end. False if there is none."""

        def under_way() -> list[str]:
            return [each.pod.key for each in self.surges.items.values() if node in (None, each.pod.node)]

        if not under_way():
            return False
        while not await self._guard.until(lambda: not under_way(), PROGRESS_SECONDS):
            await self._guard.await_watch()
            if keys := under_way():
                self._host.report(
                    f"waiting for {counted(len(keys), 'replacement')}, such as that of {keys[0]}"
                )
        return True

    async def confirms(self, node: str, waiting: list[Pod], moves: list[Move]) -> bool:
        """For a move from a tainted node."""

        async def is_closed(stored: Node) -> bool:
            if expiry_on(stored) is None:
                await to_the_end(writes.set_taint(self._connection, node))
            return expiry_on(stored) is not None

        return await self._confirms(node, is_closed, waiting, moves)

    async def confirms_cordoned(self, move: Move, *, cordoned: bool) -> bool:
        async def is_closed(stored: Node) -> bool:
            if cordoned and not stored.unschedulable:
                raise Stuck("someone uncordoned the node", "run this again if it should still be emptied")
            return True

        return await self._confirms(move.pod.node or "", is_closed, [], [move])

    async def _confirms(
        self, node: str, is_closed: Callable[[Node], Awaitable[bool]], waiting: list[Pod], moves: list[Move]
    ) -> bool:
        """The watch may be late, so all that counts is read again. The next victim is read last."""
        try:
            stored = read_node(encode(await api.get(self._connection, api.NODES, None, node)))
            if protected := node_protection(stored):
                raise Stuck(*protected)
            if not await is_closed(stored):
                return False
            if cause := await late_obstacle(self._connection, self._cluster, moves[0], self._options):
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
        await self._guard.await_watch()
        siblings = self._siblings(pod)
        if move.surges:
            await self._surge(move, siblings)
            return
        if not await without_resending(self._evict(move)):
            return
        if not await self._guard.until(
            lambda: pod.uid not in pods or pods[pod.uid].terminating, WATCH_SECONDS
        ):
            self._spare(pod.uid, "was evicted and did not begin to stop")
        elif move.to is not None:
            replacement = await self._await_replacement(pod, siblings)
            self.moves[self.moves.index(move)] = move._replace(to=replacement.node if replacement else None)
            self._judge(pod, replacement)

    async def _surge(self, move: Move, siblings: set[str]) -> None:
        """Returns once the replacement has a node, since the next move's choice of node depends on that."""
        pod, surges = move.pod, self.surges
        if self._pace is not None:
            self._pace.spend(1)
        try:
            surge = await surges.release(move, SCHEDULING_SECONDS + STARTING_SECONDS)
        except ApiError as error:
            if error.status not in writes.REFUSALS or error.may_have_applied:
                raise
            del surges.items[pod.uid]
            self._surge_failed(pod, f"it could not be released from its ReplicaSet ({error})")
            return

        def is_over() -> bool:
            """An autoscaler may take away the need for a replacement."""
            return surge.ended or pod.uid not in surges.items

        await self._guard.until(lambda: is_over() or self._is_bound(pod, siblings), SCHEDULING_SECONDS)
        if is_over():
            return
        replacement = self._replacement(pod, siblings)
        surge.replacement, surge.next_try = replacement.uid if replacement else None, 0
        if replacement is None or replacement.node in (None, pod.node):
            await surges.undo(surge, f"its replacement {_fate(replacement)}")
        else:
            surge.move = move._replace(to=replacement.node)
            self._host.report(
                f"{pod.node}: {replacement.key} is starting on {replacement.node}, for {pod.key}"
            )

    def _surge_failed(self, pod: Pod, fate: str) -> None:
        self.failures += 1
        self._spare(pod.workload or "", f"has a sibling that could not be moved ({pod.key})")
        self._spare(pod.uid, f"could not be moved, since {fate}")

    def _count(self, move: Move) -> None:
        self.moves.append(move)
        self._host.evicted()

    async def _unmark(self, pod: Pod, record: PodMove) -> None:
        """A mark that stays expires by itself."""
        try:
            await writes.unmark(self._connection, pod, record)
        except ApiError as error:
            if error.status not in writes.REFUSALS:
                raise

    async def _is_unchanged(self, pod: Pod) -> bool:
        fresh = read_pod(encode(await api.get(self._connection, api.PODS, pod.namespace, pod.name)))
        if pod.node and (
            cause := move_protection(
                self._cluster,
                fresh,
                Replacements(self._cluster),
                delete_emptydir_data=self._options.delete_emptydir_data,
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
        assert pod.owner is not None
        record = PodMove(
            pod.uid, pod.owner, int(time.time() + STOPPING_SECONDS + SCHEDULING_SECONDS), move.to
        )
        try:
            if move.to is not None:
                await writes.mark(self._connection, pod, record)
            await api.evict(self._connection, pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            if not (error.is_budget or error.status in writes.REFUSALS):
                raise
            await self._unmark(pod, record)
            self.failures += 1
            self._host.report(f"{pod.node}: {error}")
            self._spare(pod.uid, f"was not evicted ({error})")
            return False
        self.ceilings |= ceiling
        self._count(move)
        if self._pace is not None:
            self._pace.spend(1)
        await writes.record_eviction(self._connection, move, subject_uid)
        self._host.report(f"{pod.node}: evicted {pod.key} for {move.goal.subject}")
        return True

    def _siblings(self, pod: Pod) -> set[str]:
        """A released pod that is given back is no replacement."""
        pods = self._cluster.pods_in(pod.namespace)
        return {each.uid for each in pods if each.workload == pod.workload or each.is_released}

    def _replacement(self, pod: Pod, siblings: set[str]) -> Pod | None:
        pods = self._cluster.pods_in(pod.namespace)
        new = (each for each in pods if each.workload == pod.workload and each.uid not in siblings)
        return min(new, key=lambda each: each.node is not None, default=None)

    def _is_bound(self, pod: Pod, siblings: set[str]) -> bool:
        return (found := self._replacement(pod, siblings)) is not None and found.node is not None

    async def _await_replacement(self, pod: Pod, siblings: set[str]) -> Pod | None:
        # A StatefulSet's replacement comes only after the old pod has stopped.
        await self._guard.until(
            lambda: self._is_bound(pod, siblings) or pod.uid not in self._cluster.pods, STOPPING_SECONDS
        )
        await self._guard.until(lambda: self._is_bound(pod, siblings), SCHEDULING_SECONDS)
        return self._replacement(pod, siblings)

    def _judge(self, pod: Pod, replacement: Pod | None) -> None:
        """A workload whose pod was not replaced as planned loses no more of them."""
        if replacement is not None and pod.health is Health.HEALTHY:
            self._starting[pod.workload] = replacement.uid
        if replacement is not None and replacement.node not in (None, pod.node):
            self._host.report(f"{pod.node}: its replacement {replacement.key} is on {replacement.node}")
            return
        self.unreplaced.append((pod, fate := _fate(replacement)))
        self._host.report(f"{pod.node}: the replacement of {pod.key} {fate}, so its siblings will stay")
        # A Pending replacement may yet start. In the other cases, only another eviction could show a change.
        may_start = replacement is not None and replacement.node is None
        self._spare(pod.workload or "", f"has a sibling whose replacement {fate}", for_good=not may_start)

    def is_up(self, uid: str) -> bool:
        pod = self._cluster.pods.get(uid)
        return pod is None or (pod.health is Health.HEALTHY and not awaits_min_ready(self._cluster, pod))

    def _spare(self, key: str, cause: str, *, for_good: bool = False) -> None:
        self._spared[key] = math.inf if for_good else time.monotonic() + SPARED_SECONDS, cause


def _fate(replacement: Pod | None) -> str:
    if replacement is None:
        return "never came"
    return "came back to the same node" if replacement.node else "found no node"
