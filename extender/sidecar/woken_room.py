"""Where room is kept for a woken pod, and when that room has become useless."""

import math
from collections.abc import Iterator

from extender.model.pod import Pod
from extender.queueing.admission import Admission
from extender.queueing.running import keep_room_for_woken
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import find_node
from extender.state.cluster import Cluster
from extender.state.queues.classes import has_claims
from extender_core.offer import Offer, Verdict

# Each placeholder takes an evaluation, which delays wake-ups, so only this many are examined in a period.
_MOST_EXAMINED, _PERIOD_SECONDS = 40, 1.0


class WokenRoom:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._examined_at = -math.inf
        self._unexamined: list[str] = []  # UIDs, with the pod that was woken last at the end

    def keep(self, pod: Pod, admission: Admission) -> str | None:
        """Returns the node of the pod's new placeholder, if it gets one."""
        cluster = self._cluster
        known = cluster.pods.get(pod.uid, pod)
        # A nomination or a gang's placeholder keeps the pod's room already.
        if known.nominated or known.terminating or cluster.placeholders_open_to(pod):
            return None
        node = find_node(cluster, pod, admission.evaluation.offer, judged=True)
        # Since kube-scheduler offered the node, its devices may have been taken, or it may have been tainted.
        if node and not admission.placeholders and self._is_refused_on(known, node):
            node = find_node(cluster, known)
        if node is None:
            return None
        for placeholder in admission.placeholders:
            cluster.placeholders.add(placeholder)
        keep_room_for_woken(cluster, pod, node)
        return node

    def can_vouch_for(self, pod: Pod, node: str) -> bool:
        cluster = self._cluster
        # The sidecar doesn't model volumes or devices, so it can't vouch for a node for such a pod.
        # kube-scheduler would never clear the nomination of a pod that may not preempt.
        is_modelled = pod.may_preempt and not (has_claims(pod) or pod.group)
        return is_modelled and evaluate(cluster, pod, Offer.of(cluster.ledger, [node]), sampled=True).passes

    def drop_useless(self) -> Iterator[None]:
        """No call tells of a woken pod that has lost its room and fails kube-scheduler's own filters."""
        cluster, woken = self._cluster, self._cluster.placeholders.woken
        if cluster.clock() < self._examined_at + _PERIOD_SECONDS:
            return
        self._examined_at = cluster.clock()
        # Where too little is left for all, the last to be woken lose it. Any fork may reorder `woken`.
        uids = [uid for uid in self._unexamined if uid in woken]
        uids = uids or sorted(woken, key=lambda uid: woken[uid].deadline)
        self._unexamined = uids[:-_MOST_EXAMINED]
        for uid in reversed(uids[-_MOST_EXAMINED:]):
            kept = woken.get(uid)
            if kept and kept.node and self._is_refused_on(cluster.pods.get(uid, kept.pod), kept.node):
                cluster.placeholders.drop_wake_up(uid)
            yield None

    def _is_refused_on(self, pod: Pod, node: str) -> bool:
        """A node that Berth has not seen, or where an assumed pod only might land, may still take the pod."""
        offer = evaluate(self._cluster, pod, Offer.of(self._cluster.ledger, [node])).offer
        return bool(offer.counts()[Verdict.REFUSED])
