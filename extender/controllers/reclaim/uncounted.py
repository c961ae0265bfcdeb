"""Evicts one pod of a Job with no failure counted. Like the Job controller, it first removes a finalizer.

The same patch labels the pod, so that the finalizer can be put back after a refusal or a kill.
"""

from extender.kube import api
from extender.kube.connection import Connection
from extender.model.pod import Pod

STOPPED = "berth.internal/stopped"  # The label has its object's own UID, so that a copy means nothing.
_TRACKING = "batch.kubernetes.io/job-tracking"


async def evict_uncounted(connection: Connection, pod: Pod) -> None:
    """A pod that has ended by itself, or is stopping already, counts as it would have."""
    stored = await api.find(connection, api.PODS, pod.namespace, pod.name)
    if stored is None or (metadata := stored["metadata"])["uid"] != pod.uid:
        return
    if "deletionTimestamp" in metadata or stored["status"].get("phase") in ("Succeeded", "Failed"):
        return
    if _TRACKING in metadata.get("finalizers", ()):
        await _set_counted(connection, metadata, counted=False)
    await api.evict(connection, pod.namespace, pod.name, pod.uid)


async def count_again(connection: Connection, namespace: str) -> None:
    """Puts the finalizer back on the pods that lost it and were not evicted."""
    for pod in await api.list_objects(connection, api.PODS, namespace, label_selector=STOPPED):
        metadata = pod["metadata"]
        if metadata["labels"][STOPPED] == metadata["uid"] and "deletionTimestamp" not in metadata:
            await _set_counted(connection, metadata, counted=True)


async def _set_counted(connection: Connection, metadata: api.Object, *, counted: bool) -> None:
    others = [each for each in metadata.get("finalizers", ()) if each != _TRACKING]
    changes = {
        "resourceVersion": metadata["resourceVersion"],
        "finalizers": [*others, _TRACKING] if counted else others,
        "labels": {STOPPED: None if counted else metadata["uid"]},
    }
    await api.merge_patch(
        connection, api.PODS, metadata["namespace"], metadata["name"], {"metadata": changes}
    )
