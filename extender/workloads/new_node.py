"""New nodes that are like one that exists. These change the cluster, so the caller holds a fork."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count as numbers
from itertools import islice

from msgspec.structs import replace

from extender.model.constraints import HOSTNAME, LabelSelector
from extender.model.devices import ResourceSlice
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import Metadata
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import bind
from extender.scheduling.upstream.taint_toleration import shows_state
from extender.state.cluster import Cluster
from extender.workloads.daemon_sets import next_pods, unused_name
from extender_core.offer import Offer

_NAMES_A_NODE = re.compile(r"(hostname|/node|nodename|(node|host|instance|machine)[-_.]?(id|uid|uuid))$")
_NAMES_A_GROUP = re.compile(r"zone|region|pool|group|instance-type")


def add_nodes_like(cluster: Cluster, original: str, count: int) -> tuple[list[str], list[tuple[Pod, str]]]:
    """Adds nodes with their own pods. Returns their names, and each DaemonSet's pod that its node refused."""
    copies = list(islice(_copies_of(cluster, original), count))
    with cluster.reservations.batch():
        _add_copies(cluster, original, copies)
        without_room = _start_daemons(cluster, copies)
    return [copy.name for copy in copies], without_room


def _add_copies(cluster: Cluster, original: str, copies: list[Node]) -> None:
    drivers = cluster.stores[Kind.CSI_NODE].items.get(original)
    # Only the original shows static pods, and the pods of other kinds of DaemonSet.
    own = [
        replace(pod, node=None, constraints=replace(pod.constraints, node_terms=None))
        for pod in cluster.placed.on(original)
        if pod.node and pod.eviction.belongs_to_its_node
        if not pod.terminating and pod.daemon_set not in cluster.daemon_sets
    ]
    capacities = [
        each
        for each in cluster.stores[Kind.STORAGE_CAPACITY].items.values()
        if each.node_topology is not None and each.node_topology.matches(cluster.nodes[original].labels)
    ]
    for copy in copies:
        name = copy.name
        cluster.put_node(copy)
        if drivers is not None:
            metadata = replace(drivers.metadata, name=name)
            cluster.put_object(Kind.CSI_NODE, name, replace(drivers, metadata=metadata))
        # What is published for the original alone is its own disk, and a new node brings another.
        for each in capacities:
            if not each.node_topology.matches(copy.labels):
                metadata = replace(each.metadata, name=f"{each.metadata.name} on {name}")
                disk = replace(each, metadata=metadata, node_topology=LabelSelector(dict(copy.labels)))
                cluster.put_object(Kind.STORAGE_CAPACITY, disk.key, disk)
        _copy_slices(cluster, original, name)
        for pod in own:
            bind(
                cluster, replace(pod, uid=f"{pod.uid} on {name}", name=unused_name(cluster, pod, name)), name
            )


def _start_daemons(cluster: Cluster, nodes: list[Node]) -> list[tuple[Pod, str]]:
    daemon_sets = (each for _, each in sorted(cluster.daemon_sets.items()))
    daemons = [pair for each in daemon_sets for pair in next_pods(cluster, each, nodes)]
    offers = {node.name: Offer.of(cluster.ledger, [node.name]) for node in nodes}
    without_room = []
    for pod, node in sorted(daemons, key=lambda pair: -pair[0].priority):
        if evaluate(cluster, pod, offers[node]).passes:
            bind(cluster, pod, node)
        else:
            without_room.append((pod, node))
    return without_room


def _copy_slices(cluster: Cluster, original: str, node: str) -> None:
    """A new node publishes devices of its own, in pools of its own."""
    slices = cluster.devices.pools.local_to(original)
    sizes = Counter((each.spec.driver, each.spec.pool.name, each.spec.pool.generation) for each in slices)
    for each in slices:
        spec, name = each.spec, f"{each.key} on {node}"
        count = sizes[spec.driver, spec.pool.name, spec.pool.generation]
        pool = replace(spec.pool, name=f"{spec.pool.name} on {node}", resource_slice_count=count)
        copy = ResourceSlice(Metadata(name), replace(spec, node_name=node, pool=pool))
        cluster.put_object(Kind.RESOURCE_SLICE, name, copy)


def _copies_of(cluster: Cluster, original: str) -> Iterator[Node]:
    node = cluster.nodes[original]
    taints = tuple(each for each in node.taints if not shows_state(cluster, each))
    ready = replace(node, taints=taints, unschedulable=False, ready=True, reported=None)
    own = list(_identifying_labels(cluster, node))
    for number in numbers(1):
        if (name := f"{original}-copy-{number}") not in cluster.nodes:
            yield replace(ready, name=name, uid=name, labels={**node.labels, **dict.fromkeys(own, name)})


def _identifying_labels(cluster: Cluster, node: Node) -> Iterator[str]:
    """The keys of the labels that say which node this is. Storage drivers have their own, under any name."""
    names = {node.name, node.name.partition(".")[0], node.uid, node.labels.get(HOSTNAME)}
    shared = {"", "true", "false", node.zone, node.pool}
    csi_node = cluster.stores[Kind.CSI_NODE].items.get(node.name)
    of_storage = {
        key for each in (csi_node and csi_node.spec.drivers) or () for key in each.topology_keys or ()
    }
    for volume in cluster.stores[Kind.VOLUME].items.values():
        of_storage.update(
            each.key for term in volume.node_terms or () for each in term.match_expressions or ()
        )
    for key, value in node.labels.items():
        if key == HOSTNAME or (value not in shared and _NAMES_A_NODE.search(key.lower())):
            yield key
        elif value in names or key in of_storage:
            holders = sum(each.labels.get(key) == value for each in cluster.nodes.values())
            if holders == 1 and value not in shared and not _NAMES_A_GROUP.search(key.lower()):
                yield key
