"""Answers kube-scheduler's three verbs: the decisions, wrapped in mode, staleness, waiting and metrics."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from extender.config.split import read_split
from extender.kube.pacing import Pacer
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.runtime.token_bucket import TokenBucket
from extender.scheduling import verbs
from extender.scheduling.fit import STOCK_RULES, passes_any
from extender.scheduling.scoring import score
from extender.scheduling.waiters import Waiters
from extender.sidecar.health import Health
from extender.sidecar.metrics import STALE, Metrics
from extender.sidecar.patience import Patience
from extender.sidecar.wire import UNSEEN, Call, CallReader, Victims, asks_about_survivors, preemption_result
from extender.state.cluster import Cluster
from extender_core.fit import Budget, fit
from extender_core.offer import Offer, Reason, Verdict
from extender_core.reply import priority_list
from extender_core.score import best

_STALE = Reason(STALE, "Berth's view of the cluster is stale")
_NO_SCORES = b"[]"
_PASSED, _CROWDED = Verdict.PASSED, Verdict.CROWDED
# kube-scheduler reads the reasons only when no node passes, and pays to decode each.
_MOST_REASONS = 100
# Scores this young are as good as new ones, even if an event has come since.
_FRESH_SECONDS = 0.02

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Passed:
    body: bytes
    reply: bytes
    call: Call
    offer: Offer


@dataclass(slots=True)
class _Scored:
    """A filter call, and the answer to the prioritize call that should follow it."""

    body: bytes
    reply: bytes
    scores: bytes
    generation: int
    at: float


class Extender:
    def __init__(self, cluster: Cluster, health: Health, metrics: Metrics, *, live: bool) -> None:
        """Unless `live`, nothing will ever bind or change, so it keeps no claims and never waits."""
        self.waiters = Waiters(cluster)
        self.unreadable_splits: deque[tuple[Pod, str]] = deque(maxlen=1000)
        self._cluster = cluster
        self._health = health
        self._metrics = metrics
        self._live = live
        self._reader = CallReader(cluster.ledger)
        self._patience = Patience(cluster)
        self._log_lines = TokenBucket(10, 200, cluster.clock)
        self._warned_of_whole_nodes = False
        self._unfinished: _Passed | None = None
        self._scored: _Scored | None = None

    async def filter(self, body: bytes) -> bytes:
        self._finish_filter()
        cluster = self._cluster
        call, offer = self._reader.read_call(body)
        pod = call.pod
        self._receive(call)
        shadow = cluster.policy.mode == "shadow"
        if self._is_stale("filter"):
            if shadow or pod.daemon_set or cluster.policy.when_stale == "pass":
                return self._pass_all(call, offer)
            fit(offer, [Budget(_STALE)])
        elif pod.daemon_set and self._live:
            # kube-scheduler has checked its room and ports against a fresher view than Berth's.
            return self._pass_all(call, offer)
        else:
            may_wait = self._live and not shadow
            self._judge(pod, offer, may_wait=may_wait)
            if may_wait and not passes_any(offer):
                offer = await self._judge_after_waiting(call, offer)
        counts = offer.counts()
        passed = counts[_PASSED] + counts[_CROWDED]
        if shadow or not passed:
            self._report_refusals(pod, offer)
        if shadow:
            offer.reset()
            return self._pass_all(call, offer)
        if not passed:
            if self._live and offer:
                self.waiters.refuse(pod, offer)
            return call.filtered(offer)

        narrows = not pod.constraints.has_preferences and (cluster.policy.candidates or counts[_CROWDED])
        if narrows:
            verbs.narrow(cluster, pod, offer)
        if narrows or passed < len(offer):
            reply = call.filtered(offer, _MOST_REASONS if self._live else -1)
        else:
            reply = call.unfiltered()
        # The claim and the next call's scores follow while kube-scheduler reads the reply.
        self._unfinished = _Passed(body, reply, call, offer)
        asyncio.get_running_loop().call_soon(self._finish_filter)
        return reply

    def _finish_filter(self) -> None:
        """Every verb calls this first, so none can miss the last pod's claim."""
        cluster, passed, self._unfinished = self._cluster, self._unfinished, None
        if passed is None:
            return
        pod, offer = passed.call.pod, passed.offer.survivors()
        if len(offer) < len(passed.offer):
            self._report_refusals(pod, passed.offer)
        score(cluster, pod, offer)
        chosen = best(offer)
        favourite = chosen if self._let_through(pod, offer, chosen) else -1
        if passed.call.whole_nodes is None:
            scores = priority_list(offer, favourite)
            self._scored = _Scored(passed.body, passed.reply, scores, cluster.generation, cluster.clock())

    async def prioritize(self, body: bytes) -> bytes:
        self._finish_filter()
        cluster, scored, self._scored = self._cluster, self._scored, None
        if (
            scored is not None
            and (scored.generation == cluster.generation or cluster.clock() - scored.at < _FRESH_SECONDS)
            and asks_about_survivors(body, scored.body, scored.reply)
        ):
            return scored.scores
        call, offer = self._reader.read_call(body)
        if self._is_stale("prioritize") or cluster.policy.mode == "shadow":
            return _NO_SCORES
        return priority_list(offer, verbs.prioritize(cluster, call.pod, offer))

    async def preempt(self, body: bytes) -> bytes:
        self._finish_filter()
        cluster = self._cluster
        pod, offered = self._reader.read_preemption(body)
        stale = self._is_stale("preempt")
        if cluster.policy.mode == "shadow":
            return preemption_result(offered)
        # kube-scheduler takes an empty list for an error, and Berth never adds a victim.
        kept = {node: victims for node, victims in offered.items() if victims.pods}
        if pod.daemon_set and self._live:
            return preemption_result(kept)
        if self.waiters.vetoes_preemption(pod) or (stale and cluster.policy.when_stale == "refuse"):
            kept = {}
        elif not stale:
            kept = await self._worth_evicting(pod, kept)
        if offered and not kept:
            self._metrics.vetoes.inc()
        return preemption_result(kept)

    async def _worth_evicting(self, pod: Pod, offered: dict[str, Victims]) -> dict[str, Victims]:
        # kube-scheduler has checked plain room against a fresher view, and filter will take its word too.
        skip = STOCK_RULES if self._live else ()
        kept, pacer = {}, Pacer()
        may_wait = self._live and not await self._patience.wait_for_last_preemptor(pod)
        for node, victims in offered.items():
            await pacer.breathe()
            uids = [victim.uid for victim in victims.pods or ()]
            judge = partial(verbs.judge_after_evicting, self._cluster, pod, node, uids, skip)
            offer = judge()
            if may_wait and self._patience.is_worth_waiting(pod, offer):
                offer, may_wait = await self._wait(pod, offer, judge), False
            if passes_any(offer):
                kept[node] = victims
        if kept:
            self._patience.last_preemptor = pod
        return kept

    async def _wait(self, pod: Pod, offer: Offer, judge_again: Callable[[], Offer]) -> Offer:
        with self._metrics.waits.time():
            return await self._patience.wait(pod, offer, judge_again)

    def _receive(self, call: Call) -> None:
        cluster, pod = self._cluster, call.pod
        self._scored = None
        # Being filtered again means that its last attempt is over.
        cluster.claims.end(pod.uid)
        cluster.promises.end(pod.uid)
        cluster.freshness.asked_about(pod)
        if pod.split and isinstance(fault := read_split(pod.split), str):
            self.unreadable_splits.append((pod, fault))
        if call.whole_nodes is not None and not self._warned_of_whole_nodes:
            self._warned_of_whole_nodes = True
            log.warning(
                "got whole nodes: set nodeCacheCapable: true, or kube-scheduler scores every node as empty"
            )

    def _is_stale(self, verb: str) -> bool:
        stale = self._health.staleness() is not None
        if stale:
            self._metrics.stale_answers.labels(verb).inc()
        return stale

    def _judge(self, pod: Pod, offer: Offer, *, may_wait: bool) -> Offer:
        # Berth may still see the victims whose going kube-scheduler has seen.
        skip = STOCK_RULES if self._live and verbs.is_nominated_alone(pod, offer) else ()
        verbs.judge(
            self._cluster,
            pod,
            offer,
            skip=skip,
            sampled=self.waiters.is_sample(pod, offer),
            may_wait=may_wait,
        )
        return offer

    async def _judge_after_waiting(self, call: Call, offer: Offer) -> Offer:
        pod = call.pod

        def judge_again() -> Offer:
            self._finish_filter()  # another call may have come meanwhile
            return self._judge(pod, call.offer(self._cluster.ledger), may_wait=True)

        if self._patience.is_worth_waiting(pod, offer):
            offer = await self._wait(pod, offer, judge_again)
            self._finish_filter()
        return self._judge(pod, offer, may_wait=False) if pod.priority >= SYSTEM_CRITICAL else offer

    def _let_through(self, pod: Pod, offer: Offer, chosen: int) -> bool:
        self.waiters.forget(pod.uid)
        return self._live and verbs.claim(self._cluster, pod, offer, chosen)

    def _pass_all(self, call: Call, offer: Offer) -> bytes:
        if self._live:
            score(self._cluster, call.pod, offer)
            self._let_through(call.pod, offer, best(offer))
        return call.unfiltered()

    def _report_refusals(self, pod: Pod, offer: Offer) -> None:
        counts, mode = offer.counts(), self._cluster.policy.mode
        reasons = offer.refusals() + ([UNSEEN] if counts[Verdict.UNSEEN] else [])
        if not reasons:
            return
        passed = counts[_PASSED] + counts[_CROWDED] + counts[Verdict.LEFT_OUT]
        for rule in {reason.rule for reason in reasons}:
            self._metrics.refusals.labels(rule, mode).inc()
            if not passed:
                self._metrics.holds.labels(rule, mode).inc()
        level = logging.INFO if mode == "shadow" else logging.DEBUG
        if log.isEnabledFor(level) and self._log_lines.take_one():
            verb = "shadow: would refuse" if mode == "shadow" else "refused"
            why = "; ".join(reason.text for reason in reasons[:5])
            log.log(
                level,
                "%s pod %.320s on %d of %d nodes: %s",
                verb,
                pod.key,
                len(offer) - passed,
                len(offer),
                why,
            )
