"""The pods that Berth let preempt, until kube-scheduler tries them again.

kube-scheduler ignores the cluster's events for a pod while it evicts for it. If the victims were leaving
already and are gone by then, no later event comes, and the pod waits five minutes beside its room. The time
that a preempt call takes makes this likelier.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from extender.model.pod import Pod
from extender.queueing.running import keep_room_for_woken
from extender.scheduling.evaluator import evaluate
from extender.state.cluster import Cluster
from extender_core.offer import Offer

# A pod that has had its room for this long, while kube-scheduler had no pod ahead of it, has been missed.
MISSED_SECONDS = 3.0
_FORGET_SECONDS = 5 * 60  # kube-scheduler has retried it by then.
_MOST_PODS = 10_000


@dataclass(slots=True)
class _Preemptor:
    preempted_at: float
    room_since: float = math.inf


class Preemptors:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, _Preemptor] = {}
        self._tried_at: dict[int, float] = {}  # by priority

    def note_attempt(self, pod: Pod, *, preempts: bool = False) -> None:
        now = self._cluster.clock()
        self._by_uid.pop(pod.uid, None)
        if preempts and len(self._by_uid) < _MOST_PODS:
            self._by_uid[pod.uid] = _Preemptor(now)
        if self._by_uid:
            self._tried_at[pod.priority] = now
        else:
            self._tried_at.clear()

    def was_missed(self, pod: Pod) -> bool:
        if (preemptor := self._by_uid.get(pod.uid)) is None:
            return False
        ahead = (when for priority, when in self._tried_at.items() if priority >= pod.priority)
        return self._cluster.clock() - max([preemptor.room_since, *ahead]) >= MISSED_SECONDS

    def sweep(self) -> Iterator[Pod | None]:
        """Yields each pod that was missed, and None for each other one.

        Only the loss of its nomination wakes such a pod, so a placeholder keeps its room from then on.
        """
        cluster = self._cluster
        for uid in list(self._by_uid):
            preemptor, pod, now = self._by_uid.get(uid), cluster.pods.get(uid), cluster.clock()
            if preemptor is None:
                continue
            if cluster.is_placed_or_gone(uid) or now - preemptor.preempted_at > _FORGET_SECONDS:
                del self._by_uid[uid]
            elif pod is None or not self._has_room(pod):
                preemptor.room_since = math.inf
            else:
                preemptor.room_since = min(preemptor.room_since, now)
                if self.was_missed(pod):
                    keep_room_for_woken(cluster, pod, pod.nominated)
                    yield pod
                    preemptor.room_since = math.inf
            yield None

    def _has_room(self, pod: Pod) -> bool:
        cluster, node = self._cluster, pod.nominated
        if node is None or node not in cluster.nodes or pod.terminating or cluster.policy.mode != "enforce":
            return False
        if any(each.terminating and each.priority < pod.priority for each in cluster.placed.on(node)):
            return False
        return evaluate(cluster, pod, Offer.of(cluster.ledger, [node])).passes
