"""Running several jobs in one event loop, so that none stops the others by failing or by taking long."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 10.0
SLICE_SECONDS = 0.0005
# Reading a call, answering it and sending the reply take a turn of the loop each.
_TURNS_FOR_A_CALL = 3

log = logging.getLogger(__name__)


async def run_together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run until all have returned. If one fails, cancel the rest and raise its error, not a group."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(job)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def keep_running(
    name: str, job: Callable[[], Awaitable[None]], fatal: tuple[type[Exception], ...] = ()
) -> None:
    """Starts the job again whenever it fails, so that a fault costs a piece of work and not the process."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        began = time.monotonic()
        try:
            return await job()
        except fatal:
            raise
        except Exception:
            log.exception("%s failed, and will start again", name)
        pause = FIRST_PAUSE_SECONDS if time.monotonic() - began > LONGEST_PAUSE_SECONDS else pause
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


@contextmanager
def logging_failure(action: str) -> Iterator[None]:
    """Logs an exception and goes on after the block. `action` completes the words "could not"."""
    try:
        yield
    except Exception:
        log.exception("could not %.400s", action)


class Pacer:
    """Call `await pacer.breathe()` between small steps: it yields once the job has used up its slice."""

    def __init__(self) -> None:
        self._slice_ends = time.perf_counter() + SLICE_SECONDS

    async def breathe(self) -> None:
        if time.perf_counter() >= self._slice_ends:
            for _ in range(_TURNS_FOR_A_CALL):
                await asyncio.sleep(0)
            self._slice_ends = time.perf_counter() + SLICE_SECONDS
