"""Lets the waiting pods take their turns inside a fork, for the sidecar and the gate controller alike."""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.queueing.gang_placement import Seat, Seating, seats_without_nodes, without_holds
from extender.queueing.order import who_is_next
from extender.queueing.pod_sets import PodSet, has_started, pod_sets_of, total_of
from extender.scheduling.queue_room import (
    backfill_seconds,
    exceeded_max,
    fits_queue,
    is_overdue,
    rooms,
    scales_up,
    share_for_weight,
)
from extender.scheduling.rule import OutOfTurn
from extender.state.cluster import Cluster
from extender.state.placeholders import HeldPlace
from extender.state.queues.classes import ClassKey, Cursor, EquivalenceClass, GangKey, Path, Rank, Standing
from extender.state.queues.gangs import Gang
from extender_core.offer import Offer

# Where the work must be bounded, this many pods or lanes of each queue are looked at.
MOST_VISITS = 64


class Turn(NamedTuple):
    pod_class: ClassKey
    rank: Rank
    seats: list[Seat]
    starts: bool = True  # If not, it has waited out its backfill time, and the seats are only kept for it.
    terms: Terms | None = None  # These are given if a whole gang takes the turn.


class _Head(NamedTuple):
    rank: Rank
    pod_class: EquivalenceClass
    wants: list[PodSet]
    terms: Terms | None


