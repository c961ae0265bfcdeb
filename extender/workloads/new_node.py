"""New nodes that are like one that exists. These change the cluster, so the caller holds a fork."""

from collections.abc import Iterator
from itertools import count as numbers
from itertools import islice

from msgspec.structs import replace

from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling.placement import bind, place
from extender.scheduling.upstream.taint_toleration import shows_state
from extender.state.cluster import Cluster
from extender.workloads.daemon_sets import next_pods, unused_name
from extender_core.offer import Offer


def add_nodes_like(cluster: Cluster, original: str, count: int) -> tuple[list[str], list[tuple[Pod, str]]]:
    """Adds nodes with their own pods. Returns their names, and each DaemonSet's pod that its node refused."""
    copies = list(islice(_copies_of(cluster, original), count))
    drivers = cluster.stores[Kind.CSI_NODE].items.get(original)
    # Only the original shows static pods, and the pods of other kinds of DaemonSet.
    own = [
        replace(pod, node=None, constraints=replace(pod.constraints, node_terms=None))
        for pod in cluster.placed.on(original)
        if pod.node and pod.eviction.belongs_to_its_node
        if not pod.terminating and pod.daemon_set not in cluster.daemon_sets
    ]
    for copy in copies:
        name = copy.name
        cluster.put_node(copy)
        if drivers is not None:
            metadata = replace(drivers.metadata, name=name)
            cluster.put_object(Kind.CSI_NODE, name, replace(drivers, metadata=metadata))
        for pod in own:
            bind(
                cluster, replace(pod, uid=f"{pod.uid} on {name}", name=unused_name(cluster, pod, name)), name
            )
    daemon_sets = sorted(cluster.daemon_sets.values(), key=lambda each: (-each.template.priority, each.key))
    without_room = [
        (pod, node)
        for each in daemon_sets
        for pod, node in next_pods(cluster, each, copies)
        if not place(cluster, pod, Offer.of(cluster.ledger, [node]))
    ]
    return [copy.name for copy in copies], without_room


def _copies_of(cluster: Cluster, original: str) -> Iterator[Node]:
    node = cluster.nodes[original]
    taints = tuple(each for each in node.taints if not shows_state(cluster, each))
    ready = replace(node, taints=taints, unschedulable=False, ready=True, reported=None)
    # Storage drivers have labels of their own that hold the host's name.
    own = [key for key in node.labels if key.endswith(("hostname", "/node", "/nodename"))]
    for number in numbers(1):
        if (name := f"{original}-copy-{number}") not in cluster.nodes:
            yield replace(ready, name=name, uid=name, labels={**node.labels, **dict.fromkeys(own, name)})
