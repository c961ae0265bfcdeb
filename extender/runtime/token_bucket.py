"""A rate limiter."""

import asyncio
from collections.abc import Callable


class TokenBucket:
    """Allows `burst` at once, and `rate` a second in the long run."""

    def __init__(self, rate: float, burst: float, clock: Callable[[], float]) -> None:
        self._rate, self._burst, self._clock = rate, burst, clock
        self._left, self._counted_at = burst, clock()

    def left(self) -> float:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._rate)
        self._counted_at = now
        return self._left

    def spend(self, amount: float) -> None:
        self._left = self.left() - amount

    def take_one(self) -> bool:
        if self.left() < 1:
            return False
        self._left -= 1
        return True

    async def take(self) -> None:
        while not self.take_one():
            await asyncio.sleep(1 / self._rate)
