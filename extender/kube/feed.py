"""Keeps a cluster current: one watch for each kind, turned into events."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.kube.tasks import Pacer, keep_running, run_together
from extender.kube.watch import Sink, Watch
from extender.model.budget import strictest_budget
from extender.model.decoding import Json, read_version
from extender.model.errors import IgnoredField, InputError
from extender.model.events import Bookmark, Event, Kind, ListBegan, ListEnded, Seen, listed, watched
from extender.model.kinds import REQUIRED, SERVED
from extender.model.node import Node

# kube-scheduler uses the same selector. With it, a pod that finishes arrives as a deletion.
LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
TICK_SECONDS = 1.0

log = logging.getLogger(__name__)


def resource_of(kind: Kind) -> api.Resource:
    group, _, version = SERVED[kind].api_version.rpartition("/")
    return api.Resource(group, version, SERVED[kind].plural, kind.api_kind)


def watch_of(connection: Connection, kind: Kind, sink: Sink) -> Watch:
    return Watch(
        connection,
        resource_of(kind),
        sink,
        field_selector=LIVE_PODS if kind is Kind.POD else None,
        label_selector=SERVED[kind].label_selector,
        optional=kind not in REQUIRED,
        cached=kind in (Kind.POD, Kind.NODE),
    )


async def list_each(watches: Mapping[Kind, Watch]) -> None:
    """Lists each kind once. One warning names all the optional kinds that may not be listed."""
    await run_together(*(watches[kind].list_once() for kind in REQUIRED))
    # The optional kinds come last, so that a fatal error is not hidden among their faults.
    optional = [watch for kind, watch in watches.items() if kind not in REQUIRED]
    await run_together(*(watch.list_once(quietly=True) for watch in optional))
    if refused := [watch.resource.describe() for watch in optional if watch.forbidden]:
        log.warning("cannot list %s (HTTP 403); carrying on without them", ", ".join(refused))


async def _keep_watching(watch: Watch, *fatal: type[Exception]) -> None:
    await keep_running(f"watching {watch.resource.plural}", watch.run, fatal)


class Receiver(Protocol):
    @property
    def kinds(self) -> tuple[Kind, ...]:
        """These may grow at any time."""

    def apply(self, event: Event, /) -> None: ...
    def step(self) -> bool: ...


class Feed:
    def __init__(self, connection: Connection, cluster: Receiver, *, with_security: bool = True) -> None:
        self.with_security = with_security
        self._connection, self._cluster = connection, cluster
        self._changed, self._kinds_grew = asyncio.Event(), asyncio.Event()
        self._pacer = Pacer()
        self.watches: dict[Kind, Watch] = {}
        self._add_watches()
        self._required = [self.watches[kind] for kind in REQUIRED]

    async def load(self) -> None:
        """List everything once."""
        await list_each(self.watches)
        await self.load_new_kinds()

    async def load_new_kinds(self) -> None:
        await run_together(*(watch.list_once() for watch in self._add_watches()))

    async def run(self) -> None:
        """Runs until cancelled, or until a first list is refused."""
        watching = (_keep_watching(watch, ApiError) for watch in self.watches.values())
        updating = keep_running("updating the cluster", self._keep_settled)
        await run_together(updating, self._watch_new_kinds(), *watching)

    async def _watch_new_kinds(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                for watch in self._add_watches():
                    group.create_task(_keep_watching(watch))
                await self._kinds_grew.wait()
                self._kinds_grew.clear()

    def _add_watches(self) -> list[Watch]:
        kinds = [kind for kind in self._cluster.kinds if kind not in self.watches]
        new = {kind: watch_of(self._connection, kind, _Sink(kind, self)) for kind in kinds}
        self.watches = self.watches | new
        return list(new.values())

    def cut_off_for(self) -> float:
        # An optional kind is no reason to distrust the rest.
        return max(watch.cut_off_for() for watch in self._required)

    @property
    def is_current(self) -> bool:
        # Half-way through a later list, some objects are up to date and others are not.
        return not (self.cut_off_for() or any(watch.listing for watch in self._required))

    def apply(self, event: Event) -> None:
        try:
            self._cluster.apply(event)
        except InputError:
            raise
        except Exception:
            # The watch would send the same event again, so going on without it is the only way forward.
            log.exception("could not apply an event of kind %s", event.kind.value)
        self._changed.set()
        if isinstance(event, Seen) and isinstance(event.record, Node) and event.record.fault:
            raise IgnoredField(event.record.fault)

    def notice_new_kinds(self) -> None:
        if len(self._cluster.kinds) > len(self.watches):
            self._kinds_grew.set()

    async def settle(self) -> None:
        self.notice_new_kinds()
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
        try:
            self._feed.apply(listed(self._kind, raw, self._feed.with_security))
        except InputError:
            self._assume_the_worst(raw, is_listed=True)
            raise

    async def end_list(self, version: str) -> None:
        # The watch ends the list of a kind that is not served, or not allowed, at version 0.
        self._feed.apply(ListEnded(self._kind, read_version(version), available=version != "0"))
        await self._feed.settle()

    def changed(self, change: str, raw: Json, version: str) -> None:
        try:
            self._feed.apply(watched(self._kind, change, raw, self._feed.with_security))
        except InputError:
            self.bookmark(version)
            self._assume_the_worst(raw, is_listed=False)
            raise

    def _assume_the_worst(self, unreadable: Json, *, is_listed: bool) -> None:
        if self._kind is Kind.DISRUPTION_BUDGET:
            self._feed.apply(Seen(self._kind, strictest_budget(unreadable), is_listed))

    def bookmark(self, version: str) -> None:
        self._feed.apply(Bookmark(self._kind, read_version(version)))
