"""The preempt verb: on which nodes evicting kube-scheduler's victims would really let the pod in."""

from functools import partial

from extender.kube.pacing import Pacer
from extender.model.pod import Pod
from extender.scheduling.evaluator import passes_any
from extender.scheduling.preemption import evaluate_after_evicting
from extender.scheduling.rule import Scope
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import Victims, preemption_result


class Preempt:
    def __init__(self, state: VerbState) -> None:
        self._state = state

    async def __call__(self, body: bytes) -> bytes:
        state = self._state
        state.catch_up()
        pod, offered = state.reader.read_preemption(body)
        stale = state.is_stale("preempt")
        if state.in_shadow:
            return preemption_result(offered)
        # kube-scheduler takes an empty list for an error, and Berth never adds a victim.
        kept = {node: victims for node, victims in offered.items() if victims.pods}
        if state.is_trusted(pod):
            return preemption_result(kept)
        refuses_all = stale and state.cluster.policy.when_stale == "refuse"
        if state.unschedulable.vetoes_preemption(pod) or refuses_all:
            kept = {}
        elif not stale:
            kept = await self._worth_evicting(pod, kept)
        if offered and not kept:
            state.metrics.vetoes.inc()
        return preemption_result(kept)

    async def _worth_evicting(self, pod: Pod, offered: dict[str, Victims]) -> dict[str, Victims]:
        state, kept, pacer = self._state, {}, Pacer()
        # kube-scheduler has checked plain room against a fresher view, and filter will take its word too.
        scope = Scope.POLICY if state.live else Scope.OFFERED
        may_wait = state.live and not await state.watch.wait_for_last_preemptor(pod)
        for node, victims in offered.items():
            await pacer.breathe()
            uids = [victim.uid for victim in victims.pods]
            evaluate = partial(evaluate_after_evicting, state.cluster, pod, node, uids, scope)
            offer = evaluate()
            if may_wait and await state.watch.wait_for_room(pod, offer, evaluate):
                offer, may_wait = evaluate(), False
            if passes_any(offer):
                kept[node] = victims
        if kept:
            state.watch.last_preemptor = pod
        return kept
