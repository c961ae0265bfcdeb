import asyncio
import time

TIMEOUT = 60


def _pauses(timeout, what):
    deadline = time.monotonic() + timeout
    pause = 0.005
    while time.monotonic() < deadline:
        paused_at = time.monotonic()
        yield pause
        # A costly condition, such as a list of many pods, must leave the cpu to what it waits for.
        checking = time.monotonic() - paused_at - pause
        pause = max(min(pause * 1.5, 0.1), min(4 * checking, 0.5))
    raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")


def wait_until(condition, timeout=TIMEOUT, what="a condition"):
    """Returns the condition's first true value. `what` may be a function, to report the last state."""
    pauses = _pauses(timeout, what)
    while not (value := condition()):
        time.sleep(next(pauses))
    return value


async def eventually(condition, timeout=TIMEOUT, what="a condition"):
    """`wait_until` for async tests: the event loop keeps running."""
    pauses = _pauses(timeout, what)
    while not (value := condition()):
        await asyncio.sleep(next(pauses))
    return value
