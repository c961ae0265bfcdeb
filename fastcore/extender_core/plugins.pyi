from typing import Self, TypeAlias, final

from extender_core.column import Column
from extender_core.offer import Offer

_Resource: TypeAlias = tuple[str, int, int] | tuple[str, int, int, str]
_Counts: TypeAlias = dict[int, int]

def add_allocation(
    offer: Offer,
    resources: list[_Resource],
    weight: float,
    *,
    most: bool = False,
    shape: tuple[tuple[int, int], ...] = (),
) -> None: ...
def add_balance(
    offer: Offer, resources: list[_Resource], weight: float, *, by_change: bool = False
) -> None: ...
def add_images(
    offer: Offer, images: list[tuple[bytes, int]], least: float, most: float, weight: float
) -> None: ...
def add_share_of_highest(
    offer: Offer, column: Column | None, weight: float, *, reverse: bool = False
) -> None: ...

@final
class Topology:
    def __new__(
        cls,
        domains: Column,
        pods: tuple[_Counts, ...],
        max_skew: float,
        *,
        per_node: bool = False,
        counted: Column | None = None,
        blank: int = 0,
    ) -> Self: ...

def add_spread(offer: Offer, topologies: list[Topology], weight: float, *, every_label: bool) -> None: ...
def add_affinity(
    offer: Offer, topologies: list[tuple[Column, list[tuple[_Counts, int]]]], weight: float
) -> None: ...
