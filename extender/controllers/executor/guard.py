"""The taints of one run, which are kept from expiring while it waits and are lifted however it ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from extender.controllers.executor import writes
from extender.disruption.goal import Goal
from extender.disruption.plan import Stuck
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.retries import retry_while
from extender.model.errors import BerthError
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY, expiry_on
from extender.state.cluster import Cluster

POLL_SECONDS = 0.05
WATCH_SECONDS = 60.0  # This is the longest wait for the watch to show a change.

T = TypeVar("T")
# It gives the goals that are due on some nodes, or on all, as the cluster then is.
FindGoals = Callable[[Collection[str] | None], Sequence[Goal]]


class Host(Protocol):
    """The command or the controller."""

    @property
    def is_current(self) -> bool:
        """Whether the cluster is being kept up to date."""

    def check(self) -> None:
        """Raises to stop the run, which then lifts its taints."""

    def report(self, text: str) -> None: ...

    def evicted(self) -> None: ...


class Guard:
    def __init__(self, connection: Connection, cluster: Cluster, host: Host) -> None:
        self.nodes: dict[str, list[Goal]] = {}  # by each node that it must untaint
        self._connection, self._cluster, self._host = connection, cluster, host
        self.chores: list[Callable[[], Awaitable[None]]] = []  # These go on during every wait.
        self._lifted: set[str] = set()  # The watch may still show these as tainted.

    def are_done(self, goals: list[Goal]) -> bool:
        return all(goal.is_done(self._cluster) for goal in goals)

    def unbound(self, goals: list[Goal]) -> list[Pod]:
        """Their pods that are still waiting, as they are now."""
        return [pod for pod in self._pods_of(goals) if not (pod.node or pod.terminating)]

    def keeps(self, node: str, goals: list[Goal]) -> bool:
        """Whether the watch shows the node as closed to all but these goals' pods."""
        tolerant = all(pod.constraints.tolerates(ANY_ROOM_TAINT) for pod in self.unbound(goals))
        return tolerant and node in self.nodes and not self._needs_taint(node)

    async def close(self, node: str, goals: list[Goal]) -> None:
        pods = self._pods_of(goals)
        try:
            for pod in pods:
                if not pod.constraints.tolerates(ANY_ROOM_TAINT):
                    await writes.tolerate(self._connection, pod)
            self.nodes[node] = goals
            await to_the_end(writes.set_taint(self._connection, node))
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            raise Stuck(str(error), "have admission allow the taint and the toleration") from None
        if not await self.until(lambda: node not in self.nodes or self.keeps(node, goals), WATCH_SECONDS):
            raise Stuck("the taint did not stay on the node", "find what removes it")
        names = ", ".join(pod.key for pod in pods)
        self._host.report(f"{node}: tainted{names and f', to keep the room for {names}'}")

    async def adopt_leftovers(self, find_goals: FindGoals) -> None:
        """Takes over or lifts the taints of earlier runs.

        An unexpired one that guards another waiting pod is left, since its run may still be alive.
        """
        cluster = self._cluster
        expiries = {name: at for name, node in cluster.nodes.items() if (at := expiry_on(node)) is not None}
        pods = cluster.pods.values() if expiries else ()
        awaited = {pod.constraints.pinned_to for pod in pods if not (pod.node or pod.terminating)}
        for node, expiry in sorted(expiries.items()):
            if ours := find_goals([node]):
                self.nodes[node] = list(ours)
            elif node not in awaited or expiry <= time.time():
                self._host.report(f"{node}: an earlier run left its taint")
                self.nodes[node] = []
                await self.lift(node)
        await self.await_lifts()

    async def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """False if the time ran out. Meanwhile each taint is renewed, or lifted once its goals are done."""
        deadline = time.monotonic() + seconds
        next_care = time.monotonic() + 1
        self._host.check()
        while not condition():
            if (now := time.monotonic()) >= deadline:
                return False
            if now >= next_care:
                next_care = now + 1
                for node in [node for node, goals in self.nodes.items() if self.are_done(goals)]:
                    await self.lift(node)
                for node in [*filter(self._needs_taint, self.nodes)] if self._host.is_current else ():
                    await to_the_end(writes.set_taint(self._connection, node))
            await asyncio.sleep(POLL_SECONDS)
            self._host.check()
            for chore in self.chores if self._host.is_current else ():
                await chore()
        return True

    async def await_watch(self) -> None:
        if not await self.until(lambda: self._host.is_current, WATCH_SECONDS):
            raise BerthError("lost touch with the API server, so no more pods were moved")

    async def lift(self, node: str) -> None:
        if node in self.nodes:
            self._host.report(await self._lift(node))

    async def await_lifts(self) -> None:
        nodes, lifted = self._cluster.nodes, self._lifted - self.nodes.keys()
        await self.until(
            lambda: all(expiry_on(nodes[name]) is None for name in lifted & nodes.keys()), WATCH_SECONDS
        )
        self._lifted -= lifted

    async def lift_all(self) -> None:
        """Reports only at the end, because that fails once the terminal or the pipe has closed."""
        lines = []
        for node in list(self.nodes):
            try:
                lines.append(await self._lift(node))
            except ApiError as error:
                del self.nodes[node]
                lines.append(f"{node} may keep the taint {KEY} until the next run: {error}")
        for line in lines:
            self._host.report(line)

    async def _lift(self, node: str) -> str:
        """Returns the line to report."""
        await writes.lift_taint(self._connection, node)
        self._lifted.add(node)
        bound = "".join(f"{pod.key} is bound; " for pod in self._pods_of(self.nodes.pop(node)) if pod.node)
        return f"{node}: {bound}lifted the taint"

    def _pods_of(self, goals: list[Goal]) -> list[Pod]:
        return [*filter(None, (self._cluster.pods.get(pod.uid) for goal in goals for pod in goal.waiting))]

    def _needs_taint(self, name: str) -> bool:
        node = self._cluster.nodes.get(name)
        return node is not None and (expiry_on(node) or 0) < time.time() + writes.TAINT_SECONDS / 2


async def without_resending(job: Coroutine[Any, Any, T]) -> T:
    """An eviction that is under way is seen to its end, but none is sent again after Ctrl-C."""
    run = asyncio.current_task()
    assert run is not None
    with retry_while(lambda: not run.cancelling()):
        return await to_the_end(job)


async def to_the_end(job: Coroutine[Any, Any, T]) -> T:
    """Runs a write to its end even if the caller is cancelled, so that the clean-up sees what it did."""
    task = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError, Exception):
                await asyncio.shield(task)
        raise
