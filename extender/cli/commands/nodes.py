"""`berth nodes`"""

from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_NodeName = Annotated[
    str | None, typer.Argument(metavar="NODE", help="Show this node's pods, devices and host ports.")
]
_Selector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels.")
]
_SortBy = Annotated[
    str, typer.Option(metavar="KEY", help="name, a resource or a device class: the fullest first.")
]
_GroupBy = Annotated[
    str | None, typer.Option(metavar="LABEL", help="Add up the nodes by this label's value.")
]
_Watch = Annotated[bool, typer.Option("--watch", "-w", help="Show it again after each change, until Ctrl-C.")]


def nodes(
    source: options.ClusterSource,
    node: _NodeName = None,
    selector: _Selector = None,
    sort_by: _SortBy = "name",
    group_by: _GroupBy = None,
    watch: _Watch = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show each node's requested, DaemonSet and reserved room."""
    from extender.cli.output import Screen, complain, print_data
    from extender.cli.views import nodes as view
    from extender.config.policy import Policy
    from extender.model.selectors import parse_selector
    from extender.reports.nodes import node_with_pods, nodes_data
    from extender.state.cluster import Cluster
    from extender.state.devices.index import SUPPLY_KINDS

    if node is not None and (selector is not None or group_by is not None):
        raise InputError(f"give either a node's name or {'--group-by' if selector is None else '--selector'}")
    wanted = parse_selector(selector or "")
    screen = Screen(output)

    def show(cluster: Cluster) -> None:
        if node is not None:
            data = node_with_pods(cluster, node.removeprefix("node/"))
            chosen = [cluster.nodes[data["name"]]]
        else:
            chosen = [each for each in cluster.nodes.values() if wanted.matches(each.labels)]
            data = nodes_data(cluster, chosen, sort_by, group_by)
        if watch and not screen.begin_answer(
            (data, [(each.ready, each.unschedulable, each.taints) for each in chosen])
        ):
            return
        if output != options.Format.TABLE:
            print_data(data, output)
        elif node is not None:
            view.print_node(cluster, data)
        elif not chosen:
            complain("No nodes found.")
        elif group_by is not None:
            view.print_groups(data["groups"], group_by)
        else:
            view.print_nodes(cluster, data["items"])
        if watch:
            screen.end_answer()

    if watch:
        source.follow(show, SUPPLY_KINDS)
    else:
        show(source.load(SUPPLY_KINDS, without_berth=Policy))
