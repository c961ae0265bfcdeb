"""A node offers no more than an outside agent reports, less the pods placed since."""

from collections.abc import Iterator
from typing import ClassVar

from extender.model.pod import Pod
from extender.scheduling.changes import lowering
from extender.scheduling.rule import CycleState, Obstacle, Remedy, Rule
from extender.scheduling.upstream.node_resources_fit import counted_requests
from extender.state.cluster import Cluster
from extender_core.fit import Check, NodeLimit
from extender_core.ledger import Plane


class WithinReportedRoom(Rule):
    name = "reported_room"
    reusable = True
    counts_room = True
    reads = ("footprint", "scheduler")
    phrases: ClassVar = {"room": "reported too little available {}"}

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        return bool(cluster.reported.by_node)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.reported.by_node)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        ledger = cycle.cluster.ledger
        for name, amount in counted_requests(cycle):
            if ledger.has(Plane.REPORTING, name):
                yield NodeLimit(
                    self.reason(f"node(s) reported too little available {name}", "room", name),
                    name,
                    amount,
                    ledger.column(Plane.REPORTED, name),
                    cycle.cluster.placeholders.requests[name],
                    where=ledger.column(Plane.REPORTING, name),
                    contested=self.reason(
                        f"node(s) had pods on their way to the last reported {name}", "contested", name
                    ),
                    assumed=ledger.column(Plane.ASSUMED, name),
                )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        return lowering(cycle, obstacle)
