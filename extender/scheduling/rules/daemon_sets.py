"""Room and host ports that are reserved for DaemonSets stay free."""

from collections.abc import Iterator
from typing import ClassVar

from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.scheduling.changes import dropping_ports, lowering
from extender.scheduling.rule import CycleState, Measure, Obstacle, Remedy, Rule
from extender.scheduling.unseen import unseen
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import RULE
from extender_core.fit import Check, FreePorts, NodeLimit
from extender_core.ledger import Plane


class DaemonSetReservations(Rule):
    name = RULE
    binds_critical_pods = False
    reusable = True
    counts_room = True
    reads = ("footprint", "scheduler")
    phrases: ClassVar = {
        "any": "room reserved for a DaemonSet",
        "room": "room reserved for DaemonSet {}",
        "port": "a host port reserved for DaemonSet {}",
    }

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        return bool(cluster.reservations.by_node)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.reservations.covered)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        ledger, reservations = cycle.cluster.ledger, cycle.cluster.reservations
        reserved = self.reason("node(s) had room reserved for a DaemonSet", "any")
        if ports := cycle.pod.footprint.ports:
            yield FreePorts(reserved, ports, ledger.reserved_ports, reservations.port_reasons)
        # What a DeviceClass serves is not in the ledger, so it can't be reserved.
        for name, amount in amounts_on_nodes(cycle.cluster, cycle.pod):
            if ledger.has(Plane.GUARDED, name):
                yield NodeLimit(
                    reserved,
                    name,
                    amount,
                    ledger.column(Plane.ALLOCATABLE, name),
                    ledger.column(Plane.REQUESTED, name),
                    ledger.column(Plane.RESERVED, name),
                    where=ledger.column(Plane.GUARDED, name),
                    blame=reservations.room_reasons,
                    contested=self.reason(
                        "node(s) had pods on their way to the last room beside a DaemonSet's", "contested"
                    ),
                    assumed=ledger.column(Plane.ASSUMED, name),
                )

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        reservations = cycle.cluster.reservations.by_node.get(node, {})
        for measure in failed:
            if measure.resource is None:
                clashes = [
                    (key, str(port))
                    for key, reservation in reservations.items()
                    for port in reservation.size.ports
                    if any(port.clashes(wanted) for wanted in cycle.pod.footprint.ports)
                ]
                ports = ", ".join(dict.fromkeys(port for _, port in clashes))
                yield measure.obstacle(f"host port {ports}", tuple(dict.fromkeys(key for key, _ in clashes)))
                continue
            held = {key: each.held().get(measure.resource, 0) for key, each in reservations.items()}
            # During a rollout a node may reserve nothing, and then the plain shortage says it all.
            if reserved := sum(held.values()):
                numbers = f"{measure.show(measure.room + reserved)} left, {measure.show(reserved)} reserved"
                yield measure.obstacle(numbers, tuple(key for key in held if held[key]))

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        if cycle.cluster.policy.daemon_sets.reserve:
            yield from unseen(cycle.cluster, [Kind.DAEMON_SET], "which room is reserved for them")

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        yield from lowering(cycle, obstacle) if obstacle.resource else [dropping_ports(cycle.pod)]
