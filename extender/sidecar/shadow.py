"""Shadow mode: each verb changes nothing, and filter reports what it would have refused."""

from extender.scheduling.scoring import score_as_extender
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import preemption_result
from extender_core.score import keep_only


class Shadow:
    def __init__(self, state: VerbState) -> None:
        self._state = state

    async def filter(self, body: bytes) -> bytes:
        state = self._state
        call, offer = state.begin_filter(body)
        if not (state.is_stale("filter") or state.is_trusted(call.pod)):
            state.refusals.report(call.pod, state.admit(call.pod, offer).evaluation.offer)
        offer.pass_all()
        state.unschedulable.forget(call.pod.uid)
        # Every pod is given every node, so it is assumed only on its likeliest one.
        survivors = offer.survivors()
        if state.live and (likeliest := score_as_extender(state.cluster, call.pod, survivors)) >= 0:
            keep_only(survivors, likeliest)
            state.cluster.assume(call.pod, survivors, likeliest)
        return call.filtered(offer)

    async def prioritize(self, body: bytes) -> bytes:
        self._state.is_stale("prioritize")
        self._state.reader.read_call(body)
        return b"[]"

    async def preempt(self, body: bytes) -> bytes:
        self._state.is_stale("preempt")
        return preemption_result(self._state.reader.read_preemption(body)[1])
