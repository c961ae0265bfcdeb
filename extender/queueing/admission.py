"""Admission to a queue: whether a pod may start now, on which nodes, and what must be kept for its gang."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from extender.model.pod import Pod
from extender.queueing import gangs
from extender.queueing.pods_ahead import QUEUE_ORDER, checks_for_pods_ahead, may_wait_for_nodes
from extender.queueing.reclaimed import reclaimed_for
from extender.scheduling.evaluator import Evaluation, evaluate, without_own_room
from extender.scheduling.rule import Scope
from extender.scheduling.rules.queues import Queues
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender_core.fit import Check
from extender_core.offer import Offer, Verdict

# Refusals with these names come from admission, and from no rule.
ADMISSION_RULES = (QUEUE_ORDER, gangs.GANG)
# Of the nodes that only kube-scheduler finds room on, this many are searched for a gang's members.
_MOST_NODES = 128


class Admission(Struct, frozen=True):
    evaluation: Evaluation
    # A process that lets the pod start commits these. A command discards them.
    placeholders: Sequence[Placeholder] = ()


def admit(
    cluster: Cluster,
    pod: Pod,
    offer: Offer | None = None,
    scope: Scope = Scope.ALL,
    *,
    sampled: bool = False,
    last_resort: bool = True,
) -> Admission:
    """Like `evaluate`, but the pod also waits for the pods ahead of it and for its gang."""
    offer = Offer.of_all(cluster.ledger) if offer is None else offer
    pod = cluster.device_charges.stamped(pod) if cluster.policy.queues else pod
    may_wait = not cluster.policy.is_stock and (cluster.waiting.may_hold_anyone_up or pod.membership.gangs)
    if pod.daemon_set or pod.node or not may_wait:
        return Admission(_evaluate(cluster, pod, offer, sampled, last_resort, scope))
    verdicts = partial(_evaluate, cluster, pod, offer, sampled, last_resort, scope=scope)
    if cluster.placeholders.reclaimed and (reclaimed := reclaimed_for(cluster, pod)):
        with cluster.fork():
            for each in reclaimed:
                cluster.placeholders.drop(each.pod.uid)
            return admit(cluster, pod, offer, scope, sampled=sampled, last_resort=last_resort)
    # 1. A member of a gang that has been admitted goes where the plan says.
    if pod.membership.gangs and (kept := gangs.placeholders_for(cluster, pod)):
        return Admission(*gangs.follow_plan(cluster, pod, kept, offer, verdicts, sampled=sampled))
    with without_own_room(cluster, pod), gangs.as_member(cluster, pod) as gang:
        # 2. A gang that has not started needs all its members, and room for them in its queue.
        found = gangs.examine(cluster, gang, pod) if gang else None
        if isinstance(found, gangs.Hindrance):
            return Admission(verdicts(also=[found.as_check(cluster, pod)]))
        # 3. A single pod gets what the pods ahead of it leave.
        if found is None:
            if scope is Scope.FILTERED and may_wait_for_nodes(cluster, pod):
                scope = Scope.OFFERED
            return Admission(verdicts(scope=scope, yielding=checks_for_pods_ahead(cluster, pod)))
        # 4. A gang is planned around this member, once the pods ahead of it have been placed.
        evaluation = verdicts()
        plan = gangs.plan_start(cluster, found, pod, offer) if evaluation.passes else []
        return Admission(evaluation, gangs.hold_to_plan(evaluation, plan))


def _evaluate(
    cluster: Cluster,
    pod: Pod,
    offer: Offer,
    sampled: bool,
    last_resort: bool,
    scope: Scope,
    also: Sequence[Check] = (),
    yielding: Sequence[Check] = (),
) -> Evaluation:
    """kube-scheduler may see a gang's member go before Berth does. Its word for that room is not final."""
    found = evaluate(
        cluster, pod, offer, scope, sampled=sampled, last_resort=last_resort, also=also, yielding=yielding
    )
    if found.agrees_with_scheduler or not cluster.waiting.gangs or pod.nominated or pod.daemon_set:
        return found
    nodes = offer.names(Verdict.PASSED, Verdict.CROWDED, _MOST_NODES)
    members = (each for node in nodes for each in cluster.placed.on(node) if cluster.waiting.mark_of(each))
    if any(each.owner and (each.priority >= pod.priority or not pod.may_preempt) for each in members):
        return _evaluate(cluster, pod, offer, sampled, last_resort, Scope.OFFERED, also, yielding)
    return found


def once_watch_shows(cluster: Cluster, pod: Pod, admission: Admission) -> Admission:
    """Starts no gang for a member that the watch has not shown waiting.

    The watch keeps the API server's order, so until then it may also hide the last member of an older gang.
    """
    if not admission.placeholders or cluster.freshness.has_shown(pod) or cluster.waiting.is_admitted(pod):
        return admission
    known = cluster.pods.get(pod.uid)
    if (known and not known.gates) or gangs.placeholders_for(cluster, pod):
        return admission
    unseen = gangs.Hindrance(gangs.UNSEEN_MEMBER, "waits until Berth has seen all of its members")
    return Admission(admission.evaluation, gangs.hold_to_plan(admission.evaluation, unseen))


def is_limited(cluster: Cluster, pod: Pod) -> bool:
    """Whether the policy and the pod alone show a limit, which must hold even while Berth is stale."""
    is_member = cluster.waiting.mark_of(pod) is not None
    return not pod.daemon_set and (is_member or Queues().is_at_stake(cluster, pod))


def allows_preemption(cluster: Cluster, pod: Pod) -> bool:
    """A member would otherwise evict pods for a gang that may never start."""
    with gangs.as_member(cluster, pod) as gang:
        return gang is None or gangs.examine(cluster, gang, pod) is None
