"""Runs the executor for a command, on a cluster that it watches itself and under the Lease."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

from extender.cli.inputs.source import Source
from extender.cli.output import complain
from extender.config.policy import Policy
from extender.controllers.executor.drainer import Drainer, DrainOutcome, Replan
from extender.controllers.executor.lease import MovesLease
from extender.controllers.executor.writes import check_rights, check_watches
from extender.disruption.plan import MoveOptions
from extender.kube.connection import Connection
from extender.kube.feed import Feed
from extender.model.kinds import ANSWER_KINDS, Kind
from extender.model.units import counted
from extender.state.cluster import Cluster

T = TypeVar("T")


def apply_drain(source: Source, cluster: Cluster, replan: Replan, options: MoveOptions) -> DrainOutcome:
    """The live cluster is set up as `cluster` is, and holds the same kinds."""

    async def run(connection: Connection) -> DrainOutcome:
        await check_rights(connection)
        command = await Command.like(connection, cluster)
        return await command.run(Drainer(connection, command.cluster, command, replan, options).run)

    return source.ask(run)


class Command:
    def __init__(self, connection: Connection, policy: Policy, kinds: tuple[Kind, ...] = ()) -> None:
        self.cluster = Cluster(policy, kinds=(*ANSWER_KINDS, *kinds))
        self._feed, self._lease = Feed(connection, self.cluster), MovesLease(connection)
        self._signal = self._evictions = 0

    @classmethod
    async def like(cls, connection: Connection, loaded: Cluster) -> "Command":
        kinds = tuple(kind for kind in loaded.kinds if kind is not Kind.CONFIG_MAP)
        await check_watches(connection, [kind for kind in kinds if loaded.stores[kind].available])
        command = cls(connection, loaded.policy, kinds)
        command.cluster.server_version = loaded.server_version
        command.cluster.scheduler_config = loaded.scheduler_config
        return command

    @property
    def is_current(self) -> bool:
        return self.cluster.synced and self._feed.is_current and not self._lease.has_lapsed

    def check(self) -> None:
        self._lease.check()

    def report(self, text: str) -> None:
        complain(text)

    def evicted(self) -> None:
        self._evictions += 1

    async def run(self, job: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            while not self.cluster.synced:
                await asyncio.sleep(0.02)
            async with self._lease.hold(self.report):
                return await job()

        def stop(number: int) -> None:
            # A second Ctrl-C must not cut short the undoing.
            if not self._signal:
                self._signal = number
                working.cancel()

        watching, working = asyncio.create_task(self._feed.run()), asyncio.create_task(work())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        done, _ = await asyncio.wait((watching, working), return_when=asyncio.FIRST_COMPLETED)
        for task in (working, watching):
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if self._signal:
            complain(f"Stopped after {counted(self._evictions, 'move')}. Run it again to finish.")
            sys.exit(128 + self._signal)
        if watching in done:
            watching.result()
        return working.result()
