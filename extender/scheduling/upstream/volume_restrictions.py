"""A ReadWriteOncePod claim has one pod, and two pods on a node can't write to one disk."""

from collections.abc import Hashable, Iterator

from extender.model.claims import Disk
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.rule import CycleState, Measure, Obstacle, ReplicaLimits
from extender.scheduling.upstream.claims import Mount, VolumeFilter, about, mounts_of
from extender.scheduling.upstream.terms import nominees
from extender_core.fit import Check, SharedLimit

# By code and subject: the text, the pods in the way, and whether they close every node to this one.
_Conflicts = dict[tuple[str, Hashable], tuple[str, list[Pod], bool]]


class VolumeRestrictions(VolumeFilter):
    kinds = (Kind.VOLUME_CLAIM,)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if not (cycle.pod.volumes.claims or cycle.pod.volumes.disks):
            return
        for (code, subject), (text, users, everywhere) in cycle.once(_conflicts).items():
            reason = self.reason(text, code, subject, resolvable=True)
            if everywhere:
                yield SharedLimit(reason)
            else:
                yield cycle.cluster.columns.among(
                    reason, (each.node or each.nominated or "" for each in users), inside=False
                )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        conflicts = cycle.once(_conflicts)
        for measure in (each for each in failed if each.reason.code in ("disk_in_use", "claim_in_use")):
            _, users, everywhere = conflicts[measure.reason.code, measure.reason.subject]
            holders = sorted(each.key for each in users if everywhere or node in (each.node, each.nominated))
            yield measure.obstacle(f"held by {', '.join(holders)}", tuple(holders))

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        for mount in _for_one_pod(cycle):
            if not mount.own:
                limits.total.append((1, Obstacle(self.name, _in_use(mount))))
        for disk in cycle.pod.volumes.disks:
            if _clash(disk, disk):
                for node in limits.rooms:
                    limits.lower(node, 1, Obstacle(self.name, _taken(disk)))


def _conflicts(cycle: CycleState) -> _Conflicts:
    index, found = cycle.cluster.volumes, _Conflicts()
    nominated = [each for pods in cycle.once(nominees).values() for each in pods]
    for disk in cycle.pod.volumes.disks:
        near = [*index.disk_users.get((disk.kind, disk.handle), {}).values(), *nominated]
        if users := [each for each in near if any(_clash(disk, other) for other in each.volumes.disks)]:
            found["disk_in_use", disk.handle] = _taken(disk), users, False
    for mount in _for_one_pod(cycle):
        if mount.new:
            continue
        if bound := index.users.get(mount.claim.key):
            found["claim_in_use", about(cycle.pod, [mount.name])] = _in_use(mount), list(bound.values()), True
        elif users := [each for each in nominated if mount.claim.key in each.claim_keys]:
            found["claim_in_use", about(cycle.pod, [mount.name])] = _in_use(mount), users, False
    return found


def _for_one_pod(cycle: CycleState) -> list[Mount]:
    mounts = cycle.once(mounts_of).found
    return [
        each
        for each in mounts
        if "ReadWriteOncePod" in (each.claim.spec.access_modes or ()) and not each.ephemeral
    ]


def _clash(disk: Disk, other: Disk) -> bool:
    if (disk.kind, disk.handle) != (other.kind, other.handle):
        return False
    if disk.kind == "rbd" and set(disk.source.monitors or ()).isdisjoint(other.source.monitors or ()):
        return False
    writes = not (disk.source.read_only and other.source.read_only)
    return disk.kind == "aws_elastic_block_store" or (
        writes and disk.kind in ("gce_persistent_disk", "iscsi", "rbd")
    )


def _in_use(mount: Mount) -> str:
    return f"claim {mount.name} is ReadWriteOncePod, and another pod uses it"


def _taken(disk: Disk) -> str:
    return f"another pod on the node uses disk {disk.handle}"
