"""The sum of limits on a node stays within ratio x allocatable, with room left for its DaemonSets' limits."""

from collections.abc import Iterator

from extender.scheduling.rules.ask import Ask, reason
from extender_core.fit import Check, Room
from extender_core.footprint import limit_column
from extender_core.ledger import Plane

RULE = "limit_ratio"


def checks(ask: Ask) -> Iterator[Check]:
    column = ask.cluster.ledger.column
    for name, ratio in ask.cluster.policy.limit_ratios.items():
        if amount := ask.pod.footprint.limits.get(name):
            limits, allocatable = limit_column(name), column(Plane.ALLOCATABLE, name)
            yield Room(
                reason(RULE, f"node(s) would exceed the limit ratio for {name}"),
                name,
                amount,
                allocatable,
                column(Plane.REQUESTED, limits),
                column(Plane.RESERVED, limits),
                ratio=ratio.as_integer_ratio(),
                where=allocatable,
                contested=reason(
                    RULE, f"node(s) had pods on their way that reach the limit ratio for {name}"
                ),
                claimed=ask.claimed(limits),
                promised=ask.promised(limits),
            )
