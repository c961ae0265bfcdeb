"""`berth drain`"""

from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_Nodes = Annotated[
    list[str], typer.Argument(metavar="NODES", help="Names of nodes, or label selectors.", show_default=False)
]
_Apply = Annotated[bool, typer.Option("--apply", help="Cordon the nodes, and move their pods.")]
_AllowPending = Annotated[
    bool, typer.Option("--allow-pending", help="Evict pods that have nowhere to go, too.")
]


def drain(
    source: options.ClusterSource,
    nodes: _Nodes,
    apply: _Apply = False,
    delete_emptydir_data: options.DeleteEmptyDirData = False,
    allow_downtime: options.AllowDowntime = False,
    allow_pending: _AllowPending = False,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.PlanOutput = options.PlanFormat.TABLE,
) -> None:
    """Plan the emptying of nodes, with a place for every pod.

    Changes nothing without --apply, or if the plan can't finish. Then it exits with 1.
    """
    from extender.analysis.preferences import preferences_given_up
    from extender.analysis.simulate.nodes import select_nodes
    from extender.analysis.unchecked import about_plan
    from extender.cli.output import complain, print_data
    from extender.cli.progress import showing_progress
    from extender.cli.verdict import conclude
    from extender.cli.views.basis import print_basis
    from extender.cli.views.emptying import drain_verdict, print_drain
    from extender.disruption.drain import plan_drain
    from extender.disruption.plan import MoveOptions, MovePlan
    from extender.model.kinds import ANSWER_KINDS
    from extender.model.units import counted, some
    from extender.reports.basis import basis_data
    from extender.reports.emptying import drain_data

    if apply and source.snapshot:
        raise InputError("--apply needs a live cluster, not --snapshot")
    allowed = MoveOptions(
        allow_pending, delete_emptydir_data=delete_emptydir_data, allow_downtime=allow_downtime
    )
    cluster = source.load(ANSWER_KINDS)
    names = select_nodes(cluster, "NODES", nodes)
    with showing_progress(lambda: counted(len(names), "node"), "Planning"):
        plan = plan_drain(cluster, names, allowed)
    unchecked, given_up = about_plan(cluster, plan), preferences_given_up(cluster, plan.moves)
    applied = apply and (allow_unchecked or not unchecked)
    if applied:
        from extender.cli.commands.moving import apply_drain

        # This runs even if the plan is stuck, since what a killed run left may be the cause.
        done = apply_drain(
            source, cluster, lambda live, options, _: plan_drain(live, names, options), allowed
        )
        plan = MovePlan.of(done.moves, done.emptied, done.unresolved)
        given_up = preferences_given_up(cluster, plan.moves)
    elif apply:
        complain("No pod was moved, since the plan could not be checked in full.")
    data = drain_data(plan, given_up) | {"applied": applied} | basis_data(cluster, unchecked)
    if output == options.PlanFormat.TABLE:
        print_drain(plan, given_up, applied=applied, can_apply=not (source.snapshot or unchecked))
        print_basis(cluster, unchecked)
    elif output == options.PlanFormat.HTML:
        from extender.cli.views.html import print_plan_html

        verdict = drain_verdict(plan, applied=applied)
        print_plan_html(cluster, f"Draining {some(names)}", verdict, data, plan)
    else:
        print_data(data, output)
    conclude(unchecked, allow_unchecked=allow_unchecked, failed=bool(plan.unresolved))
