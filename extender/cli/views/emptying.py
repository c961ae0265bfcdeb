"""The plans of `berth drain` and `berth consolidate`, and what came of them."""

from collections.abc import Sequence

from extender.analysis.preferences import GivenUp
from extender.analysis.savings import Savings
from extender.cli.output import GREEN, RED, YELLOW, Sentence, print_table, say, say_rest
from extender.cli.views.room import method_of
from extender.disruption.consolidation import ALREADY_EMPTY
from extender.disruption.plan import MovePlan
from extender.model.node import Node
from extender.model.units import counted, show_amounts
from extender.state.cluster import Cluster

SHOWN_ROWS = 50


def print_drain(plan: MovePlan, given_up: Sequence[GivenUp], *, applied: bool, can_apply: bool) -> None:
    _print_moves(plan, given_up)
    say(*drain_verdict(plan, applied=applied, can_apply=can_apply))


def drain_verdict(plan: MovePlan, *, applied: bool, can_apply: bool = False) -> Sentence:
    moves, nodes = counted(len(plan.moves), "pod"), counted(len(plan.emptied), "node")
    if plan.unresolved:
        return f"The drain can't finish. {f'Moved {moves}.' if plan.moves else 'Nothing was changed.'}", RED
    if applied:
        return f"Moved {moves}. Left {nodes} empty and cordoned.", GREEN
    return f"Moving {moves} empties {nodes}.{_cost_of(plan)}{' Add --apply to do it.' * can_apply}", GREEN


def print_consolidation(cluster: Cluster, savings: Savings, *, applied: bool, can_apply: bool) -> None:
    plan, kept, _ = savings.found
    removed = [cluster.nodes[name] for name in plan.emptied if name in cluster.nodes]

    def facts(node: Node) -> list[str]:
        price = savings.price_of(node)
        prices = ["-" if price is None else f"{price:,.2f}"] if savings.question.types else []
        return [node.name, node.pool or "-", node.zone or "-", node.instance_type or "-", *prices]

    header = ["NODE", "POOL", "ZONE", "TYPE", *["MONTHLY"] * bool(savings.question.types)]
    _print_rows("Nodes to remove", header, list(map(facts, removed)))
    _print_moves(plan, savings.given_up)
    rows = [[*facts(cluster.nodes[name]), reason] for name, reason in kept.items()]
    _print_rows("Nodes that stay", [*header, "WHY"], rows)
    rows = [
        [pool or "-", kind, f"{count:,}", f"{price:,.2f}"] for pool, kind, count, price in savings.cheapest
    ]
    _print_rows("The cheapest type for each pool", ("POOL", "TYPE", "NODES", "MONTHLY"), rows)
    say(*consolidation_verdict(cluster, savings, applied=applied, can_apply=can_apply))


def consolidation_verdict(
    cluster: Cluster, savings: Savings, *, applied: bool, can_apply: bool = False
) -> Sentence:
    plan, kept, lower_bound = savings.found
    removed = [cluster.nodes[name] for name in plan.emptied if name in cluster.nodes]
    staying = sum(reason != ALREADY_EMPTY for reason in kept.values())
    moves, nodes = counted(len(plan.moves), "pod"), counted(len(plan.emptied), "node")
    saving = "" if (monthly := savings.monthly(removed)) is None else f", which saves {monthly:,.2f} a month"
    bound = f"That keeps {counted(staying, 'node')}, and no plan can keep fewer than {lower_bound:,}."
    if plan.unresolved:
        return f"The plan could not be finished. Moved {moves}, and left {nodes} empty and cordoned.", RED
    if not plan.emptied:
        return f"No node can go. {bound}", GREEN
    if applied:
        return f"Moved {moves}. Left {nodes} empty and cordoned, to be deleted{saving}. {bound}", GREEN
    advice = " Add --apply to do it." * can_apply
    return f"Moving {moves} empties {nodes}{saving}. {bound}{_cost_of(plan)}{advice}", GREEN


def _cost_of(plan: MovePlan) -> str:
    stranded = sum(move.to is None for move in plan.moves)
    down = len({move.pod.workload for move in plan.moves if move.downtime})
    return f" {counted(stranded, 'pod')} would be left Pending." * bool(stranded) + (
        f" {counted(down, 'workload')} would be down for a while." * bool(down)
    )


def _print_moves(plan: MovePlan, given_up: Sequence[GivenUp]) -> None:
    rows = [
        (
            move.pod.node or "",
            move.pod.key,
            show_amounts(move.pod.footprint.requests) or "nothing",
            move.to or "nowhere",
            method_of(move),
        )
        for move in plan.moves[:SHOWN_ROWS]
    ]
    _print_rows("Moves, in order", ("FROM", "POD", "REQUESTS", "TO", "HOW"), rows, len(plan.moves))
    preferences = [(each.pod.key, each.preference) for each in given_up]
    _print_rows("Preferences given up", ("POD", "PREFERS"), preferences)
    if plan.unresolved:
        say(f"In the way ({len(plan.unresolved):,})", YELLOW)
        for each in plan.unresolved[:SHOWN_ROWS]:
            say(f"{each.node}: {each.reason}", indent=2, hang=4)
            say(f"To fix it, {each.remedy}.", indent=4, hang=2)
        say_rest(len(plan.unresolved) - SHOWN_ROWS)
        print()


def _print_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> None:
    if total := total or len(rows):
        say(f"{title} ({total:,})", YELLOW)
        print_table(header, rows[:SHOWN_ROWS])
        say_rest(total - SHOWN_ROWS, indent=0)
        print()
