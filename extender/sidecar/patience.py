"""When filter waits for the watch. kube-scheduler filters one pod at a time, so a wait holds up every pod."""

import asyncio
import math
from collections.abc import Callable

from extender.model.pod import Pod
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling.fit import passes_any
from extender.scheduling.verbs import is_nominated_alone
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

LONGEST_WAIT_SECONDS = 1.0
SHARE_OF_TIME, BURST_SECONDS = 0.2, 5.0
_POLL_SECONDS = 0.004
_REMEMBERED_NAMES = 10_000


class Patience:
    def __init__(self, cluster: Cluster) -> None:
        self.last_preemptor: Pod | None = None
        self._cluster = cluster
        self._budget = TokenBucket(SHARE_OF_TIME, BURST_SECONDS, cluster.clock)
        # What was waited for in vain is not waited for again.
        self._claims_given_up_until = -math.inf
        self._nodes_given_up: set[str] = set()

    def is_worth_waiting(self, pod: Pod, offer: Offer) -> bool:
        if passes_any(offer) or self._budget.left() < 10 * _POLL_SECONDS:
            return False
        counts, newest = offer.counts(), self._cluster.claims.newest
        if counts[Verdict.CONTESTED] and newest and newest.made_at > self._claims_given_up_until:
            return True
        if counts[Verdict.UNSEEN] and not self._nodes_given_up.issuperset(_unseen(offer)):
            return True
        # Its victims are gone. Refusing it would end its nomination, and others would take their room.
        return is_nominated_alone(pod, offer)

    async def wait(self, pod: Pod, offer: Offer, judge_again: Callable[[], Offer]) -> Offer:
        began = self._cluster.clock()

        def settled() -> bool:
            nonlocal offer
            offer = judge_again()
            return not self.is_worth_waiting(pod, offer)

        if not await self._until(settled):
            self._give_up(offer, began)
        return offer

    async def wait_for_last_preemptor(self, pod: Pod) -> bool:
        """Its nomination takes room in its queue, which `pod` must not evict for too. True if it waited."""
        cluster = self._cluster
        last, self.last_preemptor = self.last_preemptor, None
        if last is None or last.uid == pod.uid or not cluster.policy.queues:
            return False

        def shown() -> bool:
            known = cluster.pods.get(last.uid)
            return cluster.is_placed_or_gone(last.uid) or (known is not None and known.holds_room)

        if shown():
            return False
        await self._until(shown)
        return True

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """Tests the condition whenever the cluster has changed. False if time ran out."""
        cluster = self._cluster
        began, generation, met = cluster.clock(), cluster.generation, False
        allowed = min(LONGEST_WAIT_SECONDS, self._budget.left())
        while not met and cluster.clock() - began < allowed:
            await asyncio.sleep(_POLL_SECONDS)
            if cluster.generation != generation:
                generation, met = cluster.generation, condition()
        self._budget.spend(cluster.clock() - began)
        return met

    def _give_up(self, offer: Offer, began: float) -> None:
        self._claims_given_up_until = began
        if len(self._nodes_given_up) > _REMEMBERED_NAMES:
            self._nodes_given_up.clear()
        self._nodes_given_up.update(_unseen(offer))


def _unseen(offer: Offer) -> list[str]:
    return offer.head(_REMEMBERED_NAMES).names(Verdict.UNSEEN, Verdict.UNSEEN)
