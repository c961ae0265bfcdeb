"""What every answer's JSON says of its own grounds."""

from collections.abc import Iterable
from typing import Any

from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster


def basis_data(cluster: Cluster, unchecked: Iterable[Unchecked]) -> dict[str, Any]:
    return {"scheduler": "stock" if cluster.policy.is_stock else "berth"} | unchecked_data(unchecked)


def unchecked_data(unchecked: Iterable[Unchecked]) -> dict[str, Any]:
    return {"unchecked": [each._asdict() for each in unchecked]}
