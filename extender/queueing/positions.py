"""A waiting pod's position in its queue, and what it waits for."""

from collections.abc import Hashable
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.units import show_shortage
from extender.queueing.admission import admit
from extender.queueing.cycle import MOST_VISITS
from extender.queueing.gang_placement import place_together
from extender.queueing.gangs import Hindrance, ReadyGang, examine
from extender.queueing.pod_sets import has_started
from extender.scheduling.evaluator import evaluate
from extender.scheduling.queue_room import exceeded_max, rooms
from extender.state.cluster import Cluster
from extender.state.queues.classes import EquivalenceClass, Path, Rank, Standing
from extender.state.queues.gangs import Gang
from extender.state.queues.waiting import Entry


class Position(NamedTuple):
    queue: str
    position: int  # from 1; a gang that has not started takes one place
    length: int
    waits_for: str

    def __str__(self) -> str:
        place = f"number {self.position:,} of {self.length:,} in line in {self.queue}"
        return f"It is {place}, and waits for {self.waits_for}."


class Positions:
    """It numbers a queue once, when it is first asked about, so make a new one for each report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._positions: dict[Path, dict[Hashable, int]] = {}
        self._needs: dict[Hashable, str | None] = {}

    def of(self, pod: Pod) -> Position | None:
        """None unless the pod waits in a configured queue, in a gang or behind the gate."""
        cluster = self._cluster
        entry = cluster.waiting.entries.get(pod.uid)
        pod_class = entry.pod_class if entry else None
        if entry is None or pod_class is None or pod_class.key.standing is Standing.ADMITTED:
            return None
        path = pod_class.key.path
        positions = self._positions.get(path) or self._positions.setdefault(path, self._number(path))
        ticket = self._ticket(pod_class, entry.rank)
        position = positions.setdefault(ticket, len(positions) + 1)
        alike = ticket if self._goes_as_one(entry.gang) or not pod_class.is_uniform else pod_class.key
        if alike not in self._needs:
            self._needs[alike] = self._need(entry, path)
        last_step = "berth control to lift its gate" if pod.gates else "the scheduler"
        waits_for = self._needs[alike]
        if waits_for is None:
            # It may pass those ahead that don't fit. Further back, finding that out is not worth the time.
            may_go = position <= MOST_VISITS and admit(cluster, pod).evaluation.passes
            waits_for = last_step if position == 1 or may_go else "its turn"
        return Position(cluster.queues.route(entry.account).queue, position, len(positions), waits_for)

    def _number(self, path: Path) -> dict[Hashable, int]:
        waiting, positions = self._cluster.waiting, dict[Hashable, int]()
        tickets = [
            (pod_class.key.gang not in waiting.partly_started, rank, self._ticket(pod_class, rank))
            for pod_class in waiting.queues[path]
            for rank in pod_class.ranks
        ]
        for _, _, ticket in sorted(tickets):
            positions.setdefault(ticket, len(positions) + 1)
        return positions

    def _ticket(self, pod_class: EquivalenceClass, rank: Rank) -> Hashable:
        gang = self._cluster.waiting.gangs[pod_class.key.gang] if pod_class.key.gang else None
        return pod_class.key.gang if self._goes_as_one(gang) else rank.uid

    def _goes_as_one(self, gang: Gang | None) -> bool:
        if gang is None or gang.admitted or has_started(self._cluster, gang):
            return False
        return gang.terms is not None

    def _need(self, entry: Entry, path: Path) -> str | None:
        """What the pod would still lack if it were first in its queue."""
        cluster, pod = self._cluster, entry.pod
        if forbidden := cluster.queues.route(entry.account).forbidden:
            return f"queue {forbidden} to be opened to its namespace"
        found = examine(cluster, entry.gang, pod) if entry.gang and self._goes_as_one(entry.gang) else None
        if isinstance(found, Hindrance):
            return f"its gang, which {found.text}"
        if isinstance(found, ReadyGang):
            fits = place_together(cluster, found.pod_sets)
            return None if fits else f"room on nodes for its gang of {found.terms.size}"
        requests = pod.charge
        if exceeded := exceeded_max(cluster, path, requests):
            return "a larger max for {1} in queue {0}".format(*exceeded)
        if evaluate(cluster, pod).passes:
            return None
        for queue, name, room in rooms(cluster, path, requests):
            if requests[name] > room:
                return f"{show_shortage(name, requests[name] - room)} to be freed in queue {queue}"
        return "room on a node"
