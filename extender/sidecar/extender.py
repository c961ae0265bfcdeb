"""The three verbs of kube-scheduler's extender protocol, as they answer in each mode."""

from collections.abc import Awaitable, Callable

from extender.scheduling.scoring import score_as_extender
from extender.sidecar.filter import Filter
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.sidecar.preempt import Preempt
from extender.sidecar.prioritize import Prioritize
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import preemption_result
from extender.state.cluster import Cluster
from extender_core.score import keep_only

Verb = Callable[[bytes], Awaitable[bytes]]


class Extender:
    def __init__(
        self, cluster: Cluster, health: WatchHealth, metrics: Metrics, *, live: bool, seed: int | None = None
    ) -> None:
        self.state = state = VerbState(cluster, health, metrics, live)
        shadow, prioritize = Shadow(state), Prioritize(state)
        self.filter = self._by_mode(Filter(state, prioritize, seed), shadow.filter)
        self.prioritize = self._by_mode(prioritize, shadow.prioritize)
        self.preempt = self._by_mode(Preempt(state), shadow.preempt)

    def _by_mode(self, enforcing: Verb, shadow: Verb) -> Verb:
        return lambda body: (shadow if self.state.cluster.policy.mode == "shadow" else enforcing)(body)


class Shadow:
    """Each verb changes nothing, and filter reports what it would have refused."""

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
        state.end_filter(call.pod)
        return call.filtered(offer)

    async def prioritize(self, body: bytes) -> bytes:
        self._state.is_stale("prioritize")
        self._state.reader.read_call(body)
        return b"[]"

    async def preempt(self, body: bytes) -> bytes:
        self._state.is_stale("preempt")
        return preemption_result(self._state.reader.read_preemption(body)[1])
