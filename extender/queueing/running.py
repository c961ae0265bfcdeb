"""What a running process does about the line: it holds room for gangs, and notices who misses a turn."""

from collections.abc import Callable, Iterator
from itertools import islice

from extender.config.gangs import Terms
from extender.model.pod import Pod
from extender.queueing.cycle import MOST_VISITS, Turn, Turns
from extender.queueing.gang_placement import Seat, Seating
from extender.queueing.gangs import Candidate, as_member, examine, plan_again, plan_start
from extender.queueing.pod_sets import members_of, pod_sets_of, total_of
from extender.queueing.pods_ahead import MOST_TURNS
from extender.scheduling.evaluator import evaluate_out_of_turn
from extender.scheduling.queue_room import rooms
from extender.state.cluster import Cluster
from extender.state.placeholders import HeldPlace
from extender.state.queues.classes import EquivalenceClass, GangKey, Rank
from extender.state.queues.gangs import Gang
from extender_core.offer import Offer
from extender_core.score import name_at

# This is longer than kube-scheduler's ten-second back-off.
TURN_SECONDS = 12
# kube-scheduler retries every waiting pod within this time.
ABSENT_SECONDS = 300


def admit_gang(cluster: Cluster, pod: Pod, offer: Offer, position: int) -> None:
    """A member has passed on the node at `position`, so hold the room that the rest of its gang needs."""
    if (
        position < 0
        or (key := cluster.waiting.gang_key_of(pod)) is None
        or cluster.is_placed_or_gone(pod.uid)
    ):
        return
    node = name_at(offer, position)
    only = Offer.of(cluster.ledger, [node])
    if held := cluster.holds_open_to(pod):
        is_as_planned = any(each.node == node for each in held)
        if not is_as_planned and (seats := plan_again(cluster, evaluate_out_of_turn, held, pod, only)):
            cluster.holds.drop(held[0].pod.uid)
            hold_seats(cluster, pod, seats, key, held[0].deadline)
        return
    with as_member(cluster, pod) as gang:
        if not isinstance(found := gang and examine(cluster, gang, pod), Candidate):
            return
        plan = plan_start(cluster, evaluate_out_of_turn, found, pod, only)
    if isinstance(plan, list):
        hold_seats(cluster, pod, plan, key, cluster.clock() + found.terms.hold_seconds)


def hold_seats(
    cluster: Cluster, member: Pod, seats: list[Seat], gang: GangKey | None, deadline: float
) -> None:
    account = cluster.account_for(member)
    for pod, node, awaited, task_group in seats:
        charged = None if cluster.waiting.is_admitted(pod) else account
        cluster.holds.add(HeldPlace(pod, node, charged, deadline, gang, awaited, task_group))
    if gang is not None:
        cluster.holds.granted.add(gang)


def resume_gang(cluster: Cluster, gang: Gang) -> None:
    """Hold room for the rest of a gang that began to start before this process did, or without it."""
    if gang.key in cluster.holds.granted or not (gang.placed or gang.admitted):
        return
    if not isinstance(terms := gang.terms, Terms) or (wants := pod_sets_of(cluster, gang, terms)) is None:
        return
    member, line = next(members_of(gang)), cluster.waiting
    # Another scheduler, such as YuniKorn itself, looks after its own gangs.
    if not (member.scheduler in line.schedulers or member.scheduler in line.gated or member.admitted):
        return
    total, path = total_of(wants), cluster.queues.route(cluster.account_for(member)).charged
    if not wants:
        cluster.holds.granted.add(gang.key)
        return
    if any(total[name] > room for _, name, room in rooms(cluster, path, total, admitted=bool(gang.admitted))):
        return
    if seats := Seating(cluster, evaluate_out_of_turn).seat_together(wants):
        hold_seats(cluster, member, seats, gang.key, cluster.clock() + terms.hold_seconds)


def due_turns(cluster: Cluster, takes_part: Callable[[EquivalenceClass, Rank], bool]) -> list[Turn]:
    """The first few pods and gangs that could start now."""
    with cluster.fork():
        turns = Turns(cluster, evaluate_out_of_turn, takes_part, MOST_VISITS).take(
            list(cluster.waiting.queues)
        )
        return list(islice((turn for turn in turns if turn.starts), 2 * MOST_TURNS))


class AdmissionTimer:
    """Takes the turn from a pod that could start and doesn't. Something that Berth can't see holds it up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due_since: dict[str, float] = {}

    def note(self, due: list[Turn]) -> None:
        cluster, line, now = self._cluster, self._cluster.waiting, self._cluster.clock()
        since = {uid: when for uid, when in self._due_since.items() if uid in cluster.assumed.promised}
        for turn in due:
            since[turn.rank.uid] = self._due_since.get(turn.rank.uid, now)
            if now - since[turn.rank.uid] >= TURN_SECONDS:
                line.set_absent(turn.pod_class, now)
                del since[turn.rank.uid]
        self._due_since = since
        line.absent = {key: when for key, when in line.absent.items() if now - when < ABSENT_SECONDS}


class Admissions:
    """Tells the sidecar whose turn it is, and holds room again for gangs after a restart."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timer = AdmissionTimer(cluster)
        self._resumed_for: set[str] = set()  # These schedulers' gangs have had their room held again.

    def begin_attempt(self, pod: Pod) -> None:
        self._cluster.waiting.set_present(pod.uid)
        self._resume()

    def due(self) -> Iterator[str]:
        """The UIDs of the pods whose turn it is, and of those that room is held for."""
        cluster, line = self._cluster, self._cluster.waiting
        if cluster.policy.mode != "enforce" or not (
            line.may_hold_anyone_up or line.absent or cluster.holds.items
        ):
            return
        self._resume()
        turns = due_turns(
            cluster,
            lambda pod_class, _: (
                pod_class.key.scheduler in line.schedulers and not line.is_absent(pod_class.key)
            ),
        )
        self._timer.note(turns)
        yield from list(cluster.holds.items)
        yield from (seat.pod.uid for turn in turns for seat in turn.seats)

    def _resume(self) -> None:
        """Holds room for the partly started gangs of each scheduler, when it first calls this process."""
        cluster = self._cluster
        if not cluster.synced or len(self._resumed_for) == len(cluster.waiting.schedulers):
            return
        self._resumed_for = set(cluster.waiting.schedulers)
        if cluster.policy.mode == "enforce":
            for gang in list(cluster.waiting.gangs.values()):
                resume_gang(cluster, gang)
