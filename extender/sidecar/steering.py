"""Sends a moved pod's replacement to the node that the plan names, and keeps its room there meanwhile.

Whoever may edit a pod can name a node on it. So the placeholder has only that pod's requests, it gives way
to any pod that has no other node, and the node is chosen only among those that have passed every rule.
"""

from msgspec.structs import replace

from extender.model.claims import NO_VOLUMES
from extender.model.constraints import Constraints
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender_core.fit import fit
from extender_core.footprint import Footprint
from extender_core.offer import Offer, Reason, Verdict

LONGEST_SECONDS = 900.0
_ELSEWHERE = Reason("planned_move", "node(s) were not the one planned for the pod")


def follow_move(cluster: Cluster, pod: Pod) -> None:
    """Call it when a pod's annotation has changed. The placeholder outlives the pod, as a StatefulSet needs."""
    uid, move = f"after {pod.uid}", pod.move
    cluster.placeholders.drop(uid)
    if move is None or move.to not in cluster.nodes or not pod.node or pod.daemon_set:
        return
    if (seconds := min(move.until - cluster.unix_time(), LONGEST_SECONDS)) > 0:
        size = replace(
            pod,
            uid=uid,
            node=None,
            labels={},
            workload=None,
            terminating=False,
            footprint=Footprint(pod.footprint.requests, {}, ()),
            constraints=Constraints(),
            volumes=NO_VOLUMES,
            resource_claims=(),
        )
        cause, deadline = PlaceholderCause.PLANNED_MOVE, cluster.clock() + seconds
        cluster.placeholders.add(
            Placeholder(size, move.to, cause, deadline, replaces=move.workload(pod.namespace))
        )


def steer(cluster: Cluster, pod: Pod, offer: Offer) -> bool:
    """Leaves only the planned node, if the pod has one and it has passed."""
    if not (planned := cluster.placeholders.for_replacement(pod)):
        return False
    node = planned[0].node
    if node is None or node not in offer.names(Verdict.PASSED, Verdict.CROWDED):
        return False
    names = cluster.columns.domains("names", lambda each: each.name)
    fit(offer, [names.check(_ELSEWHERE, [node], inside=True)])
    return True
