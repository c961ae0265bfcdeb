"""Admits the waiting pods in their order inside a fork, for the sidecar and the gate controller alike."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.queueing.domains import nodes_large_enough, outside_reach
from extender.queueing.gang_placement import Shortages, place_together, place_when_emptied, without_nodes
from extender.queueing.pod_sets import PodSet, fit_their_queues, has_started, pod_sets_of, total_of
from extender.queueing.reclaimed import reclaimed_for
from extender.scheduling.evaluator import passes_any, without_own_room
from extender.scheduling.guarantees import is_below_guarantee
from extender.scheduling.placement import bind, find_node
from extender.scheduling.queue_room import (
    backfill_seconds,
    exceeded_max,
    is_overdue,
    max_that_may_bear,
    rooms,
    scales_up,
    share_for_weight,
)
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender.state.queues.classes import (
    ClassKey,
    Cursor,
    EquivalenceClass,
    GangKey,
    Path,
    Rank,
    Standing,
    size_and_constraints,
)
from extender.state.queues.gangs import Gang
from extender_core.fit import Check, fit
from extender_core.offer import Offer

# Where the work must be bounded, this many pods or classes of each queue are looked at.
MOST_VISITS = 64


class Admitted(NamedTuple):
    key: ClassKey
    rank: Rank
    plan: list[Placeholder]
    starts: bool = True  # If not, it has waited out its backfill time, and the room is only kept for it.
    terms: Terms | None = None  # These are given if a whole gang is admitted.
    completes_gang: bool = False


class _Head(NamedTuple):
    rank: Rank
    pod_class: EquivalenceClass
    pod_sets: list[PodSet]
    terms: Terms | None


class AdmissionCycle:
    """Each pod or gang is placed as it is yielded, so the caller must hold a fork.

    `takes_part` chooses the classes. In each queue, no more than `most_visits` pods or classes are looked at.
    """

    def __init__(
        self,
        cluster: Cluster,
        takes_part: Callable[[EquivalenceClass, Rank], bool],
        most_visits: float = math.inf,
        stand_aside: Container[str] | None = None,
    ) -> None:
        self._cluster, self._waiting = cluster, cluster.waiting
        self._shortages = Shortages(cluster)
        self._takes_part, self._most_visits = takes_part, most_visits
        # By default these are the pods whose bindings fail, since they may not be able to use the room.
        self._stand_aside = cluster.assumed.failing if stand_aside is None else stand_aside
        self._gangs_done: set[GangKey] = set()
        # In a long backlog every pod is overdue, so room is kept for only the first that could use each node.
        # For each queue, these checks pass the nodes that no such pod could use.
        self._unclaimed: dict[Path, list[Check]] = {}
        self._has_unclaimed: dict[Hashable, bool] = {}

    def run(self, paths: Iterable[Path], until: tuple[Path, Rank] | None = None) -> Iterator[Admitted]:
        """Yields the pods and gangs of these queues in order. It ends when a pod at `until` would be next."""
        yield from self._use_reclaimed_room()
        yield from self._complete_gangs()
        cursors = {path: Cursor(self._waiting.queues[path]) for path in paths if path in self._waiting.queues}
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
            path = who_is_next(ranks, share_of, partial(is_below_guarantee, self._cluster))
            if path not in heads:
                return
            if admitted := self._attempt(heads[path], cursors[path]):
                yield admitted
            find_head(path)

    def _use_reclaimed_room(self) -> Iterator[Admitted]:
        placeholders, done = self._cluster.placeholders, set[str]()
        for uid in sorted(placeholders.reclaimed):
            entry = self._waiting.entries.get(uid)
            if uid in done or uid in self._stand_aside or not (entry and (pod_class := entry.pod_class)):
                continue
            if pod_class.key.standing is Standing.ADMITTED or not self._takes_part(pod_class, entry.rank):
                continue
            kept = reclaimed_for(self._cluster, entry.pod)
            for each in kept:
                done.add(each.pod.uid)
                placeholders.drop(each.pod.uid)
            head = self._describe(entry.rank, pod_class)
            cursor = Cursor(self._waiting.queues[pod_class.key.path])
            if head and self._plan(head) and (admitted := self._attempt(head, cursor)):
                yield admitted
            else:
                for each in kept:
                    placeholders.add(each)
            # What was short beside these placeholders may not be short for the next pod, which drops its own.
            self._shortages = Shortages(self._cluster)

    def _complete_gangs(self) -> Iterator[Admitted]:
        """A gang that has started only in part goes first, since its room is wasted until the rest follow."""
        waiting, placeholders = self._waiting, self._cluster.placeholders
        most = None if self._most_visits == math.inf else int(self._most_visits)
        keys = set(islice(chain(placeholders.by_gang, waiting.partly_started), most))
        gangs = [gang for key in keys if (gang := waiting.gangs.get(key)) and gang.waiting.heads]
        for gang in sorted(gangs, key=lambda each: each.waiting.heads[0]):
            cursor = Cursor(gang.waiting)
            while cursor.visits < self._most_visits and (found := cursor.peek()):
                rank, pod_class = found
                pod = pod_class.pods[rank.uid]
                kept = placeholders.open_to(pod, gang.key, pod_class.key.task_group)
                # An ungated member takes its placeholder without waiting for admission.
                standing = pod_class.key.standing
                is_due = standing is Standing.GATED if kept else gang.key in waiting.partly_started
                if not is_due or standing is Standing.ADMITTED or not self._takes_part(pod_class, rank):
                    cursor.advance(rank, pod_class, skip_class=True)
                elif rank.uid in self._stand_aside:
                    cursor.advance(rank, pod_class, skip_class=False)
                elif admitted := self._attempt(_Head(rank, pod_class, [PodSet.of(pod)], None), cursor, kept):
                    yield admitted._replace(completes_gang=True)

    def _head(self, path: Path, cursor: Cursor, before: Rank | None) -> _Head | None:
        """The queue's first pod or gang that a quick look doesn't rule out."""
        cluster, classes = self._cluster, self._waiting.queues.get(path)
        if classes is None:
            return None
        least, most_visits = classes.least, self._most_visits
        left = [(room, least[name]) for _, name, room in rooms(cluster, path, least)]
        if any(room <= 0 for room, _ in left):
            return None
        lacks_nodes = self._shortages.is_known_for(least) and not scales_up(cluster, path)
        if lacks_nodes or any(room < amount for room, amount in left):
            # None of them can start, so all that is left is to keep room for one near the front.
            may_keep = backfill_seconds(cluster, path) < math.inf
            most_visits = min(most_visits, MOST_VISITS) if may_keep else 0
        while cursor.visits < most_visits and (found := cursor.peek()):
            rank, pod_class = found
            if before is not None and rank >= before:
                return None
            if rank.uid in self._stand_aside:
                cursor.advance(rank, pod_class, skip_class=False)
                continue
            head = self._describe(rank, pod_class) if self._takes_part(pod_class, rank) else None
            if head and (self._may_start(head) or self._may_keep(head)):
                return head
            cursor.advance(rank, pod_class, skip_class=True)
        return None

    def _describe(self, rank: Rank, pod_class: EquivalenceClass) -> _Head | None:
        pod, key = pod_class.pods[rank.uid], pod_class.key.gang
        gang: Gang | None = self._waiting.gangs[key] if key else None
        if gang is None or (terms := gang.terms) is None:
            return _Head(rank, pod_class, [PodSet.of(pod)], None)
        if key in self._gangs_done or self._cluster.placeholders.open_to(pod, key, pod_class.key.task_group):
            return None
        if has_started(self._cluster, gang) or gang.admitted:
            return _Head(rank, pod_class, [PodSet.of(pod)], None)
        if isinstance(terms, Terms) and (pod_sets := pod_sets_of(self._cluster, gang, terms, pod)):
            return _Head(rank, pod_class, pod_sets, terms)
        return None

    def _may_start(self, head: _Head) -> bool:
        if not fit_their_queues(self._cluster, head.pod_class.key.path, head.pod_sets):
            return False
        return self._needs_no_node(head) or not any(map(self._shortages.is_known, head.pod_sets))

    def _may_keep(self, head: _Head) -> bool:
        cluster, path = self._cluster, head.pod_class.key.path
        if not is_overdue(cluster, path, head.rank) or self._is_shut_out(head):
            return False
        if path in self._unclaimed and not all(
            self._could_use_unclaimed(path, each) for each in head.pod_sets
        ):
            return False
        total = total_of(head.pod_sets)
        # While its queue is quite full, nodes that were kept for it would only stand idle.
        has_freed_room = all(room > 0 for _, _, room in rooms(cluster, path, total))
        return has_freed_room and not exceeded_max(cluster, path, total)

    def _could_use_unclaimed(self, path: Path, pod_set: PodSet) -> bool:
        alike = path, len(self._unclaimed[path]), size_and_constraints(pod_set.example)
        if alike not in self._has_unclaimed:
            fit(offer := nodes_large_enough(self._cluster, pod_set.example), self._unclaimed[path])
            self._has_unclaimed[alike] = passes_any(offer)
        return self._has_unclaimed[alike]

    def _keep_room(self, head: _Head) -> list[Placeholder]:
        cluster, path = self._cluster, head.pod_class.key.path
        if plan := place_when_emptied(cluster, head.pod_sets, self._unclaimed.get(path, ())):
            examples = {size_and_constraints(each.example): each.example for each in head.pod_sets}
            self._unclaimed.setdefault(path, []).extend(
                outside_reach(cluster, pod) for pod in examples.values()
            )
        return plan

    def _is_shut_out(self, head: _Head) -> bool:
        """Whether it names a queue that is not open to its namespace, or can't be counted against its max."""
        cluster = self._cluster
        route = cluster.queues.route(cluster.account_for(head.pod_sets[0].example))
        unseen = (max_that_may_bear(cluster, route.charged, each.example) for each in head.pod_sets)
        return route.forbidden is not None or any(unseen)

    def _needs_no_node(self, head: _Head) -> bool:
        key = head.pod_class.key
        return key.standing is Standing.GATED and scales_up(self._cluster, key.path)

    def _attempt(self, head: _Head, cursor: Cursor, kept: Iterable[Placeholder] = ()) -> Admitted | None:
        cluster, (rank, pod_class, pod_sets, terms) = self._cluster, head
        key, pod = pod_class.key, pod_sets[0].example
        is_uniform = pod_class.is_uniform
        cursor.advance(rank, pod_class, skip_class=False)
        plan = self._plan_on_placeholders(head, list(kept)) if kept else self._plan(head)
        starts = bool(plan)
        if not starts and self._may_keep(head):
            plan = self._keep_room(head)
        if terms and key.gang:
            self._gangs_done.add(key.gang)
        elif not starts and (
            is_uniform or not self._may_start(head) or self._shortages.lacks_room(pod_sets[0])
        ):
            cursor.skip(pod_class)
        for placeholder in plan:
            if placeholder.node is not None:
                bind(cluster, placeholder.pod, placeholder.node)
            elif placeholder.pod.gates:
                cluster.waiting.set_ungated(placeholder.pod.uid, cluster.unix_time())
            else:
                cluster.placeholders.add(placeholder._replace(account=cluster.account_for(pod)))
        return Admitted(key, rank, plan, starts, terms) if plan else None

    def _plan(self, head: _Head) -> list[Placeholder]:
        pod = head.pod_sets[0].example
        if not self._may_start(head) or self._is_shut_out(head):
            return []
        if head.terms:
            plan = place_together(self._cluster, head.pod_sets)
        elif node := find_node(self._cluster, pod):
            plan = [Placeholder(pod, node)]
        else:
            plan = []
            self._shortages.lacks_room(head.pod_sets[0])  # This spares the other classes of the same size.
        return plan or (without_nodes(head.pod_sets) if self._needs_no_node(head) else [])

    def _plan_on_placeholders(self, head: _Head, kept: list[Placeholder]) -> list[Placeholder]:
        cluster, pod = self._cluster, head.pod_sets[0].example
        nodes = list({each.node for each in kept if each.node})
        if node := find_node(self._cluster, pod, Offer.of(cluster.ledger, nodes)):
            return [Placeholder(pod, node)]
        with without_own_room(cluster, pod):
            return self._plan(head)


def who_is_next(
    heads: Mapping[Path, Rank],
    share_of: Callable[[str], float | None],
    is_owed: Callable[[Path], bool] = lambda path: False,
) -> Path:
    """Priority goes first, then a guarantee, then fair share between siblings with a weight, then age."""
    lowness = min(rank.lowness for rank in heads.values())

    def first_among(paths: list[Path], depth: int) -> Path:
        if len(paths) == 1:
            return paths[0]
        siblings: dict[str | None, list[Path]] = {}
        for path in paths:
            siblings.setdefault(path[-depth] if len(path) >= depth else None, []).append(path)
        weighted, rest = [], []
        for queue, below in siblings.items():
            path = first_among(below, depth + 1)
            if queue is None or len(siblings) == 1 or (share := share_of(queue)) is None:
                rest.append(path)
            else:
                weighted.append((share, heads[path], path))
        # A sibling without a weight takes no part in the sharing, so it competes with the winner by age.
        return min([*rest, min(weighted)[2]] if weighted else rest, key=heads.__getitem__)

    highest = [path for path, rank in heads.items() if rank.lowness == lowness]
    return first_among(list(filter(is_owed, highest)) or highest, 1)
