"""`berth consolidate`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Remove only nodes with these labels."),
]
_Prices = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Prices by instance type: save the most money, not nodes.")
]
_Survive = Annotated[
    str | None,
    typer.Option(metavar="node|LABEL", help="Keep room to lose any one node, or any one value of a label."),
]
_AtMax = Annotated[bool, typer.Option("--at-max", help="Keep room for every autoscaler at its maximum.")]
_Headroom = Annotated[
    str | None, typer.Option(metavar="PERCENT", help="Keep this share of cpu and memory unrequested.")
]
_MaxMoves = Annotated[int | None, typer.Option(metavar="N", min=0, help="Move at most this many pods.")]
_Apply = Annotated[bool, typer.Option("--apply", help="Empty the nodes, and leave them cordoned.")]


def consolidate(
    source: options.ClusterSource,
    selector: _Selector = None,
    prices: _Prices = None,
    survive: _Survive = None,
    at_max: _AtMax = False,
    headroom: _Headroom = None,
    max_moves: _MaxMoves = None,
    apply: _Apply = False,
    delete_emptydir_data: options.DeleteEmptyDirData = False,
    allow_downtime: options.AllowDowntime = False,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.PlanOutput = options.PlanFormat.TABLE,
) -> None:
    """Find the most nodes, or money, that the cluster can do without.

    Changes nothing without --apply, and never deletes a node.
    """
    from extender.analysis.instance_types import cheapest_types
    from extender.analysis.savings import Question, check_prices, find_savings
    from extender.analysis.simulate.nodes import check_label, select_nodes
    from extender.analysis.simulate.scheduler import Progress
    from extender.analysis.simulate.simulation import SIMULATED_KINDS
    from extender.cli.output import complain, print_data
    from extender.cli.progress import showing_progress
    from extender.cli.verdict import conclude
    from extender.cli.views.basis import print_basis
    from extender.cli.views.emptying import consolidation_verdict, print_consolidation
    from extender.config.files import name_of, read_file
    from extender.config.prices import read_prices
    from extender.disruption.plan import MoveOptions
    from extender.model.units import counted
    from extender.reports.basis import basis_data
    from extender.reports.emptying import consolidation_data

    if apply and source.snapshot:
        raise InputError("--apply needs a live cluster, not --snapshot")
    share = _read_share(headroom)
    source.check_standard_input([prices] if prices else None)
    types = read_prices(read_file(prices), name_of(prices)) if prices else None
    cluster = source.load(SIMULATED_KINDS)
    cluster.placed.max_queries = max(len(cluster.pods), cluster.placed.max_queries)
    if survive is not None:
        check_label(cluster, "--survive", survive)
    selected = None if selector is None else set(select_nodes(cluster, "--selector", [selector]))
    question = Question(selected, types, survive, at_max, share, max_moves)
    if prices:
        check_prices(cluster, question, name_of(prices))
    allowed = MoveOptions(delete_emptydir_data=delete_emptydir_data, allow_downtime=allow_downtime)
    with showing_progress(lambda: counted(len(cluster.nodes), "node"), "Planning"):
        savings = find_savings(cluster, question, allowed, Progress())
        if types:
            savings.cheapest = cheapest_types(cluster, selected or cluster.nodes, types, share)
    unchecked = savings.unchecked
    applied = apply and (allow_unchecked or not unchecked)
    if applied:
        from extender.cli.commands.consolidate_apply import apply_savings

        savings = apply_savings(source, cluster, savings, allowed)
    elif apply:
        complain("No pod was moved, since the plan could not be checked in full.")
    data = consolidation_data(cluster, savings) | {"applied": applied} | basis_data(cluster, unchecked)
    if output == options.PlanFormat.TABLE:
        print_consolidation(cluster, savings, applied=applied, can_apply=not (source.snapshot or unchecked))
        print_basis(cluster, unchecked)
    elif output == options.PlanFormat.HTML:
        from extender.cli.views.html import print_plan_html

        verdict = consolidation_verdict(cluster, savings, applied=applied)
        print_plan_html(cluster, "Consolidating", verdict, data, savings.found.plan)
    else:
        print_data(data, output)
    conclude(unchecked, allow_unchecked=allow_unchecked, failed=bool(savings.found.plan.unresolved))


def _read_share(given: str | None) -> float:
    if given is not None and not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,6})?%?", given):
        raise InputError(f"--headroom: give a percentage from 0 to below 100, not {given[:40]!r}")
    return float((given or "0").removesuffix("%")) / 100
