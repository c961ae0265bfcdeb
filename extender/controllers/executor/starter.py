"""Makes room for pods that are pinned to no node: closes the plan's nodes, moves pods, and lets them in."""

from collections.abc import Collection, Iterator
from itertools import groupby

from extender.controllers.executor import writes
from extender.controllers.executor.evictor import SCHEDULING_SECONDS, STOPPING_SECONDS
from extender.controllers.executor.guard import Host
from extender.controllers.executor.mover import Mover
from extender.disruption.claimants import Subject, starts_as_one
from extender.disruption.destinations import equivalence_class
from extender.disruption.goal import Goal
from extender.disruption.goals.start_pod import StartPod, is_waiting
from extender.disruption.leftovers import tainted_nodes
from extender.disruption.plan import MoveOptions, MovePlan, Step, Stuck, Unresolved
from extender.disruption.room import plan_start
from extender.disruption.room_trials import pods_of
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT
from extender.state.cluster import Cluster


class Starter(Mover):
    """One `sweep` does all the work."""

    def __init__(
        self, connection: Connection, cluster: Cluster, host: Host, subject: Subject, options: MoveOptions
    ) -> None:
        super().__init__(connection, cluster, host, self._goals_on, options)
        self._connection, self._subject = connection, subject
        self._latest: MovePlan | None = None

    async def sweep(self) -> list[Unresolved]:
        cluster = self._cluster
        await self._guard.await_watch()
        own = {pod.uid for pod in self._subject.pods(cluster) if is_waiting(pod)}
        await self._evictor.awaited_evictions(tainted_nodes(cluster), own)
        return await super().sweep()

    def plans(self) -> Iterator[MovePlan]:
        yield self._plan_afresh()

    def _plan_afresh(self) -> MovePlan:
        options = self._options._replace(spared=self._evictor.spared(), ceilings=self._evictor.ceilings)
        self._latest = plan_start(self._cluster, self._subject, options)
        return self._latest

    def _goals_on(self, nodes: Collection[str] | None) -> list[Goal]:
        plan = self._latest or self._plan_afresh()
        return [goal for goal in plan.goals if nodes is None or goal.node in nodes]

    async def _carry_out(self, plan: MovePlan) -> list[Unresolved]:
        if all(step.met_now and step.node not in self._guard.nodes for step in plan.steps):
            return plan.unresolved
        most_moves = len(self.moves) + 2 * len(plan.moves) + 2
        try:
            for _ in range(20 + 6 * most_moves):
                if not plan.steps:
                    if not (plan.unresolved and await self._awaited_others()):
                        return plan.unresolved
                elif plan.moves and len(self.moves) >= most_moves:
                    break
                elif await self._advance(plan):
                    return plan.unresolved
                await self._guard.await_watch()
                plan = self._plan_afresh()
            raise Stuck("other pods kept taking the room", "find what places pods in spite of the taint")
        except Stuck as stuck:
            return [Unresolved("", str(self._subject), stuck.reason, stuck.remedy)]

    async def _awaited_others(self) -> bool:
        """A move that is under way may be all that is in the way of the next."""
        moved = [move.pod for move in self.moves]
        node = moved[-1].node if moved else None
        return await self._evictor.awaited_surges() or await self._evictor.awaited_start(node or "", moved)

    async def _advance(self, plan: MovePlan) -> bool:
        """Takes one step. True once the pods are bound."""
        guard, evictor, moves = self._guard, self._evictor, plan.moves
        waiting = [self._cluster.pods[pod.uid] for step in plan.steps for pod in pods_of(step)]
        if moves and (
            pod := next((each for each in waiting if not (each.unschedulable or each.gates)), None)
        ):
            if await guard.until(lambda: self._was_tried(pod.uid), SCHEDULING_SECONDS):
                return False
            raise Stuck(f"the scheduler has not yet refused {pod.key}", "check that its scheduler is running")
        if await self._closed(plan.steps):
            return False
        if not moves:
            if await evictor.awaited_surges():
                return False
            return await self._let_in(plan.steps)
        node = moves[0].goal.node
        if await evictor.held_back(node, moves) or await self._closed_others(node, moves[0]):
            return False
        if await evictor.confirms(node, waiting, moves):
            await evictor.move(moves[0])
        return False

    def _was_tried(self, uid: str) -> bool:
        pod = self._cluster.pods.get(uid)
        return pod is None or pod.unschedulable or not is_waiting(pod)

    async def _closed(self, steps: list[Step]) -> bool:
        """Taints the plan's nodes, and opens those that it has given up. True if there were any."""
        guard, goals = self._guard, {step.node: list(step.goals) for step in steps}
        ours = [
            node for node, kept in guard.nodes.items() if any(isinstance(each, StartPod) for each in kept)
        ]
        given_up = [node for node in ours if node not in goals]
        opened = [node for node in goals if not guard.keeps(node, goals[node])]
        guard.nodes |= {node: goals[node] for node in goals.keys() & guard.nodes.keys()}
        for node in opened:
            await guard.close(node, goals[node])
        for node in given_up:
            await guard.lift(node)
        await guard.await_lifts()
        return bool(opened or given_up)

    async def _let_in(self, steps: list[Step]) -> bool:
        """False if it had to wait for the room, which may have changed meanwhile."""
        cluster, guard, goal = self._cluster, self._guard, steps[0].goals[0]
        assert isinstance(goal, StartPod)

        def stopping() -> list[str]:
            return sorted(
                pod.key for step in steps for pod in cluster.placed.on(step.node) if pod.terminating
            )

        def fits() -> bool:
            return not any(each.obstacles(cluster) for step in steps for each in step.goals)

        if stopping() and not (len(goal.together) == 1 and fits()):
            if not await guard.until(lambda: not stopping() or goal.is_done(cluster), STOPPING_SECONDS):
                raise Stuck(f"{', '.join(stopping())} did not stop in time", "run this again once it has")
            return False
        pods = [cluster.pods[uid] for uid in goal.together]
        # A small pod could take the room that is meant for a large one, so the large ones go first.
        as_one = starts_as_one(cluster, pods[0])
        for _, alike in groupby(pods, lambda pod: as_one or equivalence_class(pod)):
            await self._await_bound(list(alike))
        return True

    async def _await_bound(self, pods: list[Pod]) -> None:
        live = self._cluster.pods
        for pod in pods:
            if not pod.constraints.tolerates(ANY_ROOM_TAINT):
                try:
                    await writes.tolerate(self._connection, pod)
                except ApiError as error:
                    if error.status not in (400, 403, 422):
                        raise
                    raise Stuck(str(error), "have admission allow the toleration") from None

        def unbound() -> list[Pod]:
            return [live[pod.uid] for pod in pods if is_waiting(live.get(pod.uid))]

        if not await self._guard.until(lambda: not unbound(), 2 * SCHEDULING_SECONDS):
            pod = unbound()[0]
            reason = f"{pod.key} was not bound in spite of the room: {pod.scheduler_message or 'no reason'}"
            raise Stuck(reason, f"see `berth explain {pod.key}`")
        for pod in filter(None, (live.get(each.uid) for each in pods)):
            if pod.node:
                self._host.report(f"{pod.node}: {pod.key} is bound")
