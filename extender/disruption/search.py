"""The one search: the cheapest safe moves that meet some goals on one node, or why there are none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, takewhile

from msgspec.structs import replace

from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.covers import Candidate, Covers
from extender.disruption.destinations import EXACT_MOVES, Destinations, Route, equivalence_class
from extender.disruption.goal import Goal
from extender.disruption.plan import Move, MoveOptions, Step, Stuck
from extender.disruption.protection import advice_protection, move_protection, node_protection
from extender.disruption.silent_nodes import is_silent
from extender.disruption.surge import LAST_READY, Methods
from extender.model.budget import PodDisruptionBudget
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY
from extender.model.units import show_amounts, show_shortage
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import bind
from extender.scheduling.rule import CycleState, Obstacle
from extender.scheduling.upstream.dynamic_resources import DynamicResources
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Offer

MOST_TRIALS = 256  # This is enough for every set of eight pods.
_NAMED_CAUSES = 4
_VOLUME_KINDS = (Kind.VOLUME_CLAIM, Kind.VOLUME)
_NOWHERE = "has nowhere to go"


class PlanState:
    """What the searches of one plan share."""

    def __init__(
        self, cluster: Cluster, options: MoveOptions, replacements: Replacements | None = None
    ) -> None:
        self.cluster, self.options = cluster, options
        self.replacements = replacements or Replacements(cluster)
        self.allowances = DisruptionsAllowed(cluster, options.ceilings)
        self.methods = Methods(
            cluster, self.replacements, self.allowances, allow_downtime=options.allow_downtime
        )
        self.destinations = Destinations(cluster, self.replacements, self.methods)
        # The scheduler has refused a pod of each of these workloads, although it seems to fit.
        self.refused: set[str | None] = set()
        self.placeholders: dict[str, dict[str, str]] = {}  # their UIDs, by node and subject
        # These waiting pods tolerate the taint. They are in classes, by the node that they are pinned to.
        self.tolerating: dict[str | None, list[list[Pod]]] = {}


class Search:
    """Answers one question, and leaves the cluster as it found it. The first goal sets the costs."""

    def __init__(self, state: PlanState, goals: Sequence[Goal]) -> None:
        self._state, self._cluster, self._goals = state, state.cluster, tuple(goals)
        self._node, self._subject = state.cluster.nodes[goals[0].node], goals[0].kind.value
        self._leaving = [pod.uid for goal in goals for pod in goal.leaving]
        self._protection = move_protection
        self._short: dict[str, int] = {}
        self._held_devices: dict[str, dict[str, int]] = {}  # by the name in `_short`, and by pod
        self._forced: dict[str, Pod] = {}  # These hold something, such as a port, that only they can free.
        self._clashes: list[str] = []
        self._blocked: list[Goal] = []
        self._stays: dict[str, list[Pod]] = {}  # by cause
        self._budget_causes: set[str] = set()
        self._ahead: Pod | None = None  # This waiting pod could take the room.
        self.exact = True  # No set of moves has been passed over so far.

    def moves(self, *, may_strand: bool) -> Step:
        """Raises Stuck."""
        self._measure()
        route = self._find(may_strand) if self._short or self._forced else []
        if self._goals[0].due and is_silent(self._node):
            reason = "the node is not ready, so the pods that are terminating there will not stop"
            raise Stuck(reason, "repair or replace the node")
        return self._step(route)

    def covers(self, most_moves: int) -> list[list[Candidate]]:
        """Every set of pods that is worth trying, cheapest first, for `step_with` and `every_step_with`."""
        try:
            self._measure()
            if not (self._short or self._forced):
                return [[]]
            hopeful = self._hopeful(self._candidates())
        except Stuck:
            return []
        if hopeful is None or (covers := self._placeable_covers(hopeful)) is None:
            return []
        most = most_moves - len(self._forced)
        found = list(islice(takewhile(lambda each: len(each) <= most, covers), MOST_TRIALS + 1))
        self.exact &= covers.exact and len(found) <= MOST_TRIALS
        return found[:MOST_TRIALS]

    def step_with(self, cover: list[Candidate]) -> Step | None:
        return None if (route := self._try(cover)) is None else self._step(route)

    def every_step_with(self, cover: list[Candidate], choices: int) -> list[Step]:
        """One for each way to share the pods out. A steered pod is tried on `choices` nodes."""
        if len(pods := self._largest_first(cover)) > EXACT_MOVES:
            self.exact = False
            return []
        with self._closed():
            routes = self._state.destinations.every_route(pods, lambda _: self._are_met(), choices)
        return [self._step(route) for route in routes if not self._exceeds_budgets(route)]

    def _step(self, route: Route) -> Step:
        replacement_of = self._state.replacements.of
        moves = tuple(
            Move(pod, how.to, self._blocked[0], replacement_of(pod), how.surges, how.downtime)
            for pod, how in route
        )
        return Step(self._node.name, self._goals, moves, exact=self.exact)

    def victims(self) -> list[Pod] | None:
        """The pods to advise removing. They need no other node."""
        self._protection = advice_protection
        with suppress(Stuck):
            self._measure()
            candidates = self._candidates() if self._short or self._forced else []
            for cover in islice(self._covers(candidates), MOST_TRIALS):
                pods = self._with_forced(cover)
                with self._without_the_leaving():
                    for pod in pods:
                        self._cluster.remove_pod(pod.uid)
                    if not self._obstacles():
                        return pods
        return None

    @contextmanager
    def _without_the_leaving(self) -> Iterator[None]:
        with self._cluster.fork() as future:
            gone = [
                pod.uid for pod in future.placed.on(self._node.name) if pod.terminating or pod.is_released
            ]
            gone += [pod.uid for goal in self._goals for pod in goal.waiting if pod.nominated]
            for uid in (*gone, *self._leaving):
                future.remove_pod(uid)
            for uid in self._state.placeholders.get(self._node.name, {}).values():
                future.placeholders.drop(uid)
            yield

    def _obstacles(self) -> list[Obstacle]:
        """What is in the way of the goals, each counting those before it."""
        found = []
        with self._cluster.fork() as future:
            for goal in self._goals:
                if obstacles := goal.obstacles(future):
                    found += obstacles
                    self._blocked.append(goal)
                if goal is not self._goals[-1]:
                    goal.achieve(future)
        return found

    def _measure(self) -> None:
        with self._without_the_leaving():
            while True:
                obstacles = [self._as_shortage(each) for each in self._obstacles()]
                if not (clashes := [each for each in obstacles if each.shared or not each.short]):
                    break
                holders = [pod for each in clashes for pod in self._holders(each)]
                self._clashes += [each.reason for each in clashes]
                for pod in holders:
                    self._forced[pod.uid] = pod
                    self._cluster.remove_pod(pod.uid)
        for each in obstacles:
            resource = each.resource or ""
            self._short[resource] = max(self._short.get(resource, 0), each.short or 0)

    def _as_shortage(self, obstacle: Obstacle) -> Obstacle:
        """Devices are no requests, but any pods that hold enough of them will do."""
        if not obstacle.missing_devices:
            return obstacle
        name = f"{obstacle.subject} devices"
        self._held_devices.setdefault(name, {}).update(obstacle.held_devices)
        return obstacle._replace(resource=name, short=obstacle.missing_devices)

    def _freed_by(self, pod: Pod, name: str) -> int:
        held = self._held_devices.get(name)
        return pod.footprint.requests.get(name, 0) if held is None else held.get(pod.key, 0)

    def _holders(self, obstacle: Obstacle) -> list[Pod]:
        here = {pod.key: pod for pod in self._cluster.placed.on(self._node.name) if pod.node}
        if not obstacle.holders or not all(key in here for key in obstacle.holders):
            reason = ": ".join(filter(None, (obstacle.reason, obstacle.detail)))
            raise Stuck(
                f"{reason}, which no move from this node would change",
                f"change the {self._subject} or the node",
            )
        return [here[key] for key in obstacle.holders]

    def _find(self, may_strand: bool) -> Route:
        candidates = self._candidates()
        if (route := self._cheapest_route(candidates)) is not None:
            return route
        cover = next(iter(self._covers(candidates)), None) if may_strand else None
        if cover is not None and (route := self._try(cover, may_strand=True)) is not None:
            return route
        raise self._diagnose(candidates)

    def _candidates(self) -> list[Candidate]:
        if protected := node_protection(self._node):
            raise Stuck(f"{self._problem()}, and {protected[0]}", protected[1])
        if [pod for pod in self._forced.values() if not self._may_go(pod)]:
            raise self._stuck(
                f"move that pod yourself, or change the {self._subject} so that they don't clash"
            )
        cost, found = self._goals[0].cost, []
        leaving = {*self._leaving, *self._forced}
        for pod in self._cluster.placed.on(self._node.name):
            if pod.terminating or pod.is_released or not pod.node or pod.uid in leaving:
                continue
            frees = tuple([self._freed_by(pod, name) for name in self._short])
            if any(frees) and self._may_go(pod):
                budget = self._charged_for(pod)
                key = budget.key if budget else None
                found.append(Candidate(pod, frees, cost(pod, self._node), key, (equivalence_class(pod), key)))
        return found

    def _may_go(self, pod: Pod) -> bool:
        state, spared = self._state, self._state.options.spared
        cause = spared.get(pod.uid) or spared.get(pod.workload or "")
        cause = cause or self._protection(
            self._cluster, pod, state.replacements, delete_emptydir_data=state.options.delete_emptydir_data
        )
        for goal in self._goals:
            cause = cause or goal.protection(pod)
        if cause is None and self._is_advice:
            cause = (refusal := state.allowances.refusal(pod)) and f"can't be evicted, since {refusal}"
        elif cause is None and (cause := state.methods.refusal(pod)) and state.allowances.refusal(pod):
            self._budget_causes.add(cause)
        if cause is not None:
            self._stays.setdefault(cause, []).append(pod)
        return cause is None

    @property
    def _is_advice(self) -> bool:
        return self._protection is advice_protection

    def _charged_for(self, pod: Pod) -> PodDisruptionBudget | None:
        """A surge takes nothing from a budget."""
        budget = self._state.allowances.charged_for(pod)
        may_surge = budget and not self._is_advice and self._state.methods.surge_obstacle(pod) is None
        return None if may_surge else budget

    def _exceeds_budgets(self, route: Route) -> bool:
        """A pod that was meant to surge is evicted first if there is no room for a second copy."""
        allowances = self._state.allowances
        charged = [budget for pod, how in route if not how.surges and (budget := allowances.charged_for(pod))]
        taken = Counter(budget.key for budget in charged)
        return any(taken[budget.key] > allowances.left(budget) for budget in charged)

    def _covers(self, candidates: list[Candidate]) -> Covers:
        allowances, allowed = self._state.allowances, Counter[str]()
        for pod in (*(each.pod for each in candidates if each.budget), *self._forced.values()):
            if budget := self._charged_for(pod):
                allowed.setdefault(budget.key, allowances.left(budget))
                allowed[budget.key] -= pod.uid in self._forced
        if min(allowed.values(), default=0) < 0:
            return Covers([], [1], {})
        return Covers(candidates, list(self._short.values()), allowed)

    def _cheapest_route(self, candidates: list[Candidate]) -> Route | None:
        """The cheapest set often works. Only if it doesn't is each pod asked whether it could go anywhere."""
        if (hopeful := self._hopeful(candidates)) is None:
            return None
        covers = self._covers(hopeful)
        if (cheapest := next(iter(covers), None)) is None:
            return None
        if (route := self._try(cheapest)) is not None:
            self.exact &= covers.exact
            return route
        if (placeable := self._placeable_covers(hopeful)) is None:
            return None
        for cover in islice(placeable, MOST_TRIALS):
            if (route := self._try(cover)) is not None:
                self.exact &= placeable.exact
                return route
        return None

    def _hopeful(self, candidates: list[Candidate]) -> list[Candidate] | None:
        if any(map(self._uncertainty, self._forced.values())):
            return None
        is_homeless = self._state.destinations.is_known_homeless
        return [each for each in candidates if not (is_homeless(each.pod) or self._uncertainty(each.pod))]

    def _placeable_covers(self, candidates: list[Candidate]) -> Covers | None:
        destinations = self._state.destinations
        open_to = {each.pod.uid: destinations.open_to(each.pod) for each in candidates}
        if not all(map(destinations.open_to, self._forced.values())):
            return None
        if not destinations.could_hold(set().union(*open_to.values()), self._short):
            return None
        return self._covers([each for each in candidates if open_to[each.pod.uid]])

    def _uncertainty(self, pod: Pod) -> str | None:
        """Why Berth can't vouch for any node that it would name."""
        if pod.workload in self._state.refused:
            return "has a sibling that the scheduler could not place"
        unchecked = unchecked_of(self._cluster, self._state.replacements.of(pod))
        return f"uses {unchecked}, so Berth can't tell where it could go" if unchecked else None

    def _with_forced(self, candidates: list[Candidate]) -> list[Pod]:
        return [*self._forced.values(), *(each.pod for each in candidates)]

    def _largest_first(self, cover: list[Candidate]) -> list[Pod]:
        pods = self._with_forced(cover)
        return sorted(
            pods, key=lambda pod: [-pod.footprint.requests.get(name, 0) for name in ("cpu", "memory")]
        )

    @contextmanager
    def _closed(self) -> Iterator[None]:
        with self._without_the_leaving():
            self._cluster.put_node(replace(self._node, taints=(*self._node.taints, ANY_ROOM_TAINT)))
            yield

    def _try(self, cover: list[Candidate], *, may_strand: bool = False) -> Route | None:
        pods = self._largest_first(cover)
        with self._closed():
            route = self._state.destinations.route(pods, lambda _: self._are_met(), may_strand)
        self.exact &= route is not None or len(pods) <= EXACT_MOVES
        return None if route and self._exceeds_budgets(route) else route

    def _are_met(self) -> bool:
        """Whether the goals are met even if every waiting pod that the taint doesn't stop comes first."""
        name, tolerating, ahead = self._node.name, self._state.tolerating, None
        own = {pod.uid for goal in self._goals for pod in goal.waiting}
        with self._cluster.fork() as future:
            for alike in (*tolerating.get(name, ()), *tolerating.get(None, ())):
                for pod in alike:
                    if pod.uid in own or pod.uid not in future.pods or future.pods[pod.uid].node:
                        continue
                    # A stock scheduler ignores Berth's rules. Posing as a DaemonSet's pod skips them.
                    posing = replace(pod, daemon_set=pod.daemon_set or pod.key)
                    if not evaluate(future, posing, Offer.of(future.ledger, [name])).passes:
                        break
                    bind(future, ahead := pod, name)
            if not self._obstacles():
                return True
        self._ahead = ahead or self._ahead
        return False

    def _diagnose(self, candidates: list[Candidate]) -> Stuck:
        if pod := self._ahead:
            reason = f"{pod.key} is waiting too and tolerates the taint {KEY}, so it could take the room"
            remedy = (
                "make room for both, by naming no DaemonSet" if pod.daemon_set else "find it a node first"
            )
            return Stuck(f"{self._problem()}; {reason}", remedy)
        if (cover := next(iter(self._covers(candidates)), None)) is not None:
            pods = self._with_forced(cover)
            homeless = False
            for pod in self._with_forced(candidates):
                if cause := self._uncertainty(pod) or self._lack_of_room(pod):
                    self._stays = {cause: self._stays.get(cause, [])} | self._stays
                    self._stays[cause].append(pod)
                    homeless |= pod in pods
            if not homeless:
                together = f"{_NOWHERE}{' beside the others that must move' * (len(pods) > 1)}"
                self._stays = {together: [*pods, *self._stays.pop(together, ())]} | self._stays
            total = show_amounts(sum((Counter(pod.footprint.requests) for pod in pods), Counter()))
            names = ", ".join(pod.key for pod in pods)
            return self._stuck(
                f"add room elsewhere for {names}{total and f' ({total})'}, or pass --allow-pending"
            )
        if not self._still_short([each.pod for each in candidates]):
            for pod in self._with_forced(candidates):
                if budget := self._charged_for(pod):
                    left = self._state.allowances.left(budget)
                    cause = f"is under disruption budget {budget.key}, which allows only {left} more to go"
                    self._stays.setdefault(cause, []).append(pod)
                    self._budget_causes.add(cause)
        return self._stuck(self._remedy(candidates))

    def _lack_of_room(self, pod: Pod) -> str | None:
        methods = self._state.methods
        if not self._state.destinations.open_to(pod):
            return _NOWHERE
        if (refusal := methods.eviction_refusal(pod)) and not methods.node_for(pod, None, surges=True):
            return f"has no room for a second copy, and {refusal}"
        return None

    def _remedy(self, candidates: list[Candidate]) -> str:
        movable = [each.pod for each in candidates]
        budgeted = [pod for cause in self._budget_causes for pod in self._stays[cause]]
        if self._budget_causes and not self._still_short([*movable, *budgeted]):
            return "run this again when the disruption budget allows more, or loosen it"
        lone = [pod for cause, pods in self._stays.items() if cause.startswith(LAST_READY) for pod in pods]
        if lone and not self._still_short([*movable, *lone]):
            return "add a replica, or run `berth make-room --apply --allow-downtime`"
        staying = [pod for pods in self._stays.values() for pod in pods]
        workloads = [pod for pod in staying if not pod.eviction.belongs_to_its_node]
        smaller = f"have the {self._subject} ask for less ({_show_short(self._still_short(movable))})"
        if self._still_short([*movable, *workloads]):
            return f"use a larger node, or {smaller}"
        return f"move one of those pods yourself, lift what protects it, or {smaller}"

    def _still_short(self, pods: list[Pod]) -> dict[str, int]:
        others = {pod.uid: pod for pod in pods if pod.uid not in self._forced}.values()
        left = {
            name: short - sum(self._freed_by(pod, name) for pod in others)
            for name, short in self._short.items()
        }
        return {name: short for name, short in left.items() if short > 0}

    def _problem(self) -> str:
        short = [f"{_show_short(self._short)} short"] if self._short else []
        return ", ".join(dict.fromkeys((*self._clashes, *short)))

    def _stuck(self, remedy: str) -> Stuck:
        # DaemonSets' pods never move, so they are named only if nothing else is in the way.
        causes = [(cause, pods) for cause, pods in self._stays.items() if not pods[0].eviction.daemon]
        parts = [self._problem()]
        for cause, pods in (causes or list(self._stays.items()))[:_NAMED_CAUSES]:
            others = f" (and {len(pods) - 1} more)" if len(pods) > 1 else ""
            parts.append(f"{min(pod.key for pod in pods)}{others} {cause}")
        if not self._stays:
            parts.append("moving every pod would not free enough")
        transient = any(pod.workload in self._state.refused for _, pods in causes for pod in pods)
        return Stuck("; ".join(parts), remedy, transient=transient)


def unchecked_of(cluster: Cluster, pod: Pod) -> str | None:
    """What a pod uses that could keep its replacement off a node without Berth's knowing."""
    if any(DynamicResources().unchecked(CycleState(cluster, pod))):
        return "devices that could not be checked"
    if pod.volumes.claims and not all(cluster.stores[kind].available for kind in _VOLUME_KINDS):
        return "volumes that could not be read"
    return None


def _show_short(short: Mapping[str, int]) -> str:
    return " and ".join(show_shortage(name, amount) for name, amount in short.items())
