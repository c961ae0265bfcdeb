"""The preempt verb: which victims, on which nodes, would really let the pod in."""

import logging
from functools import partial
from time import perf_counter

from extender.kube.pacing import Pacer
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.budgets import count_violations
from extender.scheduling.evaluator import allows_preemption, passes_any
from extender.scheduling.preemption import (
    amend_victims,
    disagrees_with_scheduler,
    evaluate_after_evicting,
    harm,
    needless_daemon_pods,
)
from extender.scheduling.rule import Scope
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import MetaPod, Victims, preemption_result

# If the call timed out, kube-scheduler would evict its own victims in vain.
_AMENDING_SECONDS = 0.3

log = logging.getLogger(__name__)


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
        # kube-scheduler takes an empty list in the reply for an error.
        kept = {node: victims for node, victims in offered.items() if victims.pods}
        if state.is_trusted(pod):
            return preemption_result(kept)
        refuses_all = stale and state.cluster.policy.when_stale == "refuse"
        if (
            state.unschedulable.vetoes_preemption(pod)
            or refuses_all
            or not (stale or allows_preemption(state.cluster, pod))
        ):
            kept = {}
        elif not stale:
            kept = await self._worth_evicting(pod, offered)
        log.debug("pod %.320s may preempt on %d of %d nodes", pod.key, len(kept), len(offered))
        if offered and not kept:
            state.metrics.vetoes.inc()
        if state.live:
            state.unschedulable.note_preempt_call(pod, None if kept else next(iter(offered), None))
        return preemption_result(kept)

    async def _worth_evicting(self, pod: Pod, offered: dict[str, Victims]) -> dict[str, Victims]:
        state, pacer = self._state, Pacer()
        kept: dict[str, Victims] = {}
        lacking: dict[str, Victims] = {}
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
            if uids and passes_any(offer):
                spared = needless_daemon_pods(state.cluster, pod, node, self._known(node, victims))
                if rest := tuple(MetaPod(uid) for uid in uids if all(each.uid != uid for each in spared)):
                    kept[node] = Victims(rest, victims.violations)
            else:
                lacking[node] = victims
        kept |= await self._amended(pod, lacking, may_wait=may_wait and not kept)
        if kept:
            state.watch.last_preemptor = pod
        return kept

    def _known(self, node: str, victims: Victims) -> list[Pod]:
        found = (self._state.cluster.pods.get(victim.uid) for victim in victims.pods)
        return [each for each in found if each is not None and each.node == node]

    async def _amended(self, pod: Pod, lacking: dict[str, Victims], *, may_wait: bool) -> dict[str, Victims]:
        state, cluster, amended = self._state, self._state.cluster, {}
        if not lacking or (state.live and not cluster.stores[Kind.DISRUPTION_BUDGET].available):
            return {}
        if may_wait:
            await state.watch.wait_until_settled(pod)

        def known(node: str) -> list[Pod]:
            return self._known(node, lacking[node])

        def is_late(node: str) -> bool:
            proposed = known(node)
            if len(proposed) < len(lacking[node].pods):
                return True
            return state.live and bool(proposed) and disagrees_with_scheduler(cluster, pod, node, proposed)

        pacer, deadline = Pacer(), perf_counter() + _AMENDING_SECONDS
        for node in sorted(lacking, key=lambda node: harm(cluster, known(node))):
            if not is_late(node) and (victims := amend_victims(cluster, pod, node, known(node))):
                uids = tuple(MetaPod(each.uid) for each in victims)
                amended[node] = Victims(uids, count_violations(cluster, victims))
            if perf_counter() > deadline:
                break
            await pacer.breathe()
        return amended
