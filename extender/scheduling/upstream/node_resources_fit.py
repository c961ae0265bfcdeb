"""Requests must fit in what a node has left. kube-scheduler guards this against assumed pods itself."""

import heapq
from collections.abc import Iterator
from typing import ClassVar

from extender.model.pod import Pod
from extender.model.resources import is_extended, is_ignored
from extender.model.units import counted
from extender.scheduling.changes import lowering
from extender.scheduling.rule import CycleState, Measure, Obstacle, Remedy, Scope, UpstreamFilter
from extender.state.cluster import Cluster
from extender_core.fit import Check, NodeLimit
from extender_core.ledger import Plane
from extender_core.offer import Reason

NAMED_HOLDERS = 3
NO_ROOM = Reason("resources", "no room")

_LEAST_MEMORY = 64 * 1024  # No program runs in less, so the unit is wrong.


class NodeResourcesFit(UpstreamFilter):
    name = "resources"
    scope = Scope.OFFERED
    checked_by_kubelet = reusable = True
    counts_room = True
    reads = ("footprint", "scheduler")
    phrases: ClassVar = {"pods": "too many pods", "room": "insufficient {}"}

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        column = cycle.cluster.ledger.column
        # A node keeps its first reason. The lack of a device says more than that of cpu, so it comes first.
        for name, amount in sorted(counted_requests(cycle), key=lambda each: not is_extended(each[0])):
            code, text = (
                ("pods", "Too many pods") if name == "pods" else ("room", f"Insufficient {name[:317]}")
            )
            allocatable = column(Plane.ALLOCATABLE, name)
            yield NodeLimit(
                self.reason(text, code, name, resolvable=True),
                name,
                amount,
                allocatable,
                column(Plane.REQUESTED, name),
                # A DeviceClass may serve the resource on a node that doesn't list it.
                where=allocatable if cycle.cluster.may_come_from_devices(name) else None,
                too_small=self.reason(text, code, name, resolvable=name == "pods"),
            )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for measure in failed:
            resource = measure.resource or ""
            allocatable = cycle.cluster.nodes[node].allocatable.get(resource, 0)
            numbers = f"{measure.show(measure.room)} of {measure.show(allocatable)} free"
            sizes = [
                (-amount, other.namespace, other.name)
                for other in (neighbours(cycle, node) if measure.needed <= allocatable else ())
                if (amount := other.footprint.requests.get(resource))
            ]
            holders = tuple(
                f"{namespace}/{name}" for _, namespace, name in heapq.nsmallest(NAMED_HOLDERS, sizes)
            )
            if holders and resource != "pods":
                numbers += f"; {holders[0]} holds {measure.show(-min(sizes)[0])}"
            yield measure.obstacle(numbers, holders)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        return lowering(cycle, obstacle)

    def notes(self, cycle: CycleState) -> Iterator[str]:
        footprint = cycle.pod.footprint
        for side, amounts in (("request", footprint.requests), ("limit", footprint.limits)):
            if 0 < (amount := amounts.get("memory", 0)) < _LEAST_MEMORY:
                yield (
                    f"The memory {side} of {cycle.pod.key} is only {counted(amount, 'byte')}. "
                    "In memory, 512m is half a byte: write 512Mi."
                )
                break


def counted_requests(cycle: CycleState) -> list[tuple[str, int]]:
    ignored = cycle.cluster.ignored_resources(cycle.pod)
    return [each for each in cycle.pod.footprint.requests.items() if not is_ignored(each[0], ignored)]


def amounts_on_nodes(cluster: Cluster, pod: Pod) -> list[tuple[str, int]]:
    """The pod's requests, without those that the ledger doesn't count."""
    requests = counted_requests(CycleState(cluster, pod))
    return [each for each in requests if not cluster.may_come_from_devices(each[0])]


def amounts_on_some_nodes(cluster: Cluster, pod: Pod) -> list[tuple[str, int]]:
    """The rest of its requests. The ledger counts each only on the nodes that list that resource."""
    if not cluster.devices.class_of:
        return []
    return [
        each for each in counted_requests(CycleState(cluster, pod)) if cluster.may_come_from_devices(each[0])
    ]


def plain_limits(cluster: Cluster, pod: Pod, assumed: Plane) -> list[NodeLimit]:
    """The pod's requests must fit beside the bound pods, and the assumed ones of that plane."""
    planes, column = (Plane.ALLOCATABLE, Plane.REQUESTED, assumed), cluster.ledger.column
    return [
        NodeLimit(NO_ROOM, name, amount, *(column(plane, name) for plane in planes))
        for name, amount in amounts_on_nodes(cluster, pod)
    ] + [
        NodeLimit(
            NO_ROOM, name, amount, *(column(plane, name) for plane in planes), where=column(planes[0], name)
        )
        for name, amount in amounts_on_some_nodes(cluster, pod)
    ]


def neighbours(cycle: CycleState, node: str) -> list[Pod]:
    """The pods that count against this one on a node. A nominated pod does, unless it is outranked."""
    return [
        each for each in cycle.cluster.placed.on(node) if each.node or each.priority >= cycle.pod.priority
    ]
