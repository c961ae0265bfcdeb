"""The undo log behind `Cluster.fork`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Journal:
    """Every step that changes the cluster records the step that takes it back.

    A recorded step must do nothing more than that. In particular, it must not start or stop a timer.
    """

    def __init__(self) -> None:
        self.forked = False
        self.undoing = False  # An index that records its own steps ignores the others' meanwhile.
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def record(self, undo: Callable[..., object], *arguments: object) -> None:
        if self.forked:
            self._undo.append((undo, arguments))

    @property
    def length(self) -> int:
        return len(self._undo)

    def arguments_of(self, undo: Callable[..., object], start: int) -> list[tuple[Any, ...]]:
        """For each time that this step was recorded, since the journal had the length `start`."""
        return [arguments for each, arguments in self._undo[start:] if each == undo]

    def put(self, table: dict[K, V], key: K, value: V | None) -> None:
        """Set an entry of a dict, or with None remove it."""
        self.record(self.put, table, key, table.pop(key, None))
        if value is not None:
            table[key] = value

    @contextmanager
    def fork(self) -> Iterator[None]:
        nested, start, self.forked = self.forked, len(self._undo), True
        try:
            yield
        finally:
            self.forked, self.undoing = False, True  # Undoing a step must not be recorded.
            while len(self._undo) > start:
                undo, arguments = self._undo.pop()
                undo(*arguments)
            self.forked, self.undoing = nested, False
