"""Choosing the node in kube-scheduler's place, which spares it its own scoring."""

import logging
from random import Random

from extender.model.pod import Pod
from extender.scheduling.evaluator import needs_one_node
from extender.scheduling.full_replies import TOO_MANY_RULES, FullReply, reason_for_full_reply, unseen_inputs
from extender.scheduling.scoring import choose_node, follows_scheduler, narrow
from extender.sidecar.steering import steer
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import ANY_NODE
from extender_core.offer import Offer, Verdict
from extender_core.score import count_passing, keep_only

_MOST_LOGGED = 100

log = logging.getLogger(__name__)


class NodeChoice:
    def __init__(self, state: VerbState, seed: int | None) -> None:
        self._rng = Random(seed)
        self._state = state
        self._logged: set[FullReply] = set()

    def narrow(self, pod: Pod, offer: Offer, *, by_score: bool) -> None:
        """Leaves only the node that kube-scheduler would choose, if Berth can tell which that is.

        Without `by_score`, Berth takes the nodes to be full or unknown, so their scores mean nothing.
        """
        cluster, config = self._state.cluster, self._state.cluster.scheduler_config
        # A later extender may refuse the nodes that Berth keeps, and pass those that it drops.
        has_last_word = config is None or not config.filtered_again
        if cluster.placeholders.by_workload and has_last_word and steer(cluster, pod, offer):
            return
        if by_score and follows_scheduler(cluster) and count_passing(offer) > 1:
            if (reason := self._reason_for_full_reply(pod)) is None:
                keep_only(offer, choose_node(cluster, pod, offer, self._rng))
                self._state.metrics.chosen.inc()
                return
            self._report(pod, reason)
        may_narrow = cluster.policy.candidates or (has_last_word and offer.counts()[Verdict.CROWDED])
        if by_score and may_narrow and not pod.constraints.has_preferences:
            narrow(cluster, pod, offer)
        if self._state.live and has_last_word and needs_one_node(cluster, pod):
            # Ties break afresh, so a pod that fails on one node tries others.
            keep_only(offer, choose_node(cluster, pod, offer, self._rng))

    def _reason_for_full_reply(self, pod: Pod) -> FullReply | None:
        if pod.constraints is ANY_NODE:
            return TOO_MANY_RULES
        reason = reason_for_full_reply(self._state.cluster, pod)
        # A snapshot is taken to be complete: what it lacks does not exist.
        return reason or (unseen_inputs(self._state.cluster, pod) if self._state.live else None)

    def _report(self, pod: Pod, reason: FullReply) -> None:
        self._state.metrics.full_replies.labels(reason.cause).inc()
        is_news = reason not in self._logged and len(self._logged) < _MOST_LOGGED
        if is_news:
            self._logged.add(reason)
        message = "kube-scheduler chooses the node for pod %s and any like it: %s"
        log.log(logging.INFO if is_news else logging.DEBUG, message, pod.key, reason.text)
