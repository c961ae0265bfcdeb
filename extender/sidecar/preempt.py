"""The preempt verb: which victims, on which nodes, would really let the pod in."""

import asyncio
import logging
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial

from extender.disruption.amendments import (
    disputes_victims,
    is_sound_amendment,
    needless_daemon_pods,
    spare_gangs,
)
from extender.disruption.budgets import count_violations, disruptions_by
from extender.disruption.preemption import evaluate_after_evicting, harm, looks_late
from extender.disruption.victim_search import breaks_gang
from extender.kube.tasks import Pacer
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.queueing.admission import allows_preemption, is_limited
from extender.scheduling.evaluator import evaluate, is_at_stake, passes_any
from extender.scheduling.rule import Scope
from extender.sidecar.searches import Search, UnfinishedSearches
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import MetaPod, Victims, preemption_result
from extender_core.offer import Offer

# If the call timed out, after 2 s, kube-scheduler would evict its own victims in vain.
_CALL_SECONDS = 1.25
# The API server has until then to confirm the budgets of the victims that Berth adds.
_BUDGETS_SECONDS = 1.6
# A wait for the watch may take a second, so none begins later in the call than this.
_LAST_WAIT_SECONDS = 0.1
# Judging victims and changing them each stop after this long, unless no node has been found.
_PASS_SECONDS = 0.3
# The changed lists are checked once more without a pause. Those that this leaves no time for are dropped.
_LAST_CHECK_SECONDS = 0.02
# By then a budget's status shows the victims of a reply.
_BUDGET_LAG_SECONDS = 5.0
_REMEMBERED_PODS = 10_000

log = logging.getLogger(__name__)


class Preempt:
    def __init__(self, state: VerbState) -> None:
        self._state = state
        self._recent_disruptions: deque[tuple[float, Counter[str]]] = deque()
        self._searches = UnfinishedSearches(state.cluster)
        self._unshown: dict[str, Pod] = {}  # These pods were vetoed before the watch had shown them.

    async def __call__(self, body: bytes) -> bytes:
        state, began = self._state, _now()
        state.catch_up()
        pod, offered = state.reader.read_preemption(body)
        # On a full cluster, only this call can show that the watch has missed a node.
        unseen = next((node for node in offered if node not in state.cluster.nodes), None)
        if state.live and unseen:
            state.cluster.freshness.asked_about(unseen)
        stale = state.is_stale("preempt")
        # It has come back from any wake-up.
        state.cluster.placeholders.drop_wake_up(pod.uid)
        # kube-scheduler takes an empty list in the reply for an error.
        kept = {node: victims for node, victims in offered.items() if victims.pods}
        if state.is_trusted(pod):
            state.preemptors.note_attempt(pod, preempts=bool(kept))
            return preemption_result(kept)
        if state.unschedulable.vetoes_preemption(pod) or (stale and state.refuses_while_stale(pod)):
            kept = {}
        elif not stale:
            kept = await self._worth_evicting(pod, offered, began)
        log.debug("pod %.320s may preempt on %d of %d nodes", pod.key, len(kept), len(offered))
        if offered and not kept:
            state.metrics.vetoes.inc()
        if state.live:
            state.preemptors.note_attempt(pod, preempts=bool(kept))
            full = [node for node, victims in offered.items() if victims.pods]
            state.unschedulable.note_preempt_call(pod, full, vetoed=bool(offered) and not kept)
        return preemption_result(kept)

    async def _worth_evicting(
        self, pod: Pod, offered: dict[str, Victims], began: float
    ) -> dict[str, Victims]:
        state, cluster = self._state, self._state.cluster
        if not allows_preemption(cluster, pod) or self._may_need_no_victim(pod, offered):
            return {}
        limited = state.live and is_limited(cluster, pod)
        if limited:
            await state.watch.wait_for_last_preemptor(pod)
        # Each wake-up makes a newer version of the pod, which a watch that stays late never shows in time.
        awaited = self._unshown.pop(pod.uid, pod)
        review = _Review(state, pod, awaited, offered, self._unreported_disruptions(), began, self._searches)
        kept = await review.run()
        if not kept:
            if not cluster.freshness.has_shown(pod):
                if len(self._unshown) >= _REMEMBERED_PODS:
                    self._unshown.clear()
                self._unshown[pod.uid] = pod if cluster.freshness.has_shown(awaited) else awaited
            return {}
        # A node whose victims have all gone costs nobody anything. A veto would leave its room to other pods.
        was_deleted = cluster.stores[Kind.POD].was_deleted
        freed = {node: each for node, each in kept.items() if all(was_deleted(pod.uid) for pod in each.pods)}
        kept = freed or kept
        if limited:
            state.watch.last_preemptor = pod
        if review.disruptions and state.live:
            self._recent_disruptions.append((cluster.clock(), review.disruptions))
        return kept

    def _may_need_no_victim(self, pod: Pod, offered: dict[str, Victims]) -> bool:
        """From 1.38, an empty list names a node that has room, and that only an extender refused."""
        cluster = self._state.cluster
        nodes = [node for node, victims in offered.items() if not victims.pods]
        if nodes and not is_at_stake(cluster, pod):
            nodes = [node for node in nodes if node in cluster.nodes]
        offer = Offer.of(cluster.ledger, nodes)
        return bool(nodes) and looks_late(evaluate(cluster, pod, offer, Scope.OFFERED, sampled=True).offer)

    def _unreported_disruptions(self) -> Counter[str]:
        recent, now = self._recent_disruptions, self._state.cluster.clock()
        while recent and now - recent[0][0] >= _BUDGET_LAG_SECONDS:
            recent.popleft()
        return Counter(key for _, disruptions in recent for key in disruptions.elements())


