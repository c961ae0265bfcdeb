"""Counts and groups in plain dictionaries, which hold no zero and no empty group."""

from typing import TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


def add_count(counts: dict[Key, int], key: Key, amount: int) -> None:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)


def file_under(index: dict[Key, dict[str, Entry]], heading: Key, key: str, entry: Entry | None) -> None:
    """Sets an entry of a group, or with None removes it."""
    if entry is not None:
        index.setdefault(heading, {})[key] = entry
    elif heading in index:
        index[heading].pop(key, None)
        if not index[heading]:
            del index[heading]
