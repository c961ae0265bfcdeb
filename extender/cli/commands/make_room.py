"""`berth make-room`"""

from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="[DAEMONSET | KIND/NAME]",
        help="A DaemonSet, or pod/NAME, job/NAME, gang/NAME and so on. Default: all DaemonSets.",
    ),
]
_Apply = Annotated[bool, typer.Option("--apply", help="Move the pods, and wait until the room is taken.")]
_AllowPending = Annotated[
    bool, typer.Option("--allow-pending", help="If nothing else helps, move pods that have nowhere to go.")
]


def make_room(
    source: options.ClusterSource,
    name: _Subject = None,
    filename: options.Manifest = None,
    namespace: options.Namespace = None,
    apply: _Apply = False,
    allow_pending: _AllowPending = False,
    delete_emptydir_data: options.DeleteEmptyDirData = False,
    allow_unchecked: options.AllowUnchecked = False,
    allow_downtime: options.AllowDowntime = False,
    output: options.PlanOutput = options.PlanFormat.TABLE,
) -> None:
    """Plan the fewest moves that let a waiting pod, gang or DaemonSet start."""
    from extender.analysis.unchecked import about_plan
    from extender.cli.inputs.room_subject import plan_for_manifests, plan_for_name
    from extender.cli.output import GREEN, RED, complain, print_data
    from extender.cli.verdict import conclude
    from extender.cli.views import room as view
    from extender.cli.views.basis import print_basis
    from extender.disruption.claimants import Subject
    from extender.disruption.plan import MoveOptions, MovePlan
    from extender.model.kinds import ANSWER_KINDS
    from extender.reports.basis import basis_data
    from extender.reports.room import room_data

    if name is not None and filename:
        raise InputError("give either a name or -f FILE")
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
    named = None
    if filename:
        cluster, plan, unread = plan_for_manifests(source, filename, namespace, allowed)
    else:
        cluster, unread = source.load(ANSWER_KINDS), []
        try:
            plan, named = plan_for_name(source, cluster, name, namespace, allowed)
        except InputError:
            if apply and name is not None:
                from extender.cli.commands.room_apply import finish_leftovers

                finish_leftovers(source, cluster)
            raise
    subject = named if isinstance(named, Subject) else None
    moves, unresolved, unchecked = plan.moves, plan.unresolved, unread + about_plan(cluster, plan)
    if apply and (allow_unchecked or not unchecked):
        from extender.cli.commands.room_apply import apply_plan

        moves, unresolved = apply_plan(source, cluster, plan, named, allowed)
        verdict = view.outcome_of(moves, unresolved, subject)
        if output == options.PlanFormat.TABLE:
            view.print_outcome(moves, unresolved, subject=subject)
    else:
        view.warn_of_limits(plan)
        verdict = view.summary_of(plan, subject), RED if unresolved else GREEN
        if output == options.PlanFormat.TABLE:
            view.print_plan(plan, can_apply=not (filename or source.snapshot or unchecked), subject=subject)
        if apply:
            complain("No pod was moved, since the plan could not be checked in full.")
            moves = []
    data = room_data(moves, unresolved, subject=subject) | basis_data(cluster, unchecked)
    if output == options.PlanFormat.TABLE:
        print_basis(cluster, unchecked)
    elif output == options.PlanFormat.HTML:
        from extender.cli.views.html import print_plan_html

        purpose = subject or (f"DaemonSet {named}" if named else "DaemonSets")
        data["applied"] = apply and (allow_unchecked or not unchecked)
        shown = MovePlan.of(moves, (), unresolved) if apply else plan
        print_plan_html(cluster, f"Making room for {purpose}", verdict, data, shown)
    else:
        print_data(data, output)
    conclude(unchecked, allow_unchecked=allow_unchecked, failed=bool(unresolved))
