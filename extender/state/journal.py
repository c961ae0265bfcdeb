"""The undo log behind `Cluster.fork`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Journal:
    """Every step that changes the cluster records the step that takes it back.

    A recorded step must do nothing more than that. In particular, it must not start or stop a timer.
    """

    def __init__(self) -> None:
        self.forked = False
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def record(self, undo: Callable[..., object], *arguments: object) -> None:
        if self.forked:
            self._undo.append((undo, arguments))

    @contextmanager
    def fork(self) -> Iterator[None]:
        nested, start, self.forked = self.forked, len(self._undo), True
        try:
            yield
        finally:
            self.forked = False  # Undoing a step must not be recorded.
            while len(self._undo) > start:
                undo, arguments = self._undo.pop()
                undo(*arguments)
            self.forked = nested
