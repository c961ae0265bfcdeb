"""The fit's numbers in words, with whoever holds the room or the port."""

import heapq
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from extender.model.pod import Pod
from extender.model.units import show_amount
from extender.scheduling.fit import Measure
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.rules import daemon_sets, host_ports, limit_ratios, resources
from extender.state.cluster import Cluster
from extender_core.ports import HostPort

NAMED_HOLDERS = 3


def show_port(port: HostPort) -> str:
    address = f"[{port.address}]" if ":" in port.address else port.address
    return f"{'' if port.address == '0.0.0.0' else address + ':'}{port.port}/{port.protocol}"


@lru_cache(maxsize=1024)
def wording(reason: str) -> str:
    """A reason that was written for kube-scheduler's message, made to stand alone."""
    text = re.sub(r"^node\(s\) (had |were )?", "", reason).replace("didn't have free", "no free")
    return text[:1].lower() + text[1:]


class Shortfalls:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def obstacles(self, pod: Pod, node: str, measures: list[Measure]) -> Iterator[Obstacle]:
        free = {each.resource: each.room for each in measures if each.reason.rule == resources.RULE}
        for measure in measures:
            if measure.fits:
                continue
            rule, resource = measure.reason.rule, measure.resource
            if rule == host_ports.RULE:
                yield from self._taken_ports(pod, node)
            elif resource is None and rule == daemon_sets.RULE:
                yield self._reserved_ports(pod, node, measure)
            elif resource is None:
                yield Obstacle(rule, wording(measure.reason.text))
            # During a rollout a node is guarded with nothing held, and the plain shortage says it all.
            elif rule != daemon_sets.RULE or measure.room != free.get(resource):
                yield self._shortage(pod, node, measure, resource, free.get(resource, 0))

    def _shortage(self, pod: Pod, node: str, measure: Measure, resource: str, free: int) -> Obstacle:
        def show(amount: int) -> str:
            return show_amount(resource, max(amount, 0))

        rule, short = measure.reason.rule, measure.needed - measure.room
        holders: tuple[str, ...] = ()
        if rule == resources.RULE:
            allocatable = self._cluster.nodes[node].allocatable.get(resource, 0)
            numbers = f"{show(free)} of {show(allocatable)} free"
            if measure.needed <= allocatable and (largest := self._largest_on(node, resource, pod)):
                holders = tuple(each.key for each in largest)
                if resource != "pods":
                    numbers += f"; {largest[0].key} holds {show(largest[0].footprint.requests[resource])}"
        elif rule == daemon_sets.RULE:
            numbers = f"{show(free)} left, {show(free - measure.room)} reserved"
            reservations = self._cluster.reservations.by_node.get(node, {})
            holders = tuple(sorted(key for key, each in reservations.items() if each.held().get(resource)))
        elif rule == limit_ratios.RULE:
            numbers = f"its limit is {show(measure.needed)}, {show(measure.room)} is left"
        else:
            numbers = f"{show(measure.room)} left"
        detail = f"{show_shortage(resource, short)} short: {numbers}"
        return Obstacle(rule, wording(measure.reason.text), detail, holders, resource, short)

    def _taken_ports(self, pod: Pod, node: str) -> Iterator[Obstacle]:
        ledger = self._cluster.ledger
        held = [(self._cluster.pods[uid], port) for uid, port in ledger.ports.held(ledger.row(node))]
        held += [(other, port) for other in self._nominees(node, pod) for port in other.footprint.ports]
        for wanted in pod.footprint.ports:
            holders = sorted(
                {other.key for other, port in held if other.uid != pod.uid and port.clashes(wanted)}
            )
            if holders:
                reason = f"host port {show_port(wanted)} is taken"
                yield Obstacle(host_ports.RULE, reason, f"held by {', '.join(holders)}", tuple(holders))

    def _reserved_ports(self, pod: Pod, node: str, measure: Measure) -> Obstacle:
        clashes = sorted(
            (key, show_port(port))
            for key, reservation in self._cluster.reservations.by_node.get(node, {}).items()
            for port in reservation.size.ports
            if any(port.clashes(wanted) for wanted in pod.footprint.ports)
        )
        detail = f"host port {', '.join(dict.fromkeys(port for _, port in clashes))}"
        holders = tuple(dict.fromkeys(key for key, _ in clashes))
        return Obstacle(daemon_sets.RULE, wording(measure.reason.text), detail, holders)

    def _nominees(self, node: str, pod: Pod) -> list[Pod]:
        return [
            each for each in self._pods_on.get(node, ()) if not each.node and each.priority >= pod.priority
        ]

    def _largest_on(self, node: str, resource: str, pod: Pod) -> list[Pod]:
        sized = [
            (-amount, other.namespace, other.name, other.uid)
            for other in self._pods_on.get(node, ())
            if (amount := other.footprint.requests.get(resource))
            and other.uid != pod.uid
            and (other.node or other.priority >= pod.priority)
        ]
        return [self._cluster.pods[each[-1]] for each in heapq.nsmallest(NAMED_HOLDERS, sized)]

    @cached_property
    def _pods_on(self) -> dict[str, list[Pod]]:
        pods: dict[str, list[Pod]] = {}
        for pod in self._cluster.pods.values():
            if node := pod.node or pod.nominated:
                pods.setdefault(node, []).append(pod)
        return pods


def show_shortage(resource: str, short: int) -> str:
    unit = resource if resource != "pods" else "pod slot" if short == 1 else "pod slots"
    return f"{show_amount(resource, short)} {unit}"
