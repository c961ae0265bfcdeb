"""The waiting pods that are ahead of one pod and could use the same room."""

import math
from collections.abc import Hashable

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.cycle import MOST_VISITS, AdmissionCycle
from extender.queueing.pod_sets import has_started
from extender.queueing.reclaimed import goes_first
from extender.scheduling.evaluator import evaluate, evaluate_some
from extender.scheduling.queue_room import backfill_seconds, fits_queue, is_overdue, rooms
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes, plain_limits
from extender.state.cluster import Cluster
from extender.state.queues.classes import (
    ClassKey,
    EquivalenceClass,
    GangKey,
    Path,
    Rank,
    Standing,
    size_and_constraints,
)
from extender_core.fit import Check, NodeLimit, SharedLimit, fit
from extender_core.ledger import Plane
from extender_core.offer import Offer, Reason, Verdict

QUEUE_ORDER = "queue_order"
# This bounds the work of one call, however many pods wait.
MOST_PODS_AHEAD = 16
_PLANES = Plane.ALLOCATABLE, Plane.REQUESTED, Plane.EXPECTED
_UNSETTLED = Reason(QUEUE_ORDER, "node(s) had pods on their way to the last room that Berth has seen")


def checks_for_pods_ahead(cluster: Cluster, pod: Pod) -> list[Check]:
    """Keeps a pod out of the room that the pods ahead of it can use, in its queue and on nodes."""
    requests, path = pod.charge, cluster.queues.route(cluster.account_for(pod)).charged
    if _skips_the_order(cluster, pod) or not fits_queue(cluster, path, requests):
        return []
    ahead, checks = PodsAhead(cluster, pod, requests), list[Check]()
    with cluster.fork():
        ahead.place(cluster.waiting.rank_of(pod))
        for queue, name, room in ahead.queue_rooms():
            reason = ahead.reason(
                f"queue {queue} keeps its {name} for pods that are ahead in line", "queue", (queue, name)
            )
            checks.append(SharedLimit(reason, name, requests[name], room))
        if ahead.nodes:
            offer = Offer.of(cluster.ledger, list(ahead.nodes))
            evaluate_some(cluster, pod, lambda rule: not rule.reads_only_the_node, offer)
            fit(offer, plain_limits(cluster, pod, Plane.EXPECTED), pod.priority, pod.uid)
            reason = ahead.reason("insufficient room beside the pods that are ahead in line", "nodes")
            kept = offer.names(Verdict.CONTESTED, Verdict.REFUSED)
            checks.append(cluster.columns.among(reason, kept, inside=False))
    # kube-scheduler may have seen room freed that Berth hasn't, and so hasn't offered to the pods ahead.
    if cluster.assumed and ahead.may_compete_for_nodes():
        for name, amount in amounts_on_nodes(cluster, pod):
            *columns, assumed = (cluster.ledger.column(plane, name) for plane in _PLANES)
            checks.append(
                NodeLimit(_UNSETTLED, name, amount, *columns, contested=_UNSETTLED, assumed=assumed)
            )
    return checks


def may_wait_for_nodes(cluster: Cluster, pod: Pod) -> bool:
    """Whether room that Berth has not seen freed yet could be due to a pod that is ahead of this one."""
    return not _skips_the_order(cluster, pod) and PodsAhead(cluster, pod, {}).may_compete_for_nodes()


def _skips_the_order(cluster: Cluster, pod: Pod) -> bool:
    if pod.nominated or cluster.waiting.is_admitted(pod) or goes_first(cluster, pod):
        return True
    # The rest of a gang that has started only in part comes before everything else.
    gang = cluster.waiting.partly_started.get(cluster.waiting.gang_key_of(pod) or ("", "", ""))
    return gang is not None and has_started(cluster, gang)


def can_be_counted_on(pod_class: EquivalenceClass) -> bool:
    """Whether the pods would start if they had room, as far as Berth can tell."""
    # kube-scheduler may be refusing a pod over a volume or a device.
    if pod_class.key.standing is Standing.UNSCHEDULABLE:
        return not pod_class.key.has_claims
    return pod_class.key.standing is not Standing.NEW


