"""Resource claims must exist, and a node must reach the devices that they already have."""

from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from extender.model.devices import ResourceClaim
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.selectors import show_terms
from extender.scheduling.rule import CycleState, Obstacle, Remedy, ReplicaLimits, UpstreamFilter
from extender.scheduling.upstream.claims import selected_by, unseen_note
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit


class DynamicResources(UpstreamFilter):
    name = "resource_claim"
    reads_only_the_node = confines_pod = True
    kinds = (Kind.RESOURCE_CLAIM,)

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return pod.resource_claims and (pod.namespace, pod.resource_claims, pod.uid in cluster.pods)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        for wanted in pod.resource_claims:
            name, template = wanted.resource_claim_name, wanted.resource_claim_template_name
            # A pod that the cluster doesn't hold is yet to be made, and so are the claims from its templates.
            if template and pod.uid not in cluster.pods:
                continue
            claim = _stored(cluster, pod, name)
            if not name:
                yield SharedLimit(
                    self.reason(
                        f"no resource claim has been made from template {template}", "unmade", template
                    )
                )
            elif claim is None:
                if cluster.stores[Kind.RESOURCE_CLAIM].available:
                    yield SharedLimit(self.reason(f"resource claim {name} does not exist", "missing", name))
            elif claim.metadata.deletion_timestamp:
                yield SharedLimit(self.reason(f"resource claim {name} is being deleted", "deleting", name))
            elif claim.status.allocation and (selector := claim.status.allocation.node_selector):
                terms = selector.node_selector_terms or ()
                text = f"resource claim {name} has its devices elsewhere ({show_terms(terms)})"
                yield selected_by(cluster, self.reason(text, "elsewhere", name), terms)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        text, cost = f"give it devices that {node} can reach", 5
        if obstacle.code == "missing":
            text, cost = f"create resource claim {obstacle.subject}", 1
        yield Remedy(self.name, text, cost, lambda pod: replace(pod, resource_claims=()), obstacle.subject)

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        limits.exact &= not unallocated(cycle.cluster, cycle.pod)

    def notes(self, cycle: CycleState) -> Iterator[str]:
        if cycle.pod.resource_claims:
            yield from unseen_note(cycle.cluster, self.kinds, "that the pod's resource claims exist")
        for name in unallocated(cycle.cluster, cycle.pod):
            yield f"Resource claim {name} is unallocated. Fewer nodes may have the devices for it."


def unallocated(cluster: Cluster, pod: Pod) -> list[str]:
    """The pod's claims that still need devices."""
    found = []
    for wanted in pod.resource_claims:
        claim = _stored(cluster, pod, wanted.resource_claim_name)
        if wanted.resource_claim_template_name and pod.uid not in cluster.pods:
            found.append(wanted.name)
        elif claim is not None and claim.status.allocation is None:
            found.append(claim.metadata.name or "")
    return found


def _stored(cluster: Cluster, pod: Pod, name: str | None) -> ResourceClaim | None:
    return cluster.stores[Kind.RESOURCE_CLAIM].items.get(f"{pod.namespace}/{name}") if name else None
