"""What the answers of `berth explain` and `berth capacity` have in common."""

from collections.abc import Callable
from itertools import starmap
from typing import TypeVar

from extender.cli.inputs.options import Format
from extender.cli.output import BOLD, print_data, print_notes, say
from extender.config.manifests import Workload
from extender.model.units import show_amounts
from extender.reports.subject import not_in_snapshot

T = TypeVar("T")


def print_answers(
    answers: list[tuple[Workload, T]],
    output: Format,
    as_data: Callable[[Workload, T], object],
    show: Callable[[Workload, T], None],
) -> None:
    """As data, one answer stands by itself and several are in a list, as in kubectl."""
    if output != Format.TABLE:
        items = list(starmap(as_data, answers))
        return print_data(items[0] if len(items) == 1 else {"items": items}, output)
    for index, answer in enumerate(answers):
        print("\n\n" * bool(index), end="")
        show(*answer)
    # All the workloads share a snapshot, so this is said once.
    if lacking := ", ".join(not_in_snapshot(answers[0][0])):
        print_notes([f"The snapshot has no {lacking}. Any that exist may change or refuse a new pod."])
    return None


def print_heading(workload: Workload) -> None:
    footprint = workload.pod.footprint
    parts = [show_amounts(footprint.requests), *(f"host port {port}" for port in footprint.ports)]
    asked = ", ".join(filter(None, parts)) or "no resources"
    subject = f"{workload.kind} {workload.pod.key}"
    if workload.name:
        subject = f"Pod {workload.pod.key} of {workload.kind} {workload.name}"
    say(f"{subject} asks for {asked}.", BOLD)
