"""Whether Berth's view of the cluster can be trusted."""

import asyncio
import logging

from extender.kube.feed import Feed
from extender.state.cluster import Cluster

CUT_OFF_SECONDS = 15.0
BEHIND_SECONDS = 5.0
_CHECK_SECONDS = 0.25
_RECONNECT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Health:
    def __init__(self, cluster: Cluster, feed: Feed | None) -> None:
        """`feed` is None for a snapshot, which is never stale."""
        self._cluster = cluster
        self._feed = feed
        self._cut_off = False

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

    async def run(self) -> None:
        """Logs each change, and reopens a watch that is behind, since it may have died silently."""
        logged, reconnect_at = self.staleness(), 0.0
        while self._feed is not None:
            await asyncio.sleep(_CHECK_SECONDS)
            cluster = self._cluster
            # After an outage, the view stays stale until the lists that it caused have ended.
            catching_up = self._cut_off and any(watch.listing for watch in self._feed.watches.values())
            self._cut_off = catching_up or self._feed.cut_off_for() > CUT_OFF_SECONDS
            if (staleness := self.staleness()) != logged:
                logged = staleness
                if staleness:
                    log.warning("stale: %s; whenStale is %s", staleness, cluster.policy.when_stale)
                else:
                    log.info("in sync: %d nodes, %d pods", len(cluster.nodes), len(cluster.pods))
            if cluster.freshness.behind_for() > BEHIND_SECONDS and cluster.clock() >= reconnect_at:
                reconnect_at = cluster.clock() + _RECONNECT_SECONDS
                self._feed.reconnect()
