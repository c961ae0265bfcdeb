"""The pods that wait for a queue, a gang or a gate. All of it follows from the pods themselves."""

import math
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.config.policy import Policy
from extender.model.constraints import Constraints
from extender.model.kinds import POD_GROUP_KINDS, Kind
from extender.model.membership import OWN_TOOL, GangMark
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import GATE, ApiObject
from extender.state.assumed import AssumedPods
from extender.state.journal import Journal
from extender.state.queues.classes import (
    ClassKey,
    ClassQueue,
    EquivalenceClass,
    GangKey,
    Path,
    Rank,
    Standing,
    has_claims,
)
from extender.state.queues.gang_objects import GangObjects, kinds_for
from extender.state.queues.gangs import Gang
from extender.state.queues.tree import Account, Tree, Usage, add_to
from extender_core.counts import add_count

# A pod whose gate was lifted counts against its queue for this long, if it stays unbound.
ADMITTED_SECONDS = 600


@lru_cache(maxsize=4096)
def unix_time_of(text: str) -> float:
    """A time that can't be read is later than any other."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.inf
    return moment.timestamp() if moment.tzinfo else math.inf


class Entry(NamedTuple):
    pod: Pod
    account: Account
    rank: Rank
    pod_class: EquivalenceClass | None  # A gang's member has an entry even once it is placed, but no class.
    gang: Gang | None
    mark: GangMark | None


class Absence(NamedTuple):
    since: float
    constraints: Constraints | None  # The class's key has their identity, which no others may get meanwhile.


class WaitingPods:
    def __init__(
        self,
        pods: Mapping[str, Pod],
        assumed: AssumedPods,
        woken: Container[str],
        schedulers: Collection[str],
        account_for: Callable[[Pod], Account],
        journal: Journal,
        unix_time: Callable[[], float],
        objects: GangObjects,
    ) -> None:
        self.entries: dict[str, Entry] = {}  # by UID
        self.queues: dict[Path, ClassQueue] = {}
        self.gangs: dict[GangKey, Gang] = {}
        self.partly_started: dict[GangKey, Gang] = {}
        self.gated: dict[str, int] = {}  # how many gated pods each scheduler has
        self.allocatable: dict[str, int] = {}  # of all nodes together
        self._tree = Tree({})
        self._tried = 0  # how many of the pods in `queues` are gated, refused or in a gang
        self._asks_for_order = False  # Some queue has a weight or a backfill time.
        self.wanted = Usage(self._tree)  # by the pods in `queues`
        self.admitted = Usage(self._tree)  # by the admitted pods that are not yet bound, nominated or assumed

        # Only a running process learns these, and no fork changes them.
        self.schedulers = schedulers  # Their pods are known to pass through this process.
        self.absent: dict[Hashable, Absence] = {}  # These classes could start and did not.
        self.refused: set[str] = set()

        self._pods, self._assumed, self._account_for = pods, assumed, account_for
        self._woken = woken
        self._journal, self._unix_time = journal, unix_time
        self._recognised: tuple[str, ...] = ()
        self._classes: dict[ClassKey, EquivalenceClass] = {}
        self._arrivals: dict[str, int] = {}
        self._ungated: dict[str, float] = {}  # The watch has not yet shown these pods without their gate.
        self._admitted_at: dict[str, float] = {}
        self._lapsed_until = -math.inf
        self._earliest_admission = math.inf  # No time in `_admitted_at` is earlier than this.
        self._objects = objects
        objects.stores[Kind.JOB].observers.append(self._swap_job)
        for tool, kind in POD_GROUP_KINDS.items():
            objects.stores[kind].observers.append(partial(self._swap_pod_group, tool))

    def configure(self, tree: Tree, policy: Policy) -> None:
        recognised = () if policy.is_stock else (OWN_TOOL, *policy.gangs.recognise)
        is_same_tree = list(tree.configured.items()) == list(self._tree.configured.items())
        if is_same_tree and recognised == self._recognised:
            return
        for uid in list(self.entries):
            self._count(self.entries.pop(uid), -1)
        self._tree, self._recognised = tree, recognised
        self._asks_for_order = any(
            each.weight is not None or each.backfill_seconds is not None or each.guaranteed
            for each in tree.configured.values()
        )
        self.wanted.set_tree(tree)
        self.admitted.set_tree(tree)
        for uid in {*self._pods, *(each.pod.uid for each in self._assumed)}:
            self.refresh(uid)

    @property
    def may_hold_anyone_up(self) -> bool:
        """Whether any pod can be ahead of another.

        Where a queue has only a max, the pods that kube-scheduler has not tried yet are left to its order.
        """
        return bool(self._tried or (self._asks_for_order and self.queues))

    def mark_of(self, pod: Pod) -> GangMark | None:
        if not (marks := pod.membership.gangs) or pod.daemon_set or pod.terminating:
            return None
        return next((each for each in marks if each.tool in self._recognised), None)

    def gang_key_of(self, pod: Pod) -> GangKey | None:
        mark = self.mark_of(pod)
        return None if mark is None else (pod.namespace, mark.tool, mark.name or pod.app_id)

    def terms_stated_by(self, members: Sequence[tuple[Pod, GangMark]]) -> Terms | str | None:
        """As `Gang.terms`, whether or not the policy has Berth hold these pods back."""
        first, mark = members[0]
        gang = Gang((first.namespace, mark.tool, mark.name or first.app_id), self._objects)
        for pod, mark in members:
            gang.count(pod, mark, "", 1)
        return gang.terms

    def rank_of(self, pod: Pod) -> Rank:
        arrival = 0 if pod.queued_since else self._arrivals.get(pod.uid, pod.version or 0)
        return Rank(-pod.priority, pod.queued_since or pod.created or "~", arrival, pod.name, pod.uid)

    def is_admitted(self, pod: Pod) -> bool:
        return bool(pod.admitted or self._ungated) and self._admission_time(pod) is not None

    def is_absent(self, key: ClassKey) -> bool:
        return _absence_key(key) in self.absent

    def set_absent(self, key: ClassKey, now: float) -> None:
        pod = next(iter(self._classes.get(key) or ()), None)
        self.absent[_absence_key(key)] = Absence(now, pod.constraints if pod else None)

    def set_present(self, uid: str) -> None:
        """The pod has been tried, bound or released, so the pods in its class are no longer passed over."""
        if self.absent and (entry := self.entries.get(uid)) and entry.pod_class:
            self.absent.pop(_absence_key(entry.pod_class.key), None)

    def set_refused(self, uid: str, refused: bool) -> None:
        if refused != (uid in self.refused):
            (self.refused.add if refused else self.refused.remove)(uid)
            self.refresh(uid)

    def set_ungated(self, uid: str, when: float | None) -> None:
        """Count a gated pod as admitted from now on, before the watch shows it so. None takes that back."""
        self._journal.record(self.set_ungated, uid, self._ungated.pop(uid, None))
        if when is not None:
            self._ungated[uid] = when
        self.refresh(uid)

    def ungated(self) -> list[str]:
        return list(self._ungated)

    def swap_node(self, old: Node | None, new: Node | None) -> None:
        add_to(self.allocatable, old.allocatable if old else {}, -1)
        add_to(self.allocatable, new.allocatable if new else {}, 1)

    def before_change(self, uid: str, new: Pod | None) -> None:
        """Records what only the event shows: when the pod arrived, and that its release has been seen."""
        if self._journal.forked:
            return
        if new is None or new.node:
            self._arrivals.pop(uid, None)
        else:
            self._arrivals.setdefault(uid, new.version or 0)
        if self._ungated and (new is None or GATE not in new.gates):
            self._ungated.pop(uid, None)
        if self.absent and new and (new.node or (new.admitted and not new.gates)):
            self.set_present(uid)

    def follows(self, pod: Pod) -> bool:
        """False if no entry can depend on the pod, or on the account of its application."""
        extras = pod.extras
        if self.entries or self._tree.configured or pod.membership.gangs or extras.gates or extras.admitted:
            return True
        return self._assumed.get(pod.uid) is not None

    def refresh(self, uid: str) -> None:
        if (old := self.entries.pop(uid, None)) is not None:
            self._count(old, -1)
        assumed = self._assumed.get(uid)
        pod = self._pods.get(uid) or (assumed.pod if assumed else None)
        if pod is None or not (pod.membership.gangs or pod.gates or pod.admitted or self._tree.configured):
            return
        # A pod that has been woken waits no more, for as long as its placeholder lasts.
        if uid in self._woken:
            return
        placed = pod.holds_room or assumed is not None
        mark = self.mark_of(pod)
        # A pod behind another tool's gate begins to wait here when that one is lifted.
        if pod.terminating or (mark is None if placed else pod.gates not in ((), (GATE,))):
            return
        account, gang, pod_class = self._account_for(pod), None, None
        if mark and (key := self.gang_key_of(pod)):
            gang = self.gangs.get(key) or Gang(key, self._objects)
            self._objects.need_kinds(*kinds_for(pod, mark))
        if not placed:
            path, standing = self._tree.route(account).charged, self._standing_of(pod)
            # No rule refuses a DaemonSet's pod, so it waits only if it has been given the gate.
            if not (pod.gates or standing is Standing.ADMITTED or gang or (path and not pod.daemon_set)):
                return
            class_key = ClassKey(
                path,
                gang.key if gang else None,
                mark.task_group if mark else None,
                standing,
                pod.scheduler,
                pod.priority,
                pod.footprint,
                id(pod.constraints),
                has_claims(pod),
                pod.device_charges,
            )
            pod_class = self._classes.get(class_key) or EquivalenceClass(class_key, pod.charge)
        self.entries[uid] = entry = Entry(pod, account, self.rank_of(pod), pod_class, gang, mark)
        self._count(entry, 1)

    def expire(self) -> bool:
        """Stop counting admitted pods that have stayed unbound too long. Returns whether there were any."""
        if not self._admitted_at:
            return False
        if (limit := self._unix_time() - ADMITTED_SECONDS) < self._earliest_admission:
            return False
        self._lapsed_until = limit
        lapsed = [uid for uid, when in self._admitted_at.items() if when <= limit]
        for uid in lapsed:
            self._ungated.pop(uid, None)
            self.refresh(uid)
        self._earliest_admission = min(self._admitted_at.values(), default=math.inf)
        return bool(lapsed)

    def _admission_time(self, pod: Pod) -> float | None:
        if pod.gates:
            return self._ungated.get(pod.uid)
        when = unix_time_of(pod.admitted or "")
        # A time from before the pod was made came along with a copied manifest.
        credible = unix_time_of(pod.created) <= when <= self._unix_time() + ADMITTED_SECONDS
        return when if credible and when > self._lapsed_until else None

    def _standing_of(self, pod: Pod) -> Standing:
        if self.is_admitted(pod):
            return Standing.ADMITTED
        if pod.gates:
            return Standing.GATED
        if pod.uid in self.refused:
            return Standing.REFUSED
        return Standing.UNSCHEDULABLE if pod.unschedulable else Standing.NEW

    def _count(self, entry: Entry, sign: int) -> None:
        pod, gang = entry.pod, entry.gang
        if entry.pod_class is not None:
            self._count_waiting(entry, entry.pod_class, sign)
        if gang is None or entry.mark is None:
            return
        gang.count(pod, entry.mark, self._tree.route(entry.account).queue, sign)
        if entry.pod_class is None and sign > 0:
            gang.placed[pod.uid] = pod
        elif entry.pod_class is None:
            del gang.placed[pod.uid]
        self._file(gang)

    def _swap_job(self, old: ApiObject | None, new: ApiObject | None) -> None:
        for gang in list(self.partly_started.values()):
            self._file(gang)

    def _swap_pod_group(self, tool: str, old: ApiObject | None, new: ApiObject | None) -> None:
        namespace, _, name = (group.key if (group := new or old) else "").partition("/")
        if gang := self.gangs.get((namespace, tool, name)):
            self._file(gang)

    def _file(self, gang: Gang) -> None:
        for gangs, belongs in ((self.gangs, gang.marks), (self.partly_started, gang.is_partly_started)):
            if belongs:
                gangs[gang.key] = gang
            else:
                gangs.pop(gang.key, None)

    def _count_waiting(self, entry: Entry, pod_class: EquivalenceClass, sign: int) -> None:
        pod, key, old_head = entry.pod, pod_class.key, pod_class.ranks[0] if pod_class.ranks else None
        if sign > 0:
            pod_class.add(entry.rank, pod)
            self._classes[key] = pod_class
        else:
            pod_class.remove(entry.rank)
            if not pod_class.ranks:
                del self._classes[key]
        if entry.gang is not None:
            entry.gang.waiting.update(pod_class, old_head, sign)
        if key.standing is Standing.ADMITTED:
            self._count_admitted(entry, sign)
            return
        if key.standing is Standing.GATED:
            add_count(self.gated, key.scheduler, sign)
        if key.standing is not Standing.NEW or key.gang:
            self._tried += sign
        self.wanted.post(entry.account, pod, sign)
        classes = self.queues.get(key.path) or self.queues.setdefault(key.path, ClassQueue())
        classes.update(pod_class, old_head, sign)
        if not classes.count:
            del self.queues[key.path]

    def _count_admitted(self, entry: Entry, sign: int) -> None:
        pod = entry.pod
        if entry.gang is not None:
            entry.gang.admitted += sign
        self.admitted.post(entry.account, pod, sign)
        if sign < 0:
            del self._admitted_at[pod.uid]
        else:
            when = self._admitted_at[pod.uid] = self._admission_time(pod) or 0.0
            self._earliest_admission = min(self._earliest_admission, when)


def _absence_key(key: ClassKey) -> Hashable:
    # One process lifts all gates, so if one gated pod fails to start, they all will.
    return Standing.GATED if key.standing is Standing.GATED else key
