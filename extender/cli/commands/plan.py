"""`berth plan` runs the replica planner on a preference in a file."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli.inputs.options import Format, Output
from extender.cli.output import print_data, print_table, say
from extender.model.errors import InputError


def plan(
    filename: Annotated[
        list[Path],
        Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="A ReplicaSchedulingPreference; - is standard input. Repeatable.",
        ),
    ],
    clusters: Annotated[str, Option(metavar="A,B", help="The member clusters.")],
    current: Annotated[
        list[str] | None, Option(metavar="A=3", help="The replicas that a cluster has now. Repeatable.")
    ] = None,
    capacity: Annotated[
        list[str] | None, Option(metavar="B=2", help="The replicas that a cluster has room for. Repeatable.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show how a preference's replicas would be shared over clusters."""
    from extender.config.documents import read_documents
    from extender.config.files import files_in, name_of, read_file
    from extender.config.preference import find_scheduling_preference
    from extender.reports.replicas import plan_data
    from extender.scheduling import replica_planner as planner

    documents = [
        each for path in files_in(filename) for each in read_documents(read_file(path), name_of(path))
    ]
    preference = find_scheduling_preference(documents, ", ".join(map(name_of, filename)))
    names = [name for part in clusters.split(",") if (name := part.strip())]
    if not names:
        raise InputError("--clusters: name at least one cluster, as in A,B")
    now, room = _counts("--current", current or [], names), _counts("--capacity", capacity or [], names)
    result = planner.plan(
        preference.clusters,
        preference.total,
        names,
        current=now,
        capacity=room,
        rebalance=preference.rebalance,
        key=preference.key,
    )
    if output != Format.TABLE:
        print_data(plan_data(result.plan, result.overflow), output)
        return
    rows = [
        [name, now.get(name, 0), room.get(name, "-"), count, result.overflow.get(name, 0)]
        for name, count in result.plan.items()
    ]
    header = ["CLUSTER", "CURRENT", "CAPACITY", "PLAN", "OVERFLOW"]
    print_table(header, [list(map(str, row)) for row in rows], right=range(1, len(header)))
    if unplaced := preference.total - sum(result.plan.values()):
        say()
        say(f"{unplaced} of {preference.total} not placed: no cluster with a weight can take more.")


def _counts(flag: str, settings: list[str], clusters: Collection[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for setting in (part.strip() for text in settings for part in text.split(",")):
        name, _, count = setting.rpartition("=")
        if not (name and count.isascii() and count.isdecimal() and len(count) <= 10):
            raise InputError(f"{flag}: expected CLUSTER=COUNT, as in A=3, got {setting!r}")
        if name not in clusters:
            raise InputError(f"{flag}: {name!r} is not one of --clusters")
        if name in counts:
            raise InputError(f"{flag}: {name!r} is given twice")
        counts[name] = int(count)
    return counts
