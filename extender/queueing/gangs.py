"""Whether a gang can start with one of its members on an offered node, and where the others would go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.model.pod import Pod
from extender.queueing.gang_placement import place_together
from extender.queueing.pod_sets import PodSet, has_started, pod_sets_of, total_in, total_of
from extender.queueing.pods_ahead import PodsAhead
from extender.scheduling.evaluator import Evaluation, evaluate
from extender.scheduling.placement import find_node
from extender.scheduling.queue_room import exceeded_max, rooms
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender.state.queues.classes import Standing, has_claims, size_and_constraints
from extender.state.queues.gangs import Gang
from extender_core.fit import Check, SharedLimit
from extender_core.offer import Offer, Reason, Verdict

GANG = "gang"
UNSEEN_MEMBER = "unseen_member"
_ELSEWHERE = Reason(GANG, "outside its gang's plan", code="plan")


class Hindrance(NamedTuple):
    """Why a gang can't start. The text follows the gang's name."""

    code: str
    text: str
    resource: str = ""
    needed: int = 1
    room: int = 0

    def as_check(self, cluster: Cluster, member: Pod) -> Check:
        namespace, _, name = cluster.waiting.gang_key_of(member) or ("", "", "")
        reason = Reason(GANG, f"gang {namespace[:63]}/{name[:253]} {self.text}", code=self.code, subject=name)
        return SharedLimit(reason, self.resource, self.needed, self.room)


class ReadyGang(NamedTuple):
    """A gang that has not started, has all its members, and fits in its queue."""

    gang: Gang
    terms: Terms
    pod_sets: list[PodSet]


@contextmanager
def as_member(cluster: Cluster, pod: Pod) -> Iterator[Gang | None]:
    """Yields the pod's gang if that has not started. The pod waits in it, even if the watch is late."""
    key = cluster.waiting.gang_key_of(pod)
    if key is None or (key in cluster.waiting.gangs and has_started(cluster, cluster.waiting.gangs[key])):
        yield None
        return
    with cluster.fork():
        if cluster.pods.get(pod.uid) != pod:
            cluster.put_pod(pod)
        entry = cluster.waiting.entries.get(pod.uid)
        yield entry.gang if entry and entry.pod_class else None


def examine(cluster: Cluster, gang: Gang, pod: Pod) -> ReadyGang | Hindrance | None:
    """None means that the member may go ahead by itself. This looks at no node."""
    terms = gang.terms
    if terms is None or has_started(cluster, gang):
        return None
    if isinstance(terms, str):
        return Hindrance("invalid", f"can't start: {terms}")
    pod_sets = pod_sets_of(cluster, gang, terms, pod)
    if pod_sets is None:
        return Hindrance("members", f"waits until all of its {terms.size} members exist and can be scheduled")
    path = cluster.queues.route(cluster.account_for(pod)).charged
    totals = {queue: total_in(cluster, queue, pod_sets) for queue in path}
    never = next(filter(None, (exceeded_max(cluster, (queue,), totals[queue]) for queue in path)), None)
    for queue, total in totals.items():
        for _, name, room in rooms(cluster, (queue,), total, admitted=bool(gang.admitted)):
            if never == (queue, name):
                text = f"can't start: it needs more {name} than queue {queue}'s max"
                return Hindrance("too_large", text, name, total[name], room)
            if total[name] > room and not never:
                text = f"would take queue {queue} past its max for {name}"
                return Hindrance("queue", text, name, total[name], room)
    return ReadyGang(gang, terms, pod_sets)


def plan_start(cluster: Cluster, ready: ReadyGang, pod: Pod, offer: Offer) -> list[Placeholder] | Hindrance:
    gang, terms, pod_sets = ready
    if unproven := _unproven_member(cluster, pod_sets, pod):
        return Hindrance(
            "unproven", f"waits until the scheduler finds a node for its member {unproven.name[:253]}"
        )
    with cluster.fork():
        total = total_of(pod_sets)
        ahead = PodsAhead(cluster, pod, total, gang.key)
        if not gang.admitted:
            ahead.place(gang.waiting.heads[0])
        for queue, name, room in ahead.queue_rooms():
            if total[name] > room:
                return Hindrance(
                    "queue_order", f"waits for its turn in queue {queue}", name, total[name], room
                )
        plan = place_together(cluster, pod_sets, pod, offer)
    if plan:
        return for_gang(cluster, plan, pod, terms)
    if ahead.first:
        return Hindrance("node_order", "waits for its turn, and for room on nodes")
    return Hindrance("nodes", f"waits for room on nodes for all of its {terms.size} members")


def for_gang(cluster: Cluster, plan: list[Placeholder], member: Pod, terms: Terms) -> list[Placeholder]:
    """Gives a plan's placeholders the gang, its queue and its deadline."""
    gang, account = cluster.waiting.gang_key_of(member), cluster.account_for(member)
    deadline, is_admitted = cluster.clock() + terms.hold_seconds, cluster.waiting.is_admitted
    return [
        each._replace(gang=gang, deadline=deadline, account=None if is_admitted(each.pod) else account)
        for each in plan
    ]


