"""What a pod counts as when NodeResourcesFit scores a node. A missing request gets a default there."""

from collections.abc import Mapping
from enum import StrEnum

from extender.model.resources import from_milli

# These are in thousandths, as are all amounts here but the results.
NONZERO_REQUESTS = {"cpu": 100, "memory": (200 << 20) * 1000}


class Counted(StrEnum):
    """kube-scheduler has three ways to count a pod."""

    ARRIVING = "arriving"
    PLACED = "placed"
    PLACED_BEFORE_1_32 = "placed before 1.32"

    def column(self, resource: str) -> str:
        """The ledger's name for the difference from the real requests. No resource's name has a space."""
        return f"{resource} {self.value}"


def corrections(
    requests: Mapping[str, int],
    overhead: Mapping[str, int],
    pod_level: Mapping[str, int],
    padded: Mapping[str, int],
    phases: list[list[dict[str, int]]],
) -> dict[str, int]:
    """How much more than its requests a pod counts as, by ledger column.

    `padded` is what it would request if its containers had the defaults. `phases` has a list for each
    init container, with its load beside the sidecars before it, and then a list of the other containers.
    """
    found = {}
    for name, default in NONZERO_REQUESTS.items():
        real, extra = requests.get(name, 0), overhead.get(name, 0)
        arriving = padded.get(name, 0)  # Here kube-scheduler overlooks pod-level requests.
        counted = {
            Counted.ARRIVING: arriving,
            Counted.PLACED: real if pod_level and (name in requests or name in overhead) else arriving,
            Counted.PLACED_BEFORE_1_32: max(sum(each.get(name, default) for each in at) for at in phases),
        }
        for way, amount in counted.items():
            if difference := from_milli(name, amount + extra) - from_milli(name, real + extra):
                found[way.column(name)] = difference
    return found
