"""Whether Berth's view of the cluster can be trusted."""

import asyncio
import logging
import math
from collections.abc import Sequence

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.kube.feed import Feed, resource_of
from extender.model.decoding import read_version
from extender.model.errors import InputError
from extender.model.kinds import REQUIRED, Kind
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.freshness import Awaited

CUT_OFF_SECONDS = 15.0
BEHIND_SECONDS = 5.0
# A healthy watch has shown an object by this time.
_USUAL_LAG_SECONDS = 1.0
_CHECK_SECONDS = 0.25
_RECHECK_SECONDS = 1.0
_LOOK_UP_SECONDS = 2.0
_RECONNECT_SECONDS = 10.0
# A filter call holds up every pod, so it does not ask again soon after the API server has failed to answer.
_ANSWER_SECONDS, _REST_SECONDS = 1.0, 10.0

log = logging.getLogger(__name__)


class WatchHealth:
    def __init__(self, cluster: Cluster, feed: Feed | None, connection: Connection | None = None) -> None:
        """`feed` is None for a snapshot, which is never stale."""
        self._cluster = cluster
        self._feed = feed
        self._connection = connection
        self._cut_off = False
        self._cut_off_at = -math.inf
        self._refused_at = -math.inf
        self._unanswered_at = -math.inf
        self._reopened_at: dict[Kind, float] = {}

    def staleness(self) -> str | None:
        """Why the view is stale, or None."""
        if self._feed is None:
            return None
        if not self._cluster.synced:
            return "the cluster is still loading"
        if self._cut_off:
            return f"cut off from the API server for over {CUT_OFF_SECONDS:.0f} s"
        if self._cluster.freshness.behind_for() > BEHIND_SECONDS:
            return f"the watch is over {BEHIND_SECONDS:.0f} s behind kube-scheduler"
        return None

    def cut_off_at(self) -> float:
        """When the watches were last known to be out of touch with the API server."""
        self._note_contact()
        return self._cut_off_at

    def _note_contact(self) -> None:
        if self._feed and self._cluster.synced and not self._feed.is_current:
            self._cut_off_at = self._cluster.clock()

    def note_refusal(self) -> None:
        self._refused_at = self._cluster.clock()

    async def has_seen_budgets(self, namespaces: set[str], seconds: float) -> bool:
        """Asks the API server whether the watch has shown these namespaces' budgets as they are now."""
        if not (self._feed and self._connection):
            return True
        kind, only = Kind.DISRUPTION_BUDGET, min(namespaces) if len(namespaces) == 1 else None
        try:
            async with asyncio.timeout(seconds):
                budgets = await api.list_objects(self._connection, resource_of(kind), only)
        except (ApiError, TimeoutError):
            return False
        for metadata in (each["metadata"] for each in budgets if each["metadata"]["namespace"] in namespaces):
            known = self._cluster.stores[kind].items.get(f"{metadata['namespace']}/{metadata['name']}")
            if known is None or (known.version or 0) < (read_version(metadata["resourceVersion"]) or 0):
                self._reopen(self._feed, kind)
                return False
        return True

    async def find_gone(self, pods: Sequence[Pod], seconds: float) -> list[Pod] | None:
        """Asks the API server which of these pods are deleted or finished. None if it gives no answer."""
        if not (self._feed and self._connection) or self._feed.cut_off_for() or seconds <= 0:
            return None
        if self._cluster.clock() < self._unanswered_at + _REST_SECONDS:
            return None
        try:
            async with asyncio.timeout(min(seconds, _ANSWER_SECONDS)), asyncio.TaskGroup() as group:
                answers = [group.create_task(_is_gone(self._connection, each)) for each in pods]
        except* (ApiError, InputError, TimeoutError):
            self._unanswered_at, answers = self._cluster.clock(), []
        return [each for each, gone in zip(pods, answers, strict=True) if gone.result()] if answers else None

    async def run(self, feed: Feed) -> None:
        """Logs each change, and reopens the watches that may have died silently."""
        logged, cluster = self.staleness(), self._cluster
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self._note_contact()
            # After an outage, the view stays stale until the lists that it caused have ended.
            catching_up = self._cut_off and any(watch.listing for watch in feed.watches.values())
            self._cut_off = catching_up or feed.cut_off_for() > CUT_OFF_SECONDS
            if (staleness := self.staleness()) != logged:
                logged = staleness
                if staleness:
                    log.warning("stale: %s; whenStale is %s", staleness, cluster.policy.when_stale)
                else:
                    log.info("in sync: %d nodes, %d pods", len(cluster.nodes), len(cluster.pods))
            for kind in self._suspects(feed):
                self._reopen(feed, kind)

    def _reopen(self, feed: Feed, kind: Kind) -> None:
        if self._cluster.clock() >= self._reopened_at.get(kind, -math.inf) + _RECONNECT_SECONDS:
            self._reopened_at[kind] = self._cluster.clock()
            feed.watches[kind].reconnect()

    def _suspects(self, feed: Feed) -> set[Kind]:
        freshness, now = self._cluster.freshness, self._cluster.clock()
        if freshness.behind_for() > BEHIND_SECONDS:
            return set(feed.watches)
        lacks_node = any(each.confirmed and isinstance(each.subject, str) for each in freshness.awaited())
        # A pod that was refused during a silence may be waiting for news that a dead watch will never bring.
        suspicious = max(BEHIND_SECONDS, now - self._refused_at)
        silent = {kind for kind in REQUIRED if feed.watches[kind].silent_for() > suspicious}
        return silent | {Kind.NODE} if lacks_node else silent

    async def confirm_lateness(self, connection: Connection) -> None:
        """Asks the API server whether the objects that the watch has not shown exist."""
        cluster, rechecked_at = self._cluster, -math.inf
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            # The watch may never show a node that has been deleted since it was confirmed.
            late = (each for each in cluster.freshness.awaited() if each.confirmed)
            node = next((each for each in late if isinstance(each.subject, str)), None)
            if node and cluster.clock() >= rechecked_at + _RECHECK_SECONDS:
                rechecked_at = cluster.clock()
                await self._look_up(connection, node)
            due = cluster.clock() - _USUAL_LAG_SECONDS
            for awaited in [each for each in cluster.freshness.awaited() if not each.confirmed]:
                if awaited.since <= due and cluster.synced and self.staleness() is None:
                    await self._look_up(connection, awaited)

    async def _look_up(self, connection: Connection, awaited: Awaited) -> None:
        subject = awaited.subject
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                if isinstance(subject, str):
                    await api.get(connection, api.NODES, None, subject)
                else:
                    stored = await api.get(connection, api.PODS, subject.namespace, subject.name)
                    awaited.version = min(awaited.version, _version_in_watch(stored, subject))
        except (ApiError, InputError, TimeoutError) as error:
            # A server that gives no answer leaves the call as the best evidence.
            if isinstance(error, InputError) or (isinstance(error, ApiError) and error.status in (400, 404)):
                self._cluster.freshness.dismiss(subject)
                if isinstance(subject, Pod) and subject.uid not in self._cluster.pods:
                    self._cluster.remove_pod(subject.uid)  # It must not stay assumed, or waiting.
                return
        awaited.confirmed = True


async def _is_gone(connection: Connection, pod: Pod) -> bool:
    stored = await api.find(connection, api.PODS, pod.namespace, pod.name)
    return stored is None or has_ended(stored, pod)


def has_ended(stored: api.Object, pod: Pod) -> bool:
    has_finished = stored.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return has_finished or stored["metadata"].get("uid") != pod.uid


def _version_in_watch(stored: api.Object, pod: Pod) -> int:
    """The version that the pod watch must reach. It never shows a pod that has finished."""
    if has_ended(stored, pod):
        return 0
    return read_version(stored["metadata"].get("resourceVersion")) or 0
