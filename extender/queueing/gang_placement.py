"""Finding nodes for a pod, or for all of a gang, in one fork."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.pod_sets import PodSet
from extender.scheduling.rule import CycleState, OutOfTurn, Rule
from extender.scheduling.scoring import choose_node
from extender.scheduling.upstream.node_resources_fit import counted_requests
from extender.state.cluster import Cluster
from extender.state.placeholders import HeldPlace
from extender_core import fit as core
from extender_core import score
from extender_core.column import Column
from extender_core.fit import Check, NodeLimit
from extender_core.footprint import limit_column
from extender_core.ledger import Plane
from extender_core.offer import Offer, Reason

# A gang whose members must share a domain, such as a zone, is tried in this many.
MOST_DOMAINS = 8
_NO_ROOM = Reason("gang", "no room")


class Seat(NamedTuple):
    pod: Pod
    node: str | None
    awaited: bool = False  # The pod stands for a member of `task_group` that doesn't exist yet.
    task_group: str | None = None


def seats_without_nodes(wants: Iterable[PodSet]) -> list[Seat]:
    """Lists the pods in the order in which to place them. The largest are the hardest, so they go first."""

    def ease(want: PodSet) -> tuple[bool, int, int, int]:
        requests = want.example.footprint.requests
        extended = sum(amount for name, amount in requests.items() if "/" in name)
        # A pod that must be near others has to follow them.
        follows = bool(want.example.constraints.affinity)
        return follows, -extended, -requests.get("cpu", 0), -requests.get("memory", 0)

    return [
        Seat(pod, None, want.source is None, want.task_group)
        for want in sorted(wants, key=ease)
        for pod in want.pods()
    ]


def amounts_on_nodes(cluster: Cluster, pod: Pod) -> list[tuple[str, int]]:
    """The pod's requests, without those that the ledger doesn't count."""
    requests = counted_requests(CycleState(cluster, pod))
    return [each for each in requests if each[0] not in cluster.device_resources]


@contextmanager
def without_holds(cluster: Cluster, held: list[HeldPlace]) -> Iterator[None]:
    """A fork in which a member has given up the room `held` for it, and looks for room like any pod."""
    with cluster.fork():
        for hold in held:
            cluster.holds.add(hold._replace(gang=None))
        cluster.holds.drop(held[0].pod.uid)
        yield


class Seating:
    """Its questions leave the cluster as it was. Between them, the cluster may only get fuller."""

    def __init__(self, cluster: Cluster, evaluate: OutOfTurn) -> None:
        self._cluster, self._evaluate = cluster, evaluate
        self._most: dict[Hashable, tuple[int, Pod]] = {}
        self._scarce: dict[str, int] = {}  # No node at all has this much free.

    def is_known_to_lack(self, amounts: Amounts) -> bool:
        return any(amounts.get(name, 0) >= amount for name, amount in self._scarce.items())

    def is_known_to_lack_room(self, want: PodSet) -> bool:
        known = self._most.get(shape_of(want.example))
        return (known is not None and known[0] < want.number) or self.is_known_to_lack(
            want.example.footprint.requests
        )

    def lacks_room(self, want: PodSet) -> bool:
        """A quick test, which looks only at amounts and at what selects nodes."""
        if self.is_known_to_lack_room(want):
            return True
        pod = want.example
        offer = self._evaluate(self._cluster, pod, None, lambda rule: rule.reads_only_the_node)
        limits = self._limits(pod, Plane.EXPECTED)
        copies = core.count_copies(offer, limits, want.number)
        for limit in limits if not copies else ():
            if not core.count_copies(Offer.of_all(self._cluster.ledger), [limit], 1):
                self._scarce[limit.resource] = pod.footprint.requests[limit.resource]
        if copies < want.number:
            self._most[shape_of(pod)] = copies, pod
        return copies < want.number

    def node_for(self, pod: Pod, offer: Offer | None = None) -> str | None:
        return self._choose(pod, offer, Plane.EXPECTED, choose_node)

    def seat_together(
        self, wants: list[PodSet], first: Pod | None = None, offer: Offer | None = None
    ) -> list[Seat]:
        """A node for every pod, or an empty list. `first` must go to a node that passed in `offer`."""
        if any(self.lacks_room(want) for want in wants if want.number > 1):
            return []
        seats = seats_without_nodes(wants)
        offers = {first.uid: offer} if first and offer is not None else {}
        is_mixed = len({want.example.footprint for want in wants}) > 1
        terms = [term for want in wants for term in want.example.constraints.affinity]
        # The other members could take all of a small offer, so that pod is also tried before them.
        orders = [sorted(seats, key=lambda seat: seat.pod.uid not in offers), seats]
        choices = (choose_node, _tightest) if is_mixed else (choose_node,)
        for choose, order in product(choices, orders if orders[0] != seats else [seats]):
            avoided: list[Check] = []
            for _ in range(MOST_DOMAINS):
                found = self._try(order, offers, choose, avoided)
                if len(found) == len(seats):
                    return found
                if not (terms and found):
                    break
                key = terms[0].topology_key
                if (domain := self._cluster.nodes[found[0].node or ""].labels.get(key)) is None:
                    break
                avoided.append(self._cluster.columns.label(key).check(_NO_ROOM, [domain], inside=False))
        return []

    def seat_when_emptied(self, wants: list[PodSet]) -> list[Seat]:
        """The nodes that are nearest to fitting the pods, or none if even empty nodes would not do."""
        cluster, found = self._cluster, []
        taken: dict[str, Column] = {}
        for want in (each for each in wants if each.number > 1):
            offer = self._evaluate(cluster, want.example, None, lambda rule: rule.reads_only_the_node)
            if (
                core.count_copies(offer, self._limits_when_empty(want.example, taken), want.number)
                < want.number
            ):
                return []
        with cluster.fork():
            for seat in seats_without_nodes(wants):
                pod = seat.pod
                offer = self._evaluate(cluster, pod, None, _outlasts_pods)
                core.fit(offer, self._limits_when_empty(pod, taken))
                core.score_nearness(offer, self._limits(pod, Plane.EXPECTED))
                if (position := score.pick_best(offer, -1)) < 0:
                    return []
                node = score.name_at(offer, position)
                for name, amount in amounts_on_nodes(cluster, pod):
                    taken.setdefault(name, Column())[cluster.ledger.row(node)] += amount
                self._evaluate.bind(cluster, pod, node)
                found.append(seat._replace(node=node))
        return found

    def _try(
        self,
        seats: list[Seat],
        offers: dict[str, Offer],
        choose: Callable[[Cluster, Pod, Offer], int],
        avoided: list[Check],
    ) -> list[Seat]:
        """Stops at the first pod that fits nowhere."""
        found: list[Seat] = []
        with self._cluster.fork() as future:
            for seat in seats:
                offer = offers[seat.pod.uid].survivors() if seat.pod.uid in offers else None
                # A gang can't take back a member, so it counts assumed pods wherever they may land.
                node = self._choose(seat.pod, offer, Plane.ASSUMED, choose, () if found else avoided)
                if node is None:
                    break
                self._evaluate.bind(future, seat.pod, node)
                found.append(seat._replace(node=node))
        return found

    def _choose(
        self,
        pod: Pod,
        offer: Offer | None,
        assumed: Plane,
        choose: Callable[[Cluster, Pod, Offer], int],
        checks: Iterable[Check] = (),
    ) -> str | None:
        offer = self._evaluate(self._cluster, pod, offer, None)
        core.fit(offer, [*self._limits(pod, assumed), *checks], pod.priority, pod.uid)
        position = choose(self._cluster, pod, offer)
        return score.name_at(offer, position) if position >= 0 else None

    def _limits(self, pod: Pod, assumed: Plane) -> list[NodeLimit]:
        column = self._cluster.ledger.column
        return [
            NodeLimit(
                _NO_ROOM,
                name,
                amount,
                column(Plane.ALLOCATABLE, name),
                column(Plane.REQUESTED, name),
                column(assumed, name),
            )
            for name, amount in amounts_on_nodes(self._cluster, pod)
        ]

    def _limits_when_empty(self, pod: Pod, taken: dict[str, Column]) -> list[NodeLimit]:
        """DaemonSets' pods never leave. `taken` has the room of the gang's other members."""
        cluster, column, limits = self._cluster, self._cluster.ledger.column, []
        for name, amount in amounts_on_nodes(cluster, pod):
            allocatable, daemons = column(Plane.ALLOCATABLE, name), column(Plane.DAEMON, name)
            for also in (taken.get(name), column(Plane.RESERVED, name)):
                limits.append(NodeLimit(_NO_ROOM, name, amount, allocatable, daemons, also))
        for name, ratio in cluster.policy.limit_ratios.items():
            if amount := pod.footprint.limits.get(name, 0):
                allocatable, daemons = (
                    column(Plane.ALLOCATABLE, name),
                    column(Plane.DAEMON, limit_column(name)),
                )
                limits.append(
                    NodeLimit(_NO_ROOM, name, amount, allocatable, daemons, ratio=ratio.as_integer_ratio())
                )
        return limits


def shape_of(pod: Pod) -> Hashable:
    return pod.footprint, id(pod.constraints)


def _outlasts_pods(rule: Rule) -> bool:
    return not rule.counts_room


def _tightest(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    score.clear(offer)
    for name, _ in amounts_on_nodes(cluster, pod):
        score.add_free_share(offer, pod.footprint, name, -1)
    return score.pick_best(offer, -1)
