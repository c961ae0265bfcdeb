"""`berth make-room`"""

from typing import Annotated

import typer

from extender.cli.inputs.options import (
    Context,
    Format,
    Kubeconfig,
    Manifest,
    Output,
    PolicyFile,
    SchedulerConfigFile,
    ServerDryRun,
    Snapshot,
)
from extender.model.errors import InputError

_DaemonSet = Annotated[
    str | None,
    typer.Argument(metavar="DAEMONSET", help="NAME or NAMESPACE/NAME. Default: all.", show_default=False),
]
_Apply = Annotated[bool, typer.Option("--apply", help="Evict the pods, and follow the rollout to its end.")]
_AllowPending = Annotated[
    bool, typer.Option("--allow-pending", help="If nothing else helps, move pods that have nowhere to go.")
]


def make_room(
    daemon_set: _DaemonSet = None,
    manifest: Manifest = None,
    server_dry_run: ServerDryRun = False,
    apply: _Apply = False,
    allow_pending: _AllowPending = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: Snapshot = None,
    policy: PolicyFile = None,
    scheduler_config: SchedulerConfigFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Plan the fewest moves that get a DaemonSet onto full nodes."""
    from extender.cli.inputs.room_subject import plan_for_daemon_sets, plan_for_manifests
    from extender.cli.inputs.source import Source
    from extender.cli.output import print_data
    from extender.cli.views import room as view
    from extender.reports.room import room_report

    if daemon_set is not None and manifest:
        raise InputError("give either a DaemonSet's name or -f FILE")
    if apply and manifest:
        raise InputError("a plan for -f can't be applied: apply the DaemonSet, then give its name")
    if apply and snapshot:
        raise InputError("--apply needs a live cluster, not --snapshot")
    source = Source(kubeconfig, context, snapshot, policy, server_dry_run, scheduler_config)
    if apply:
        from extender.cli.commands.room_apply import apply_plan

        moves, unresolved = apply_plan(source, daemon_set, allow_pending=allow_pending)
        if output == Format.TABLE:
            view.print_outcome(moves, unresolved)
    else:
        if manifest:
            cluster, plan = plan_for_manifests(source, manifest, allow_pending=allow_pending)
        else:
            cluster, plan, _ = plan_for_daemon_sets(source, daemon_set, allow_pending=allow_pending)
        moves, unresolved = plan.moves, plan.unresolved
        view.warn_of_limits(cluster, plan)
        if output == Format.TABLE:
            view.print_plan(plan, can_apply=not (manifest or snapshot))
    if output != Format.TABLE:
        print_data(room_report(moves, unresolved), output)
    if unresolved:
        raise typer.Exit(1)
