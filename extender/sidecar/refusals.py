"""Counts and logs what filter refuses, or would refuse in shadow mode."""

import logging

from extender.model.pod import Pod
from extender.runtime.token_bucket import TokenBucket
from extender.sidecar.metrics import Metrics
from extender.sidecar.refusal_history import RefusalHistory
from extender.sidecar.wire import UNSEEN
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict
from extender_core.score import count_passing

log = logging.getLogger(__name__)


class Refusals:
    def __init__(self, cluster: Cluster, metrics: Metrics) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self.history = RefusalHistory(cluster.unix_time)
        self._log_lines = TokenBucket(10, 200, cluster.clock)

    def report(self, pod: Pod, offer: Offer) -> None:
        if not (refused := len(offer) - count_passing(offer)):
            return
        counts, mode = offer.counts(), self._cluster.policy.mode
        reasons = offer.refusals() + ([UNSEEN] if counts[Verdict.UNSEEN] else [])
        for rule, text in {reason.rule: reason.text for reason in reversed(reasons)}.items():
            self.history.add(pod, mode, rule, text, held=refused == len(offer))
            self._metrics.refusals.labels(rule, mode).inc()
            if refused == len(offer):
                self._metrics.holds.labels(rule, mode).inc()
        level = logging.INFO if mode == "shadow" else logging.DEBUG
        verb = "shadow: would refuse" if mode == "shadow" else "refused"
        if log.isEnabledFor(level) and self._log_lines.take_one():
            why = "; ".join(reason.text for reason in reasons[:5])
            log.log(level, "%s pod %.320s on %d of %d nodes: %s", verb, pod.key, refused, len(offer), why)
