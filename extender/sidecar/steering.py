"""Sends a moved pod's replacement to the node that the plan names, and keeps its room there meanwhile.

Whoever may edit a pod can name a node on it. So the placeholder has only that pod's requests and devices, it
gives way to any pod that has no other node, and the node is chosen only among those that passed every rule.
"""

from msgspec.structs import replace

from extender.model.claims import NO_VOLUMES, with_new_claims
from extender.model.constraints import Constraints
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender_core import score
from extender_core.column import Column
from extender_core.footprint import Footprint
from extender_core.offer import Offer

LONGEST_SECONDS = 900.0


def follow_move(cluster: Cluster, pod: Pod) -> None:
    """The pod's annotation has changed. The placeholder outlives the pod, as a StatefulSet needs."""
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
            resource_claims=with_new_claims(pod.resource_claims),
        )
        cause, deadline = PlaceholderCause.PLANNED_MOVE, cluster.clock() + seconds
        cluster.placeholders.add(
            Placeholder(size, move.to, cause, deadline, replaces=move.workload(pod.namespace))
        )


def steer(cluster: Cluster, pod: Pod, offer: Offer) -> bool:
    """Leaves only the planned node, if the pod has one and it has passed."""
    planned = cluster.placeholders.for_replacement(pod)
    if not planned or (node := planned[0].node) is None:
        return False
    wanted = Column()
    wanted[cluster.ledger.row(node)] = 1
    score.clear(offer)
    score.subtract_column(offer, wanted, -1)
    position = score.pick_best(offer, -1)
    score.clear(offer)
    if position < 0 or score.name_at(offer, position) != node:
        return False
    score.keep_only(offer, position)
    return True
