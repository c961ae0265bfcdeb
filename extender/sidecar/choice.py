"""Choosing the node in kube-scheduler's place, which spares it its own scoring."""

import logging
from random import Random

from extender.model.pod import Pod
from extender.scheduling.full_replies import TOO_MANY_RULES, FullReply, reason_for_full_reply, unseen_inputs
from extender.scheduling.scoring import choose_node, follows_scheduler
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import ANY_NODE
from extender_core.offer import Offer
from extender_core.score import count_passing, keep_only

_MOST_LOGGED = 100

log = logging.getLogger(__name__)


class NodeChoice:
    def __init__(self, state: VerbState, seed: int | None = None) -> None:
        self._rng = Random(seed)
        self._state = state
        self._logged: set[FullReply] = set()

    def keep_best(self, pod: Pod, offer: Offer) -> bool:
        """Leaves only the node that kube-scheduler would choose. Returns False if it left them all."""
        cluster = self._state.cluster
        if not follows_scheduler(cluster) or count_passing(offer) < 2:
            return False
        if doubt := self._doubt_about(pod):
            self._report(pod, doubt)
            return False
        self.keep_likeliest(pod, offer)
        self._state.metrics.chosen.inc()
        return True

    def keep_likeliest(self, pod: Pod, offer: Offer) -> None:
        """Leaves one node, even in doubt. Ties break afresh, so a pod that fails on one node tries others."""
        keep_only(offer, choose_node(self._state.cluster, pod, offer, self._rng))

    @property
    def has_last_word(self) -> bool:
        """False if a later extender may refuse the nodes that Berth keeps, and pass those that it drops."""
        config = self._state.cluster.scheduler_config
        return config is None or not config.filtered_again

    def _doubt_about(self, pod: Pod) -> FullReply | None:
        if pod.constraints is ANY_NODE:
            return TOO_MANY_RULES
        cluster = self._state.cluster
        # A snapshot is taken to be complete: what it lacks does not exist.
        return reason_for_full_reply(cluster, pod) or (
            unseen_inputs(cluster, pod) if self._state.live else None
        )

    def _report(self, pod: Pod, doubt: FullReply) -> None:
        self._state.metrics.full_replies.labels(doubt.cause).inc()
        is_news = doubt not in self._logged and len(self._logged) < _MOST_LOGGED
        if is_news:
            self._logged.add(doubt)
        message = "kube-scheduler chooses the node for pod %s and any like it: %s"
        log.log(logging.INFO if is_news else logging.DEBUG, message, pod.key, doubt.text)
