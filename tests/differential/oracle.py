"""Where a pod could go, worked out from the manual's rules and the API server's objects alone.

With `rules` of None, only kube-scheduler's own checks of requests and devices apply.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.harness.admission import REFUSED_PREFIX

QUEUE_MAX = "the queue's max"
# kube-scheduler may act on a state this old: it notices only once a second that a volume's pod has gone.
MEMORY_SECONDS = 2.0


@dataclass(frozen=True)
class Pod:
    name: str
    cpu: int
    limit: int
    priority: int = 0
    queued: bool = False
    devices: int = 0
    daemon_of: str | None = None  # The node that a DaemonSet's pod is meant for.
    revision: str | None = None
    bound_to: str | None = None
    nominated_to: str | None = None
    tried: bool = True
    terminating: bool = False
    preempted: bool = False
    refusal: str | None = None  # What its condition last said, if kube-scheduler alone never says that.
    lacked_devices_at: float = math.inf  # When kube-scheduler last said so, if Berth had no part in that.

    @property
    def role(self):
        """What it is called in both plays of a history. A DaemonSet's pods have random names."""
        return f"the DaemonSet's pod for {self.daemon_of}" if self.daemon_of else self.name

    @property
    def unbindable(self):
        return self.name.startswith(REFUSED_PREFIX)


class Abandoned(NamedTuple):
    """The devices of a pod that was deleted while it waited for its volume.

    kube-scheduler had allocated them only in its memory. No claim changes when it frees them, so it does not
    retry the pods that it had refused for want of them, with Berth or without.
    """

    node: str
    devices: int
    at: float


