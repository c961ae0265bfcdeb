"""A PodDisruptionBudget."""

from extender.model.constraints import LabelSelector
from extender.model.decoding import Json, Shape, decoder
from extender.model.shapes import ApiObject, Condition

SYNC_FAILED = "SyncFailed"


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
    conditions: tuple[Condition, ...] | None = None

    @property
    def sync_failed(self) -> bool:
        return any(each.reason == SYNC_FAILED for each in self.conditions or ())


_NO_STATUS = BudgetStatus()


class PodDisruptionBudget(ApiObject):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = _NO_STATUS

    @property
    def was_applied(self) -> bool:
        """The API server always gives a UID and a status, even if that is all zeros."""
        return self.status is not _NO_STATUS and bool(self.metadata.uid or self.status != _NO_STATUS)


_decode_identity = decoder(ApiObject)


def strictest_budget(unreadable: Json) -> PodDisruptionBudget:
    """Takes the place of a budget that can't be read. It allows no eviction in its namespace."""
    return PodDisruptionBudget(
        metadata=_decode_identity(unreadable).metadata,
        spec=BudgetSpec(LabelSelector(), min_available="100%"),
        status=BudgetStatus(),
    )
