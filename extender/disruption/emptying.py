"""Plays the emptying of some nodes, move by move, as the executor would. Only this accepts a proposal."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from random import Random

from msgspec.structs import replace

from extender.disruption.attempt import Attempt, Blocker, Way
from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.destinations import equivalence_class, last_ordinals_first
from extender.disruption.goals.empty_node import EmptyNode, MakeWay, pods_to_move
from extender.disruption.plan import Move, MoveOptions, Step, Stuck
from extender.disruption.protection import is_leaving, is_starting, move_protection
from extender.disruption.search import PlanState, Search, unchecked_of
from extender.disruption.silent_nodes import is_silent
from extender.disruption.surge import Method, Methods, is_steered
from extender.model.node import CORDON
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.model.units import counted
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import bind, place
from extender.scheduling.registry import in_words
from extender.scheduling.scoring import choose_node
from extender.state.cluster import Cluster
from extender_core.offer import Offer

_CLASHES = {"pod_anti_affinity", "existing_pod_anti_affinity", "host_ports", "spread"}
_SAMPLE_NODES = 400
_NAMED_REFUSALS = 3
_NODES_TO_MAKE_WAY = 4
_SEARCH_EFFORT = 100  # One search takes about as long as this many placements.


class Emptier:
    """Make it in a fork, since it takes out the nodes that an autoscaler is adding or removing."""

    def __init__(
        self, cluster: Cluster, options: MoveOptions, named: Collection[str] = (), coming: Sequence[Pod] = ()
    ) -> None:
        """`coming` are pods that don't exist yet. Like waiting pods, those that fit now must still fit."""
        self.cluster, self._state = cluster, PlanState(cluster, options)
        self._protections: dict[Hashable, str | None] = {}
        self._ranks: dict[Hashable, tuple[bool, float]] = {}
        self._totals: Counter[str] = Counter()
        for node in cluster.nodes.values():
            self._totals.update(node.allocatable)
        waiting = [pod for pod in cluster.pods.values() if not (pod.node or pod.nominated or pod.terminating)]
        waiting = [pod for pod in waiting if not pod.eviction.daemon] + self._close_unsettled(set(named))
        waiting.sort(key=lambda pod: (-pod.priority, pod.created, pod.name))
        with cluster.fork():
            # These pods reach the scheduler before any replacement does, and the others after the last.
            self.ahead = self._those_that_fit(pod for pod in waiting if not pod.gates)
            gated = (pod for pod in waiting if pod.gates)
            later = {pod.uid: pod for pod in (*gated, *self._successors_due(), *coming)}
            self.behind = self._those_that_fit(sorted(later.values(), key=self._rank, reverse=True))
        placed = {pod.uid for pod in (*self.ahead, *self.behind)}
        self.unplaced = [pod for pod in waiting if pod.uid not in placed]
        self._state.refused.update(pod.workload for pod in self.ahead if pod.unschedulable and pod.workload)
        self.ahead[:0] = _nominated_to(cluster, named)
        self.arriving = {pod.uid for pod in (*self.ahead, *self.behind, *self.unplaced)}
        alike: dict[Hashable, list[Pod]] = {}
        for pod in self.unplaced:
            if not pod.gates:
                # A StatefulSet's pods each have their own labels, and trying each after every move is slow.
                alike.setdefault((pod.workload or equivalence_class(pod), pod.footprint), []).append(pod)
        self.pending = list(alike.values())  # The scheduler places these as soon as a move lets it.
        self._affected: dict[Hashable, tuple[Pod, list[list[Pod]]]] = {}  # The pod keeps its key alive.

    def affected_by(self, pod: Pod) -> list[list[Pod]]:
        """The classes of `pending` pods whose affinity or spread may depend on where this pod is."""
        if (key := (id(pod.labels), id(pod.constraints))) not in self._affected:
            found = [each for each in self.pending if _selects(each[0], pod) or _selects(pod, each[0])]
            self._affected[key] = pod, found
        return self._affected[key][1]

    def protection(self, pod: Pod) -> str | None:
        """Why a pod can't move, whatever room there is."""
        state, options = self._state, self._state.options
        if options.spared and (
            cause := options.spared.get(pod.uid) or options.spared.get(pod.workload or "")
        ):
            return cause
        key: Hashable = pod.uid
        if pod.owner and pod.owner.kind == "ReplicaSet":
            traits = pod.eviction, pod.health, pod.state, id(pod.sizing), pod.maybe_resized
            key = pod.workload, equivalence_class(pod), traits
        if key not in self._protections:
            self._protections[key] = (
                move_protection(
                    self.cluster, pod, state.replacements, delete_emptydir_data=options.delete_emptydir_data
                )
                or state.methods.refusal(pod)
                or self._uncertainty(pod)
            )
        return self._protections[key]

    def replacement(self, pod: Pod) -> Pod:
        """It takes only a pod that has no `protection`."""
        return self._state.replacements.of(pod)

    def is_steered(self, pod: Pod) -> bool:
        return is_steered(self.cluster, pod)

    @contextmanager
    def playing(self, nodes: Sequence[str], way: Way) -> Iterator[Attempt]:
        """Inside the block, the cluster is as the moves leave it. Protected pods stay where they are."""
        with self.cluster.fork():
            play = _Play(self, self._state, nodes, way)
            play.start(self.ahead)
            play.move(self._in_order(nodes, way.first))
            if play.attempt.succeeds:
                play.start(self.behind)
            yield play.attempt

    @contextmanager
    def after(self, done: Attempt) -> Iterator[None]:
        """Inside the block, the cluster is as an attempt that succeeded left it."""
        with self.cluster.fork() as future:
            for name in done.nodes:
                cordon(future, name)
            for move in done.moves:
                bind(future, move.replacement, move.to or "")
            for pod, node in done.started:
                bind(future, pod, node)
            yield

    @contextmanager
    def playing_more(self, node: str, closed: list[str], moved: set[str], make_way: int) -> Iterator[Attempt]:
        """Empties one more node within `after`. This only proposes, since some pods move a second time."""
        with self.cluster.fork():
            way = Way(make_way=make_way, most_stuck=1)
            play = _Play(self, self._state, [node], way, closed, moved)
            arrived = self.arriving
            here = sorted(pods_to_move(self.cluster, node), key=self._order, reverse=True)
            play.move([pod for pod in here if pod.uid not in arrived and not self.protection(pod)])
            if play.attempt.succeeds:
                play.start([replace(pod, node=None) for pod in here if pod.uid in arrived])
            yield play.attempt

    def _in_order(self, nodes: Sequence[str], first: Mapping[str, int]) -> list[Pod]:
        pods = [pod for node in nodes for pod in pods_to_move(self.cluster, node) if not self.protection(pod)]
        return sorted(pods, key=lambda pod: (first.get(pod.uid, 0), self._order(pod)), reverse=True)

    def _order(self, pod: Pod) -> tuple[tuple[bool, float], str, str]:
        return self._rank(pod), pod.node or "", pod.name

    def _rank(self, pod: Pod) -> tuple[bool, float]:
        """The pods that few nodes can take go first, and then the largest."""
        key = id(pod.constraints), pod.footprint, bool(pod.volumes.claims)
        if key not in self._ranks:
            wishes, requests = pod.constraints, pod.footprint.requests
            is_choosy = wishes.node_selector or wishes.node_terms or wishes.anti_affinity or wishes.spread
            is_choosy_too = pod.volumes.claims or pod.footprint.ports or any(map(is_extended, requests))
            size = sum(amount / (self._totals[name] or 1) for name, amount in requests.items())
            self._ranks[key] = bool(is_choosy or is_choosy_too), size
        return self._ranks[key]

    def _uncertainty(self, pod: Pod) -> str | None:
        if pod.workload in self._state.refused:
            return "has a sibling that the scheduler could not place"
        unchecked = unchecked_of(self.cluster, self.replacement(pod))
        return f"uses {unchecked}, so Berth can't tell where it could go" if unchecked else None

    def _close_unsettled(self, named: set[str]) -> list[Pod]:
        """Returns the replacements that the nodes which are leaving will need room for."""
        cluster, displaced = self.cluster, []
        for name in sorted(cluster.nodes.keys() - named):
            node = cluster.nodes[name]
            if is_leaving(node) or is_starting(node):
                cordon(cluster, name)
            for pod in pods_to_move(cluster, name) if is_leaving(node) else ():
                successor = self._state.replacements.successor(pod).pod
                cluster.remove_pod(pod.uid)
                displaced += [successor] if successor and pod.owner and not successor.node else []
        return displaced

    def _successors_due(self) -> Iterator[Pod]:
        """The pods that owners will make in place of those that are stopping, or are on a silent node."""
        cluster = self.cluster
        silent = {name for name, node in cluster.nodes.items() if is_silent(node)}
        for pod in [each for each in cluster.pods.values() if each.terminating or each.node in silent]:
            if pod.node and pod.owner and not pod.eviction.belongs_to_its_node:
                successor = self._state.replacements.successor(pod)
                is_made_already = pod.terminating and successor.overlaps
                if successor.pod and not (successor.pod.node or is_made_already):
                    yield replace(successor.pod, terminating=False)

    def _those_that_fit(self, pods: Iterable[Pod]) -> list[Pod]:
        fitting, unplaced = [], set()
        for pod in pods:
            if (alike := equivalence_class(pod)) not in unplaced:
                if _place_anew(self.cluster, pod):
                    fitting.append(pod)
                else:
                    unplaced.add(alike)
        return fitting


