"""Which application, queue and user a pod names, by YuniKorn's labels and annotations."""

from extender.model.constraints import Labels
from extender.model.decoding import Record, Shape, decoder
from extender.model.errors import InputError
from extender.model.shapes import Annotations

NOBODY = "nobody"


class Membership(Record):
    app_id: str | None  # None means that it belongs to its controller's application.
    queue: str | None
    user: str


class _UserInfo(Shape):
    user: str | None = None


_decode_user_info = decoder(_UserInfo)


def membership_of(labels: Labels, annotations: Annotations) -> Membership:
    app_id = (
        labels.get("yunikorn.apache.org/app-id")
        or annotations.app_id
        or labels.get("applicationId")
        or labels.get("spark-app-selector")
    )
    queue = labels.get("yunikorn.apache.org/queue") or annotations.queue or labels.get("queue")
    return Membership(app_id or None, _qualified(queue or ""), _user(annotations.user_info))


def _qualified(queue: str) -> str | None:
    queue = queue.strip().lower()
    if not queue:
        return None
    return queue if queue == "root" or queue.startswith("root.") else f"root.{queue}"


def _user(user_info: str | None) -> str:
    try:
        return (user_info and _decode_user_info(user_info.encode()).user) or NOBODY
    except InputError:
        return NOBODY
