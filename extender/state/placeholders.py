"""Placeholders: pods that count on a node where they are not bound yet, for a cause and until a deadline."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from extender.model.claims import NO_VOLUMES, with_new_claims
from extender.model.pod import Pod
from extender.state.journal import Journal
from extender.state.queues.classes import GangKey
from extender.state.queues.tree import Account, Usage
from extender_core.column import Column
from extender_core.counts import file_under
from extender_core.ledger import Ledger
from extender_core.ports import HostPorts

_HIGHEST_PRIORITY = 2**31 - 1


class PlaceholderCause(Enum):
    WAKE_UP = auto()
    GANG = auto()
    LIFTED_GATE = auto()
    PLANNED_MOVE = auto()
    RECLAIM = auto()
    LOST_MEMBER = auto()  # A gang that has started keeps the room for the member's replacement.


class Placeholder(NamedTuple):
    pod: Pod
    node: str | None  # None keeps room only in the queue, while an autoscaler adds the node.
    cause: PlaceholderCause = PlaceholderCause.GANG
    deadline: float = math.inf
    account: Account | None = None  # This is None once the pod's gate is lifted, since it counts by itself.
    gang: GangKey | None = None
    awaited: bool = False  # The pod stands for a member of `task_group` that doesn't exist yet.
    task_group: str | None = None
    replaces: str | None = None  # It is for this workload's next pod, and gives way to any that needs it.
    follows: str | None = None  # The lost member with this UID is still stopping, and has the room so far.


def for_lost_member(member: Pod, gang: GangKey, task_group: str | None, name: str) -> Placeholder:
    """It has no node yet. Its pod has the member's application, but must not count as a member."""
    pod = replace(
        member,
        uid=f"replacement {member.namespace}/{name}",
        name=f"{name} replacement",  # No real pod has a space in its name.
        membership=replace(member.membership, app_id=member.app_id, gangs=()),
        node=None,
        nominated=None,
        terminating=False,
        volumes=NO_VOLUMES,
        resource_claims=with_new_claims(member.resource_claims),
        extras=replace(member.extras, move=None),
    )
    return Placeholder(
        pod, None, PlaceholderCause.LOST_MEMBER, gang=gang, awaited=True, task_group=task_group
    )


class PodIndex(Protocol):
    def count(self, pod: Pod, node: str, row: int, sign: int, /) -> None: ...


