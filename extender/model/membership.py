"""Which application, queue, user, gang and split a pod names, by its labels and annotations."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.model.constraints import Labels
from extender.model.decoding import Record, Shape, decoder
from extender.model.errors import InputError
from extender.model.shapes import Annotations

NOBODY = "nobody"
OWN_TOOL = "berth"
_COSCHEDULING_PREFIXES = ("pod-group.scheduling.x-k8s.io", "pod-group.scheduling.sigs.k8s.io")


class GangMark(Record):
    """What a pod says of its gang in one tool's terms. The text is parsed only when it is needed."""

    tool: str
    name: str | None = None  # None means that the gang is the pod's application.
    size: str | None = None
    starts_early: bool = False  # The gang may start before all of its members exist.
    task_group: str | None = None
    task_groups: str | None = None
    parameters: str | None = None
    missing_label: str | None = None  # The pod lacks the label that is to name its gang.


class Membership(Record):
    app_id: str | None  # None means that it belongs to its controller's application.
    queue: str | None
    user: str
    gangs: tuple[GangMark, ...] = ()  # The policy decides which tools count, and the first of those wins.
    split: str | None = None  # The annotation's text is parsed only when it is needed.
    group: str | None = None  # Its native PodGroup is named as namespace/name.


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
    gangs = tuple(_gang_marks(labels, annotations))
    user, split = _user(annotations.user_info), annotations.split or None
    return Membership(app_id or None, _qualified(queue or ""), user, gangs, split)


def in_pod_group(membership: Membership, name: str) -> Membership:
    """Adds the gang of Kubernetes' own PodGroup, which a pod names in its spec."""
    return replace(membership, gangs=(*membership.gangs, GangMark("kubernetes", name)))


def _gang_marks(labels: Labels, annotations: Annotations) -> Iterator[GangMark]:
    # A size on the pod comes before that of the PodGroup which it names.
    name = _coscheduling(labels, "/name") or _coscheduling(labels, "")
    if name := name or labels.get("scheduling.x-k8s.io/pod-group"):
        yield GangMark("coscheduling", name, annotations.gang_size or _coscheduling(labels, "/min-available"))
    if name := annotations.pod_group_name or labels.get("kueue.x-k8s.io/pod-group-name"):
        size = annotations.gang_size or annotations.pod_group_size
        yield GangMark("kueue", name, size, annotations.fast_admission == "true")
    if name := annotations.group_name or annotations.volcano_group_name:
        yield GangMark("volcano", name, annotations.gang_size)
    if (label := annotations.gang_by) is not None:
        name = f"{label}={labels[label]}" if label in labels else None
        yield GangMark(OWN_TOOL, name, annotations.gang_size, missing_label=None if name else label)
    elif annotations.gang_size is not None:
        yield GangMark(OWN_TOOL, size=annotations.gang_size)
    if annotations.task_groups or annotations.task_group_name:
        yield GangMark(
            "yunikorn",
            starts_early=True,
            task_group=annotations.task_group_name,
            task_groups=annotations.task_groups,
            parameters=annotations.gang_parameters,
        )


def _coscheduling(labels: Labels, suffix: str) -> str | None:
    return next(filter(None, (labels.get(prefix + suffix) for prefix in _COSCHEDULING_PREFIXES)), None)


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
