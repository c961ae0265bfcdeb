"""Prefers the nodes with the fewest PreferNoSchedule taints that the pod doesn't tolerate."""

from extender.config.profile import Profile
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    core.add_share_of_highest(offer, cluster.columns.soft_taints(pod.constraints), weight, reverse=True)
