"""Lets a long job pause often, so that the same event loop can go on answering the scheduler."""

import asyncio
from time import perf_counter

SLICE_SECONDS = 0.0005
# Reading a call, answering it and sending the reply take a turn of the loop each.
_TURNS_FOR_A_CALL = 3


class Pacer:
    """Call `await pacer.breathe()` between small steps: it yields once the job has used up its slice."""

    def __init__(self) -> None:
        self._slice_ends = perf_counter() + SLICE_SECONDS

    async def breathe(self) -> None:
        if perf_counter() >= self._slice_ends:
            for _ in range(_TURNS_FOR_A_CALL):
                await asyncio.sleep(0)
            self._slice_ends = perf_counter() + SLICE_SECONDS
