"""Decides what to stop next, and for whom to go on keeping room. Its memory only prevents thrashing."""

import math
from collections import Counter, deque
from collections.abc import Container, Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from extender.disruption.budgets import disruptions_by
from extender.disruption.goals import deadlock
from extender.disruption.goals.reclaim import Reclaim, waiting_goals
from extender.disruption.silent_nodes import is_silent
from extender.disruption.stops import (
    StartGoal,
    StopPlan,
    obstacle,
    once_gone,
    plan_stops,
    smallest_victims,
    why_it_stays,
    without_placeholders,
)
from extender.disruption.victims import Victim, is_of_job, leaving_pods, victims_among
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.queueing.pod_sets import members_of
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey, size_and_constraints

# Room is kept for this long at a time, so it is soon free again if `berth control` dies.
KEEP_SECONDS = 45
CHECK_SECONDS = 10
# A pod that has had its room for this long, and has not started, is held up by what Berth can't see.
UNUSED_SECONDS = 30
LONGEST_KEPT_SECONDS = 900
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 60, 3600
BUDGET_LAG_SECONDS = 10
# For this long after a gang was evicted, a part of it that runs is taken to have started meanwhile.
REMNANT_SECONDS = 10
EXPLAIN_SECONDS = 300
MOST_SEARCHES = 8  # in one round; the next round goes on with other pods


class Release(NamedTuple):
    """The room that was kept for these pods is given up."""

    pods: list[Pod]


class _Kept(NamedTuple):
    since: float
    checked: float
    free_since: float | None


