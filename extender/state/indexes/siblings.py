"""How many pods of each workload are on, or on their way to, each node."""

from extender.model.pod import Pod
from extender.state.counts import add_count


class Siblings:
    def __init__(self) -> None:
        self._rows: dict[str, dict[int, int]] = {}

    def siblings(self, pod: Pod) -> dict[int, int]:
        """Counts by ledger row."""
        return self._rows.get(pod.workload or "", {})

    def count(self, pod: Pod, node: str, row: int, sign: int) -> None:
        # A terminating pod has been replaced already.
        if pod.workload is None or pod.terminating:
            return
        rows = self._rows.setdefault(pod.workload, {})
        add_count(rows, row, sign)
        if not rows:
            del self._rows[pod.workload]
