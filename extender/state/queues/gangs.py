"""Gangs: pods that must start together."""

from msgspec.structs import replace

from extender.config.gangs import Terms, read_terms, states_terms
from extender.model.membership import GangMark
from extender.model.pod import Pod
from extender.state.queues.classes import ClassQueue, GangKey
from extender.state.queues.gang_objects import GangObjects, job_key_of
from extender_core.counts import add_count


class Gang:
    __slots__ = ("_jobs", "_objects", "admitted", "key", "marks", "placed", "queues", "waiting")

    def __init__(self, key: GangKey, objects: GangObjects) -> None:
        self._objects = objects
        self._jobs: dict[str, int] = {}
        self.key = key
        self.waiting = ClassQueue()  # This includes the admitted members.
        self.placed: dict[str, Pod] = {}  # the members that are bound, nominated or assumed
        self.admitted = 0
        self.marks: dict[GangMark, int] = {}
        self.queues: dict[str, int] = {}

    @property
    def name(self) -> str:
        return f"{self.key[0]}/{self.key[2]}"[:320]

    @property
    def terms(self) -> Terms | str | None:
        """The terms, or what is wrong with them. None if no member states any, so that it is no gang.

        Members that have succeeded count towards the size, so these ask only for the rest.
        """
        namespace = self.key[0]
        marks = (self._objects.sized(mark, namespace) for mark in self.marks if states_terms(mark))
        read = [read_terms(mark, namespace) if isinstance(mark, GangMark) else mark for mark in marks]
        if faults := sorted(each for each in read if isinstance(each, str)):
            return faults[0]
        stated = [each for each in read if isinstance(each, Terms)]
        if not stated:
            return None
        if any(each.groups != stated[0].groups for each in stated[1:]):
            sizes = sorted({each.size for each in stated})
            what = f"its size ({' and '.join(map(str, sizes[:5]))})" if len(sizes) > 1 else "its task groups"
            return f"its members disagree on {what}"
        if len(self.queues) > 1:
            return f"its members disagree on its queue ({' and '.join(sorted(self.queues)[:5])})"
        terms = max(stated, key=lambda each: (each.starts_early, each.hold_seconds))
        if not any((done := self._objects.done(self.key, self._jobs)).values()):
            return terms
        left = [replace(each, minimum=each.minimum - done.get(each.name, 0)) for each in terms.groups]
        groups = tuple(each for each in left if each.minimum > 0)
        return replace(terms, groups=groups) if groups else None

    @property
    def is_partly_started(self) -> bool:
        """Whether some members have started, and others wait that it needs for its minimum."""
        started = len(self.placed) + self.admitted
        if not started or self.waiting.count == self.admitted:
            return False
        return isinstance(terms := self.terms, Terms) and started < terms.size

    def count(self, member: Pod, mark: GangMark, queue: str, sign: int) -> None:
        if job := job_key_of(member):
            add_count(self._jobs, job, sign)
        add_count(self.marks, mark, sign)
        add_count(self.queues, queue, sign)
