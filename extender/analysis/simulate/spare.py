"""Finds nodes that could all be drained together, by the search of `berth consolidate`."""

from collections.abc import Callable

from msgspec.structs import replace

from extender.analysis.simulate.change import Change, playing
from extender.analysis.simulate.outcome import Outcome
from extender.analysis.simulate.scheduler import Scheduler
from extender.disruption.attempt import Attempt, Blocker, Targets
from extender.disruption.goals.empty_node import pods_to_move
from extender.disruption.proposals import Proposer
from extender.disruption.protection import advice_protection, removal_protections
from extender.disruption.selection import Selection

_EFFORT = 20_000


def find_spare(scheduler: Scheduler, change: Change, judge: Callable[[list[str]], Outcome]) -> list[str]:
    """`judge` plays the change with some more nodes drained, as kubectl would and in every order."""
    cluster, progress, before = scheduler.cluster, scheduler.progress, judge([])
    if not before.succeeds:
        return []

    def confirm(nodes: list[str], targets: Callable[[], Targets], effort: int) -> Attempt:
        progress.stage, tried = f"checking {len(nodes):,} spare nodes", progress.attempts
        outcome = judge(nodes)
        attempt = Attempt(nodes, effort=progress.attempts - tried)
        if not outcome.succeeds or _upsets(outcome) > _upsets(before):
            attempt.refusal = "the drain would fail"
            homeless = {each.pod.uid for each in outcome.stranded if each.refusals}
            for pod in (*(each.pod for each in outcome.stranded), *(pod for pod, _ in outcome.blocked)):
                if old := cluster.pods.get(pod.uid):
                    attempt.blockers.append(Blocker(old, "would not move", pod.uid in homeless))
        return attempt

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
    with playing(scheduler, change, before.order):
        movable = {name: pods_to_move(cluster, name) for name in sorted(candidates)}
        proposer = Proposer(cluster, movable, lambda pod: replace(pod, node=None))
    selection = Selection(proposer, confirm, _EFFORT)
    selection.follow_proposals()
    selection.add_more()
    return sorted(selection.best.nodes)


def _upsets(outcome: Outcome) -> int:
    return len(outcome.victims) + len(outcome.returned)
