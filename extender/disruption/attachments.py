"""kube-scheduler may part the pods that share a ReadWriteOnce volume, but it attaches to only one node."""

from collections.abc import Container, Iterator

from extender.disruption.silent_nodes import never_stops
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.volumes import PersistentVolume, PersistentVolumeClaim
from extender.state.cluster import Cluster

_SHARED_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def attached_claims(cluster: Cluster, pod: Pod) -> Iterator[PersistentVolumeClaim]:
    """Those of its claims whose volume can't be on two nodes."""
    volumes = cluster.volumes
    for key in pod.claim_keys:
        claim = volumes.claims.get(key)
        volume = claim and volumes.volumes.get(claim.spec.volume_name or "")
        if claim and volume and _attaches_once(cluster, claim, volume):
            yield claim


def sharing_an_attachment(cluster: Cluster, pod: Pod) -> Iterator[tuple[PersistentVolumeClaim, Pod]]:
    """The other pods that keep one of its volumes attached. A terminating one does if it never stops."""
    for claim in attached_claims(cluster, pod):
        for each in cluster.volumes.users.get(claim.key, {}).values():
            if each.uid != pod.uid and (not each.terminating or never_stops(cluster, each)):
                yield claim, each


def attached_elsewhere(
    cluster: Cluster, pod: Pod, node: str | None, leaving: Container[str] = ()
) -> str | None:
    """Why it would not start on a node, in a clause. The pods with the UIDs in `leaving` don't count."""
    for claim, other in sharing_an_attachment(cluster, pod) if pod.volumes.claims else ():
        if other.node != node and (other.uid not in leaving or never_stops(cluster, other)):
            return f"{other.key} keeps the ReadWriteOnce claim {claim.metadata.name} attached to {other.node}"
    return None


def _attaches_once(cluster: Cluster, claim: PersistentVolumeClaim, volume: PersistentVolume) -> bool:
    if volume.handle is None or _SHARED_MODES & set(
        volume.spec.access_modes or claim.spec.access_modes or ()
    ):
        return False
    driver = cluster.stores[Kind.CSI_DRIVER].items.get(volume.handle[0])
    return bool(driver and driver.spec.attach_required) or cluster.volumes.has_attachment(volume.key)
