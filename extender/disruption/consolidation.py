"""Plans the emptying of as many nodes as can go, and says why each of the others stays."""

from collections.abc import Callable, Sequence, Set
from contextlib import ExitStack
from typing import NamedTuple

from extender.disruption.attempt import Attempt, Targets, Way
from extender.disruption.drain import find_way
from extender.disruption.emptying import Emptier
from extender.disruption.goals.empty_node import pods_to_move
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.proposals import Limits, Proposal, Proposer
from extender.disruption.protection import removal_protections
from extender.disruption.selection import Selection
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.workloads.rollouts import pods_to_come

ALREADY_EMPTY = "it is cordoned and empty already, and only waits to be deleted"

_EFFORT, _EFFORT_WITH_LOSSES, _EFFORT_AFTER_A_REFUSAL = 4000, 8000, 6000
_WAYS_MADE = 4


class Consolidation(NamedTuple):
    plan: MovePlan
    kept: dict[str, str]  # why each other node stays
    lower_bound: int  # No plan keeps fewer nodes. Those that only wait to be deleted don't count.


class Request(NamedTuple):
    selected: Set[str] | None = None  # Only these nodes may go.
    limits: Limits = Limits()
    coming: Sequence[Pod] = ()  # Room is kept for these pods.
    # This sees the cluster as the moves leave it, and says why that is not good enough.
    judge: Callable[[Attempt], str | None] = lambda attempt: None


def plan_consolidation(cluster: Cluster, request: Request, options: MoveOptions) -> Consolidation:
    kept = removal_protections(cluster)
    for name, node in cluster.nodes.items():
        if node.unschedulable and node.cordon_expiry is None and not pods_to_move(cluster, name):
            kept[name] = ALREADY_EMPTY
        elif request.selected is not None and name not in request.selected:
            kept[name] = "it is not selected"
    with cluster.fork():
        coming = [*request.coming, *pods_to_come(cluster)]
        search = _Search(Emptier(cluster, options, coming=coming), request, kept)
        best = search.run()
    in_use = len(cluster.nodes) - sum(reason == ALREADY_EMPTY for reason in kept.values())
    bound = in_use - max(search.proposer.most_removable(), len(best.nodes))
    return Consolidation(MovePlan.of(best.moves, best.nodes), dict(sorted(kept.items())), bound)


class _Search:
    def __init__(self, emptier: Emptier, request: Request, kept: dict[str, str]) -> None:
        self._emptier, self._request, self._kept = emptier, request, kept
        cluster, movable = emptier.cluster, {}
        for name in sorted(cluster.nodes.keys() - kept.keys()):
            pods = pods_to_move(cluster, name)
            if protected := [(pod.key, cause) for pod in pods if (cause := emptier.protection(pod))]:
                others = f" (and {len(protected) - 1} more can't move)" * (len(protected) > 1)
                kept[name] = " ".join(min(protected)) + others
            else:
                movable[name] = pods
        # A waiting pod that a rollout will replace is in both lists.
        arriving = list({pod.uid: pod for pod in (*emptier.ahead, *emptier.behind)}.values())
        self.proposer = Proposer(cluster, movable, emptier.replacement, arriving, request.limits)
        self.proposer.keep_share_for(emptier.unplaced)
        effort = _EFFORT_WITH_LOSSES if request.limits.domains else _EFFORT
        self._selection = Selection(self.proposer, self._confirm, effort)

    def run(self) -> Attempt:
        selection = self._selection
        selection.follow_proposals()
        selection.swap()
        if selection.was_refused:
            # One node may be the cause, and all that came after it were given back with it.
            selection.effort_left = _EFFORT_AFTER_A_REFUSAL + len(self._emptier.cluster.pods)
        selection.add_more()
        more, reasons = self._look_further()
        while len(more.nodes) > len(selection.best.nodes):
            gained = selection.shrink(more, len(selection.best.nodes))
            more, reasons = self._look_further(may_add=gained)
        for name in selection.others():
            self._kept[name] = reasons.get(name) or selection.reasons.get(name) or "its pods would move twice"
        return selection.best

    def _confirm(self, nodes: list[str], targets: Callable[[], Targets], effort: int) -> Attempt:
        way = Way(make_way=_WAYS_MADE)
        return find_way(self._emptier, nodes, targets, way, self._judge, effort // 2)

    def _judge(self, attempt: Attempt) -> str | None:
        most = self._request.limits.max_moves
        if most is not None and len(attempt.moves) > most:
            return f"emptying it too would take more than --max-moves {most}"
        return self.proposer.lost_headroom(attempt) or self._request.judge(attempt)

    def _look_further(self, *, may_add: bool = True) -> tuple[Proposal, dict[str, str]]:
        """Does what a second plan would do after this one. Also returns why each node could not be added."""
        emptier, selection = self._emptier, self._selection
        best, tally = selection.best, self.proposer.tally(selection.best.nodes)
        reasons = {name: tally.shortage(name) or "" for name in selection.others()}
        # A steered pod that would move again can be sent to its last node at once.
        nodes, targets = list(best.nodes), best.targets
        moved = {move.pod.uid for move in best.moves if not move.steered}
        if all(reasons.values()):
            return Proposal(nodes, targets), reasons
        with emptier.after(best), ExitStack() as kept:
            for name in [name for name, reason in reasons.items() if not reason]:
                if shortage := tally.shortage(name):
                    reasons[name] = shortage
                    continue
                with ExitStack() as trial:
                    ways = _WAYS_MADE * (selection.effort_left > 0)
                    attempt = trial.enter_context(emptier.playing_more(name, nodes, moved, ways))
                    selection.effort_left -= attempt.effort
                    if not attempt.succeeds:
                        reasons[name] = attempt.reason
                    if not (attempt.succeeds and may_add):
                        continue
                    kept.enter_context(trial.pop_all())
                nodes.append(name)
                targets |= attempt.targets
                moved |= {move.pod.uid for move in attempt.moves if not move.steered}
                tally.take(name)
        return Proposal(nodes, targets), reasons
