"""Whether a gang can start with one of its members on an offered node, and where the others would go."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.model.pod import Pod
from extender.queueing.gang_placement import Seat, Seating, shape_of, without_holds
from extender.queueing.pod_sets import PodSet, has_started, pod_sets_of, total_of
from extender.queueing.pods_ahead import Rivals
from extender.scheduling.queue_room import exceeded_max, rooms
from extender.scheduling.rule import OutOfTurn
from extender.state.cluster import Cluster
from extender.state.placeholders import HeldPlace
from extender.state.queues.classes import Standing, has_claims
from extender.state.queues.gangs import Gang
from extender_core.offer import Offer, Verdict


class Hindrance(NamedTuple):
    """Why a gang can't start. The text follows the gang's name."""

    text: str
    resource: str = ""
    needed: int = 1
    room: int = 0


class Candidate(NamedTuple):
    """A gang that has not started, has all its members, and fits in its queue."""

    gang: Gang
    terms: Terms
    wants: list[PodSet]


@contextmanager
def as_member(cluster: Cluster, pod: Pod) -> Iterator[Gang | None]:
    """A fork in which the pod waits in its gang, even if the watch has not shown it so yet."""
    with cluster.fork():
        if cluster.pods.get(pod.uid) != pod:
            cluster.put_pod(pod)
        entry = cluster.waiting.entries.get(pod.uid)
        yield entry.gang if entry and entry.pod_class else None


def examine(cluster: Cluster, gang: Gang, pod: Pod) -> Candidate | Hindrance | None:
    """None means that the member may go ahead by itself. This looks at no node."""
    terms = gang.terms
    if terms is None or has_started(cluster, gang):
        return None
    if isinstance(terms, str):
        return Hindrance(f"can't start: {terms}")
    wants = pod_sets_of(cluster, gang, terms, pod)
    if wants is None:
        return Hindrance(f"waits until all of its {terms.size} members exist and can be scheduled")
    total, path = total_of(wants), cluster.queues.route(cluster.account_for(pod)).charged
    never = exceeded_max(cluster, path, total)
    for queue, name, room in rooms(cluster, path, total, admitted=bool(gang.admitted)):
        if never == (queue, name):
            return Hindrance(
                f"can't start: it needs more {name} than queue {queue}'s max", name, total[name], room
            )
        if total[name] > room and not never:
            return Hindrance(f"would take queue {queue} past its max for {name}", name, total[name], room)
    return Candidate(gang, terms, wants)


def plan_start(
    cluster: Cluster, evaluate: OutOfTurn, candidate: Candidate, pod: Pod, offer: Offer
) -> list[Seat] | Hindrance:
    gang, terms, wants = candidate
    if unproven := _unproven_member(cluster, wants, pod):
        return Hindrance(f"waits until the scheduler finds a node for its member {unproven.name[:253]}")
    with cluster.fork():
        total = total_of(wants)
        rivals = Rivals(cluster, pod, total, gang.key)
        if not gang.admitted:
            rivals.let_go_first(evaluate, gang.waiting.heads[0])
        for queue, name, room in rivals.queue_rooms():
            if total[name] > room:
                return Hindrance(f"waits for its turn in queue {queue}", name, total[name], room)
        if seats := Seating(cluster, evaluate).seat_together(wants, pod, offer):
            return seats
    if rivals.first:
        return Hindrance("waits for its turn, and for room on nodes")
    return Hindrance(f"waits for room on nodes for all of its {terms.size} members")


def plan_again(
    cluster: Cluster, evaluate: OutOfTurn, held: list[HeldPlace], pod: Pod, offer: Offer
) -> list[Seat]:
    """No node that is `held` for the pod was offered. Returns its new seat, and any that change with it."""
    key, passing = held[0].gang, set(offer.names(Verdict.PASSED, Verdict.CROWDED))
    others = [each for each in cluster.holds.by_gang[key].values() if each is not held[0]] if key else []
    others.sort(key=lambda each: each.pod.uid)
    # Planning the whole gang again for each member would take a time that grows with the square of its size.
    for other in (each for each in others if each.node in passing) if not has_claims(pod) else ():
        if shape_of(other.pod) == shape_of(held[0].pod) == shape_of(pod) and not has_claims(other.pod):
            return [Seat(pod, other.node), Seat(other.pod, held[0].node, other.awaited, other.task_group)]
    if not any(_minds_neighbours(each.pod) for each in (held[0], *others)) and not _minds_neighbours(pod):
        with without_holds(cluster, held):
            if node := Seating(cluster, evaluate).node_for(pod, offer.survivors()):
                return [Seat(pod, node)]
    wants = [PodSet.of(pod), *(PodSet.of(each.pod) for each in others)]
    with cluster.fork():
        for hold in (held[0], *others):
            cluster.holds.drop(hold.pod.uid)
        seats = Seating(cluster, evaluate).seat_together(wants, pod, offer)
    awaited = {each.pod.uid: each.task_group for each in others if each.awaited}
    return [Seat(each.pod, each.node, each.pod.uid in awaited, awaited.get(each.pod.uid)) for each in seats]


def _minds_neighbours(pod: Pod) -> bool:
    return bool(pod.constraints.affinity or pod.constraints.anti_affinity or pod.constraints.spread)


def _unproven_member(cluster: Cluster, wants: list[PodSet], asking: Pod) -> Pod | None:
    """The sidecar knows that a pod's volumes and devices will do only once it is asked about the pod."""
    if asking.scheduler not in cluster.waiting.schedulers:
        return None
    for want in wants:
        # A member that must be near another comes only after that one.
        if want.source is None or not has_claims(want.example) or want.example.constraints.affinity:
            continue
        pod_class = cluster.waiting.entries[want.example.uid].pod_class
        for pod in (
            islice(want.source, want.number)
            if pod_class and pod_class.key.standing is not Standing.REFUSED
            else ()
        ):
            if pod.uid != asking.uid and pod.uid not in cluster.waiting.refused:
                return pod
    return None
