"""`berth nodes`"""

from typing import Annotated

import typer

from extender.cli.options import Context, Format, Kubeconfig, Output, PolicyFile, Snapshot
from extender.model.errors import InputError

_NodeName = Annotated[
    str | None,
    typer.Argument(metavar="NODE", help="Show this node's pods and host ports.", show_default=False),
]
_Selector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels.")
]
_SortBy = Annotated[
    str, typer.Option("--sort-by", metavar="KEY", help="name, or a resource: the fullest first.")
]


def nodes(
    node: _NodeName = None,
    selector: _Selector = None,
    sort_by: _SortBy = "name",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: Snapshot = None,
    policy: PolicyFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Show each node's requested, DaemonSet and reserved room."""
    from extender.analysis.reports import node_item
    from extender.cli.output import print_data
    from extender.cli.source import Source
    from extender.cli.views import nodes as view
    from extender.model.selectors import parse_selector

    if node is not None and selector is not None:
        raise InputError("give either a node's name or --selector")
    wanted = parse_selector(selector or "")
    cluster = Source(kubeconfig, context, snapshot, policy).load()
    if node is not None:
        item = view.node_with_pods(cluster, node.removeprefix("node/"))
        if output == Format.TABLE:
            view.print_node(cluster, item)
        else:
            print_data(item, output)
        return
    chosen = [each for each in cluster.nodes.values() if wanted.matches(each.labels)]
    items = view.in_order([node_item(cluster, each) for each in chosen], sort_by)
    if output == Format.TABLE:
        view.print_nodes(cluster, items)
    else:
        print_data({"items": items}, output)
