"""A queue takes back its guarantee, from queues that borrowed it or from its own pods of lower priority."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from extender.config.gangs import Terms
from extender.disruption.stops import StartGoal
from extender.disruption.victims import Victim
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.domains import selected_nodes
from extender.queueing.pod_sets import PodSet, pod_sets_of
from extender.scheduling.guarantees import claimed, guarantees_for
from extender.scheduling.queue_room import rooms
from extender.scheduling.upstream.node_resources_fit import plain_limits
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey, Path
from extender.state.queues.tree import add_to
from extender_core.fit import count_copies
from extender_core.ledger import Plane


@dataclass(frozen=True)
class Reclaim(StartGoal):
    cause, event_reason = "guarantee", "Reclaimed"

    outranked: Amounts = field(default_factory=dict)  # what its queue's pods of lower priority hold
    _known_lacking: list[set[str]] = field(default_factory=list)  # One search asks thousands of times.

    def is_entitled(self, cluster: Cluster) -> bool:
        """Whether any victim at all could be due to it."""
        guarantees = guarantees_for(cluster, self.path, self.total)
        return any(self._stays_within(cluster, *each) for each in guarantees) or self._outranks(cluster)

    def allows(self, cluster: Cluster, victims: Sequence[Victim]) -> bool:
        freed: dict[str, dict[str, int]] = {}
        for victim in victims:
            for path, held in victim.charges.items():
                if not self._is_due(cluster, victim, path):
                    return False
                for queue in (each for each in path if each not in self.path):
                    add_to(freed.setdefault(queue, {}), held)
        return all(self._can_spare(cluster, queue, amounts) for queue, amounts in freed.items())

    def has_a_claim_on(self, cluster: Cluster, victim: Victim) -> bool:
        def borrows(queue: str, guaranteed: Amounts) -> bool:
            used = cluster.usage.by_queue[queue]
            return any(used.get(name, 0) > amount for name, amount in guaranteed.items())

        return all(
            self._is_due(cluster, victim, path)
            and all(borrows(*each) for each in guarantees_for(cluster, set(path) - set(self.path), held))
            for path, held in victim.charges.items()
        )

    def is_last_resort(self, victim: Victim) -> bool:
        """One of its own would only take the room from a borrower in turn."""
        return self.path in victim.charges

    def purpose(self, cluster: Cluster) -> str:
        return f"so that queue {self.path[0]} gets its guarantee for {self.name}"

    def _is_due(self, cluster: Cluster, victim: Victim, path: Path) -> bool:
        if path == self.path:
            return victim.priority < self._priority and self._outranks(cluster)
        # Below the queue that both share, the highest guarantee decides.
        guarantees = guarantees_for(cluster, (each for each in self.path if each not in path), self.total)
        return bool(guarantees) and self._stays_within(cluster, *guarantees[-1])

    def _stays_within(self, cluster: Cluster, queue: str, guaranteed: Amounts) -> bool:
        counted: dict[str, int] = {}
        for pod in filter(cluster.waiting.is_admitted, self.pods):
            add_to(counted, pod.charge)
        return all(
            claimed(cluster, queue, name) - counted.get(name, 0) + self.total[name] <= amount
            for name, amount in guaranteed.items()
        )

    @cached_property
    def _priority(self) -> int:
        return min(pod.priority for pod in self.pods)

    def _outranks(self, cluster: Cluster) -> bool:
        """Whether the guarantee would cover it, if that went to the queue's pods in the order of priority."""
        guarantees = guarantees_for(cluster, self.path, self.total)
        if not (guarantees and all(pod.may_preempt for pod in self.pods)):
            return False
        queue, guaranteed = guarantees[0]
        raised = {name: amount + self.outranked.get(name, 0) for name, amount in guaranteed.items()}
        return bool(self.outranked) and self._stays_within(cluster, queue, raised)

    def _can_spare(self, cluster: Cluster, queue: str, freed: Amounts) -> bool:
        """The queue must be borrowing, or it would take the room back, and must keep its guarantee."""
        used = cluster.usage.by_queue[queue]
        for _, guaranteed in guarantees_for(cluster, [queue], freed):
            over = {name: used.get(name, 0) - amount for name, amount in guaranteed.items()}
            borrowed, unused = (
                {name for name in over if over[name] > 0},
                {name for name in over if over[name] < 0},
            )
            if not borrowed or any(0 <= over[name] < freed[name] for name in over):
                return False
            # To borrow memory that is not wanted costs no guaranteed cpu. Nothing costs guaranteed GPUs.
            lacking = self._lacking(cluster) if unused else set()
            return not (any("/" in name for name in unused) or (unused & lacking and not borrowed & lacking))
        return True

    def _lacking(self, cluster: Cluster) -> set[str]:
        """The resources that would each keep it waiting, even if there were enough of the others."""
        if not self._known_lacking:
            names = {
                name for _, name, room in rooms(cluster, self.path, self.total) if room < self.total[name]
            }
            for pod, number, *_ in self.pod_sets:
                limits = plain_limits(cluster, pod, Plane.EXPECTED)
                names.update(
                    each.resource
                    for each in limits
                    if count_copies(selected_nodes(cluster, pod), [each], number) < number
                )
            self._known_lacking.append(names)
        return self._known_lacking[0]


def waiting_goals(cluster: Cluster, passed_over: Container[str]) -> Iterator[Reclaim]:
    """The pods and gangs that wait in queues with a guarantee, in order. One stands for its like.

    The pods whose UIDs are in `passed_over` are left out, each with its gang.
    """
    queues, seen = cluster.policy.queues, set[object]()
    guaranteed = {name for name, queue in queues.items() if queue.guaranteed}
    entries = [
        (each.rank, each.pod, each.pod_class.key)
        for each in (cluster.waiting.entries.values() if guaranteed else ())
        if each.pod_class
        and not guaranteed.isdisjoint(each.pod_class.key.path)
        and each.pod.uid not in passed_over
    ]

    @cache
    def outranked(path: Path, priority: int) -> Amounts:
        held: dict[str, int] = {}
        for pod in cluster.pods.values():
            if (
                pod.node
                and pod.priority < priority
                and cluster.queues.route(cluster.account_for(pod)).charged == path
            ):
                add_to(held, pod.charge)
        return held

    for _, pod, key in sorted(entries, key=lambda each: each[0]):
        if (unit := key.gang or (key, pod.workload)) not in seen:
            seen.add(unit)
            pod_sets = pod_sets_for(cluster, pod, key.gang)
            goal = Reclaim(pod_sets, key.path, key.gang, outranked(key.path, key.priority))
            if pod_sets and not any(each.uid in passed_over for each in goal.pods):
                yield goal


def pod_sets_for(cluster: Cluster, pod: Pod, key: GangKey | None) -> list[PodSet]:
    """What must start with the pod. It is empty if room is not all that those pods lack."""
    if cluster.queues.route(cluster.account_for(pod)).forbidden:
        return []
    gang = cluster.waiting.gangs.get(key) if key else None
    if gang is None or (terms := gang.terms) is None:
        return [PodSet.of(pod)]
    pod_sets = pod_sets_of(cluster, gang, terms) if isinstance(terms, Terms) else None
    if pod_sets is None or any(each.source is None for each in pod_sets):
        return []
    # A fork rebuilds the classes that the PodSets read their pods from.
    fixed = [each._replace(source=tuple(each.pods())) for each in pod_sets]
    return fixed or [PodSet.of(pod)]
