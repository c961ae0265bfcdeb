"""A pod must tolerate a node's NoSchedule and NoExecute taints."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace

from extender.model.constraints import Taint, Toleration
from extender.model.node import CORDON, Node
from extender.model.pod import Pod
from extender.model.selectors import show_taint
from extender.scheduling.changes import with_constraints
from extender.scheduling.rule import CycleState, Measure, NodeFilter, Obstacle, Remedy
from extender.state.cluster import Cluster
from extender.state.daemonsets.reservations import STARTUP_TAINTS
from extender_core.fit import Check

# An autoscaler is removing a node that has one of these.
REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")
_STATE_TAINTS = (
    *STARTUP_TAINTS,
    *REMOVAL_TAINTS,
    "node.cloudprovider.kubernetes.io/shutdown",
    "DeletionCandidateOfClusterAutoscaler",
    "*-taint.cluster-autoscaler.kubernetes.io/*",
    # Clouds and their handlers announce a termination, a replacement or a restart with these.
    "aws-node-termination-handler/*",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/maintenance-window-started",
    "deployment.machine.sapcloud.io/prefer-no-schedule",
    "kops.k8s.io/scheduled-for-update",
    "node.cluster.x-k8s.io/outdated-revision",
    "remediator.aks.microsoft.com/*",
    "remediator.kubernetes.azure.com/*",
    "weave.works/kured-node-reboot",
)
_EKS_UPGRADE = Taint("eks.amazonaws.com/nodegroup", "NoSchedule", "unschedulable")


def shows_state(cluster: Cluster, taint: Taint) -> bool:
    """Whether a taint tells of one node's condition or removal. A new node that is ready has none such."""
    patterns = (*_STATE_TAINTS, *cluster.policy.daemon_sets.startup_taints)
    return taint == _EKS_UPGRADE or any(fnmatchcase(taint.key, each) for each in patterns)


def untaint(cluster: Cluster, name: str, taint: Taint) -> None:
    node = cluster.nodes[name]
    taints = tuple(each for each in node.taints if each.key != taint.key)
    cluster.put_node(replace(node, taints=taints, unschedulable=node.unschedulable and taint != CORDON))


class TaintToleration(NodeFilter):
    name = "taint"
    checked_by_kubelet = True
    reads = ("constraints.tolerations", "node")

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        pod, reason = cycle.pod, self.reason("untolerated taint")
        key = pod.constraints.tolerations, pod.node is None
        yield cycle.cluster.columns.predicate(reason, key, lambda node: not _untolerated(pod, node))

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for taint in _untolerated(cycle.pod, cycle.cluster.nodes[node]):
            yield self.obstacle(f"untolerated taint {show_taint(taint)}", taint)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        def tolerate(pod: Pod) -> Pod:
            added = Toleration(taint.key, "Equal", taint.value, taint.effect)
            return with_constraints(pod, tolerations=(*pod.constraints.tolerations, added))

        cluster, taint = cycle.cluster, obstacle.subject
        if shows_state(cluster, taint):
            text = f"get {node} working, so that it loses the taint {taint.key}"
            yield Remedy("repair", text, 3, lambda _: untaint(cluster, node, taint), taint.key)
        else:
            # Few workloads belong beside the control plane, or on a node that is kept for its devices.
            cost = 3.5 if taint.key in cluster.nodes[node].allocatable else 1
            cost = 5 if taint.key.startswith("node-role.kubernetes.io/") else cost
            text = f"add a toleration for {show_taint(taint)}"
            yield Remedy("toleration", text, cost, tolerate, taint, overrides=True)


def _untolerated(pod: Pod, node: Node) -> list[Taint]:
    taints = pod.constraints.forbidding(node.taints)
    if pod.node:
        # The kubelet ignores NoSchedule.
        return [taint for taint in taints if taint.effect == "NoExecute"]
    # A cordon's own taint is reported once, as the cordon.
    return [taint for taint in taints if not (node.unschedulable and taint == CORDON)]
