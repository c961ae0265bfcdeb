"""What a change comes to."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from msgspec import structs

from extender.analysis.simulate.scheduler import Refusals
from extender.analysis.simulate.trial import Victim
from extender.disruption.silent_nodes import is_silent
from extender.model.decoding import Record
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender_core.ledger import Plane


class Result(StrEnum):
    FITS = "fits"
    UNCHECKED = "unchecked"  # Only a whole simulation has this result.
    TIGHT = "tight"
    STRANDED = "stranded"


class LossKind(StrEnum):
    DELETION = "deletion"
    OUTAGE = "outage"


class Placement(Record):
    pod: Pod  # It is on its new node.
    origin: str | None


class Unplaced(NamedTuple):
    pod: Pod
    refusals: Refusals
    only_node: str | None
    cause: str | None = None  # This says why it is never made, or never starts.


class Survival(Record, order=True):
    """A workload's ready pods, before and after a loss."""

    workload: str
    wanted: int
    before: int
    after: int

    @property
    def state(self) -> str:
        return "down" if not self.after else "degraded" if self.after < self.wanted else "whole"


class Layout(NamedTuple):
    """Every node and pod at one moment. This outlives the fork that it was taken in."""

    nodes: dict[str, Node]
    pods: list[Pod]
    reserved: dict[str, dict[str, int]]  # by node


class Usage(NamedTuple):
    """The sums over the nodes that are neither cordoned nor unreachable."""

    nodes: int
    planes: dict[Plane, Counter[str]]
    layout: Layout


@dataclass
class Outcome:
    """The lists come from one order: the worst that was tried."""

    placements: list[Placement] = field(default_factory=list)
    stranded: list[Unplaced] = field(default_factory=list)
    still_pending: list[Unplaced] = field(default_factory=list)  # These had nowhere to go before, either.
    casualties: list[Unplaced] = field(default_factory=list)  # Their workloads can do without these.
    workloads: list[Survival] = field(default_factory=list)
    loss_kind: LossKind | None = None
    blocked: list[tuple[Pod, list[str]]] = field(default_factory=list)
    lost: list[Pod] = field(default_factory=list)
    victims: list[Victim] = field(default_factory=list)
    returned: list[Pod] = field(default_factory=list)  # These were evicted, and came back to a cordoned node.
    notes: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    after: Usage | None = None
    copies: list[set[str]] = field(default_factory=list)  # Each set names the copies of one node.
    may_need_more_copies: bool = False
    order: int = 0
    attempts: int = 0  # This order tried so many placements.
    orders_tried: int = 1
    orders_that_fit: int = 0

    @property
    def result(self) -> Result:
        if self.orders_that_fit == self.orders_tried:
            return Result.FITS
        return Result.TIGHT if self.orders_that_fit else Result.STRANDED

    @property
    def succeeds(self) -> bool:
        return not (self.stranded or self.blocked or self.lost)

    @property
    def harm(self) -> tuple[int, ...]:
        return len(self.stranded), len(self.blocked), len(self.lost), len(self.victims), len(self.casualties)

    @property
    def severity(self) -> tuple[int, ...]:
        return list(Result).index(self.result), *self.harm

    def then(self, later: "Outcome") -> "Outcome":
        """This outcome, followed by that of another change."""
        placements = {each.pod.uid: each for each in self.placements}
        origins = {uid: each.origin for uid, each in placements.items()}
        for each in later.placements:
            placements[each.pod.uid] = Placement(each.pod, origins.get(each.pod.uid, each.origin))
        for pod in (
            *later.lost,
            *(each.pod for each in (*later.stranded, *later.casualties, *later.still_pending)),
        ):
            placements.pop(pod.uid, None)
        workloads = {each.workload: each for each in self.workloads}
        for survival in later.workloads:
            earlier = workloads.get(survival.workload, survival)
            workloads[survival.workload] = structs.replace(survival, before=earlier.before)
        worse = max(later, self, key=lambda each: each.severity[0])
        return replace(
            worse,
            placements=list(placements.values()),
            stranded=self.stranded + later.stranded,
            still_pending=[each for each in self.still_pending if each.pod.uid not in placements],
            casualties=self.casualties + later.casualties,
            workloads=list(workloads.values()),
            loss_kind=later.loss_kind or self.loss_kind,
            blocked=self.blocked + later.blocked,
            lost=self.lost + later.lost,
            victims=self.victims + later.victims,
            returned=self.returned + later.returned,
            notes=self.notes + later.notes,
            unchecked=self.unchecked + later.unchecked,
            after=later.after,
            copies=self.copies,
            may_need_more_copies=self.may_need_more_copies or later.may_need_more_copies,
        )


def has_run_out_of(copies: list[set[str]], placements: list[Placement], stranded: list[Unplaced]) -> bool:
    """Whether more copies might help. One that stayed empty shows that the stranded pods can't use them."""
    used = {each.pod.node for each in placements if not each.pod.eviction.daemon}
    # A gang leaves every copy empty until there are enough for all of its members.
    in_gangs = sum(bool(each.pod.membership.gangs) for each in stranded)
    return bool(stranded) and any(names <= used or len(names) < in_gangs for names in copies)


def usage_of(cluster: Cluster) -> Usage:
    names = [name for name, node in cluster.nodes.items() if not (node.unschedulable or is_silent(node))]
    planes = (Plane.ALLOCATABLE, Plane.REQUESTED, Plane.DAEMON, Plane.RESERVED)
    reserving = (name for name, held in cluster.reservations.by_node.items() if held)
    reserved = {name: cluster.ledger.read(Plane.RESERVED, name) for name in reserving}
    layout = Layout(dict(cluster.nodes), list(cluster.pods.values()), reserved)
    usage = Usage(len(names), {plane: Counter() for plane in planes}, layout)
    rows = list(map(cluster.ledger.row, names))
    for resource in {resource for name in names for resource in cluster.nodes[name].allocatable}:
        for plane, sums in usage.planes.items():
            sums[resource] = sum(map(cluster.ledger.column(plane, resource).__getitem__, rows))
    return usage
