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
    from extender.queueing.positions import Positions
    from extender.reports.cluster import app_item, queue_items

    cluster = Source(kubeconfig, context, snapshot, policy).load()
    places = Positions(cluster)
    keys = sorted(key for key in cluster.apps.items if namespace in (None, key[0]))
    if application is not None:
        key = view.find_app(keys, application, namespace)
        item = app_item(cluster, key, cluster.apps.items[key], places)
        if output == Format.TABLE:
            view.print_app(item)
        else:
            print_data(item, output)
        return
    queues, items = (
        queue_items(cluster),
        [app_item(cluster, key, cluster.apps.items[key], places) for key in keys],
    )
    if output == Format.TABLE:
        view.print_apps(queues, items)
    else:
        print_data({"queues": queues, "items": items}, output)
