"""Waiting pods, sorted by rank and grouped so that no question has to visit each of them."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from extender.model.claims import DeviceCharge
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender_core.counts import add_count
from extender_core.footprint import Footprint

Path = tuple[str, ...]  # the configured queues that a pod is charged to, nearest first
GangKey = tuple[str, str, str]  # the namespace, the tool and the name


class Rank(NamedTuple):
    """Within one queue, the lower rank goes first."""

    lowness: int  # the negated priority
    created: str
    arrival: int  # Creation times are whole seconds, so the pod's first resource version breaks ties.
    name: str
    uid: str


class Standing(Enum):
    NEW = auto()
    UNSCHEDULABLE = auto()  # Its scheduler has tried it.
    REFUSED = auto()  # Its scheduler has found nodes for it, and the sidecar refused them.
    GATED = auto()
    ADMITTED = auto()  # Its gate has been lifted, so it no longer waits for its queue.


class ClassKey(NamedTuple):
    path: Path
    gang: GangKey | None
    task_group: str | None
    standing: Standing
    scheduler: str
    priority: int
    footprint: Footprint
    constraints: int  # The pods of one workload share the object that has this id.
    has_claims: bool  # They need volumes or devices.
    device_charges: tuple[DeviceCharge, ...]


class EquivalenceClass:
    """Waiting pods that ask for the same. If there is no room for one of them, there is none for any."""

    __slots__ = ("_variants", "charge", "key", "pods", "ranks")

    def __init__(self, key: ClassKey, charge: Amounts) -> None:
        self.key = key
        self.charge = charge  # what each of the pods would take of its queue
        self.ranks: list[Rank] = []
        self.pods: dict[str, Pod] = {}  # by UID
        self._variants: dict[Hashable, int] = {}

    def __iter__(self) -> Iterator[Pod]:
        return (self.pods[rank.uid] for rank in self.ranks)

    @property
    def head(self) -> Pod:
        return self.pods[self.ranks[0].uid]

    @property
    def is_uniform(self) -> bool:
        """Whether its pods also agree in everything else that a rule may read."""
        return len(self._variants) == 1

    def add(self, rank: Rank, pod: Pod) -> None:
        insort(self.ranks, rank)
        self.pods[pod.uid] = pod
        add_count(self._variants, _variant(pod), 1)

    def remove(self, rank: Rank) -> None:
        del self.ranks[bisect_left(self.ranks, rank)]
        add_count(self._variants, _variant(self.pods.pop(rank.uid)), -1)


def size_and_constraints(pod: Pod) -> Hashable:
    return pod.footprint, id(pod.constraints), pod.device_charges


def has_claims(pod: Pod) -> bool:
    return bool(pod.volumes.claims or pod.volumes.disks or pod.resource_claims)


def _variant(pod: Pod) -> Hashable:
    # Pods share one labels object only if their namespace, annotations and owner agree too.
    return pod.uid if has_claims(pod) else id(pod.labels)


class ClassQueue:
    """Some classes, in the order of their first pods."""

    __slots__ = ("_amounts", "by_head", "count", "heads")

    def __init__(self) -> None:
        self.heads: list[Rank] = []
        self.by_head: dict[Rank, EquivalenceClass] = {}
        self.count = 0  # of pods
        self._amounts: dict[str, list[int]] = {}  # what the classes ask of each resource, sorted

    def __iter__(self) -> Iterator[EquivalenceClass]:
        return (self.by_head[rank] for rank in self.heads)

    @property
    def least(self) -> dict[str, int]:
        """Every one of the pods asks for at least this."""
        return {name: each[0] for name, each in self._amounts.items() if len(each) == len(self.heads)}

    def update(self, pod_class: EquivalenceClass, old_head: Rank | None, sign: int) -> None:
        """Call this after the class has gained or lost one pod."""
        self.count += sign
        head = pod_class.ranks[0] if pod_class.ranks else None
        for name, amount in pod_class.charge.items() if None in (head, old_head) else ():
            amounts = self._amounts.setdefault(name, [])
            if head is not None:
                insort(amounts, amount)
                continue
            del amounts[bisect_left(amounts, amount)]
            if not amounts:
                del self._amounts[name]
        if head != old_head:
            if old_head is not None:
                del self.heads[bisect_left(self.heads, old_head)], self.by_head[old_head]
            if head is not None:
                insort(self.heads, head)
                self.by_head[head] = pod_class


class Cursor:
    """Visits the pods of some classes by rank. A pod that has been visited may leave its class meanwhile."""

    def __init__(self, classes: ClassQueue) -> None:
        self.visits = 0
        self._classes = classes
        self._last_head: tuple[()] | Rank = ()
        self._opened: set[ClassKey] = set()
        self._skipped: set[ClassKey] = set()
        self._following: list[tuple[Rank, EquivalenceClass]] = []

    def peek(self) -> tuple[Rank, EquivalenceClass] | None:
        following, heads = self._following, self._classes.heads
        while following:
            rank, pod_class = following[0]
            if pod_class.key in self._skipped:
                heapq.heappop(following)
            elif rank.uid not in pod_class.pods:
                self._follow(*heapq.heappop(following))
            else:
                break
        for place in range(bisect_right(heads, self._last_head), len(heads)):
            head = heads[place]
            if following and following[0][0] <= head:
                break
            if (pod_class := self._classes.by_head[head]).key not in self._opened:
                return head, pod_class
        return following[0] if following else None

    def advance(self, rank: Rank, pod_class: EquivalenceClass, *, skip_class: bool) -> None:
        """Move past the pod that `peek` gave, or past its whole class."""
        self.visits += 1
        if pod_class.key in self._opened:
            heapq.heappop(self._following)
        self._opened.add(pod_class.key)
        self._last_head = rank
        if not skip_class:
            self._follow(rank, pod_class)

    def skip(self, pod_class: EquivalenceClass) -> None:
        """Visit no more pods of a class that `advance` has been in."""
        self._skipped.add(pod_class.key)

    def _follow(self, rank: Rank, pod_class: EquivalenceClass) -> None:
        if (place := bisect_right(pod_class.ranks, rank)) < len(pod_class.ranks):
            heapq.heappush(self._following, (pod_class.ranks[place], pod_class))