@dataclass(frozen=True)
class Cluster:
    """One moment. Amounts are millicores."""

    nodes: dict[str, int] = field(default_factory=dict)  # Those that are ready, with their cpu.
    pods: dict[str, Pod] = field(default_factory=dict)
    selected: dict[str, str] = field(default_factory=dict)  # By pod: the node that its volume is made for.
    daemon_nodes: frozenset[str] = frozenset()  # Those that the DaemonSet selects.
    daemon_cpu: int = 0
    daemon_revision: str | None = None
    devices: dict[str, int] = field(default_factory=dict)  # By node.
    abandoned: tuple[Abandoned, ...] = ()

    def node_of(self, pod):
        """Where kube-scheduler has placed it, bound or not."""
        return pod.bound_to or self.selected.get(pod.name)

    def waiting(self):
        return [pod for pod in self.pods.values() if not self.node_of(pod) and not pod.terminating]

    def without(self, names):
        return replace(self, pods={name: pod for name, pod in self.pods.items() if name not in names})

    def after_deleting(self, name, at):
        pod, rest = self.pods.get(name), self.without([name])
        if pod and pod.devices and not pod.bound_to and name in self.selected:
            return replace(rest, abandoned=(*self.abandoned, Abandoned(self.selected[name], pod.devices, at)))
        return rest

    def without_nominations(self):
        return replace(self, pods={name: replace(pod, nominated_to=None) for name, pod in self.pods.items()})

    def objections(self, pod, node, rules):
        """The rules that would refuse the pod on this node."""
        others = [
            each for each in self._holding_room(pod) if (self.node_of(each) or each.nominated_to) == node
        ]
        work = [pod, *(each for each in others if not each.daemon_of)]
        daemons = sum(each.cpu for each in others if each.daemon_of)
        requests, allocatable = sum(each.cpu for each in work), self.nodes[node]
        found = ["the node's cpu"] if requests + daemons > allocatable else []
        if rules is None or pod.daemon_of:
            return found
        daemons = max(daemons, self.daemon_cpu * (node in self.daemon_nodes))
        if requests + daemons > allocatable:
            found.append("the DaemonSet's reservation")
        if rules.limit_ratio and sum(each.limit for each in work) + daemons > allocatable * rules.limit_ratio:
            found.append("the limit ratio")
        if self.is_queue_full_for(pod, rules):
            found.append(QUEUE_MAX)
        return found

    def is_queue_full_for(self, pod, rules):
        used = sum(each.cpu for each in self._holding_room(pod) if each.queued)
        return bool(rules and rules.queue_max and pod.queued) and used + pod.cpu > rules.queue_max

    def free_nodes(self, pod, rules):
        return {node for node in self._nodes_for(pod) if not self.objections(pod, node, rules)}

    def preemptible_nodes(self, pod, rules):
        """Berth's own rules begin no preemption, so only a node that is short of plain cpu counts."""
        if self.is_queue_full_for(pod, rules):
            return set()
        # The manual says that a refusal which rests on an assumed pod never leads to an eviction.
        in_flight = {name for name, each in self.pods.items() if name in self.selected and not each.bound_to}
        if self.free_nodes(pod, None) & self.without(in_flight).free_nodes(pod, rules):
            return set()
        victims = {
            each.name
            for each in self.pods.values()
            if each.bound_to and not each.daemon_of and each.priority < pod.priority
        }
        full = self._nodes_for(pod) - self.without_nominations().free_nodes(pod, None)
        # Nor does Berth change victims for the sake of one, as a reservation or a ratio may need it to.
        awaited = {self.selected[name] for name in in_flight} if rules else set()
        full -= {node for node in awaited if rules.limit_ratio or node in self.daemon_nodes}
        return full & self.without(victims).free_nodes(pod, rules)

    def overdue(self, rules):
        """The waiting pods that nothing refuses, by role, each with what it could have had."""
        found = {}
        for pod in self.waiting():
            if not pod.tried:
                found[pod.role] = "kube-scheduler had not tried it"
            elif pod.unbindable or self.awaits_victims(pod):
                continue
            elif nodes := self.free_nodes(pod, rules):
                found[pod.role] = f"it had room on {', '.join(sorted(nodes))}"
            elif nodes := self.preemptible_nodes(pod, rules):
                found[pod.role] = f"it could preempt on {', '.join(sorted(nodes))}"
        return found

    def awaits_victims(self, pod):
        leaving = {each.bound_to for each in self.pods.values() if each.terminating}
        return pod.nominated_to is not None and pod.nominated_to in leaving

    def is_reserved(self, node):
        """Whether the DaemonSet selects the node, and has no current pod there."""
        return node in self.daemon_nodes and not any(
            each.daemon_of == each.bound_to == node
            and each.revision == self.daemon_revision
            and not each.terminating
            for each in self.pods.values()
        )

    def false_nominations(self, written):
        """By role, the pods that keep one of these (pod, node) nominations, with no victim to wait for."""
        return {
            pod.role: f"Berth's nomination to {pod.nominated_to} was still on it"
            for pod in self.waiting()
            if (pod.name, pod.nominated_to) in written and not self.awaits_victims(pod)
        }

    def _holding_room(self, apart_from):
        return [
            each
            for each in self.pods.values()
            if each.name != apart_from.name and (self.node_of(each) or each.nominated_to)
        ]

    def _nodes_for(self, pod):
        if pod.daemon_of:
            return self.nodes.keys() & {pod.daemon_of}
        # Nothing is preempted for a device, and a nomination holds none.
        used = Counter()
        for each in self._holding_room(pod):
            used[self.node_of(each)] += each.devices
        for each in self.abandoned:
            if pod.lacked_devices_at < each.at + MEMORY_SECONDS:
                used[each.node] += each.devices
        free = {node: max(self.devices.get(node, 0) - used[node], 0) for node in self.nodes}
        return {node for node in self.nodes if pod.devices <= free[node]}


def nodes_at_stake(pod, moments, rules):
    """The nodes where a rule bears on the pod, if Berth's view may be any of these moments."""
    nodes = {node for moment in moments for node in moment.nodes}
    if pod.daemon_of:
        return set()
    # Berth keeps a placeholder for a pod that it wakes, and it wakes those that wait for their queue.
    queued = [pod, *(each for moment in moments for each in moment.waiting())]
    if rules.limit_ratio or (rules.queue_max and any(each.queued for each in queued)):
        return nodes
    # Until Berth has seen a node, it can't tell whether the DaemonSet selects it.
    unseen = nodes - moments[0].nodes.keys() if moments[-1].daemon_cpu else set()
    return unseen | {node for node in nodes if any(moment.is_reserved(node) for moment in moments)}
