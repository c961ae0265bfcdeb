"""A pod waits while it would take room that a pod ahead of it in line can use."""

from collections.abc import Hashable

from extender.model.pod import Pod
from extender.queueing.gang_placement import amounts_on_nodes
from extender.queueing.pod_sets import has_started
from extender.queueing.pods_ahead import Rivals
from extender.scheduling.queue_room import fits_queue
from extender.scheduling.rule import CycleState, Measure, Obstacle, Rule
from extender.state.cluster import Cluster
from extender_core.column import Column
from extender_core.fit import Check, NodeLimit, SharedLimit
from extender_core.ledger import Plane


class QueueOrder(Rule):
    name = "queue_order"
    binds_critical_pods = False
    needs_the_line = counts_room = True

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        """The pod's place in line is left out, so of two pods that agree in this, only one may pass."""
        return cluster.account_for(pod), pod.footprint, cluster.waiting.is_admitted(pod)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return False

    def checks(self, cycle: CycleState) -> list[Check]:
        return cycle.once(self._judge)[0]

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> list[Obstacle]:
        first = cycle.once(self._judge)[1]
        return [measure.obstacle(holders=(first.key,) if first else ()) for measure in failed]

    def _judge(self, cycle: CycleState) -> tuple[list[Check], Pod | None]:
        """Returns the checks, and the first pod that is ahead."""
        cluster, pod, evaluate = cycle.cluster, cycle.pod, cycle.evaluate_out_of_turn
        if evaluate is None or _needs_no_turn(cluster, pod):
            return [], None
        requests = pod.footprint.requests
        if not fits_queue(cluster, cluster.queues.route(cluster.account_for(pod)).charged, requests):
            return [], None
        rivals = Rivals(cluster, pod, requests)
        with cluster.fork():
            rivals.let_go_first(evaluate, cluster.waiting.rank_of(pod))
            checks: list[Check] = [
                SharedLimit(
                    self.reason(f"queue {queue} keeps its {name} for pods that are ahead in line"),
                    name,
                    requests[name],
                    room,
                )
                for queue, name, room in rivals.queue_rooms()
            ]
            return checks + self._node_checks(cycle, rivals.nodes), rivals.first

    def _node_checks(self, cycle: CycleState, nodes: set[str]) -> list[Check]:
        """The fork ends before the checks run, so they take a copy of the room that is left."""
        cluster, ledger, checks = cycle.cluster, cycle.cluster.ledger, list[Check]()
        reason = self.reason("node(s) had room kept for pods that are ahead in line")
        rows = [ledger.row(node) for node in nodes]
        for name, amount in amounts_on_nodes(cluster, cycle.pod) if rows else ():
            allocatable, left, kept = ledger.column(Plane.ALLOCATABLE, name), Column(), Column()
            taken = [ledger.column(each, name) for each in (Plane.REQUESTED, Plane.RESERVED, Plane.EXPECTED)]
            taken.append(cluster.holds.columns.get(name) or Column())
            for row in rows:
                left[row], kept[row] = max(allocatable[row] - sum(each[row] for each in taken), 0), 1
            checks.append(NodeLimit(reason, name, amount, left, where=kept))
        return checks


def _needs_no_turn(cluster: Cluster, pod: Pod) -> bool:
    line = cluster.waiting
    if pod.nominated or line.is_admitted(pod):
        return True
    if (key := line.gang_key_of(pod)) is None:
        return False
    # A gang takes one turn for all of its minimum, and its own rule waits for that.
    gang = line.gangs.get(key)
    if gang is None or gang.terms is None:
        return gang is None
    return not has_started(cluster, gang) or key in line.partly_started or bool(cluster.holds_open_to(pod))
