"""`berth apps`"""

from typing import Annotated

import typer

from extender.cli.inputs.options import Context, Format, Kubeconfig, Output, PolicyFile, Snapshot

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
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: Snapshot = None,
    policy: PolicyFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Show the queue tree, and what applications hold or wait for."""
    from extender.cli.inputs.source import Source
    from extender.cli.output import print_data
    from extender.cli.views import apps as view
    from extender.reports.apps import app_data, apps_data

    cluster = Source(kubeconfig, context, snapshot, policy).load()
    data = apps_data(cluster, namespace) if application is None else app_data(cluster, application, namespace)
    if output != Format.TABLE:
        print_data(data, output)
    elif application is None:
        view.print_apps(data["queues"], data["items"])
    else:
        view.print_app(data)
