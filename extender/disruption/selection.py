"""Chooses the nodes to empty: arithmetic proposes a set, and the caller's `confirm` plays it."""

from collections.abc import Callable
from functools import partial

from extender.disruption.attempt import Attempt, Targets
from extender.disruption.proposals import Proposal, Proposer
from extender.model.pod import Pod

# It gets the nodes, a way to ask where their pods could go, and how many placements it may spend.
Confirm = Callable[[list[str], Callable[[], Targets], int], Attempt]

_MOST_PROPOSALS, _AMPLE_TRIES = 4, 40
_FEW_MOVES = 2000
_FEWER_MOVES, _EFFORT_TO_APPROACH = 0.9, 3000
_NODES_TO_SWAP, _MOST_SWAPS, _EFFORT_OF_A_SWAP = 3, 12, 300


class Selection:
    def __init__(self, proposer: Proposer, confirm: Confirm, effort: int) -> None:
        """Once a set works, better ones are sought until `effort` placements have been tried in all."""
        self._proposer, self._confirm = proposer, confirm
        self.effort_left = effort
        self.best = Attempt([])
        self.was_refused = False  # Some set was refused as a whole, with no pod to blame.
        self.reasons: dict[str, str] = {}  # why a node was given back

    def follow_proposals(self) -> None:
        banned: set[str] = set()
        for _ in range(_MOST_PROPOSALS):
            proposal = self._proposer.propose(banned)
            if self._proposer.value(proposal.nodes) <= self._proposer.value(self.best.nodes):
                return
            self.shrink(proposal)
            if not banned and self.best.nodes != proposal.nodes and len(proposal.targets) < _FEW_MOVES:
                for looser in self._proposer.looser_proposals():
                    if looser.nodes != proposal.nodes:
                        self.shrink(looser)
                self._approach(proposal.nodes)
            banned |= set(proposal.nodes) & self.reasons.keys() - set(self.best.nodes)
            if not banned or self.effort_left < len(proposal.targets):
                return

    def shrink(self, proposal: Proposal, kept: int = 0) -> bool:
        """Gives nodes back until the rest work, but none of the first `kept`. True if that is a new best."""
        nodes, value, failures = proposal.nodes, self._proposer.value, 0
        while value(nodes) > value(self.best.nodes):
            if (attempt := self._try(nodes, lambda: proposal.targets)).succeeds:
                return True
            # Once effort runs short, each failure gives back more than the last, so that there are few.
            failures += self.effort_left < _AMPLE_TRIES * attempt.effort
            fewest = (1 + len(nodes) // 100) << max(failures - 1 - 2 * (self.effort_left > 0), 0)
            given_back = self._to_give_back(attempt, nodes[kept:], fewest)
            nodes = [name for name in nodes if name not in given_back]
        return False

    def add_more(self) -> None:
        """Tries as many more nodes as the sums allow, and halves each group that fails."""
        untried, most = self.others(), len(self.others())
        while self.effort_left > 0 and (group := self._proposer.allowed(untried, self.best.nodes)[:most]):
            nodes = [*self.best.nodes, *group]
            attempt = self._try(nodes, partial(self._proposer.targets_for, nodes))
            if not attempt.succeeds and len(group) > 1:
                most = len(group) // 2
                continue
            if not attempt.succeeds:
                self.reasons[group[0]] = attempt.reason
            untried = [name for name in untried if name not in group]
            most = 2 * len(group) if attempt.succeeds else 1

    def swap(self) -> None:
        """Trades a node for one that is worth more, or that takes fewer moves."""
        proposer, tries = self._proposer, 0
        for name in self.others():
            # The node that is the least worth removing comes first.
            for other in sorted(self.best.nodes, key=lambda each: proposer.merit([each]))[:_NODES_TO_SWAP]:
                nodes = [each for each in self.best.nodes if each != other]
                cost = len(self.best.moves) * _NODES_TO_SWAP
                if tries >= _MOST_SWAPS or cost > min(self.effort_left, _EFFORT_OF_A_SWAP):
                    return
                if proposer.merit([name]) > proposer.merit([other]) and not proposer.tally(nodes).shortage(
                    name
                ):
                    tries += 1
                    if self._try([*nodes, name], partial(proposer.targets_for, [*nodes, name])) is self.best:
                        self.reasons[other] = f"emptying {name} in its place is better"
                        break

    def others(self) -> list[str]:
        """The nodes that could yet be added."""
        taken = set(self.best.nodes)
        return [name for name in self._proposer.candidates() if name not in taken]

    def _approach(self, tightest: list[str]) -> None:
        """A looser set may take far more moves than the tightest, which failed. Tries some sets between."""
        proposer, value = self._proposer, self._proposer.value
        for nodes in proposer.sets_between(tightest, self.best.nodes):
            if self.effort_left < -_EFFORT_TO_APPROACH:
                return
            is_worth_it = -proposer.merit(nodes)[1] < _FEWER_MOVES * len(self.best.moves)
            if is_worth_it and value(nodes) >= value(self.best.nodes):
                self._try(nodes, partial(proposer.targets_for, nodes))

    def _try(self, nodes: list[str], targets: Callable[[], Targets]) -> Attempt:
        attempt = self._confirm(nodes, targets, max(self.effort_left, 0))
        self.effort_left -= attempt.effort
        self.was_refused |= bool(attempt.refusal)
        if attempt.succeeds and self._merit(attempt) > self._merit(self.best):
            self.best = attempt
        return attempt

    def _merit(self, attempt: Attempt) -> tuple[tuple[float, int], int]:
        return self._proposer.value(attempt.nodes), -len(attempt.moves)

    def _to_give_back(self, attempt: Attempt, nodes: list[str], fewest: int) -> set[str]:
        """Room that one node gives back serves the pods of several, but a pod that no node suits stays."""
        stuck: dict[str, list[Pod]] = {}
        chosen, allowed = set(), set(nodes)
        for blocker in reversed(attempt.blockers):
            if (name := blocker.pod.node or "") in allowed:
                self.reasons[name] = blocker.reason
                stuck.setdefault(name, []).append(blocker.pod)
                if not blocker.lacks_room:
                    chosen.add(name)
        homeless = [each.pod for each in attempt.blockers if each.lacks_room]
        wanted = max(fewest, len(chosen) + int(self._proposer.share_of(homeless, nodes[-1])))
        worst = sorted(stuck, key=lambda name: -self._proposer.share_of(stuck[name], name))
        for name in (*worst, *reversed(nodes)):
            if len(chosen) < wanted:
                chosen.add(name)
                self.reasons.setdefault(name, attempt.reason)
        return chosen
