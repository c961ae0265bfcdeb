"""A PodDisruptionBudget."""

from extender.model.constraints import LabelSelector
from extender.model.decoding import Json, Shape, decoder
from extender.model.shapes import ApiObject


class BudgetSpec(Shape):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(Shape):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, str] | None = None


class PodDisruptionBudget(ApiObject):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


_decode_identity = decoder(ApiObject)


def strictest_budget(unreadable: Json) -> PodDisruptionBudget:
    """Takes the place of a budget that can't be read. It allows no eviction in its namespace."""
    return PodDisruptionBudget(
        metadata=_decode_identity(unreadable).metadata, spec=BudgetSpec(LabelSelector())
    )
