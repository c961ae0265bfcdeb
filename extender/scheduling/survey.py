"""One pod against every node: kube-scheduler's filters, and the numbers from the fit that filter uses."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from extender.model.constraints import Toleration
from extender.model.namespace import NamespaceLabels
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling import fit
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.upstream.affinity import Attraction, Repulsion
from extender.scheduling.upstream.eligibility import Eligibility
from extender.scheduling.upstream.neighbours import Neighbours
from extender.scheduling.upstream.spread import Skew
from extender.state.cluster import Cluster

# These depend on the node alone, so no pod's leaving would help.
ELIGIBILITY_RULES = frozenset({"node_name", "cordon", "taint", "node_selector", "node_affinity"})


class Survey:
    """A pod that has a `node` is taken to name it in its spec, and so to face only that node's kubelet."""

    def __init__(self, cluster: Cluster, pod: Pod, namespaces: NamespaceLabels | None = None) -> None:
        self.cluster = cluster
        self.pod = pod = _as_kubelet_sees(pod) if pod.node else pod
        others = () if pod.node else cluster.pods.values()
        self._neighbours = neighbours = Neighbours(pod, others, cluster.nodes, namespaces or {})
        self._eligibility = Eligibility(pod.constraints)
        self.attraction = Attraction(pod, neighbours)
        self.repulsion = Repulsion(pod, neighbours)
        self.skews = [Skew(each, pod, cluster.nodes.values(), neighbours) for each in pod.constraints.spread]

    def measures(
        self, *, skip: Collection[str] = (), feasible: list[str] | None = None
    ) -> dict[str, list[fit.Measure]]:
        if self.pod.node:
            skip = set(fit.RULES) - fit.STOCK_RULES
        return fit.measure(self.cluster, self.pod, skip=skip, feasible=feasible)

    def lasting_obstacles(self, node: Node) -> Iterator[Obstacle]:
        """Those of kube-scheduler's that placing more replicas would not lift."""
        if self.pod.node not in (None, node.name):
            yield Obstacle("node_name", f"not the node that it names ({self.pod.node})")
        yield from self._eligibility.obstacles(node)
        yield from self.attraction.obstacles(node)
        yield from self.repulsion.obstacles(node)
        for skew in self.skews:
            if not skew.counts_replicas or skew.key not in node.labels:
                yield from skew.obstacles(node)

    def obstacles(self, node: Node) -> list[Obstacle]:
        """Everything that kube-scheduler would refuse the node for, but resources and ports."""
        found = list(self.lasting_obstacles(node))
        for skew in self.skews:
            if skew.counts_replicas and skew.key in node.labels:
                found += skew.obstacles(node)
        return found

    def notes(self) -> list[str]:
        """What the answer can't vouch for."""
        pod, notes = self.pod, []
        if pod.constraints.unmodelled:
            uses = " and ".join(pod.constraints.unmodelled)
            notes.append(f"It uses {uses}, which Berth doesn't model: fewer nodes may take it.")
        if devices := sorted(self.cluster.device_resources.intersection(pod.footprint.requests)):
            notes.append(
                f"A DeviceClass may serve {', '.join(devices)}, and Berth doesn't count its devices."
            )
        if self._neighbours.guessed_namespaces:
            notes.append(
                "An affinity term selects namespaces by label, and their labels are unknown. "
                "Add namespaces to the snapshot, or allow listing them."
            )
        if pod.node:
            notes.append(f"It names node {pod.node}, so it bypasses the scheduler and Berth.")
        elif self.cluster.policy.mode == "shadow":
            notes.append("The policy is in shadow mode. This answer is as if it were enforced.")
        return notes


def _as_kubelet_sees(pod: Pod) -> Pod:
    tolerations = (*pod.constraints.tolerations, Toleration(operator="Exists", effect="NoSchedule"))
    constraints = replace(pod.constraints, tolerations=tolerations, affinity=(), anti_affinity=(), spread=())
    return replace(pod, constraints=constraints)


def unplaced(cluster: Cluster, pod: Pod, *, anywhere: bool = False) -> Pod:
    """A stored pod as it was before it had a node. `anywhere` also frees a DaemonSet's pod from its own."""
    daemon_set = cluster.daemon_sets.get(pod.daemon_set or "")
    if daemon_set and (pod.node or anywhere):
        pod = replace(pod, constraints=daemon_set.template.constraints)
    return replace(pod, node=None, nominated=None)
