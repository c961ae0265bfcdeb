"""kube-scheduler's own port check, with addresses parsed and `::` a wildcard too."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask
from extender_core.fit import Check, FreePorts
from extender_core.offer import Reason

RULE = "host_ports"
_TAKEN = Reason(RULE, "node(s) didn't have free ports for the requested pod ports", True)


def checks(ask: Ask) -> Iterator[Check]:
    if ports := ask.pod.footprint.ports:
        yield FreePorts(_TAKEN, ports, ask.cluster.ledger.ports)
