"""`berth audit`"""

import math
from typing import Annotated

import typer

from extender.cli.inputs import options

_SchedulerName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The scheduler that calls Berth: report other schedulers' pods."),
]


def audit(
    source: options.ClusterSource,
    scheduler_name: _SchedulerName = None,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Find starved DaemonSets and other faults, and exit 1 on any."""
    from extender.analysis import audit as placement
    from extender.analysis.unchecked import about_contents, about_daemon_sets, each_once
    from extender.cli.output import complain, print_data
    from extender.cli.verdict import conclude
    from extender.cli.views.basis import print_basis
    from extender.cli.views.findings import print_findings
    from extender.config.policy import Policy
    from extender.model.kinds import Kind
    from extender.reports.audit import audit_data
    from extender.reports.basis import unchecked_data
    from extender.scheduling.rules.api_admission import about_admission

    cluster = source.load([Kind.NAMESPACE, Kind.SERVICE_ACCOUNT], without_berth=Policy)
    was_killed = False
    if {*placement.left_by_a_run(cluster, math.inf)} - {
        *placement.left_by_a_run(cluster, cluster.unix_time())
    }:
        from extender.controllers.executor.lease import is_abandoned

        if not (was_killed := not source.snapshot and source.ask(is_abandoned)):
            complain("note: a run is moving pods, or was killed a short while ago")
    findings = placement.audit(cluster, scheduler_name, run_was_killed=was_killed)
    unchecked = [*about_contents(cluster), *about_daemon_sets(cluster)]
    unchecked += each_once(
        each for pod in placement.due_pods(cluster) for each in about_admission(cluster, pod)
    )
    if output == options.Format.TABLE:
        print_findings(cluster, findings)
        print_basis(cluster, unchecked)
    else:
        print_data(audit_data(findings) | unchecked_data(unchecked), output)
    conclude(unchecked, allow_unchecked=allow_unchecked, failed=bool(findings))
