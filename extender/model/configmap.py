"""The ConfigMap in which an installation publishes its policy."""

from typing import Any

from extender.model.shapes import ApiObject

POLICY_LABEL = "berth.internal/policy"
POLICY_KEY = "policy.yaml"
SCHEDULER_CONFIG_KEY = "scheduler-config.yaml"


class ConfigMap(ApiObject):
    data: dict[str, Any] | None = None

    @property
    def publishes_policy(self) -> bool:
        return POLICY_LABEL in (self.metadata.labels or {})
