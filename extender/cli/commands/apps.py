"""`berth apps`"""

from typing import Annotated

import typer

from extender.cli.inputs import options

_AppId = Annotated[str | None, typer.Argument(metavar="APPLICATION", help="Show this application's tasks.")]


def apps(
    source: options.ClusterSource,
    application: _AppId = None,
    namespace: options.OnlyNamespace = None,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show the queue tree, and what applications hold or wait for."""
    from extender.cli.output import print_data
    from extender.cli.views import apps as view
    from extender.config.policy import Policy
    from extender.reports.apps import app_data, apps_data

    cluster = source.load(without_berth=Policy)
    data = apps_data(cluster, namespace) if application is None else app_data(cluster, application, namespace)
    if output != options.Format.TABLE:
        print_data(data, output)
    elif application is None:
        view.print_apps(data["queues"], data["items"])
    else:
        view.print_app(data)
