"""The answer of `berth explain`, with nodes grouped by reason."""

from collections.abc import Hashable

from extender.analysis.explain.explanation import Explanation
from extender.cli.output import BOLD, DIM, GREEN, RED, YELLOW, print_notes, say, say_rest, width
from extender.cli.views.ranking import print_ranking
from extender.cli.views.subject import print_heading
from extender.config.manifests import Workload
from extender.model.units import counted, show_shortage
from extender.reports.explanation import Groups, by_reason
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Obstacle

SHOWN_NODES = 5
SHOWN_REASONS = 5
SHOWN_MESSAGE = 400  # characters


def print_explanation(workload: Workload, explanation: Explanation, *, verbose: bool) -> None:
    fits, total = explanation.fits, len(explanation.fits) + len(explanation.refused)
    print_heading(workload)
    if fits:
        say(f"It fits on {len(fits):,} of {counted(total, 'node')}: {_some(fits)}", GREEN, hang=2)
    else:
        say(f"It fits on none of {counted(total, 'node')}.", RED)
    if cause := explanation.cause:
        say(f"Cause: {cause.reason}", BOLD, hang=7)
    for blocker in explanation.blockers[1:]:
        say(f"Also:  {blocker.reason}", BOLD, hang=7)
    for index, remedy in enumerate(explanation.remedies):
        say(f"{'Or:    ' if index else 'Fix:   '}{remedy}", hang=7)
    print_ranking(explanation.ranking)

    groups = by_reason({node: _foremost(obstacles) for node, obstacles in explanation.refused.items()})
    if verbose:
        _print_everything(explanation, groups)
    elif groups:
        _print_summary(groups, cause and cause.key)
    if message := workload.pod.scheduler_message:
        print()
        cut = not verbose and len(message) > SHOWN_MESSAGE
        say(f"Its scheduler says: {f'{message[:SHOWN_MESSAGE]}...' if cut else message}", hang=2)
    print_notes(explanation.notes)


def _print_summary(groups: Groups, cause: Hashable) -> None:
    print()
    order = sorted(groups, key=lambda group: group[0].key != cause)
    for first, nodes in order[:SHOWN_REASONS]:
        say(f"{counted(len(nodes), 'node')}: {first.reason}", YELLOW, hang=4)
    more = f"{counted(len(order) - SHOWN_REASONS, 'more reason')}, and " if len(order) > SHOWN_REASONS else ""
    say(f"--verbose shows {more}each node's numbers.", DIM)


def _print_everything(explanation: Explanation, groups: Groups) -> None:
    if nearest := explanation.nearest_node:
        lacks = " and ".join(show_shortage(name, amount) for name, amount in nearest.short.items())
        say(f"Nearest node: {nearest.node} is {lacks} short.", hang=2)
    for first, nodes in groups:
        print()
        say(f"{counted(len(nodes), 'node')}: {first.reason}", YELLOW, hang=4)
        _print_group(nodes)


def _foremost(obstacles: list[Obstacle]) -> list[Obstacle]:
    """Keeps only the most basic obstacles: the pod's choice of nodes, else eligibility, else the rest."""
    unwanted = [each for each in obstacles if rule_named(each.rule).selects_nodes]
    return unwanted or [each for each in obstacles if rule_named(each.rule).reads_only_the_node] or obstacles


def _print_group(nodes: dict[str, Obstacle]) -> None:
    by_detail: dict[str, list[str]] = {}
    for node in sorted(nodes, key=lambda node: nodes[node].short or 0):
        by_detail.setdefault(nodes[node].detail, []).append(node)
    details = list(by_detail.items())
    for detail, names in details[:SHOWN_NODES]:
        line = f"{_some(names)}: {detail}" if detail else _some(names)
        if detail and len(line) + 2 > width():
            say(f"{_some(names)}:", indent=2, hang=2)
            say(detail, indent=4, hang=2)
        else:
            say(line, indent=2, hang=2)
    say_rest(sum(len(names) for _, names in details[SHOWN_NODES:]))


def _some(names: list[str]) -> str:
    """Lists as many names as fit on about one line."""
    shown = names[: max(1, min(SHOWN_NODES, 60 // (len(names[0]) + 2)))]
    return ", ".join(shown) + (f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else "")
