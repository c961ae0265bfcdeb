"""A watched copy of one resource's objects, as plain dicts."""

import logging
from collections.abc import Callable

from extender.kube.api import Object, Resource
from extender.kube.collection import Change
from extender.kube.connection import Connection
from extender.kube.tasks import logging_failure
from extender.kube.watch import Watch
from extender.model.decoding import Json, decoder
from extender.model.errors import InputError

# A controller should start soon after its custom resource is installed.
RECHECK_SECONDS = 5.0
_ABSENT_VERSION = "0"
_decode = decoder(Object)

log = logging.getLogger(__name__)


def key_of(item: Object) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else metadata["name"]


class Cache:
    """Run `cache.watch` to fill it. The objects are shared, so don't change them.

    `on_change` gets each added or changed object, and each deleted one as it was last seen.
    `trim` cuts an object down to what is worth keeping, which must include its metadata's name,
    namespace and resourceVersion. With `optional`, a resource that isn't installed counts as empty.
    """

    def __init__(
        self,
        connection: Connection,
        resource: Resource,
        on_change: Callable[[Object], None],
        *,
        label_selector: str | None = None,
        optional: bool = False,
        trim: Callable[[Object], Object] = lambda item: item,
    ) -> None:
        self.watch = Watch(
            connection,
            resource,
            self,
            label_selector=label_selector,
            optional=optional,
            recheck_seconds=RECHECK_SECONDS,
        )
        self._on_change = on_change
        self._trim = trim
        self._seen: dict[str, Object] = {}
        self._listing: dict[str, Object] = {}
        self._written: dict[str, Object] = {}
        self._version = ""

    @property
    def synced(self) -> bool:
        return self.watch.synced

    def get(self, key: str) -> Object | None:
        return self._written.get(key) or self._seen.get(key)

    def items(self) -> dict[str, Object]:
        return self._seen | self._written

    def wrote(self, reply: Object) -> None:
        """Shows the reply to our own write until the watch catches up, so that the write isn't repeated."""
        if _is_later(reply, self._version):
            self._written[key_of(reply)] = self._reduce(reply)

    def begin_list(self) -> None:
        self._listing = {}

    def listed(self, raw: Json, /) -> None:
        item = self._reduce(_decode(raw))
        self._listing[key_of(item)] = item

    async def end_list(self, version: str, /) -> None:
        if version == _ABSENT_VERSION:
            log.warning("waiting for %s: it is not installed, or not allowed", self.watch.resource.describe())
        before = self.items()
        self._seen, self._listing, self._written = self._listing, {}, {}
        self._version = version
        for key, item in (before | self._seen).items():
            if before.get(key) != self._seen.get(key):
                self._announce(item)

    def changed(self, change: Change, raw: Json, version: str, /) -> None:
        item = self._reduce(_decode(raw))
        key = key_of(item)
        self._version = version
        if key in self._written and not _is_later(self._written[key], version):
            del self._written[key]
        if change == "DELETED":
            self._seen.pop(key, None)
        else:
            self._seen[key] = item
        self._announce(item)

    def bookmark(self, version: str, /) -> None:
        self._version = version

    def _announce(self, item: Object) -> None:
        with logging_failure(f"act on {self.watch.resource.kind} {key_of(item)}"):
            self._on_change(item)

    def _reduce(self, item: Object) -> Object:
        if "metadata" not in item:
            raise InputError("it has no metadata")
        item["metadata"].pop("managedFields", None)
        try:
            return self._trim(item)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # Any other error would bring the watch back to this same object for ever.
            raise InputError(f"it has an unexpected shape: {error!r}") from error


def _is_later(item: Object, version: str) -> bool:
    own = item["metadata"]["resourceVersion"]
    return bool(own.isdecimal() and version.isdecimal() and int(own) > int(version))
