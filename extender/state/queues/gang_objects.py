"""What objects other than its pods say of a gang: a PodGroup its size, and Jobs how much of it is done."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from extender.model.controllers import Job
from extender.model.kinds import GANG_OWNER_KINDS, POD_GROUP_KINDS, Kind
from extender.model.membership import GangMark, membership_of
from extender.model.pod import Pod
from extender.model.shapes import GANG_SIZE, Annotations, Metadata
from extender.state.queues.classes import GangKey
from extender.state.store import Store
from extender_core.counts import file_under

NO_POD_GROUP = "its PodGroup has not been seen"
_OWNER_KINDS = {(kind.served.api_version, kind.value): kind for kind in GANG_OWNER_KINDS}


def kinds_for(member: Pod, mark: GangMark) -> Iterator[Kind]:
    """The optional kinds that bear on a member's gang."""
    if member.owner and (kind := _OWNER_KINDS.get((member.owner.api_version, member.owner.kind))):
        yield kind
    if mark.size is None and mark.tool in POD_GROUP_KINDS:
        yield POD_GROUP_KINDS[mark.tool]


def job_key_of(member: Pod) -> str | None:
    is_job = member.owner and _OWNER_KINDS.get((member.owner.api_version, member.owner.kind)) is Kind.JOB
    return f"{member.namespace}/{member.owner.name}" if is_job and member.owner else None


class GangObjects:
    def __init__(self, stores: Mapping[Kind, Store[Any]], need_kinds: Callable[..., None]) -> None:
        self.stores, self.need_kinds = stores, need_kinds
        self._jobs: dict[str, Job] = stores[Kind.JOB].items
        self._by_gang: dict[GangKey, dict[str, GangMark]] = {}  # the Jobs whose templates name each gang
        stores[Kind.JOB].observers.append(self._swap_job)

    def sized(self, mark: GangMark, namespace: str) -> GangMark | str | None:
        """The mark with the size of its PodGroup, or why that is unknown. None if the group is no gang."""
        if mark.size is not None or mark.tool not in POD_GROUP_KINDS:
            return mark
        store = self.stores[POD_GROUP_KINDS[mark.tool]]
        if (group := store.items.get(f"{namespace}/{mark.name}")) is not None:
            return None if group.size is None else replace(mark, size=str(group.size))
        if store.listed and not store.available:
            return f"Berth can't list PodGroups, and its pods give no size (annotate them with {GANG_SIZE})"
        return NO_POD_GROUP

    def done(self, key: GangKey, owners: Iterable[str]) -> dict[str | None, int]:
        """How many members of each task group will not be needed again. `owners` have the living ones."""
        living = {name: self._jobs[name] for name in owners if name in self._jobs}
        if not living:
            return {}
        began = min(job.metadata.creation_timestamp or "" for job in living.values())
        marks, done = self._by_gang.get(key, {}), dict[str | None, int]()
        for name in living.keys() | marks.keys():
            job, group = self._jobs[name], marks[name].task_group if name in marks else None
            # An earlier run may have had the same gang's name. Its Job had ended before this one began.
            ended = job.status.completion_time
            if name in living or (ended > began if ended else job.status.active):
                done[group] = done.get(group, 0) + job.width - job.width_left
        return done

    def _swap_job(self, old: Job | None, new: Job | None) -> None:
        for job, is_new in ((old, False), (new, True)):
            if job is None:
                continue
            given = job.spec.template.metadata or Metadata()
            membership = membership_of(given.labels or {}, given.annotations or Annotations())
            for mark in membership.gangs:
                name = mark.name or membership.app_id or f"Job/{job.metadata.name}"
                key = job.metadata.namespace or "default", mark.tool, name
                if is_new or job.key in self._by_gang.get(key, ()):
                    file_under(self._by_gang, key, job.key, mark if is_new else None)
