"""Which claim has which devices, and for whom. Use follows claims, and not pods."""

from collections.abc import Callable
from typing import NamedTuple

from extender.model.devices import AllocatedDevice, Allocation, DeviceClaim, DeviceId
from extender.state.devices.pools import PoolId
from extender.state.journal import Journal
from extender_core.counts import file_under


class Holding(NamedTuple):
    spec: DeviceClaim
    allocation: Allocation
    consumers: dict[str, str]  # The namespace/name of each, by UID.
    expected_on: str | None = None  # If this is set, the devices are Berth's choice for a pod on this node.


class Holdings:
    def __init__(self, journal: Journal, on_changed: Callable[[PoolId], None]) -> None:
        self.items: dict[str, Holding] = {}  # by the claim's namespace/name, as are the inner keys below
        self.by_consumer: dict[str, dict[str, Holding]] = {}
        self.expected: dict[str, dict[str, Holding]] = {}  # by node
        self.in_use: dict[DeviceId, dict[str, AllocatedDevice]] = {}  # by position and claim
        self._journal, self._on_changed = journal, on_changed

    def put(self, key: str, new: Holding | None) -> None:
        old = self.items.pop(key, None)
        if old is None and new is None:
            return
        self._journal.record(self.put, key, old)
        if old is not None:
            self._post(key, old, present=False)
        if new is not None:
            self.items[key] = new
            self._post(key, new, present=True)
        if (old and old.allocation) != (new and new.allocation):
            results = (result for each in (old, new) if each for result in each.allocation.devices.results)
            for pool in {(each.driver, each.pool) for each in results}:
                self._on_changed(pool)

    def holders_of(self, device: DeviceId) -> list[str]:
        """The consumers of the claims that have a device. A claim that has none stands for itself."""
        keys = (each.partition(" ")[2] for each in self.in_use.get(device, ()))
        return sorted({name for key in keys for name in self.items[key].consumers.values() or (key,)})

    def _post(self, key: str, holding: Holding, *, present: bool) -> None:
        for uid in holding.consumers:
            file_under(self.by_consumer, uid, key, holding if present else None)
        if holding.expected_on:
            file_under(self.expected, holding.expected_on, key, holding if present else None)
        for position, result in enumerate(holding.allocation.devices.results):
            if not result.admin_access:
                file_under(self.in_use, result.id, f"{position} {key}", result if present else None)
