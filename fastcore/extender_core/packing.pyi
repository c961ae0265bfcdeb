from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Item = TypeVar("_Item")

def rule_out(
    scores: NDArray[np.float64],
    room: NDArray[np.float64],
    size: NDArray[np.float64],
    barred: NDArray[np.bool_] | None,
    avoided: dict[int, int],
    penalty: float,
) -> None: ...
def highest_first(
    items: list[_Item], random: Callable[[], float], lowered: dict[_Item, int]
) -> Iterator[_Item]: ...
