"""The decisions behind filter, prioritize and preempt."""

from collections.abc import Collection

from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.scheduling.fit import STOCK_RULES, fit, fit_cluster, passes_any
from extender.scheduling.rules import daemon_sets
from extender.scheduling.scoring import add_stock_preferences, score
from extender.state.cluster import Cluster
from extender_core import score as core
from extender_core.hold import Hold
from extender_core.ledger import Plane
from extender_core.offer import Offer, Verdict

# From this many nodes up, kube-scheduler may have stopped looking for more.
SAMPLE_SIZE = 100


def may_be_sample(cluster: Cluster, offer: Offer) -> bool:
    return SAMPLE_SIZE <= len(offer) < len(cluster.nodes)


def judge(
    cluster: Cluster,
    pod: Pod,
    offer: Offer,
    *,
    skip: Collection[str] = (),
    sampled: bool = False,
    waking: bool = False,
    may_wait: bool = False,
) -> None:
    """The fit, but a system-critical pod may take reserved room when no other node passes."""
    fit(cluster, pod, offer, skip=skip, sampled=sampled, waking=waking)
    if pod.priority < SYSTEM_CRITICAL or may_wait or passes_any(offer):
        return
    if not (sampled and passes_any(fit_cluster(cluster, pod, waking=waking))):
        fit(cluster, pod, offer, skip=(*skip, daemon_sets.RULE), sampled=sampled, waking=waking)


def is_nominated_alone(pod: Pod, offer: Offer) -> bool:
    """Whether kube-scheduler has found that preemption made the pod's room, and offers just that node."""
    return (
        pod.nominated is not None
        and len(offer) == 1
        and offer.names(Verdict.PASSED, Verdict.REFUSED) == [pod.nominated]
    )


def looks_late(offer: Offer) -> bool:
    """Whether a refusal may come from a late watch. kube-scheduler offers no node that lacks plain room."""
    counts = offer.counts()
    return bool(counts[Verdict.CONTESTED] or counts[Verdict.UNSEEN]) or any(
        reason.rule in STOCK_RULES for reason in offer.refusals()
    )


def narrow(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Leave out the nodes crowded by claims or beyond `candidates`. The best one always stays."""
    score(cluster, pod, offer)
    add_stock_preferences(cluster, pod, offer)
    core.leave_out_crowded(offer, core.best(offer))
    core.keep_best(offer, cluster.policy.candidates)


def claim(cluster: Cluster, pod: Pod, offer: Offer, best: int) -> bool:
    """Hold the pod's room on every node that passed, until the watch shows where it went."""
    if best < 0 or cluster.is_placed_or_gone(pod.uid):
        return False
    # A reservation stands for its pod already.
    if pod.daemon_set and pod.daemon_set in cluster.reservations.by_node.get(
        pod.constraints.pinned_to or "", ()
    ):
        return False
    everywhere = Hold(offer, Plane.CLAIMED, pod.footprint)
    cluster.claims.make(pod, cluster.account_for(pod), everywhere, _expecting(pod, offer, best))
    return True


def prioritize(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    """Score the offer. Returns the position of the node that the pod's claim now expects, or -1."""
    own = cluster.claims.get(pod.uid)
    if own is not None:
        cluster.claims.expect(own, None)
    score(cluster, pod, offer)
    best = core.best(offer)
    if own is None or best < 0:
        return -1
    cluster.claims.expect(own, _expecting(own.pod, offer, best))
    return best


def judge_after_evicting(
    cluster: Cluster, pod: Pod, node: str, victims: Collection[str], skip: Collection[str]
) -> Offer:
    offer = Offer.of(cluster.ledger, [node])
    with cluster.without(victims):
        judge(cluster, pod, offer, skip=skip, sampled=True)
    return offer


def _expecting(pod: Pod, offer: Offer, position: int) -> Hold:
    return Hold(offer, Plane.EXPECTED, pod.footprint, position)
