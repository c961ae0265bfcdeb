"""What Berth's scheduling gate means for a pod that a change has to place."""

from msgspec.structs import replace

from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.model.unchecked import Unchecked
from extender.scheduling.queue_room import scales_up
from extender.state.cluster import Cluster

NO_POLICY = Unchecked(
    f"The gate {GATE}",
    "A new pod has it, and no policy was found, so nothing may be there to lift it. Give --policy.",
)


def can_be_ungated(cluster: Cluster, pod: Pod) -> bool:
    return pod.gates == (GATE,) and not cluster.policy.is_stock


def ungated(cluster: Cluster, pod: Pod) -> Pod:
    """The gate is lifted only once a node has room, so the pod preempts nobody unless it scales up."""
    policy = cluster.policy
    is_held = (GATE in pod.gates or pod.was_gated) and policy.mode != "shadow" and not policy.is_stock
    if is_held and not scales_up(cluster, cluster.queues.route(cluster.account_for(pod)).charged):
        return replace(pod, extras=replace(pod.extras, gates=(), may_preempt=False))
    return replace(pod, extras=replace(pod.extras, gates=()))
