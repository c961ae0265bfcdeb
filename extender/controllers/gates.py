"""Lifts the gate `berth.internal/queue` from pods when their queue admits them and they have room.

All that lasts is on the pods: the patch that lifts a gate also writes the time, and from then on every
process counts the pod against its queue. So this is safe to kill between any two patches.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from itertools import islice

import msgspec
from prometheus_client import Counter

from extender.controllers.manager import Manager
from extender.controllers.reconcile import Controller, WorkQueue
from extender.kube import api
from extender.kube.connection import Request
from extender.kube.errors import ApiError
from extender.kube.tasks import logging_failure
from extender.model.decoding import read_version
from extender.model.errors import BerthError
from extender.model.events import Deleted, Event, Kind, ListBegan, Seen
from extender.model.kinds import GANG_KINDS
from extender.model.planned_affinity import node_affinity_of
from extender.model.pod import Pod
from extender.model.shapes import ADMITTED, GATE
from extender.model.units import timestamp
from extender.queueing.lost_members import LostMembers
from extender.queueing.positions import Positions
from extender.queueing.running import AdmissionTimer
from extender.queueing.ungate import SET_ASIDE_SECONDS, pods_to_ungate, resume_ungated
from extender.runtime.gang_warnings import GangWarnings
from extender.runtime.pod_events import PodEvents
from extender.runtime.queue_metrics import QueueCollector
from extender.scheduling.queue_room import seconds_waited
from extender.scheduling.registry import RULE_KINDS
from extender.state.queues.classes import Standing

BATCH = 128
CONCURRENT_PATCHES = 16
IDLE_SECONDS = 1.0
# A pod that is still gated after this long is told why, if it is among the first of its kind.
TELL_AFTER_SECONDS, MOST_TOLD_IN_A_CLASS, MOST_TOLD_IN_A_ROUND = 3.0, 20, 10
_SEEN = "berth.internal/seen"
_GATES, _EVENTS = "gates", "events"

log = logging.getLogger(__name__)


class GateController(Controller):
    name = "gates"

    def __init__(self, manager: Manager) -> None:
        self.queue = WorkQueue()
        self._manager, self._cluster = manager, manager.cluster
        self._timer = AdmissionTimer(self._cluster)
        self._lost_members = LostMembers(self._cluster)
        self._warnings = GangWarnings(self._cluster, manager.connection, lambda pod: GATE in pod.gates)
        self._events = PodEvents(self._cluster, manager.connection)
        self._lifted = Counter("berth_control_gates_lifted", "Gates lifted.", registry=manager.registry)
        self._patches = asyncio.Semaphore(CONCURRENT_PATCHES)
        self._unsent: dict[str, Pod] = {}  # These pods are ungated, and their patch may not have arrived.
        self._set_aside: dict[str, float] = {}
        self._told: set[str] = set()
        self._has_caught_up = False
        self._rest_until = 0.0
        manager.registry.register(QueueCollector(self._cluster))
        manager.on_event.append(self._notice)
        manager.on_policy.append(lambda: self.queue.add(_GATES))

    @property
    def synced(self) -> bool:
        """Gates are on by default, so a role that can't list pods must still let the process be ready."""
        return True

    def start_term(self) -> Iterable[str]:
        for uid in self._cluster.waiting.ungated():
            self._take_back(uid)
        self._has_caught_up = False
        return _GATES, _EVENTS

    async def reconcile(self, key: str) -> float | None:
        if self._cluster.waiting.gated:
            # Volumes and the like are watched only from the first gated pod on.
            self._manager.need_kinds(*RULE_KINDS)
        if not self._manager.cluster_is_current:
            return IDLE_SECONDS / 5
        if key == _EVENTS:
            self._lost_members.keep_room()
            await self._warnings.examine_all()
            await self._tell_why()
        elif (rest := self._rest_until - self._cluster.clock()) > 0:
            return rest
        elif self._may_have_gates_to_lift() and await self._lift_next():
            return 0
        return IDLE_SECONDS

    def _may_have_gates_to_lift(self) -> bool:
        # Shadow mode also lifts the gates of pods that wait in no queue.
        return bool(self._cluster.waiting.gated or self._unsent) or self._cluster.policy.mode == "shadow"

    def _notice(self, event: Event) -> None:
        """Most events are a running pod's status or a node's heartbeat. The idle round covers the rest."""
        if isinstance(event, Seen) and isinstance(pod := event.record, Pod):
            # An ungated pod that lands may let the next ones go.
            if pod.gates or pod.state.finished or (pod.node and pod.uid in self._cluster.placeholders.items):
                self.queue.add(_GATES)
        elif isinstance(event, Deleted) or (isinstance(event, Seen) and event.kind in GANG_KINDS):
            self.queue.add(_GATES)
        elif isinstance(event, ListBegan) and event.kind is Kind.POD:
            self._has_caught_up = False  # A list from the API server's cache may be behind.

    async def _lift_next(self) -> bool:
        """Returns whether it lifted any gate."""
        cluster = self._cluster
        if not self._has_caught_up:
            await self._catch_up()
            if not self._manager.cluster_is_current:
                return False
            resume_ungated(cluster)
            self._has_caught_up = True
        if self._manager.is_evicting_gang:
            return False
        began = cluster.clock()
        self._lost_members.keep_room()
        self._set_aside = {uid: until for uid, until in self._set_aside.items() if until > began}
        self._unsent = {uid: self._unsent[uid] for uid in cluster.waiting.ungated() if uid in self._unsent}
        # A patch that got no answer is sent again before any other pod is ungated.
        pods = list(self._unsent.values())
        pods = pods or pods_to_ungate(cluster, self._timer, BATCH, self._set_aside)
        if not pods:
            self._rest_until = began + 4 * (cluster.clock() - began)
            return False
        self._unsent.update((pod.uid, pod) for pod in pods)
        for outcome in await asyncio.gather(*map(self._lift, pods), return_exceptions=True):
            if isinstance(outcome, BaseException):
                self._rest_until = cluster.clock() + IDLE_SECONDS
                raise outcome
        return True

    async def _catch_up(self) -> None:
        """Waits until the watch shows a write of our own, and so every gate that an earlier leader lifted."""
        cluster = self._cluster
        gated = (each.pod for each in reversed(cluster.waiting.entries.values()) if each.pod.gates)
        patch, refusal = {"metadata": {"annotations": {_SEEN: str(time.time_ns())}}}, None
        for pod in list(islice(gated, BATCH)):
            try:
                stored = await api.merge_patch(
                    self._manager.connection, api.PODS, pod.namespace, pod.name, patch
                )
            except ApiError as error:
                if not _is_refusal(error):
                    raise
                refusal = error
                continue
            version = read_version(stored["metadata"].get("resourceVersion")) or 0
            while (seen := cluster.pods.get(pod.uid)) and (seen.version or version) < version:
                await asyncio.sleep(0.01)
            return
        if refusal:
            self._rest_until = cluster.clock() + SET_ASIDE_SECONDS / 3
            raise refusal

    async def _lift(self, pod: Pod) -> None:
        cluster = self._cluster
        # This clock may be behind the API server's, and a time from before the pod was made would not count.
        now = timestamp(cluster.unix_time())
        spec: api.Object = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}
        if (stored := cluster.pods.get(pod.uid)) and stored.constraints != pod.constraints:
            spec["affinity"] = {"nodeAffinity": msgspec.to_builtins(node_affinity_of(pod.constraints))}
        patch = {
            # With the UID, the patch can't reach a newer pod of the same name.
            "metadata": {"uid": pod.uid, "annotations": {ADMITTED: max(now, pod.created)}},
            "spec": spec,
        }
        action = f"patch {api.PODS.describe(pod.namespace, pod.name)}"
        path = api.PODS.path(pod.namespace, pod.name)
        async with self._patches:
            if not self._manager.lease.held:
                raise BerthError("no longer the leader")
            try:
                await self._manager.connection.fetch(
                    Request(action, "PATCH", path, {}, patch, "application/strategic-merge-patch+json")
                )
            except ApiError as error:
                if not _is_refusal(error):
                    raise
                self._take_back(pod.uid)
                self._set_aside[pod.uid] = cluster.clock() + SET_ASIDE_SECONDS
                if error.status != 404:
                    raise
                return
        self._unsent.pop(pod.uid, None)
        self._lifted.inc()
        log.debug("lifted the gate of %s", pod.key)

    def _take_back(self, uid: str) -> None:
        self._cluster.waiting.set_ungated(uid, None)
        self._cluster.placeholders.drop(uid)
        self._unsent.pop(uid, None)

    async def _tell_why(self) -> None:
        cluster, waiting = self._cluster, self._cluster.waiting
        self._told.intersection_update(waiting.entries)
        classes = (pod_class for classes in waiting.queues.values() for pod_class in islice(classes, BATCH))
        due = (
            pod_class.pods[rank.uid]
            for pod_class in classes
            if pod_class.key.standing is Standing.GATED
            for rank in pod_class.ranks[:MOST_TOLD_IN_A_CLASS]
            if rank.uid not in self._told and seconds_waited(cluster, rank) >= TELL_AFTER_SECONDS
        )
        places, messages = Positions(cluster), []
        # Finding a place forks the cluster, which rebuilds the classes, so the pods are picked first.
        for pod in list(islice(due, MOST_TOLD_IN_A_ROUND)):
            self._told.add(pod.uid)
            message = "It waits for berth control to lift its gate."
            with logging_failure(f"find the position of pod {pod.key} in its queue"):
                message = str(places.of(pod) or message)
            messages.append((pod, message))
        for pod, message in messages:
            if not await self._events.record(pod, "Queued", message, warning=False):
                self._told.discard(pod.uid)


def _is_refusal(error: ApiError) -> bool:
    """Whether the write is known not to have happened, and would only be refused again."""
    return error.status in (400, 403, 404, 409, 422)
