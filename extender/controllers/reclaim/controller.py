"""Carries out one plan at a time: it keeps the room, stops the victims, and waits for the watch to show both.

All that lasts is on the waiting pods and on the Jobs, so this is safe to kill between any two writes.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from prometheus_client import Counter

from extender.controllers.manager import Manager
from extender.controllers.reclaim.jobs import JOBS, StoppedJobs, annotate
from extender.controllers.reconcile import Controller, WorkQueue
from extender.disruption.reclaiming import CHECK_SECONDS, KEEP_SECONDS, Reclaiming, Release
from extender.disruption.stops import StopPlan
from extender.disruption.victims import Victim, is_of_job, job_key, job_of
from extender.kube import api
from extender.kube.access import Right, missing_rights
from extender.kube.errors import ApiError
from extender.kube.feed import resource_of
from extender.model.decoding import read_version
from extender.model.errors import BerthError
from extender.model.events import Event, Seen
from extender.model.kept_room import KeptRoom
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.shapes import KEPT_ROOM
from extender.queueing.lost_members import LostMembers
from extender.runtime.pod_events import PodEvents
from extender.scheduling.registry import RULE_KINDS
from extender.workloads.controllers import survives_stop

KINDS = (Kind.JOB, Kind.DISRUPTION_BUDGET, *RULE_KINDS)
IDLE_SECONDS = 1.0
WATCH_SECONDS = 10
MOST_EVENTS = 10  # on the pods of one victim
_ATTEMPTS = 5
_STOPS, _JOBS = "stops", "jobs"
_RIGHTS = (
    *(Right(verb, resource_of(kind)) for kind in KINDS[:2] for verb in ("list", "watch")),
    *(Right(verb, resource) for resource in (JOBS, api.PODS) for verb in ("get", "patch")),
    Right("create", api.PODS, "eviction"),
)

log = logging.getLogger(__name__)


class ReclaimController(Controller):
    name = "reclaim"

    def __init__(self, manager: Manager, *, lifts_gates: bool) -> None:
        self.queue = WorkQueue()
        self._manager, self._cluster, self._connection = manager, manager.cluster, manager.connection
        self._lifts_gates = lifts_gates
        self._reclaiming = Reclaiming(self._cluster, lifts_gates=lifts_gates)
        self._jobs = StoppedJobs(self._connection, self._cluster)
        self._events = PodEvents(self._cluster, self._connection)
        self._lost_members = LostMembers(self._cluster)
        self._writing = asyncio.Lock()
        self._has_rights = False
        self._stops = Counter(
            "berth_control_stops",
            "Jobs, gangs and pods stopped, by cause (guarantee or deadlock) and by their queue.",
            ("cause", "queue"),
            registry=manager.registry,
        )
        manager.on_policy.append(self._policy_changed)
        manager.on_event.append(self._notice)

    @property
    def synced(self) -> bool:
        return True

    def start_term(self) -> Iterable[str]:
        self._reclaiming = Reclaiming(self._cluster, lifts_gates=self._lifts_gates)
        self._jobs.forget()
        self._has_rights = False
        return _JOBS, _STOPS

    async def reconcile(self, key: str) -> float | None:
        if not self._manager.cluster_is_current:
            return IDLE_SECONDS / 5
        self._lost_members.keep_room()
        async with self._writing:
            if key == _STOPS:
                return await self._take_step()
            await self._jobs.tend()
        return IDLE_SECONDS

    def _policy_changed(self) -> None:
        if self._cluster.policy.has_guarantees:
            self._manager.need_kinds(*KINDS)

    def _notice(self, event: Event) -> None:
        if self._jobs and isinstance(event, Seen) and isinstance(event.record, Pod):
            self.queue.add(_JOBS, IDLE_SECONDS / 20)

    async def _take_step(self) -> float:
        cluster = self._cluster
        if not (self._manager.cluster_is_current and self._reclaiming.has_work()):
            return IDLE_SECONDS
        if not self._has_rights:
            if missing := await missing_rights(self._connection, _RIGHTS):
                rights = ", ".join(map(str, missing))
                raise BerthError(f"nothing is stopped without the role berth-control-reclaim, for {rights}")
            self._has_rights = True
            self._manager.need_kinds(*KINDS)
            return 0
        if cluster.policy.mode != "shadow" and (remnant := self._reclaiming.remnant()):
            for victim in remnant.victims:
                await self._stop(victim, remnant)
        began = cluster.clock()
        step = self._reclaiming.next_step()
        # A search holds up the gates and the Lease, so it gets a fifth of the time at most.
        rest = 4 * (cluster.clock() - began)
        if step is None:
            while self._reclaiming.blocked:
                pod, message = self._reclaiming.blocked.pop()
                await self._events.record(pod, "GuaranteeBlocked", message)
            return IDLE_SECONDS + rest
        if cluster.policy.mode == "shadow":
            self._log_plan(step)
        elif isinstance(step, Release):
            await self._keep(dict.fromkeys(pod.uid for pod in step.pods if pod.kept_room))
        else:
            await self._carry_out(step)
        return rest

    def _log_plan(self, step: StopPlan | Release) -> None:
        if isinstance(step, StopPlan):
            self._reclaiming.pass_over(step.goal.pods)
            for victim in step.victims:
                log.info("shadow: would stop %s %s", victim.name, step.goal.purpose(self._cluster))

    async def _carry_out(self, plan: StopPlan) -> None:
        until = int(self._cluster.unix_time()) + KEEP_SECONDS
        try:
            await self._keep({each.pod.uid: KeptRoom(each.node or "", until) for each in plan.placement})
            if plan.victims and not self._reclaiming.still_holds(plan):
                self._reclaiming.check_again(plan.goal.pods)
                return
            # An eviction may be refused, so those come before any Job is suspended.
            for victim in sorted(plan.victims, key=lambda each: not self._evicted(each)):
                await self._stop(victim, plan)
                self._reclaiming.note_evicted(victim, plan.goal)
        except BerthError:
            self._reclaiming.pass_over(plan.goal.pods, CHECK_SECONDS)
            raise

    async def _keep(self, rooms: dict[str, KeptRoom | None]) -> None:
        pods, versions = self._cluster.pods, {}
        for uid, room in rooms.items():
            self._check()
            if (pod := pods.get(uid)) and (
                stored := await annotate(self._connection, pod, KEPT_ROOM, room and room.text_for(uid))
            ):
                versions[uid] = read_version(stored["metadata"]["resourceVersion"]) or 0
        await self._until(
            lambda: all(uid not in pods or (pods[uid].version or 0) >= versions[uid] for uid in versions)
        )

    async def _stop(self, victim: Victim, plan: StopPlan) -> None:
        self._manager.is_evicting_gang = bool(victim.gangs and self._evicted(victim))
        try:
            await self._stop_pods(victim, plan)
        finally:
            self._manager.is_evicting_gang = False

    async def _stop_pods(self, victim: Victim, plan: StopPlan) -> None:
        cluster, goal = self._cluster, plan.goal
        self._reclaiming.note_stopped(victim)
        message = f"Stopped {victim.name} {goal.purpose(cluster)}"
        queue = (next(iter(victim.charges)) or ("root",))[0]
        stopped: list[tuple[api.Resource, api.Object]] = []
        evicted = self._evicted(victim)
        for pod in evicted:
            try:
                if is_of_job(pod):
                    await self._retrying(partial(self._jobs.evict, pod))
                else:
                    self._check()
                    await api.evict(self._connection, pod.namespace, pod.name, pod.uid)
            except ApiError as error:
                if error.status != 404:
                    raise
        members = {job_key(pod): pod for pod in victim.pods if is_of_job(pod)}.values()
        for member in () if victim.job_goes_on else members:
            if job := await self._retrying(partial(self._jobs.suspend, member, goal.pods)):
                stopped.append((JOBS, job))
        if evicted or stopped:
            log.info("%s: %s", self.name, message)
            self._stops.labels(goal.cause, queue).inc()
            for pod in victim.pods[:MOST_EVENTS]:
                stopped.append(
                    (api.PODS, {"metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}})
                )
        for resource, about in stopped:
            await api.record_event(
                self._connection, resource, about, goal.event_reason, message, warning=True
            )

        def is_leaving(pod: Pod) -> bool:
            seen, job = cluster.pods.get(pod.uid), job_of(cluster, pod)
            return (
                seen is None
                or seen.terminating
                or (is_of_job(pod) and (job is None or bool(job.spec.suspend)))
            )

        await self._until(lambda: all(map(is_leaving, victim.pods)))

    def _evicted(self, victim: Victim) -> list[Pod]:
        """Only an eviction gives a pod the condition DisruptionTarget, without which some Jobs would fail."""

        def is_suspended(pod: Pod) -> bool:
            job = job_of(self._cluster, pod)
            return is_of_job(pod) and (job is None or survives_stop(job, evicted=False))

        return [pod for pod in victim.pods if victim.job_goes_on or not is_suspended(pod)]

    async def _retrying(self, write: Callable[[], Awaitable[api.Object | None]]) -> api.Object | None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            self._check()
            try:
                return await write()
            except ApiError as error:
                # The Job's controller writes its status at any time.
                if error.status != 409 or not attempts_left:
                    raise
        return None

    def _check(self) -> None:
        if not self._manager.lease.held or self._cluster.policy.mode == "shadow":
            raise BerthError("no longer the leader, or in shadow mode")

    async def _until(self, is_shown: Callable[[], bool]) -> None:
        deadline = self._cluster.clock() + WATCH_SECONDS
        while not is_shown():
            if self._cluster.clock() > deadline:
                raise BerthError(f"the watch has not shown a write after {WATCH_SECONDS} s")
            await asyncio.sleep(0.02)
