"""The filter verb: which of the offered nodes a pod may use."""

from collections.abc import Sequence

from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.queueing.admission import Admission
from extender.scheduling.evaluator import passes_any
from extender.scheduling.scoring import score_as_extender
from extender.sidecar.choice import NodeChoice
from extender.sidecar.daemon_room import DaemonRoom
from extender.sidecar.metrics import STALE
from extender.sidecar.prioritize import Prioritize
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import Call
from extender.state.placeholders import Placeholder
from extender_core.fit import SharedLimit, fit
from extender_core.offer import Offer, Reason

_STALE = Reason(STALE, "Berth's view of the cluster is stale")
# kube-scheduler reads the reasons only when no node passes, and it pays to decode each one.
_MOST_REASONS = 100


class Filter:
    def __init__(self, state: VerbState, prioritize: Prioritize, seed: int | None) -> None:
        self._state = state
        self._cluster = state.cluster
        self._prioritize = prioritize
        self._choice = NodeChoice(state, seed)

    async def __call__(self, body: bytes) -> bytes:
        state, placeholders = self._state, list[Placeholder]()
        call, offer = state.begin_filter(body)
        if (stale := state.is_stale("filter")) and state.refuses_while_stale(call.pod):
            self._refuse_as_stale(call.pod, offer)
        elif stale or state.is_trusted(call.pod):
            offer.pass_all()
        elif (admission := await self._choose(call, offer)) is None:
            self._refuse_as_stale(call.pod, offer := call.offer(self._cluster.ledger))
        else:
            offer, placeholders = admission.evaluation.offer, list(admission.placeholders)
            state.refusals.report(call.pod, offer)
        reply = call.filtered(offer, _MOST_REASONS if state.live and passes_any(offer) else -1)

        def finish() -> None:
            self._prioritize.prepare(body, reply, *self._commit(call.pod, offer, placeholders))
            state.end_filter(call.pod)

        state.after_reply(finish)
        return reply

    def _refuse_as_stale(self, pod: Pod, offer: Offer) -> None:
        fit(offer, [SharedLimit(_STALE)])
        self._state.refusals.report(pod, offer)

    async def _choose(self, call: Call, offer: Offer) -> Admission | None:
        """None if a DaemonSet's room can't be checked, and the policy then refuses."""
        daemon_room = DaemonRoom(self._state)
        admission = await self._admit(call, offer)
        while True:
            evaluation = admission.evaluation
            self._choice.narrow(call.pod, evaluation.offer, by_score=evaluation.agrees_with_scheduler)
            if not (nodes := daemon_room.unchecked_nodes(call.pod, evaluation)):
                return admission
            await daemon_room.look_up(nodes)
            if daemon_room.has_failed and self._cluster.policy.when_stale == "refuse":
                return None
            admission = self._state.admit(call.pod, call.offer(self._cluster.ledger))

    async def _admit(self, call: Call, offer: Offer) -> Admission:
        """Waits for the watch if that may yet show room for the pod."""
        state, pod, ledger = self._state, call.pod, self._cluster.ledger

        def evaluate_again() -> Offer:
            return state.admit(pod, call.offer(ledger), last_resort=False).evaluation.offer

        admission = state.admit(pod, offer, last_resort=not state.live)
        if admission.evaluation.passes or not state.live:
            return admission
        if await state.watch.wait_for_room(pod, offer, evaluate_again) or pod.priority >= SYSTEM_CRITICAL:
            return state.admit(pod, call.offer(ledger))
        return admission

    def _commit(self, pod: Pod, offer: Offer, placeholders: Sequence[Placeholder]) -> tuple[Offer, int]:
        """Returns the nodes that passed, scored, and the position of the one where the pod is expected."""
        state, cluster, survivors = self._state, self._cluster, offer.survivors()
        chosen = score_as_extender(cluster, pod, survivors)
        if not state.live:
            return survivors, -1
        state.preemptors.note_attempt(pod)
        if offer and not passes_any(offer):
            state.unschedulable.refuse(pod, offer)
            state.health.note_refusal()
            return survivors, -1
        state.unschedulable.forget(pod.uid)
        for placeholder in () if cluster.is_placed_or_gone(pod.uid) else placeholders:
            # The watch may have shown a member bound or gone since the plan was made.
            if not cluster.is_placed_or_gone(placeholder.pod.uid):
                cluster.placeholders.add(placeholder)
        return survivors, chosen if cluster.assume(pod, survivors, chosen) else -1
