"""Host ports must be free. Unlike kube-scheduler, Berth parses addresses and takes `::` for a wildcard."""

from collections.abc import Iterator
from typing import ClassVar

from extender.scheduling.changes import dropping_ports
from extender.scheduling.rule import CycleState, Measure, Obstacle, Remedy, Scope, UpstreamFilter
from extender.scheduling.upstream.node_resources_fit import neighbours
from extender_core.fit import Check, FreePorts


class NodePorts(UpstreamFilter):
    name = "host_ports"
    scope = Scope.OFFERED
    checked_by_kubelet = reusable = True
    reads = ("footprint.ports",)
    phrases: ClassVar = {"": "no free ports for the requested pod ports"}

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if ports := cycle.pod.footprint.ports:
            reason = self.reason(
                "node(s) didn't have free ports for the requested pod ports", resolvable=True
            )
            yield FreePorts(reason, ports, cycle.cluster.ledger.ports)

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        taken = [(other.key, port) for other in neighbours(cycle, node) for port in other.footprint.ports]
        for wanted in cycle.pod.footprint.ports:
            if holders := tuple(sorted({key for key, port in taken if port.clashes(wanted)})):
                yield self.obstacle(
                    f"host port {wanted} is taken", str(wanted), f"held by {', '.join(holders)}", holders
                )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        yield dropping_ports(cycle.pod)
