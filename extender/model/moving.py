"""What a run that moves pods writes on a pod or a node, so that the sidecar and a later run can read it."""

from extender.model.decoding import Shape, decoder
from extender.model.errors import InputError
from extender.model.shapes import OwnerReference

HASH_LABEL = "pod-template-hash"
_LONGEST_TEXT = 2048


class PodMove(Shape):
    """The value of the annotation `berth.internal/move`, which is on the old pod."""

    uid: str  # This is the pod's own, so that a copy of the annotation means nothing.
    owner: OwnerReference
    until: int  # in Unix seconds
    to: str | None = None  # This is the node that is planned for its replacement.
    hash: str | None = None  # The pod is released from its ReplicaSet, and had this `pod-template-hash`.

    def workload(self, namespace: str) -> str:
        """As the pods of its owner have it."""
        return f"{namespace}/{self.owner.kind}/{self.owner.name}/{self.owner.uid}"


_decode = decoder(PodMove)


def read_move(text: str, uid: str | None) -> PodMove | None:
    """Whoever may edit a pod can write the annotation, so one that is malformed is not Berth's."""
    try:
        move = _decode(text.encode()) if len(text) <= _LONGEST_TEXT else None
    except (InputError, UnicodeError):
        return None
    return move if move and move.uid == uid and 0 <= move.until < 2**40 else None


def read_expiry(value: str) -> int:
    """In Unix seconds. A value that can't be read has expired."""
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 12 else 0
