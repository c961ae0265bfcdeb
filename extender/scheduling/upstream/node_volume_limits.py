"""A CSI driver can attach only so many volumes to a node."""

from collections import Counter
from collections.abc import Iterator

from extender.model.kinds import Kind
from extender.model.unchecked import Unchecked
from extender.model.volumes import NO_PROVISIONER, Handle, handle_of
from extender.scheduling.rule import CycleState, Measure, Obstacle, ReplicaLimits
from extender.scheduling.unseen import unseen
from extender.scheduling.upstream.claims import VolumeFilter, mounts_of
from extender.scheduling.upstream.terms import nominees
from extender_core.fit import Check


class NodeVolumeLimits(VolumeFilter):
    kinds = (
        Kind.VOLUME_CLAIM,
        Kind.VOLUME,
        Kind.STORAGE_CLASS,
        Kind.CSI_NODE,
        Kind.CSI_DRIVER,
        Kind.VOLUME_ATTACHMENT,
    )

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if not (cycle.pod.volumes.claims or cycle.pod.volumes.disks):
            return
        cluster = cycle.cluster
        for driver, wanted in Counter(driver for driver, _ in cycle.once(_handles)).items():
            yield from self._installed(cycle, driver)
            # Only a node that is nearly full, or that has a nominated pod, needs a closer look.
            by_slots = cluster.volumes.nodes_by_slots(driver)
            suspects = {node for slots, nodes in by_slots.items() if slots < wanted for node in nodes}
            full = [node for node in suspects.union(cycle.once(nominees)) if _room(cycle, node, driver) == 0]
            yield cluster.columns.among(
                self.reason(_at_limit(driver), "attach_limit", driver, resolvable=True), full, inside=False
            )

    def _installed(self, cycle: CycleState, driver: str) -> Iterator[Check]:
        cluster, csi_nodes = cycle.cluster, cycle.cluster.volumes.csi_nodes
        known = cluster.stores[Kind.CSI_DRIVER].items.get(driver)
        if known and known.spec.prevent_pod_scheduling_if_missing and cluster.stores[Kind.CSI_NODE].available:
            yield cluster.columns.predicate(
                self.reason(f"driver {driver} is not installed on the node", "no_driver", driver),
                (driver, cluster.stores[Kind.CSI_NODE].revision),
                lambda node: node.name in csi_nodes and csi_nodes[node.name].driver(driver),
            )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        csi_node = cycle.cluster.volumes.csi_nodes.get(node)
        for measure in failed:
            if measure.reason.code == "attach_limit" and csi_node:
                yield measure.obstacle(f"its limit is {csi_node.limits[measure.reason.subject]}")

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        for driver in dict.fromkeys(driver for (driver, _), own in cycle.once(_handles).items() if own):
            for node, room in limits.rooms.items():
                if room and (most := _room(cycle, node, driver)) is not None and most < room:
                    limits.lower(node, most, Obstacle(self.name, _at_limit(driver)))

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        if drivers := {driver for driver, _ in cycle.once(_handles)} - {NO_PROVISIONER}:
            limited = any(cycle.cluster.volumes.nodes_by_slots(driver) for driver in drivers)
            yield from unseen(cycle.cluster, [Kind.CSI_NODE], "how many volumes a node can attach")
            if limited:
                yield from unseen(cycle.cluster, [Kind.VOLUME_ATTACHMENT], "which volumes are still attached")


def _handles(cycle: CycleState) -> dict[Handle, bool]:
    """The volumes that the pod would attach, and for each whether every replica has its own."""
    found = dict.fromkeys(filter(None, map(handle_of, cycle.pod.volumes.disks)), False)
    for mount in cycle.once(mounts_of).found:
        if handle := cycle.cluster.volumes.handle_of_claim(mount.claim):
            found[(handle[0], f"new {handle[1]}") if mount.new else handle] = mount.own
    return found


def _room(cycle: CycleState, node: str, driver: str) -> int | None:
    """How many replicas of the pod a driver's limit allows on a node. None if it allows any number."""
    index = cycle.cluster.volumes
    in_use = index.in_use_on(node) | index.handles_of(cycle.once(nominees).get(node, ()))
    added = [
        own for handle, own in cycle.once(_handles).items() if handle[0] == driver and handle not in in_use
    ]
    slots = index.slots_on(node, in_use).get(driver)
    if slots is None or not added:
        return None
    if slots < len(added):
        return 0
    return (slots - added.count(False)) // added.count(True) if True in added else None


def _at_limit(driver: str) -> str:
    return f"driver {driver} can attach no more volumes to the node"
