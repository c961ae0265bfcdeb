"""The findings of `berth audit`."""

from collections.abc import Mapping
from typing import Any

from extender.analysis.audit import audit
from extender.analysis.unchecked import about_contents, about_daemon_sets
from extender.config.policy import Policy
from extender.reports.audit import TITLES, audit_data
from extender.reports.basis import unchecked_data
from extender.web.held import HeldCluster


def audit_view(held: HeldCluster, _: Mapping[str, str]) -> dict[str, Any]:
    cluster = held.answering(Policy)
    data = audit_data(audit(cluster)) | unchecked_data(
        [*about_contents(cluster), *about_daemon_sets(cluster)]
    )
    return {"command": ["audit"], "audit": data, "titles": TITLES}
