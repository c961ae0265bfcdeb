"""Warning events for gangs that can't start, or whose placeholders have timed out."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import islice

from extender.disruption.goals.deadlock import deadlocks
from extender.kube.connection import Connection
from extender.kube.tasks import Pacer, logging_failure
from extender.model.pod import Pod
from extender.queueing.gang_faults import Fault, fault_of
from extender.queueing.pod_sets import members_of
from extender.queueing.running import resume_gang
from extender.runtime.pod_events import PodEvents
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey
from extender.state.queues.gangs import Gang

ROUND_SECONDS = 1.0
# A gang whose members have not changed is examined again this often, since nodes and the policy may have.
RECHECK_SECONDS = 30.0
DEADLOCK_SECONDS = 10.0
MEMBERS_WARNED = 10


class GangWarnings:
    """`is_ours` picks the pods that this process answers for."""

    def __init__(self, cluster: Cluster, connection: Connection, is_ours: Callable[[Pod], bool]) -> None:
        self._cluster, self._is_ours, self._events = cluster, is_ours, PodEvents(cluster, connection)
        self._examined: dict[GangKey, tuple[object, float]] = {}
        self._deadlocks_due = 0.0

    async def run(self, may_write: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            if may_write():
                await self.examine_all()

    async def examine_all(self) -> None:
        cluster, gangs, pacer = self._cluster, self._cluster.waiting.gangs, Pacer()
        while cluster.placeholders.timed_out:
            if gang := gangs.get(cluster.placeholders.timed_out.popleft()):
                message = f"Gang {gang.name} gave back the room of the members that did not come in time."
                await self._warn(Fault("GangTimedOut", message), members_of(gang))
        for key in self._examined.keys() - gangs.keys():
            del self._examined[key]
        for key in list(gangs):
            await pacer.breathe()
            if (gang := gangs.get(key)) and self._is_due(gang):
                with logging_failure(f"examine gang {gang.name}"):
                    await self._examine(gang)
        if cluster.clock() >= self._deadlocks_due:
            self._deadlocks_due = cluster.clock() + DEADLOCK_SECONDS
            with logging_failure("look for deadlocks of gangs"):
                for message, pods in deadlocks(cluster):
                    await self._warn(Fault("GangDeadlock", f"The {message}."), filter(self._is_ours, pods))

    async def _examine(self, gang: Gang) -> None:
        cluster = self._cluster
        resume_gang(cluster, gang)
        if fault := fault_of(cluster, gang):
            await self._warn(fault, filter(self._is_ours, members_of(gang)))

    def _is_due(self, gang: Gang) -> bool:
        now, members = self._cluster.clock(), (gang.waiting.count, len(gang.placed), set(gang.marks))
        before, when = self._examined.get(gang.key, (None, now))
        if members == before and now - when < RECHECK_SECONDS:
            return False
        self._examined[gang.key] = members, now
        return True

    async def _warn(self, fault: Fault, members: Iterable[Pod]) -> None:
        for pod in list(islice(members, MEMBERS_WARNED)):
            await self._events.record(pod, *fault)
