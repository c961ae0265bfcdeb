"""How each visit is going, and which nodes are failing."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from extender.controllers.canary.records import Failure, Member, Phase, Reason
from extender.controllers.canary.scene import Holdings, Scene

MAX_FAILURES = 100
MAX_MESSAGE = 200
# Creating a pod takes the control plane seconds, whatever the period.
POD_PATIENCE = timedelta(minutes=1)

_WITHOUT_POD = (Phase.MOVING, Phase.STUCK)


@dataclass(frozen=True, slots=True)
class Result:
    node: str
    zone: str
    failure: Failure | None = None
    seconds_to_ready: float = 0.0


def deadline(scene: Scene, member: Member) -> datetime | None:
    """When the member's phase runs out."""
    if member.phase is Phase.MOVING:
        # While the controller was away, it may be the controller that held the pod up.
        return max(member.since, scene.attended_since) + POD_PATIENCE
    if member.phase in (Phase.STARTING, Phase.UNREADY):
        return member.since + scene.spec.period
    return None


def _next_phase(scene: Scene, member: Member, held: Holdings) -> Phase:
    pod = held.pod_of(member)
    if pod and pod.ready:
        return Phase.READY
    if pod and member.phase in _WITHOUT_POD:
        return Phase.STARTING
    if member.phase is Phase.READY:
        return Phase.UNREADY if pod else Phase.MOVING
    # A Starting member stays so without a pod: a kubelet that rejects one after another must run out of time.
    if (limit := deadline(scene, member)) and scene.now >= limit:
        return Phase.STUCK if member.phase is Phase.MOVING else Phase.FAILED
    return member.phase


def _failure(scene: Scene, member: Member, held: Holdings) -> Failure:
    pod = held.pod_of(member)
    if pod is None:
        reason, message = Reason.POD_LOST, "the pod was rejected or deleted before it became Ready"
    elif not pod.node and held.claim and not held.claim.bound:
        reason, message = Reason.VOLUME_UNBOUND, f"claim {held.claim.name} is not bound. {pod.message}"
    else:
        reason, message = pod.reason, pod.message
    return Failure(member.node, reason, " ".join(message.split())[:MAX_MESSAGE], scene.now)


def follow(scene: Scene, member: Member, held: Holdings) -> tuple[Member, Result | None]:
    """Bring a member up to date with its pod, and give the visit's result if that has just come in."""
    if not member.node:
        return member, None
    if held.stranger(member.storage_class_name):
        return Member(Phase.UNPLACED, scene.now), None
    pod = held.pod_of(member)
    if pod and pod.volume_out_of_reach and member.volume not in (0, member.visit):
        # The volume that it brought along is tied to its last node. This node deserves a try with a new one.
        return replace(member, phase=Phase.MOVING, since=scene.now, volume=member.visit), None

    phase = _next_phase(scene, member, held)
    if phase is member.phase:
        return member, None
    result = None
    site = scene.sites.get(member.node)
    if pod and phase is Phase.READY and member.phase in (*_WITHOUT_POD, Phase.STARTING):
        result = Result(member.node, member.zone, seconds_to_ready=pod.seconds_to_ready)
    elif phase is Phase.FAILED and site and site.usable:
        result = Result(member.node, member.zone, _failure(scene, member, held))
    return replace(member, phase=phase, since=scene.now), result


def failing_nodes(
    scene: Scene, failures: Sequence[Failure], results: Sequence[Result]
) -> tuple[Failure, ...]:
    """The latest failures, oldest first, of nodes that a later visit could clear."""
    by_node = {failure.node: failure for failure in failures}
    for result in results:
        by_node.pop(result.node, None)
        if result.failure:
            by_node[result.node] = result.failure
    kept = [failure for node, failure in by_node.items() if (site := scene.sites.get(node)) and site.selected]
    return tuple(kept[-MAX_FAILURES:])
