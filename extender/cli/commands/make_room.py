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
    allow_unchecked: options.AllowUnchecked = False,
    allow_downtime: options.AllowDowntime = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Plan the fewest moves that get a DaemonSet onto full nodes."""
    from extender.analysis.unchecked import about_plan
    from extender.cli.inputs.room_subject import plan_for_daemon_sets, plan_for_manifests
    from extender.cli.output import complain, print_data
    from extender.cli.verdict import conclude
    from extender.cli.views import room as view
    from extender.cli.views.basis import print_basis
    from extender.disruption.plan import MoveOptions
    from extender.reports.basis import basis_data
    from extender.reports.room import room_data

    if daemon_set is not None and filename:
        raise InputError("give either a DaemonSet's name or -f FILE")
    if apply and filename:
        raise InputError("a plan for -f can't be applied: apply the DaemonSet, then give its name")
    if apply and source.snapshot:
        raise InputError("--apply needs a live cluster, not --snapshot")
    allowed = MoveOptions(
        allow_pending, delete_emptydir_data=delete_emptydir_data, allow_downtime=allow_downtime
    )
    if apply:
        from extender.controllers.executor.writes import check_rights

        source.ask(check_rights)
    if filename:
        cluster, plan, unread = plan_for_manifests(source, filename, allowed)
    else:
        cluster, plan, named = plan_for_daemon_sets(source, daemon_set, allowed)
        unread = []
    moves, unresolved, unchecked = plan.moves, plan.unresolved, unread + about_plan(cluster, plan)
    if apply and (allow_unchecked or not unchecked):
        from extender.cli.commands.room_apply import apply_plan

        moves, unresolved = apply_plan(source, cluster, plan, named, allowed)
        if output == options.Format.TABLE:
            view.print_outcome(moves, unresolved)
    else:
        view.warn_of_limits(plan)
        if output == options.Format.TABLE:
            view.print_plan(plan, can_apply=not (filename or source.snapshot or unchecked))
        if apply:
            complain("No pod was moved, since the plan could not be checked in full.")
            moves = []
    if output == options.Format.TABLE:
        print_basis(cluster, unchecked)
    else:
        print_data(room_data(moves, unresolved) | basis_data(cluster, unchecked), output)
    conclude(unchecked, allow_unchecked=allow_unchecked, failed=bool(unresolved))
