"""The filter verb: which of the offered nodes a pod may use."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable

from extender.config.split import read_split
from extender.model.pod import Pod
from extender.queueing.running import admit_gang
from extender.scheduling.evaluator import evaluate, evaluate_offer, needs_one_node, passes_any
from extender.scheduling.rule import Scope
from extender.scheduling.scoring import narrow, score_as_extender
from extender.sidecar.choice import NodeChoice
from extender.sidecar.metrics import STALE
from extender.sidecar.prioritize import Prioritize
from extender.sidecar.refusals import Refusals
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import Call
from extender_core.fit import SharedLimit, fit
from extender_core.offer import Offer, Reason, Verdict

_STALE = Reason(STALE, "Berth's view of the cluster is stale")
# kube-scheduler reads the reasons only when no node passes, and it pays to decode each one.
_MOST_REASONS = 100

log = logging.getLogger(__name__)


class Filter:
    def __init__(self, state: VerbState, prioritize: Prioritize, choice: NodeChoice) -> None:
        self.unreadable_splits: deque[tuple[Pod, str]] = deque(maxlen=1000)
        self._state = state
        self._cluster = state.cluster
        self._prioritize = prioritize
        self._choice = choice
        self.refusals = Refusals(state.cluster, state.metrics)
        self._warned_of_whole_nodes = False

    async def __call__(self, body: bytes) -> bytes:
        call, offer = self._state.reader.read_call(body)
        self._begin_attempt(call, offer)
        offer = await self._choose_verdicts(call.pod)(call, offer)
        reply = call.filtered(offer, _MOST_REASONS if self._state.live and passes_any(offer) else -1)
        self._state.after_reply(lambda: self._prioritize.prepare(body, reply, *self._assume(call.pod, offer)))
        return reply

    def _begin_attempt(self, call: Call, offer: Offer) -> None:
        pod = call.pod
        self._state.catch_up()
        self._cluster.assumed.begin_attempt(pod)
        if pod.uid in self._cluster.assumed.failing:
            self._state.unschedulable.serve_healthy_first()
        self._cluster.foreign.note_caller(pod.scheduler)
        if self._state.live:
            self._cluster.freshness.asked_about(pod)
            for unseen in offer.names(Verdict.UNSEEN, Verdict.UNSEEN, 1):
                self._cluster.freshness.asked_about(unseen)
        self._state.unschedulable.admissions.begin_attempt(pod)
        if pod.split and isinstance(fault := read_split(pod.split), str):
            self.unreadable_splits.append((pod, fault))
        if call.whole_nodes is not None and not self._warned_of_whole_nodes:
            self._warned_of_whole_nodes = True
            log.warning(
                "got whole nodes: set nodeCacheCapable: true, or kube-scheduler scores every node as empty"
            )

    def _choose_verdicts(self, pod: Pod) -> Callable[[Call, Offer], Awaitable[Offer]]:
        if self._state.is_stale("filter"):
            return self._refuse_all if self._state.refuses_while_stale(pod) else self._pass_all
        return self._rehearse if self._state.in_shadow else self._enforce

    async def _pass_all(self, call: Call, offer: Offer) -> Offer:
        offer.pass_all()
        return offer

    async def _refuse_all(self, call: Call, offer: Offer) -> Offer:
        fit(offer, [SharedLimit(_STALE)])
        self.refusals.report(call.pod, offer)
        return offer

    async def _rehearse(self, call: Call, offer: Offer) -> Offer:
        """In shadow mode the refusals are only reported."""
        if not self._state.is_trusted(call.pod):
            self._evaluate(call.pod, offer)
            self.refusals.report(call.pod, offer)
        return await self._pass_all(call, offer)

    async def _enforce(self, call: Call, offer: Offer) -> Offer:
        pod, cluster, live = call.pod, self._cluster, self._state.live
        if self._state.is_trusted(pod):
            return await self._pass_all(call, offer)

        def evaluate_again() -> Offer:
            self._evaluate(pod, again := call.offer(cluster.ledger), last_resort=False)
            return again

        agrees = self._evaluate(pod, offer, last_resort=not live)
        if live and not passes_any(offer):
            if await self._state.watch.wait_for_room(pod, offer, evaluate_again):
                offer = call.offer(cluster.ledger)
            agrees = self._evaluate(pod, offer)
        self.refusals.report(pod, offer)
        # Scores mean nothing on nodes that Berth takes to be full or unknown.
        if agrees and self._choice.keep_best(pod, offer):
            return offer
        has_last_word = self._choice.has_last_word
        may_narrow = cluster.policy.candidates or (has_last_word and offer.counts()[Verdict.CROWDED])
        if agrees and may_narrow and not pod.constraints.has_preferences:
            narrow(cluster, pod, offer)
        if live and has_last_word and needs_one_node(cluster, pod):
            self._choice.keep_likeliest(pod, offer)
        return offer

    def _evaluate(self, pod: Pod, offer: Offer, *, last_resort: bool = True) -> bool:
        """Returns False if the nodes pass only on kube-scheduler's word."""
        self._state.catch_up()
        sampled = self._state.unschedulable.is_sample(pod, offer)
        if self._state.live:
            return evaluate_offer(self._cluster, pod, offer, sampled=sampled, last_resort=last_resort)
        evaluate(self._cluster, pod, offer, Scope.OFFERED, sampled=sampled, last_resort=last_resort)
        return True

    def _assume(self, pod: Pod, offer: Offer) -> tuple[Offer, int]:
        """Returns the nodes that passed, scored, and the position of the one where the pod is expected."""
        survivors = offer.survivors()
        chosen = score_as_extender(self._cluster, pod, survivors)
        if not self._state.live:
            return survivors, -1
        if offer and not passes_any(offer):
            self._state.unschedulable.refuse(pod, offer)
            self._state.health.note_refusal()
            return survivors, -1
        self._state.unschedulable.forget(pod.uid)
        if pod.membership.gangs and len(survivors) == 1 and not self._state.in_shadow:
            admit_gang(self._cluster, pod, survivors, chosen)
        return survivors, chosen if self._cluster.assume(pod, survivors, chosen) else -1
