"""Carries out a plan that empties whole nodes. All that it needs is in the cluster, so it may be killed."""

import time
from collections.abc import Callable
from typing import NamedTuple

from extender.controllers.executor.cordons import Cordons
from extender.controllers.executor.evictor import (
    SETTLING_SECONDS,
    STARTING_SECONDS,
    STOPPING_SECONDS,
    Evictor,
)
from extender.controllers.executor.guard import Guard, Host, to_the_end
from extender.controllers.executor.lease import LeaseLost
from extender.disruption.plan import Move, MoveOptions, MovePlan, Stuck, Unresolved
from extender.disruption.protection import move_protection, pod_protection
from extender.disruption.search import PlanState
from extender.disruption.surge import node_for
from extender.kube.connection import Connection
from extender.model.pod import Pod
from extender.model.units import counted
from extender.scheduling.placement import bind
from extender.state.cluster import Cluster

MOST_PLANS = 20
MOST_IDLE_PLANS = 4  # A run ends when this many plans in a row have moved nothing.
MOST_SURGES = 50
_CHECKING_SHARE = 0.2  # Checking a long plan takes no more than this part of the time.

# It gets the cluster without Berth's cordons, and the nodes that the last plan was to empty.
Replan = Callable[[Cluster, MoveOptions, list[str]], MovePlan]


class DrainOutcome(NamedTuple):
    moves: list[Move]  # Each has the node that the replacement really went to.
    emptied: list[str]  # These are cordoned. There are none if anything is unresolved.
    unresolved: list[Unresolved]