class Reclaiming:
    """Without `lifts_gates`, nothing would let a gated pod start."""

    def __init__(self, cluster: Cluster, *, lifts_gates: bool) -> None:
        self._cluster, self._lifts_gates = cluster, lifts_gates
        self.blocked: list[tuple[Pod, str]] = []  # The caller takes these pods, and tells each why it waits.
        self._kept: dict[str, _Kept] = {}  # by UID, as are the next three
        self._explained: dict[str, float] = {}
        self._passed_over: dict[str, float] = {}
        self._setbacks: Counter[str] = Counter()
        self._searched: set[Hashable] = set()
        self._short_since: dict[GangKey, float] | None = None
        self._disruptions: deque[tuple[float, Counter[str]]] = deque()
        self._evicted_gangs: dict[GangKey, tuple[float, StartGoal]] = {}  # when, and for whom

    def has_work(self) -> bool:
        """This must be called every round, since it times the gangs that are below their size."""
        cluster, now = self._cluster, self._cluster.unix_time()
        short, known = deadlock.short_of_members(cluster), self._short_since
        if known is None:
            known = {gang.key: deadlock.newest_member_time(gang) for gang in short}
        self._short_since = {gang.key: known.get(gang.key, now) for gang in short}
        is_broken = any(now - since >= deadlock.BROKEN_SECONDS for since in self._short_since.values())
        has_waiting = cluster.policy.has_guarantees and any(
            each.pod_class for each in cluster.waiting.entries.values()
        )
        return is_broken or has_waiting or bool(cluster.placeholders.reclaimed or self._evicted_gangs)

    def next_step(self) -> StopPlan | Release | None:
        cluster, now = self._cluster, self._cluster.clock()
        self._forget_old(now)
        passed_over = set(self._passed_over)
        passed_over.update(uid for uid, kept in self._kept.items() if now - kept.checked < CHECK_SECONDS)
        victims: list[Victim] | None = None
        step, searches = None, 0
        with once_gone(cluster, _leaving(cluster)):
            for goal in filter(self._would_start, self._goals(passed_over)):
                first = goal.pods[0]
                if (
                    alike := (
                        goal.cause,
                        goal.gang or (goal.path, first.priority, size_and_constraints(first)),
                    )
                ) in self._searched:
                    continue
                with without_placeholders(cluster, goal):
                    if isinstance(goal, Reclaim) and not goal.is_entitled(cluster):
                        continue
                    # Without the budgets, nobody is known to be free to go.
                    if victims is None:
                        has_budgets = cluster.stores[Kind.DISRUPTION_BUDGET].available
                        victims = victims_among(cluster, cluster.pods.values()) if has_budgets else []
                    smallest = smallest_victims(cluster, goal, victims)
                    step = plan_stops(cluster, goal, smallest, self._spent())
                    if step is None and isinstance(goal, Reclaim):
                        self._explain(goal, smallest, now)
                if step:
                    break
                self._searched.add(alike)
                if (searches := searches + 1) >= MOST_SEARCHES:
                    return None
        if step is None:
            self._searched.clear()
            return self._abandoned(now)
        return self._settle(step, now)

    def remnant(self) -> StopPlan | None:
        """Replacements that joined a gang between two of its evictions, and that the others can't follow.

        The sidecar can't tell those evictions from a drain's, after which a replacement must start alone.
        """
        cluster = self._cluster
        self._forget_old(cluster.clock())
        for key, (_, goal) in self._evicted_gangs.items():
            if not ((gang := cluster.waiting.gangs.get(key)) and gang.placed):
                continue
            with once_gone(cluster, _leaving(cluster)):
                if key not in deadlock.broken_gangs(cluster, {key: -math.inf}):
                    continue
                victims = victims_among(cluster, members_of(cluster.waiting.gangs[key]))
                if any(why_it_stays(cluster, goal, each, self._spent()) for each in victims):
                    continue
            del self._evicted_gangs[key]
            return StopPlan(goal, victims, [])
        return None

    def note_evicted(self, victim: Victim, goal: StartGoal) -> None:
        """A Job's replacements are stopped with their Job."""
        if not any(map(is_of_job, victim.pods)):
            self._evicted_gangs |= dict.fromkeys(victim.gangs, (self._cluster.clock(), goal))

    def _explain(self, goal: Reclaim, victims: list[Victim], now: float) -> None:
        first = goal.pods[0]
        if first.uid not in self._explained:
            self._explained[first.uid] = now
            if cause := obstacle(self._cluster, goal, victims):
                self.blocked.append((first, f"Queue {goal.path[0]} can't get its guarantee: {cause}."))

    def still_holds(self, plan: StopPlan) -> bool:
        """The cluster has changed while the room was being marked as kept."""
        cluster, goal = self._cluster, plan.goal
        now = [cluster.pods.get(pod.uid) for pod in goal.pods]
        if not all(pod and not (pod.node or pod.terminating) for pod in now):
            return False
        with once_gone(cluster, _leaving(cluster)), without_placeholders(cluster, goal):
            uids = {pod.uid for victim in plan.victims for pod in victim.pods}
            victims = smallest_victims(cluster, goal, victims_among(cluster, cluster.pods.values()))
            same = [each for each in victims if any(pod.uid in uids for pod in each.pods)]
            again = plan_stops(cluster, goal, same, self._spent())
        return again is not None and {pod.uid for each in again.victims for pod in each.pods} == uids

    def check_again(self, pods: list[Pod]) -> None:
        for pod in pods:
            self._kept.pop(pod.uid, None)

    def _spent(self) -> Counter[str]:
        return sum((each for _, each in self._disruptions), Counter())

    def note_stopped(self, victim: Victim) -> None:
        self._disruptions.append((self._cluster.clock(), disruptions_by(self._cluster, victim.pods)))

    def pass_over(self, pods: list[Pod], seconds: float | None = None) -> None:
        """By default, each setback doubles the time."""
        for pod in pods:
            backoff = min(FIRST_BACKOFF_SECONDS << self._setbacks[pod.uid], LONGEST_BACKOFF_SECONDS)
            self._passed_over[pod.uid] = self._cluster.clock() + (seconds or backoff)
            self._setbacks[pod.uid] += seconds is None
            self._kept.pop(pod.uid, None)

    def _goals(self, passed_over: Container[str]) -> Iterator[StartGoal]:
        """A broken gang does no work, so it is stopped before any borrower is."""
        broken = deadlock.broken_gangs(self._cluster, self._short_since or {})
        return chain(
            deadlock.blocked_goals(self._cluster, broken, passed_over),
            waiting_goals(self._cluster, passed_over),
        )

    def _would_start(self, goal: StartGoal) -> bool:
        """Whether room is all that its pods lack, as far as Berth can tell."""
        config = self._cluster.scheduler_config
        for pod in goal.pods:
            is_ours = pod.gates or pod.was_gated or config is None or pod.scheduler in config.profiles
            # kube-scheduler is already preempting for a nominated pod.
            is_tried = self._lifts_gates if pod.gates else pod.unschedulable
            if not (is_ours and is_tried) or pod.nominated or pod.attempt_failed:
                return False
        return True

    def _settle(self, plan: StopPlan, now: float) -> StopPlan | Release | None:
        cluster, pods = self._cluster, plan.goal.pods
        with without_placeholders(cluster, plan.goal):
            is_free = not plan.victims and bool(plan.goal.placement(cluster))
        kept = self._kept.get(pods[0].uid) or _Kept(now, now, None)
        free_since = (now if kept.free_since is None else kept.free_since) if is_free else None
        is_unused = free_since is not None and now - free_since >= UNUSED_SECONDS
        if is_unused or now - kept.since >= LONGEST_KEPT_SECONDS:
            self.pass_over(pods)
            return Release(pods)
        self._kept.update(dict.fromkeys((pod.uid for pod in pods), _Kept(kept.since, now, free_since)))
        # A pod that has room is usually about to start, and needs nothing kept.
        return Release([]) if is_free and kept.since == now and not pods[0].kept_room else plan

    def _abandoned(self, now: float) -> Release | None:
        """The pods that have room kept, and for which no plan holds any more."""
        kept, pods = self._kept, self._cluster.pods
        uids = [
            uid
            for uid in self._cluster.placeholders.reclaimed
            if now - kept.setdefault(uid, _Kept(now, now, None)).checked >= 2 * CHECK_SECONDS
        ]
        self.pass_over(abandoned := [pods[uid] for uid in uids], CHECK_SECONDS)
        return Release(abandoned) if abandoned else None

    def _forget_old(self, now: float) -> None:
        def waits(uid: str) -> bool:
            return (pod := self._cluster.pods.get(uid)) is not None and pod.node is None

        self._kept = {
            uid: kept for uid, kept in self._kept.items() if waits(uid) and now - kept.checked < KEEP_SECONDS
        }
        self._evicted_gangs = {
            key: each for key, each in self._evicted_gangs.items() if now - each[0] < REMNANT_SECONDS
        }
        self._passed_over = {uid: until for uid, until in self._passed_over.items() if until > now}
        self._explained = {uid: when for uid, when in self._explained.items() if now - when < EXPLAIN_SECONDS}
        self._setbacks = Counter({uid: count for uid, count in self._setbacks.items() if waits(uid)})
        while self._disruptions and now - self._disruptions[0][0] >= BUDGET_LAG_SECONDS:
            self._disruptions.popleft()


def _leaving(cluster: Cluster) -> list[Pod]:
    """A pod on a silent node may never stop."""
    nodes = cluster.nodes
    return [pod for pod in leaving_pods(cluster) if not (pod.node in nodes and is_silent(nodes[pod.node]))]
