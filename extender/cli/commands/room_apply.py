"""`berth make-room --apply` runs the mover on a cluster that it watches itself."""

import asyncio
import signal
import sys
from functools import partial

from extender.cli.inputs.source import Source
from extender.cli.output import complain
from extender.cli.views.room import summary_of
from extender.config.policy import Policy
from extender.controllers.executor.mover import Mover
from extender.controllers.room.rollout import follow
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.plan import Move, MoveOptions, MovePlan, Unresolved
from extender.kube.connection import Connection
from extender.kube.feed import Feed
from extender.model.kinds import ANSWER_KINDS
from extender.model.units import counted
from extender.state.cluster import Cluster


def apply_plan(
    source: Source, cluster: Cluster, plan: MovePlan, named: str | None, options: MoveOptions
) -> tuple[list[Move], list[Unresolved]]:
    complain(f"Plan: {summary_of(plan)}")
    followed = {named} if named else {move.goal.subject for move in plan.moves}
    followed |= {each.subject for each in plan.unresolved}
    followed |= {goal.subject for goal in plan.goals if goal.due}

    async def run(connection: Connection) -> tuple[list[Move], list[Unresolved]]:
        command = _Command(connection, cluster.policy)
        live = command.cluster
        live.server_version = cluster.server_version
        live.scheduler_config = cluster.scheduler_config
        goals = partial(waiting_goals, live, named)
        mover = Mover(
            connection,
            live,
            command,
            goals,
            allow_pending=options.allow_pending,
            delete_emptydir_data=options.delete_emptydir_data,
        )
        return mover.moves, await command.run(mover, followed)

    return source.ask(run)


class _Command:
    def __init__(self, connection: Connection, policy: Policy) -> None:
        self.cluster = Cluster(policy, kinds=ANSWER_KINDS)
        self._feed = Feed(connection, self.cluster)
        self._signal = 0

    @property
    def is_current(self) -> bool:
        return self.cluster.synced and self._feed.is_current

    def check(self) -> None:
        """Only a signal stops the command."""

    def report(self, text: str) -> None:
        complain(text)

    def evicted(self) -> None:
        """The mover counts the moves."""

    async def run(self, mover: Mover, followed: set[str]) -> list[Unresolved]:
        async def work() -> list[Unresolved]:
            while not self.cluster.synced:
                await asyncio.sleep(0.02)
            return await follow(mover, self.cluster, self, followed)

        def stop(number: int) -> None:
            # A second Ctrl-C must not cut short the lifting of the taints.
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
            complain(f"Stopped after {counted(len(mover.moves), 'move')}. Run it again to finish.")
            sys.exit(128 + self._signal)
        if watching in done:
            watching.result()
        return working.result()
