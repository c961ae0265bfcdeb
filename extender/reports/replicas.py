"""The JSON of `berth plan`."""

from collections.abc import Mapping
from typing import Any


def plan_data(plan: Mapping[str, int], overflow: Mapping[str, int]) -> dict[str, Any]:
    return {"plan": plan, "overflow": overflow}
