"""The nodes to which another scheduler has just bound a pod."""

from collections import deque
from collections.abc import Callable

from extender_core.column import Column
from extender_core.counts import add_count
from extender_core.ledger import Ledger

# Within this time, the kube-scheduler that calls Berth is taken to have seen the pod too.
SEEN_WITHIN_SECONDS = 10.0
_MOST_SCHEDULERS = 64


class ForeignBindings:
    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self.by_scheduler: dict[str, Column] = {}  # how many pods it has just bound to each node
        self._ledger = ledger
        self._clock = clock
        self.callers: set[str] = set()
        self._recent: deque[tuple[float, str, int]] = deque()  # when it expires, the scheduler and the row
        self._counts: dict[str, int] = {}  # how many of `_recent` each scheduler has

    def note_caller(self, scheduler: str) -> None:
        """A scheduler, or one of its profiles, stops being foreign once it has called Berth."""
        if scheduler not in self.callers and len(self.callers) < _MOST_SCHEDULERS:
            self.callers.add(scheduler)
            self.by_scheduler.pop(scheduler, None)

    def note_binding(self, scheduler: str, node: str) -> None:
        if scheduler not in self.callers:
            column, row = self.by_scheduler.setdefault(scheduler, Column()), self._ledger.row(node)
            column[row] += 1
            add_count(self._counts, scheduler, 1)
            self._recent.append((self._clock() + SEEN_WITHIN_SECONDS, scheduler, row))

    def expire(self) -> bool:
        """Forget the bindings that kube-scheduler has seen by now. Returns whether there were any."""
        now, before = self._clock(), len(self._recent)
        while self._recent and self._recent[0][0] <= now:
            _, scheduler, row = self._recent.popleft()
            add_count(self._counts, scheduler, -1)
            if scheduler not in self._counts:
                self.by_scheduler.pop(scheduler, None)
            elif scheduler in self.by_scheduler:
                self.by_scheduler[scheduler][row] -= 1
        return len(self._recent) < before
