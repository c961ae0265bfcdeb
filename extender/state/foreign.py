"""The nodes to which another scheduler has just bound a pod."""

import math
from collections import deque
from collections.abc import Callable

from extender_core.column import Column
from extender_core.ledger import Ledger

# By then, the kube-scheduler that calls Berth has seen the pod too.
SEEN_WITHIN_SECONDS = 10.0
_MOST_SCHEDULERS = 64


class ForeignBindings:
    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self.by_scheduler: dict[str, Column] = {}  # how many pods it has just bound to each node
        self._ledger = ledger
        self._clock = clock
        self.callers: set[str] = set()
        self._recent: deque[tuple[float, str, int]] = deque()  # when it expires, the scheduler and the row

    def note_caller(self, scheduler: str) -> None:
        """A scheduler, or one of its profiles, stops being foreign once it has called Berth."""
        if scheduler not in self.callers and len(self.callers) < _MOST_SCHEDULERS:
            self.callers.add(scheduler)
            self.by_scheduler.pop(scheduler, None)

    def note_binding(self, scheduler: str, node: str) -> None:
        if scheduler not in self.callers:
            column, row = self.by_scheduler.setdefault(scheduler, Column()), self._ledger.row(node)
            column[row] += 1
            self._recent.append((self._clock() + SEEN_WITHIN_SECONDS, scheduler, row))

    def expire(self) -> bool:
        """Returns whether any binding has just grown old."""
        now, before = self._clock(), len(self._recent)
        while (self._recent[0][0] if self._recent else math.inf) <= now:
            _, scheduler, row = self._recent.popleft()
            if column := self.by_scheduler.get(scheduler):
                column[row] -= 1
        if not self._recent:
            self.by_scheduler.clear()
        return len(self._recent) < before
