"""Which pods use which claims, which volumes are free, and how many more each node can attach."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from extender.model.claims import NO_VOLUMES
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.volumes import (
    CsiNode,
    CsiStorageCapacity,
    Handle,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    handle_of,
)
from extender.state.store import Store
from extender_core.counts import file_under

T = TypeVar("T")


class Volumes:
    """It follows the stores and the bound pods, so it needs no undo log of its own."""

    def __init__(self, stores: Mapping[Kind, Store[Any]]) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = stores[Kind.VOLUME_CLAIM].items
        self.volumes: dict[str, PersistentVolume] = stores[Kind.VOLUME].items
        self.classes: dict[str, StorageClass] = stores[Kind.STORAGE_CLASS].items
        self.csi_nodes: dict[str, CsiNode] = stores[Kind.CSI_NODE].items
        self.users: dict[str, dict[str, Pod]] = {}  # the bound pods of each claim, by UID
        self.disk_users: dict[tuple[str, str], dict[str, Pod]] = {}  # by the disk's kind and handle
        self.unclaimed: dict[str, dict[str, PersistentVolume]] = {}  # by class
        self.claimed: dict[str, dict[str, PersistentVolume]] = {}  # by the claim that each one names
        self.capacities: dict[str, dict[str, CsiStorageCapacity]] = {}  # by class
        self._pods: dict[str, dict[str, Pod]] = {}  # by node
        self._attachments: dict[str, dict[str, VolumeAttachment]] = {}  # by node
        self._referrers: dict[str, dict[str, PersistentVolumeClaim]] = {}  # by volume
        self._attached_to: dict[str, dict[str, VolumeAttachment]] = {}  # by volume
        # Slots are counted when they are asked for, and then only on the nodes that have changed.
        self._outdated: set[str] = set()
        self._slots: dict[str, dict[str, int]] = {}  # by node and driver
        self._nodes_by_slots: dict[str, dict[int, dict[str, str]]] = {}  # by driver
        stores[Kind.VOLUME_CLAIM].observers.append(self._swap_claim)
        stores[Kind.VOLUME].observers.append(self._swap_volume)
        stores[Kind.STORAGE_CLASS].observers.append(lambda old, new: self._outdated.update(self._pods))
        stores[Kind.CSI_NODE].observers.append(lambda old, new: self._outdate((old or new or CsiNode()).key))
        stores[Kind.STORAGE_CAPACITY].observers.append(self._swap_capacity)
        stores[Kind.VOLUME_ATTACHMENT].observers.append(self._swap_attachment)

    def count(self, pod: Pod, node: str, row: int, sign: int) -> None:
        if pod.volumes is NO_VOLUMES or not pod.node:
            return
        entry = pod if sign > 0 else None
        file_under(self._pods, node, pod.uid, entry)
        for key in pod.claim_keys:
            file_under(self.users, key, pod.uid, entry)
        for disk in pod.volumes.disks:
            file_under(self.disk_users, (disk.kind, disk.handle), pod.uid, entry)
        self._outdate(node)

    def handle_of_claim(self, claim: PersistentVolumeClaim) -> Handle | None:
        """A claim without a volume counts as one volume of its class's driver."""
        if volume := self.volumes.get(claim.spec.volume_name or ""):
            return volume.handle
        its_class = self.classes.get(claim.class_name)
        return None if its_class is None else (its_class.driver, f"claim {claim.key}")

    def handles_of(self, pods: Iterable[Pod]) -> set[Handle]:
        found: list[Handle | None] = []
        for pod in pods:
            found += map(handle_of, pod.volumes.disks)
            found += (self.handle_of_claim(self.claims[key]) for key in pod.claim_keys if key in self.claims)
        return set(filter(None, found))

    def in_use_on(self, node: str) -> set[Handle]:
        return self.handles_of(self._pods.get(node, {}).values())

    def slots_on(self, node: str, in_use: set[Handle]) -> dict[str, int]:
        """How many more volumes each driver that has a limit could attach, beside `in_use`."""
        limits = self.csi_nodes[node].limits if node in self.csi_nodes else {}
        taken = Counter(driver for driver, _ in in_use.union(self._attached(node)))
        return {driver: limit - taken[driver] for driver, limit in limits.items()}

    def nodes_by_slots(self, driver: str) -> Mapping[int, Iterable[str]]:
        """The nodes where a driver has a limit, by how many more volumes it could attach."""
        while self._outdated:
            node = self._outdated.pop()
            for each, slots in self._slots.pop(node, {}).items():
                file_under(self._nodes_by_slots[each], slots, node, None)
            if node in self.csi_nodes:
                self._slots[node] = self.slots_on(node, self.in_use_on(node))
                for each, slots in self._slots[node].items():
                    file_under(self._nodes_by_slots.setdefault(each, {}), slots, node, node)
        return self._nodes_by_slots.get(driver, {})

    def has_attachment(self, volume: str) -> bool:
        return volume in self._attached_to

    def is_attached(self, volume: str, node: str) -> bool:
        return any(each.spec.node_name == node for each in self._attached_to.get(volume, {}).values())

    def _attached(self, node: str) -> Iterator[Handle]:
        for attachment in self._attachments.get(node, {}).values():
            volume = self.volumes.get(attachment.spec.source.volume or "")
            if volume and volume.spec.csi:
                yield attachment.spec.attacher, volume.spec.csi.volume_handle

    def _outdate(self, node: str) -> None:
        if node in self.csi_nodes or node in self._slots:
            self._outdated.add(node)

    def _outdate_users(self, claim_key: str) -> None:
        for pod in self.users.get(claim_key, {}).values():
            self._outdate(pod.node or "")

    def _swap_claim(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        for claim, entry in _changes(old, new):
            file_under(self._referrers, claim.spec.volume_name or "", claim.key, entry)
            self._outdate_users(claim.key)

    def _swap_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for volume, entry in _changes(old, new):
            if volume.claim_key is None:
                file_under(self.unclaimed, volume.class_name, volume.key, entry)
            else:
                file_under(self.claimed, volume.claim_key, volume.key, entry)
            for key in self._referrers.get(volume.key, ()):
                self._outdate_users(key)
            for attachment in self._attached_to.get(volume.key, {}).values():
                self._outdate(attachment.spec.node_name)

    def _swap_capacity(self, old: CsiStorageCapacity | None, new: CsiStorageCapacity | None) -> None:
        for capacity, entry in _changes(old, new):
            file_under(self.capacities, capacity.storage_class_name, capacity.key, entry)

    def _swap_attachment(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        for attachment, entry in _changes(old, new):
            file_under(self._attachments, attachment.spec.node_name, attachment.key, entry)
            file_under(self._attached_to, attachment.spec.source.volume or "", attachment.key, entry)
            self._outdate(attachment.spec.node_name)


def _changes(old: T | None, new: T | None) -> Iterator[tuple[T, T | None]]:
    """Each version of an object, with what an index should now hold for it."""
    if old is not None:
        yield old, None
    if new is not None:
        yield new, new
