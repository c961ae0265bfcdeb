"""A change, played in one order. Controllers delete and create pods, and the scheduler places them."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.analysis.simulate.orders import ArrivalOrder
from extender.analysis.simulate.scheduler import Found, Refusals, Scheduler
from extender.disruption.preemption import leaving_victims
from extender.model.pod import Health, Pod, State
from extender.scheduling.evaluator import equivalence_class, unplaced
from extender.scheduling.placement import bind
from extender.scheduling.rule import Scope

# Among pods of one priority, a DaemonSet's come first, and then those that were Pending already.
_PINNED, _PENDING, _NEW = range(3)


class Victim(NamedTuple):
    pod: Pod
    preemptor: Pod


class Trial:
    """It changes the cluster, so make it inside a fork. A pod's replacement keeps its name and its UID."""

    def __init__(self, scheduler: Scheduler, order: ArrivalOrder) -> None:
        self.scheduler, self.order, self.cluster = scheduler, order, scheduler.cluster
        self.waiting: dict[str, Pod] = {}  # by UID, as are the next four
        self.origins: dict[str, str | None] = {}  # This is the node that each pod left, if any.
        self.pins: dict[str, str] = {}  # These pods can go to only one node.
        self.choices: dict[str, int] = {}  # About this many nodes would have taken each pod that was placed.
        self.refusals: dict[str, Refusals] = {}
        self.causes: dict[str, str] = {}  # This says why a waiting pod has not been made.
        self.lost: list[Pod] = []  # Nothing will replace these.
        self.victims: list[Victim] = []
        # This logs 1 for each pod that becomes ready, and -1 for each ready pod that is displaced.
        self.readiness: list[tuple[Pod, int]] = []
        self._replacements: dict[str, Pod] = {}
        self._queue: list[tuple[Any, ...]] = []
        self._parked: list[tuple[Any, ...]] = []
        self._refused_alike: dict[Hashable, Refusals] = {}
        self._changed_since_parking = False
        self._serial = count()

    def exists(self, uid: str) -> bool:
        return uid in self.waiting or uid in self.cluster.pods

    def is_available(self, uid: str) -> bool:
        pod = self.cluster.pods.get(uid)
        return pod is not None and pod.node is not None and pod.health is not Health.UNHEALTHY

    def create(self, pod: Pod, on: str | None = None) -> None:
        self.scheduler.expect_priority(pod.priority)
        self._wait(_fresh(pod), None, on or pod.node)

    def strand(self, pod: Pod, cause: str, origin: str | None = None) -> None:
        """Records a pod that is wanted, but that its controller does not make."""
        self.waiting[pod.uid], self.refusals[pod.uid], self.causes[pod.uid] = pod, {}, cause
        self.origins.setdefault(pod.uid, origin)

    def resume(self, pod: Pod) -> None:
        """Let a pod that is Pending already compete for the room."""
        for victim in leaving_victims(self.cluster, pod):
            self.cluster.remove_pod(victim.uid)
        pod = replace(pod, nominated=None, state=State.RUNNING, health=Health.HEALTHY)
        self.cluster.put_pod(pod)
        self.waiting[pod.uid], self.origins[pod.uid] = pod, None
        if pod.eviction.daemon and (node := pod.constraints.pinned_to):
            self.pins[pod.uid] = node
        self._push(pod, _PENDING, (pod.created, pod.key))

    def foresee(self, pods: Iterable[Pod]) -> None:
        """Asks what would replace these pods, before the going of one changes the answer for another."""
        replacements = self.scheduler.replacements
        for pod in pods:
            if replacements.obstacle(pod) is None:
                self._replacements[pod.uid] = replace(replacements.of(pod), admission=None)

    def displace(self, pod: Pod) -> None:
        """Take a pod off its node. Its controller, if it has one, makes a replacement."""
        if pod.health is Health.HEALTHY and not pod.terminating:
            self.readiness.append((pod, -1))
        # A StatefulSet waits until its pod has gone. The others have replaced a terminating pod already.
        if pod.owner is None or (pod.terminating and pod.owner.kind != "StatefulSet"):
            self.cluster.remove_pod(pod.uid)
            if not pod.terminating:
                self.lost.append(pod)
        elif pod.eviction.daemon:
            self._wait(_fresh(unplaced(self.cluster, pod)), pod.node, pod.node)
        else:
            self._wait(_fresh(self._replacements.get(pod.uid, pod), node=None), pod.node, None)

    def delete(self, uid: str) -> None:
        self.waiting.pop(uid, None)
        self.cluster.remove_pod(uid)
        self._retry_parked()

    def run(self, controllers: Sequence[Callable[["Trial"], bool]] = ()) -> None:
        """Goes on until nothing more can happen. A controller returns whether it deleted or made any pod."""
        while True:
            acted = [each(self) for each in controllers]
            if self._queue or any(acted):
                self._schedule()
            elif self._parked and self._changed_since_parking:
                self._retry_parked()
            else:
                return

    def _wait(self, pod: Pod, origin: str | None, pin: str | None) -> None:
        self._changed_since_parking = True
        # A pod enters the cluster only when it is tried, but a gang can't start without all its members.
        if pod.membership.gangs and not pod.node:
            self.cluster.put_pod(pod)
        elif origin is not None:
            self.cluster.remove_pod(pod.uid)
        self.waiting[pod.uid] = pod
        self.origins.setdefault(pod.uid, origin)
        if pin is not None:
            self.pins[pod.uid] = pin
        self._push(pod, _NEW if pin is None else _PINNED, self.order.rank(pod))

    def _push(self, pod: Pod, group: int, rank: tuple[Any, ...]) -> None:
        heapq.heappush(self._queue, (-pod.priority, group, rank, next(self._serial), pod))

    def _schedule(self) -> None:
        while self._queue:
            entry = heapq.heappop(self._queue)
            pod: Pod = entry[-1]
            if self.waiting.get(pod.uid) is not pod:
                continue
            found = self._find_node(pod)
            if isinstance(found, Found):
                del self.waiting[pod.uid]
                bind(self.cluster, pod, found.node)
                self.choices[pod.uid] = found.choices
                self.readiness.append((pod, 1))
                self._changed_since_parking = True
            else:
                if not self._parked:
                    self._changed_since_parking = False
                self.refusals[pod.uid] = found
                self._parked.append(entry)
                if pod.uid not in self.cluster.pods and _can_wait_in_the_cluster(pod):
                    self.cluster.put_pod(pod)

    def _find_node(self, pod: Pod) -> Found | Refusals:
        pin, random = self.pins.get(pod.uid), self.order.random
        if self._refused_alike and (known := self._refused_alike.get(self._class_of(pod))) is not None:
            return known
        found = self.scheduler.find_node(pod, random, pin)
        if isinstance(found, Found):
            return found
        if preemption := self.scheduler.find_victims(pod, random, pin):
            for victim in preemption.victims:
                self.displace(victim)
                if not victim.terminating:
                    self.victims.append(Victim(victim, pod))
            self._retry_parked()
            return Found(preemption.node, 1)
        self._refused_alike[self._class_of(pod)] = found
        return found

    def _class_of(self, pod: Pod) -> Hashable:
        return self.pins.get(pod.uid), pod.may_preempt, equivalence_class(self.cluster, pod, Scope.ALL)

    def _retry_parked(self) -> None:
        self._refused_alike.clear()
        while self._parked:
            heapq.heappush(self._queue, self._parked.pop())


def _can_wait_in_the_cluster(pod: Pod) -> bool:
    """A stored pod would inherit its predecessor's ephemeral claims, use quota, or be bound by `nodeName`."""
    return not (pod.eviction.ephemeral_claim or (pod.admission and pod.admission.charges) or pod.node)


def _fresh(pod: Pod, **changes: Any) -> Pod:
    """A pod that has just been made. It is taken to become ready once it has a node."""
    return replace(
        pod,
        created="",
        state=State.RUNNING,
        health=Health.HEALTHY,
        terminating=False,
        nominated=None,
        gates=(),
        **changes,
    )
