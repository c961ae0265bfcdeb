"""Assumed pods: those that are on their way to a node, before the watch shows them there."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.volumes import PersistentVolumeClaim
from extender.state.indexes.peers import Siblings
from extender.state.indexes.placed import PlacedPods
from extender.state.journal import Journal
from extender.state.queues.apps import AppKey, app_key, seniority
from extender.state.queues.tree import Account, Usage
from extender_core.assumed import AssumedCharge
from extender_core.counts import file_under
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Offer

MAX_ASSUMED_PODS = 50_000
# This is longer than kube-scheduler's ten-minute wait for volumes.
BINDING_SECONDS = 11 * 60
# A pod whose binding is likely to fail is looked up this long after the earlier bindings were written.
DOUBT_SECONDS = 3
# A pod that has not been bound by now is waiting for something, such as a volume.
USUAL_BINDING_SECONDS = 2
# A failure that the watch shows this soon after filter may belong to the pod's previous attempt.
LATE_WATCH_SECONDS = 5
_NO_FAILURE = False, False


class AssumedPod(NamedTuple):
    pod: Pod
    account: Account
    possible: AssumedCharge  # This charges each node where it may land.
    expected: AssumedCharge  # This charges the node where it will most likely land.
    since: float
    doubted_at: float | None = None  # From this time there was evidence that it will not be bound.
    nominated: str | None = None  # The cluster hides its nomination meanwhile, so that it counts once.
    may_be_bound: bool = False  # An earlier attempt may have bound it without the watch showing that.
    earlier_nodes: frozenset[str] = frozenset()  # These nodes are charged only for earlier attempts.
    is_given_up: bool = False  # kube-scheduler has given up this attempt too.

    @property
    def deadline(self) -> float:
        return self.since + BINDING_SECONDS

    def is_overdue(self, now: float) -> bool:
        if self.doubted_at is None:
            return self.may_be_bound and self.since + DOUBT_SECONDS <= now
        return self.doubted_at + DOUBT_SECONDS <= now


class AssumedPods:
    """A pod is assumed until it is bound or deleted, or its attempt has failed. A deadline is a backstop."""

    def __init__(
        self,
        usage: Usage,
        workloads: Siblings,
        placed: PlacedPods,
        journal: Journal,
        clock: Callable[[], float],
    ) -> None:
        self.usage = usage
        self.failing: set[str] = set()  # These pods have passed filter before, and were not bound.
        self.on_forgotten: Callable[[AssumedPod], None] = lambda assumed: None
        # These are the time when an assumed pod was last seen bound, and the time when it passed filter.
        self._last_bound = -math.inf, math.inf
        self.on_changed: Callable[[str], None] = lambda uid: None
        # This hears a pod's UID, and the pod and the ledger row where it is now expected, if any.
        self.on_expected: Callable[[str, Pod | None, int], None] = lambda uid, pod, row: None
        self._workloads = workloads
        self._placed = placed
        self._journal = journal
        self._clock = clock
        self._by_uid: dict[str, AssumedPod] = {}
        self.get: Callable[[str], AssumedPod | None] = self._by_uid.get
        self._by_app: dict[AppKey, dict[str, Pod]] = {}
        self._by_claim: dict[str, dict[str, AssumedPod]] = {}  # by the keys of their volume claims
        self._next_deadline = math.inf  # No deadline is earlier than this.

    def __len__(self) -> int:
        return len(self._by_uid)

    def __iter__(self) -> Iterator[AssumedPod]:
        return iter(self._by_uid.values())

    def founder_of(self, key: AppKey) -> Pod | None:
        """The oldest assumed pod of an application, which the watch may not have shown yet."""
        return min(self._by_app.get(key, {}).values(), key=seniority, default=None)

    def is_fleeting(self, assumed: AssumedPod) -> bool:
        """Whether it will soon turn out to be bound, or to be elsewhere."""
        is_new = self._clock() - assumed.since < USUAL_BINDING_SECONDS
        return is_new or assumed.doubted_at is not None or len(assumed.possible) > 1

    def charges(self, ledger: Ledger, node: str) -> bool:
        return bool(ledger.read(Plane.ASSUMED, node))

    def assume(self, pod: Pod, account: Account, offer: Offer, best: int, *, slow: bool = False) -> None:
        """Keep the pod's room on every node that passed. `slow` says that it may take minutes to bind."""
        if len(self._by_uid) >= MAX_ASSUMED_PODS:
            self.forget(next(iter(self._by_uid)))
        self.forget(pod.uid)
        possible = AssumedCharge(offer, Plane.ASSUMED, pod.footprint)
        expected, now = AssumedCharge(offer, Plane.EXPECTED, pod.footprint, best), self._clock()
        # If it fails in the same way again, its status does not change, so the watch will show nothing.
        may_fail = pod.unschedulable if pod.group else pod.uid in self.failing
        doubted_at = now if may_fail and not slow else None
        self._set(pod.uid, AssumedPod(pod, account, possible, expected, now, doubted_at))

    def begin_attempt(self, pod: Pod, cut_off_at: Callable[[], float]) -> AssumedPod | None:
        """A pod that is filtered again has given up its last attempt, and so has the rest of its PodGroup.

        In an outage, kube-scheduler also retries a binding that worked but whose reply was lost. So an
        attempt from before the watch was last cut off is returned, for `keep_attempt` after the new one.
        """
        earlier = self._by_uid.get(pod.uid)
        passed_before = earlier is not None and not earlier.is_given_up
        if passed_before and pod.group:
            for each in [each for each in self if each.pod.group == pod.group and not each.nominated]:
                if kept := self._kept_if_unsure(each, cut_off_at()):
                    self._set(each.pod.uid, kept)
                else:
                    self.forget(each.pod.uid)
        elif passed_before or pod.attempt_failed:
            self._note_failure(pod.uid)
        self.forget(pod.uid)
        return earlier and self._kept_if_unsure(earlier, cut_off_at())

    def _kept_if_unsure(self, assumed: AssumedPod, cut_off_at: float) -> AssumedPod | None:
        if not assumed.may_be_bound and cut_off_at < assumed.since:
            return None
        doubted_at = self._clock() if assumed.doubted_at is None else assumed.doubted_at
        return assumed._replace(may_be_bound=True, is_given_up=True, doubted_at=doubted_at)

    def keep_attempt(self, earlier: AssumedPod, ledger: Ledger) -> None:
        """The pod keeps its room on the nodes of an earlier attempt too, and counts once in its queue."""
        latest, footprint = self._by_uid.get(earlier.pod.uid, earlier), earlier.pod.footprint
        nodes = latest.possible.nodes()
        earlier_nodes = frozenset(earlier.possible.nodes()).difference(nodes)
        possible = AssumedCharge(Offer.of(ledger, [*nodes, *earlier_nodes]), Plane.ASSUMED, footprint)
        expected = AssumedCharge(Offer.of(ledger, latest.expected.nodes()), Plane.EXPECTED, footprint)
        both = latest._replace(possible=possible, expected=expected, earlier_nodes=earlier_nodes)
        self._set(earlier.pod.uid, both._replace(may_be_bound=True))

    def overdue(self) -> list[AssumedPod]:
        """The pods whose bindings the watch should have shown. Each keeps its room until `resolve_doubt`."""
        now = self._clock()
        self._extend_doubts(now)
        return [each for each in self if each.is_overdue(now)]

    def resolve_doubt(self, asked: AssumedPod, node: str | None, ledger: Ledger) -> None:
        """Take in the node that the API server has for an overdue pod."""
        assumed = self._by_uid.get(asked.pod.uid)
        if assumed and node:
            # It is looked up again, in case it ends before the watch shows it.
            bound = self._only_on(assumed, node, ledger)._replace(may_be_bound=True, doubted_at=self._clock())
            self._set(asked.pod.uid, bound)
        elif assumed and (assumed.since, assumed.doubted_at) == (asked.since, asked.doubted_at):
            if assumed.doubted_at is None:
                self._drop_earlier_attempts(assumed, ledger)
            else:
                self.forget(asked.pod.uid)

    def _drop_earlier_attempts(self, assumed: AssumedPod, ledger: Ledger) -> None:
        nodes = [each for each in assumed.possible.nodes() if each not in assumed.earlier_nodes]
        possible = AssumedCharge(Offer.of(ledger, nodes), Plane.ASSUMED, assumed.pod.footprint)
        latest = assumed._replace(possible=possible, may_be_bound=False, earlier_nodes=frozenset())
        self._set(assumed.pod.uid, latest)

    def follow(self, assumed: AssumedPod, old: Pod | None, pod: Pod, ledger: Ledger, *, slow: bool) -> None:
        """Take in a change that the watch shows, from `old` to `pod`, while the pod is not bound yet."""
        asked, now = assumed.pod, self._clock()
        is_news = (pod.version or 0) > (asked.version or 0)
        fails = is_news and _failure_of(pod) not in (_NO_FAILURE, _failure_of(asked))
        if is_news and pod.nominated and pod.nominated != asked.nominated and not fails:
            # From 1.35, kube-scheduler names the node that it chose when the binding has to wait. But a
            # node that the pod was not given may come from a wake-up that crossed the filter call.
            was_given = len(assumed.possible.without(ledger.row(pod.nominated))) < len(assumed.possible)
            if was_given or slow or pod.group:
                assumed = self._only_on(assumed, pod.nominated, ledger)
        elif fails and assumed.doubted_at is None:
            # A slow pod would go uncounted for minutes, so its failure must clearly belong to this attempt.
            has_changed = old is not None and _failure_of(old) != _failure_of(pod)
            if not slow or (has_changed and now - assumed.since >= LATE_WATCH_SECONDS):
                self._note_failure(pod.uid)
                assumed = assumed._replace(doubted_at=now)
        self._set(pod.uid, assumed._replace(nominated=pod.nominated))

    def follow_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None, ledger: Ledger
    ) -> None:
        """A claim's `selected-node` shows where its pods are going, and its removal that they are not."""
        claim, node = new or old, new.selected_node if new else None
        if claim is None or node == (old.selected_node if old else None) or (node is None and claim.is_bound):
            return
        for each in list(self._by_claim.get(claim.key, {}).values()):
            moved = self._only_on(each, node, ledger) if node else each._replace(doubted_at=self._clock())
            self._set(each.pod.uid, moved)

    def conclude(self, uid: str, *, bound: bool) -> None:
        """The watch has shown the pod on a node, or gone."""
        if not self._journal.forked:
            self.failing.discard(uid)
            if bound and (assumed := self._by_uid.get(uid)):
                self._last_bound = self._clock(), assumed.since
        self.forget(uid)

    def expect(self, assumed: AssumedPod, offer: Offer, best: int) -> None:
        expected = AssumedCharge(offer, Plane.EXPECTED, assumed.pod.footprint, best)
        self._set(assumed.pod.uid, assumed._replace(expected=expected))

    def forget(self, uid: str) -> None:
        """The pod gets its hidden nomination back, except in a fork, which asks what if it took no room."""
        if (assumed := self._by_uid.get(uid)) is not None:
            self._set(uid, None)
            if not self._journal.forked:
                self.on_forgotten(assumed)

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
        expired = [each.pod.uid for each in self if each.deadline <= now]
        for uid in expired:
            self.forget(uid)
        self._next_deadline = min((each.deadline for each in self), default=math.inf)
        return bool(expired)

    def _extend_doubts(self, now: float) -> None:
        """Give a doubted pod more time while earlier pods are still being bound, or its group filtered."""
        bound_at, bound_since = self._last_bound
        filtered_at: dict[str | None, float] = {}
        for each in self:
            if each.pod.group:
                filtered_at[each.pod.group] = max(each.since, filtered_at.get(each.pod.group, each.since))
        for each in [each for each in self if each.doubted_at is not None and each.is_overdue(now)]:
            busy_at = max(
                filtered_at.get(each.pod.group, -math.inf),
                bound_at if bound_since <= each.since else -math.inf,
            )
            if busy_at + DOUBT_SECONDS > now:
                self._set(each.pod.uid, each._replace(doubted_at=busy_at))

    def _note_failure(self, uid: str) -> None:
        if len(self.failing) >= MAX_ASSUMED_PODS:
            self.failing.clear()
        if not self._journal.forked:
            self.failing.add(uid)

    def _only_on(self, assumed: AssumedPod, node: str, ledger: Ledger) -> AssumedPod:
        offer, footprint = Offer.of(ledger, [node]), assumed.pod.footprint
        possible, expected = (
            AssumedCharge(offer, plane, footprint) for plane in (Plane.ASSUMED, Plane.EXPECTED)
        )
        return assumed._replace(
            possible=possible, expected=expected, doubted_at=None, earlier_nodes=frozenset()
        )

    def _set(self, uid: str, new: AssumedPod | None) -> None:
        old = self._by_uid.pop(uid, None)
        self._journal.record(self._set, uid, old)
        if old is not None:
            self._post(old, -1)
        if new is not None:
            self._post(new, 1)
            self._by_uid[uid] = new
            self._next_deadline = min(self._next_deadline, new.deadline)
        row = new.expected.first_row if new else -1
        if row != (old.expected.first_row if old else -1):
            self.on_expected(uid, new.pod if new else None, row)
        self.on_changed(uid)

    def _post(self, assumed: AssumedPod, sign: int) -> None:
        assumed.possible.post(sign > 0)
        assumed.expected.post(sign > 0)
        file_under(self._by_app, app_key(assumed.pod), assumed.pod.uid, assumed.pod if sign > 0 else None)
        for key in set(assumed.pod.claim_keys) if assumed.pod.volumes.claims else ():
            file_under(self._by_claim, key, assumed.pod.uid, assumed if sign > 0 else None)
        self._workloads.count(assumed.pod, "", assumed.expected.first_row, sign)
        self._placed.count_assumed(assumed.pod, assumed.expected.first_row, sign)
        self.usage.post(assumed.account, assumed.pod, sign)


def _failure_of(pod: Pod) -> tuple[bool, bool]:
    return pod.attempt_failed, pod.unschedulable
