"""Plays a change in a fork, in one order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from extender.analysis.simulate.drain import Drain, as_its_owner_sees, to_evict
from extender.analysis.simulate.hooks import play_release
from extender.analysis.simulate.orders import ArrivalOrder
from extender.analysis.simulate.outage import LostNodes, displace_for_either_kind
from extender.analysis.simulate.outcome import LossKind, Outcome, Placement, Unplaced, has_run_out_of
from extender.analysis.simulate.release import Update, title_of
from extender.analysis.simulate.rollouts.on_each_node import OnEachNode
from extender.analysis.simulate.rollouts.start import add_replica
from extender.analysis.simulate.scheduler import Scheduler
from extender.analysis.simulate.survival import Census, judge_workloads
from extender.analysis.simulate.trial import ON_AN_UNREACHABLE_NODE, Earlier, Trial
from extender.analysis.simulate.under_way import RolloutsUnderWay
from extender.disruption.silent_nodes import is_unreachable
from extender.model.pod import Pod
from extender.model.units import counted
from extender.scheduling.rules.api_admission import about_admission
from extender.state.cluster import Cluster
from extender.workloads.new_node import add_nodes_like


@dataclass(frozen=True)
class Change:
    copies: Mapping[str, int] = field(default_factory=dict)  # by the node that is copied
    lose: Sequence[str] = ()
    drain: Sequence[str] = ()
    release: Sequence[Update] = ()
    pending: Sequence[Pod] = ()  # These are Pending already, and compete for the room.
    excused: Set[str] = frozenset()  # The change is not to blame if the pods with these UIDs stay Pending.
    extra: Sequence[Pod] = ()  # Autoscalers and CronJobs add these.
    scaled: Mapping[str, int] = field(default_factory=dict)  # Their workloads want this many, by title.
    delete_emptydir_data: bool = False
    loss_kind: LossKind | None = None  # None stands for both.
    census: Census | None = None  # This shows the cluster before the loss.
    earlier: Earlier = field(default_factory=Earlier)

    @property
    def wanted(self) -> dict[str, int]:
        return {**self.scaled, **{each.title: each.replicas for each in self.release}}

    def each_way(self, cluster: Cluster) -> list["Change"]:
        """A loss must be survived both as a deletion and as an outage."""
        if self.loss_kind or not self.lose:
            return [self]
        census = self.census or Census(cluster, self.wanted)
        return [replace(self, loss_kind=kind, census=census) for kind in LossKind]

    def is_a_way_of(self, other: "Change") -> bool:
        """Whether the two differ in no more than the kind of their loss."""
        return vars(self) | {"loss_kind": other.loss_kind} == vars(other)


class _Begun(NamedTuple):
    """A trial that has gone only as far as both kinds of loss agree."""

    trial: Trial
    came_with_copies: set[str]
    hopeless: set[str]
    census: Census | None
    gone: dict[str, list[Pod]]  # These pods have left the lost nodes.


class _Evictions(NamedTuple):
    """A trial whose pods have left their nodes, and the controllers that go on with it."""

    trial: Trial
    lost: LostNodes | None
    drain: Drain
    came_with_copies: set[str]
    hopeless: set[str]


class CommonStart:
    """All of a change that is the same in every way and order. Make it inside a fork."""

    def __init__(self, scheduler: Scheduler, change: Change, *, plays_once: bool = False) -> None:
        self.change, cluster = change, scheduler.cluster
        self.added = [add_nodes_like(cluster, *each) for each in change.copies.items()]
        self.scheduler = Scheduler(cluster, scheduler.progress) if self.added else scheduler
        # Where pods compete for the added nodes, an order has its effect even before any pod leaves.
        has_contest = any(without_room or change.pending for _, without_room in self.added)
        self.begun = None if has_contest or plays_once else self.begin(ArrivalOrder(0))
        # Only the changes that share a census are played in more than one way.
        if self.begun and change.census:
            self.begun.gone.update(displace_for_either_kind(self.begun.trial, change.lose, change.census))

    def begin(self, order: ArrivalOrder) -> _Begun:
        cluster, change = self.scheduler.cluster, self.change
        trial = Trial(self.scheduler, order, change.earlier)
        came_with_copies, hopeless = _start_copies(trial, change, self.added)
        leaving = (pod for name in (*change.lose, *change.drain) for pod in to_evict(cluster, name))
        trial.foresee(map(as_its_owner_sees, leaving))
        census = (change.census or Census(cluster, change.wanted)) if change.lose else None
        return _Begun(trial, came_with_copies, hopeless, census, {})


class Start:
    """All of one way of a change that is the same in every order. Make it inside a fork."""

    def __init__(self, common: CommonStart, change: Change) -> None:
        self._common, self._change, self._added = common, change, common.added
        self.scheduler, self._cluster = common.scheduler, common.scheduler.cluster
        begun = common.begun
        self._evictions = begun and self._evict(begun._replace(trial=begun.trial.copy(begun.trial.order)))

    @contextmanager
    def playing(self, order: int) -> Iterator[tuple[Trial, Outcome]]:
        """Inside the block, the cluster is as the change leaves it."""
        with self._cluster.fork():
            if (shared := self._evictions) is None:
                own = self._evict(self._common.begin(ArrivalOrder(order)))
            else:
                own = shared._replace(trial=shared.trial.copy(ArrivalOrder(order)), drain=shared.drain.copy())
            yield own.trial, self._finish(own)

    def _evict(self, begun: _Begun) -> _Evictions:
        cluster, change = self._cluster, self._change
        trial, came_with_copies, hopeless, census, gone = begun
        kind = change.loss_kind or LossKind.DELETION
        lost = LostNodes(trial, change.lose, kind, census, gone) if census else None
        drain = Drain(cluster, change.drain, delete_emptydir_data=change.delete_emptydir_data)
        for pod in change.extra:
            add_replica(trial, pod)
        # A release begins before the drain does, at a pace that depends on the order.
        if not change.release:
            drain.step(trial)
        return _Evictions(trial, lost, drain, came_with_copies, hopeless)

    def _finish(self, evictions: _Evictions) -> Outcome:
        change, (trial, lost, drain, came_with_copies, hopeless) = self._change, evictions
        if change.drain and trial.order.drains_unevenly:
            trial.between_workloads = drain.follow_up
        rollouts = play_release(trial, change.release, [drain.step, RolloutsUnderWay(change.release).step])
        if lost:
            lost.finish(trial)
        # Nobody wants a node agent back on a node that was drained.
        drained = set(change.drain)
        evicted = {uid for uid, pod in trial.displaced.items() if pod.eviction.daemon and pod.node in drained}
        outcome = _outcome_of(trial, {*change.excused, *hopeless, *evicted}, came_with_copies)
        if lost:
            outcome.loss_kind = change.loss_kind
            stalled = {each.update.title for each in rollouts if each.left_over()}
            judge_workloads(trial, outcome, lost.census, lost.names, lost.held, stalled)
        outcome.blocked = list(drain.blocked(trial, change.release))
        for each in rollouts:
            if left := each.left_over():
                outcome.notes.append(
                    f"The rollout of {each.update.title} stalls with {counted(left, 'old pod')} left."
                )
            if isinstance(each, OnEachNode) and not each.matches_a_node:
                outcome.notes.append(f"{each.update.title} matches no node, so it has no pods.")
        if self._added:
            outcome.copies = [set(names) for names, _ in self._added]
            outcome.may_need_more_copies = has_run_out_of(
                outcome.copies, outcome.placements, outcome.stranded
            ) or bool(lost and outcome.stranded and lost.would_resume_with(set().union(*outcome.copies)))
        return outcome


@contextmanager
def playing(scheduler: Scheduler, change: Change, order: int) -> Iterator[tuple[Trial, Outcome]]:
    """Plays only one order. Inside the block, the cluster is as the change leaves it."""
    with scheduler.cluster.fork():
        start = Start(CommonStart(scheduler, change, plays_once=True), change)
        with start.playing(order) as played:
            yield played


def _start_copies(
    trial: Trial, change: Change, added: Sequence[tuple[list[str], list[tuple[Pod, str]]]]
) -> tuple[set[str], set[str]]:
    """Lets DaemonSets' pods and the Pending pods compete for the added nodes.

    Returns the UIDs of the former that had to wait, and of those among them that the original lacks too.
    """
    cluster, own, hopeless = trial.cluster, set(), set()
    highest = max((pod.priority for pod in change.pending if not pod.eviction.daemon), default=None)
    late: list[Pod] = []
    for original, (names, without_room) in zip(change.copies, added, strict=True):
        running = {title_of(pod) for pod in cluster.placed.on(original) if pod.node}
        for pod, node in without_room:
            trial.create(pod, on=node)
            own.add(pod.uid)
            if title_of(pod) not in running:
                hopeless.add(pod.uid)
        agents = (pod for name in names[:1] for pod in cluster.placed.on(name) if title_of(pod) in running)
        trial.unchecked |= {each.what: each for pod in agents for each in about_admission(cluster, pod)}
        # A DaemonSet's pod is made only once the node is ready, and by then the Pending pods have been tried.
        if highest is not None:
            pods = (pod for name in names for pod in cluster.placed.on(name))
            late += [pod for pod in pods if pod.eviction.daemon and pod.priority <= highest]
    trial.run()
    with cluster.reservations.batch():
        for pod in late:
            cluster.remove_pod(pod.uid)
    for pod in change.pending:
        # By the time that a node has been added, every pod has been tried.
        trial.resume(pod, was_tried=pod.unschedulable or bool(added))
    if late:
        trial.run()
        for pod in late:
            trial.create(structs.replace(pod, node=None), on=pod.node)
        trial.run()
    return own | {pod.uid for pod in late}, hopeless


def _outcome_of(trial: Trial, excused: Set[str], came_with_copies: set[str]) -> Outcome:
    outcome = Outcome(lost=trial.lost, victims=trial.victims, order=trial.order.number)
    outcome.notes, outcome.unchecked = list(trial.notes), list(trial.unchecked.values())
    for uid, origin in trial.origins.items():
        if (pod := trial.cluster.pods.get(uid)) and uid not in trial.waiting and uid not in came_with_copies:
            if pod.eviction.daemon and is_unreachable(trial.cluster.nodes[pod.node or ""]):
                # The change is not to blame, since the node was unreachable before it.
                outcome.still_pending.append(Unplaced(pod, {}, pod.node, ON_AN_UNREACHABLE_NODE))
                continue
            outcome.placements.append(Placement(pod, origin))
            if origin and not pod.eviction.daemon and trial.cluster.nodes[pod.node or ""].unschedulable:
                outcome.returned.append(pod)
    if trial.waiting:
        excused = {*excused, *_given_way(trial, outcome.placements, excused)}
    for uid, pod in trial.waiting.items():
        unplaced = Unplaced(pod, trial.refusals[uid], trial.pins.get(uid), trial.causes.get(uid))
        (outcome.still_pending if uid in excused else outcome.stranded).append(unplaced)
    return outcome


def _given_way(trial: Trial, placements: list[Placement], excused: Set[str]) -> Iterator[str]:
    """A Pending replica may take a displaced sibling's place, which leaves the workload as it was."""
    started = Counter(each.pod.workload for each in placements if each.pod.uid in excused)
    for uid, pod in trial.waiting.items():
        is_interchangeable = pod.owner and pod.owner.kind in ("ReplicaSet", "ReplicationController", "Job")
        if is_interchangeable and uid in trial.displaced and uid not in excused and started[pod.workload]:
            started[pod.workload] -= 1
            yield uid
