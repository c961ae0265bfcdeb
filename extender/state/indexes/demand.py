"""The sizes of the pods that ask for scarce resources, as a forecast of the next ones."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import log2
from typing import NamedTuple

from extender.model.devices import CLASS_PREFIX
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.state.journal import Journal
from extender_core.fragmentation import MAX_SIZES

# A pod that has gone counts half as much after this many more have gone.
HALF_LIFE_PODS = 100
_DECAY = 0.5 ** (1 / HALF_LIFE_PODS)
_FORGOTTEN_BELOW = 1 / 16
_GROUPS_A_DOUBLING = 2

DEVICES = "scarce devices"  # Classes may overlap, so all the scarce ones count as this one resource.

_Group = tuple[int, int, int]  # Pods are grouped by their units, and roughly by their cpu and memory.


# The share of all units that pods of this size have asked for, and then their units, cpu and memory.
Size = tuple[float, float, float, float]


class _Sums(NamedTuple):
    pods: float = 0
    cpu: float = 0
    memory: float = 0

    def plus(self, other: "_Sums", times: float = 1) -> "_Sums":
        pods, cpu, memory = other
        return _Sums(self.pods + times * pods, self.cpu + times * cpu, self.memory + times * memory)


_NOTHING = _Sums()


@dataclass(frozen=True)
class _Table:
    """A table is replaced and never changed, so a fork takes a change back by restoring the old one."""

    present: dict[_Group, _Sums] = field(default_factory=dict)
    gone: dict[_Group, _Sums] = field(default_factory=dict)

    def with_arrival(self, group: _Group, pod: _Sums) -> "_Table":
        return _Table(self.present | {group: self.present.get(group, _NOTHING).plus(pod)}, self.gone)

    def with_departure(self, group: _Group, pod: _Sums) -> "_Table":
        present = self.present | {group: self.present[group].plus(pod, -1)}
        if not present[group].pods:
            del present[group]
        gone = {
            key: _Sums(pods * _DECAY, cpu * _DECAY, memory * _DECAY)
            for key, (pods, cpu, memory) in self.gone.items()
            if pods >= _FORGOTTEN_BELOW
        }
        gone[group] = gone.get(group, _NOTHING).plus(pod)
        return _Table(present, gone)

    @cached_property
    def sizes(self) -> list[Size]:
        groups = self.gone | self.present
        for group in self.gone.keys() & self.present.keys():
            groups[group] = self.gone[group].plus(self.present[group])
        rows = [
            (pods * units, units, cpu / pods, memory / pods)
            for (units, _, _), (pods, cpu, memory) in groups.items()
        ]
        commonest = sorted(rows, reverse=True)[:MAX_SIZES]
        total = sum(row[0] for row in commonest)
        return [(asked / total, units, cpu, memory) for asked, units, cpu, memory in commonest]


class Demand:
    """Every pod that exists counts once, whether it runs or waits. Those that have gone fade away."""

    def __init__(self, resources: Collection[str], journal: Journal) -> None:
        self._journal = journal
        self._scarce = tuple(resources)
        self._tables = {resource: _Table() for resource in (*resources, DEVICES)}

    def sizes(self, resource: str) -> list[Size]:
        """Returns the sizes that have asked for the most units, with shares that add up to 1."""
        return self._tables[resource].sizes

    def set_resources(self, resources: Collection[str], pods: Iterable[Pod]) -> None:
        if self._scarce != tuple(resources):
            self._scarce = tuple(resources)
            del self._tables[DEVICES]
        resources = *resources, DEVICES
        added = [resource for resource in resources if resource not in self._tables]
        self._tables = {resource: self._tables.get(resource, _Table()) for resource in resources}
        for pod in pods if added else ():
            self._swap(added, None, pod)

    def is_scarce(self, names: tuple[str, ...]) -> bool:
        """Takes the resources that a device class counts as."""
        return _is_scarce(self._scarce, names)

    def units(self, pod: Pod, resource: str) -> int:
        if resource != DEVICES:
            return pod.footprint.requests.get(resource, 0)
        if not pod.device_charges:
            return 0
        wanted = (each for each in pod.device_charges if not each.is_fallback)
        return sum(each.count for each in wanted if self.is_scarce(each.resources))

    def swap(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.footprint, old.device_charges) == (new.footprint, new.device_charges):
            return
        for pod in (old, new):
            if pod and (
                pod.extras.device_charges or not pod.footprint.requests.keys().isdisjoint(self._scarce)
            ):
                self._swap(tuple(self._tables), old, new)
                return

    def _swap(self, resources: Iterable[str], old: Pod | None, new: Pod | None) -> None:
        for resource in resources:
            if old is not None and (units := self.units(old, resource)):
                self._journal.put(
                    self._tables, resource, self._tables[resource].with_departure(*_entry(old, units))
                )
            if new is not None and (units := self.units(new, resource)):
                self._journal.put(
                    self._tables, resource, self._tables[resource].with_arrival(*_entry(new, units))
                )


@lru_cache(maxsize=1024)
def _is_scarce(scarce: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """Few classes say which resource they stand for, so `nvidia.com/gpu` also covers `gpu.nvidia.com`."""
    words = {word for name in names[:1] for word in re.split(r"[-.]", name.removeprefix(CLASS_PREFIX))}
    return any(each in names or (is_extended(each) and each.partition("/")[2] in words) for each in scarce)


def _entry(pod: Pod, units: int) -> tuple[_Group, _Sums]:
    requests = pod.footprint.requests
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    return (units, _roughly(cpu), _roughly(memory)), _Sums(1, cpu, memory)


def _roughly(amount: int) -> int:
    return round(_GROUPS_A_DOUBLING * log2(amount + 1))
