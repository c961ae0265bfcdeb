"""A change, played in one order. Controllers delete and create pods, and the scheduler places them."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.analysis.simulate.gates import NO_POLICY, ungated
from extender.analysis.simulate.orders import ArrivalOrder
from extender.analysis.simulate.scheduler import Found, Refusals, Scheduler
from extender.disruption.attachments import sharing_an_attachment
from extender.disruption.preemption import leaving_victims
from extender.disruption.silent_nodes import is_unreachable, never_stops
from extender.model.controllers import JobSpec
from extender.model.owners import applied_as
from extender.model.pod import Health, Pod, State
from extender.model.shapes import GATE
from extender.model.unchecked import Unchecked
from extender.scheduling.evaluator import equivalence_class
from extender.scheduling.placement import bind
from extender.scheduling.rule import Scope
from extender.scheduling.rules.api_admission import AdmissionRefusals, ResourceQuotas
from extender.workloads.daemon_sets import next_in_place_of
from extender.workloads.replacements import Successor

# Among pods of one priority, a DaemonSet's come first, and then those that were Pending already.
_PINNED, _UNTRIED, _UNSCHEDULABLE, _NEW = range(4)
_NOT_COPIED = {"scheduler", "cluster", "order", "_earlier", "_queue", "_serial"}
ON_AN_UNREACHABLE_NODE = "it tolerates the taint of an unreachable node, and is placed on one"


class Victim(NamedTuple):
    pod: Pod
    preemptor: Pod


class Earlier(NamedTuple):
    """What an earlier trial did to the owners, which the cluster does not show."""

    successors: Mapping[str, Successor] = {}  # by UID
    failures: Mapping[str | None, int] = {}  # by Job, and by pod's UID


class Trial:
    """It changes the cluster, so make it inside a fork. A pod's replacement keeps its name and its UID."""

    def __init__(self, scheduler: Scheduler, order: ArrivalOrder, earlier: Earlier) -> None:
        self.scheduler, self.order, self.cluster = scheduler, order, scheduler.cluster
        self._earlier = earlier
        self.changed_pods = self.cluster.follow_pods()
        self.waiting: dict[str, Pod] = {}  # by UID, as are the next four
        self.origins: dict[str, str | None] = {}  # This is the node that each pod left, if any.
        self.pins: dict[str, str] = {}  # These pods can go to only one node.
        self.choices: dict[str, int] = {}  # About this many nodes would have taken each pod that was placed.
        self.refusals: dict[str, Refusals] = {}
        self.causes: dict[str, str] = {}  # This says why a waiting pod has not been made.
        self.displaced: dict[str, Pod] = {}  # These are the pods as they were on their nodes.
        self.lingering: set[str] = set()  # The old pods with these UIDs never stop.
        self.unchecked: dict[str, Unchecked] = {}
        self.notes: list[str] = []
        self.lost: list[Pod] = []  # Nothing will replace these.
        self.victims: list[Victim] = []
        # This logs 1 for each pod that becomes ready, and -1 for each ready pod that is displaced.
        self.readiness: list[tuple[Pod, int]] = []
        self.shares_attachments = False  # If so, even a lone pod's fate hangs on the node that it gets.
        # This controller acts after each workload's pods, without waiting for the rest to be placed.
        self.between_workloads: Callable[[Trial], bool] | None = None
        self._unattached: dict[str, Pod] = {}  # These have a node, but their volume is on another.
        self._successors: dict[str, Successor] = {}
        self._failures: Counter[str | None] = Counter()  # by Job, and by pod's UID
        self._failed_jobs: set[str | None] = set()
        self._unmade: dict[str, int] = {}  # Each of these pods has its StatefulSet's first ordinal.
        self._behind: dict[str, list[tuple[Any, ...]]] = {}  # by the sibling that they wait for
        self._ready_below: dict[tuple[str, str], int] = {}  # A StatefulSet is ready up to this ordinal.
        self._queue: list[tuple[Any, ...]] = []
        self._parked: list[tuple[Any, ...]] = []
        self._refused_alike: dict[Hashable, Refusals] = {}
        self._changed_since_parking = False
        self._serial = count()

    def copy(self, order: ArrivalOrder) -> "Trial":
        """The trial as it would stand in another order. No pod may have been tried yet."""
        assert not (self.choices or self._parked or self._behind)
        other = Trial(self.scheduler, order, self._earlier)
        for name, value in vars(self).items():
            if value and name not in _NOT_COPIED:
                setattr(other, name, copy(value))
        if order.number == self.order.number == 0:
            # This order draws no ranks.
            other._queue, other._serial = self._queue.copy(), count(next(self._serial))
            return other
        for entry in sorted(self._queue, key=itemgetter(-2)):
            group, pod = entry[1], entry[-1]
            other._push(pod, group, entry[2:-2] if group == _UNTRIED else order.rank(pod))
        return other

    def as_earlier(self) -> Earlier:
        return Earlier(self._successors, self._failures)

    def exists(self, uid: str) -> bool:
        return uid in self.waiting or uid in self.cluster.pods

    def is_available(self, uid: str) -> bool:
        pod = self.cluster.pods.get(uid)
        return pod is not None and pod.node is not None and pod.health is not Health.UNHEALTHY

    def is_ready(self, namespace: str, name: str) -> bool:
        pod = self.cluster.pod_named(namespace, name)
        return pod is not None and not pod.terminating and self.is_available(pod.uid)

    def create(
        self, pod: Pod, on: str | None = None, first_ordinal: int | None = None, job: JobSpec | None = None
    ) -> None:
        """With `first_ordinal`, it is made only when its siblings from there up to its own are ready."""
        self._successors[pod.uid] = self.scheduler.replacements.successor_of_new(pod, job, first_ordinal)
        self._wait(pod, None, on or pod.node, first_ordinal)

    def strand(self, pod: Pod, cause: str, origin: str | None = None) -> None:
        """Records a pod that is wanted, but that its controller does not make."""
        self.waiting[pod.uid], self.refusals[pod.uid], self.causes[pod.uid] = pod, {}, cause
        self.origins.setdefault(pod.uid, origin)

    def resume(self, pod: Pod, *, was_tried: bool) -> None:
        """Lets a pod that is Pending already compete for the room. Each try moves it in the queue."""
        for victim in leaving_victims(self.cluster, pod):
            self.cluster.remove_pod(victim.uid)
        pod = ungated(self.cluster, pod) if pod.gates else pod
        pod = replace(pod, nominated=None, state=State.RUNNING, health=Health.HEALTHY)
        self.cluster.put_pod(pod)
        self.waiting[pod.uid], self.origins[pod.uid] = pod, None
        if pod.eviction.daemon and (node := pod.constraints.pinned_to):
            self.pins[pod.uid] = node
        if was_tried:
            self._push(pod, _UNSCHEDULABLE, self.order.rank(pod))
        else:
            self._push(pod, _UNTRIED, (pod.created, pod.key))

    def foresee(self, pods: Iterable[Pod]) -> None:
        """Asks what would replace these pods, before a release changes their owners."""
        for pod in pods:
            self.successor(pod)

    def successor(self, pod: Pod) -> Successor:
        if pod.uid not in self._successors:
            self._successors[pod.uid] = self._look_up(pod)
        return self._successors[pod.uid]

    def is_replaced_regardless(self, pod: Pod) -> bool:
        """Whether its replacement is the same, whether or not the pod stops and its node stays."""
        successor = self.successor(pod)
        if (new := successor.pod) is None or pod.owner is None or pod.terminating:
            return False
        has_charges = new.admission and new.admission.charges
        is_limited = successor.failures_left is not None or successor.retries_left is not None
        return successor.overlaps and not (is_limited or new.node or has_charges)

    def change_successor(self, pod: Pod, first_ordinal: int | None) -> None:
        """The pod's owner has a new template. That also counts if the pod has only just been displaced."""
        uid = pod.uid
        self._successors[uid] = self.scheduler.replacements.successor_of_new(pod, None, first_ordinal)
        if uid in self.displaced and uid in self.waiting:
            self._replace(self.displaced[uid])

    def displace(self, pod: Pod, *, lingers: bool = False) -> None:
        """Takes a pod off its node, for its controller to replace. One that `lingers` never stops."""
        if pod.owner and pod.workload in self._failed_jobs:
            return
        self._count_as_gone(pod)
        # A StatefulSet waits until its pod has gone. The others have replaced a terminating pod already.
        if pod.owner is None or (pod.terminating and pod.owner.kind != "StatefulSet"):
            self.cluster.remove_pod(pod.uid)
            if not pod.terminating:
                self.lost.append(pod)
        else:
            self.displaced[pod.uid] = pod
            if lingers:
                self.lingering.add(pod.uid)
            self._replace(pod)

    def _count_as_gone(self, pod: Pod) -> None:
        if self._ready_below:
            self._ready_below.pop(_siblings(pod), None)
        if pod.health is Health.HEALTHY and not pod.terminating:
            self.readiness.append((pod, -1))

    def _look_up(self, pod: Pod) -> Successor:
        if pod.eviction.daemon:
            return Successor(next_in_place_of(self.cluster, pod))
        return self._earlier.successors.get(pod.uid) or self.scheduler.replacements.successor(pod)

    def _replace(self, old: Pod) -> None:
        successor = self.successor(old)
        if successor.unchecked:
            self.unchecked.setdefault(successor.unchecked.what, successor.unchecked)
        if successor.failures_left is not None and self._fail(old.workload) > successor.failures_left:
            return self._fail_job(old)
        if successor.retries_left is not None and self._fail(old.uid) > successor.retries_left:
            successor = Successor(None, lost="is displaced more often than backoffLimitPerIndex allows")
        self._changed_since_parking = True
        if (new := successor.pod) is None:
            self.delete(old.uid)
            if successor.lost:
                self.lost.append(old)
                self.notes.append(f"{old.key} {successor.lost}.")
        elif old.uid in self.lingering and old.owner and not successor.overlaps:
            self.cluster.remove_pod(old.uid)
            cause = f"its {old.owner.kind} waits for the old pod to stop, which its node can't confirm"
            self.strand(_fresh(new), cause, old.node)
        elif new.node and new.node not in self.cluster.nodes:
            self.cluster.remove_pod(old.uid)
            self.strand(_fresh(new), f"its template names the node {new.node}, which is gone", old.node)
        else:
            pin = old.node if old.eviction.daemon else new.node
            self._wait(new, old.node, pin, successor.first_ordinal)
        return None

    def _fail(self, key: str | None) -> int:
        """Counts one more failure of a Job or a pod, and returns how many it has had."""
        self._failures[key] += 1
        return self._failures[key] + self._earlier.failures.get(key, 0)

    def _fail_job(self, last: Pod) -> None:
        """A Job that fails deletes the rest of its pods."""
        self._failed_jobs.add(last.workload)
        pods = {each.uid: each for each in self.cluster.pods_in(last.namespace)} | self.waiting
        own = (pod for pod in pods.values() if pod.workload == last.workload and not pod.terminating)
        # The cluster's own order depends on the trials that came before.
        for pod in sorted(own, key=lambda each: each.name):
            if pod.node and pod.uid != last.uid:
                self._count_as_gone(pod)
            self.lost.append(self.displaced.get(pod.uid, pod))
            self.delete(pod.uid)
        kind, name = applied_as(last)
        self.notes.append(
            f"{kind} {last.namespace}/{name} fails, since each displaced pod counts against backoffLimit. "
            "A podFailurePolicy that ignores DisruptionTarget would prevent that."
        )

    def delete(self, uid: str) -> None:
        if pod := self.cluster.pods.get(uid):
            self._ready_below.pop(_siblings(pod), None)
        self.waiting.pop(uid, None)
        self.cluster.remove_pod(uid)
        self._retry_parked()

    def run(self, controllers: Sequence[Callable[["Trial"], bool]] = ()) -> None:
        """Goes on until nothing more can happen. A controller returns whether it deleted or made any pod."""
        while True:
            acted = [self._attach(), *(each(self) for each in controllers)]
            if self._queue or any(acted):
                self._schedule()
            elif self._parked and self._changed_since_parking:
                self._retry_parked()
            else:
                return

    def _wait(self, pod: Pod, origin: str | None, pin: str | None, first_ordinal: int | None) -> None:
        if pod.extras.gates or pod.extras.was_gated:
            if GATE in pod.gates and self.cluster.policy.is_stock:
                self.unchecked[NO_POLICY.what] = NO_POLICY
            pod = ungated(self.cluster, pod)
        pod = _fresh(pod)
        self.scheduler.expect_priority(pod.priority)
        self._changed_since_parking = True
        self.causes.pop(pod.uid, None)
        self._unmade.pop(pod.uid, None)
        if origin is not None:
            self.cluster.remove_pod(pod.uid)
        if first_ordinal is None:
            self._make(pod)
        else:
            self._unmade[pod.uid] = first_ordinal
        self.waiting[pod.uid] = pod
        self.origins.setdefault(pod.uid, origin)
        if pin is not None:
            self.pins[pod.uid] = pin
        self._push(pod, _NEW if pin is None else _PINNED, self.order.rank(pod))

    def _make(self, pod: Pod) -> None:
        # A pod enters the cluster only when it is tried, but a gang can't start without all its members.
        if pod.membership.gangs and not pod.node:
            self.cluster.put_pod(pod)

    def _unready_sibling(self, pod: Pod, first: int) -> str | None:
        """The pod that an OrderedReady StatefulSet waits for, before it makes this one."""
        name, _, suffix = pod.name.rpartition("-")
        ordinal, key = int(suffix), _siblings(pod)
        # The nearest comes first, so that each pod that becomes ready wakes only the next.
        if ordinal > first and not self.is_ready(pod.namespace, f"{name}-{ordinal - 1}"):
            return f"{name}-{ordinal - 1}"
        for earlier in range(self._ready_below.get(key, first), ordinal):
            if not self.is_ready(pod.namespace, f"{name}-{earlier}"):
                return f"{name}-{earlier}"
            self._ready_below[key] = earlier + 1
        return None

    def _is_held_back(self, entry: tuple[Any, ...]) -> bool:
        pod: Pod = entry[-1]
        if (first := self._unmade.get(pod.uid)) is None:
            return False
        if sibling := self._unready_sibling(pod, first):
            cause = f"its StatefulSet is OrderedReady, and does not make it until {sibling} is ready"
            if pod.membership.gangs:
                cause += "; a gang waits for all its members, so it needs podManagementPolicy: Parallel"
            self.strand(pod, cause)
            self._behind.setdefault(f"{pod.namespace}/{sibling}", []).append(entry)
            return True
        del self._unmade[pod.uid]
        self.causes.pop(pod.uid, None)
        self._make(pod)
        return False

    def _push(self, pod: Pod, group: int, rank: Iterable[Any]) -> None:
        first = math.inf if group == _NEW and self.order.ignores_priority else -pod.priority
        heapq.heappush(self._queue, (first, group, *rank, next(self._serial), pod))

    def _schedule(self) -> None:
        while self._queue:
            entry = heapq.heappop(self._queue)
            pod: Pod = entry[-1]
            if self.waiting.get(pod.uid) is not pod or (self._unmade and self._is_held_back(entry)):
                continue
            found = self._find_node(pod)
            if isinstance(found, Found):
                bind(self.cluster, pod, found.node)
                self.choices[pod.uid] = found.choices
                self._changed_since_parking = True
                if is_unreachable(self.cluster.nodes[found.node]) and not pod.eviction.daemon:
                    self._keep_from_starting(pod, ON_AN_UNREACHABLE_NODE)
                elif pod.volumes.claims and (cause := self._why_unattached(pod)):
                    self._keep_from_starting(pod, cause)
                    self._unattached[pod.uid] = pod
                else:
                    self._start(pod)
                if self.between_workloads and self._queue and self._queue[0][-1].workload != pod.workload:
                    self.between_workloads(self)
            else:
                if not self._parked:
                    self._changed_since_parking = False
                self.refusals[pod.uid] = found
                self._parked.append((-pod.priority, *entry[1:]))
                if pod.uid not in self.cluster.pods and _can_wait_in_the_cluster(pod, found):
                    self.cluster.put_pod(pod)
                    if pod.admission and pod.admission.charges:
                        self._refused_alike.clear()  # The quota may have no room for the next one.

    def _start(self, pod: Pod) -> None:
        del self.waiting[pod.uid]
        self.readiness.append((pod, 1))
        for woken in self._behind.pop(pod.key, ()) if self._behind else ():
            heapq.heappush(self._queue, woken)

    def _keep_from_starting(self, pod: Pod, cause: str) -> None:
        """The pod keeps the room on its node."""
        self.cluster.put_pod(replace(self.cluster.pods[pod.uid], health=Health.UNHEALTHY))
        self.strand(pod, cause)

    def _why_unattached(self, pod: Pod) -> str | None:
        for claim, other in sharing_an_attachment(self.cluster, pod):
            if never_stops(self.cluster, other):
                return f"its volume {claim.spec.volume_name} stays attached to the unreachable node"
            self.shares_attachments = True
            if other.node != self.cluster.pods[pod.uid].node and other.uid not in self.waiting:
                return (
                    f"its ReadWriteOnce claim {claim.metadata.name} stays attached to {other.node}; "
                    "pods that share it need one node, or strategy: Recreate"
                )
        return None

    def _attach(self) -> bool:
        """Starts the pods whose volumes have been let go. Returns whether there were any."""
        started = len(self.readiness)
        for uid, pod in list(self._unattached.items()):
            if self.waiting.get(uid) is not pod:
                del self._unattached[uid]
            elif not self._why_unattached(pod):
                del self._unattached[uid], self.causes[uid]
                self.cluster.put_pod(replace(self.cluster.pods[uid], health=Health.HEALTHY))
                self._start(pod)
        return len(self.readiness) > started

    def _find_node(self, pod: Pod) -> Found | Refusals:
        pin, random = self.pins.get(pod.uid), self.order.random
        if self._refused_alike and (known := self._refused_alike.get(self._class_of(pod))) is not None:
            return known
        found = self.scheduler.find_node(pod, random, pin)
        if isinstance(found, Found):
            return found
        if preemption := self.scheduler.find_victims(pod, self.order, pin):
            for victim in preemption.victims:
                self.displace(victim)
                if not victim.terminating:
                    self.victims.append(Victim(victim, pod))
            self._retry_parked()
            return Found(preemption.node, 1)
        self._refused_alike[self._class_of(pod)] = found
        return found

    def _class_of(self, pod: Pod) -> Hashable:
        has_its_quota = bool(pod.admission and pod.admission.charges) and pod.uid in self.cluster.pods
        alike = equivalence_class(self.cluster, pod, Scope.ALL)
        return self.pins.get(pod.uid), pod.may_preempt, has_its_quota, alike

    def _retry_parked(self) -> None:
        self._refused_alike.clear()
        while self._parked:
            heapq.heappush(self._queue, self._parked.pop())


def _siblings(pod: Pod) -> tuple[str, str]:
    return pod.namespace, pod.name.rpartition("-")[0]


def _can_wait_in_the_cluster(pod: Pod, refusals: Refusals) -> bool:
    """A stored pod would inherit its predecessor's ephemeral claims, use quota, or be bound by `nodeName`."""
    is_refused = any(each.rule in (AdmissionRefusals.name, ResourceQuotas.name) for each in refusals)
    was_never_made = pod.admission and pod.admission.charges and is_refused
    return not (pod.eviction.ephemeral_claim or was_never_made or pod.node)


def _fresh(pod: Pod) -> Pod:
    """A pod that has just been made. It is taken to become ready once it has a node."""
    return replace(
        pod,
        created="",
        started="",
        state=State.RUNNING,
        health=Health.HEALTHY,
        terminating=False,
        nominated=None,
        extras=replace(pod.extras, gates=(), simulated=True),
    )
