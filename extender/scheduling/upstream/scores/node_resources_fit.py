"""Prefers the emptiest nodes or the fullest, as the profile's strategy says."""

from extender.config.profile import Profile, ScoringType
from extender.model.nonzero_requests import NONZERO_REQUESTS, Counted
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer

Resource = tuple[str, int, int] | tuple[str, int, int, str]

_ARRIVING, _PLACED, _PLACED_BEFORE_1_32 = (
    {name: way.column(name) for name in NONZERO_REQUESTS} for way in Counted
)


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    placed = _PLACED if cluster.minor_version >= 32 else _PLACED_BEFORE_1_32
    resources, corrections = scored_resources(pod, profile.resources), pod.footprint.corrections
    for index, (name, own_weight, asked, *_) in enumerate(resources):
        if name in placed:
            resources[index] = name, own_weight, asked + corrections.get(_ARRIVING[name], 0), placed[name]
    shape = profile.shape if profile.strategy is ScoringType.RATIO else ()
    core.add_allocation(offer, resources, weight, most=profile.strategy is ScoringType.MOST, shape=shape)


def scored_resources(pod: Pod, weights: tuple[tuple[str, int], ...]) -> list[Resource]:
    """Each has its weight and the pod's request. An extended resource counts only if the pod asks for it."""
    requests = pod.footprint.requests
    return [
        (name, weight, requests.get(name, 0))
        for name, weight in weights
        if name in ("cpu", "memory", "ephemeral-storage") or (name in requests and name != "pods")
    ]
