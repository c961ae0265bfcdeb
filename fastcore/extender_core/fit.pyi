from collections.abc import Callable, Iterable
from typing import Final, Self, final

from typing_extensions import disjoint_base

from extender_core.column import Column
from extender_core.offer import Offer, Reason
from extender_core.ports import HostPort, HostPorts

@disjoint_base
class Check:
    reason: Final[Reason]

@final
class NodeLimit(Check):
    def __new__(
        cls,
        reason: Reason,
        resource: str,
        amount: int,
        ceiling: Column,
        used: Column | None = None,
        reserved: Column | None = None,
        *,
        ratio: tuple[int, int] = (1, 1),
        where: Column | None = None,
        blame: dict[int, Reason] | None = None,
        too_small: Reason | None = None,
        contested: Reason | None = None,
        assumed: Column | None = None,
    ) -> Self: ...
    resource: Final[str]

@final
class FreePorts(Check):
    def __new__(
        cls,
        reason: Reason,
        wanted: tuple[HostPort, ...],
        taken: HostPorts,
        blame: dict[str, Reason] | None = None,
    ) -> Self: ...

@final
class OneOf(Check):
    def __new__(cls, reason: Reason, column: Column, values: list[int], inside: bool = True) -> Self: ...
    @staticmethod
    def apart_from(reason: Reason, column: Column, rows: dict[int, int]) -> OneOf: ...

@final
class Predicate(Check):
    def __new__(
        cls, reason: Reason, test: Callable[[str], object], answers: Column | None = None
    ) -> Self: ...

@final
class SharedLimit(Check):
    def __new__(cls, reason: Reason, resource: str = "", amount: int = 1, room: int = 0) -> Self: ...
    resource: Final[str]
    amount: Final[int]
    room: Final[int]

def fit(offer: Offer, checks: Iterable[Check], priority: int = 0, uid: str = "") -> None: ...
def measure(
    offer: Offer, checks: Iterable[Check], priority: int = 0, uid: str = ""
) -> list[tuple[str, list[tuple[Check, Reason, int, int]]]]: ...
def count_copies_by_domain(
    offer: Offer, limits: list[NodeLimit], domains: Column, most: int
) -> dict[int, int]: ...
def count_copies(offer: Offer, limits: list[NodeLimit], most: int) -> int: ...
def score_nearness(offer: Offer, limits: list[NodeLimit]) -> None: ...
def group_failures(
    offer: Offer, checks: Iterable[Check], apart: Column, priority: int = 0, uid: str = ""
) -> list[tuple[list[int], int, str]]: ...
