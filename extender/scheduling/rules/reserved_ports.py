"""Ports that no pod may take as a host port."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask, reason
from extender_core.fit import Budget, Check

RULE = "reserved_ports"


def checks(ask: Ask) -> Iterator[Check]:
    for wanted in ask.pod.footprint.ports:
        for first, last, protocol in ask.cluster.policy.reserved_ports:
            if first <= wanted.port <= last and protocol in (None, wanted.protocol):
                yield Budget(
                    reason(RULE, f"host port {wanted.port}/{wanted.protocol[:8]} is reserved by policy")
                )
                return
