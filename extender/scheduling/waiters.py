"""The pods that Berth refused, and which of them could pass now."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache

from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.scheduling.fit import fit, fit_cluster, passes_any
from extender.scheduling.rules import daemon_sets, queues, splits
from extender.scheduling.rules.ask import Ask
from extender.scheduling.verbs import judge, looks_late, may_be_sample
from extender.state.cluster import Cluster
from extender_core.fit import Budget
from extender_core.hold import Hold
from extender_core.ledger import Plane
from extender_core.offer import Offer
from extender_core.score import best

MAX_WAITERS = 100_000
KEPT_NODES = 128  # of each offer; a longer one is treated as a sample
# kube-scheduler retries every waiting pod within five minutes, so one that it hasn't is no longer Berth's.
FORGET_SECONDS = 11 * 60
# A refusal that may come from a late watch vetoes preemption for a moment, and a run of them not for ever.
DOUBT_SECONDS, LONGEST_DOUBT_SECONDS = 3.0, 60.0
# Samples overlap, so the cluster counts as covered once it has been offered this many times over.
COVERAGE = 3
FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 0.25, 8.0


@dataclass(slots=True)
class _Waiter:
    pod: Pod
    offer: Offer | None = None  # None: any node will do
    offer_size: int = 0
    sampled: bool = False
    refused_at: float = 0.0
    retries: int = 0  # made only to be offered other nodes
    retried_at: float = 0.0
    doubted_since: float = -math.inf
    doubted_until: float = -math.inf
    likeness: Hashable = None  # its group, or None once it has been woken


@dataclass(slots=True)
class _Group:
    """Pods that every rule treats alike: if one passes nowhere, none does."""

    waiters: dict[str, _Waiter] = field(default_factory=dict)
    full_at: float = -math.inf  # when the cluster last had no room for them

    @property
    def first(self) -> _Waiter:
        return next(iter(self.waiters.values()))


class Waiters:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiters: OrderedDict[str, _Waiter] = OrderedDict()
        self._groups: dict[Hashable, _Group] = {}
        self._retry_at: dict[str, float] = {}
        cluster.on_placed_or_gone = self.forget

    def __len__(self) -> int:
        return len(self._waiters)

    def __contains__(self, uid: str) -> bool:
        return uid in self._waiters

    def is_sample(self, pod: Pod, offer: Offer) -> bool:
        """Whether a later attempt may be offered nodes that the pod has not seen yet."""
        waiter = self._waiters.get(pod.uid)
        return may_be_sample(self._cluster, offer) and not (waiter and self._has_covered_cluster(waiter))

    def refuse(self, pod: Pod, offer: Offer | None) -> None:
        cluster, now = self._cluster, self._cluster.clock()
        if cluster.is_placed_or_gone(pod.uid):
            return
        waiter = self._waiters.setdefault(pod.uid, _Waiter(pod))
        self._waiters.move_to_end(pod.uid)
        # The pod as it was last refused, because a wake-up makes a version that the watch has not shown yet.
        watch_is_late = not cluster.freshness.has_shown(waiter.pod)
        if offer is not None and (watch_is_late or pod.nominated is not None or looks_late(offer)):
            if now - waiter.refused_at > LONGEST_DOUBT_SECONDS or waiter.doubted_since == -math.inf:
                waiter.doubted_since = now
            if now - waiter.doubted_since < LONGEST_DOUBT_SECONDS:
                waiter.doubted_until = now + DOUBT_SECONDS
        else:
            waiter.doubted_since = -math.inf
        waiter.pod, waiter.refused_at = pod, now
        if offer is not None:
            waiter.offer, waiter.offer_size = offer.head(KEPT_NODES), len(offer)
            waiter.sampled = may_be_sample(cluster, offer) or len(offer) > KEPT_NODES
        self._regroup(waiter, self._likeness(pod))
        if len(self._waiters) > MAX_WAITERS:
            self.forget(next(iter(self._waiters)))

    def forget(self, uid: str) -> None:
        waiter = self._waiters.pop(uid, None)
        if waiter is not None:
            self._regroup(waiter, None)
            self._retry_at.pop(uid, None)

    def drop(self, pod: Pod) -> None:
        """Take back a wake-up for a pod that turned out to be gone."""
        self._cluster.promises.end(pod.uid)
        self.forget(pod.uid)

    def keep_waiting(self, pod: Pod) -> None:
        """Take back a wake-up that could not be sent."""
        self._cluster.promises.end(pod.uid)
        if waiter := self._waiters.get(pod.uid):
            self._regroup(waiter, self._likeness(pod))
        else:
            self.refuse(pod, None)

    def vetoes_preemption(self, pod: Pod) -> bool:
        """Whether the pod may have room without evicting anyone. If so, it will be woken to try again."""
        waiter, now = self._waiters.get(pod.uid), self._cluster.clock()
        if waiter is None or now >= waiter.refused_at + DOUBT_SECONDS:
            return False
        if now < waiter.doubted_until:
            self._retry_at[pod.uid] = waiter.doubted_until
            return True
        return self._may_find_other_nodes(waiter) and passes_any(fit_cluster(self._cluster, pod))

    def is_held_by_queue(self, pod: Pod, *, waking: bool = False) -> bool:
        checks = () if pod.daemon_set else queues.checks(Ask(self._cluster, pod, waking))
        return any(isinstance(check, Budget) and check.amount > check.room for check in checks)

    def sweep(self) -> Iterator[Pod | None]:
        """Yields each pod to wake, highest priority first, and None after other small steps.

        The room that a woken pod needs is promised to it, so that room for five wakes five.
        """
        now = self._cluster.clock()
        while self._waiters and now - next(iter(self._waiters.values())).refused_at > FORGET_SECONDS:
            self.forget(next(iter(self._waiters)))
            yield None
        for uid in [uid for uid, due_at in self._retry_at.items() if due_at <= now]:
            if self._retry_at.pop(uid, None) is not None:
                yield self._waiters[uid].pod
        for group in sorted(
            self._groups.values(), key=lambda each: (-each.first.pod.priority, each.first.refused_at)
        ):
            if group.waiters:
                yield from self._sweep_group(group)

    def _sweep_group(self, group: _Group) -> Iterator[Pod | None]:
        cluster, sample = self._cluster, group.first.pod
        has_room = self._may_have_room(sample)
        if not has_room and not cluster.promises:
            group.full_at = cluster.clock()
        yield None
        anywhere = cache(lambda: fit_cluster(cluster, sample, waking=True))
        for waiter in list(group.waiters.values()) if has_room else ():
            # Room that is new is worth a new search.
            if waiter.retried_at < group.full_at:
                waiter.retries = 0
            room = self._room_for(waiter, anywhere) if waiter.pod.uid in group.waiters else None
            if room is None:
                yield None
                continue
            self._promise(waiter, room)
            yield waiter.pod
            if not self._may_have_room(sample):
                return
            anywhere.cache_clear()

    def _may_have_room(self, pod: Pod) -> bool:
        """A quick test that leaves out whatever depends on the offer."""
        if self._cluster.policy.mode == "shadow":
            return True
        if self.is_held_by_queue(pod, waking=True):
            return False
        offer = Offer.of_all(self._cluster.ledger)
        skip = (splits.RULE, daemon_sets.RULE) if pod.priority >= SYSTEM_CRITICAL else (splits.RULE,)
        fit(self._cluster, pod, offer, skip=skip, waking=True)
        return passes_any(offer)

    def _room_for(self, waiter: _Waiter, anywhere: Callable[[], Offer]) -> Offer | None:
        cluster, offer = self._cluster, waiter.offer
        if offer is None or cluster.policy.mode == "shadow":
            return anywhere()
        searching = self._may_find_other_nodes(waiter)
        judge(cluster, waiter.pod, offer, sampled=searching, waking=True)
        if passes_any(offer):
            return offer
        back_off = min(FIRST_BACK_OFF_SECONDS * 2 ** min(waiter.retries, 10), LONGEST_BACK_OFF_SECONDS)
        if not searching or cluster.clock() < waiter.refused_at + back_off or not passes_any(anywhere()):
            return None
        waiter.retries, waiter.retried_at = waiter.retries + 1, cluster.clock()
        return anywhere()

    def _promise(self, waiter: _Waiter, room: Offer) -> None:
        pod = waiter.pod
        self._regroup(waiter, None)
        self._retry_at.pop(pod.uid, None)
        hold = Hold(room, Plane.PROMISED, pod.footprint, best(room))
        self._cluster.promises.make(pod, self._cluster.account_for(pod), None, hold)

    def _may_find_other_nodes(self, waiter: _Waiter) -> bool:
        return waiter.sampled and not self._has_covered_cluster(waiter)

    def _has_covered_cluster(self, waiter: _Waiter) -> bool:
        return waiter.retries * waiter.offer_size >= COVERAGE * len(self._cluster.nodes)

    def _likeness(self, pod: Pod) -> Hashable:
        # A nominated pod counts against the others and not against itself.
        own = pod.uid if pod.nominated else pod.split and (pod.split, pod.workload)
        return self._cluster.account_for(pod), pod.footprint, id(pod.constraints), pod.priority, own

    def _regroup(self, waiter: _Waiter, likeness: Hashable) -> None:
        if likeness == waiter.likeness:
            return
        if waiter.likeness is not None:
            group = self._groups[waiter.likeness]
            del group.waiters[waiter.pod.uid]
            if not group.waiters:
                del self._groups[waiter.likeness]
        waiter.likeness = likeness
        if likeness is not None:
            self._groups.setdefault(likeness, _Group()).waiters[waiter.pod.uid] = waiter
