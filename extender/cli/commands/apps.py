"""`berth apps`"""

from typing import Annotated

import typer

from extender.cli.inputs import options

_AppId = Annotated[
    str | None,
    typer.Argument(metavar="APPLICATION", help="Show this application's tasks.", show_default=False),
]
_Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAMESPACE", help="Only this namespace's applications."),
]


def apps(
    application: _AppId = None,
    namespace: _Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    policy: options.PolicyFile = None,
    scheduler_config: options.SchedulerConfigFile = None,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show the queue tree, and what applications hold or wait for."""
    from extender.cli.inputs.source import Source
    from extender.cli.output import print_data
    from extender.cli.views import apps as view
    from extender.reports.apps import app_data, apps_data

    cluster = Source(kubeconfig, context, snapshot, policy, scheduler_config=scheduler_config).load()
    data = apps_data(cluster, namespace) if application is None else app_data(cluster, application, namespace)
    if output != options.Format.TABLE:
        print_data(data, output)
    elif application is None:
        view.print_apps(data["queues"], data["items"])
    else:
        view.print_app(data)
