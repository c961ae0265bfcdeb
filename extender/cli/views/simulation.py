"""The answer of `berth simulate`: the verdict, what goes wrong by workload, and the bars."""

from collections import Counter
from collections.abc import Iterator

from extender.analysis.simulate.losses import EACH_NODE, Loss
from extender.analysis.simulate.outcome import LossKind, Outcome, Result, Survival, Usage
from extender.analysis.simulate.release import title_of, titles_of
from extender.analysis.simulate.simulation import Simulation
from extender.cli.output import DIM, GREEN, RED, YELLOW, Sentence, print_notes, print_table, say, say_rest
from extender.cli.views.bars import LEGEND, bar
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.model.units import counted, in_usual_order, show_amount
from extender.reports.nodes import PLANES
from extender.reports.simulation import reasons_of
from extender.reports.usage import Use
from extender_core.ledger import Plane

SHOWN_WORKLOADS, SHOWN_REASONS, SHOWN_LOSSES, SHOWN_NODES = 15, 4, 10, 40
_BAR_CELLS = 12
_NO_OWNER = "it has no owner, so nothing would replace it"
_NOT_REPLACED = "its owner would not replace it, for the reason in the notes"


def print_simulation(answer: Simulation) -> None:
    outcome, question = answer.outcome, answer.question
    for text, colour in verdict_of(answer):
        say(text, colour)
    if question.spare:
        _print_spare(answer.spare)
    if answer.losses:
        _print_losses(answer.losses, question.lose_each or EACH_NODE)
    _print_survivals(outcome.workloads)
    sections: dict[str, list[tuple[Pod, list[str]]]] = {
        "Stranded": [(each.pod, reasons_of(each)) for each in outcome.stranded],
        "Expected casualties": [(each.pod, reasons_of(each)) for each in outcome.casualties],
        "Blocked": outcome.blocked,
        "Lost for good": [(pod, [_NOT_REPLACED if pod.owner else _NO_OWNER]) for pod in outcome.lost],
        "Preempted": [(pod, [f"by {title_of(by)}"]) for pod, by in outcome.victims],
    }
    for heading, pods in sections.items():
        _print_by_workload(heading, pods)
    if not question.delete_emptydir_data and any(pod.eviction.empty_dir for pod, _ in outcome.blocked):
        print()
        say("If those emptyDir volumes may be lost, give --delete-emptydir-data to Berth and to kubectl.")
    if outcome.still_pending:
        which = titles_of([each.pod for each in outcome.still_pending])
        print()
        say(f"Not counted: {counted(len(outcome.still_pending), 'Pending pod')}, of {which}.", hang=2)
    if outcome.after is not None:
        _print_bars(answer.before, outcome.after)
    print_notes(answer.notes)


def verdict_of(answer: Simulation) -> Iterator[Sentence]:
    outcome, placed = answer.outcome, len(answer.outcome.placements)
    worst = "".join(f" if {each.name} is lost" for each in answer.losses[:1] if each.outcome.stranded)
    if outcome.loss_kind is LossKind.OUTAGE and (worst or not answer.losses):
        worst += " in an outage"
    stranded = len(outcome.stranded)
    nowhere = f"{counted(stranded, 'pod')} {'has' if stranded == 1 else 'have'} nowhere to go"
    if outcome.result is Result.STRANDED:
        yield f"Stranded: {nowhere}{worst}.", RED
    elif outcome.result is Result.TIGHT:
        orders = f"{outcome.orders_that_fit} of {outcome.orders_tried} orders"
        yield f"Tight: everything fits in only {orders}{worst}. In the worst, {nowhere}.", YELLOW
    if outcome.blocked:
        yield f"Blocked: the drain could not evict {counted(len(outcome.blocked), 'pod')}.", RED
    if outcome.lost:
        when = "".join(f" if {each.name} is lost" for each in answer.losses[:1] if each.outcome.lost)
        yield f"Lost: {counted(len(outcome.lost), 'pod')} would be lost for good{when}.", RED
    if answer.result is Result.UNCHECKED:
        things = counted(len(answer.unchecked), "thing")
        yield f"Unchecked: all that was checked fits, but {things} could change that.", YELLOW
    elif outcome.result is Result.FITS and not outcome.succeeds:
        if placed:
            yield f"The rest fits: {counted(placed, 'pod')} to place.", None
    elif outcome.result is Result.FITS and answer.losses:
        yield f"Fits: no pod is stranded by any of the {len(answer.losses):,} losses.", GREEN
    elif outcome.result is Result.FITS:
        yield f"Fits: {counted(placed, 'pod')} to place, and none is stranded.", GREEN
    effects = [(len(outcome.victims), "preempted"), (len(outcome.casualties), "down as expected")]
    if said := [f"{counted(pods, 'pod')} would be {effect}" for pods, effect in effects if pods]:
        yield f"{', and '.join(said)}.", YELLOW
    if answer.question.add:
        yield _about_added(answer), None


