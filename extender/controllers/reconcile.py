"""What every controller has in common: a work queue, workers, and retries with back-off."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from prometheus_client import Counter

from extender.kube.errors import ApiError
from extender.kube.retries import retry_while
from extender.kube.tasks import run_together
from extender.model.errors import BerthError

WORKERS = 4
FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 60.0
SYNC_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class WorkQueue:
    """Keys to reconcile. A key is queued at most once, and is never given to two workers at a time."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] | None = None
        self._due: set[str] = set()
        self._active: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def add(self, key: str, after: float = 0.0) -> None:
        """Queues the key. A standby ignores it, because a new leader starts by queueing every key."""
        if self._ready is None or key in self._due:
            return
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if after > 0 and timer.when() <= loop.time() + after:
                return
            self._timers.pop(key).cancel()
        if after > 0:
            self._timers[key] = loop.call_later(after, self.add, key)
            return
        self._due.add(key)
        if key not in self._active:
            self._ready.put_nowait(key)

    async def run(self, keys: Iterable[str], handle: Callable[[str], Awaitable[float | None]]) -> None:
        """Handles `keys` and every later key until cancelled. `handle` may return a delay to requeue."""
        ready = self._ready = asyncio.Queue[str]()

        async def work() -> None:
            while True:
                key = await ready.get()
                self._due.remove(key)
                self._active.add(key)
                delay = await handle(key)
                self._active.remove(key)
                if key in self._due:
                    ready.put_nowait(key)
                elif delay is not None:
                    self.add(key, delay)
                # A reconcile that has nothing to write never yields, and the Lease must still be renewed.
                await asyncio.sleep(0)

        try:
            for key in keys:
                self.add(key)
            await run_together(*(work() for _ in range(WORKERS)))
        finally:
            for timer in self._timers.values():
                timer.cancel()
            self._ready, self._due, self._active, self._timers = None, set(), set(), {}


class Controller(Protocol):
    name: str
    queue: WorkQueue

    @property
    def synced(self) -> bool: ...

    async def watch(self) -> None:
        """Keeps the caches current, even on standby, if it needs any beside the manager's cluster."""
        return

    def start_term(self) -> Iterable[str]:
        """Runs on becoming leader. Forgets what another leader may have changed, and returns every key."""

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds until the key is due again, or None. An exception causes a retry."""


async def drive(controller: Controller, may_write: Callable[[], bool], reconciles: Counter) -> None:
    """Runs one controller for one term as leader."""
    failures: dict[str, int] = {}

    async def attempt(key: str) -> float | None:
        if not may_write():
            return FIRST_RETRY_SECONDS
        try:
            with retry_while(may_write):
                delay = await controller.reconcile(key)
        except Exception as error:
            conflict = isinstance(error, ApiError) and error.status == 409
            reconciles.labels(controller.name, "conflict" if conflict else "error").inc()
            report = log.debug if conflict else log.warning
            report("%s %s: %s", controller.name, key, error, exc_info=not isinstance(error, BerthError))
            failures[key] = failures.get(key, 0) + 1
            return _back_off(failures[key], error)
        reconciles.labels(controller.name, "ok").inc()
        failures.pop(key, None)
        return delay

    while not controller.synced:
        await asyncio.sleep(SYNC_POLL_SECONDS)
    await controller.queue.run(controller.start_term(), attempt)


def _back_off(failures: int, error: Exception) -> float:
    pause = FIRST_RETRY_SECONDS * 2.0 ** min(failures - 1, 16)
    asked = error.retry_after if isinstance(error, ApiError) else 0.0
    return min(max(pause, asked), LONGEST_RETRY_SECONDS) * random.uniform(1.0, 1.25)
