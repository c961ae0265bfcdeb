"""Which gates to lift next."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable
from itertools import islice

from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.queueing.cycle import Turn, Turns
from extender.queueing.gang_placement import Seat, Seating, shape_of
from extender.queueing.pod_sets import PodSet
from extender.queueing.pods_ahead import can_be_counted_on
from extender.queueing.running import AdmissionTimer, hold_seats, resume_gang
from extender.scheduling.evaluator import evaluate_out_of_turn
from extender.state.cluster import Cluster
from extender.state.queues.classes import EquivalenceClass, Rank, Standing
from extender_core.ledger import Plane

# A released pod's node is held until the pod is bound, or for this long.
NODE_HOLD_SECONDS = 30
# kube-scheduler has usually placed a released pod by now, if it is going to.
PLACING_SECONDS = 3


def pods_to_ungate(
    cluster: Cluster, timer: AdmissionTimer, most: int, set_aside: Container[str] = ()
) -> list[Pod]:
    """Returns about `most` gated pods, and counts them as admitted. A gang is never divided."""
    line, now = cluster.waiting, cluster.unix_time()
    if cluster.policy.mode == "shadow":
        # This includes the pods that are not in line yet, because they have another tool's gate too.
        gated = (pod for pod in cluster.pods.values() if GATE in pod.gates and not line.is_admitted(pod))
        pods = list(islice((pod for pod in gated if pod.uid not in set_aside), most))
        for pod in pods:
            line.set_released(pod.uid, now)
        return pods
    _move_displaced_holds(cluster)
    turns = _take_turns(cluster, most, set_aside)
    timer.note([turn for turn in turns if not any(seat.pod.gates for seat in turn.seats)])
    released = []
    for turn in turns:
        if gated_seats := [seat for seat in turn.seats if seat.pod.gates]:
            for seat in gated_seats:
                cluster.take_hold(seat.pod, seat.node)
                line.set_released(seat.pod.uid, now)
            released += [seat.pod for seat in gated_seats]
            member = gated_seats[0].pod
            hold_seats(cluster, member, gated_seats, None, cluster.clock() + NODE_HOLD_SECONDS)
            if turn.terms:
                rest = [seat for seat in turn.seats if not seat.pod.gates]
                hold_seats(
                    cluster, member, rest, turn.pod_class.gang, cluster.clock() + turn.terms.hold_seconds
                )
    return released


def resume_ungated(cluster: Cluster) -> None:
    """Hold nodes for the pods that an earlier process released, and that are not bound yet."""
    for gang in list(cluster.waiting.gangs.values()):
        resume_gang(cluster, gang)
    seating = Seating(cluster, evaluate_out_of_turn)
    for pod, *_ in [each for each in cluster.waiting.entries.values() if each.pod_class]:
        if (
            cluster.waiting.is_admitted(pod)
            and pod.uid not in cluster.holds.items
            and (node := seating.node_for(pod))
        ):
            hold_seats(cluster, pod, [Seat(pod, node)], None, cluster.clock() + NODE_HOLD_SECONDS)


def _move_displaced_holds(cluster: Cluster) -> None:
    """kube-scheduler may put a pod where room was held for another, which will then take room elsewhere."""
    holds, column = cluster.holds, cluster.ledger.column
    columns = {
        name: (held, column(Plane.REQUESTED, name), column(Plane.ALLOCATABLE, name))
        for name, held in holds.columns.items()
    }
    for hold in [each for each in holds.items.values() if each.node]:
        row = cluster.ledger.row(hold.node or "")
        amounts = (columns[name] for name in hold.pod.footprint.requests)
        # A resource that the node doesn't list is not counted there.
        if any(0 < whole[row] < held[row] + used[row] for held, used, whole in amounts):
            holds.drop(hold.pod.uid)
            node = Seating(cluster, evaluate_out_of_turn).node_for(hold.pod)
            holds.add(hold._replace(node=node or hold.node))


def _take_turns(cluster: Cluster, most: int, set_aside: Container[str]) -> list[Turn]:
    line, turns, seated = cluster.waiting, [], 0
    schedulers = set(line.gated)

    def takes_part(pod_class: EquivalenceClass, rank: Rank) -> bool:
        # A pod without a gate keeps its place too, if gated pods use its scheduler and that has tried it.
        if pod_class.key.standing is Standing.GATED:
            return True
        return (
            pod_class.key.scheduler in schedulers
            and can_be_counted_on(pod_class)
            and not line.is_absent(pod_class.key)
        )

    unbound = _JustReleased(cluster)
    with cluster.fork():
        walk = Turns(cluster, evaluate_out_of_turn, takes_part, stand_aside=set_aside)
        for turn in (each for each in walk.take(list(line.queues)) if each.starts):
            if unbound.could_clash_with(turn.seats):
                break
            unbound.add(seat.pod for seat in turn.seats if seat.node and seat.pod.gates)
            turns.append(turn)
            if (seated := seated + len(turn.seats)) >= most:
                break
    return turns


class _JustReleased:
    """Pods that kube-scheduler is about to place, on nodes that may not be the ones planned for them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._seating = cluster, Seating(cluster, evaluate_out_of_turn)
        self._shapes: Counter[Hashable] = Counter()
        self._has_gang = False
        recent = cluster.clock() + NODE_HOLD_SECONDS - PLACING_SECONDS
        holds = cluster.holds.items.values()
        self.add(each.pod for each in holds if each.node and each.gang is None and each.deadline > recent)

    def add(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._shapes[shape_of(pod)] += 1
            self._has_gang = self._has_gang or self._cluster.waiting.mark_of(pod) is not None

    def could_clash_with(self, seats: list[Seat]) -> bool:
        """Whether a pod that was just released could land on the nodes that these seats need.

        Pods that are alike never clash, because they can swap nodes.
        """
        pod, shapes = seats[0].pod, {shape_of(seat.pod) for seat in seats}
        if not (self._shapes and seats[0].node) or len(shapes | self._shapes.keys()) == 1:
            return False
        if self._has_gang or len(seats) > 1:
            return True
        # Each of the others could spoil one place that this pod might take.
        others = self._shapes.total() - self._shapes[shape_of(pod)]
        return self._seating.lacks_room(PodSet(pod, others, None))
