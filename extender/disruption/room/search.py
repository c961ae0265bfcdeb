"""The cheapest safe moves that let some DaemonSets' pods onto one node, or why there are none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from extender.disruption.budgets import DisruptionsAllowed
from extender.disruption.room.covers import Candidate, Covers, can_cover
from extender.disruption.room.destinations import EXACT_MOVES, Destinations, Route, family_of
from extender.disruption.room.needs import Need
from extender.disruption.room.protection import is_silent, node_protection, protection_of
from extender.disruption.room.records import Move, Step, Terms, Unresolved
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.room_taint import ANY_ROOM_TAINT, KEY
from extender.model.units import show_amounts, show_shortage
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Offer

MOST_TRIALS = 256  # This is enough for every set of eight pods.
_NAMED_CAUSES = 4
_VOLUME_KINDS = (Kind.VOLUME_CLAIM, Kind.VOLUME)
_NOWHERE = "has nowhere to go"


@dataclass
class Scene:
    """What the searches of one plan share."""

    cluster: Cluster
    terms: Terms
    allowances: DisruptionsAllowed
    destinations: Destinations
    replacements: Replacements
    # The scheduler has refused a pod of each of these workloads, although it seems to fit.
    doubted: set[str | None] = field(default_factory=set)
    holds: dict[str, list[str]] = field(default_factory=dict)  # the UIDs of stand-ins, by node
    # These waiting pods tolerate the taint. They are in families, by the node that they are pinned to.
    rivals: dict[str | None, list[list[Pod]]] = field(default_factory=dict)


class _Stuck(Exception):
    def __init__(self, reason: str, remedy: str, *, transient: bool = False) -> None:
        self.reason, self.remedy, self.transient = reason, remedy, transient


def fits(cluster: Cluster, pod: Pod, node: str) -> bool:
    return evaluate(cluster, pod, Offer.of(cluster.ledger, [node])).passes


class Search:
    """Leaves the cluster as it found it."""

    def __init__(self, scene: Scene, needs: Sequence[Need], *, may_strand: bool) -> None:
        self._scene, self._cluster, self._needs = scene, scene.cluster, tuple(needs)
        self._node = scene.cluster.nodes[needs[0].node]
        self._may_strand = may_strand
        self._short: dict[str, int] = {}
        self._forced: dict[str, Pod] = {}  # These hold something, such as a port, that only they can free.
        self._clashes: list[str] = []
        self._blocked_for: list[str] = []
        self._stays: dict[str, list[Pod]] = {}  # by cause
        self._budget_causes: set[str] = set()
        self._rival: Pod | None = None
        self._exact = True

    def run(self) -> Step | list[Unresolved]:
        name = self._node.name
        try:
            self._measure()
            route = self._find() if self._short or self._forced else []
            if self._needs[0].waiting and is_silent(self._node):
                reason = "the node is not ready, so the pods that are terminating there will not stop"
                raise _Stuck(reason, "repair or replace the node")
        except _Stuck as stuck:
            found = stuck.reason, stuck.remedy, stuck.transient
            return [Unresolved(name, each.daemon_set, *found) for each in self._needs]
        replacement_of = self._scene.replacements.of
        moves = tuple(Move(pod, to, self._blocked_for[0], replacement_of(pod)) for pod, to in route)
        return Step(name, self._needs, moves, exact=self._exact)

    @contextmanager
    def _without_the_leaving(self) -> Iterator[None]:
        name = self._node.name
        with self._cluster.fork() as future:
            leaving = [pod.uid for pod in future.placed.on(name) if pod.terminating]
            leaving += [pod.uid for need in self._needs for pod in need.replaces]
            leaving += [need.pod.uid for need in self._needs if need.pod.nominated]
            for uid in (*leaving, *self._scene.holds.get(name, ())):
                future.remove_pod(uid)
            yield

    def _obstacles(self) -> list[Obstacle]:
        """What keeps the pods off the node, each counting those before it."""
        name, found = self._node.name, []
        with self._cluster.fork() as future:
            for need in self._needs:
                offer = Offer.of(future.ledger, [name])
                # With the pod's own UID, the DaemonSet's reservations would be worked out again.
                probe = replace(need.pod, uid=f"for {need.pod.uid}")
                evaluation = evaluate(future, probe, offer)
                if not evaluation.passes:
                    found += evaluation.obstacles()[name]
                    self._blocked_for.append(need.daemon_set)
                if need is not self._needs[-1]:
                    future.place(replace(probe, name="", daemon_set=None, admission=None), name)
        return found

    def _measure(self) -> None:
        with self._without_the_leaving():
            while True:
                obstacles = self._obstacles()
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

    def _holders(self, obstacle: Obstacle) -> list[Pod]:
        here = {pod.key: pod for pod in self._cluster.placed.on(self._node.name) if pod.node}
        if not obstacle.holders or not all(key in here for key in obstacle.holders):
            reason = ": ".join(filter(None, (obstacle.reason, obstacle.detail)))
            raise _Stuck(
                f"{reason}, which no move from this node would change", "change the DaemonSet or the node"
            )
        return [here[key] for key in obstacle.holders]

    def _find(self) -> Route:
        if protected := node_protection(self._node):
            raise _Stuck(f"{self._problem()}, and {protected[0]}", protected[1])
        if [pod for pod in self._forced.values() if not self._may_go(pod)]:
            raise self._stuck("move that pod yourself, or change the DaemonSet so that they don't clash")
        candidates = self._candidates()
        if (route := self._place_all(candidates)) is not None:
            return route
        cover = next(iter(self._covers(candidates)), None) if self._may_strand else None
        if cover is not None and (route := self._try(cover, may_strand=True)) is not None:
            return route
        raise self._diagnose(candidates)

    def _candidates(self) -> list[Candidate]:
        allocatable, allowances, found = self._node.allocatable, self._scene.allowances, []
        leaving = {pod.uid for need in self._needs for pod in need.replaces}
        leaving.update(self._forced, self._scene.holds.get(self._node.name, ()))
        for pod in self._cluster.placed.on(self._node.name):
            if pod.terminating or not pod.node or pod.uid in leaving:
                continue
            requests = pod.footprint.requests
            frees = tuple([requests.get(name, 0) for name in self._short])
            if any(frees) and self._may_go(pod):
                share = sum([amount / (allocatable.get(name) or 1) for name, amount in requests.items()])
                budget = allowances.charged_for(pod)
                key = budget.key if budget else None
                found.append(Candidate(pod, frees, share, key, (family_of(pod), key)))
        return found

    def _may_go(self, pod: Pod) -> bool:
        scene, spared = self._scene, self._scene.terms.spared
        cause = protection_of(self._cluster, pod, scene.terms.now, scene.replacements)
        if cause is None and spared:
            cause = spared.get(pod.uid) or spared.get(pod.workload or "")
        if cause is None and (refusal := scene.allowances.refusal(pod)):
            cause = f"can't be evicted, since {refusal.reason}"
            self._budget_causes.add(cause)
        if cause is not None:
            self._stays.setdefault(cause, []).append(pod)
        return cause is None

    def _covers(self, candidates: list[Candidate]) -> Covers:
        allowances, allowed = self._scene.allowances, Counter[str]()
        for pod in (*(each.pod for each in candidates if each.budget), *self._forced.values()):
            if budget := allowances.charged_for(pod):
                allowed.setdefault(budget.key, allowances.left(budget))
                allowed[budget.key] -= pod.uid in self._forced
        if min(allowed.values(), default=0) < 0:
            return Covers([], [1], {})
        return Covers(candidates, list(self._short.values()), allowed)

    def _place_all(self, candidates: list[Candidate]) -> Route | None:
        """The cheapest set often works. Only if it doesn't is each pod asked whether it could go anywhere."""
        destinations, short = self._scene.destinations, list(self._short.values())
        if any(map(self._doubt, self._forced.values())):
            return None
        hopeful = [
            each
            for each in candidates
            if not (destinations.is_known_homeless(family_of(each.pod), each.pod) or self._doubt(each.pod))
        ]
        if not can_cover(hopeful, short):
            return None
        covers = self._covers(hopeful)
        if (cheapest := next(iter(covers), None)) is None:
            return None
        if (route := self._try(cheapest)) is not None:
            self._exact &= covers.exact
            return route
        open_to = {each.pod.uid: destinations.open_to(each.pod) for each in hopeful}
        if not all(map(destinations.open_to, self._forced.values())):
            return None
        if not destinations.could_hold(set().union(*open_to.values()), self._short):
            return None
        covers = self._covers([each for each in hopeful if open_to[each.pod.uid]])
        for cover in islice(covers, MOST_TRIALS):
            if (route := self._try(cover)) is not None:
                self._exact &= covers.exact
                return route
        return None

    def _doubt(self, pod: Pod) -> str | None:
        """Why Berth can't vouch for any node that it would name."""
        if pod.workload in self._scene.doubted:
            return "has a sibling that the scheduler could not place"
        unchecked = unchecked_of(self._cluster, self._scene.replacements.of(pod))
        return f"uses {unchecked}, so Berth can't tell where it could go" if unchecked else None

    def _try(self, cover: list[Candidate], *, may_strand: bool = False) -> Route | None:
        pods = [*self._forced.values(), *(each.pod for each in cover)]
        pods.sort(key=lambda pod: [-pod.footprint.requests.get(name, 0) for name in ("cpu", "memory")])
        with self._without_the_leaving():
            self._cluster.put_node(replace(self._node, taints=(*self._node.taints, ANY_ROOM_TAINT)))
            route = self._scene.destinations.route(pods, self._gets_in, may_strand=may_strand)
        self._exact &= route is not None or len(pods) <= EXACT_MOVES
        return route

    def _gets_in(self) -> bool:
        """Whether the pods fit even if every waiting pod that the taint doesn't stop comes first."""
        name, own, rival = self._node.name, {need.pod.uid for need in self._needs}, None
        with self._cluster.fork() as future:
            for family in (*self._scene.rivals.get(name, ()), *self._scene.rivals.get(None, ())):
                for pod in family:
                    if pod.uid in own or pod.uid not in future.pods or future.pods[pod.uid].node:
                        continue
                    # A stock scheduler ignores Berth's rules. Posing as a DaemonSet's pod skips them.
                    if not fits(future, replace(pod, daemon_set=pod.daemon_set or pod.key), name):
                        break
                    future.place(rival := pod, name)
            if not self._obstacles():
                return True
        self._rival = rival or self._rival
        return False

    def _diagnose(self, candidates: list[Candidate]) -> _Stuck:
        if rival := self._rival:
            reason = f"{rival.key} is waiting too and tolerates the taint {KEY}, so it could take the room"
            remedy = (
                "make room for both, by naming no DaemonSet" if rival.daemon_set else "find it a node first"
            )
            return _Stuck(f"{self._problem()}; {reason}", remedy)
        short, destinations = list(self._short.values()), self._scene.destinations
        if (cover := next(iter(self._covers(candidates)), None)) is not None:
            pods = [*self._forced.values(), *(each.pod for each in cover)]
            homeless = False
            for pod in (*self._forced.values(), *(each.pod for each in candidates)):
                if cause := self._doubt(pod) or (not destinations.open_to(pod) and _NOWHERE):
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
        if can_cover(candidates, short):
            for pod in (*self._forced.values(), *(each.pod for each in candidates)):
                if budget := self._scene.allowances.charged_for(pod):
                    left = self._scene.allowances.left(budget)
                    cause = f"is under disruption budget {budget.key}, which allows only {left} more to go"
                    self._stays.setdefault(cause, []).append(pod)
                    self._budget_causes.add(cause)
        return self._stuck(self._remedy(candidates))

    def _remedy(self, candidates: list[Candidate]) -> str:
        movable = [each.pod for each in candidates]
        budgeted = [pod for cause in self._budget_causes for pod in self._stays[cause]]
        if self._budget_causes and not self._still_short([*movable, *budgeted]):
            return "run this again when the disruption budget allows more, or loosen it"
        staying = [pod for pods in self._stays.values() for pod in pods]
        workloads = [pod for pod in staying if not (pod.eviction.daemon or pod.eviction.static)]
        smaller = f"have the DaemonSet ask for less ({_show_short(self._still_short(movable))})"
        if self._still_short([*movable, *workloads]):
            return f"use a larger node, or {smaller}"
        return f"move one of those pods yourself, lift what protects it, or {smaller}"

    def _still_short(self, pods: list[Pod]) -> dict[str, int]:
        footprints = {pod.uid: pod.footprint for pod in pods if pod.uid not in self._forced}.values()
        left = {
            name: short - sum(each.requests.get(name, 0) for each in footprints)
            for name, short in self._short.items()
        }
        return {name: short for name, short in left.items() if short > 0}

    def _problem(self) -> str:
        short = [f"{_show_short(self._short)} short"] if self._short else []
        return ", ".join(dict.fromkeys((*self._clashes, *short)))

    def _stuck(self, remedy: str) -> _Stuck:
        # DaemonSets' pods never move, so they are named only if nothing else is in the way.
        causes = [(cause, pods) for cause, pods in self._stays.items() if not pods[0].eviction.daemon]
        parts = [self._problem()]
        for cause, pods in (causes or list(self._stays.items()))[:_NAMED_CAUSES]:
            others = f" (and {len(pods) - 1} more)" if len(pods) > 1 else ""
            parts.append(f"{min(pod.key for pod in pods)}{others} {cause}")
        if not self._stays:
            parts.append("moving every pod would not free enough")
        transient = any(pod.workload in self._scene.doubted for _, pods in causes for pod in pods)
        return _Stuck("; ".join(parts), remedy, transient=transient)


def unchecked_of(cluster: Cluster, pod: Pod) -> str | None:
    """What a pod uses that could keep its replacement off a node without Berth's knowing."""
    if pod.resource_claims or not cluster.device_resources.isdisjoint(pod.footprint.requests):
        return "devices that a driver allocates"
    if pod.volumes.claims and not all(cluster.stores[kind].available for kind in _VOLUME_KINDS):
        return "volumes that could not be read"
    return None


def _show_short(short: Mapping[str, int]) -> str:
    return " and ".join(show_shortage(name, amount) for name, amount in short.items())
