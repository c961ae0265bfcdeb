"""Room that is held for a pod that has been let in: a gang's member, or one whose gate was lifted."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from extender.model.pod import Pod
from extender.state.journal import Journal
from extender.state.queues.classes import GangKey
from extender.state.queues.tree import Account, Usage
from extender_core.column import Column
from extender_core.ledger import Ledger
from extender_core.ports import HostPorts


class HeldPlace(NamedTuple):
    pod: Pod
    node: str | None  # None holds room only in the queue, while an autoscaler adds the node.
    account: Account | None  # This is None once the pod's gate is lifted, since the line then counts it.
    deadline: float
    gang: GangKey | None = None
    awaited: bool = False  # The pod stands for a member of `task_group` that doesn't exist yet.
    task_group: str | None = None


class HeldPlaces:
    def __init__(self, ledger: Ledger, usage: Usage, journal: Journal, clock: Callable[[], float]) -> None:
        self.items: dict[str, HeldPlace] = {}  # by the pod's UID
        self.by_gang: dict[GangKey, dict[str, HeldPlace]] = {}
        self.usage = usage
        self.columns: dict[str, Column] = {}  # by resource
        self.ports = HostPorts()
        self.granted: set[GangKey] = set()  # These gangs have been given their room once.
        self.timed_out: deque[HeldPlace] = deque(maxlen=1000)
        self._ledger, self._journal, self._clock = ledger, journal, clock
        self._next_deadline = math.inf  # No deadline is earlier than this.

    def open_to(self, pod: Pod, gang: GangKey | None, task_group: str | None) -> list[HeldPlace]:
        """The pod's own hold, or else those for the members of its task group that were still to come."""
        if own := self.items.get(pod.uid):
            return [own]
        held = self.by_gang.get(gang, {}) if gang else {}
        found = (each for each in held.values() if each.awaited and each.task_group == task_group)
        return sorted(found, key=lambda each: each.pod.uid)

    def add(self, hold: HeldPlace) -> None:
        self._set(hold.pod.uid, hold)

    def drop(self, uid: str) -> None:
        if uid in self.items:
            self._set(uid, None)

    def forget_gang(self, gang: GangKey) -> None:
        for uid in list(self.by_gang.get(gang, ())):
            self.drop(uid)
        if not self._journal.forked:
            self.granted.discard(gang)

    def leave_node(self, node: str) -> None:
        for hold in [each for each in self.items.values() if each.node == node]:
            self.add(hold._replace(node=None))

    def expire(self) -> bool:
        """Give back the room that has been held for too long. Returns whether there was any."""
        if not self.items or (now := self._clock()) < self._next_deadline:
            return False
        overdue = [each for each in self.items.values() if each.deadline <= now]
        self.timed_out += {each.gang: each for each in overdue if each.gang}.values()
        for hold in overdue:
            self.drop(hold.pod.uid)
        self._next_deadline = min((each.deadline for each in self.items.values()), default=math.inf)
        return bool(overdue)

    def _set(self, uid: str, new: HeldPlace | None) -> None:
        old = self.items.pop(uid, None)
        self._journal.record(self._set, uid, old)
        if old is not None:
            self._post(old, -1)
            if old.gang is not None:
                del self.by_gang[old.gang][uid]
                if not self.by_gang[old.gang]:
                    del self.by_gang[old.gang]
        if new is not None:
            self._post(new, 1)
            self.items[uid] = new
            if new.gang is not None:
                self.by_gang.setdefault(new.gang, {})[uid] = new
            self._next_deadline = min(self._next_deadline, new.deadline)

    def _post(self, hold: HeldPlace, sign: int) -> None:
        footprint = hold.pod.footprint
        if hold.account is not None:
            self.usage.post(hold.account, footprint.requests, sign)
        if hold.node is None:
            return
        row = self._ledger.row(hold.node)
        for name, amount in footprint.requests.items():
            column = self.columns.setdefault(name, Column())
            column[row] = max(column[row] + sign * amount, 0)
        self.ports.add(hold.pod.uid, row, footprint.ports if sign > 0 else ())
