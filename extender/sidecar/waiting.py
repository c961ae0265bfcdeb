"""When a call waits for the watch. kube-scheduler takes one pod at a time, so a wait holds up every pod."""

import asyncio
import math
from collections.abc import Callable, Iterator

from prometheus_client import Histogram

from extender.model.pod import Pod
from extender.queueing.gangs import UNSEEN_MEMBER
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling.evaluator import passes_any
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

LONGEST_WAIT_SECONDS = 1.0
SHARE_OF_TIME, BURST_SECONDS = 0.2, 5.0
_POLL_SECONDS = 0.004
_REMEMBERED_NAMES = 10_000
# Anyone can make a call, so the watch may never reach the version of a member that was waited for.
_MEMBER_REMEMBERED_SECONDS = 60.0


class WatchWait:
    def __init__(self, cluster: Cluster, durations: Histogram) -> None:
        self.last_preemptor: Pod | None = None
        self._cluster = cluster
        self._durations = durations
        self._seconds = TokenBucket(SHARE_OF_TIME, BURST_SECONDS, cluster.clock)
        # A pod or a node that was waited for in vain is not waited for again.
        self._gave_up_at = -math.inf
        self._nodes_given_up: set[str] = set()
        self._member_given_up: tuple[Pod, float] | None = None  # with the time

    async def wait_for_room(self, pod: Pod, offer: Offer, evaluate_again: Callable[[], Offer]) -> bool:
        """Wait while the watch may still show that a refused pod has room. Returns whether it waited."""
        if not self._is_worth_waiting(pod, offer):
            return False
        began, unseen = self._cluster.clock(), _unseen(offer)
        with self._durations.time():
            if not await self._until(lambda: not self._is_worth_waiting(pod, evaluate_again())):
                self._gave_up_at = began
                if _is_unseen_member(pod, offer):
                    self._member_given_up = pod, began
                if len(self._nodes_given_up) > _REMEMBERED_NAMES:
                    self._nodes_given_up.clear()
                self._nodes_given_up.update(name for name in unseen if name not in self._cluster.nodes)
        return True

    def _is_worth_waiting(self, pod: Pod, offer: Offer) -> bool:
        if passes_any(offer) or self._seconds.left() < 10 * _POLL_SECONDS:
            return False
        counts = offer.counts()
        if counts[Verdict.CONTESTED] and any(self._landing_soon(pod)):
            return True
        if counts[Verdict.UNSEEN] and not self._nodes_given_up.issuperset(_unseen(offer)):
            return True
        if _is_unseen_member(pod, offer) and not self._still_lacks_a_member():
            return True
        # Its victims are gone. Refusing it would end its nomination, and others would take their room.
        return _is_nominated_alone(pod, offer)

    def _still_lacks_a_member(self) -> bool:
        """Until the watch shows the member that was waited for in vain, it will show no later one."""
        if self._member_given_up is None:
            return False
        member, since = self._member_given_up
        is_recent = self._cluster.clock() < since + _MEMBER_REMEMBERED_SECONDS
        return is_recent and not self._cluster.freshness.has_shown(member)

    def _landing_soon(self, asker: Pod) -> Iterator[AssumedPod]:
        for assumed in self._cluster.assumed:
            # No member of a PodGroup is bound until all have been filtered.
            waits_for_asker = asker.group is not None and assumed.pod.group == asker.group
            if assumed.doubted_at is None and not waits_for_asker and assumed.since > self._gave_up_at:
                yield assumed

    async def wait_until_settled(self, pod: Pod) -> None:
        """Wait to see the pod itself, and where the pods before it went, before choosing victims for it."""
        cluster, began = self._cluster, self._cluster.clock()

        def settled() -> bool:
            landing = self._landing_soon(pod)
            return cluster.freshness.has_shown(pod) and not any(map(cluster.assumed.is_fleeting, landing))

        if not settled() and not await self._until(settled):
            self._gave_up_at = began

    async def wait_for_last_preemptor(self, pod: Pod) -> None:
        """Wait to see the last nomination, so that two pods don't evict for one place in a queue."""
        cluster = self._cluster
        last, self.last_preemptor = self.last_preemptor, None
        if last is None or last.uid == pod.uid or not cluster.policy.queues:
            return

        def shown() -> bool:
            known = cluster.pods.get(last.uid)
            return cluster.is_placed_or_gone(last.uid) or (known is not None and known.holds_room)

        if not shown():
            await self._until(shown)

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """Tests the condition whenever the cluster has changed. False if time ran out."""
        cluster = self._cluster
        began, generation, met = cluster.clock(), cluster.generation, False
        allowed = min(LONGEST_WAIT_SECONDS, self._seconds.left())
        while not met and cluster.clock() - began < allowed:
            await asyncio.sleep(_POLL_SECONDS)
            if cluster.generation != generation:
                generation, met = cluster.generation, condition()
        self._seconds.spend(cluster.clock() - began)
        return met


def _is_unseen_member(pod: Pod, offer: Offer) -> bool:
    return bool(pod.membership.gangs) and any(each.code == UNSEEN_MEMBER for each in offer.refusals())


def _is_nominated_alone(pod: Pod, offer: Offer) -> bool:
    """Whether kube-scheduler has found that preemption made the pod's room, and offers just that node."""
    return len(offer) == 1 and offer.names(Verdict.PASSED, Verdict.REFUSED) == [pod.nominated]


def _unseen(offer: Offer) -> list[str]:
    return offer.names(Verdict.UNSEEN, Verdict.UNSEEN, _REMEMBERED_NAMES)
