"""Where the scheduler would put a moved pod's replacement."""

import math
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from extender.disruption.surge import Method, Methods, is_steered
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Verdict

EXACT_MOVES = 4  # Up to this many pods are tried in every order. More go largest first.
_FEW_NODES = 16
_TIGHTEST_NODES = 4

Route = list[tuple[Pod, Method]]
Accepts = Callable[[Route], bool]  # It is called in a fork where the route has been played.


def equivalence_class(pod: Pod) -> Hashable:
    """The replicas of a workload share their labels and constraints as objects."""
    own = pod.uid if pod.volumes.claims or pod.volumes.disks or pod.resource_claims else None
    return id(pod.labels), id(pod.constraints), pod.footprint, pod.priority, own


def last_ordinals_first(pods: Sequence[Pod]) -> list[Pod]:
    """An ordered StatefulSet makes no pod past one that is left Pending. Other pods keep their order."""

    def ordinal(pod: Pod) -> int:
        suffix = pod.name.rpartition("-")[2]
        return int(suffix) if pod.owner and pod.owner.kind == "StatefulSet" and suffix.isdecimal() else 0

    return sorted(pods, key=ordinal, reverse=True)


class Destinations:
    """Works inside the planner's fork. Call `room_freed` whenever a node there has gained room."""

    def __init__(self, cluster: Cluster, replacements: Replacements, methods: Methods) -> None:
        self._cluster, self._replacements, self._methods = cluster, replacements, methods
        self.steers = False  # Whether a route may count on the sidecar to choose a node.
        self.effort: float = math.inf  # No route is found once this many more placements have been tried.
        self._gaps: list[dict[str, int]] = []  # the free room of each node that a move has left
        self._homeless: dict[Hashable, int] = {}  # by class: how many of `_gaps` are too small for it

    def room_freed(self, node: str) -> None:
        self._gaps.append(self._cluster.ledger.available(node))

    def forget(self) -> None:
        self._homeless.clear()

    def is_known_homeless(self, pod: Pod) -> bool:
        seen = self._homeless.get(alike := equivalence_class(pod))
        if seen is None or seen == len(self._gaps):
            return seen is not None
        # Evaluating again is cheaper than going through many gaps.
        if len(self._gaps) - seen > _FEW_NODES or any(
            all(gap.get(name, amount) >= amount for name, amount in pod.footprint.requests.items())
            for gap in self._gaps[seen:]
        ):
            del self._homeless[alike]
            return False
        self._homeless[alike] = len(self._gaps)
        return True

    def open_to(self, pod: Pod) -> list[str]:
        """Some of the other nodes that might take a pod's replacement. With none, no plan can move it."""
        if self.is_known_homeless(pod):
            return []
        # What depends on where its siblings are is left out, so that the answer holds for all of them.
        replacement = self._replacements.of(pod)
        constraints = replacement.constraints
        spread = self._cluster.hard_spread_of(replacement)
        if spread or constraints.affinity or constraints.anti_affinity:
            # The spread is made soft, since a pod with none at all would get its scheduler's default.
            constraints = replace(constraints, spread=(), soft_spread=spread, affinity=(), anti_affinity=())
        relaxed = replace(replacement, constraints=constraints).without_split()
        nodes = evaluate(self._cluster, relaxed).offer.names(Verdict.PASSED, Verdict.CROWDED, _FEW_NODES + 1)
        if not nodes:
            self._homeless[equivalence_class(pod)] = len(self._gaps)
        return [each for each in nodes if each != pod.node]

    def could_hold(self, nodes: set[str], short: dict[str, int]) -> bool:
        """False if these are all the open nodes, and together they have less room than must be freed."""
        if len(nodes) >= _FEW_NODES:
            return True
        rooms = [self._cluster.ledger.available(node) for node in nodes]
        return all(
            sum(max(room.get(name, amount), 0) for room in rooms) >= amount for name, amount in short.items()
        )

    def route(self, pods: Sequence[Pod], accepts: Accepts, may_strand: bool) -> Route | None:
        """An order in which to evict the pods, each with its node. `accepts` judges the outcome.

        The scheduler's own choices come first, since they respect the pods' preferences.
        """
        any_order = len(pods) <= EXACT_MOVES and not may_strand
        pods = last_ordinals_first(pods) if may_strand else pods
        route = self._by_order([], pods, accepts, may_strand, any_order=any_order)
        if route is None and len(pods) > 1 and not may_strand and self._may_choose_for(pods):
            return self._packed([], pods, accepts, _TIGHTEST_NODES if any_order else 1, distinct=True)
        return route

    def every_route(self, pods: Sequence[Pod], accepts: Accepts, choices: int) -> list[Route]:
        """One for each way to share the pods out. A steered pod is tried on `choices` nodes."""
        routes: dict[Hashable, Route] = {}

        def note(route: Route) -> bool:
            self.effort -= 1
            if accepts(route):
                routes.setdefault(frozenset((pod.uid, how) for pod, how in route), route)
            return False

        if self._may_choose_for(pods):
            self._packed([], pods, note, choices, distinct=False)
        else:
            self._by_order([], pods, note, may_strand=False, any_order=True)
        return list(routes.values())

    def _may_choose_for(self, pods: Sequence[Pod]) -> bool:
        return self.steers and all(is_steered(self._cluster, pod) for pod in pods)

    def _packed(
        self, done: Route, pods: Sequence[Pod], accepts: Accepts, choices: int, *, distinct: bool
    ) -> Route | None:
        """Tries each pod on the nodes that it would leave fullest. `distinct` skips those of equal room."""
        if not pods:
            return done if accepts(done) else None
        cluster, pod = self._cluster, pods[0]
        asked = [(name, amount) for name, amount in pod.footprint.requests.items() if amount]
        by_room: dict[tuple[float, str], str] = {}
        self.effort -= 1
        offer = evaluate(cluster, self._replacements.of(pod)).offer
        for node in sorted(offer.names(Verdict.PASSED, Verdict.CROWDED, _FEW_NODES**2)):
            free = cluster.ledger.available(node)
            copies = min((free.get(name, 0) / amount for name, amount in asked), default=0)
            by_room.setdefault((copies, "" if distinct else node), node)
        for _, node in sorted(by_room.items())[: choices if self.effort > 0 else 0]:
            with cluster.fork():
                if method := self._methods.play(pod, [node]):
                    route = self._packed(
                        [*done, (pod, method)], pods[1:], accepts, choices, distinct=distinct
                    )
                    if route is not None:
                        return route
        return None

    def _by_order(
        self, done: Route, pods: Sequence[Pod], accepts: Accepts, may_strand: bool, *, any_order: bool
    ) -> Route | None:
        """A stock scheduler ignores the plan, so the order is all that can be chosen."""
        if not pods:
            return done if accepts(done) else None
        firsts: dict[Hashable, Pod] = {}
        for pod in pods if any_order else pods[:1]:
            firsts.setdefault(equivalence_class(pod), pod)
        for pod in firsts.values() if self.effort > 0 else ():
            self.effort -= 1
            with self._cluster.fork():
                if (method := self._methods.play(pod, may_strand=may_strand)) is None:
                    continue
                others = [each for each in pods if each is not pod]
                route = self._by_order(
                    [*done, (pod, method)], others, accepts, may_strand, any_order=any_order
                )
                if route is not None:
                    return route
        return None
