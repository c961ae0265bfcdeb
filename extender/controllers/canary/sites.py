"""Describes each node of the cluster as a canary's pod would find it."""

from extender.controllers.canary.manifests import Owner, pod_spec
from extender.controllers.canary.records import Spec
from extender.controllers.canary.scene import Site
from extender.model.node import Node
from extender.model.pod import read_template
from extender.scheduling.evaluator import evaluate
from extender.scheduling.upstream.taint_toleration import REMOVAL_TAINTS
from extender.state.cluster import Cluster


def _schedulable(node: Node) -> bool:
    # A set that tolerates everything must still let go of a node that an autoscaler is removing.
    is_leaving = any(taint.key in REMOVAL_TAINTS for taint in node.taints)
    return node.ready and not node.unschedulable and not is_leaving


def survey(cluster: Cluster, owner: Owner, spec: Spec) -> dict[str, Site]:
    pod = read_template({"spec": pod_spec(spec, spec.image)}, owner.namespace, owner.name)
    with_room = set(evaluate(cluster, pod).passing)
    return {
        name: Site(
            name=name,
            zone=node.zone or "",
            schedulable=_schedulable(node),
            selected=pod.constraints.selects(name, node.labels),
            tolerated=not pod.constraints.forbidding(node.taints),
            has_room=name in with_room,
        )
        for name, node in cluster.nodes.items()
    }
