"""What a waiting pod or gang needs in order to start."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.gangs import TaskGroup, Terms
from extender.model.claims import DeviceCharge
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.scheduling.queue_room import fits_queue, with_held_claims
from extender.state.cluster import Cluster
from extender.state.queues.classes import Path, Standing
from extender.state.queues.gangs import Gang
from extender.state.queues.tree import add_to


class PodSet(NamedTuple):
    """Some pods that ask for the same. They are listed only on demand, since a gang may be large."""

    example: Pod
    number: int
    source: Iterable[Pod] | None  # None if they don't exist yet.
    without: str = ""  # the UID of a pod in `source` that another PodSet has
    task_group: str | None = None

    @classmethod
    def of(cls, pod: Pod) -> "PodSet":
        return cls(pod, 1, (pod,))

    def pods(self) -> list[Pod]:
        if self.source is not None:
            return list(islice((pod for pod in self.source if pod.uid != self.without), self.number))
        example = self.example
        return [
            replace(example, uid=f"{example.uid} {number}", name=f"{example.name} {number}")
            for number in range(self.number)
        ]


def total_of(pod_sets: Iterable[PodSet]) -> dict[str, int]:
    """What the pods would take of their queue. A claim that they share counts once."""
    total, shared = dict[str, int](), set[DeviceCharge]()
    for pod_set in pod_sets:
        add_to(total, pod_set.example.charge, pod_set.number)
        for each in pod_set.example.device_charges:
            if each.shared_claim and not each.is_allocated:
                add_to(total, each.amounts, (each not in shared) - pod_set.number)
                shared.add(each)
    return total


def total_in(cluster: Cluster, queue: str, pod_sets: Sequence[PodSet]) -> Amounts:
    """Adds the shared claims that have their devices already, and that the queue does not count yet."""
    return with_held_claims(cluster, queue, total_of(pod_sets), (each.example for each in pod_sets))


def fit_their_queues(
    cluster: Cluster, path: Path, pod_sets: Sequence[PodSet], *, admitted: bool = False
) -> bool:
    if not any(each.example.device_charges for each in pod_sets):
        return fits_queue(cluster, path, total_of(pod_sets), admitted=admitted)
    return all(
        fits_queue(cluster, (each,), total_in(cluster, each, pod_sets), admitted=admitted) for each in path
    )


def has_started(cluster: Cluster, gang: Gang) -> bool:
    return bool(gang.placed) or gang.key in cluster.placeholders.by_gang


def pod_sets_of(cluster: Cluster, gang: Gang, terms: Terms, first: Pod | None = None) -> list[PodSet] | None:
    """What the gang lacks of its minimum, or None while it has too few members.

    `first` is a waiting member that must be among them. Unless it is gated itself, no gated member counts.
    """
    pod_sets = [PodSet.of(first)] if first else []
    classes = [
        pod_class
        for pod_class in gang.waiting
        if first is None or first.gates or pod_class.key.standing is not Standing.GATED
    ]
    placed = [cluster.waiting.entries[uid].mark for uid in gang.placed]
    # A manifest stands for all the pods that would be made from it.
    is_manifest = first is not None and first.uid.startswith("template ") and not first.simulated
    may_await = terms.starts_early or is_manifest
    for group in terms.groups:
        missing = group.minimum - sum(mark is not None and mark.task_group == group.name for mark in placed)
        own = [pod_class for pod_class in classes if pod_class.key.task_group == group.name]
        missing -= first is not None and any(first.uid in pod_class.pods for pod_class in own)
        for pod_class in own:
            number = min(missing, len(pod_class.ranks) - (first is not None and first.uid in pod_class.pods))
            if number > 0:
                pod_sets.append(PodSet(pod_class.head, number, pod_class, first.uid if first else ""))
                missing -= number
        if missing > 0 and not may_await:
            return None
        if missing > 0:
            pod_sets.append(PodSet(_awaited(gang, group, first), missing, None, task_group=group.name))
    return pod_sets


def members_of(gang: Gang) -> Iterator[Pod]:
    for pod_class in gang.waiting:
        yield from pod_class
    yield from gang.placed.values()


def _awaited(gang: Gang, group: TaskGroup, first: Pod | None) -> Pod:
    """A pod that stands for the members of a task group that are still to come."""
    member = first or next(members_of(gang))
    # No real pod has a space in its name.
    name = f"{gang.key[2]} {group.name or 'member'}"
    like = group.template or member
    # It has its gang's application, and so its queue, but must not count as a member.
    return replace(
        like,
        uid=f"awaited {gang.key[1]} {member.namespace}/{name}",
        name=name,
        created="",
        membership=replace(
            member.membership, app_id=member.app_id, gangs=(), split=like.split, group=like.group
        ),
        priority=member.priority,
        node=None,
        nominated=None,
    ).with_extras(gates=(), admitted=None, scheduler=member.scheduler)
