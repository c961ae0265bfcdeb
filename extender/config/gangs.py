"""A gang's terms, read from its members' labels and annotations."""

from functools import lru_cache
from typing import Any

from extender.model.decoding import Record, parse
from extender.model.errors import InputError
from extender.model.membership import OWN_TOOL, GangMark
from extender.model.pod import Pod, read_template
from extender.model.shapes import GANG_BY, GANG_SIZE

MAX_SIZE = 100_000
PLACEHOLDER_SECONDS = 60
# The first member has to pull its image and start before it can create the others.
EARLY_PLACEHOLDER_SECONDS = 300

_SPEC_KEYS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_SIZE_KEYS = {
    OWN_TOOL: GANG_SIZE,
    "kueue": "kueue.x-k8s.io/pod-group-total-count",
    "coscheduling": "min-available or minMember",
    "volcano": "minMember",
    "kubernetes": "minCount",
}


class TaskGroup(Record):
    name: str | None  # None is the one group of a gang that has a plain size.
    minimum: int
    template: Pod | None = None  # This stands for the members that don't exist yet.


class Terms(Record):
    groups: tuple[TaskGroup, ...]
    starts_early: bool
    hold_seconds: int

    @property
    def size(self) -> int:
        return sum(group.minimum for group in self.groups)


def states_terms(mark: GangMark) -> bool:
    """In YuniKorn's terms one member describes the gang, and the others need only name their group."""
    return mark.task_groups is not None or mark.task_group is None


@lru_cache(maxsize=4096)
def read_terms(mark: GangMark, namespace: str) -> Terms | str:
    """Returns the terms, or what is wrong with them."""
    try:
        groups = _task_groups(mark.task_groups, namespace) if mark.task_groups else (_plain_group(mark),)
    except InputError as error:
        return str(error)[:400]
    seconds = _timeout(mark.parameters or "") or (
        EARLY_PLACEHOLDER_SECONDS if mark.starts_early else PLACEHOLDER_SECONDS
    )
    return Terms(groups, mark.starts_early, seconds)


def _plain_group(mark: GangMark) -> TaskGroup:
    if mark.missing_label is not None:
        raise InputError(f"{GANG_BY} names the label {mark.missing_label[:100]!r}, which its pods lack")
    if mark.size is None:
        raise InputError(f"its pods give no size (annotate them with {GANG_SIZE})")
    text = mark.size.strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= MAX_SIZE):
        key = _SIZE_KEYS[mark.tool]
        raise InputError(f"{key} must be a whole number from 1 to {MAX_SIZE}, not {mark.size[:40]!r}")
    return TaskGroup(None, int(text))


def _task_groups(text: str, namespace: str) -> tuple[TaskGroup, ...]:
    try:
        entries = parse(text.encode())
        if not (isinstance(entries, list) and entries and all(isinstance(each, dict) for each in entries)):
            raise InputError("must be a JSON list of task groups")
        groups = tuple(_task_group(entry, namespace) for entry in entries)
        if len({group.name for group in groups}) < len(groups):
            raise InputError("two task groups have the same name")
        if sum(group.minimum for group in groups) > MAX_SIZE:
            raise InputError(f"asks for more than {MAX_SIZE} members")
    except InputError as error:
        raise InputError(f"yunikorn.apache.org/task-groups: {error}") from None
    return groups


def _task_group(entry: dict[str, Any], namespace: str) -> TaskGroup:
    # Go matches these keys in any case.
    fields = {key.lower(): value for key, value in entry.items()}
    name, minimum, requests = fields.get("name"), fields.get("minmember"), fields.get("minresource")
    if not (isinstance(name, str) and name):
        raise InputError("a task group has no name")
    if type(minimum) is not int or minimum < 1:
        raise InputError(f"the minMember of {name[:63]!r} must be a whole number from 1 up")
    if not isinstance(requests, dict):
        raise InputError(f'the minResource of {name[:63]!r} must be a map such as {{"cpu": "1"}}')
    spec = {key: fields.get(key.lower()) for key in _SPEC_KEYS}
    spec["containers"] = [{"resources": {"requests": requests}}]
    template = {"metadata": {"labels": fields.get("labels")}, "spec": spec}
    return TaskGroup(name, minimum, read_template(template, namespace, name))


def _timeout(parameters: str) -> int:
    """As in YuniKorn, a value that can't be read leaves the default."""
    for parameter in parameters.split():
        key, _, value = parameter.partition("=")
        if key == "placeholderTimeoutInSeconds" and value.isascii() and value.isdigit() and len(value) < 10:
            return int(value)
    return 0
