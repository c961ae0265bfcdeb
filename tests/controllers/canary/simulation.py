"""A model of the cluster around one CanarySet: its StatefulSets, budget, scheduler and kubelets."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from extender.controllers.canary.cleaning import Delete, chores
from extender.controllers.canary.decide import decide
from extender.controllers.canary.records import Reason, SetStatus, Spec
from extender.controllers.canary.scene import (
    DisruptionBudget,
    MemberObjects,
    OwnedClaim,
    OwnedPod,
    OwnedStatefulSet,
    Scene,
    Site,
)
from extender.controllers.canary.which_member import min_available

PERIOD = 60
TICK = timedelta(seconds=5)
FIELDS = {OwnedStatefulSet: "stateful_set", OwnedPod: "pod", OwnedClaim: "claim"}


@dataclass
class Node:
    zone: str
    slots: int = 100
    cordoned: bool = False
    selected: bool = True
    tainted: bool = False
    # Its kubelet neither starts pods nor confirms their deletion.
    broken: bool = False


def zones(*sizes):
    return {f"z{z}-n{n}": Node(f"z{z}") for z, size in enumerate(sizes) for n in range(size)}


class Simulation:
    def __init__(self, nodes, *, members=5, storage_class="", seed=0, crash_rate=0.0):
        self.nodes = nodes
        self.spec = Spec(members, "pause", PERIOD, storage_class)
        self.seed = seed
        self.random = random.Random(seed)
        self.crash_rate = crash_rate
        self.now = self.attended_since = datetime(2030, 1, 1, tzinfo=UTC)
        self.state = SetStatus()
        self.member_objects = {}
        self.budget = None
        self.budget_is_frozen = False
        self.denied_pods = set()
        self.local_volumes = False
        self.volume_homes = {}
        self.uids = map(str, itertools.count())
        self.moves = []  # (time, member number, node)
        self.visits = []  # (time, node) for each pod that reached a node
        self.results = []
        self.deleted = []
        self.writes = 0

    def scene(self):
        load = Counter(held.pod.node for held in self.member_objects.values() if held.pod)
        sites = {
            name: Site(
                name, node.zone, not node.cordoned, node.selected, not node.tainted, load[name] < node.slots
            )
            for name, node in self.nodes.items()
        }
        return Scene(
            spec=self.spec,
            now=self.now,
            attended_since=self.attended_since,
            seed=str(self.seed),
            sites=sites,
            member_objects=dict(self.member_objects),
            budget=self.budget,
        )

    def held(self, index):
        return self.member_objects.get(index, MemberObjects())

    def put(self, index, **objects):
        self.member_objects[index] = replace(self.held(index), **objects)

    def is_up(self, index):
        pod = self.held(index).pod
        return bool(pod and pod.ready and not pod.deleted_at and pod.node in self.nodes)

    def run(self, periods):
        for _ in range(round(periods * PERIOD / TICK.seconds)):
            self.tick()
        return self

    def run_until(self, reached, periods=100):
        for _ in range(periods * PERIOD // TICK.seconds):
            if reached():
                return
            self.tick()
        raise AssertionError(f"not reached: {self.state}")

    def tick(self):
        self.reconcile()
        for index in list(self.member_objects):
            self.play_kubelet(index)
            self.play_stateful_set(index)
            self.play_scheduler(index)
        if self.budget and not self.budget_is_frozen:
            up = sum(map(self.is_up, self.member_objects))
            self.budget = replace(self.budget, allows_disruption=up > self.budget.min_available)
        self.now += TICK

    def save(self):
        scene = self.scene()
        decision = decide(scene, self.state)
        if decision.moved is not None:
            self.check_move(decision)
            self.moves.append((self.now, decision.moved, decision.state.members[decision.moved].node))
        self.writes += decision.state != self.state
        self.state = decision.state
        self.results += decision.results
        return scene

    def check_move(self, decision):
        assert not self.moves or self.now - self.moves[-1][0] >= self.spec.period
        if self.is_up(decision.moved):
            counted = [index for index, member in enumerate(decision.state.members) if member.in_budget]
            assert all(map(self.is_up, counted)), "a healthy member was moved while another was down"

    def reconcile(self):
        scene = self.save()
        wanted = min_available(self.state.members)
        if self.budget is None or self.budget.min_available != wanted:
            self.budget = DisruptionBudget(wanted, allows_disruption=False)
            self.writes += 1
        for index, found in chores(scene, self.state.members).items():
            for chore in found:
                if self.random.random() < self.crash_rate:
                    self.attended_since = self.now
                    return
                self.writes += 1
                if isinstance(chore, Delete):
                    self.delete(index, chore.target, chore.force)
                else:
                    self.write_stateful_set(index)

    def delete(self, index, target, force=False):
        self.deleted.append(target)
        lingers = isinstance(target, OwnedClaim) or (
            isinstance(target, OwnedPod) and target.node and not force
        )
        self.put(index, **{FIELDS[type(target)]: replace(target, deleted_at=self.now) if lingers else None})

    def write_stateful_set(self, index):
        member, held = self.state.members[index], self.held(index)
        assert not held.name_clash(member.storage_class_name)
        assert not held.stateful_set or held.stateful_set.volume == member.volume, "claim templates are fixed"
        copied = ("visit", "volume", "node", "zone", "image", "storage_class_name")
        workload = OwnedStatefulSet(
            name=f"set-{index}",
            uid=held.stateful_set.uid if held.stateful_set else next(self.uids),
            observed=False,
            **{field: getattr(member, field) for field in copied},
        )
        self.put(index, stateful_set=workload)

    def play_stateful_set(self, index):
        held = self.held(index)
        if held.claim and held.claim.deleted_at and not (held.pod and held.pod.node):
            self.put(index, claim=None)
        if not (workload := held.stateful_set):
            return
        self.put(index, stateful_set=replace(workload, observed=True))
        if held.pod:
            if held.pod.ready and not held.pod.deleted_at and held.pod.visit != workload.visit:
                self.delete(index, held.pod)
        elif index not in self.denied_pods:
            if workload.volume and not self.held(index).claim:
                claim = OwnedClaim(
                    name=f"disk-{index}", uid=next(self.uids), volume=workload.volume, bound=True
                )
                self.volume_homes[claim.uid] = (workload.zone, workload.node)
                self.put(index, claim=claim)
            pod = OwnedPod(
                name=f"set-{index}-0",
                uid=next(self.uids),
                visit=workload.visit,
                volume=workload.volume,
                node="",
                ready=False,
                reason=Reason.UNSCHEDULABLE,
            )
            self.put(index, pod=pod)

    def play_scheduler(self, index):
        held = self.held(index)
        pod, workload = held.pod, held.stateful_set
        if not pod or pod.node or not workload or pod.visit != workload.visit:
            return
        node = self.nodes.get(workload.node)
        load = sum(
            1 for other in self.member_objects.values() if other.pod and other.pod.node == workload.node
        )
        if not node or node.cordoned or node.tainted or load >= node.slots:
            return
        if held.claim:
            zone, home = self.volume_homes[held.claim.uid]
            assert zone == node.zone, "a volume was carried to another zone"
            if self.local_volumes and home != workload.node:
                self.put(index, pod=replace(pod, volume_out_of_reach=True))
                return
        self.put(index, pod=replace(pod, node=workload.node, reason=Reason.NOT_STARTED))
        self.visits.append((self.now, workload.node))

    def play_kubelet(self, index):
        pod = self.held(index).pod
        if pod and pod.node in self.nodes and not self.nodes[pod.node].broken:
            self.put(index, pod=None if pod.deleted_at else replace(pod, ready=True, seconds_to_ready=5))
