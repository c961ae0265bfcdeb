"""A node offers no more than an outside agent reports, less the pods placed since."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask, reason
from extender.scheduling.rules.resources import counted_requests
from extender_core.fit import Check, Room
from extender_core.ledger import Plane

RULE = "reported_room"


def checks(ask: Ask) -> Iterator[Check]:
    ledger = ask.cluster.ledger
    if not ask.cluster.reported.by_node:
        return
    for name, amount in counted_requests(ask):
        if ledger.has(Plane.REPORTING, name):
            yield Room(
                reason(RULE, f"node(s) reported too little available {name}"),
                name,
                amount,
                ledger.column(Plane.REPORTED, name),
                where=ledger.column(Plane.REPORTING, name),
                contested=reason(RULE, f"node(s) had pods on their way to the last reported {name}"),
                claimed=ask.claimed(name),
                promised=ask.promised(name),
            )
