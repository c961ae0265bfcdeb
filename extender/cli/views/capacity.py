"""The answer of `berth capacity`."""

from extender.analysis.capacity import Capacity
from extender.cli.output import GREEN, RED, print_notes, print_table, say
from extender.cli.views.subject import print_heading
from extender.config.manifests import Workload
from extender.model.units import counted

SHOWN_ROWS = 20


def print_capacity(workload: Workload, capacity: Capacity) -> None:
    print_heading(workload)
    if capacity.replicas:
        fit = "fits" if capacity.replicas == 1 else "fit"
        where = counted(len(capacity.nodes), "node")
        say(f"{counted(capacity.replicas, 'more replica')} {fit}, on {where}.", GREEN)
        _print_counts("NODE", "REPLICAS", sorted(capacity.nodes.items(), key=lambda each: -each[1]))
    else:
        say("No more replicas fit.", RED)
    if capacity.limits:
        stops = [(each.reason, nodes) for each, nodes in capacity.limits]
        _print_counts("WHAT STOPS THE NEXT ONE", "NODES", stops)
    order = "The count depends on the order of placing them, so the scheduler may reach another."
    print_notes(capacity.notes + [order] * (not capacity.exact))


def _print_counts(title: str, unit: str, counts: list[tuple[str, int]]) -> None:
    rows = [[text, f"{count:,}"] for text, count in counts[:SHOWN_ROWS]]
    if rest := counts[SHOWN_ROWS:]:
        rows.append([f"and {len(rest):,} more (-o json lists all)", f"{sum(count for _, count in rest):,}"])
    print()
    print_table([title, unit], rows, right=[1], whole=[0] if title == "NODE" else [])
