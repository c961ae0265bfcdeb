"""Warning events for gangs that can't start, or whose hold has timed out."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.faults import logging_failure
from extender.kube.pacing import Pacer
from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.queueing.gang_faults import Fault, fault_of
from extender.queueing.pod_sets import members_of
from extender.queueing.running import resume_gang
from extender.runtime.token_bucket import TokenBucket
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey
from extender.state.queues.gangs import Gang

ROUND_SECONDS = 1.0
# A gang whose members have not changed is examined again this often, since nodes and the policy may have.
RECHECK_SECONDS = 30.0
MEMBERS_WARNED = 10
EVENTS_A_SECOND = 20

log = logging.getLogger(__name__)


class GangWarnings:
    """`is_ours` picks the pods that this process answers for."""

    def __init__(self, cluster: Cluster, connection: Connection, is_ours: Callable[[Pod], bool]) -> None:
        self._cluster, self._connection, self._is_ours = cluster, connection, is_ours
        self._writes = TokenBucket(EVENTS_A_SECOND, EVENTS_A_SECOND, cluster.clock)
        self._examined: dict[GangKey, tuple[object, float]] = {}
        self._warned: dict[GangKey, set[tuple[str, Fault]]] = {}

    async def run(self, may_write: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            if may_write():
                await self.examine_all()

    async def examine_all(self) -> None:
        cluster, gangs, pacer = self._cluster, self._cluster.waiting.gangs, Pacer()
        while cluster.holds.timed_out:
            key = cluster.holds.timed_out.popleft().gang
            if key and (gang := gangs.get(key)):
                message = f"Gang {gang.name} gave back the room of the members that did not come in time."
                await self._warn(gang, Fault("GangTimedOut", message), members_of(gang))
        for key in self._examined.keys() - gangs.keys():
            del self._examined[key]
            self._warned.pop(key, None)
        for key in list(gangs):
            await pacer.breathe()
            if (gang := gangs.get(key)) and self._is_due(gang):
                with logging_failure(f"examine gang {gang.name}"):
                    await self._examine(gang)

    async def _examine(self, gang: Gang) -> None:
        cluster = self._cluster
        if cluster.policy.mode == "enforce":
            resume_gang(cluster, gang)
        if fault := fault_of(cluster, gang):
            await self._warn(gang, fault, filter(self._is_ours, members_of(gang)))

    def _is_due(self, gang: Gang) -> bool:
        now, members = self._cluster.clock(), (gang.waiting.count, len(gang.placed), set(gang.marks))
        before, when = self._examined.get(gang.key, (None, now))
        if members == before and now - when < RECHECK_SECONDS:
            return False
        self._examined[gang.key] = members, now
        return True

    async def _warn(self, gang: Gang, fault: Fault, members: Iterable[Pod]) -> None:
        warned = self._warned.setdefault(gang.key, set())
        for pod in list(islice(members, MEMBERS_WARNED)):
            if (pod.uid, fault) in warned:
                continue
            warned.add((pod.uid, fault))
            if self._cluster.policy.mode == "shadow":
                log.info("shadow: would warn pod %.320s: %s", pod.key, fault.message)
                continue
            while not self._writes.take_one():
                await asyncio.sleep(1 / EVENTS_A_SECOND)
            if not await record_on(self._connection, pod, *fault, warning=True):
                warned.discard((pod.uid, fault))


async def record_on(connection: Connection, pod: Pod, reason: str, message: str, *, warning: bool) -> bool:
    """Returns False if the event was lost to an outage."""
    about = {"metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}}
    with suppress(InputError):
        return await api.record_event(connection, api.PODS, about, reason, message, warning=warning)
    return True
