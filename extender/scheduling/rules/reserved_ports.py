"""Ports that no pod may take as a host port."""

from collections.abc import Iterator

from extender.scheduling.rule import CycleState, Rule
from extender_core.fit import Check, SharedLimit


class ReservedPorts(Rule):
    name = "reserved_ports"
    reusable = True
    reads = ("footprint.ports",)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        for wanted in cycle.pod.footprint.ports:
            for first, last, protocol in cycle.cluster.policy.reserved_ports:
                if first <= wanted.port <= last and protocol in (None, wanted.protocol):
                    port = f"{wanted.port}/{wanted.protocol[:8]}"
                    yield SharedLimit(self.reason(f"host port {port} is reserved by policy"))
                    return
