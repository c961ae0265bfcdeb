"""Ports that no pod may take as a host port."""

from collections.abc import Iterator

from extender.model.pod import Pod
from extender.scheduling.changes import dropping_ports
from extender.scheduling.rule import CycleState, Obstacle, Remedy, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit


class ReservedPorts(Rule):
    name = "reserved_ports"
    reusable = True
    reads = ("footprint.ports",)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return False

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        for wanted in cycle.pod.footprint.ports:
            for first, last, protocol in cycle.cluster.policy.reserved_ports:
                if first <= wanted.port <= last and protocol in (None, wanted.protocol):
                    port = f"{wanted.port}/{wanted.protocol[:8]}"
                    yield SharedLimit(self.reason(f"host port {port} is reserved by policy", subject=port))
                    return

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        yield dropping_ports(cycle.pod)
