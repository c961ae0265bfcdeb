from typing import TypeVar

from extender_core.column import Column
from extender_core.footprint import Footprint
from extender_core.offer import Offer

_Size = TypeVar("_Size", bound=tuple[float, float, float, float])

MAX_SIZES: int

def subtract_fragmentation(
    offer: Offer,
    footprint: Footprint,
    scarce: str,
    sizes: list[_Size],
    weight: float,
    supply: tuple[Column, Column, int] | None = None,
) -> None: ...
def reward_best(offer: Offer, points: float, tolerance: float) -> None: ...
