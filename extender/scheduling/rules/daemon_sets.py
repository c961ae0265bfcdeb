"""Room and host ports that are reserved for DaemonSets stay free."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask
from extender.scheduling.rules.resources import counted_requests
from extender.state.reservations import RULE as RULE
from extender_core.fit import Check, FreePorts, Room
from extender_core.ledger import Plane
from extender_core.offer import Reason

_RESERVED = Reason(RULE, "node(s) had room reserved for a DaemonSet")
_CONTESTED = Reason(RULE, "node(s) had pods on their way to the last room beside a DaemonSet's")


def checks(ask: Ask) -> Iterator[Check]:
    ledger, reservations = ask.cluster.ledger, ask.cluster.reservations
    if not reservations.by_node:
        return
    for name, amount in counted_requests(ask):
        # What a DeviceClass serves is not in the ledger, so it can't be kept.
        if name not in ask.cluster.device_resources:
            yield Room(
                _RESERVED,
                name,
                amount,
                ledger.column(Plane.ALLOCATABLE, name),
                ledger.column(Plane.REQUESTED, name),
                ledger.column(Plane.RESERVED, name),
                where=ledger.column(Plane.GUARDED, name),
                blame=reservations.room_reasons,
                contested=_CONTESTED,
                claimed=ask.claimed(name),
                promised=ask.promised(name),
            )


def port_checks(ask: Ask) -> Iterator[Check]:
    cluster = ask.cluster
    if cluster.reservations.by_node:
        taken = cluster.ledger.reserved_ports
        yield FreePorts(_RESERVED, ask.pod.footprint.ports, taken, cluster.reservations.port_reasons)
