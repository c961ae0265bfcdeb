"""`berth make-room --apply`"""

from contextlib import suppress
from functools import partial

from extender.cli.commands.moving import Command
from extender.cli.inputs.source import Source
from extender.cli.output import complain
from extender.cli.views.room import summary_of
from extender.controllers.executor.lease import LeaseBusy
from extender.controllers.executor.mover import Mover
from extender.controllers.executor.starter import Starter
from extender.controllers.room.rollout import follow
from extender.disruption.claimants import Subject
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.leftovers import has_taints_or_moves
from extender.disruption.plan import Move, MoveOptions, MovePlan, Unresolved
from extender.kube.connection import Connection
from extender.state.cluster import Cluster


def apply_plan(
    source: Source, cluster: Cluster, plan: MovePlan, named: Subject | str | None, options: MoveOptions
) -> tuple[list[Move], list[Unresolved]]:
    if isinstance(named, Subject):
        complain(f"Plan: {summary_of(plan, named)}")
        return source.ask(partial(_start, cluster, named, options))
    complain(f"Plan: {summary_of(plan)}")
    followed = {named} if named else {move.goal.subject for move in plan.moves}
    followed |= {each.subject for each in plan.unresolved}
    followed |= {goal.subject for goal in plan.goals if goal.due}

    async def run(connection: Connection) -> tuple[list[Move], list[Unresolved]]:
        command = await Command.like(connection, cluster)
        live = command.cluster
        mover = Mover(connection, live, command, partial(waiting_goals, live, named), options)
        return mover.moves, await command.run(partial(follow, mover, live, command, followed))

    return source.ask(run)


def finish_leftovers(source: Source, cluster: Cluster) -> None:
    """What a killed run made room for may be gone, and running it again must still end its work."""

    async def run(connection: Connection) -> None:
        command = await Command.like(connection, cluster)
        await command.run(Mover(connection, command.cluster, command, lambda _: []).sweep)

    if has_taints_or_moves(cluster):
        with suppress(LeaseBusy):
            source.ask(run)


async def _start(
    cluster: Cluster, subject: Subject, options: MoveOptions, connection: Connection
) -> tuple[list[Move], list[Unresolved]]:
    command = await Command.like(connection, cluster)
    starter = Starter(connection, command.cluster, command, subject, options)
    return starter.moves, await command.run(starter.sweep)
