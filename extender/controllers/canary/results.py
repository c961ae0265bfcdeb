"""Follows the progress of each visit, and keeps the list of failing nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from extender.controllers.canary.records import Failure, Member, Phase, Reason
from extender.controllers.canary.scene import MemberObjects, Scene
from extender.kube.errors import one_line

MAX_FAILURES = 100
MAX_MESSAGE = 200
# The control plane needs some seconds to create a pod, however short the period is.
POD_CREATION_TIMEOUT = timedelta(minutes=1)

_WITHOUT_POD = (Phase.MOVING, Phase.STUCK)


@dataclass(frozen=True, slots=True)
class VisitResult:
    node: str
    zone: str
    failure: Failure | None = None
    seconds_to_ready: float = 0.0


def deadline(scene: Scene, member: Member) -> datetime | None:
    """Returns the time at which the member's current phase times out, if it can."""
    if member.phase is Phase.MOVING:
        # Time during which the controller was away does not count, since that may be what delayed the pod.
        return max(member.since, scene.attended_since) + POD_CREATION_TIMEOUT
    if member.phase in (Phase.STARTING, Phase.UNREADY):
        return member.since + scene.spec.period
    return None


def _next_phase(scene: Scene, member: Member, objects: MemberObjects) -> Phase:
    pod = objects.pod_of(member)
    if pod and pod.ready:
        return Phase.READY
    if pod and member.phase in _WITHOUT_POD:
        return Phase.STARTING
    if member.phase is Phase.READY:
        return Phase.UNREADY if pod else Phase.MOVING
    # A member that loses its pod stays Starting, so a kubelet that rejects every pod still times out.
    if (limit := deadline(scene, member)) and scene.now >= limit:
        return Phase.STUCK if member.phase is Phase.MOVING else Phase.FAILED
    return member.phase


def _failure(scene: Scene, member: Member, objects: MemberObjects) -> Failure:
    pod = objects.pod_of(member)
    if pod is None:
        reason, message = Reason.POD_LOST, "the pod was rejected or deleted before it became Ready"
    elif not pod.node and objects.claim and not objects.claim.bound:
        reason, message = Reason.VOLUME_UNBOUND, f"claim {objects.claim.name} is not bound. {pod.message}"
    else:
        reason, message = pod.reason, pod.message
    return Failure(member.node, reason, one_line(message, MAX_MESSAGE), scene.now)


def follow(scene: Scene, member: Member, objects: MemberObjects) -> tuple[Member, VisitResult | None]:
    """Updates a member from its pod. Also returns the result of the visit, if that has just become known."""
    if not member.node:
        return member, None
    if objects.name_clash(member.storage_class_name):
        return Member(Phase.UNPLACED, scene.now), None
    pod = objects.pod_of(member)
    if pod and pod.volume_out_of_reach and member.volume not in (0, member.visit):
        # The volume is tied to the previous node, so this node gets another try with a new volume.
        return replace(member, phase=Phase.MOVING, since=scene.now, volume=member.visit), None

    phase = _next_phase(scene, member, objects)
    if phase is member.phase:
        return member, None
    result = None
    site = scene.sites.get(member.node)
    if pod and phase is Phase.READY and member.phase in (*_WITHOUT_POD, Phase.STARTING):
        result = VisitResult(member.node, member.zone, seconds_to_ready=pod.seconds_to_ready)
    elif phase is Phase.FAILED and site and site.usable:
        result = VisitResult(member.node, member.zone, _failure(scene, member, objects))
    return replace(member, phase=phase, since=scene.now), result


def failing_nodes(
    scene: Scene, failures: Sequence[Failure], results: Sequence[VisitResult]
) -> tuple[Failure, ...]:
    """Returns each node's latest failure, oldest first. Nodes that will never be visited are dropped."""
    by_node = {failure.node: failure for failure in failures}
    for result in results:
        by_node.pop(result.node, None)
        if result.failure:
            by_node[result.node] = result.failure
    kept = [failure for node, failure in by_node.items() if (site := scene.sites.get(node)) and site.selected]
    return tuple(kept[-MAX_FAILURES:])
