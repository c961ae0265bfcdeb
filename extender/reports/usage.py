"""How full a node or a group of nodes is, for whatever draws it."""

from typing import NamedTuple

from extender.model.node import Node
from extender.model.resources import is_extended
from extender.model.units import in_usual_order
from extender.reports.nodes import PLANES, Item, devices_of_all

ALWAYS_SHOWN = ("cpu", "memory", "pods")
OF_CLASS = "class "  # This comes before the name of a DeviceClass, where that stands among resources.


class Use(NamedTuple):
    allocatable: int
    requested: int
    daemon: int = 0  # DaemonSets' pods account for this part of `requested`.
    reserved: int = 0

    @property
    def free(self) -> int:
        return self.allocatable - self.requested - self.reserved


def use_of(item: Item, resource: str) -> Use:
    if resource.startswith(OF_CLASS):
        devices = item["devices"].get(resource.removeprefix(OF_CLASS))
        return Use(devices["total"], devices["used"]) if devices else Use(0, 0)
    return Use(*[item[plane].get(resource, 0) for plane in PLANES])


def totals(items: list[Item]) -> dict[str, Use]:
    """Returns the resources that get a bar: cpu, memory, pods, devices, and any other that is requested."""
    sums: dict[str, list[int]] = {name: [0] * len(PLANES) for name in ALWAYS_SHOWN}
    for item in items:
        for index, plane in enumerate(PLANES):
            for name, amount in item[plane].items():
                if amount:
                    sums.setdefault(name, [0] * len(PLANES))[index] += amount
    uses = {name: Use(*sums[name]) for name in in_usual_order(dict.fromkeys(sums, 0))}
    return {
        name: use
        for name, use in uses.items()
        if name in ALWAYS_SHOWN or is_extended(name) or use.requested or use.reserved
    } | {OF_CLASS + name: Use(each["total"], each["used"]) for name, each in devices_of_all(items).items()}


def conditions(node: Node) -> list[str]:
    return ["cordoned"] * node.unschedulable + ["not ready"] * (not node.ready)