class _Play:
    def __init__(
        self,
        emptier: Emptier,
        state: PlanState,
        nodes: Sequence[str],
        way: Way,
        closed: Sequence[str] = (),
        moved: set[str] | None = None,
    ) -> None:
        self._emptier, self._state, self._cluster, self._way = emptier, state, state.cluster, way
        self.attempt = Attempt(list(nodes))
        self._goals = {name: EmptyNode(subject=name, node=name) for name in nodes}
        self._closed, self._ways_left = {*nodes, *closed}, way.make_way
        self._moved: set[str] = set()
        self._moved_before = moved or set()
        # The executor waits for each replacement, so only a pod that is left Pending uses up a budget.
        self._allowances, self._methods = state.allowances, state.methods
        if way.may_strand or way.ties is not None:
            self._allowances = DisruptionsAllowed(state.cluster, state.options.ceilings)
            self._methods = Methods(
                state.cluster,
                state.replacements,
                self._allowances,
                allow_downtime=state.options.allow_downtime,
                choose=partial(choose_node, rng=None if way.ties is None else Random(way.ties)),
            )
        for name in nodes:
            cordon(self._cluster, name)
        count = 0 if closed else (len(self._cluster.nodes) - len(nodes)) // _SAMPLE_NODES
        names = sorted(self._cluster.nodes.keys() - self._closed) if count > 1 else []
        self._samples = [names[at::count] for at in range(count) if names]

    def start(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self.attempt.effort += 1
            if node := _place_anew(self._cluster, pod):
                self.attempt.started.append((pod, node))
            else:
                blocker = Blocker(
                    pod, "is waiting or is yet to come, and would have no room", lacks_room=True
                )
                self.attempt.blockers.append(blocker)

    def move(self, pods: list[Pod]) -> None:
        """A pod that has no node at first may get one once the others have moved, as by affinity."""
        stuck = self._those_left(pods)
        while stuck and len(stuck) < min(len(pods), self._way.most_stuck):
            pods, stuck = stuck, self._those_left(stuck)
        for pod in last_ordinals_first(stuck) if self._way.may_strand else stuck:
            if not (self._make_way(pod) or (self._way.may_strand and self._strand(pod))):
                self.attempt.blockers.append(self._blocker(pod))

    def _those_left(self, pods: list[Pod]) -> list[Pod]:
        stuck: list[Pod] = []
        for pod in pods:
            if not self._move(pod, self._way.targets.get(pod.uid)):
                if len(stuck) + 1 < self._way.most_stuck or not self._make_way(pod):
                    stuck.append(pod)
                if len(stuck) >= self._way.most_stuck:
                    break
        return stuck

    def _move(self, pod: Pod, target: str | None, goal: EmptyNode | None = None) -> bool:
        steered, how = self._emptier.is_steered(pod), None
        self.attempt.effort += 1
        if steered and target and target not in self._closed and not self._forgoes_surge(pod, target):
            how = self._methods.play(pod, [target])
        if how is None and (
            goal or pod.constraints.tolerates(CORDON) or (steered and pod.constraints.spread)
        ):
            how = self._play_if_it_leaves(pod, steered=steered)
        elif how is None:
            how = self._play_on_a_sample(pod) or self._methods.play(pod)
        if how is not None:
            self._record(pod, how, goal, steered=steered)
        return how is not None

    def _forgoes_surge(self, pod: Pod, target: str) -> bool:
        """Whether the old pod keeps a second copy off this node, and not off every other."""
        methods, wishes = self._methods, pod.constraints
        return bool(
            (wishes.spread or wishes.affinity or wishes.anti_affinity)
            and methods.surge_obstacle(pod) is None
            and not methods.node_for(pod, [target], surges=True)
            and methods.node_for(pod, self._open_to(pod), surges=True)
        )

    def _open_to(self, pod: Pod) -> list[str]:
        return sorted(self._cluster.nodes.keys() - self._closed - {pod.node})

    def _play_on_a_sample(self, pod: Pod) -> Method | None:
        """Like kube-scheduler, this scores only a part of a large cluster."""
        if not self._samples or pod.constraints.has_preferences or pod.constraints.spread:
            return None
        sample, methods = self._samples[self.attempt.effort % len(self._samples)], self._methods
        return methods.play(pod, sample, must_surge=methods.surge_obstacle(pod) is None)

    def _play_if_it_leaves(self, pod: Pod, *, steered: bool) -> Method | None:
        """No cordon keeps this pod's replacement from coming back, or from a node that breaks its spread."""
        if steered:
            return self._methods.play(pod, self._open_to(pod))
        if pod.constraints.tolerates(CORDON):
            return None
        with self._cluster.fork():
            how = self._methods.play(pod)
        return self._methods.play(pod, [how.to]) if how and how.to and how.to != pod.node else None

    def _strand(self, pod: Pod) -> bool:
        if pod.constraints.tolerates(CORDON) or (how := self._methods.play(pod, may_strand=True)) is None:
            return False
        if how.to is None:
            self._allowances.spend(pod)
        self._record(pod, how, None, steered=bool(how.to) and self._emptier.is_steered(pod))
        return True

    def _record(self, pod: Pod, how: Method, goal: EmptyNode | None, *, steered: bool) -> None:
        goal, replacement = goal or self._goals[pod.node or ""], self._emptier.replacement(pod)
        self.attempt.moves.append(Move(pod, how.to, goal, replacement, how.surges, how.downtime, steered))
        self._moved.add(pod.uid)
        if self._emptier.pending:
            self._start_those_that_fit(self._emptier.affected_by(pod))

    def _start_those_that_fit(self, classes: list[list[Pod]]) -> None:
        for alike in classes:
            for pod in alike:
                if (known := self._cluster.pods.get(pod.uid)) and known.node:
                    continue
                self.attempt.effort += 1
                if not (node := place(self._cluster, pod)):
                    break
                self.attempt.started.append((pod, node))

    def _make_way(self, pod: Pod) -> bool:
        if self._ways_left <= 0:
            return False
        self._ways_left -= 1
        cluster, replacement, found = self._cluster, self._emptier.replacement(pod), []
        if not (nodes := self._nearest_nodes(replacement)):
            return False
        moved = self._moved | self._moved_before | self._emptier.arriving
        for node in nodes:
            self.attempt.effort += _SEARCH_EFFORT
            goal = MakeWay(subject=pod.key, node=node, pod=replacement, moved=moved)
            self._state.destinations.forget()
            with suppress(Stuck):
                found.append(Search(self._state, [goal]).moves(may_strand=False))
        for step in sorted(found, key=lambda step: len(step.moves)):
            with cluster.fork():
                before, started = len(self.attempt.moves), len(self.attempt.started)
                works = self._move_aside(step, pod)
                self._moved -= {move.pod.uid for move in self.attempt.moves[before:]}
                del self.attempt.moves[before:], self.attempt.started[started:]
            if works and self._move_aside(step, pod):
                return True
        self._ways_left = 0
        return False

    def _move_aside(self, step: Step, pod: Pod) -> bool:
        goal = self._goals[pod.node or ""]
        aside = (
            not self._emptier.protection(each.pod) and self._move(each.pod, each.to, goal)
            for each in step.moves
        )
        if not all(aside):
            return False
        self._start_those_that_fit(self._emptier.pending)
        return self._move(pod, step.node)

    def _nearest_nodes(self, replacement: Pod) -> list[str]:
        """Pods make way only if a node has room but clashes. Repacking the nodes that stay would be churn."""
        cluster = self._cluster
        groups = evaluate(cluster, replacement).refused_groups(Offer.of_all(cluster.ledger))
        full = [each.nearest for each in groups if all(check.resource for check in each.failed)]
        clashing = [each.nearest for each in groups if all(check.rule in _CLASHES for check in each.failed)]
        return [*full, *clashing][:_NODES_TO_MAKE_WAY] if clashing else []

    def _blocker(self, pod: Pod) -> Blocker:
        cluster, methods = self._cluster, self._methods
        if pod.constraints.tolerates(CORDON) and not self._emptier.is_steered(pod):
            return Blocker(pod, "tolerates a cordon, so its replacement could come back")
        refusal = methods.eviction_refusal(pod)
        if refusal and methods.node_for(pod, None, surges=False):
            return Blocker(pod, f"has no room for a second copy, and {refusal}")
        counts = evaluate(cluster, self._emptier.replacement(pod)).offer.refusal_counts()
        words: Counter[str] = Counter()
        for reason, count in counts.items():
            if reason.rule != "cordon":
                words[in_words(reason)] += count
        named = "; ".join(
            f"{counted(count, 'node')}: {text}" for text, count in words.most_common(_NAMED_REFUSALS)
        )
        lacks_room = any(reason.rule == "resources" for reason in counts)
        return Blocker(pod, f"has nowhere to go ({named or 'no other node is open'})", lacks_room)


def _place_anew(cluster: Cluster, pod: Pod) -> str | None:
    """A successor has the UID of the old pod, which must go first. If it fits nowhere, the old pod stays."""
    if not ((old := cluster.pods.get(pod.uid)) and old.node):
        return place(cluster, pod)
    cluster.put_pod(pod)
    if (node := place(cluster, pod)) is None:
        cluster.put_pod(old)
    return node


def _nominated_to(cluster: Cluster, nodes: Collection[str]) -> list[Pod]:
    """A cordon takes away the room that these have preempted for, so they wait again."""
    open_nodes = (name for name in nodes if not cluster.nodes[name].unschedulable)
    pods = (
        cluster.pods.get(pod.uid) for name in open_nodes for pod in cluster.placed.on(name) if not pod.node
    )
    return [
        replace(pod, nominated=None)
        for pod in pods
        if pod and pod.nominated and not (pod.daemon_set or pod.terminating)
    ]


def _selects(pod: Pod, other: Pod) -> bool:
    wishes = pod.constraints
    selectors = [each.label_selector for each in (*wishes.affinity, *wishes.anti_affinity)]
    selectors += [each.label_selector for each in wishes.spread]
    return any(each is not None and each.matches(other.labels) for each in selectors)


def cordon(cluster: Cluster, name: str) -> None:
    node = cluster.nodes[name]
    taints = node.taints if CORDON in node.taints else (*node.taints, CORDON)
    cluster.put_node(replace(node, unschedulable=True, taints=taints))
