"""Prefers the nodes that already have the pod's images."""

from extender.config.profile import Profile
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer

_LEAST_BYTES = 23 << 20
_MOST_BYTES_EACH = 1000 << 20


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    version, images = cluster.minor_version, pod.images
    containers = images.containers + (images.init_containers if version >= 30 else ())
    found = []
    for name in containers + (images.volumes if version >= 36 else ()):
        rows, size = cluster.images.find(name)
        if rows:
            # An image that few nodes have counts for less, or its pods would all crowd onto them.
            saved = int(size * (rows.bit_count() / len(cluster.nodes)))
            found.append((rows.to_bytes(rows.bit_length() // 8 + 1, "little"), saved))
    if found:
        count = len(containers) + (len(images.volumes) if version >= 37 else 0)
        core.add_images(offer, found, _LEAST_BYTES, _MOST_BYTES_EACH * count, weight)
