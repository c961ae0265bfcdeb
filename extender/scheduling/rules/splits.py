"""A workload's next pod goes to the pool that the planner says is due, or to the next one that has room."""

from collections.abc import Callable, Hashable, Iterator
from typing import ClassVar

from extender.config.preference import ANY_NAME
from extender.config.split import Split, read_split
from extender.model.pod import Pod
from extender.scheduling.replica_planner import next_due
from extender.scheduling.rule import CycleState, DomainLimit, Obstacle, Remedy, ReplicaLimits, Rule
from extender.state.cluster import Cluster
from extender_core.fit import Check
from extender_core.offer import Offer, Verdict

_UNBOUNDED = 2**63


class Splits(Rule):
    name = "split"
    phrases: ClassVar = {
        "full": "in no pool of the pod's split that is under its maximum",
        "due": "not in pool {}, which is due in the pod's split",
    }

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return pod.split and (pod.split, pod.workload)

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.split is None

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return _split_of(pod) is not None

    def final_checks(
        self, cycle: CycleState, offer: Offer, whole_cluster: Callable[[], Offer] | None
    ) -> list[Check]:
        if (split := _split_of(cycle.pod)) is None:
            return []
        pools = cycle.cluster.columns.label(split.label)

        def with_room(judged: Offer) -> set[str]:
            # A contested pool keeps its turn, since the watch will soon tell whether it has room.
            best = judged.best_verdicts(pools.column)
            return {pools.values[each] for each in best if each and best[each] <= Verdict.CONTESTED}

        sizes = {pool: size for pool, size in _sizes(cycle, split).items() if size < _maximum(split, pool)}
        due, offered = _due(cycle.pod, split, sizes), with_room(offer)
        if due is not None and due not in offered:
            usable = offered | with_room(whole_cluster()) if whole_cluster else offered
            due = _due(cycle.pod, split, {pool: size for pool, size in sizes.items() if pool in usable})
        code = "full" if due is None else "due"
        reason = self.reason(f"node(s) were {self.phrases[code].format(due)}", code, due)
        return [pools.check(reason, [] if due is None else [due])]

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        text = "give its split a pool with room, or drop the split"
        yield Remedy(self.name, text, 3, Pod.without_split)

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        """A split passes over a pool that is full, so only its maximums bound the count."""
        if (split := _split_of(cycle.pod)) is None:
            return
        rooms = {pool: _maximum(split, pool) - size for pool, size in _sizes(cycle, split).items()}
        for node in list(limits.rooms):
            if cycle.cluster.nodes[node].labels.get(split.label) not in rooms:
                del limits.rooms[node]
                limits.stops[node] = Obstacle(self.name, "in no pool of the pod's split")
        limits.domains.append(
            DomainLimit(split.label, Obstacle(self.name, "its split's maxReplicas"), rooms, 0)
        )


def _split_of(pod: Pod) -> Split | None:
    """A pod whose annotation can't be read is placed as if it had none."""
    split = pod.split and read_split(pod.split)
    return split if isinstance(split, Split) else None


def _sizes(cycle: CycleState, split: Split) -> dict[str, int]:
    """How many of the workload's pods each pool has, with those on their way."""
    pools = cycle.cluster.columns.label(split.label)
    counts = pools.count(cycle.cluster.workloads.siblings(cycle.pod))
    names = pools.numbers if ANY_NAME in split.pools else split.pools
    return {pool: counts.get(pool, 0) for pool in names if pool in pools.numbers}


def _maximum(split: Split, pool: str) -> int:
    most = (split.pools.get(pool) or split.pools[ANY_NAME]).max_replicas
    return _UNBOUNDED if most is None else most


def _due(pod: Pod, split: Split, sizes: dict[str, int]) -> str | None:
    # The planner gives a pool of weight 0 only its minimum. Here it is also the last resort.
    due = next_due(split.pools, sizes, pod.workload or "")
    return min(sizes, default=None) if due is None else due
