"""Counts in plain dictionaries, which hold no zeros."""

from typing import TypeVar

Key = TypeVar("Key")


def add_count(counts: dict[Key, int], key: Key, amount: int) -> None:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)
