"""`berth simulate`"""

import re
from typing import Annotated

import typer

from extender.cli.inputs import options
from extender.model.errors import InputError

_NODES = "A node's name or a label selector. May be repeated."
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
        metavar="NODE[=COUNT]",
        help="Add copies of this node: with no count, the fewest that are enough. May be repeated.",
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
    output: options.Output = options.Format.TABLE,
) -> None:
    """Say what a drain, a loss, a release or new nodes would do.

    Changes nothing. Exits with 1 if any pod is stranded, blocked or lost, or if something is unchecked.
    """
    from extender.analysis.simulate import simulation
    from extender.analysis.simulate.nodes import check_label, node_named, select_nodes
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
    counts = _read_counts(add or [])
    cluster, workloads, unchecked = load_manifests(
        source, filename or [], namespace, simulation.SIMULATED_KINDS
    )
    # A simulation keeps coming back to every workload, so the counts of all their pods are worth keeping.
    cluster.placed.max_queries = max(len(cluster.pods), cluster.placed.max_queries)
    if lose_each:
        check_label(cluster, "--lose-each", lose_each[0])
    question = simulation.Question(
        drain=[name for each in drain or () for name in select_nodes(cluster, "--drain", each)],
        lose=[name for each in lose or () for name in select_nodes(cluster, "--lose", each)],
        outage=outage,
        lose_each=lose_each[0] if lose_each else None,
        workloads=workloads,
        add={node_named(cluster, "--add", name): count for name, count in counts.items()},
        spare=spare,
        delete_emptydir_data=delete_emptydir_data,
        at_max=at_max,
        unchecked=unchecked,
    )
    progress = Progress()
    with showing_progress(progress.describe, "Simulating"):
        answer = simulation.simulate(cluster, question, progress)
    if output == options.Format.TABLE:
        print_simulation(answer)
        print_basis(cluster, answer.unchecked)
    else:
        print_data(simulation_data(answer) | basis_data(cluster, answer.unchecked), output)
    conclude(answer.unchecked, allow_unchecked=allow_unchecked, failed=not answer.outcome.succeeds)


def _read_counts(given: list[str]) -> dict[str, int | None]:
    from extender.analysis.simulate.fewest import MOST_COPIES

    counts: dict[str, int | None] = {}
    for each in given:
        name, has_count, count = each.removeprefix("node/").partition("=")
        if has_count and not (re.fullmatch("[0-9]{1,9}", count) and int(count) <= MOST_COPIES):
            raise InputError(
                f"--add {each}: give a node's name, with a count from 0 to {MOST_COPIES:,} or none"
            )
        if name in counts and (counts[name] is None) == bool(has_count):
            raise InputError(f"--add: {name} is given both with a count and without")
        counts[name] = (counts.get(name) or 0) + int(count) if has_count else None
    return counts
