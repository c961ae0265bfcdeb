"""Works out what to delete and write so that the cluster matches the saved state.

It does not depend on the previous state, so a crash between saving and cleaning loses nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from extender.controllers.canary.records import Member
from extender.controllers.canary.scene import MemberObjects, Owned, OwnedPod, Scene

_LONGEST_WAIT_FOR_KUBELET = timedelta(seconds=20)


@dataclass(frozen=True, slots=True)
class Delete:
    target: Owned
    force: bool = False


@dataclass(frozen=True, slots=True)
class WriteStatefulSet:
    index: int


Chore = Delete | WriteStatefulSet


def force_at(scene: Scene, pod: OwnedPod | None) -> datetime | None:
    """Returns when to force a deletion. A dead kubelet never confirms one, and the name is needed again."""
    if pod is None or pod.deleted_at is None:
        return None
    return pod.deleted_at + min(scene.spec.period, _LONGEST_WAIT_FOR_KUBELET)


def _must_start_afresh(member: Member, objects: MemberObjects) -> bool:
    # A StatefulSet's claim template can't be changed, so a new volume takes a new StatefulSet.
    workload, claim = objects.stateful_set, objects.claim
    if workload is None or workload.deleted_at or workload.volume != member.volume:
        return True
    if claim is None:
        return False
    # A running pod keeps a deleted claim alive, but the next pod can't use it.
    pod = objects.pod_of(member)
    return claim.volume != member.volume or bool(claim.deleted_at and not (pod and pod.node))


def _chores_for(scene: Scene, index: int, member: Member | None) -> Iterator[Chore]:
    objects = scene.objects_of(index)
    workload, pod = objects.stateful_set, objects.pod
    if pod and (limit := force_at(scene, pod)) and scene.now >= limit:
        yield Delete(pod, force=True)

    if member is None or not member.node or workload is None or _must_start_afresh(member, objects):
        # The StatefulSet is deleted first, or it would create the pod and the claim again.
        leftovers = [owned for owned in (workload, pod, objects.claim) if owned]
        yield from (Delete(owned) for owned in leftovers if not owned.deleted_at)
        if member and member.node and not leftovers:
            yield WriteStatefulSet(index)
    elif workload.visit != member.visit:
        yield WriteStatefulSet(index)
    elif pod and workload.observed and not (pod.ready or pod.deleted_at or objects.pod_of(member)):
        # A StatefulSet replaces a healthy pod by itself, but waits for ever on a broken one.
        yield Delete(pod)


def chores(scene: Scene, members: Sequence[Member]) -> dict[int, list[Chore]]:
    """Returns each member's chores in order, including those of members that are no longer wanted."""
    wanted = dict(enumerate(members))
    return {
        index: found
        for index in sorted({*wanted, *scene.member_objects})
        if (found := list(_chores_for(scene, index, wanted.get(index))))
    }
