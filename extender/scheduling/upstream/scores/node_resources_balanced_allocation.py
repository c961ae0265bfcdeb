"""Prefers the nodes whose resources would be used in the most even shares."""

from extender.config.profile import Profile
from extender.model.pod import Pod
from extender.scheduling.upstream.scores.node_resources_fit import scored_resources
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    resources, version = scored_resources(pod, profile.balanced), cluster.minor_version
    if version < 33 or any(each[2] for each in resources):
        core.add_balance(offer, resources, weight, by_change=version >= 36)