class Placeholders:
    """Each is filed as a nominated pod that no other pod outranks, so every rule counts it."""

    def __init__(
        self,
        ledger: Ledger,
        indexes: Sequence[PodIndex],
        usage: Usage,
        journal: Journal,
        clock: Callable[[], float],
    ) -> None:
        self.items: dict[str, Placeholder] = {}  # by the pod's UID, as are the next three
        self.ordinary: dict[str, Placeholder] = {}  # These are not for DaemonSets' pods.
        self.woken: dict[str, Placeholder] = {}
        self.choosy: dict[str, Placeholder] = {}  # These have required anti-affinity or spread.
        self.reclaimed: dict[str, Placeholder] = {}  # Other pods were stopped for these.
        self.by_gang: dict[GangKey, dict[str, Placeholder]] = {}
        self.by_workload: dict[str, dict[str, Placeholder]] = {}  # These are for replacements.
        self.lost_members: dict[GangKey, dict[str, Placeholder]] = {}
        self.unexamined: set[GangKey] = set()  # The placeholders for these gangs' lost members have changed.
        self.usage = usage
        self.requests: dict[str, Column] = defaultdict(Column)  # by resource; "pods" is their number
        self.ports = HostPorts()
        self.granted: set[GangKey] = set()  # These gangs have been given their room once.
        self.timed_out: deque[GangKey] = deque(maxlen=1000)
        self.on_woken: Callable[[str], None] = lambda uid: None  # This hears of each change to `woken`.
        self.on_posted: Callable[[Pod, str | None], None] = lambda pod, node: None  # None means that it left.
        self.with_device_charges: Callable[[Pod], Pod] = lambda pod: pod
        self._ledger, self._indexes, self._journal, self._clock = ledger, indexes, journal, clock
        self._nominees: dict[str, Pod] = {}
        self._next_deadline = math.inf  # No deadline is earlier than this.

    def open_to(self, pod: Pod, gang: GangKey | None, task_group: str | None) -> list[Placeholder]:
        """The pod's own placeholder, or else those for the members of its task group that were to come."""
        if own := self.items.get(pod.uid):
            return [own]
        if self.by_workload and not gang:
            return self.for_replacement(pod)
        kept = self.by_gang.get(gang, {}) if gang else {}
        found = [each for each in kept.values() if each.awaited and each.task_group == task_group]
        if gang in self.lost_members:
            # A leader's room is not for a worker.
            lost = self.lost_members[gang]
            found = [each for each in found if each.pod.uid not in lost or each.pod.workload == pod.workload]
            found = [each for each in found if each.pod.footprint == pod.footprint] or found
        return sorted(found, key=lambda each: (each.node is None, each.pod.uid))

    def for_replacement(self, pod: Pod) -> list[Placeholder]:
        """Those that were kept for the next pods of its workload. The first is the one that ends soonest."""
        kept = self.by_workload.get(pod.workload or "") if self.by_workload else None
        return sorted(kept.values(), key=lambda each: (each.deadline, each.pod.uid)) if kept else []

    def add(self, placeholder: Placeholder) -> None:
        placeholder = placeholder._replace(pod=self.with_device_charges(placeholder.pod))
        self._set(placeholder.pod.uid, placeholder)
        if placeholder.gang and not self._journal.forked:
            self.granted.add(placeholder.gang)
            if placeholder.cause is PlaceholderCause.LOST_MEMBER:
                self.unexamined.add(placeholder.gang)

    def drop(self, uid: str) -> None:
        if uid in self.items:
            self._set(uid, None)

    def drop_wake_up(self, uid: str) -> None:
        if uid in self.woken:
            self._set(uid, None)

    def forget_gang(self, gang: GangKey) -> None:
        """The gang has no pods left. Its owner may be about to replace them all, but not in a fork."""
        spared = () if self._journal.forked else self.lost_members.get(gang, ())
        for uid in [uid for uid in self.by_gang.get(gang, ()) if uid not in spared]:
            self.drop(uid)
        if not self._journal.forked:
            self.granted.discard(gang)

    def note_change_to(self, node: str) -> None:
        """A cordon may be seen after the member that it drained. One that still stops has no node yet."""
        for gang, lost in () if self._journal.forked else self.lost_members.items():
            if any(each.node in (node, None) for each in lost.values()):
                self.unexamined.add(gang)

    def leave_node(self, node: str) -> None:
        self.note_change_to(node)
        for placeholder in [each for each in self.items.values() if each.node == node]:
            self.add(placeholder._replace(node=None))

    def expire(self) -> bool:
        """Drops the placeholders whose deadline has passed. Returns whether there were any."""
        if not self.items or (now := self._clock()) < self._next_deadline:
            return False
        overdue = [each for each in self.items.values() if each.deadline <= now]
        self.timed_out += {each.gang for each in overdue if each.gang and each.cause is PlaceholderCause.GANG}
        for placeholder in overdue:
            self.drop(placeholder.pod.uid)
        self._next_deadline = min((each.deadline for each in self.items.values()), default=math.inf)
        return bool(overdue)

    def _set(self, uid: str, new: Placeholder | None) -> None:
        old = self.items.get(uid)
        self._journal.record(self._set, uid, old)
        if old is not None:
            self._post(old, -1)
        if new is not None:
            self._post(new, 1)
            self._next_deadline = min(self._next_deadline, new.deadline)
        if any(each and each.cause is PlaceholderCause.WAKE_UP for each in (old, new)):
            self.on_woken(uid)

    def _post(self, placeholder: Placeholder, sign: int) -> None:
        pod, gang = placeholder.pod, placeholder.gang
        tables = [self.items]
        tables += [self.woken] if placeholder.cause is PlaceholderCause.WAKE_UP else ()
        tables += [self.reclaimed] if placeholder.cause is PlaceholderCause.RECLAIM else ()
        tables += [self.choosy] if pod.constraints.anti_affinity or pod.constraints.spread else ()
        tables += () if pod.daemon_set else [self.ordinary]
        for table in tables:
            if sign > 0:
                table[pod.uid] = placeholder
            else:
                del table[pod.uid]
        if gang:
            file_under(self.by_gang, gang, pod.uid, placeholder if sign > 0 else None)
        if gang and placeholder.cause is PlaceholderCause.LOST_MEMBER:
            file_under(self.lost_members, gang, pod.uid, placeholder if sign > 0 else None)
        if placeholder.replaces:
            file_under(self.by_workload, placeholder.replaces, pod.uid, placeholder if sign > 0 else None)
        if placeholder.account is not None:
            self.usage.post(placeholder.account, pod, sign)
        if placeholder.node is not None:
            self._post_on_node(pod, placeholder.node, sign)

    def _post_on_node(self, pod: Pod, node: str, sign: int) -> None:
        uid = f"placeholder {pod.uid}"
        if sign > 0:
            self._nominees[uid] = replace(pod, uid=uid, node=None, nominated=node, priority=_HIGHEST_PRIORITY)
            self._ledger.nominate(uid, node, pod.footprint, _HIGHEST_PRIORITY)
        row = self._ledger.row(node)
        for index in self._indexes:
            index.count(self._nominees[uid], node, row, sign)
        for name, amount in {**pod.footprint.requests, "pods": 1}.items():
            self.requests[name][row] = max(self.requests[name][row] + sign * amount, 0)
        self.ports.add(uid, row, pod.footprint.ports if sign > 0 else ())
        self.on_posted(pod, node if sign > 0 else None)
        if sign < 0:
            self._ledger.drop_nomination(self._nominees.pop(uid).uid)
