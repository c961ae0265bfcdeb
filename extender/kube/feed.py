"""Keeps a cluster current: one watch for each kind, turned into events."""

import asyncio
from contextlib import suppress
from typing import Protocol

from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.pacing import Pacer
from extender.kube.tasks import run_together
from extender.kube.watch import Watch
from extender.model.decoding import Json, read_version
from extender.model.errors import IgnoredField, InputError
from extender.model.events import Bookmark, Event, Kind, ListBegan, ListEnded, Seen, listed, watched
from extender.model.kinds import REQUIRED, SERVED
from extender.model.node import Node

# kube-scheduler uses the same selector. With it, a pod that finishes arrives as a deletion.
LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
TICK_SECONDS = 1.0


def resource_of(kind: Kind) -> api.Resource:
    group, _, version = SERVED[kind].api_version.rpartition("/")
    return api.Resource(group, version, SERVED[kind].plural, kind.value)


class Receiver(Protocol):
    kinds: tuple[Kind, ...]

    def apply(self, event: Event, /) -> None: ...
    def step(self) -> bool: ...


class Feed:
    def __init__(self, connection: Connection, cluster: Receiver) -> None:
        self._cluster = cluster
        self._changed = asyncio.Event()
        self._pacer = Pacer()
        self.watches = {
            kind: Watch(
                connection,
                resource_of(kind),
                _Sink(kind, self),
                field_selector=LIVE_PODS if kind is Kind.POD else None,
                optional=kind not in REQUIRED,
                cached=kind in (Kind.POD, Kind.NODE),
            )
            for kind in cluster.kinds
        }
        self._required = [self.watches[kind] for kind in REQUIRED]

    async def load(self) -> None:
        """List everything once."""
        await run_together(*(watch.list_once() for watch in self._required))
        # The optional kinds come last, so that a warning about one never precedes a fatal error.
        await run_together(*(each.list_once() for kind, each in self.watches.items() if kind not in REQUIRED))

    async def run(self) -> None:
        """Runs until cancelled, or until a first list is refused."""
        await run_together(self._keep_settled(), *(watch.run() for watch in self.watches.values()))

    def cut_off_for(self) -> float:
        # An optional kind is no reason to distrust the rest.
        return max(watch.cut_off_for() for watch in self._required)

    def reconnect(self) -> None:
        for watch in self.watches.values():
            watch.reconnect()

    def apply(self, event: Event) -> None:
        self._cluster.apply(event)
        self._changed.set()
        if isinstance(event, Seen) and isinstance(event.record, Node) and event.record.fault:
            raise IgnoredField(event.record.fault)

    async def settle(self) -> None:
        while self._cluster.step():
            await self._pacer.breathe()

    async def _keep_settled(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            await self.settle()


class _Sink:
    def __init__(self, kind: Kind, feed: Feed) -> None:
        self._kind = kind
        self._feed = feed

    def begin_list(self) -> None:
        self._feed.apply(ListBegan(self._kind))

    def listed(self, raw: Json) -> None:
        self._feed.apply(listed(self._kind, raw))

    async def end_list(self, version: str) -> None:
        # The watch ends the list of a kind that is not served, or not allowed, at version 0.
        self._feed.apply(ListEnded(self._kind, read_version(version), available=version != "0"))
        await self._feed.settle()

    def changed(self, change: str, raw: Json, version: str) -> None:
        try:
            self._feed.apply(watched(self._kind, change, raw))
        except InputError:
            self.bookmark(version)
            raise

    def bookmark(self, version: str) -> None:
        self._feed.apply(Bookmark(self._kind, read_version(version)))
