"""The interface that every rule has, whether it is Berth's own or a model of one of kube-scheduler's."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import msgspec

from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.model.units import show_amount, show_shortage
from extender.state.cluster import Cluster
from extender_core.fit import Check
from extender_core.offer import Offer, Reason

T = TypeVar("T")


class Scope(IntEnum):
    """Which rules to apply. Each scope includes those before it."""

    POLICY = 0  # Berth's own rules, where kube-scheduler's view of the rest is fresher.
    OFFERED = 1  # Resources and ports too, for nodes that kube-scheduler has filtered.
    # The same, for a live kube-scheduler. If no node passes, its fresher view of all but the policy is final.
    FILTERED = 2
    ALL = 3  # The models of kube-scheduler's other filters too.


class CycleState(msgspec.Struct):
    """One evaluation of one pod."""

    cluster: Cluster
    pod: Pod
    # While replicas are counted, a rule skips any check whose answer each new replica would change, and
    # states that bound in `limit_replicas` instead.
    counting_replicas: bool = False
    _data: dict[Hashable, Any] = msgspec.field(default_factory=dict)
    _of_class: dict[Hashable, Any] | None = None

    def once(self, build: Callable[["CycleState"], T]) -> T:
        """Returns `build(self)`, which is called only once in an evaluation."""
        if build not in self._data:
            self._data[build] = build(self)
        return self._data[build]  # type: ignore[no-any-return]

    def once_for_class(self, build: Callable[["CycleState"], T]) -> T:
        """The same, but later pods of its class share the result. `Cluster.memo_for` gives the terms."""
        if (known := self._of_class) is None:
            known = self._of_class = self.cluster.memo_for(self.pod)
        if build not in known:
            known[build] = build(self)
        return known[build]  # type: ignore[no-any-return]


class Obstacle(NamedTuple):
    """One reason why a pod can't use a node."""

    rule: str  # a fixed name, for programs
    reason: str  # for people, and the same for every node that fails in this way
    detail: str = ""  # this node's numbers
    holders: tuple[str, ...] = ()  # the pods or DaemonSets in the way, as namespace/name
    resource: str | None = None
    short: int | None = None  # how much more of `resource` the pod needs
    shared: bool = False  # The shortage is the whole cluster's, as a queue's is.
    code: str = ""  # which refusal it is, if the rule has several
    subject: Any = None  # what it is about, such as a taint or a queue
    missing_devices: int = 0  # how many more of the class in `subject` the pod needs
    held_devices: tuple[tuple[str, int], ...] = ()  # how many of those each holder has

    @property
    def key(self) -> Hashable:
        """Obstacles with equal keys are the same refusal, however they are worded."""
        return self.rule, self.code, self.subject


class Remedy(NamedTuple):
    """One change that might remove an obstacle. It is tried in a fork before anyone is told of it."""

    sort: str  # Two answers that make the same sorts of change are too alike to be worth showing both.
    text: str
    cost: float  # How much it asks of the user. Raising a quota costs 1, and adding a node 4.
    apply: Callable[[Pod], Pod | None]  # It runs in a fork, and returns the pod if it changes the pod.
    subject: Hashable = None  # Of remedies with one sort and subject, the costliest does the work of all.
    overrides: bool = False  # It defeats a taint or a selector that someone chose, so it is offered last.
    for_more: "Callable[[int], Remedy] | None" = None  # The same change, for this many more replicas.


class Measure(NamedTuple):
    """One check on one node. A port has room for one pod or none."""

    reason: Reason
    words: str  # the reason as it reads in a table
    resource: str | None
    needed: int
    room: int
    shared: bool  # All nodes draw on this room.
    countable: bool  # The room says how many replicas fit. Other checks are listed only where they refuse.

    def obstacle(self, numbers: str = "", holders: tuple[str, ...] = ()) -> Obstacle:
        reason, short = self.reason, self.needed - self.room
        holders = holders or reason.holders
        found = Obstacle(reason.rule, self.words, numbers, holders, code=reason.code, subject=reason.subject)
        if self.resource is None:
            return found
        detail = f"{show_shortage(self.resource, short)} short: {numbers or f'{self.show(self.room)} left'}"
        return found._replace(detail=detail, resource=self.resource, short=short, shared=self.shared)

    def show(self, amount: int) -> str:
        return show_amount(self.resource or "", max(amount, 0))


@dataclass
class DomainLimit:
    """How many more replicas may go to each value of a node label."""

    key: str
    obstacle: Obstacle
    rooms: dict[str, int]
    default: int
    shifts: bool = False  # A replica in one domain can make room in another.

    def room(self, domain: str) -> int:
        return self.rooms.get(domain, self.default)

    def add(self, domain: str, replicas: int) -> None:
        self.rooms[domain] = self.room(domain) - replicas


