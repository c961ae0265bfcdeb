"""No pod may keep a placeholder's pod off its node.

kube-scheduler knows nothing of placeholders, so its own filters don't guard them.
"""

from collections.abc import Hashable, Iterator
from typing import ClassVar

from extender.model.pod import Pod
from extender.scheduling.rule import CycleState, Measure, Obstacle, Rule
from extender.scheduling.upstream.dynamic_resources import beside_placeholders
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes, amounts_on_some_nodes
from extender.scheduling.upstream.terms import narrowed, selects
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender_core.column import Column
from extender_core.fit import Check, FreePorts, NodeLimit
from extender_core.ledger import Plane


class RoomForPlaceholders(Rule):
    name = "held_room"
    needs_placeholders = counts_room = True
    phrases: ClassVar = {"": "room held for another pod"}

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        reads_labels = bool(pod.constraints.anti_affinity or cluster.placeholders.choosy)
        labels = reads_labels and (pod.namespace, id(pod.labels), id(pod.constraints))
        return pod.footprint, labels, cluster.devices.likeness(pod)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return False

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod, column = cycle.cluster, cycle.pod, cycle.cluster.ledger.column
        placeholders, reason = cluster.placeholders, self.reason("node(s) had room held for another pod")
        if pod.footprint.ports:
            yield FreePorts(reason, pod.footprint.ports, placeholders.ports)
        wheres = [(*each, placeholders.requests[each[0]]) for each in amounts_on_nodes(cluster, pod)]
        wheres += [
            (*each, _held_and_listed(cluster, each[0])) for each in amounts_on_some_nodes(cluster, pod)
        ]
        for name, amount, where in wheres:
            # The requested plane includes the placeholders while the checks run.
            room = (column(plane, name) for plane in (Plane.ALLOCATABLE, Plane.REQUESTED, Plane.RESERVED))
            assumed = column(Plane.ASSUMED, name)
            yield NodeLimit(reason, name, amount, *room, where=where, contested=reason, assumed=assumed)
        yield from beside_placeholders(cycle, reason)
        barred: dict[str, set[str]] = {}
        for other in (placeholders.items if pod.constraints.anti_affinity else placeholders.choosy).values():
            labels = cluster.nodes[other.node].labels if other.node in cluster.nodes and other.node else {}
            for key in labels.keys() & _topology_keys_at_stake(cluster, pod, other):
                barred.setdefault(key, set()).add(labels[key])
        for key, domains in barred.items():
            yield cluster.columns.label(key).check(reason, domains, inside=False)

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> list[Obstacle]:
        holders = sorted(
            each.pod.key for each in cycle.cluster.placeholders.items.values() if each.node == node
        )
        return [measure.obstacle(holders=tuple(holders)) for measure in failed]


def _held_and_listed(cluster: Cluster, resource: str) -> Column:
    """This is not zero on the nodes that list the resource, and where placeholders hold some of it."""
    found = Column()
    for name in {each.node for each in cluster.placeholders.items.values()}:
        if name and name in cluster.nodes and cluster.nodes[name].allocatable.get(resource):
            row = cluster.ledger.row(name)
            found[row] = cluster.placeholders.requests[resource][row]
    return found


def _topology_keys_at_stake(cluster: Cluster, pod: Pod, placeholder: Placeholder) -> Iterator[str]:
    """The keys of the domains in which the pod would keep the placeholder's pod out."""
    other = placeholder.pod
    for owner, target in ((pod, other), (other, pod)):
        terms = owner.constraints.anti_affinity
        yield from (term.topology_key for term in terms if selects(cluster, term, owner, target))
    # A gang's plan has allowed for the spread of its own members.
    if pod.namespace == other.namespace and placeholder.gang not in (None, cluster.waiting.gang_key_of(pod)):
        for spread in other.constraints.spread:
            selector = narrowed(spread.label_selector, other.labels, spread.match_label_keys)
            if selector is not None and selector.matches(pod.labels):
                yield spread.topology_key
