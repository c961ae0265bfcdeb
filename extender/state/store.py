"""The objects of one kind, and which news about them to believe."""

from collections.abc import Callable
from typing import Generic

from extender.model.events import Deleted
from extender.model.kinds import R

# kube-scheduler may still ask about a pod that has gone. Of other kinds, only a late look-up brings old news.
REMEMBERED_PODS, REMEMBERED_OTHERS = 20_000, 2000
# A key that is a UID never comes back, so its deletion needs no record of its own.
_GONE_FOR_GOOD = ("gone", None)


class Store(Generic[R]):
    def __init__(self, remembered: int = REMEMBERED_OTHERS) -> None:
        self.remembered = remembered
        self.items: dict[str, R] = {}
        self.listed = False  # a whole list has arrived
        self.available = False  # If not, `items` is empty because the kind can't be seen.
        self.revision = 0  # This grows whenever an object of an optional kind changes.
        self.observers: list[Callable[[R | None, R | None], None]] = []  # Each gets the old and the new one.
        self.drift = 0  # objects that a later list found new, changed or gone
        self._unlisted: dict[str, R] = {}
        # Deletions are kept in two batches, so that the older batch can be forgotten in one step.
        self._deleted: dict[str, tuple[str, int | None]] = {}
        self._deleted_earlier: dict[str, tuple[str, int | None]] = {}

    def put(self, key: str, new: R | None) -> R | None:
        """Add, replace or remove an object of an optional kind. Returns the one that was there."""
        old = self.items.pop(key, None)
        if new is not None:
            self.items[key] = new
        self.revision += 1
        for observer in self.observers:
            observer(old, new)
        return old

    def believes(self, key: str, record: R) -> bool:
        """Whether a watch event is as new as what is known. It is, if the versions can't be compared."""
        held = self.items.get(key)
        if held is not None:
            return not _older(record.version, held.version)
        deletion = self._deleted.get(key) or self._deleted_earlier.get(key)
        if deletion is None:
            return True
        if deletion is _GONE_FOR_GOOD:
            return record.uid != key
        uid, version = deletion
        return not (uid and uid == record.uid) and not _older(record.version, version and version + 1)

    def believes_deletion(self, event: Deleted) -> bool:
        held = self.items.get(event.key)
        if held is None:
            return True
        if event.version is None or held.version is None:
            return not (event.uid and held.uid) or event.uid == held.uid
        return event.version >= held.version

    def was_deleted(self, key: str) -> bool:
        return key not in self.items and (key in self._deleted or key in self._deleted_earlier)

    def remember_deletion(self, key: str, uid: str, version: int | None) -> None:
        if len(self._deleted) >= self.remembered:
            self._deleted, self._deleted_earlier = {}, self._deleted
        self._deleted[key] = _GONE_FOR_GOOD if uid and uid == key else (uid, version)

    def begin_list(self) -> None:
        self._unlisted = dict(self.items)  # `copy` would copy the gaps that deletions have left, too.

    def is_news(self, key: str, record: R) -> bool:
        """Note that a list has this object, and say whether it differs from the one held."""
        held = self._unlisted.pop(key, None)
        if held is not None and held.version is not None and held.version == record.version:
            return held.uid != record.uid
        self.drift += self.listed
        return True

    def is_listed(self, key: str) -> bool:
        """False while a list is under way that has not had this object yet."""
        return key not in self._unlisted

    def end_list(self) -> dict[str, R]:
        """The objects that the list didn't have."""
        missing, self._unlisted = self._unlisted, {}
        self.drift += len(missing)
        self.listed = True
        return missing


def _older(version: int | None, than: int | None) -> bool:
    return version is not None and than is not None and version < than
