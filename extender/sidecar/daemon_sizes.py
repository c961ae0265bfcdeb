"""Learns how large admission makes a DaemonSet's pods, which may come and go before a late watch shows them.

Anyone can make a call, so a call only names the pod. Its size comes from the API server.
"""

import asyncio
from contextlib import suppress

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.kube.feed import Feed
from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.model.pod import Pod, read_pod
from extender.state.cluster import Cluster

_LOOK_UP_SECONDS = 2.0


class DaemonSizes:
    def __init__(self, cluster: Cluster) -> None:
        self._reservations = cluster.reservations
        self._asked_about: dict[str | None, Pod] = {}  # by DaemonSet
        self._has_work = asyncio.Event()

    def note_call(self, pod: Pod) -> None:
        if self._reservations.would_learn_from(pod):
            self._asked_about[pod.daemon_set] = pod
            self._has_work.set()

    async def run(self, connection: Connection, feed: Feed) -> None:
        while await self._has_work.wait():
            pods, self._asked_about = self._asked_about.values(), {}
            self._has_work.clear()
            for pod in filter(self._reservations.would_learn_from, pods):
                # With no answer, the watch or the next call will tell.
                with suppress(ApiError, InputError, TimeoutError):
                    async with asyncio.timeout(_LOOK_UP_SECONDS):
                        stored = await api.get(connection, api.PODS, pod.namespace, pod.name)
                    self._reservations.learn_from(read_pod(encode(stored)))
            await feed.settle()
