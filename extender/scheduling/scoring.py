"""Which of the nodes that pass are best: by kube-scheduler's scores, and by those of the policy."""

from collections.abc import Iterator
from functools import partial
from math import log
from random import Random

from extender.config.profile import Plugin, Profile, SchedulerConfig
from extender.model.pod import Pod
from extender.scheduling.scarce import protect_scarce
from extender.scheduling.upstream.device_scores import is_scored_by_alternatives, prefer_alternatives
from extender.scheduling.upstream.scores import SCORE_PLUGINS, AddScore
from extender.state.cluster import Cluster
from extender_core import score as core
from extender_core.offer import Offer

OWN_SCORE = "Berth"

_STOCK_PROFILE, _STOCK_CONFIG = Profile(), SchedulerConfig({})
# kube-scheduler stretches an extender's scores to run up to this, times the extender's weight.
_EXTENDER_POINTS = 100

# These weights are for `candidates`. The strategy ranges from 0 to 1, and each outweighs the one before.
_SIBLINGS = 2.0
_SOFT_TAINT = 1e6
# kube-scheduler's spreading depends on the number of zones. `candidates` assumes this many.
_USUAL_ZONES = 3


def choose_node(cluster: Cluster, pod: Pod, offer: Offer, rng: Random | None = None) -> int:
    """The position of the node that the pod would get, or -1. The pod must not be on a node, or assumed.

    `rng` breaks ties. Without it the first name in alphabetical order wins.
    """
    core.clear(offer)
    if cluster.policy.candidates and not pod.constraints.has_preferences:
        _score_candidates(cluster, pod, offer)
    else:
        for _, add_score in score_terms(cluster, pod):
            add_score(offer)
    return core.pick_best(offer, rng.random() if rng else -1)


def score_terms(cluster: Cluster, pod: Pod) -> list[tuple[str, AddScore]]:
    """What kube-scheduler would add up for each node, by name. Berth's own term must be added first."""
    memo = cluster.memo_for(pod)
    terms: list[tuple[str, AddScore]] | None = memo.get(score_terms)
    if terms is None:
        terms = memo[score_terms] = list(_terms_of_class(cluster, pod))
    if not (pod.extras.device_charges or cluster.devices.may_serve(pod)):
        return terms
    # A pod's devices are no part of its class.
    terms = [(name, _own_score(cluster, pod) if name == OWN_SCORE else each) for name, each in terms]
    if is_scored_by_alternatives(cluster, pod) and (
        weight := _profile_for(cluster, pod).weights.get(Plugin.DEVICES)
    ):
        terms.append((Plugin.DEVICES, partial(prefer_alternatives, cluster, pod, weight=weight)))
    return terms


def _terms_of_class(cluster: Cluster, pod: Pod) -> Iterator[tuple[str, AddScore]]:
    if not cluster.policy.is_stock:
        yield OWN_SCORE, _own_score(cluster, pod)
    profile = _profile_for(cluster, pod)
    for name, plugin in SCORE_PLUGINS.items():
        if weight := profile.weights.get(name):
            yield name, plugin(cluster, pod, profile, weight) or _add_nothing


def _add_nothing(offer: Offer) -> None:
    """Stands for a plugin that has no score for the pod."""


def _profile_for(cluster: Cluster, pod: Pod) -> Profile:
    """The one that the pod names, or else that of a stock scheduler."""
    return cluster.profile_of(pod) or _STOCK_PROFILE


def _own_score(cluster: Cluster, pod: Pod) -> AddScore:
    """Protects scarce resources, and adds a strategy only if the policy's is not the default."""
    points = _EXTENDER_POINTS * (cluster.scheduler_config or _STOCK_CONFIG).extender_weight
    if not cluster.policy.score.has_own_strategy:
        return lambda offer: protect_scarce(cluster, pod, offer, points)

    def add_score(offer: Offer) -> None:
        # The protection takes precedence over the strategy.
        protect_scarce(cluster, pod, offer, 2 * points)
        by_strategy = core.twin(offer)
        _add_strategy(cluster, pod, by_strategy)
        core.add_stretched(offer, by_strategy, points)

    return add_score


def follows_scheduler(cluster: Cluster) -> bool:
    """Whether the sidecar goes by kube-scheduler's scores, as opposed to the policy's alone."""
    return cluster.scheduler_config is not None and not cluster.policy.candidates


def score_as_extender(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    """Adds the scores of a prioritize reply. Returns the position of the pod's likeliest node, or -1."""
    if len(offer) < 2:
        return core.best(offer)
    if not follows_scheduler(cluster):
        score(cluster, pod, offer)
        return core.best(offer)
    likeliest = choose_node(cluster, pod, offer)
    core.clear(offer)
    _own_score(cluster, pod)(offer)
    return likeliest


def score(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Add the policy's score. Reserved room, and room that assumed pods will likely take, count as used."""
    protect_scarce(cluster, pod, offer)
    _add_strategy(cluster, pod, offer)


def narrow(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    """Leave out the nodes that assumed pods crowd, and those beyond `candidates`. The best one stays."""
    if follows_scheduler(cluster):
        core.leave_out_crowded(offer, choose_node(cluster, pod, offer))
        return
    _score_candidates(cluster, pod, offer)
    core.leave_out_crowded(offer, core.best(offer))
    core.keep_best(offer, cluster.policy.candidates)


def _add_strategy(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    policy = cluster.policy.score
    total = sum(policy.weights.values()) * (1 if policy.strategy == "spread" else -1)
    for resource, weight in policy.weights.items():
        if weight:
            core.add_free_share(offer, pod.footprint, resource, weight / total)


def _score_candidates(cluster: Cluster, pod: Pod, offer: Offer) -> None:
    score(cluster, pod, offer)
    # Narrowing takes the choice from kube-scheduler, so add what it would have preferred.
    if soft_taints := cluster.columns.soft_taints(pod.constraints):
        core.subtract_column(offer, soft_taints, _SOFT_TAINT)
    if cluster.policy.score.strategy == "spread" and (siblings := cluster.workloads.siblings(pod)):
        on_node, in_zone = log(len(offer) + 2), log(_USUAL_ZONES + 2)
        zones = cluster.columns.domains("zones", lambda node: node.zone).column
        core.subtract_siblings(offer, siblings, zones, on_node=on_node, in_zone=in_zone, weight=_SIBLINGS)
