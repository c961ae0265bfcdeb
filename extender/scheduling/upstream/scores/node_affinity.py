"""Prefers the nodes that match the pod's preferred node affinity, and the profile's."""

from extender.config.profile import Profile
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    if not (terms := pod.constraints.preferred_nodes + profile.added_affinity):
        return

    def matching_weight(node: Node) -> int:
        return sum(max(each.weight, 0) for each in terms if each.preference.matches(node.name, node.labels))

    core.add_share_of_highest(offer, cluster.columns.amounts(("preferred", terms), matching_weight), weight)
