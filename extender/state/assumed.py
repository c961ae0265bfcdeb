"""Assumed pods: those that are on their way to a node, before the watch shows them there."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from extender.model.pod import Pod
from extender.state.apps import AppKey, app_key, seniority
from extender.state.journal import Journal
from extender.state.queues import Account, Usage
from extender.state.workloads import Workloads
from extender_core.assumed import AssumedCharge
from extender_core.ledger import Plane
from extender_core.offer import Offer

MAX_ASSUMED_PODS = 50_000
# This is longer than kube-scheduler's ten-minute wait for volumes.
BINDING_SECONDS = 11 * 60
# This is longer than kube-scheduler's ten-second back-off.
PROMISE_SECONDS = 12


class AssumedPod(NamedTuple):
    pod: Pod
    account: Account
    possible: AssumedCharge  # on each node where it may land
    expected: AssumedCharge  # on the node where it most likely will
    since: float
    promised: bool  # It was woken for this room, and has not come back to filter yet.

    @property
    def deadline(self) -> float:
        return self.since + (PROMISE_SECONDS if self.promised else BINDING_SECONDS)


class AssumedPods:
    """A pod is assumed until it is bound, deleted or filtered again. Its deadline is only a backstop."""

    def __init__(
        self, usage: Usage, workloads: Workloads, journal: Journal, clock: Callable[[], float]
    ) -> None:
        self.usage = usage
        self.promised: dict[str, Pod] = {}  # by UID
        self._workloads = workloads
        self._journal = journal
        self._clock = clock
        self._by_uid: dict[str, AssumedPod] = {}
        self._by_app: dict[AppKey, dict[str, Pod]] = {}
        self._next_deadline = math.inf  # No deadline is earlier than this.

    def __len__(self) -> int:
        return len(self._by_uid)

    def __iter__(self) -> Iterator[AssumedPod]:
        return iter(self._by_uid.values())

    def get(self, uid: str) -> AssumedPod | None:
        return self._by_uid.get(uid)

    def founder_of(self, key: AppKey) -> Pod | None:
        """The oldest assumed pod of an application, which the watch may not have shown yet."""
        return min(self._by_app.get(key, {}).values(), key=seniority, default=None)

    def assume(self, pod: Pod, account: Account, offer: Offer, best: int, *, promised: bool = False) -> None:
        """Keep the pod's room on every node that passed. A promise keeps it only on the one at `best`."""
        if len(self._by_uid) >= MAX_ASSUMED_PODS:
            self.forget(next(iter(self._by_uid)))
        possible = AssumedCharge(offer, Plane.ASSUMED, pod.footprint, best if promised else -1)
        expected = AssumedCharge(offer, Plane.EXPECTED, pod.footprint, best)
        self._set(pod.uid, AssumedPod(pod, account, possible, expected, self._clock(), promised))

    def expect(self, assumed: AssumedPod, offer: Offer, best: int) -> None:
        expected = AssumedCharge(offer, Plane.EXPECTED, assumed.pod.footprint, best)
        self._set(assumed.pod.uid, assumed._replace(expected=expected))

    def forget(self, uid: str) -> None:
        if uid in self._by_uid:
            self._set(uid, None)

    def leave_row(self, row: int) -> None:
        """Give up the room on a deleted node, so that the next node in its ledger row starts empty."""
        for each in list(self):
            possible, expected = each.possible.without(row), each.expected.without(row)
            if len(possible) < len(each.possible) or len(expected) < len(each.expected):
                self._set(each.pod.uid, each._replace(possible=possible, expected=expected))

    def expire(self) -> bool:
        """Forget the pods whose deadline has passed. Returns whether there were any."""
        now = self._clock()
        if now < self._next_deadline:
            return False
        overdue = [each.pod.uid for each in self if each.deadline <= now]
        for uid in overdue:
            self.forget(uid)
        self._next_deadline = min((each.deadline for each in self), default=math.inf)
        return bool(overdue)

    def _set(self, uid: str, new: AssumedPod | None) -> None:
        old = self._by_uid.pop(uid, None)
        self._journal.record(self._set, uid, old)
        if old is not None:
            self._post(old, -1)
            self.promised.pop(uid, None)
            key = app_key(old.pod)
            del self._by_app[key][uid]
            if not self._by_app[key]:
                del self._by_app[key]
        if new is not None:
            self._post(new, 1)
            if new.promised:
                self.promised[uid] = new.pod
            self._by_app.setdefault(app_key(new.pod), {})[uid] = new.pod
            self._by_uid[uid] = new
            self._next_deadline = min(self._next_deadline, new.deadline)

    def _post(self, assumed: AssumedPod, sign: int) -> None:
        assumed.possible.post(sign > 0)
        assumed.expected.post(sign > 0)
        self._workloads.count(assumed.pod, assumed.expected.first_row, sign)
        self.usage.post(assumed.account, assumed.pod.footprint.requests, sign)
