"""Lets records share what they have in common, for as long as any of them has it."""

from collections.abc import Callable
from hashlib import sha256
from sys import getrefcount
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from extender.model.decoding import Json, encode

T = TypeVar("T")

MAX_ENTRIES = 1 << 15
MAX_NEW_BYTES = 24 << 20  # This bounds what callers can add while nothing is deleted.
SPARE_ENTRIES, SPARE_SHARE = 32, 1 / 64  # A table is tidied once it has gained this much.
_IN_A_LIST = [object()]
_HELD_ONCE = getrefcount(_IN_A_LIST[0])


def digest(text: Json) -> bytes:
    """Stands for the text, which would often take more memory than the value that it is the key to."""
    return sha256(text).digest()


class Shared(Generic[T]):
    """Values that are worked out once. `part` is what their users keep, if that is not the whole value.

    A weak table would not do, because dictionaries and tuples take no weak references.
    """

    def __init__(self, part: Callable[[T], object] = lambda value: value) -> None:
        self._known: dict[bytes, T] = {}
        self._part = part
        self._new_bytes = self._new_entries = 0
        self.find = self._known.get

    def __len__(self) -> int:
        return len(self._known)

    def get(self, inputs: object, build: Callable[[], T]) -> T:
        text = encode(inputs)
        value = self._known.get(key := digest(text))
        if value is None:
            self.put(key, value := build(), len(text))
        return value

    def one_like(self, value: T) -> T:
        """Returns an equal value that is in use already, or else this one."""
        return value and self.get(value, lambda: value)

    def put(self, key: bytes, value: T, size: int) -> None:
        """`size` is the length of the text that the value was made from."""
        if self._new_bytes > MAX_NEW_BYTES or len(self._known) >= MAX_ENTRIES:
            self._known.clear()
            self._new_bytes = self._new_entries = 0
        self._known[key] = value
        self._new_bytes += size
        self._new_entries += 1
        if self._new_entries > SPARE_ENTRIES + SPARE_SHARE * len(self._known):
            _grown.add(self)

    def forget_unused(self) -> None:
        known, part = self._known, self._part
        for key in [key for key in known if getrefcount(part(known[key])) <= _HELD_ONCE]:
            del known[key]
        self._new_bytes = self._new_entries = 0


_grown: WeakSet[Shared[Any]] = WeakSet()


def forget_unused() -> None:
    """Tidies one table that has grown. Call it when an object has gone, and never in the middle of a plan.

    A plan's keys have the identities of shared values, which other values could get once those are freed.
    """
    if _grown:
        _grown.pop().forget_unused()
