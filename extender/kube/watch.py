"""The one watch loop: list, follow changes from the list's version, and recover from any fault."""

import asyncio
import logging
import math
import random
from contextlib import aclosing
from time import monotonic
from typing import Literal, Protocol

from extender.kube.api import Resource
from extender.kube.collection import Change, Collection, EventReader, Garbled, Page
from extender.kube.connection import Connection
from extender.kube.errors import ApiError, CutShort, Timeout, one_line
from extender.kube.retries import may_retry, retry_while
from extender.kube.tasks import Pacer
from extender.model.decoding import Json, read_version
from extender.model.errors import IgnoredField, InputError
from extender.model.events import name_in

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
LONGEST_RETRY_AFTER_SECONDS = 60.0
# A stream that ends sooner than this, and without an event, does not show that the server works.
PROOF_SECONDS = 0.9
# Waking up costs more than handling one event, so a busy stream is read in batches.
GATHER_SECONDS, GATHER_BYTES = 0.004, 32 << 10
LIST_ATTEMPTS = 4
COMPLAINT_PERIOD_SECONDS = 60.0

log = logging.getLogger(__name__)


class Sink(Protocol):
    """Receives each object's JSON. `raw` points into a larger buffer: decode or copy it, but don't keep it.

    A list that fails half-way is abandoned: `begin_list` then comes again with no `end_list` before it.
    `listed` and `changed` may raise InputError to have an object counted as unreadable.
    """

    def begin_list(self) -> None: ...
    def listed(self, raw: Json, /) -> None: ...
    async def end_list(self, version: str, /) -> None: ...
    def changed(self, change: Change, raw: Json, version: str, /) -> None: ...
    def bookmark(self, version: str, /) -> None: ...


