"""Meets goals on one node after another. All that it needs is in the cluster, so it may be killed."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from extender.controllers.executor.evictor import (
    SCHEDULING_SECONDS,
    SPARED_SECONDS,
    STOPPING_SECONDS,
    Evictor,
)
from extender.controllers.executor.guard import (
    POLL_SECONDS,
    FindGoals,
    Guard,
    Host,
    to_the_end,
)
from extender.controllers.executor.lease import LeaseLost
from extender.disruption.goal import Goal
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.leftovers import has_taints_or_moves
from extender.disruption.plan import Move, MoveOptions, MovePlan, Stuck, Unresolved
from extender.disruption.planner import plan_moves
from extender.kube.connection import Connection
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling.evaluator import evaluate
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender_core.offer import Offer

# Stopping a pod and the scheduler's back-off both take a while, so the next nodes don't wait for them.
MOST_TAINTED = 5
_NODES_AT_A_TIME = 25  # Planning holds up the event loop.


class Mover:
    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        host: Host,
        find_goals: FindGoals,
        options: MoveOptions | None = None,
        *,
        pace: TokenBucket | None = None,
    ) -> None:
        self._cluster, self._host = cluster, host
        self.find_goals, self._options = find_goals, options or MoveOptions()
        self._guard = Guard(connection, cluster, host)
        self._evictor = Evictor(connection, cluster, host, self._guard, pace, self._options)
        self._failed: dict[str, tuple[float, list[Unresolved]]] = {}  # until when and why, by node
        self._in_vain: dict[str, str] = {}  # why a pod was not bound although it had room, by UID

    @property
    def moves(self) -> list[Move]:
        return self._evictor.moves

    def start_afresh(self) -> None:
        """Forgets the moves so far, so that a budget that has recovered gives again."""
        self._evictor.moves.clear()
        self._evictor.ceilings.clear()
        self._evictor.unreplaced.clear()

    def plan(self, goals: Iterable[Goal]) -> MovePlan:
        options = self._options._replace(spared=self._evictor.spared(), ceilings=self._evictor.ceilings)
        goals = list(goals)
        planned = {(goal.subject, goal.node) for goal in goals}
        with self._cluster.fork() as future:
            # No replacement is planned into the room that another node's waiting pod needs.
            for goal in self.find_goals(None):
                if (goal.subject, goal.node) not in planned and (pod := goal.placeholder(future)):
                    future.placeholders.add(Placeholder(pod, goal.node, PlaceholderCause.PLANNED_MOVE))
            return plan_moves(future, goals, options)

    def has_work(self) -> bool:
        """Whether a goal is due, or an earlier run has left something."""
        return bool(self.find_goals(None)) or has_taints_or_moves(self._cluster)

    def plans(self) -> Iterator[MovePlan]:
        """Plans for a few nodes at a time, each from the cluster as it then is."""
        nodes = sorted(
            {goal.node for goal in self.find_goals(None)},
            key=lambda node: (node not in self._guard.nodes, node),
        )
        for start in range(0, len(nodes), _NODES_AT_A_TIME):
            yield self.plan(self.find_goals(nodes[start : start + _NODES_AT_A_TIME]))

    async def sweep(self) -> list[Unresolved]:
        """Goes once through the nodes where a goal is due. However it ends, it undoes what is half done."""
        now = time.monotonic()
        self._failed = {node: each for node, each in self._failed.items() if each[0] > now}
        self._in_vain = {uid: why for uid, why in self._in_vain.items() if uid in self._cluster.pods}
        unresolved: list[Unresolved] = []
        try:
            await self._guard.await_watch()
            await self._guard.adopt_leftovers(self.find_goals)
            await self._evictor.adopt_leftovers()
            await self._evictor.awaited_surges()
            for plan in self.plans():
                unresolved += await self._carry_out(plan)
                await asyncio.sleep(POLL_SECONDS)
            await self._evictor.awaited_surges()
        except LeaseLost:
            self._evictor.surges.items.clear()
            raise
        finally:
            await to_the_end(self._clean_up())
        return unresolved

    async def _clean_up(self) -> None:
        lines = await self._evictor.surges.undo_all()
        await self._guard.lift_all()
        for line in lines:
            self._host.report(line)

    async def _carry_out(self, plan: MovePlan) -> list[Unresolved]:
        steps = [step for step in plan.steps if not step.met_now or step.node in self._guard.nodes]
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
            unresolved = (
                failure[1] if failure else await self._meet_goals(node, to_the_binding=to_the_binding)
            )
        except Stuck as error:
            unresolved = error.of(self.find_goals([node]))
            self._failed[node] = time.monotonic() + SPARED_SECONDS, unresolved
        if unresolved is not None:
            await self._guard.lift(node)
        return unresolved or []

    async def _meet_goals(self, node: str, *, to_the_binding: bool) -> list[Unresolved] | None:
        """Plans afresh before each write. Returns None if only the binding is still to come."""
        first_move, most_moves = len(self.moves), 0
        for _ in range(20 + 6 * len(list(self._cluster.placed.on(node)))):
            await self._guard.await_watch()
            plan = self.plan(self.find_goals([node]))
            goals, moves = plan.goals, plan.moves
            if not goals:
                # A surge that is under way holds room, quota and a place in its workload.
                if plan.unresolved and await self._evictor.awaited_surges():
                    continue
                # A StatefulSet's pod may move once the one that was moved before it is ready.
                if plan.unresolved and await self._evictor.awaited_start(node, self._cluster.placed.on(node)):
                    continue
                return plan.unresolved
            stuck = [pod for step in plan.steps if step.moves for goal in step.goals for pod in goal.waiting]
            if not all(pod.unschedulable and not pod.nominated for pod in stuck):
                reason = "the scheduler has not yet refused the pod, or is preempting for it"
                remedy = "check that its scheduler is running"
                return Stuck(reason, remedy, transient=True).of(goals)
            if futile := next((pod for pod in stuck if pod.uid in self._in_vain), None):
                remedy = f"see `berth explain {futile.key}`, then delete that pod to have Berth try again"
                raise Stuck(self._in_vain[futile.uid], remedy)
            most_moves = most_moves or 2 * len(moves)
            if moves and len(self.moves) - first_move >= most_moves:
                break
            if moves and await self._evictor.held_back(node, moves):
                continue
            if not self._guard.keeps(node, goals):
                await self._guard.close(node, goals)
                continue
            self._guard.nodes[node] = goals
            if not (moves or to_the_binding):
                return None
            if not moves:
                # If a surge is undone, the node must be planned again.
                if not await self._evictor.awaited_surges(node):
                    await self._await_done(node, goals)
            elif await self._closed_others(node, moves[0]):
                continue
            elif await self._evictor.confirms(node, self._guard.unbound(goals), moves):
                await self._evictor.move(moves[0])
        raise Stuck("other pods kept taking the room", "find what places pods there in spite of the taint")

    async def _await_done(self, node: str, goals: list[Goal]) -> None:
        guard = self._guard

        def stopping() -> list[str]:
            return sorted(pod.key for pod in self._cluster.placed.on(node) if pod.terminating)

        if not await guard.until(lambda: guard.are_done(goals) or not stopping(), STOPPING_SECONDS):
            raise Stuck(f"{', '.join(stopping())} did not stop in time", "run this again once it has")
        if not await guard.until(lambda: guard.are_done(goals), SCHEDULING_SECONDS):
            if (pod := next(iter(guard.unbound(goals)), None)) is None:
                raise Stuck("the moves were made, but did not have their effect", "run this again")
            reason = f"{pod.key} was not bound in spite of the room: {pod.scheduler_message or 'no reason'}"
            self._in_vain[pod.uid] = reason
            raise Stuck(reason, f"see `berth explain {pod.key}`")

    async def _closed_others(self, node: str, move: Move) -> bool:
        """Taints the other starved nodes that the replacement fits, which a stock scheduler would prefer.

        Returns whether there were any.
        """
        cluster, starved = self._cluster, self._starved()
        names = [name for name, goals in starved.items() if name not in (node, move.to)]
        names = [name for name in names if not self._guard.keeps(name, starved[name])]
        if not names:
            return False
        # A stock scheduler ignores Berth's rules. Posing as a DaemonSet's pod skips them.
        posing = replace(move.replacement, daemon_set=move.pod.key).with_admission(None)
        exposed = evaluate(cluster, posing, Offer.of(cluster.ledger, names)).passing
        for name in exposed:
            if other := starved[name][0].delay:
                reason = f"a replacement could take room on {name}, where DaemonSet {other} is in mid-rollout"
                raise Stuck(reason, "let that rollout finish, or undo it", transient=True)
        for name in exposed:
            await self._guard.close(name, starved[name])
        return bool(exposed)

    def _starved(self) -> dict[str, list[Goal]]:
        """The nodes where the scheduler has refused a DaemonSet's pod, whether or not this run is for it."""
        goals = {(each.subject, each.node): each for each in waiting_goals(self._cluster, None)}
        found: dict[str, list[Goal]] = {}
        for goal in (goals | {(each.subject, each.node): each for each in self.find_goals(None)}).values():
            if any(pod.unschedulable for pod in goal.waiting):
                found.setdefault(goal.node, []).append(goal)
        return found
