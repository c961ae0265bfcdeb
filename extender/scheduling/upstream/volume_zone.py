"""A node must be in a zone and a region that the labels of each bound volume list."""

from collections.abc import Iterator
from functools import partial

from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.volumes import PersistentVolume
from extender.scheduling.rule import CycleState
from extender.scheduling.upstream.claims import VolumeFilter, about, mounts_of
from extender_core.fit import Check

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# A node that lacks an older label is judged by the current one.
_CURRENT = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class VolumeZone(VolumeFilter):
    reads_only_the_node = confines_pod = True
    kinds = (Kind.VOLUME_CLAIM, Kind.VOLUME)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        for mount in cycle.once(mounts_of).found if cycle.pod.volumes.claims else ():
            for key, values in _listed_by(mount.volume) if mount.volume and not mount.ephemeral else ():
                text = f"claim {mount.name} has its volume elsewhere ({key}={','.join(values)})"
                reason = self.reason(text, "elsewhere", about(cycle.pod, [mount.name], values))
                yield cycle.cluster.columns.predicate(reason, (key, values), partial(_is_within, key, values))


def is_in_zone_of(volume: PersistentVolume, node: Node) -> bool:
    return all(_is_within(key, values, node) for key, values in _listed_by(volume))


def _listed_by(volume: PersistentVolume) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, listed in (volume.metadata.labels or {}).items():
        # kube-scheduler passes over a list with an empty entry.
        if key in _CURRENT and all(values := tuple(map(str.strip, listed.split("__")))):
            yield key, values


def _is_within(key: str, values: tuple[str, ...], node: Node) -> bool:
    labels = node.labels
    return labels.keys().isdisjoint(_CURRENT) or labels.get(key, labels.get(_CURRENT[key])) in values
