"""kube-scheduler may part the pods that share a ReadWriteOnce volume, but it attaches to only one node."""

from collections.abc import Iterator

from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.volumes import PersistentVolume, PersistentVolumeClaim
from extender.state.cluster import Cluster

SHARED_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def sharing_an_attachment(cluster: Cluster, pod: Pod) -> Iterator[tuple[PersistentVolumeClaim, Pod]]:
    """The other pods on nodes that use one of its claims, if that claim's volume can't be on two nodes."""
    volumes = cluster.volumes
    for key in pod.claim_keys:
        claim = volumes.claims.get(key)
        volume = claim and volumes.volumes.get(claim.spec.volume_name or "")
        if claim and volume and _attaches_once(cluster, claim, volume):
            users = volumes.users.get(key, {}).values()
            yield from ((claim, each) for each in users if each.uid != pod.uid and not each.terminating)


def _attaches_once(cluster: Cluster, claim: PersistentVolumeClaim, volume: PersistentVolume) -> bool:
    if volume.handle is None or SHARED_MODES & set(volume.spec.access_modes or claim.spec.access_modes or ()):
        return False
    driver = cluster.stores[Kind.CSI_DRIVER].items.get(volume.handle[0])
    return bool(driver and driver.spec.attach_required) or cluster.volumes.has_attachment(volume.key)
