"""`berth make-room`"""

from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_DaemonSet = Annotated[
    str | None, typer.Argument(metavar="DAEMONSET", help="NAME or NAMESPACE/NAME. Default: all.")
]
_Apply = Annotated[bool, typer.Option("--apply", help="Evict the pods, and follow the rollout to its end.")]
_AllowPending = Annotated[
    bool, typer.Option("--allow-pending", help="If nothing else helps, move pods that have nowhere to go.")
]


def make_room(
    source: options.ClusterSource,
    daemon_set: _DaemonSet = None,
    filename: options.Manifest = None,
    apply: _Apply = False,
    allow_pending: _AllowPending = False,
    delete_emptydir_data: options.DeleteEmptyDirData = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Plan the fewest moves that get a DaemonSet onto full nodes."""
    from extender.cli.inputs.room_subject import plan_for_daemon_sets, plan_for_manifests
    from extender.cli.output import print_data
    from extender.cli.views import room as view
    from extender.disruption.plan import MoveOptions
    from extender.reports.room import room_data

    if daemon_set is not None and filename:
        raise InputError("give either a DaemonSet's name or -f FILE")
    if apply and filename:
        raise InputError("a plan for -f can't be applied: apply the DaemonSet, then give its name")
    if apply and source.snapshot:
        raise InputError("--apply needs a live cluster, not --snapshot")
    allowed = MoveOptions(allow_pending, delete_emptydir_data=delete_emptydir_data)
    if apply:
        from extender.cli.commands.room_apply import apply_plan

        moves, unresolved = apply_plan(source, daemon_set, allowed)
        if output == options.Format.TABLE:
            view.print_outcome(moves, unresolved)
    else:
        if filename:
            cluster, plan = plan_for_manifests(source, filename, allowed)
        else:
            cluster, plan, _ = plan_for_daemon_sets(source, daemon_set, allowed)
        moves, unresolved = plan.moves, plan.unresolved
        view.warn_of_limits(cluster, plan)
        if output == options.Format.TABLE:
            view.print_plan(plan, can_apply=not (filename or source.snapshot))
    if output != options.Format.TABLE:
        print_data(room_data(moves, unresolved), output)
    if unresolved:
        raise typer.Exit(1)
