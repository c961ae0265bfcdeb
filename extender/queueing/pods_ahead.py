"""The waiting pods that are ahead of one pod and could use the same room."""

import math
from collections.abc import Hashable
from functools import partial
from itertools import islice

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.cycle import MOST_VISITS, Turns
from extender.queueing.gang_placement import shape_of
from extender.scheduling.queue_room import backfill_seconds, is_overdue, rooms
from extender.scheduling.rule import OutOfTurn
from extender.state.cluster import Cluster
from extender.state.queues.classes import ClassKey, EquivalenceClass, GangKey, Path, Rank, Standing
from extender_core.offer import Verdict

# This bounds the work of one call, however many pods wait.
MOST_TURNS = 16


def can_be_counted_on(pod_class: EquivalenceClass) -> bool:
    """Whether the pods would start if they had room, as far as Berth can tell."""
    # kube-scheduler may be refusing a pod over a volume or a device.
    if pod_class.key.standing is Standing.UNSCHEDULABLE:
        return not pod_class.key.has_claims
    return pod_class.key.standing is not Standing.NEW


class Rivals:
    """`amounts` is what the pod, or its whole gang, asks of its queue."""

    def __init__(self, cluster: Cluster, pod: Pod, amounts: Amounts, gang: GangKey | None = None) -> None:
        self.nodes: set[str] = set()  # Room on these nodes is kept for the rivals.
        self.first: Pod | None = None
        self._cluster, self._pod, self._amounts, self._gang = cluster, pod, amounts, gang
        self._path = path = cluster.queues.route(cluster.account_for(pod)).charged
        self._charged: set[str] = set()
        self._saw_all = True
        self._roomy: dict[Hashable, bool] = {}
        wanted = cluster.waiting.wanted.by_queue
        # A queue that has room for all its waiting pods needs no order.
        self._scarce = {
            queue
            for queue, name, room in rooms(cluster, path, amounts)
            if room < wanted[queue].get(name, 0) + amounts[name]
        }

    def let_go_first(self, evaluate: OutOfTurn, rank: Rank) -> None:
        """Place those that are ahead of `rank`. The caller must hold a fork."""
        cluster = self._cluster
        self._note_promises()
        paths = [path for path in cluster.waiting.queues if self._bears_on(path)]
        if not paths:
            return
        turns = Turns(cluster, evaluate, partial(self._takes_part, evaluate), MOST_VISITS).take(
            paths, (self._path, rank)
        )
        seated = 0
        for turn in turns:
            self.first = self.first or turn.seats[0].pod
            self._charged.update(turn.pod_class.path)
            if self._competes_for_nodes(turn.pod_class, turn.rank):
                self.nodes.update(seat.node for seat in turn.seats if seat.node)
            if (seated := seated + len(turn.seats)) >= MOST_TURNS:
                self._saw_all = next(turns, None) is None
                return

    def queue_rooms(self) -> list[tuple[str, str, int]]:
        """What the rivals have left in the pod's queues. Call it in the same fork."""
        wanted = self._cluster.waiting.wanted.by_queue
        # Behind more pods than were looked at, a pod goes on only if there is room for all who wait.
        return [
            (queue, name, room if self._saw_all else room - wanted[queue].get(name, 0))
            for queue, name, room in rooms(self._cluster, self._path, self._amounts)
            if queue in self._charged and queue in self._scarce
        ]

    def _note_promises(self) -> None:
        """Keeps the nodes of the rivals that have been woken. Their queues count them already."""
        cluster = self._cluster
        for other in islice(cluster.assumed.promised.values(), MOST_VISITS):
            assumed = cluster.assumed.get(other.uid)
            if assumed is None or other.priority < self._pod.priority:
                continue
            path = cluster.queues.route(assumed.account).charged
            is_rival = self._shares_an_order(path) or is_overdue(
                cluster, path, cluster.waiting.rank_of(other)
            )
            if (
                is_rival
                and len(assumed.expected)
                and (node := cluster.ledger.name(assumed.expected.first_row))
            ):
                self.first = self.first or other
                self.nodes.add(node)

    def _bears_on(self, path: Path) -> bool:
        if self._gang or not self._scarce.isdisjoint(path):
            return True
        return self._shares_an_order(path) or backfill_seconds(self._cluster, path) < math.inf

    def _takes_part(self, evaluate: OutOfTurn, pod_class: EquivalenceClass, rank: Rank) -> bool:
        key, line = pod_class.key, self._cluster.waiting
        if key.scheduler != self._pod.scheduler and key.scheduler not in line.schedulers:
            return False
        if (self._gang and key.gang == self._gang) or (line.absent and line.is_absent(key)):
            return False
        if self._shares_a_max(key):
            return can_be_counted_on(pod_class) or self._competes_for_nodes(key, rank)
        return self._competes_for_nodes(key, rank) and not self._has_many_nodes(pod_class, evaluate)

    def _has_many_nodes(self, pod_class: EquivalenceClass, evaluate: OutOfTurn) -> bool:
        """Whether the lane's pods fit on more than MOST_TURNS nodes, so that none need be kept for them."""
        if pod_class.key.gang or len(self._cluster.nodes) <= MOST_TURNS:
            return False
        pod = pod_class.head
        if (shape := shape_of(pod)) not in self._roomy:
            counts = evaluate(self._cluster, pod, None, None).counts()
            self._roomy[shape] = counts[Verdict.PASSED] > MOST_TURNS
        return self._roomy[shape]

    def _shares_a_max(self, key: ClassKey) -> bool:
        return not self._scarce.isdisjoint(key.path)

    def _competes_for_nodes(self, key: ClassKey, rank: Rank) -> bool:
        """Where the user has asked for no more than a max, nodes are left to kube-scheduler's own order."""
        if key.gang and (self._gang or self._shares_a_max(key)):
            return True
        return self._shares_an_order(key.path) or is_overdue(self._cluster, key.path, rank)

    def _shares_an_order(self, other: Path) -> bool:
        """Whether both are in one queue that has a weight or a backfill time, or in siblings with weights."""
        memo, key = self._cluster.memo, (Rivals, self._path, other)
        if key not in memo:
            memo[key] = not self._orders_over(self._path).isdisjoint(self._orders_over(other))
        return bool(memo[key])

    def _orders_over(self, path: Path) -> set[Path | str]:
        queues = self._cluster.policy.queues
        parents = (path[depth + 1 :] for depth, queue in enumerate(path) if queues[queue].weight is not None)
        return {*parents, *(queue for queue in path if queues[queue].backfill_seconds is not None)}
