"""Suspends Jobs and resumes them. The patch that suspends a Job also marks it, so a kill loses none."""

import logging
from collections.abc import Sequence

from extender.controllers.reclaim.uncounted import STOPPED, count_again, evict_uncounted
from extender.kube import api
from extender.kube.connection import Connection, Request
from extender.kube.errors import ApiError
from extender.kube.feed import resource_of
from extender.model.errors import BerthError
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.shapes import QUEUED_SINCE
from extender.state.cluster import Cluster

JOBS = resource_of(Kind.JOB)
STOPPED_FOR = "berth.internal/stopped-for"  # This has the pods' UIDs, for as long as Berth has it suspended.
MOST_NAMED = 100
# A write that an earlier leader began may arrive after this one has looked.
LIST_SECONDS = 60
# A resumed Job's pods get its place in the queue for this long, which is time enough to make them all.
REQUEUE_SECONDS = 30
# A Job that is due to be resumed waits this long at most for its old pods to end.
LEAVING_SECONDS = 30
_MANAGER = "berth-reclaim"

log = logging.getLogger(__name__)


class StoppedJobs:
    def __init__(self, connection: Connection, cluster: Cluster) -> None:
        self._connection, self._cluster = connection, cluster
        self._jobs: dict[tuple[str, str], api.Object] = {}  # by namespace and name, as they were last read
        self._since: dict[str, float] = {}  # when each Job began to wait in its present step, by UID
        self._unchecked: set[str] = set()  # These Jobs may have a pod whose eviction was cut short.
        self._list_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def forget(self) -> None:
        self._jobs, self._since, self._list_at = {}, {}, 0.0

    async def suspend(self, member: Pod, sake: Sequence[Pod]) -> api.Object | None:
        """Returns the Job, or None if it is gone or someone else has suspended it."""
        assert member.owner is not None
        job = await api.find(self._connection, JOBS, member.namespace, member.owner.name)
        if job is None or job["metadata"]["uid"] != member.owner.uid or job["spec"].get("suspend"):
            return None
        self._since.pop(member.owner.uid, None)
        uids = " ".join(pod.uid for pod in sake[:MOST_NAMED])
        try:
            return await self._patch(job, member.owner.uid, uids, {"suspend": True})
        except BerthError:
            self._list_at = 0.0  # It may have happened all the same.
            raise

    async def evict(self, pod: Pod) -> None:
        """Evicts a Job's pod so that no failure counts, and its replacement gets the Job's place."""
        assert pod.owner is not None
        job = await api.find(self._connection, JOBS, pod.namespace, pod.owner.name)
        if job is None or job["metadata"]["uid"] != pod.owner.uid:
            return
        self._since.pop(pod.owner.uid, None)
        try:
            if not self._note(job):
                await self._patch(job, pod.owner.uid, None, {})
            await evict_uncounted(self._connection, pod)
        except BerthError:
            self._list_at = 0.0
            raise

    async def tend(self) -> None:
        """Resumes each Job that nobody waits for any more. A failure costs only its own Job."""
        if self._cluster.clock() >= self._list_at:
            await self._list()
        for job in list(self._jobs.values()):
            try:
                await self._tend(job)
            except ApiError as error:
                (log.debug if error.status == 409 else log.warning)("reclaim: %s", error)

    async def _list(self) -> None:
        try:
            jobs = await api.list_objects(self._connection, JOBS, None, label_selector=STOPPED)
        except ApiError as error:
            if error.status != 403:  # Without the role, no Job was stopped.
                raise
            jobs = []
        self._jobs, self._list_at = {}, self._cluster.clock() + LIST_SECONDS
        self._unchecked = {job["metadata"]["uid"] for job in jobs if self._note(job)}

    async def _tend(self, job: api.Object) -> None:
        metadata, now = job["metadata"], self._cluster.clock()
        if metadata["uid"] in self._unchecked:
            await count_again(self._connection, metadata["namespace"])
            self._unchecked.remove(metadata["uid"])
        if (sake := _stopped_for(job)) is not None:
            if not any(map(self._still_waits, sake)):
                # Room would be kept for the replacement of a member that ends after its Job is resumed.
                waited = now - self._since.setdefault(metadata["uid"], now)
                if waited >= LEAVING_SECONDS or not self._pods_of(job):
                    await self._resume(job)
            return
        await self._requeue(job)
        # Some Jobs replace a pod only once it has ended.
        if any(pod.terminating and pod.labels.get(STOPPED) == pod.uid for pod in self._pods_of(job)):
            self._since[metadata["uid"]] = now
        if now - self._since.setdefault(metadata["uid"], now) >= REQUEUE_SECONDS:
            if (stored := await self._read(job)) and _stopped_for(stored) is None:
                await self._patch(stored, None, None, {})
            del self._since[metadata["uid"]]

    def _still_waits(self, uid: str) -> bool:
        pod = self._cluster.pods.get(uid)
        if pod is None or pod.terminating or self._cluster.policy.mode == "shadow":
            return False
        return pod.kept_room is not None and pod.kept_room.until > self._cluster.unix_time()

    async def _resume(self, job: api.Object) -> None:
        if (stored := await self._read(job)) is None or _stopped_for(stored) is None:
            return
        metadata = stored["metadata"]
        # Whoever has set the field since then, to either value, is among its managers.
        is_ours = all(
            each.get("manager") == _MANAGER or "f:suspend" not in each.get("fieldsV1", {}).get("f:spec", {})
            for each in metadata.get("managedFields", ())
        )
        resumes = is_ours and stored["spec"].get("suspend")
        await self._patch(stored, metadata["uid"], None, {"suspend": False} if resumes else {})
        self._since.pop(metadata["uid"], None)
        if resumes:
            log.info("reclaim: resumed Job %s/%s", metadata["namespace"], metadata["name"])

    async def _requeue(self, job: api.Object) -> None:
        for pod in self._pods_of(job):
            if not (pod.node or pod.queued_since or pod.terminating):
                await annotate(self._connection, pod, QUEUED_SINCE, job["metadata"]["creationTimestamp"])

    def _pods_of(self, job: api.Object) -> list[Pod]:
        pods = self._cluster.pods_in(job["metadata"]["namespace"])
        return [pod for pod in pods if pod.owner and pod.owner.uid == job["metadata"]["uid"]]

    async def _read(self, job: api.Object) -> api.Object | None:
        key = job["metadata"]["namespace"], job["metadata"]["name"]
        stored = await api.find(self._connection, JOBS, *key)
        self._jobs.pop(key, None)
        return stored if stored and self._note(stored) else None

    def _note(self, job: api.Object) -> bool:
        metadata = job["metadata"]
        key = metadata["namespace"], metadata["name"]
        self._jobs.pop(key, None)
        if (metadata.get("labels") or {}).get(STOPPED) == metadata["uid"]:
            self._jobs[key] = job
        return key in self._jobs

    async def _patch(
        self, job: api.Object, label: str | None, sake: str | None, spec: api.Object
    ) -> api.Object:
        """It names the version that was read, so it never undoes what a user has done since."""
        place = job["metadata"]["namespace"], job["metadata"]["name"]
        metadata = {
            "resourceVersion": job["metadata"]["resourceVersion"],
            "labels": {STOPPED: label},
            "annotations": {STOPPED_FOR: sake},
        }
        action, merge = f"patch {JOBS.describe(*place)}", "application/merge-patch+json"
        body = {"metadata": metadata, "spec": spec}
        request = Request(action, "PATCH", JOBS.path(*place), {"fieldManager": _MANAGER}, body, merge)
        self._note(stored := await api.send(self._connection, request))
        return stored


async def annotate(connection: Connection, pod: Pod, key: str, value: str | None) -> api.Object | None:
    """Returns None if the pod is gone. With the UID, the patch can't reach a newer pod of the same name."""
    patch = {"metadata": {"uid": pod.uid, "annotations": {key: value}}}
    try:
        return await api.merge_patch(connection, api.PODS, pod.namespace, pod.name, patch)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _stopped_for(job: api.Object) -> list[str] | None:
    text: str | None = (job["metadata"].get("annotations") or {}).get(STOPPED_FOR)
    return None if text is None else text.split()
