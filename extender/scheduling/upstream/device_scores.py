"""How devices bear on kube-scheduler's scores. Before 1.35 they don't."""

from extender.config.profile import Plugin, Profile
from extender.model.claims import UNSEEN_CLAIM
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.devices.needs import Needs
from extender_core.fit import Predicate, fit
from extender_core.offer import Offer, Reason
from extender_core.plugins import add_share_of_highest
from extender_core.score import twin

_MOST_ALTERNATIVES = 8
_UNUSED = Reason("", "")


def is_scored_by_alternatives(cluster: Cluster, pod: Pod) -> bool:
    if not pod.resource_claims or cluster.minor_version < 35:
        return False
    return _has_alternatives(cluster.devices.needs(pod))


def may_be_scored_by_devices(cluster: Cluster, pod: Pod, profile: Profile) -> bool:
    """Whether devices may decide the pod's node in a way that Berth can't be sure of."""
    if cluster.minor_version < 35:
        return False
    charges = cluster.device_charges.stamped(pod).device_charges
    if Plugin.DEVICES in profile.weights and (
        UNSEEN_CLAIM in charges or is_scored_by_alternatives(cluster, pod)
    ):
        return True
    # A profile that scores an extended resource also counts the devices that serve it.
    scored = {name for name, _ in (*profile.resources, *profile.balanced)}
    return bool(cluster.devices.slices) and any(each.requested_as in scored for each in charges)


def prefer_alternatives(cluster: Cluster, pod: Pod, offer: Offer, weight: int) -> None:
    """DynamicResources prefers the nodes where each `firstAvailable` request gets an early alternative."""
    if not (is_scored_by_alternatives(cluster, pod) and cluster.devices.visible):
        return
    needs = cluster.devices.needs(pod)
    answers, outcome_on = cluster.devices.answers(needs)

    def note_score(node: str) -> bool:
        score = 0
        for claim, allocation in zip(needs.claims, outcome_on(node).allocations or (), strict=False):
            taken = {each.request for each in allocation.devices.results}
            score += sum(
                _MOST_ALTERNATIVES - position
                for request in claim.spec.requests
                for position, each in enumerate(request.first_available)
                if f"{request.name}/{each.name}" in taken
            )
        answers.score[cluster.ledger.row(node)] = score
        return True

    # The core calls this only for the nodes whose devices have changed since.
    fit(twin(offer), [Predicate(_UNUSED, note_score, answers.scored)])
    add_share_of_highest(offer, answers.score, weight)


def _has_alternatives(needs: Needs) -> bool:
    return any(len(each.alternatives) > 1 for claim in needs.claims for each in claim.spec.requests)