def _about_added(answer: Simulation) -> str:
    copies = " and ".join(f"{counted(count, 'node')} like {name}" for name, count in answer.added.items())
    if None not in answer.question.add.values():
        return f"This is with {copies} added."
    # With no other flag, every waiting pod is one that the copies are for.
    is_short = answer.outcome.stranded or (answer.question.only_adds and answer.outcome.still_pending)
    if is_short and not any(answer.added.values()):
        return f"Adding nodes like {' or '.join(answer.added)} would not help."
    if is_short:
        return f"This is with {copies} added. More would not help."
    return f"The fewest to add: {copies}."


def _print_spare(spare: list[str]) -> None:
    if not spare:
        say("No node is spare.")
        return
    say(f"{counted(len(spare), 'node')} could be drained{' together' * (len(spare) > 1)}:")
    for name in spare[:SHOWN_NODES]:
        say(name, indent=2)
    say_rest(len(spare) - SHOWN_NODES)


def _print_losses(losses: list[Loss], label: str) -> None:
    rows = [
        [name, in_a_word(outcome)]
        + [f"{len(each):,}" for each in (nodes, outcome.placements, outcome.stranded, outcome.lost)]
        for name, nodes, outcome in losses[:SHOWN_LOSSES]
    ]
    print()
    header = [label.rpartition("/")[2].upper(), "RESULT", "NODES", "PLACED", "STRANDED", "LOST"]
    print_table(header, rows, right=range(2, 6), whole=[0])
    if rest := losses[SHOWN_LOSSES:]:
        results = Counter(in_a_word(each.outcome) for each in rest)
        say(f"and {len(rest):,} more: {', '.join(f'{count:,} {name}' for name, count in results.items())}")
    print()
    say(f"The rest of this answer is for the loss of {losses[0].name}.")


def in_a_word(outcome: Outcome) -> str:
    """A loss that fails the check must not read as one that fits."""
    if outcome.result is not Result.FITS:
        return outcome.result.value
    return "lost" if outcome.lost else "unchecked" if outcome.unchecked else "fits"


def _print_survivals(workloads: list[Survival]) -> None:
    short = sorted(
        (each for each in workloads if each.state != "whole"), key=lambda each: (bool(each.after), each)
    )
    if short:
        rows = [
            [each.workload, each.state, *(f"{pods:,}" for pods in (each.wanted, each.before, each.after))]
            for each in short[:SHOWN_WORKLOADS]
        ]
        print()
        print_table(["WORKLOAD", "STATE", "WANTED", "READY BEFORE", "AFTER"], rows, right=range(2, 5))
        say_rest(len(short) - SHOWN_WORKLOADS)


def _print_by_workload(heading: str, pods: list[tuple[Pod, list[str]]]) -> None:
    groups: dict[str, list[list[str]]] = {}
    bare = {title_of(pod) for pod, _ in pods if applied_as(pod)[0] == "Pod"}
    for pod, reasons in pods:
        groups.setdefault(title_of(pod), []).append(reasons)
    if not groups:
        return
    print()
    say(f"{heading}:", YELLOW)
    for title in sorted(groups, key=lambda title: (-len(groups[title]), title))[:SHOWN_WORKLOADS]:
        say(title if title in bare else f"{title}, {counted(len(groups[title]), 'pod')}", indent=2)
        reasons = list(dict.fromkeys(reason for each in groups[title] for reason in each))
        for reason in reasons[:SHOWN_REASONS]:
            say(reason, indent=4, hang=2)
        say_rest(len(reasons) - SHOWN_REASONS, indent=4)
    say_rest(len(groups) - SHOWN_WORKLOADS)


def _print_bars(before: Usage, after: Usage) -> None:
    rows = []
    for resource in in_usual_order(before.planes[Plane.ALLOCATABLE] | after.planes[Plane.ALLOCATABLE]):
        uses = [Use(*(usage.planes[each][resource] for each in PLANES.values())) for usage in (before, after)]
        if (
            resource in ("cpu", "memory", "pods")
            or is_extended(resource)
            or any(use.requested for use in uses)
        ):
            cells = [cell for use in uses for cell in (bar(use, _BAR_CELLS), show_amount(resource, use.free))]
            rows.append([resource, *cells])
    print()
    titles = f"BEFORE, {counted(before.nodes, 'node')}", f"AFTER, {counted(after.nodes, 'node')}"
    print_table(["SCHEDULABLE", titles[0].upper(), "FREE", titles[1].upper(), "FREE"], rows, right=(2, 4))
    print()
    say(LEGEND, DIM)