@dataclass
class _Review:
    """One call's victims are judged, and changed where they must be, in small steps and in a bounded time."""

    _state: VerbState
    _pod: Pod
    _awaited: Pod  # The watch must have shown this version of the pod before any victim is changed.
    _offered: dict[str, Victims]
    _spent: Counter[str]
    _began: float
    _searches: UnfinishedSearches

    def __post_init__(self) -> None:
        self.disruptions: Counter[str] = Counter()  # This is the most that the reply takes from each budget.
        self._cluster = self._state.cluster
        self._pacer = Pacer()
        self._kept: dict[str, Victims] = {}

    async def run(self) -> dict[str, Victims]:
        lists = self._offered
        nodes = deque(sorted(lists, key=lambda node: (not lists[node].pods, lists[node].violations)))
        may_wait = self._state.live
        while nodes and not self._kept and self._is_within(_CALL_SECONDS):
            lacking = await self._judge(nodes)
            if may_wait and not self._kept and self._is_within(_LAST_WAIT_SECONDS):
                await self._wait_for_watch(lacking)
                nodes.extendleft(reversed(lacking))
            else:
                await self._amend(lacking)
            may_wait = False
        if self._cluster.waiting.gangs and self._kept and not self._keep_gangs_whole():
            await self._replace_members()
        return self._kept

    def _keep_gangs_whole(self) -> bool:
        """Leaves only the nodes that break no gang, if any does that at no more cost to the budgets."""
        cluster, least = self._cluster, min(each.violations for each in self._kept.values())
        whole = {
            node: victims
            for node, victims in self._kept.items()
            if victims.violations == least
            if not breaks_gang(cluster, filter(None, (cluster.pods.get(each.uid) for each in victims.pods)))
        }
        if whole and any(breaks_gang(cluster, self._known(node)) for node in self._kept):
            self._kept = whole
        return bool(whole)

    async def _replace_members(self) -> None:
        """kube-scheduler knows no gangs, so it may have named a member where another pod would do."""
        cluster, pod, ends = self._cluster, self._pod, _now() + _PASS_SECONDS
        for node in filter(self._may_amend, list(self._kept)):
            steps = spare_gangs(cluster, pod, node, self._known(node), self._spent)
            try:
                while _now() < ends and self._is_within(_CALL_SECONDS) and node in cluster.nodes:
                    next(steps)
                    await self._pacer.breathe()
                return
            except StopIteration as end:
                victims: list[Pod] | None = end.value
            if not victims:
                continue
            seconds = self._began + _BUDGETS_SECONDS - _now()
            if (
                await self._state.health.has_seen_budgets({each.namespace for each in victims}, seconds)
                and self._may_amend(node)
                and is_sound_amendment(cluster, pod, node, self._known(node), victims, self._spent)
            ):
                uids = tuple(MetaPod(each.uid) for each in victims)
                self._kept = {node: Victims(uids, count_violations(cluster, victims))}
                self.disruptions |= disruptions_by(cluster, victims)
            return

    async def _judge(self, nodes: deque[str]) -> list[str]:
        """Takes nodes until its time is up. Returns those whose victims won't do, the least harm first."""
        cluster, pod, ends = self._cluster, self._pod, _now() + _PASS_SECONDS
        lacking: dict[str, tuple[int, ...]] = {}
        while nodes and _now() < ends and self._is_within(_CALL_SECONDS):
            node = nodes.popleft()
            victims, known = self._offered[node], self._known(node)
            if victims.pods and self._victims_stand(node):
                needless = needless_daemon_pods(cluster, pod, node, known)
                spared = {each.uid for each in needless}
                if rest := tuple(each for each in victims.pods if each.uid not in spared):
                    self._kept[node] = Victims(rest, victims.violations)
                    self.disruptions |= disruptions_by(cluster, known)
            else:
                lacking[node] = harm(cluster, known)
            await self._pacer.breathe()
        return sorted(lacking, key=lacking.__getitem__)

    def _victims_stand(self, node: str) -> bool:
        cluster, pod = self._cluster, self._pod
        if node in cluster.nodes or not self._state.live or is_at_stake(cluster, pod):
            return passes_any(self._evaluate(node))
        return not evaluate(cluster, pod, Offer.of(cluster.ledger, []), Scope.POLICY).exceeds_shared_limit

    def _evaluate(self, node: str) -> Offer:
        # kube-scheduler has checked plain room against a fresher view, and filter will take its word too.
        scope = Scope.POLICY if self._state.live else Scope.OFFERED
        uids = [victim.uid for victim in self._offered[node].pods]
        return evaluate_after_evicting(self._cluster, self._pod, node, uids, scope)

    async def _wait_for_watch(self, lacking: list[str]) -> None:
        watch, has_settled = self._state.watch, False
        for node in lacking:
            if not self._is_within(_LAST_WAIT_SECONDS):
                return
            # An empty list lacks nothing where only another extender has refused the node.
            if not self._victims_stand(node):
                if not has_settled:
                    await watch.wait_until_settled(self._pod)
                    has_settled = True
                if self._is_within(_LAST_WAIT_SECONDS):
                    await watch.wait_for_room(self._pod, self._evaluate(node), partial(self._evaluate, node))
            await self._pacer.breathe()

    async def _amend(self, lacking: list[str]) -> None:
        cluster, ends = self._cluster, _now() + _PASS_SECONDS
        found: list[Search] = []
        resumed = self._searches.node_of(self._pod)
        for node in sorted(lacking, key=lambda each: each != resumed):
            if not self._is_within(_CALL_SECONDS) or (_now() >= ends and (found or self._kept)):
                break
            if self._may_amend(node):
                search = self._searches.begin(self._pod, node, self._known(node), self._spent)
                while self._is_within(_CALL_SECONDS) and (_now() < ends or not (found or self._kept)):
                    if not search.step():
                        break
                    await self._pacer.breathe()
                else:
                    if not (found or self._kept):
                        self._searches.keep(search)
                if search.victims:
                    found.append(search)
            await self._pacer.breathe()
        # Nothing else would show that the watch of budgets is late, and kube-scheduler checks no victim.
        named = {each.uid for search in found for each in self._offered[search.node].pods}
        guarded = {each.namespace for search in found for each in search.victims if each.uid not in named}
        seconds = self._began + _BUDGETS_SECONDS - _now()
        if guarded and not await self._state.health.has_seen_budgets(guarded, seconds):
            self._searches.keep(found[0])
            return
        ends = _now() + _LAST_CHECK_SECONDS
        for search in found:
            node, victims = search.node, search.victims
            if (
                search.still_holds()
                and self._may_amend(node)
                and is_sound_amendment(cluster, self._pod, node, self._known(node), victims, self._spent)
            ):
                uids = tuple(MetaPod(each.uid) for each in victims)
                self._kept[node] = Victims(uids, count_violations(cluster, victims))
                self.disruptions |= disruptions_by(cluster, victims)
            if _now() >= ends:
                break

    def _may_amend(self, node: str) -> bool:
        """Whether Berth sees the budgets, and sees the node as kube-scheduler does."""
        cluster, proposed = self._cluster, self._known(node)
        if node not in cluster.nodes or len(proposed) < len(self._offered[node].pods):
            return False
        return not self._state.live or (
            cluster.stores[Kind.DISRUPTION_BUDGET].available
            and cluster.freshness.has_shown(self._awaited)
            and not disputes_victims(cluster, self._pod, node, proposed)
        )

    def _known(self, node: str) -> list[Pod]:
        found = (self._cluster.pods.get(victim.uid) for victim in self._offered[node].pods)
        return [each for each in found if each is not None and each.node == node]

    def _is_within(self, seconds: float) -> bool:
        return _now() - self._began < seconds


def _now() -> float:
    return asyncio.get_running_loop().time()
