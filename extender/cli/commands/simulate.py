"""`berth simulate`"""

from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_NODES = "Names with commas between them, or a label selector. May be repeated."
_Drain = Annotated[
    list[str] | None, typer.Option(metavar="NODES", help=f"Drain these, as kubectl would. {_NODES}")
]
_Lose = Annotated[
    list[str] | None, typer.Option("--lose", metavar="NODES", help=f"These are deleted. {_NODES}")
]
_Outage = Annotated[
    bool, typer.Option("--outage", help="The nodes of --lose may also go dark, and stay in the API.")
]
_LoseEach = Annotated[
    list[str] | None,
    typer.Option(metavar="node|LABEL", help="Lose each node, or each value of a label, in turn."),
]
_Add = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NODES[=COUNT]",
        help=f"Add copies of each: with no count, the fewest that are enough. {_NODES}",
    ),
]
_Spare = Annotated[bool, typer.Option("--spare", help="Find nodes that could be drained together.")]
_AtMax = Annotated[
    bool, typer.Option("--at-max", help="Put every autoscaler at its maximum, and run each CronJob once.")
]


def simulate(
    source: options.ClusterSource,
    drain: _Drain = None,
    lose: _Lose = None,
    outage: _Outage = False,
    lose_each: _LoseEach = None,
    filename: options.Manifest = None,
    add: _Add = None,
    spare: _Spare = False,
    delete_emptydir_data: options.DeleteEmptyDirData = False,
    at_max: _AtMax = False,
    namespace: options.Namespace = None,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.PlanOutput = options.PlanFormat.TABLE,
) -> None:
    """Say what a drain, a loss, a release or new nodes would do.

    Changes nothing. Exits with 1 if any pod is stranded, blocked or lost, or if something is unchecked.
    """
    from extender.analysis.simulate import simulation
    from extender.analysis.simulate.nodes import check_label, read_additions, select_nodes, select_originals
    from extender.analysis.simulate.scheduler import Progress
    from extender.cli.inputs.subject import load_manifests
    from extender.cli.output import print_data
    from extender.cli.progress import showing_progress
    from extender.cli.verdict import conclude
    from extender.cli.views.basis import print_basis
    from extender.cli.views.simulation import print_simulation
    from extender.reports.basis import basis_data
    from extender.reports.simulation import simulation_data

    if not (drain or lose or lose_each or filename or add or spare or at_max):
        raise InputError("give at least one of --drain, --lose, --lose-each, -f, --add, --spare and --at-max")
    if outage and not (lose or lose_each):
        raise InputError("--outage needs --lose NODES")
    if lose_each and len(set(lose_each)) > 1:
        raise InputError("--lose-each may be given only once")
    additions = read_additions(add or [])
    cluster, workloads, unchecked = load_manifests(
        source, filename or [], namespace, simulation.SIMULATED_KINDS
    )
    # A simulation keeps coming back to every workload, so the counts of all their pods are worth keeping.
    cluster.placed.max_queries = max(len(cluster.pods), cluster.placed.max_queries)
    if lose_each:
        check_label(cluster, "--lose-each", lose_each[0])
    question = simulation.Question(
        drain=select_nodes(cluster, "--drain", drain or ()),
        lose=select_nodes(cluster, "--lose", lose or ()),
        outage=outage,
        lose_each=lose_each[0] if lose_each else None,
        workloads=workloads,
        add=select_originals(cluster, additions),
        spare=spare,
        delete_emptydir_data=delete_emptydir_data,
        at_max=at_max,
        unchecked=unchecked,
    )
    progress = Progress()
    with showing_progress(progress.describe, "Simulating"):
        answer = simulation.simulate(cluster, question, progress)
    if output == options.PlanFormat.TABLE:
        print_simulation(answer)
        print_basis(cluster, answer.unchecked)
    elif output == options.PlanFormat.HTML:
        from extender.cli.views.html import print_simulation_html

        print_simulation_html(
            cluster, answer, simulation_data(answer) | basis_data(cluster, answer.unchecked)
        )
    else:
        print_data(simulation_data(answer) | basis_data(cluster, answer.unchecked), output)
    conclude(answer.unchecked, allow_unchecked=allow_unchecked, failed=not answer.outcome.succeeds)
