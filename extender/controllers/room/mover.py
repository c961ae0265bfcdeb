"""Makes room on one node after another. All that it needs is in the cluster, so it is safe to kill."""

import asyncio
import time
from collections.abc import Collection, Iterator

from extender.controllers.room.evictor import SCHEDULING_SECONDS, SPARED_SECONDS, STOPPING_SECONDS, Evictor
from extender.controllers.room.guard import POLL_SECONDS, WATCH_SECONDS, GaveUp, Guard, Host, to_the_end
from extender.disruption.room.needs import Need, covered_daemon_sets, waiting_needs
from extender.disruption.room.plan import plan_room
from extender.disruption.room.records import Move, Plan, Terms, Unresolved
from extender.kube.connection import Connection
from extender.model.errors import BerthError
from extender.model.pod import Pod
from extender.runtime.token_bucket import TokenBucket
from extender.state.cluster import Cluster

# Stopping a pod and the scheduler's back-off both take a while, so the next nodes don't wait for them.
MOST_TAINTED = 5
_NODES_AT_A_TIME = 25  # Planning holds up the event loop.


class Mover:
    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        host: Host,
        *,
        daemon_set: str | None = None,
        allow_pending: bool = False,
        pace: TokenBucket | None = None,
    ) -> None:
        self._cluster, self._host = cluster, host
        self._daemon_set, self._allow_pending = daemon_set, allow_pending
        self._guard = Guard(connection, cluster, host)
        self._evictor = Evictor(connection, cluster, host, self._guard, pace)
        self._failed: dict[str, tuple[float, list[Unresolved]]] = {}  # until when and why, by node
        self._in_vain: dict[str, str] = {}  # why a pod was not bound although it had room, by UID

    @property
    def moves(self) -> list[Move]:
        return self._evictor.moves

    @property
    def daemon_sets(self) -> list[str]:
        return [self._daemon_set] if self._daemon_set else covered_daemon_sets(self._cluster)

    def start_afresh(self) -> None:
        """Forgets the moves so far, so that a budget that has recovered gives again."""
        self._evictor.moves.clear()
        self._evictor.ceilings.clear()

    def waiting(self, nodes: Collection[str] | None = None) -> list[Need]:
        return [need for key in self.daemon_sets for need in waiting_needs(self._cluster, key, nodes)]

    def plan(self, needs: list[Need]) -> Plan:
        spared, ceilings = self._evictor.spared(), self._evictor.ceilings
        terms = Terms(time.time(), frozenset(self.daemon_sets), self._allow_pending, spared, ceilings)
        return plan_room(self._cluster, needs, terms)

    def plans(self) -> Iterator[Plan]:
        """Plans for a few nodes at a time, each from the cluster as it then is."""
        nodes = sorted({need.node for need in self.waiting()}, key=self._turn)
        for start in range(0, len(nodes), _NODES_AT_A_TIME):
            yield self.plan(self.waiting(nodes[start : start + _NODES_AT_A_TIME]))

    async def sweep(self) -> list[Unresolved]:
        """Goes once through the nodes where a pod is waiting. However it ends, it leaves no taint."""
        now = time.monotonic()
        self._failed = {node: each for node, each in self._failed.items() if each[0] > now}
        self._in_vain = {uid: why for uid, why in self._in_vain.items() if uid in self._cluster.pods}
        unresolved: list[Unresolved] = []
        try:
            await self._await_watch()
            await self._guard.adopt_leftovers(self.daemon_sets)
            for plan in self.plans():
                unresolved += await self._carry_out(plan)
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await to_the_end(self._guard.lift_all())
        return unresolved

    def _turn(self, node: str) -> tuple[bool, str]:
        return node not in self._guard.nodes, node

    async def _carry_out(self, plan: Plan) -> list[Unresolved]:
        steps = [step for step in plan.steps if not step.fits_now or step.node in self._guard.nodes]
        passed_over = {each.node for each in plan.unresolved} - {step.node for step in steps}
        for node in passed_over:
            await self._guard.lift(node)
        found: dict[str, list[Unresolved]] = {}
        begun: list[str] = []

        async def finish(most_left: int = 0) -> None:
            while len(begun) > most_left:
                found[begun[0]] = await self._clear(begun[0], to_the_binding=True)
                del begun[0]
            await self._guard.await_lifts()

        for step in steps:
            # A node's left-over room is open to the next replacement only once its taint has gone.
            await finish(0 if any(move.to in (None, *begun) for move in step.moves) else MOST_TAINTED - 1)
            found[step.node] = await self._clear(step.node, to_the_binding=False)
            if step.node in self._guard.nodes and step.node not in begun:
                begun.append(step.node)
        await finish()
        if not any(found.values()):
            return [each for each in plan.unresolved if each.node in passed_over]
        # The room and the budgets that were meant for a node that failed may help the others.
        for node in sorted(passed_over):
            found[node] = await self._clear(node, to_the_binding=True)
        await finish()
        return [each for unresolved in found.values() for each in unresolved]

    async def _clear(self, node: str, *, to_the_binding: bool) -> list[Unresolved]:
        try:
            failure = self._failed.get(node)
            unresolved = failure[1] if failure else await self._make_room(node, to_the_binding=to_the_binding)
        except GaveUp as error:
            keys = [need.daemon_set for need in self.waiting([node])]
            unresolved = [Unresolved(node, key, error.reason, error.remedy) for key in keys]
            self._failed[node] = time.monotonic() + SPARED_SECONDS, unresolved
        if unresolved is not None:
            await self._guard.lift(node)
        return unresolved or []

    async def _make_room(self, node: str, *, to_the_binding: bool) -> list[Unresolved] | None:
        """Plans afresh before each write. Returns None if only the binding is still to come."""
        first_move, most_moves = len(self.moves), 0
        for _ in range(20 + 4 * len(list(self._cluster.placed.on(node)))):
            await self._await_watch()
            plan = self.plan(self.waiting([node]))
            needs, moves = [need for step in plan.steps for need in step.needs], plan.moves
            pods = [self._cluster.pods[need.pod.uid] for need in needs]
            if not needs:
                # A StatefulSet's pod may move once the one that was moved before it is ready.
                if plan.unresolved and await self._evictor.awaited_start(node, self._cluster.placed.on(node)):
                    continue
                return plan.unresolved
            stuck = [need.pod for step in plan.steps if step.moves for need in step.needs]
            if not all(pod.unschedulable and not pod.nominated for pod in stuck):
                reason = "the scheduler has not yet refused the pod, or is preempting for it"
                remedy = "check that its scheduler is running"
                return [Unresolved(node, need.daemon_set, reason, remedy, transient=True) for need in needs]
            if futile := next((pod for pod in stuck if pod.uid in self._in_vain), None):
                remedy = f"see `berth explain {futile.key}`, then delete that pod to have Berth try again"
                raise GaveUp(self._in_vain[futile.uid], remedy)
            most_moves = most_moves or 2 * len(moves)
            if moves and len(self.moves) - first_move >= most_moves:
                break
            if moves and await self._evictor.held_back(node, moves):
                continue
            if not self._guard.keeps(node, pods):
                await self._guard.close(node, pods)
                continue
            self._guard.nodes[node] = pods
            if not (moves or to_the_binding):
                return None
            if not moves:
                await self._await_binding(node, pods)
            elif await self._evictor.confirms(node, pods, moves):
                await self._evictor.move(moves[0])
        raise GaveUp("other pods kept taking the room", "find what places pods there in spite of the taint")

    async def _await_binding(self, node: str, pods: list[Pod]) -> None:
        guard = self._guard

        def stopping() -> list[str]:
            return sorted(pod.key for pod in self._cluster.placed.on(node) if pod.terminating)

        if not await guard.until(lambda: not (guard.unbound(pods) and stopping()), STOPPING_SECONDS):
            raise GaveUp(f"{', '.join(stopping())} did not stop in time", "run this again once it has")
        if not await guard.until(lambda: not guard.unbound(pods), SCHEDULING_SECONDS):
            pod = guard.unbound(pods)[0]
            reason = f"{pod.key} was not bound in spite of the room: {pod.scheduler_message or 'no reason'}"
            self._in_vain[pod.uid] = reason
            raise GaveUp(reason, f"see `berth explain {pod.key}`")

    async def _await_watch(self) -> None:
        if not await self._guard.until(lambda: self._host.is_current, WATCH_SECONDS):
            raise BerthError("lost touch with the API server, so no more pods were moved")