def hold_to_plan(evaluation: Evaluation, plan: list[Placeholder] | Hindrance) -> list[Placeholder]:
    """Leaves the pod only the node that the plan has for it, or none. Returns the plan's placeholders."""
    cluster, pod = evaluation.cycle.cluster, evaluation.cycle.pod
    if isinstance(plan, Hindrance):
        evaluation.narrow([plan.as_check(cluster, pod)])
        return []
    if node := next((each.node for each in plan if each.pod.uid == pod.uid), None):
        evaluation.narrow([cluster.columns.among(_ELSEWHERE, [node])])
    return plan


def placeholders_for(cluster: Cluster, member: Pod) -> list[Placeholder]:
    kept = cluster.placeholders_open_to(member)
    return [each for each in kept if each.cause is not PlaceholderCause.WAKE_UP]


def follow_plan(
    cluster: Cluster,
    pod: Pod,
    kept: list[Placeholder],
    offer: Offer,
    verdicts: Callable[[], Evaluation],
    *,
    sampled: bool,
) -> tuple[Evaluation, list[Placeholder]]:
    """`kept` is open to the member. Returns its verdicts, and the placeholders of its gang that change."""
    offered = set(offer.names(Verdict.PASSED, Verdict.REFUSED))
    taken = next((each for each in kept if each.node in offered), kept[0])
    others = list(cluster.placeholders.by_gang[taken.gang].values()) if taken.gang else []
    others = [each for each in others if each is not taken]
    own, moved = taken._replace(pod=pod, awaited=False), []
    # Planning the whole gang again for each member would take a time that grows with the square of its size.
    alike = (each for each in others if each.node in offered and _may_swap(pod, taken.pod, each.pod))
    if taken.node not in offered and (other := min(alike, key=lambda each: each.pod.uid, default=None)):
        own, moved = own._replace(node=other.node), [other._replace(node=taken.node)]
    with cluster.fork():
        cluster.placeholders.drop(taken.pod.uid)
        for each in (own, *moved):
            cluster.placeholders.add(each)
        evaluation = verdicts()
        if own.node in evaluation.passing:
            # The member takes the placeholder that is on its node.
            moved += [taken._replace(node=own.node)] if moved else []
            hold_to_plan(evaluation, [own])
            return evaluation, moved
    plan = _plan_again(cluster, own, taken, others, offered)
    elsewhere = Offer.of(cluster.ledger, [taken.node] if taken.node and taken.node not in offered else [])
    if not plan and sampled and evaluate(cluster, pod, elsewhere).passes:
        unoffered = Hindrance("unoffered", "holds room for it on a node that was not offered")
        return evaluation, hold_to_plan(evaluation, unoffered)
    # If the plan is broken, some members may be running, so this one takes any room that has no placeholder.
    with cluster.fork():
        for each in plan:
            cluster.placeholders.add(each)
        evaluation = verdicts()
    node = plan[0].node if plan else find_node(cluster, pod, offer.survivors())
    lost = Hindrance("lost", "has lost the room that it held for this member")
    hold_to_plan(evaluation, [own._replace(node=node)] if node else lost)
    return evaluation, plan


def _plan_again(
    cluster: Cluster, own: Placeholder, taken: Placeholder, others: list[Placeholder], offered: set[str]
) -> list[Placeholder]:
    """The member can't have its node. Returns `taken` on a new one, and the others that move with it."""
    pod, offer = own.pod, Offer.of(cluster.ledger, sorted(offered))
    if not any(_minds_neighbours(cluster, each.pod) for each in (own, *others)):
        if node := find_node(cluster, pod, offer):
            return [taken._replace(node=node)]
        offer.reset()
    others = sorted(others, key=lambda each: each.pod.uid)
    with cluster.fork():
        for each in (taken, *others):
            cluster.placeholders.drop(each.pod.uid)
        plan = place_together(cluster, [PodSet.of(each.pod) for each in (own, *others)], pod, offer)
    nodes = {each.pod.uid: each.node for each in plan}
    moved = (each._replace(node=nodes[each.pod.uid]) for each in others)
    return [taken._replace(node=nodes[pod.uid]), *moved] if plan else []


def _may_swap(*pods: Pod) -> bool:
    return len(set(map(size_and_constraints, pods))) == 1 and not any(map(has_claims, pods))


def _minds_neighbours(cluster: Cluster, pod: Pod) -> bool:
    return bool(pod.constraints.affinity or pod.constraints.anti_affinity or cluster.hard_spread_of(pod))


def _unproven_member(cluster: Cluster, pod_sets: list[PodSet], asking: Pod) -> Pod | None:
    """The sidecar knows that a pod's volumes and devices will do only once it is asked about the pod."""
    waiting = cluster.waiting
    for pod_set in pod_sets if asking.scheduler in waiting.schedulers else ():
        # A member that must be near another comes only after that one.
        if pod_set.source is None or not has_claims(pod_set.example) or pod_set.example.constraints.affinity:
            continue
        pod_class = waiting.entries[pod_set.example.uid].pod_class
        if pod_class and pod_class.key.standing is not Standing.REFUSED:
            for pod in islice(pod_set.source, pod_set.number):
                if pod.uid != asking.uid and pod.uid not in waiting.refused:
                    return pod
    return None
