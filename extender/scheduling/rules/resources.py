"""kube-scheduler's own fit: requests against allocatable. It guards that against pods in flight itself."""

from collections.abc import Iterator
from functools import lru_cache

from extender.model.resources import is_ignored
from extender.scheduling.rules.ask import Ask
from extender_core.fit import Check, Room
from extender_core.ledger import Plane
from extender_core.offer import Reason

RULE = "resources"


def counted_requests(ask: Ask) -> list[tuple[str, int]]:
    ignored = ask.cluster.policy.ignored_resources
    requests = ask.pod.footprint.requests.items()
    return [each for each in requests if not is_ignored(each[0], ignored)] if ignored else list(requests)


def checks(ask: Ask) -> Iterator[Check]:
    column = ask.cluster.ledger.column
    for name, amount in counted_requests(ask):
        allocatable = column(Plane.ALLOCATABLE, name)
        short, too_small = _reasons(name)
        # A DeviceClass may serve it on a node that doesn't list it.
        where = allocatable if name in ask.cluster.device_resources else None
        yield Room(
            short, name, amount, allocatable, column(Plane.REQUESTED, name), where=where, too_small=too_small
        )


@lru_cache(maxsize=1024)
def _reasons(name: str) -> tuple[Reason, Reason]:
    if name == "pods":
        return (Reason(RULE, "Too many pods", True),) * 2
    return Reason(RULE, f"Insufficient {name[:317]}", True), Reason(RULE, f"Insufficient {name[:317]}", False)
