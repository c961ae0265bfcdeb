"""Loses each node, or each value of a label, in turn."""

import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from extender.analysis.simulate.change import Change, playing, try_orders
from extender.analysis.simulate.outcome import Outcome, has_run_out_of
from extender.analysis.simulate.scheduler import Scheduler
from extender.analysis.simulate.survival import Census
from extender.model.units import counted
from extender.state.cluster import Cluster

EACH_NODE = "node"
# Pods that fit nowhere seldom gain by a loss, so they compete in each one only while that is cheap.
_MOST_RETRIES = 20_000
_FEW_LOSSES = 10  # To measure this many costs less than to play the worst again.


class Loss(NamedTuple):
    name: str  # This is the node's name, or the label's value.
    nodes: list[str]
    outcome: Outcome


Stop = Callable[[Loss], bool]


def domains_of(cluster: Cluster, label: str, gone: Collection[str] = ()) -> dict[str, list[str]]:
    domains: dict[str, list[str]] = {}
    for name in sorted(cluster.nodes.keys() - set(gone)):
        value = name if label == EACH_NODE else cluster.nodes[name].labels.get(label)
        if value is not None:
            domains.setdefault(value, []).append(name)
    return domains


def lose_each(
    scheduler: Scheduler, change: Change, label: str, *, until: Stop | None = None, stop_early: bool = False
) -> tuple[Outcome, list[Loss]]:
    """Each loss comes after the change. Returns the outcome with the worst one, and all, the worst first.

    With `until`, it tries the fewest orders and ends at the first such loss, so it can show only a failure.
    With `stop_early`, it ends at the first loss that fails.
    """
    ways = change.each_way(scheduler.cluster)
    answers = [_lose_each_after(scheduler, each, label, until, stop_early) for each in ways]
    return max(answers, key=lambda each: each[0].severity)


def _lose_each_after(
    scheduler: Scheduler, change: Change, label: str, until: Stop | None, stop_early: bool
) -> tuple[Outcome, list[Loss]]:
    before = try_orders(scheduler, change, measure=False)
    with playing(scheduler, change, before.order) as (trial, _):
        domains = domains_of(trial.cluster, label, change.lose)
        if unlabelled := len(trial.cluster.nodes.keys() - set(change.lose)) - sum(map(len, domains.values())):
            before.notes.append(
                f"No loss includes the {counted(unlabelled, 'node')} without the label {label}."
            )
        waiting = [each.pod for each in before.still_pending if not each.only_node]
        if len(waiting) * len(domains) > _MOST_RETRIES:
            waiting = []
            before.notes.append("Pods that are Pending already and fit nowhere were left out of each loss.")
        excused = {pod.uid for pod in waiting}
        census = Census(
            trial.cluster, change.wanted | {each.workload: each.wanted for each in before.workloads}
        )

        def lose(nodes: list[str], *, measure: bool) -> Outcome:
            loss = Change(lose=nodes, pending=waiting, excused=excused, census=census)
            cases = sys.maxsize if until else len(domains)
            return try_orders(trial.scheduler, loss, cases=cases, measure=measure, stop_early=stop_early)

        losses, measures_all = [], len(domains) <= _FEW_LOSSES
        for number, (name, nodes) in enumerate(domains.items(), 1):
            scheduler.progress.stage = f"loss {number:,} of {len(domains):,}"
            outcome = lose(nodes, measure=measures_all)
            losses.append(Loss(name, nodes, outcome))
            if (until and until(losses[-1])) or (stop_early and not outcome.succeeds):
                break
            if before.copies and outcome.stranded and not before.may_need_more_copies:
                placements = before.placements + outcome.placements
                before.may_need_more_copies = has_run_out_of(before.copies, placements, outcome.stranded)
        losses.sort(key=lambda each: (each.outcome.severity, len(each.outcome.placements)), reverse=True)
        outcome = before
        if losses:
            # Trials are repeatable, so only the worst one need be measured.
            outcome = before.then(losses[0].outcome if measures_all else lose(losses[0].nodes, measure=True))
        others = (item for each in losses for item in each.outcome.unchecked)
        outcome.unchecked = list(dict.fromkeys((*outcome.unchecked, *others)))
        return outcome, losses
