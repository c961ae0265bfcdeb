"""Events on pods, each recorded once and at a bounded rate."""

import logging
from contextlib import suppress

from extender.kube import api
from extender.kube.connection import Connection
from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.runtime.token_bucket import TokenBucket
from extender.state.cluster import Cluster

EVENTS_A_SECOND = 20
_REMEMBERED = 100_000

log = logging.getLogger(__name__)


class PodEvents:
    def __init__(self, cluster: Cluster, connection: Connection) -> None:
        self._cluster, self._connection = cluster, connection
        self._writes = TokenBucket(EVENTS_A_SECOND, EVENTS_A_SECOND, cluster.clock)
        self._recorded: set[int] = set()

    async def record(self, pod: Pod, reason: str, message: str, *, warning: bool = True) -> bool:
        """Returns False if the event was lost to an outage. The next call then tries again."""
        if (key := hash((pod.uid, reason, message))) in self._recorded:
            return True
        await self._writes.take()
        if self._cluster.policy.mode == "shadow":
            log.info("shadow: would warn pod %.320s: %s", pod.key, message)
        else:
            about = {"metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}}
            with suppress(InputError):
                if not await api.record_event(
                    self._connection, api.PODS, about, reason, message, warning=warning
                ):
                    return False
        if len(self._recorded) >= _REMEMBERED:
            self._recorded.clear()
        self._recorded.add(key)
        return True
