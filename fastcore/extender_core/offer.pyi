from collections.abc import Hashable
from enum import IntEnum
from typing import Any, Final, Self, final

from typing_extensions import Buffer

from extender_core.column import Column
from extender_core.ledger import Ledger

MAX_NODES: int

class Verdict(IntEnum):
    PASSED = 0
    CROWDED = 1
    CONTESTED = 2
    UNSEEN = 3
    LEFT_OUT = 4
    REFUSED = 5

@final
class Reason:
    def __new__(
        cls,
        rule: str,
        text: str,
        resolvable: bool = False,
        code: str = "",
        subject: Hashable = None,
        holders: tuple[str, ...] = (),
    ) -> Self: ...
    rule: Final[str]
    text: Final[str]
    resolvable: Final[bool]
    code: Final[str]
    subject: Final[Any]
    holders: Final[tuple[str, ...]]

@final
class Offer:
    @staticmethod
    def from_json(ledger: Ledger, text: Buffer) -> Offer | None: ...
    @staticmethod
    def of(ledger: Ledger, names: list[str]) -> Offer: ...
    @staticmethod
    def of_all(ledger: Ledger) -> Offer: ...
    def survivors(self) -> Offer: ...
    def __len__(self) -> int: ...
    def counts(self) -> list[int]: ...
    def refusals(self) -> list[Reason]: ...
    def refusal_counts(self) -> dict[Reason, int]: ...
    def names(self, best: Verdict, worst: Verdict, most: int = ...) -> list[str]: ...
    def outcomes(self) -> list[tuple[str, Verdict, Reason | None, float]]: ...
    def best_verdicts(self, column: Column) -> dict[int, int]: ...
    def pass_all(self) -> None: ...
    def reset(self) -> None: ...