class Turns:
    """Each turn is applied to the cluster as it is yielded, so the caller must hold a fork.

    `takes_part` chooses the lanes. In each queue, no more than `most_visits` pods or lanes are looked at.
    """

    def __init__(
        self,
        cluster: Cluster,
        evaluate: OutOfTurn,
        takes_part: Callable[[EquivalenceClass, Rank], bool],
        most_visits: float = math.inf,
        stand_aside: Container[str] | None = None,
    ) -> None:
        self._cluster, self._line = cluster, cluster.waiting
        self._seating, self._bind = Seating(cluster, evaluate), evaluate.bind
        self._takes_part, self._most_visits = takes_part, most_visits
        # By default these are the pods whose bindings fail, since they may not be able to use the room.
        self._stand_aside = cluster.assumed.failing if stand_aside is None else stand_aside
        self._gangs_done: set[GangKey] = set()
        # In a long backlog every pod is overdue, so room is kept for only the first of each queue.
        self._keeping: set[Path] = set()

    def take(self, paths: Iterable[Path], until: tuple[Path, Rank] | None = None) -> Iterator[Turn]:
        """Yields the turns of these queues in order. It ends when a pod at `until` would be next."""
        yield from self._complete_gangs()
        cursors = {path: Cursor(self._line.queues[path]) for path in paths if path in self._line.queues}
        heads: dict[Path, _Head] = {}

        def find_head(path: Path) -> None:
            heads.pop(path, None)
            if head := self._head(path, cursors[path], until[1] if until and until[0] == path else None):
                heads[path] = head

        for path in cursors:
            find_head(path)
        share_of = partial(share_for_weight, self._cluster)
        while heads:
            ranks = dict([until] if until else []) | {path: head.rank for path, head in heads.items()}
            path = who_is_next(ranks, share_of)
            if path not in heads:
                return
            if turn := self._attempt(heads[path], cursors[path]):
                yield turn
            find_head(path)

    def _complete_gangs(self) -> Iterator[Turn]:
        """A gang that has started only in part goes first, since its room is wasted until the rest follow."""
        line, holds = self._line, self._cluster.holds
        most = None if self._most_visits == math.inf else int(self._most_visits)
        keys = set(islice(chain(holds.by_gang, line.partly_started), most))
        gangs = [gang for key in keys if (gang := line.gangs.get(key)) and gang.waiting.heads]
        for gang in sorted(gangs, key=lambda each: each.waiting.heads[0]):
            cursor = Cursor(gang.waiting)
            while cursor.visits < self._most_visits and (found := cursor.peek()):
                rank, pod_class = found
                pod = pod_class.pods[rank.uid]
                held = holds.open_to(pod, gang.key, pod_class.key.task_group)
                # An ungated member needs no turn for the room that is held for it.
                is_due = pod_class.key.standing is Standing.GATED if held else gang.key in line.partly_started
                if not (
                    is_due
                    and pod_class.key.standing is not Standing.ADMITTED
                    and self._takes_part(pod_class, rank)
                ):
                    cursor.advance(rank, pod_class, skip_lane=True)
                elif rank.uid in self._stand_aside:
                    cursor.advance(rank, pod_class, skip_lane=False)
                elif turn := self._attempt(_Head(rank, pod_class, [PodSet.of(pod)], None), cursor, held):
                    yield turn

    def _head(self, path: Path, cursor: Cursor, before: Rank | None) -> _Head | None:
        """The queue's first pod or gang that a quick look doesn't rule out."""
        cluster, classes = self._cluster, self._line.queues.get(path)
        if classes is None:
            return None
        least, most_visits = classes.least, self._most_visits
        left = [(room, least[name]) for _, name, room in rooms(cluster, path, least)]
        if any(room <= 0 for room, _ in left):
            return None
        lacks_nodes = self._seating.is_known_to_lack(least) and not scales_up(cluster, path)
        if lacks_nodes or any(room < amount for room, amount in left):
            # None of them can start, so all that is left is to keep room for one near the front.
            may_keep = path not in self._keeping and backfill_seconds(cluster, path) < math.inf
            most_visits = min(most_visits, MOST_VISITS) if may_keep else 0
        while cursor.visits < most_visits and (found := cursor.peek()):
            rank, pod_class = found
            if before is not None and rank >= before:
                return None
            if rank.uid in self._stand_aside:
                cursor.advance(rank, pod_class, skip_lane=False)
                continue
            head = self._describe(rank, pod_class) if self._takes_part(pod_class, rank) else None
            if head and (self._may_start(head) or self._may_keep(head)):
                return head
            cursor.advance(rank, pod_class, skip_lane=True)
        return None

    def _describe(self, rank: Rank, pod_class: EquivalenceClass) -> _Head | None:
        pod, key = pod_class.pods[rank.uid], pod_class.key.gang
        gang: Gang | None = self._line.gangs[key] if key else None
        if gang is None or (terms := gang.terms) is None:
            return _Head(rank, pod_class, [PodSet.of(pod)], None)
        if key in self._gangs_done or self._cluster.holds.open_to(pod, key, pod_class.key.task_group):
            return None
        if has_started(self._cluster, gang) or gang.admitted:
            return _Head(rank, pod_class, [PodSet.of(pod)], None)
        if isinstance(terms, Terms) and (wants := pod_sets_of(self._cluster, gang, terms, pod)):
            return _Head(rank, pod_class, wants, terms)
        return None

    def _may_start(self, head: _Head) -> bool:
        if not fits_queue(self._cluster, head.pod_class.key.path, total_of(head.wants)):
            return False
        return self._needs_no_node(head) or not any(map(self._seating.is_known_to_lack_room, head.wants))

    def _may_keep(self, head: _Head) -> bool:
        cluster, path = self._cluster, head.pod_class.key.path
        if path in self._keeping or not is_overdue(cluster, path, head.rank) or self._is_shut_out(head):
            return False
        total = total_of(head.wants)
        # While its queue is quite full, nodes that were kept for it would only stand idle.
        has_freed_room = all(room > 0 for _, _, room in rooms(cluster, path, total))
        return has_freed_room and not exceeded_max(cluster, path, total)

    def _is_shut_out(self, head: _Head) -> bool:
        """Whether it names a queue that is not open to its namespace."""
        account = self._cluster.account_for(head.wants[0].example)
        return self._cluster.queues.route(account).forbidden is not None

    def _needs_no_node(self, head: _Head) -> bool:
        key = head.pod_class.key
        return key.standing is Standing.GATED and scales_up(self._cluster, key.path)

    def _attempt(self, head: _Head, cursor: Cursor, held: Iterable[HeldPlace] = ()) -> Turn | None:
        cluster, (rank, pod_class, wants, terms) = self._cluster, head
        key, pod = pod_class.key, wants[0].example
        is_uniform = pod_class.is_uniform
        cursor.advance(rank, pod_class, skip_lane=False)
        seats = self._seat_where_held(head, list(held)) if held else self._seat(head)
        starts = bool(seats)
        if not starts and self._may_keep(head) and (seats := self._seating.seat_when_emptied(wants)):
            self._keeping.add(key.path)
        if terms and key.gang:
            self._gangs_done.add(key.gang)
        elif not starts and (is_uniform or not self._may_start(head) or self._seating.lacks_room(wants[0])):
            cursor.skip(pod_class)
        for seat in seats:
            if seat.node is not None:
                self._bind(cluster, seat.pod, seat.node)
            elif seat.pod.gates:
                cluster.waiting.set_released(seat.pod.uid, cluster.unix_time())
            else:
                cluster.holds.add(HeldPlace(seat.pod, None, cluster.account_for(pod), math.inf))
        return Turn(key, rank, seats, starts, terms) if seats else None

    def _seat(self, head: _Head) -> list[Seat]:
        pod = head.wants[0].example
        if not self._may_start(head) or self._is_shut_out(head):
            return []
        if head.terms:
            seats = self._seating.seat_together(head.wants)
        elif node := self._seating.node_for(pod):
            seats = [Seat(pod, node)]
        else:
            seats = []
            self._seating.lacks_room(head.wants[0])  # This spares the other lanes of the same shape.
        return seats or (seats_without_nodes(head.wants) if self._needs_no_node(head) else [])

    def _seat_where_held(self, head: _Head, held: list[HeldPlace]) -> list[Seat]:
        cluster, pod = self._cluster, head.wants[0].example
        nodes = list({each.node for each in held if each.node})
        if node := self._seating.node_for(pod, Offer.of(cluster.ledger, nodes)):
            return [Seat(pod, node)]
        with without_holds(cluster, held):
            return self._seat(head)