class Watch:
    """Keeps a sink current. With `optional`, a resource that is not served or not allowed counts as empty.

    With `cached`, `run` lists from the API server's watch cache, as kube-scheduler does. That is several
    times as fast, but the first list may be a little behind. A later list never goes back in time.
    """

    def __init__(
        self,
        connection: Connection,
        resource: Resource,
        sink: Sink,
        *,
        namespace: str | None = None,
        field_selector: str | None = None,
        label_selector: str | None = None,
        optional: bool = False,
        cached: bool = False,
        silence_seconds: float = 90.0,
        recheck_seconds: float = 60.0,
    ) -> None:
        self.resource = resource
        self.synced = False  # A whole list has reached the sink.
        self.forbidden = False  # The resource is optional, and the server has refused to list it.
        self.lists = 0
        self.errors = 0
        self.unreadable = 0
        self._connection = connection
        self._collection = Collection(
            resource.describe(namespace), resource.path(namespace), field_selector, label_selector
        )
        self._sink = sink
        self._optional = optional
        self._cached = cached
        self._avoid_cache = False  # The next list must be a consistent one, in pages.
        self._seen_up_to = 0  # A cached list that is older than this version would undo events.
        self._silence_seconds = silence_seconds
        self._recheck_seconds = recheck_seconds
        self._pacer = Pacer()
        self._version: str | None = None  # The watch resumes here. None means that a list is needed.
        self._absent = False
        self._between_pages = False
        self._interrupted = False
        self._setbacks = 0  # This counts the failures since a stream last worked.
        self._in_contact = False
        self._heard_at = self._current_at = monotonic()
        self._stream_deadline: asyncio.Timeout | None = None
        self._outage_logged = False
        self._forbidden_logged = False
        self._complained_at = -math.inf

    def cut_off_for(self) -> float:
        """Seconds since the sink was last known to be current, or 0.0 while a stream or list is under way."""
        return 0.0 if self._in_contact else monotonic() - self._current_at

    @property
    def listing(self) -> bool:
        """Whether the sink is waiting for a list to end."""
        return self._version is None and not self._absent

    def silent_for(self) -> float:
        """Seconds since the server last sent anything. A healthy stream stays below `silence_seconds`."""
        return monotonic() - self._heard_at

    def reconnect(self) -> None:
        """Drops the current stream, if there is one, and resumes from the last event."""
        if self._stream_deadline is not None and not self._stream_deadline.expired():
            self._stream_deadline.reschedule(0)

    async def list_once(self, *, cached: bool = False, quietly: bool = False) -> None:
        """Sends one whole list to the sink, or raises ApiError."""
        self._forbidden_logged |= quietly  # The caller then reports `forbidden` itself.
        for _ in range(LIST_ATTEMPTS - 1):
            try:
                return await self._list(cached)
            except ApiError as error:
                # With 410, the continue token has expired, or the cache is behind.
                if error.status != 410 and not (isinstance(error, CutShort) and may_retry()):
                    raise
        return await self._list(cached)

    async def run(self) -> None:
        """Runs until cancelled. Raises ApiError only if the server refuses the first list."""
        # This loop backs off by itself, but one 429 must not waste the pages before it.
        with retry_while(lambda: self._between_pages):
            await self._run()

    async def _run(self) -> None:
        while True:
            try:
                if self._version is None:
                    await self.list_once(cached=self._cached)
                if self._version is None:
                    await self._wait_to_recheck()
                else:
                    await self._follow(self._version)
            except ApiError as error:
                if not self.synced and error.status in (400, 401, 403):
                    raise
                if self._excuse(error):
                    await self._wait_to_recheck()
                else:
                    await self._recover(error)

    async def _list(self, cached: bool) -> None:
        try:
            await self._list_pages(cached and not self._avoid_cache)
        except ApiError as error:
            self._in_contact = False
            if not self._excuse(error):
                raise
            if not self._absent:
                self._absent = True
                self._sink.begin_list()
                await self._end_list("0")

    def _excuse(self, error: ApiError) -> bool:
        """Whether this only says that an optional resource is not on offer, which is no fault."""
        if not (self._optional and error.status in (403, 404)):
            return False
        self.forbidden = error.status == 403
        if self.forbidden and not self._forbidden_logged:
            self._forbidden_logged = True
            log.warning("%s; carrying on without it", error)
        self._forget_version()
        self._in_contact = True
        self._heard_at = monotonic()
        self._note_working(self._heard_at)
        return True

    def _forget_version(self) -> None:
        self._seen_up_to = read_version(self._version) or self._seen_up_to
        self._version = None

    async def _wait_to_recheck(self) -> None:
        await asyncio.sleep(self._recheck_seconds)
        self._current_at = monotonic()  # If the recheck fails, the outage starts here.

    async def _list_pages(self, cached: bool) -> None:
        page = await self._read_page("", cached)
        self._between_pages = True
        try:
            while page.continue_token:
                page = await self._read_page(page.continue_token, False)
        finally:
            self._between_pages = False
        await self._end_list(page.version)
        self._version = page.version
        self._interrupted = self._avoid_cache = False

    async def _read_page(self, continue_token: str, cached: bool) -> Page:
        page = self._collection.page(self._connection, continue_token, cached=cached)
        try:
            async with aclosing(page.batches()) as batches:
                await anext(batches)
                if not continue_token:
                    self._begin_list(page, cached)
                await self._deliver([])
                async for items in batches:
                    await self._deliver(items)
        except ApiError as error:
            self._avoid_cache |= isinstance(error, Timeout) or error.status == 504
            raise
        return page

    def _begin_list(self, page: Page, cached: bool) -> None:
        # The API server cuts off any reply after a minute. If this list fails, the next comes in pages.
        self._avoid_cache = True
        if cached and (read_version(page.version) or 0) < self._seen_up_to:
            raise ApiError(f"the API server's cache of {self._collection.name} is behind", 410)
        self._absent = False
        self._sink.begin_list()

    async def _deliver(self, items: list[memoryview]) -> None:
        self._in_contact = True
        self._heard_at = monotonic()
        for raw in items:
            await self._pacer.breathe()
            try:
                self._sink.listed(raw)
            except InputError as error:
                self._count_unreadable(raw, error)

    async def _end_list(self, version: str) -> None:
        await self._sink.end_list(version)
        self.lists += 1
        self.synced = True
        self._current_at = monotonic()

    async def _follow(self, version: str) -> None:
        try:
            async with asyncio.timeout(None) as self._stream_deadline:
                if self._interrupted:
                    await self._check_history(version)
                await self._read_stream(version)
        except TimeoutError:  # Only reconnect() causes this. Other deadlines raise ApiError.
            self._interrupted = True
        finally:
            self._stream_deadline = None
            self._in_contact = False

    async def _check_history(self, version: str) -> None:
        """After etcd is restored from a backup, a watch from our version is accepted and then stays empty."""
        latest = await self._collection.latest_version(self._connection)
        if latest.isdecimal() and version.isdecimal() and int(latest) < int(version):
            self._avoid_cache = True  # Its cache may still hold what etcd has lost.
            raise ApiError(f"the API server's {self._collection.name} went back in time", 410)
        self._interrupted = False

    async def _read_stream(self, version: str) -> None:
        # The server ends each stream before the read deadline, so silence always means a fault.
        seconds = max(1, int(self._silence_seconds * random.uniform(0.6, 0.8)))
        request = self._collection.watch_request(version, seconds)
        reader = EventReader(request.action)
        opened_at = math.inf
        silent = False
        try:
            async with aclosing(self._connection.stream(request, self._silence_seconds)) as chunks:
                async for chunk in chunks:
                    self._in_contact = True
                    busy = monotonic() - self._heard_at < 2 * GATHER_SECONDS
                    self._heard_at = monotonic()
                    opened_at = min(opened_at, self._heard_at)
                    for event in reader.feed(chunk):
                        self._dispatch(*event)
                        await self._pacer.breathe()
                    if busy and len(chunk) < GATHER_BYTES:
                        await asyncio.sleep(GATHER_SECONDS)
            reader.finish()
        except Timeout:
            silent = True
            raise
        finally:
            lasted = not silent and monotonic() - opened_at >= PROOF_SECONDS
            if lasted:
                self._note_working(monotonic())
        if not lasted and self._version == version:
            raise ApiError(f"cannot {request.action}: the server ended the stream at once")

    def _dispatch(self, change: Change | Literal["BOOKMARK"], raw: Json, version: str) -> None:
        if change == "BOOKMARK":
            self._sink.bookmark(version)
        else:
            try:
                self._sink.changed(change, raw, version)
            except InputError as error:
                self._count_unreadable(raw, error)
        self._version = version
        self._note_working(self._heard_at)

    def _note_working(self, when: float) -> None:
        self._current_at = when
        self._setbacks = 0
        if self._outage_logged:
            self._outage_logged = False
            log.info("watching %s again", self._collection.name)

    async def _recover(self, error: ApiError) -> None:
        self._interrupted = True
        self._setbacks += 1
        expired = error.status == 410 or error.reason == "ResourceVersionTooLarge"
        if expired or isinstance(error, Garbled):
            self._forget_version()
        if expired:
            log.debug("listing again: %s", error)
        else:
            self.errors += 1
            if not self._outage_logged:
                self._outage_logged = True
                log.warning("%s; retrying", error)
        await asyncio.sleep(_pause(self._setbacks, error))

    def _count_unreadable(self, raw: Json, error: InputError) -> None:
        self.unreadable += 1
        if monotonic() - self._complained_at >= COMPLAINT_PERIOD_SECONDS:
            self._complained_at = monotonic()
            what = f"{self.resource.kind} {one_line(name_in(raw)) or 'with no name'}"
            outcome = "using the rest of" if isinstance(error, IgnoredField) else "skipped the unreadable"
            log.warning("%s %s (%d so far): %s", outcome, what, self.unreadable, one_line(str(error)))


def _pause(setbacks: int, error: ApiError) -> float:
    ceiling = min(FIRST_PAUSE_SECONDS * 2.0 ** min(setbacks - 1, 16), LONGEST_PAUSE_SECONDS)
    return min(error.retry_after, LONGEST_RETRY_AFTER_SECONDS) + ceiling * random.uniform(0.5, 1.0)