@dataclass
class ReplicaLimits:
    """What bounds the number of a pod's replicas."""

    rooms: dict[str, int] = field(default_factory=dict)  # how many each open node could take by itself
    stops: dict[str, Obstacle] = field(default_factory=dict)  # what then stops one more, on every node
    total: list[tuple[int, Obstacle]] = field(default_factory=list)  # limits on the sum over all nodes
    domains: list[DomainLimit] = field(default_factory=list)
    exact: bool = True  # False if the order of placing them could change the count.

    def lower(self, node: str, room: int, obstacle: Obstacle) -> None:
        if self.rooms[node]:
            self.rooms[node], self.stops[node] = room, obstacle


class Rule:
    """A rule needs only a name and `checks`. The defaults for the rest are safe."""

    name: ClassVar[str]  # as in JSON and in metrics; each of its reasons carries it
    scope: ClassVar[Scope] = Scope.POLICY
    binds_daemon_set_pods: ClassVar[bool] = False
    binds_critical_pods: ClassVar[bool] = True  # If not, it gives way to one that passes nowhere else.
    checked_by_kubelet: ClassVar[bool] = False  # If so, it binds even a pod that names its node.
    reads_only_the_node: ClassVar[bool] = False  # If so, no pod's leaving could change its answer.
    selects_nodes: ClassVar[bool] = False  # If so, a node that it refuses is one that the pod never wanted.
    counts_room: ClassVar[bool] = False  # If so, it refuses only for want of an amount that other pods hold.
    needs_placeholders: ClassVar[bool] = False  # If so, it is left out while there are none.
    confines_pod: ClassVar[bool] = False  # If so, it refuses the nodes that can't reach what the pod uses.
    preemption_helps: ClassVar[bool] = True  # If not, nothing is preempted on a node that it refuses.
    kinds: ClassVar[tuple[Kind, ...]] = ()  # It reads these optional kinds, if the cluster holds them.
    # The fields of the pod that it reads, such as "footprint.ports". By default no two pods are alike.
    reads: ClassVar[tuple[str, ...]] = ("uid",)
    # If so, its checks only point at the ledger's columns, so they can serve a pod with equal `reads`.
    reusable: ClassVar[bool] = False
    # By code, the words for tables where a reason's text suits only kube-scheduler. `{}` is the subject.
    phrases: ClassVar[Mapping[str, str]] = {}

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        """Pods with equal values are treated alike. Override it if the rule reads more than pod fields."""
        return cast(Hashable, _getter(*self.reads)(pod))

    def checks(self, cycle: CycleState) -> Iterable[Check]:
        """The tests that the core applies to each node."""
        return ()

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        """If so, `checks` is called once for the pod's class, and `final_checks` never.

        This and `checks` may then read only what `Cluster.memo_for` allows.
        """
        return False

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        """Whether the rule could bear on the pod on a node that Berth has not seen yet."""
        return True

    def counts_assumed_pods(self, cluster: Cluster) -> bool:
        """Whether a pod that is assumed on a node could now make this rule refuse that node to another."""
        return False

    def final_checks(
        self, cycle: CycleState, offer: Offer, whole_cluster: Callable[[], Offer] | None
    ) -> Iterable[Check]:
        """Checks that choose among the nodes that passed. `whole_cluster` is given if `offer` is a sample."""
        return ()

    def resolvable_rows(self, cycle: CycleState) -> Iterable[int] | None:
        """The ledger rows of all nodes where evicting their own pods could lift its refusal, if it knows."""
        return None

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterable[Obstacle]:
        """Put into words the checks of this rule that a node failed."""
        return [measure.obstacle() for measure in failed]

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterable[Remedy]:
        """Other ways past one of its obstacles than to remove pods or add a node, which are always tried."""
        return ()

    def reserve(self, cycle: CycleState, node: str) -> None:
        """In a fork, take what the pod would take on being bound to this node, beyond its room."""

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        """Add any bound that replicas put on each other, beyond the room that each takes."""

    def notes(self, cycle: CycleState) -> Iterable[str]:
        """What a user should know about its answer, though that can't turn a pass into a refusal."""
        return ()

    def unchecked(self, cycle: CycleState) -> Iterable[Unchecked]:
        """What the rule could not check for this pod, and which could refuse a node that has passed."""
        return ()

    def reason(
        self, text: str, code: str = "", subject: Hashable = None, *, resolvable: bool = False
    ) -> Reason:
        """`resolvable` tells kube-scheduler that evicting pods could help."""
        return _reason(self.name, text, resolvable, code, subject)

    def obstacle(
        self, text: str, subject: Hashable, detail: str = "", holders: tuple[str, ...] = ()
    ) -> Obstacle:
        """For `describe`, where one failed check stands for several things, such as a node's taints."""
        return Obstacle(self.name, text, detail, holders, subject=subject)


class UpstreamFilter(Rule):
    """A model of one of kube-scheduler's filters."""

    scope = Scope.ALL
    binds_daemon_set_pods = True


class NodeFilter(UpstreamFilter):
    """One that tests each node by itself, through `columns.predicate`, which notices changes."""

    reads_only_the_node = True

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return True


_reason, _getter = lru_cache(maxsize=4096)(Reason), cache(attrgetter)
