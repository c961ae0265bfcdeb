"""Finds nodes that could all be drained together, by the search of `berth consolidate`."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from extender.analysis.simulate.change import Change, playing
from extender.analysis.simulate.check import Case, Check, Play
from extender.analysis.simulate.outcome import Outcome
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.scheduler import Scheduler
from extender.disruption.attempt import Attempt, Blocker, Targets
from extender.disruption.goals.empty_node import pods_to_move
from extender.disruption.proposals import Proposer
from extender.disruption.protection import advice_protection, removal_protections
from extender.disruption.selection import Selection
from extender.workloads.rollouts import pods_to_come

_EFFORT = 20_000
_CHECKS_KEPT = 16


def find_spare(base: Check) -> tuple[list[str], Check]:
    """Returns the nodes, and the check of the change with those drained too, as kubectl would drain them."""
    before, _ = base.judge()
    return _Search(base, before).run() if before.succeeds else ([], base)


class _Search:
    """It selects by the orders that have failed before, and starts again if another fails the selection."""

    def __init__(self, base: Check, before: Outcome) -> None:
        self._base, self._before, self._progress = base, before, base.scheduler.progress
        self._with_drained = lru_cache(_CHECKS_KEPT)(lambda more: base.but(drain=[*base.change.drain, *more]))
        self._suspects = [Case()]
        self._most_upsets = max(_upsets(play.outcome) for play in base.plays())

    def run(self) -> tuple[list[str], Check]:
        proposer = _proposer_for(self._base.scheduler, self._base.change, self._before.order)
        while True:
            selection = Selection(proposer, self._confirm, _EFFORT)
            selection.follow_proposals()
            selection.add_more()
            check = self._check(selection.best.nodes)
            if check.label or not (failure := check.find(self._fails)):
                return sorted(selection.best.nodes), check
            self._suspects.insert(0, failure.case)

    def _confirm(self, nodes: list[str], targets: Callable[[], Targets], effort: int) -> Attempt:
        check, start = self._check(nodes), self._progress.attempts
        if check.label:
            # The selection learns from the worst loss, so it needs them all.
            outcome, _ = check.judge()
            fails = not outcome.succeeds or _upsets(outcome) > _upsets(self._before)
            return self._attempt(nodes, outcome if fails else None, self._progress.attempts - start)
        # The effort is that of a whole check, so that the search ends alike whatever has been played.
        if failure := check.probe(self._fails, self._suspects):
            return self._attempt(nodes, failure.outcome, failure.outcome.attempts)
        return self._attempt(nodes, None, check.effort)

    def _attempt(self, nodes: list[str], failed: Outcome | None, effort: int) -> Attempt:
        attempt = Attempt(nodes, effort=effort)
        if failed:
            attempt.refusal = "the drain would fail"
            homeless = {each.pod.uid for each in failed.stranded if each.refusals}
            for pod in (*(each.pod for each in failed.stranded), *(pod for pod, _ in failed.blocked)):
                if old := self._base.scheduler.cluster.pods.get(pod.uid):
                    attempt.blockers.append(Blocker(old, "would not move", pod.uid in homeless))
        return attempt

    def _fails(self, play: Play) -> bool:
        return not play.outcome.succeeds or _upsets(play.outcome) > self._most_upsets

    def _check(self, nodes: list[str]) -> Check:
        self._progress.stage = f"checking {len(nodes):,} spare nodes"
        return self._with_drained(tuple(sorted(nodes))) if nodes else self._base


def _proposer_for(scheduler: Scheduler, change: Change, order: int) -> Proposer:
    cluster = scheduler.cluster
    candidates = cluster.nodes.keys() - removal_protections(cluster).keys() - {*change.drain, *change.lose}
    keeps, replacements = change.delete_emptydir_data, scheduler.replacements
    candidates = {
        name
        for name in candidates
        if not any(
            advice_protection(cluster, pod, replacements, delete_emptydir_data=keeps)
            for pod in pods_to_move(cluster, name)
        )
    }
    # The change plays the rollouts of its own workloads.
    coming = [pod for pod in pods_to_come(cluster) if title_of(pod) not in change.wanted]
    with playing(scheduler, change, order):
        movable = {name: pods_to_move(cluster, name) for name in sorted(candidates)}
        return Proposer(cluster, movable, lambda pod: replace(pod, node=None), coming)


def _upsets(outcome: Outcome) -> int:
    return len(outcome.victims) + len(outcome.returned)
