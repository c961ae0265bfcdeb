"""What keeps a pod waiting, whichever nodes it fits on."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.state.cluster import Cluster

DEFAULT_SCHEDULER = "default-scheduler"
PATIENCE_SECONDS = 60  # A scheduler that is running has tried a new pod by then.
_GATED = "Scheduling is blocked"  # The API server writes this message, and no scheduler does.


class Blocker(NamedTuple):
    rule: str
    reason: str
    remedy: str


def seconds_since(cluster: Cluster, time: str) -> float | None:
    try:
        then = datetime.fromisoformat(time)
    except ValueError:
        return None
    return max(cluster.unix_time() - then.replace(tzinfo=then.tzinfo or UTC).timestamp(), 0)


def was_tried(pod: Pod) -> bool:
    return pod.unschedulable or not (pod.scheduler_message or _GATED).startswith(_GATED)


class Blockers:
    """It reads every pod once, so make one for each report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def on(self, pod: Pod) -> list[Blocker]:
        if pod.node:
            return []
        found = []
        if pod.gates:
            gates = f"scheduling gate{'s' * (len(pod.gates) > 1)} {', '.join(pod.gates)}"
            remedy = f"have the controller that owns {gates} lift it"
            if pod.gates == (GATE,):
                remedy = "wait for berth control to lift the gate in the pod's turn"
            found.append(Blocker("gate", f"held by {gates}", remedy))
        if pod.scheduler != DEFAULT_SCHEDULER and not self._shows_life(pod):
            reason = f"its scheduler, {pod.scheduler}, shows no sign of running"
            found.append(Blocker("scheduler", reason, f"start {pod.scheduler} or correct schedulerName"))
        return found

    def _shows_life(self, pod: Pod) -> bool:
        newest = self._newest_handled.get(pod.scheduler)
        if newest is not None and (newest >= pod.created or was_tried(pod) or pod.nominated):
            return True
        age = seconds_since(self._cluster, pod.created) if self._cluster.is_dated else None
        # A scheduler leaves no mark on a pod that has a gate or that lacks a resource claim.
        if age is not None and age > PATIENCE_SECONDS and not (pod.gates or pod.resource_claims):
            return False
        # The pod's own wait proves nothing yet, so older signs will do.
        return newest is not None or any(pod.scheduler in name for name in self._scheduler_pods)

    @cached_property
    def _newest_handled(self) -> dict[str, str]:
        """For each scheduler, when the newest pod that it has bound or tried was created."""
        newest: dict[str, str] = defaultdict(str)
        for pod in self._cluster.pods.values():
            if pod.scheduler != DEFAULT_SCHEDULER and (pod.node or pod.nominated or was_tried(pod)):
                newest[pod.scheduler] = max(newest[pod.scheduler], pod.created)
        return newest

    @cached_property
    def _scheduler_pods(self) -> list[str]:
        return [pod.name for pod in self._cluster.pods.values() if pod.node and "scheduler" in pod.name]