class Drainer:
    def __init__(
        self, connection: Connection, cluster: Cluster, host: Host, replan: Replan, options: MoveOptions
    ) -> None:
        self._cluster, self._host, self._replan, self._options = cluster, host, replan, options
        self._guard = Guard(connection, cluster, host)
        self._evictor = Evictor(connection, cluster, host, self._guard, None, options)
        self._cordons = Cordons(connection, cluster, host, self._guard)
        self._emptying: list[str] = []
        self._next_full_check = 0.0

    @property
    def moves(self) -> list[Move]:
        return self._evictor.moves

    async def run(self) -> DrainOutcome:
        """Unless it empties all its nodes, it lifts its cordons. However it ends, no pod is left released."""
        is_done = is_taken_over = False
        try:
            unresolved = await self._empty()
            is_done = not unresolved
        except LeaseLost:
            is_taken_over = True
            raise
        finally:
            if not is_taken_over:
                await to_the_end(self._clean_up(is_done=is_done))
        return DrainOutcome(self.moves, self._emptying if is_done else [], unresolved)

    async def _clean_up(self, *, is_done: bool) -> None:
        lines = await self._evictor.surges.undo_all() + await self._cordons.end(lift=not is_done)
        for line in lines:
            self._host.report(line)

    async def _empty(self) -> list[Unresolved]:
        await self._guard.await_watch()
        cordoned = self._cordons.adopt_leftovers()
        await self._evictor.adopt_leftovers()
        had_surges = await self._evictor.awaited_surges()
        if await self._evictor.awaited_evictions(cordoned) or had_surges:
            await self._guard.until(lambda: False, SETTLING_SECONDS)
        idle_plans = 0
        for _ in range(MOST_PLANS):
            plan, before, moved = self._plan(), self._emptying, len(self.moves)
            if plan.unresolved:
                return plan.unresolved
            self._emptying = plan.emptied
            await self._cordons.keep_only(plan.emptied)
            if unresolved := await self._follow(plan.moves) or await self._settle():
                return unresolved
            if not self._left() or (not plan.moves and before == plan.emptied):
                return []
            idle_plans = idle_plans + 1 if len(self.moves) == moved else 0
            if idle_plans == MOST_IDLE_PLANS:
                cause = "no plan for it held once the nodes were cordoned"
                return [_of(pod, cause, "run this again, or for fewer nodes") for pod in self._left()]
            self._host.report("the rest of the plan no longer holds, so it is made again")
        return [_of(pod, "the cluster kept changing", "run this again") for pod in self._left()]

    def _plan(self) -> MovePlan:
        with self._cluster.fork() as future:
            self._cordons.lift_in(future)
            self._take_out_the_leaving(future)
            options = self._options._replace(spared={**self._options.spared, **self._evictor.spared()})
            return self._replan(future, options, self._emptying)

    async def _follow(self, moves: list[Move]) -> list[Unresolved]:
        """Returns when all the moves have begun, or when the rest of them can't be made."""
        evictor, pods, total = self._evictor, self._cluster.pods, len(moves)
        last_move = last_activity = time.monotonic()
        while True:
            await self._guard.await_watch()
            moves = [each for each in moves if each.pod.uid in pods and not pods[each.pod.uid].terminating]
            if not moves:
                break
            spared = evictor.spared()
            if evictor.failures or any(
                each.pod.uid in spared or each.pod.workload in spared for each in moves
            ):
                evictor.failures = 0
                break
            if (move := self._next(moves)) is not None:
                try:
                    confirmed = await evictor.confirms_cordoned(
                        move, cordoned=move.pod.node in self._emptying
                    )
                except Stuck as stuck:
                    return stuck.of([move.goal])
                if confirmed:
                    self._host.report(f"move {total - len(moves) + 1:,} of {total:,}: {move.pod.key}")
                    await evictor.move(move)
                    moves = [each for each in moves if each.pod.uid != move.pod.uid]
                    last_move = last_activity = time.monotonic()
                    continue
            now = time.monotonic()
            if evictor.surges.items or (self._is_in_motion(moves) and now - last_move < STOPPING_SECONDS):
                last_activity = now
            elif now - last_activity > SETTLING_SECONDS:
                break
            await self._guard.until(lambda: False, 0.1)
        return []

    def _is_in_motion(self, moves: list[Move]) -> bool:
        return bool(self._leaving()) or any(self._evictor.is_starting(each.pod) for each in moves)

    def _next(self, moves: list[Move]) -> Move | None:
        """The first move that need not wait, if the others can still follow it."""
        if len(self._evictor.surges.items) >= MOST_SURGES:
            return None
        state = PlanState(self._cluster, self._options)
        first = next((each for each in moves if not self._must_wait(state, each)), None)
        if first is None:
            return None
        pod, began = self._cluster.pods[first.pod.uid], time.monotonic()
        with self._cluster.fork() as future:
            nodes = [first.to] if first.steered and first.to else None
            how = state.methods.play(pod, nodes, may_strand=first.to is None)
            if (
                how is None
                or how.to == pod.node
                or how.surges < first.surges
                or how.downtime > first.downtime
            ):
                return None
            if first is not moves[0] or began >= self._next_full_check:
                self._take_out_the_leaving(future)
                if not all(self._play(future, each) for each in moves if each is not first):
                    return None
                self._next_full_check = began + (time.monotonic() - began) / _CHECKING_SHARE
        replacement = state.replacements.of(pod)
        return Move(pod, how.to, first.goal, replacement, how.surges, how.downtime, first.steered)

    def _must_wait(self, state: PlanState, move: Move) -> bool:
        pod, keeps = self._cluster.pods[move.pod.uid], self._options.delete_emptydir_data
        return bool(
            self._evictor.must_wait(move)
            or move_protection(self._cluster, pod, state.replacements, delete_emptydir_data=keeps)
            or (state.methods.surge_obstacle(pod) if move.surges else state.methods.eviction_refusal(pod))
        )

    def _play(self, future: Cluster, move: Move) -> bool:
        """Whether a later move still has its room. Budgets and quotas are judged when its turn comes."""
        pod, replacement = future.pods[move.pod.uid], move.replacement.with_admission(None)
        if pod_protection(future, pod, delete_emptydir_data=self._options.delete_emptydir_data):
            return False
        if move.to is None:
            future.remove_pod(pod.uid)
            return True
        node = node_for(future, pod, replacement, [move.to] if move.steered else None, surges=move.surges)
        if node is None or node == pod.node:
            return False
        future.put_pod(replacement)
        bind(future, replacement, node)
        return True

    async def _settle(self) -> list[Unresolved]:
        """Waits for the moves that have begun. Returns those that went wrong for good."""
        evictor = self._evictor
        await evictor.awaited_surges()
        if stopping := self._leaving():
            self._host.report(f"waiting for {counted(len(stopping), 'pod')} to stop")
        if not await self._guard.until(lambda: not self._leaving(), STOPPING_SECONDS):
            return [
                _of(pod, "it did not stop in time", "run this again once it has") for pod in self._leaving()
            ]
        moved = [move.pod for move in self.moves if not move.surges and move.to]
        await self._guard.until(lambda: not any(map(evictor.is_starting, moved)), STARTING_SECONDS)
        remedy = "see `berth pending`"
        lost = [_of(pod, f"its replacement {fate}", remedy) for pod, fate in evictor.unreplaced]
        late = {pod.workload: pod for pod in moved if evictor.is_starting(pod)}.values()
        return lost + [_of(pod, "its replacement is not ready", "find out why") for pod in late]

    def _left(self) -> list[Pod]:
        pods = (pod for node in self._emptying for pod in self._cluster.placed.on(node))
        return [pod for pod in pods if pod.node and not pod.eviction.belongs_to_its_node]

    def _leaving(self) -> list[Pod]:
        moved = (self._cluster.pods.get(move.pod.uid) for move in self.moves)
        pods = {pod.uid: pod for pod in (*self._left(), *filter(None, moved))}
        return [pod for pod in pods.values() if pod.terminating]

    def _take_out_the_leaving(self, future: Cluster) -> None:
        for uid in (*(pod.uid for pod in self._leaving()), *self._evictor.surges.items):
            future.remove_pod(uid)


def _of(pod: Pod, reason: str, remedy: str) -> Unresolved:
    return Unresolved(pod.node or "", pod.key, f"{pod.key}: {reason}", remedy)
