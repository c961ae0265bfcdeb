"""The plan of `berth make-room`, and what came of it."""

from extender.cli.output import GREEN, RED, YELLOW, Sentence, complain, print_table, say, say_rest
from extender.disruption.claimants import Subject
from extender.disruption.plan import Move, MovePlan, Unresolved
from extender.model.units import counted, show_amounts

SHOWN_NODES = 20
_NAMED_NODES = 3


def warn_of_limits(plan: MovePlan) -> None:
    if nodes := [step.node for step in plan.steps if not step.exact]:
        complain(
            f"note: the search was cut short on {counted(len(nodes), 'node')}, such as {nodes[0]}, "
            "so cheaper moves may exist"
        )


def summary_of(plan: MovePlan, subject: Subject | None = None) -> str:
    helped = {move.pod.node for move in plan.moves}
    stuck = {each.node for each in plan.unresolved}
    parts = [
        f"Moving {counted(len(plan.moves), 'pod')} makes room on {counted(len(helped), 'node')}."
    ] * bool(helped)
    if subject and plan.steps:
        nodes = sorted(step.node for step in plan.steps)
        where = ", ".join(nodes) if len(nodes) <= _NAMED_NODES else counted(len(nodes), "node")
        room = f"room for {counted(len(plan.goals), 'waiting pod')} on {where}."
        parts = [f"Moving {counted(len(plan.moves), 'pod')} makes {room}" if helped else f"There is {room}"]
    if stranded := sum(move.to is None for move in plan.moves):
        parts.append(f"{counted(stranded, 'pod')} would be left Pending.")
    if down := len({move.pod.workload for move in plan.moves if move.downtime}):
        parts.append(f"{counted(down, 'workload')} would be down for a while.")
    if stuck and subject:
        parts.append("The others can't be helped." if plan.steps else "No safe moves were found.")
    elif stuck:
        parts.append(f"{counted(len(stuck), 'node')} can't be helped.")
    return " ".join(parts) or "No pod needs to move."


def method_of(move: Move) -> str:
    return "starts first" if move.surges else "downtime" if move.downtime else "stops first"


def print_plan(plan: MovePlan, *, can_apply: bool, subject: Subject | None = None) -> None:
    _print_details(plan.moves, plan.unresolved, subject)
    advice = " Add --apply to do it." * bool(can_apply and plan.moves)
    say(summary_of(plan, subject) + advice, RED if plan.unresolved else GREEN)


def print_outcome(moves: list[Move], unresolved: list[Unresolved], subject: Subject | None = None) -> None:
    _print_details(moves, unresolved, subject)
    say(*outcome_of(moves, unresolved, subject))


def outcome_of(moves: list[Move], unresolved: list[Unresolved], subject: Subject | None) -> Sentence:
    left = counted(len({each.node for each in unresolved}), "node")
    ending = f"Room is still lacking on {left}." if unresolved else "No node lacks room."
    if subject:
        ending = "Room is still lacking." if unresolved else "No room is lacking."
    return f"Moved {counted(len(moves), 'pod')}. {ending}", RED if unresolved else GREEN


def _print_details(moves: list[Move], unresolved: list[Unresolved], subject: Subject | None) -> None:
    def title(key: str) -> str:
        return str(subject) if subject else f"DaemonSet {key}"

    for heading in sorted({title(move.goal.subject) for move in moves}):
        say(f"Moves for {heading}", YELLOW)
        rows = [
            (
                move.pod.node or "",
                move.pod.key,
                show_amounts(move.pod.footprint.requests) or "nothing",
                move.to or "nowhere",
                method_of(move),
            )
            for move in moves
            if title(move.goal.subject) == heading
        ]
        print_table(("FROM", "POD", "REQUESTS", "TO", "HOW"), rows, whole=(0, 3))
        print()
    for key in sorted({each.subject for each in unresolved}):
        nodes = [each for each in unresolved if each.subject == key]
        say(f"No room for {title(key)}" + f" ({len(nodes):,})" * (not subject), YELLOW)
        for each in nodes[:SHOWN_NODES]:
            say(f"{each.node}: {each.reason}" if each.node else each.reason, indent=2, hang=4)
            say(f"To fix it, {each.remedy}.", indent=4, hang=2)
        say_rest(len(nodes) - SHOWN_NODES)
        print()
