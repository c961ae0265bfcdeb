"""Loses each node, or each value of a label, in turn."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

from extender.analysis.simulate.change import Change
from extender.analysis.simulate.outcome import LossKind, Outcome, has_run_out_of
from extender.analysis.simulate.plays import Fork, Plays, worst_way
from extender.analysis.simulate.scheduler import Scheduler
from extender.analysis.simulate.survival import Census
from extender.model.units import counted
from extender.state.cluster import Cluster

EACH_NODE = "node"
# Pods that fit nowhere seldom gain by a loss, so they compete in each one only while that is cheap.
_MOST_RETRIES = 20_000
FEW_LOSSES = 10  # To measure this many costs less than to play the worst again.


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
    scheduler: Scheduler, label: str, until: Stop | None = None, scaled: Mapping[str, int] | None = None
) -> tuple[Outcome, list[Loss]]:
    """With `until`, it tries the fewest orders and ends at the first such loss, so it shows only failures."""
    with closing(Fork(lambda: scheduler)) as fork:
        unchanged = Plays(fork, Change(scaled=scaled or {}), measure=False)
        with closing(Losses(unchanged, 0, label, fewest_orders=bool(until))) as losses:
            return losses.judge(until)


class Losses:
    """The losses after one order of a change. A play leaves a fork open with that change, until `close`."""

    def __init__(self, before: Plays, order: int, label: str, *, fewest_orders: bool = False) -> None:
        self._before, self._order = before, order
        self._stack, self._fork = ExitStack(), Fork(self._enter)
        self._scheduler: Scheduler | None = None
        self._plays: dict[tuple[str, LossKind], Plays] = {}
        self._notes: list[str] = []
        try:
            self._survey(label, fewest_orders=fewest_orders)
        except BaseException:
            self.close()
            raise

    def _survey(self, label: str, *, fewest_orders: bool) -> None:
        scheduler = self._enter()
        cluster, change, outcome = scheduler.cluster, self._before.change, self._before.outcome(self._order)
        self._progress = scheduler.progress
        self.domains = domains_of(cluster, label, change.lose)
        self._numbers = {name: number for number, name in enumerate(self.domains, 1)}
        self._cases = sys.maxsize if fewest_orders else len(self.domains)
        if unlabelled := len(cluster.nodes.keys() - set(change.lose)) - sum(map(len, self.domains.values())):
            self._notes.append(
                f"No loss includes the {counted(unlabelled, 'node')} without the label {label}."
            )
        self._waiting = [each.pod for each in outcome.still_pending if not each.only_node]
        if len(self._waiting) * len(self.domains) > _MOST_RETRIES:
            self._waiting = []
            self._notes.append("Pods that are Pending already and fit nowhere were left out of each loss.")
        self._excused = {pod.uid for pod in self._waiting}
        wanted = change.wanted | {each.workload: each.wanted for each in outcome.workloads}
        self._census = Census(cluster, wanted, [each.pod for each in outcome.casualties])

    def close(self) -> None:
        self._scheduler = None
        self._fork.close()
        self._stack.close()

    def plays(self, name: str, kind: LossKind) -> Plays:
        self._progress.stage = f"loss {self._numbers[name]:,} of {len(self.domains):,}"
        if (name, kind) not in self._plays:
            self._plays[name, kind] = self._new_plays(name, kind, measure=len(self.domains) <= FEW_LOSSES)
        return self._plays[name, kind]

    def judge(self, until: Stop | None = None) -> tuple[Outcome, list[Loss]]:
        """Returns the change's outcome with the worst loss, and all of the losses, the worst first."""
        before, losses = self._before.worst(), []
        before.notes += self._notes
        for name, nodes in self.domains.items():
            outcome = worst_way([self.plays(name, kind) for kind in LossKind])
            losses.append(Loss(name, nodes, outcome))
            if until and until(losses[-1]):
                break
            before.may_need_more_copies = before.may_need_more_copies or self.has_run_out(outcome)
        losses.sort(key=lambda each: (each.outcome.severity, len(each.outcome.placements)), reverse=True)
        outcome = before
        if losses:
            name, _, worst = losses[0]
            # Trials are repeatable, so only the worst one need be measured.
            if worst.after is None and worst.loss_kind:
                worst.after = self._new_plays(name, worst.loss_kind, measure=True).outcome(worst.order).after
            outcome = before.then(worst)
        others = (item for each in losses for item in each.outcome.unchecked)
        outcome.unchecked = list(dict.fromkeys((*outcome.unchecked, *others)))
        return outcome, losses

    def has_run_out(self, loss: Outcome) -> bool:
        """Whether more of the change's copies might help with a loss."""
        before = self._before.outcome(self._order)
        return bool(before.copies and loss.stranded) and has_run_out_of(
            before.copies, before.placements + loss.placements, loss.stranded
        )

    def _new_plays(self, name: str, kind: LossKind, *, measure: bool) -> Plays:
        loss = Change(
            lose=self.domains[name],
            pending=self._waiting,
            excused=self._excused,
            loss_kind=kind,
            census=self._census,
            earlier=self._earlier,
        )
        return Plays(self._fork, loss, cases=self._cases, measure=measure)

    def _enter(self) -> Scheduler:
        if self._scheduler is None:
            trial = self._stack.enter_context(self._before.playing(self._order))
            self._scheduler, self._earlier = trial.scheduler, trial.as_earlier()
        return self._scheduler
