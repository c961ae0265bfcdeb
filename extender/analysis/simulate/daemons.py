"""The pod that a DaemonSet's controller makes for a node."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import OwnerReference
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import Daemons


def daemon_pods(cluster: Cluster, daemon_set: DaemonSet, nodes: Iterable[Node]) -> Iterator[tuple[Pod, str]]:
    """Gives a pod, with the node that it is for, for each of the nodes that the DaemonSet matches."""
    template = daemon_set.template
    running = cluster.reservations.daemons.get(daemon_set.key) or Daemons()
    generation = {"pod-template-generation": daemon_set.generation} if daemon_set.generation else {}
    model = replace(
        template,
        labels={**template.labels, **generation},
        owner=OwnerReference(kind="DaemonSet", name=template.name, uid=daemon_set.uid, controller=True),
        eviction=replace(template.eviction, daemon=True),
        footprint=running.next_size(daemon_set),
    )
    for node in nodes:
        if running.may_run_on(daemon_set, node) and not daemon_set.forbidding(node):
            uid = f"{template.uid} {daemon_set.generation} on {node.name}"
            yield replace(model, uid=uid, name=unused_name(cluster, model, node.name)), node.name


def unused_name(cluster: Cluster, template: Pod, suffix: object) -> str:
    name = f"{template.name.rstrip('-')}-{suffix}"
    while cluster.pod_named(template.namespace, name):
        name += "x"
    return name
