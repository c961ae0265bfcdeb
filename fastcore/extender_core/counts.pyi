from collections.abc import Mapping
from typing import TypeVar

_Heading = TypeVar("_Heading")
_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")

def add_count(counts: dict[_Key, int], key: _Key, amount: int) -> None: ...
def file_under(
    index: dict[_Heading, dict[_Key, _Entry]], heading: _Heading, key: _Key, entry: _Entry | None
) -> None: ...
def list_under(index: dict[_Heading, list[_Entry]], heading: _Heading, entry: _Entry, sign: int) -> None: ...
def count_under(
    index: dict[_Heading, dict[_Key, int]], heading: _Heading, key: _Key, amount: int
) -> None: ...
def filed_under(
    index: dict[str | None, dict[str | None, dict[str, dict[_Key, _Entry]]]],
    heading: str,
    labels: Mapping[str, str],
) -> list[_Entry]: ...