class PodsAhead:
    """`amounts` is what the pod, or its whole gang, asks of its queue."""

    def __init__(self, cluster: Cluster, pod: Pod, amounts: Amounts, gang: GangKey | None = None) -> None:
        self.nodes: set[str] = set()  # Room on these nodes is kept for the pods ahead.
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

    def place(self, rank: Rank) -> None:
        """Place those that are ahead of `rank`. The caller must hold a fork."""
        cluster, placed = self._cluster, 0
        paths = [path for path in cluster.waiting.queues if self._bears_on(path)]
        if not (paths or cluster.waiting.partly_started) or goes_first(cluster, self._pod):
            return
        cycle = AdmissionCycle(cluster, self._takes_part, MOST_VISITS).run(paths, (self._path, rank))
        for admitted in cycle:
            self.first = self.first or admitted.plan[0].pod
            self._charged.update(admitted.key.path)
            if admitted.completes_gang or self._competes_for_nodes(admitted.key, admitted.rank):
                self.nodes.update(each.node for each in admitted.plan if each.node)
            # A large gang that only has room kept must not hide one that waits for other nodes.
            if (placed := placed + (len(admitted.plan) if admitted.starts else 1)) >= MOST_PODS_AHEAD:
                self._saw_all = next(cycle, None) is None
                return

    def queue_rooms(self) -> list[tuple[str, str, int]]:
        """What the pods ahead have left in the pod's queues. Call it in the same fork."""
        wanted = self._cluster.waiting.wanted.by_queue
        # Behind more pods than were looked at, a pod goes on only if there is room for all who wait.
        return [
            (queue, name, room if self._saw_all else room - wanted[queue].get(name, 0))
            for queue, name, room in rooms(self._cluster, self._path, self._amounts)
            if queue in self._charged and queue in self._scarce
        ]

    def may_compete_for_nodes(self) -> bool:
        waiting = self._cluster.waiting
        return bool(waiting.partly_started) or any(
            self._shares_an_order(path) or is_overdue(self._cluster, path, classes.heads[0])
            for path, classes in waiting.queues.items()
        )

    def reason(self, text: str, code: str, subject: tuple[str, ...] = ()) -> Reason:
        return Reason(QUEUE_ORDER, text, False, code, subject, (self.first.key,) if self.first else ())

    def _bears_on(self, path: Path) -> bool:
        if self._gang or not self._scarce.isdisjoint(path):
            return True
        return self._shares_an_order(path) or backfill_seconds(self._cluster, path) < math.inf

    def _takes_part(self, pod_class: EquivalenceClass, rank: Rank) -> bool:
        key, waiting = pod_class.key, self._cluster.waiting
        if key.scheduler != self._pod.scheduler and key.scheduler not in waiting.schedulers:
            return False
        if (self._gang and key.gang == self._gang) or (waiting.absent and waiting.is_absent(key)):
            return False
        if key.gang in waiting.partly_started:
            return True
        if self._shares_a_max(key):
            return can_be_counted_on(pod_class) or self._competes_for_nodes(key, rank)
        return self._competes_for_nodes(key, rank) and not self._has_many_nodes(pod_class)

    def _has_many_nodes(self, pod_class: EquivalenceClass) -> bool:
        """Whether the pods fit on so many nodes that none need be kept for them."""
        if pod_class.key.gang or len(self._cluster.nodes) <= MOST_PODS_AHEAD:
            return False
        if (alike := size_and_constraints(pod_class.head)) not in self._roomy:
            counts = evaluate(self._cluster, pod_class.head).offer.counts()
            self._roomy[alike] = counts[Verdict.PASSED] > MOST_PODS_AHEAD
        return self._roomy[alike]

    def _shares_a_max(self, key: ClassKey) -> bool:
        return not self._scarce.isdisjoint(key.path)

    def _competes_for_nodes(self, key: ClassKey, rank: Rank) -> bool:
        """Where the user has asked for no more than a max, nodes are left to kube-scheduler's own order."""
        if key.gang and (self._gang or self._shares_a_max(key)):
            return True
        return self._shares_an_order(key.path) or is_overdue(self._cluster, key.path, rank)

    def _shares_an_order(self, other: Path) -> bool:
        """Whether both are in one queue that has a weight or a backfill time, or in siblings with weights."""
        memo, key = self._cluster.memo, (PodsAhead, self._path, other)
        if key not in memo:
            memo[key] = not self._orders_over(self._path).isdisjoint(self._orders_over(other))
        return bool(memo[key])

    def _orders_over(self, path: Path) -> set[Path | str]:
        queues = self._cluster.policy.queues
        parents = (path[depth + 1 :] for depth, queue in enumerate(path) if queues[queue].weight is not None)
        # A guarantee holds against every other queue.
        everyone = ["guaranteed"] if path and self._cluster.policy.has_guarantees else []
        return {*everyone, *parents, *(queue for queue in path if queues[queue].backfill_seconds is not None)}
