"""When a failed request is sent again."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

from extender.kube.errors import ApiError, Disconnected
from extender.kube.transport import Request

RETRY_SECONDS = 10.0
# A server that sends Retry-After is alive, so it is given longer.
RETRY_AFTER_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 1.0

T = TypeVar("T")
_conditions: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("conditions", default=())

log = logging.getLogger(__name__)


@contextmanager
def retry_while(condition: Callable[[], bool]) -> Iterator[None]:
    """Requests made in this block, or by tasks that it starts, are repeated only while `condition` holds."""
    token = _conditions.set((*_conditions.get(), condition))
    try:
        yield
    finally:
        _conditions.reset(token)


async def with_retries(
    request: Request, attempt: Callable[[], Awaitable[T]], has_answered: Callable[[], bool]
) -> T:
    """Raises the last attempt's error. A server that has never answered is likely mistyped, and gets one."""
    began, ceiling, uncertain = monotonic(), FIRST_PAUSE_SECONDS, False
    while True:
        try:
            return await attempt()
        except ApiError as error:
            uncertain = error.may_have_applied = uncertain or error.may_have_applied
            pause = error.retry_after + ceiling * random.uniform(0.5, 1.0)
            if (
                not _is_transient(request, error)
                or (uncertain and not request.idempotent)
                or not has_answered()
                or monotonic() + pause - began > (RETRY_AFTER_SECONDS if error.retry_after else RETRY_SECONDS)
                or not may_retry()
            ):
                raise
            log.debug("%s; retrying in %.1f s", error, pause)
            await asyncio.sleep(pause)
            if not may_retry():
                raise
        ceiling = min(2 * ceiling, LONGEST_PAUSE_SECONDS)


def may_retry() -> bool:
    return all(condition() for condition in _conditions.get())


def _is_transient(request: Request, error: ApiError) -> bool:
    if error.status == 500:
        # A read gets this while etcd elects a leader. A write gets it for causes that last.
        return request.method == "GET" or error.retry_after > 0
    return isinstance(error, Disconnected) or (error.status in (429, 502, 503, 504) and not error.is_budget)
