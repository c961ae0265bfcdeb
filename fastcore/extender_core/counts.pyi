from collections.abc import Iterable
from typing import TypeVar

_Heading = TypeVar("_Heading")
_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")

def add_count(counts: dict[_Key, int], key: _Key, amount: int) -> None: ...
def file_under(
    index: dict[_Heading, dict[_Key, _Entry]], heading: _Heading, key: _Key, entry: _Entry | None
) -> None: ...
def filed_under(index: dict[_Heading, dict[_Key, _Entry]], headings: Iterable[_Heading]) -> list[_Entry]: ...
