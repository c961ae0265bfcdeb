"""Lists every kind that Berth knows, for a snapshot."""

from extender.config.saving import trimmed
from extender.kube.connection import Connection
from extender.kube.feed import list_each, watch_of
from extender.model.decoding import Json
from extender.model.kinds import Kind


async def list_everything(connection: Connection, objects: dict[Kind, list[bytes]]) -> None:
    """Fills `objects` as they arrive. A kind that is not served, or not allowed, is left out."""
    await list_each({kind: watch_of(connection, kind, _Sink(kind, objects)) for kind in Kind})


class _Sink:
    def __init__(self, kind: Kind, objects: dict[Kind, list[bytes]]) -> None:
        self._kind = kind
        self._objects = objects

    def begin_list(self) -> None:
        self._objects[self._kind] = []

    def listed(self, raw: Json) -> None:
        self._objects[self._kind].append(trimmed(self._kind, raw))

    async def end_list(self, version: str) -> None:
        if version == "0":
            del self._objects[self._kind]

    def changed(self, change: str, raw: Json, version: str) -> None:
        """Nothing is watched."""

    def bookmark(self, version: str) -> None:
        """Nothing is watched."""
