"""What the answers of `berth explain` and `berth capacity` have in common."""

from collections.abc import Callable
from typing import Any, TypeVar

from extender.analysis.unchecked import each_once
from extender.cli.inputs.options import Format
from extender.cli.output import BOLD, print_data, say
from extender.cli.views.basis import print_basis
from extender.config.manifests import Workload
from extender.model.unchecked import Unchecked
from extender.model.units import show_amounts
from extender.reports.basis import basis_data
from extender.state.cluster import Cluster

T = TypeVar("T")


def print_answers(
    cluster: Cluster,
    answers: list[tuple[Workload, T, list[Unchecked]]],
    output: Format,
    as_data: Callable[[Workload, T], dict[str, Any]],
    show: Callable[[Workload, T], None],
) -> None:
    """As data, one answer stands by itself and several are in a list, as in kubectl."""
    if output != Format.TABLE:
        items = [
            as_data(each, answer) | basis_data(cluster, unchecked) for each, answer, unchecked in answers
        ]
        return print_data(items[0] if len(items) == 1 else {"items": items}, output)
    for index, (workload, answer, _) in enumerate(answers):
        print("\n\n" * bool(index), end="")
        show(workload, answer)
    return print_basis(cluster, each_once(each for *_, unchecked in answers for each in unchecked))


def print_heading(workload: Workload) -> None:
    footprint = workload.pod.footprint
    parts = [show_amounts(footprint.requests), *(f"host port {port}" for port in footprint.ports)]
    asked = ", ".join(filter(None, parts)) or "no resources"
    subject = f"{workload.kind} {workload.pod.key}"
    if workload.name:
        subject = f"Pod {workload.pod.key} of {workload.kind} {workload.name}"
    say(f"{subject} asks for {asked}.", BOLD)
