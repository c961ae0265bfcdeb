"""What `berth control` writes on a pod that it stops others for, so that every process keeps the room."""

from typing import NamedTuple

from extender.model.moving import read_expiry


class KeptRoom(NamedTuple):
    """The value of the annotation `berth.internal/kept-room`."""

    node: str
    until: int  # in Unix seconds

    def text_for(self, uid: str) -> str:
        """With the pod's own UID, a copy of the annotation means nothing."""
        return f"{self.node} {self.until} {uid}"


def read_kept_room(text: str, uid: str | None) -> KeptRoom | None:
    """Whoever may edit a pod can write the annotation, so one that is malformed is not Berth's."""
    node, until, owner = (*text.split(" ", 2), "", "")[:3]
    is_valid = owner == uid and node.isascii() and 0 < len(node) <= 253
    return KeptRoom(node, read_expiry(until)) if is_valid else None
