"""`berth make-room --apply`"""

from functools import partial

from extender.cli.commands.moving import Command
from extender.cli.inputs.source import Source
from extender.cli.output import complain
from extender.cli.views.room import summary_of
from extender.controllers.executor.mover import Mover
from extender.controllers.room.rollout import follow
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.plan import Move, MoveOptions, MovePlan, Unresolved
from extender.kube.connection import Connection
from extender.state.cluster import Cluster


def apply_plan(
    source: Source, cluster: Cluster, plan: MovePlan, named: str | None, options: MoveOptions
) -> tuple[list[Move], list[Unresolved]]:
    complain(f"Plan: {summary_of(plan)}")
    followed = {named} if named else {move.goal.subject for move in plan.moves}
    followed |= {each.subject for each in plan.unresolved}
    followed |= {goal.subject for goal in plan.goals if goal.due}

    async def run(connection: Connection) -> tuple[list[Move], list[Unresolved]]:
        command = Command.like(connection, cluster)
        live = command.cluster
        mover = Mover(connection, live, command, partial(waiting_goals, live, named), options)
        return mover.moves, await command.run(partial(follow, mover, live, command, followed))

    return source.ask(run)
