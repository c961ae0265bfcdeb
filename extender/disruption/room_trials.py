"""Plays the making of room on chosen nodes as the executor would. Only this accepts a choice of nodes."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, permutations
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from extender.disruption.attachments import attached_elsewhere
from extender.disruption.claimants import starts_as_one
from extender.disruption.destinations import equivalence_class
from extender.disruption.goals.make_room import rollouts_in_the_way, tolerant, waiting_goals
from extender.disruption.goals.start_pod import StartPod, is_waiting
from extender.disruption.plan import Move, MoveOptions, Step, Stuck
from extender.disruption.planner import Planner
from extender.disruption.search import Search
from extender.disruption.surge import is_steered, node_for
from extender.model.constraints import Constraints
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, expiry_on
from extender.queueing.admission import admit
from extender.scheduling.placement import Chooser, bind, find_node
from extender.scheduling.scoring import choose_node
from extender.state.cluster import Cluster
from extender_core.offer import Offer

Assignment = dict[str, list[Pod]]  # the waiting pods that are to start on each node

_TIES = 6  # A scheduler picks any of the best nodes, so a plan is played with this many of its choices.


class Failure(NamedTuple):
    node: str
    stuck: Stuck
    after_the_moves: bool = False  # The room was made, and the pods might still not start.


class _Need(NamedTuple):
    goals: list[StartPod]  # on one node
    least: int  # They take this many moves even if no other node is freed.


class RoomTrials:
    """Make it in a fork, since it places the other waiting pods that fit."""

    def __init__(self, cluster: Cluster, waiting: Sequence[Pod], options: MoveOptions, effort: int) -> None:
        """`effort` is about how many placements may be tried."""
        self._cluster, self.may_strand = cluster, False
        self._passed_over = False
        shared: dict[int, Constraints] = {}
        self.pods = [
            replace(pod, constraints=shared.setdefault(id(pod.constraints), tolerant(pod.constraints)))
            for pod in waiting
        ]
        own = {pod.uid for pod in waiting}
        others = [pod for pod in cluster.pods.values() if is_waiting(pod) and pod.uid not in own]
        # The executor closes these nodes before a replacement could take the room that a DaemonSet lacks.
        self._starved = {goal.node for goal in waiting_goals(cluster, None) if goal.pod.unschedulable}
        self._planner = Planner(cluster, options)
        self._planner.place_waiting_pods(cluster.nodes.keys(), staying=own | self._held_back(others))
        starting = {pod.uid: "is about to start" for pod in others if cluster.pods[pod.uid].node}
        self._state = state = self._planner.state
        self.options = state.options = options._replace(spared={**options.spared, **starting})
        self._tolerating = dict(state.tolerating)
        state.destinations.steers, state.destinations.effort = True, effort

    @property
    def is_spent(self) -> bool:
        return self._state.destinations.effort <= 0

    def spend(self, effort: float) -> None:
        self._state.destinations.effort -= effort

    def renew(self, effort: int) -> None:
        self._state.destinations.effort = effort

    def alone(self, node: str, pods: list[Pod], together: Sequence[Pod]) -> list[Step] | Failure:
        """The moves that this node would take if it were the only one."""
        with self._cluster.fork():
            self._close(self._starved - {node}, together)
            return self._steps({node: pods}, together)

    def play(self, chosen: Assignment, together: Sequence[Pod]) -> list[Step] | Failure:
        """Gives each node in turn its cheapest moves, whatever that leaves for the later ones."""
        with self._cluster.fork():
            self._close({*chosen, *self._starved}, together)
            if isinstance(steps := self._steps(chosen, together), Failure):
                return steps
            return self._failure(steps, together) or steps

    def backtrack(
        self, chosen: Assignment, least: Mapping[str, int], together: Sequence[Pod], most_moves: int
    ) -> tuple[list[Step] | None, bool]:
        """The fewest moves that free all the nodes, and whether that is sure. `least` has each node's own."""
        cluster, best = self._cluster, None
        needs = [_Need(_goals(node, pods, together), least[node]) for node, pods in chosen.items()]
        pods = (pod for node in chosen for pod in cluster.placed.on(node) if not pod.daemon_set)
        # Where the scheduler chooses, the order of the nodes decides where the pods go.
        orders = [tuple(needs)] if all(is_steered(cluster, pod) for pod in pods) else permutations(needs)
        self._passed_over = False
        with cluster.fork():
            self._close({*chosen, *self._starved}, together)
            for order in orders:
                while most_moves >= sum(least.values()):
                    plans = self._plans([], order, most_moves)
                    if not (
                        steps := next((each for each in plans if not self._failure(each, together)), None)
                    ):
                        break
                    best, most_moves = steps, moves_in(steps) - 1
        return best, not (self._passed_over or self.is_spent)

    def _plans(self, done: list[Step], needs: Sequence[_Need], most_moves: int) -> Iterator[list[Step]]:
        """Every way to go on from these steps. No fork is open while it yields."""
        if not needs:
            yield done
            return
        need, later = needs[0], needs[1:]
        with self._after(done):
            search = Search(self._state, need.goals)
            covers = search.covers(most_moves - moves_in(done) - sum(each.least for each in later))
        for cover in covers:
            if self.is_spent:
                return
            with self._after(done):
                if (first := search.step_with(cover)) is None:
                    continue
                first = self._as_executed(first)
            yield from self._plans([*done, first], later, most_moves)
            # Other destinations can help only if the rest would succeed if these pods took no room.
            gone = first._replace(moves=tuple(each._replace(to=None) for each in first.moves))
            if first.moves and (at_best := next(self._plans([*done, gone], later, most_moves), None)):
                # Of as many nodes as there are moves, one is sure to be wanted by no other move.
                with self._after(done):
                    others = list(map(self._as_executed, search.every_step_with(cover, moves_in(at_best))))
                for step in others:
                    if step.moves != first.moves:
                        yield from self._plans([*done, step], later, most_moves)
        self._passed_over |= not search.exact

    @contextmanager
    def _after(self, steps: list[Step]) -> Iterator[None]:
        self.spend(1 + moves_in(steps))
        self._state.destinations.forget()
        with self._cluster.fork(), self._state.allowances.tentatively():
            for step in steps:
                self._planner.settle(step)
            yield

    def _held_back(self, pods: list[Pod]) -> set[str]:
        """The members of other gangs that can't start. Each may fit, but none will take the room."""
        starts: dict[Hashable, bool] = {}
        held = set()
        for pod in pods:
            if pod.membership.gangs and starts_as_one(self._cluster, pod):
                if (key := self._cluster.waiting.gang_key_of(pod)) not in starts:
                    starts[key] = admit(self._cluster, pod).evaluation.passes
                held |= set() if starts[key] else {pod.uid}
        return held

    def _close(self, nodes: Iterable[str], together: Sequence[Pod]) -> None:
        for node in map(self._cluster.nodes.__getitem__, nodes):
            if expiry_on(node) is None:
                self._cluster.put_node(replace(node, taints=(*node.taints, ANY_ROOM_TAINT)))
        own = {pod.uid for pod in together}
        self._state.tolerating = {
            node: [[pod for pod in alike if pod.uid not in own] for alike in classes]
            for node, classes in self._tolerating.items()
        }

    def _steps(self, chosen: Assignment, together: Sequence[Pod]) -> list[Step] | Failure:
        cluster, state, steps = self._cluster, self._state, []
        state.destinations.forget()
        with cluster.fork(), state.allowances.tentatively():
            for node, pods in chosen.items():
                self.spend(len(pods))
                if other := next(rollouts_in_the_way(cluster, node), None):
                    reason = f"DaemonSet {other} is in mid-rollout there, and the taint would disturb it"
                    return Failure(node, Stuck(reason, "let that rollout finish, or undo it", transient=True))
                try:
                    step = Search(state, _goals(node, pods, together)).moves(may_strand=self.may_strand)
                except Stuck as stuck:
                    return Failure(node, stuck)
                steps.append(self._as_executed(step))
                self._planner.settle(step)
        return steps

    def _as_executed(self, step: Step) -> Step:
        moves = (each._replace(steered=is_steered(self._cluster, each.pod)) for each in step.moves)
        met_now = not (step.moves or _leaving(self._cluster, step.node))
        return step._replace(moves=tuple(moves), met_now=met_now)

    def _failure(self, steps: list[Step], together: Sequence[Pod]) -> Failure | None:
        for seed in (None, *range(_TIES)):
            choose = partial(choose_node, rng=None if seed is None else Random(seed))
            with self._cluster.fork():
                if failure := self._replay(steps, choose) or self._start(steps, together, choose):
                    return failure
        return None

    def _replay(self, steps: list[Step], choose: Chooser) -> Failure | None:
        cluster = self._cluster
        for step in steps:
            for pod in _leaving(cluster, step.node):
                cluster.remove_pod(pod.uid)
            for move in step.moves:
                self.spend(1)
                if move.to is None:
                    cluster.remove_pod(move.pod.uid)
                elif cause := self._make(move, choose):
                    return Failure(step.node, Stuck(f"{move.pod.key} {cause}", "add room elsewhere"))
        return None

    def _make(self, move: Move, choose: Chooser) -> str | None:
        cluster, replacement = self._cluster, move.replacement
        nodes = [move.to] if move.steered and move.to else None
        node = node_for(cluster, move.pod, replacement, nodes, surges=move.surges, choose=choose)
        if node is None:
            return "would have nowhere to go after some of the scheduler's choices"
        cluster.put_pod(replacement)
        if not admit(cluster, replacement, Offer.of(cluster.ledger, [node])).evaluation.passes:
            return "would be replaced by a pod that must wait in its queue"
        bind(cluster, replacement, node)
        return None

    def _start(self, steps: list[Step], together: Sequence[Pod], choose: Chooser) -> Failure | None:
        """The scheduler chooses among all the closed nodes, whichever of them each pod was meant for."""
        cluster, tolerating = self._cluster, self._state.tolerating
        meant = {pod.uid: step.node for step in steps for pod in pods_of(step)}
        closed = [step.node for step in steps]
        for pod in chain.from_iterable(alike for at in (*closed, None) for alike in tolerating.get(at, ())):
            if not pod.gates and (node := find_node(cluster, pod, Offer.of(cluster.ledger, closed))):
                bind(cluster, pod, node)
        orders = [together]
        if starts_as_one(cluster, together[0]):
            for pod in together:
                cluster.put_pod(pod)
            orders = [together[:1]]
        elif len(set(map(equivalence_class, together))) > 1:
            # Berth can't make a pod wait for the larger ones if it needs no toleration.
            early = [pod for pod in together if cluster.pods[pod.uid].constraints.tolerates(ANY_ROOM_TAINT)]
            orders += [[*reversed(early), *(pod for pod in together if pod not in early)]] * bool(early)
        for order in orders:
            with cluster.fork():
                for pod in order:
                    self.spend(1)
                    cluster.put_pod(pod)
                    evaluation = admit(cluster, pod).evaluation
                    if not (node := find_node(cluster, pod, evaluation.offer, choose=choose, judged=True)):
                        return self._refusal(pod, meant[pod.uid])
                    if held := attached_elsewhere(cluster, pod, node):
                        stuck = Stuck(f"{pod.key} might land on {node}, but {held}", "keep them on one node")
                        return Failure(meant[pod.uid], stuck, after_the_moves=True)
                    bind(cluster, pod, node)
        return None

    def _refusal(self, pod: Pod, node: str) -> Failure:
        cluster = self._cluster
        obstacles = admit(cluster, pod, Offer.of(cluster.ledger, [node])).evaluation.obstacles().get(node)
        reason = f"{pod.key} might not start even after the moves"
        reason += f": {obstacles[0].reason}" if obstacles else ""
        return Failure(node, Stuck(reason, f"see `berth explain {pod.key}`"), after_the_moves=True)


def moves_in(steps: Iterable[Step]) -> int:
    return sum(len(step.moves) for step in steps)


def _goals(node: str, pods: Iterable[Pod], together: Sequence[Pod]) -> list[StartPod]:
    uids = tuple(pod.uid for pod in together)
    return [StartPod(subject=pod.key, node=node, pod=pod, together=uids) for pod in pods]


def pods_of(step: Step) -> list[Pod]:
    return [goal.pod for goal in step.goals if isinstance(goal, StartPod)]


def _leaving(cluster: Cluster, node: str) -> list[Pod]:
    return [pod for pod in cluster.placed.on(node) if pod.terminating or pod.is_released]
