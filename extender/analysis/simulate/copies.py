"""New nodes that are like one that exists."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import count, islice

from msgspec.structs import replace

from extender.analysis.simulate.daemons import daemon_pods, unused_name
from extender.analysis.simulate.drain import belongs_to_its_node, bound_to
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import STARTUP_TAINTS

# These tell of one node's condition or of its removal, so a new node that is ready has none of them.
_PASSING_TAINTS = (
    *STARTUP_TAINTS,
    "node.cloudprovider.kubernetes.io/shutdown",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
    "berth.internal/making-room",
)


def add_copies(cluster: Cluster, counts: Mapping[str, int]) -> dict[str, list[Node]]:
    """Adds empty nodes to a fork. Returns them under the name of their original."""
    added = {name: list(islice(_copies_of(cluster, name), number)) for name, number in counts.items()}
    for original, copies in added.items():
        drivers = cluster.stores[Kind.CSI_NODE].items.get(original)
        for copy in copies:
            cluster.put_node(copy)
            if drivers is not None:
                metadata = replace(drivers.metadata, name=copy.name)
                cluster.put_object(Kind.CSI_NODE, copy.name, replace(drivers, metadata=metadata))
    return added


def pods_for(cluster: Cluster, original: str, copies: list[Node]) -> Iterable[tuple[Pod, str]]:
    """The pods that would come with these nodes, each with its node."""
    for daemon_set in cluster.daemon_sets.values():
        if not daemon_set.terminating:
            yield from daemon_pods(cluster, daemon_set, copies)
    # Only the original shows static pods, and the pods of other kinds of DaemonSet.
    for pod in bound_to(cluster, original):
        if belongs_to_its_node(pod) and not pod.terminating and pod.daemon_set not in cluster.daemon_sets:
            model = replace(pod, node=None, constraints=replace(pod.constraints, node_terms=None))
            for copy in copies:
                name = unused_name(cluster, pod, copy.name)
                # It names its node so that taints don't refuse it: Berth may not keep its tolerations.
                yield replace(model, uid=f"{pod.uid} on {copy.name}", name=name, node=copy.name), copy.name


def _copies_of(cluster: Cluster, original: str) -> Iterator[Node]:
    node = cluster.nodes[original]
    passing = (*_PASSING_TAINTS, *cluster.policy.daemon_sets.startup_taints)
    taints = tuple(each for each in node.taints if not any(fnmatchcase(each.key, key) for key in passing))
    # Storage drivers have labels of their own that hold the host's name.
    own = [key for key in node.labels if key.endswith(("hostname", "/node", "/nodename"))]
    for number in count(1):
        if (name := f"{original}-copy-{number}") not in cluster.nodes:
            labels = {**node.labels, **dict.fromkeys(own, name)}
            yield replace(
                node,
                name=name,
                uid=name,
                labels=labels,
                taints=taints,
                unschedulable=False,
                ready=True,
                reported=None,
            )
