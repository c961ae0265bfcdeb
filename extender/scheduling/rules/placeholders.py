"""Room that is held for an admitted gang, or for a pod whose gate was lifted, stays free."""

from collections.abc import Hashable, Iterator

from extender.model.pod import Pod
from extender.queueing.gang_placement import amounts_on_nodes
from extender.scheduling.rule import CycleState, Measure, Obstacle, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check, FreePorts, NodeLimit
from extender_core.ledger import Plane


class HeldRoom(Rule):
    name = "held_room"
    binds_critical_pods = False
    needs_the_line = counts_room = True

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return pod.footprint, cluster.waiting.gang_key_of(pod)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return False

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod, holds = cycle.cluster, cycle.pod, cycle.cluster.holds
        # The gang's own rule sends a member to the room that is held for it.
        if not holds.items or cluster.holds_open_to(pod):
            return
        reason, ledger = self.reason("node(s) had room held for a gang"), cluster.ledger
        if pod.footprint.ports:
            yield FreePorts(reason, pod.footprint.ports, holds.ports)
        for name, amount in amounts_on_nodes(cluster, pod):
            if (held := holds.columns.get(name)) is None:
                continue
            limit = (
                reason,
                name,
                amount,
                ledger.column(Plane.ALLOCATABLE, name),
                ledger.column(Plane.REQUESTED, name),
            )
            yield NodeLimit(*limit, held, where=held, contested=reason, assumed=cycle.assumed(name))
            # The pod must fit beside both, or a DaemonSet's reservation would refuse the member later.
            if ledger.has(Plane.GUARDED, name):
                reserved = ledger.column(Plane.RESERVED, name)
                yield NodeLimit(*limit, reserved, where=held, contested=reason, assumed=held)

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        return bool(cluster.waiting.gangs)

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> list[Obstacle]:
        holds = cycle.cluster.holds.items.values()
        holders = sorted(
            {f"{each.gang[0]}/{each.gang[2]}" for each in holds if each.node == node and each.gang}
        )
        return [measure.obstacle(holders=tuple(holders)) for measure in failed]
