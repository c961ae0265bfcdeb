"""`berth audit`"""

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
    output: options.Output = options.Format.TABLE,
) -> None:
    """Find starved DaemonSets and other faults, and exit 1 on any."""
    from extender.analysis import audit as placement
    from extender.cli.output import print_data
    from extender.cli.views.findings import print_findings
    from extender.reports.audit import audit_data

    cluster = source.load()
    findings = placement.audit(cluster, scheduler_name)
    if output == options.Format.TABLE:
        print_findings(cluster, findings)
    else:
        print_data(audit_data(findings), output)
    if findings:
        raise typer.Exit(1)
