"""What stays of a pod on a node whose kubelet does not answer."""

from msgspec.structs import replace

from extender.analysis.simulate.trial import Trial
from extender.disruption.silent_nodes import never_stops
from extender.model.api_admission import ApiAdmission
from extender.model.claims import NO_VOLUMES
from extender.model.pod import Health, Pod


def delete_gracefully(trial: Trial, uid: str) -> None:
    """A pod that never stops stays Terminating, and keeps its volumes."""
    pod = trial.cluster.pods.get(uid)
    trial.delete(uid)
    if pod and never_stops(trial.cluster, pod):
        trial.cluster.put_pod(left_behind(pod, quota_kept(trial, pod, stays=False), terminating=True))


def left_behind(pod: Pod, quota: ApiAdmission | None, *, terminating: bool) -> Pod:
    """No kubelet confirms that the old pod has stopped, so the scheduler still sees it on its node."""
    shared = tuple(each for each in pod.volumes.claims if not each.volume)
    return replace(
        pod,
        uid=f"{pod.uid} left behind",
        name=f"{pod.name} left behind",
        owner=None,
        workload=None,
        health=Health.UNHEALTHY,
        terminating=terminating,
        volumes=replace(pod.volumes, claims=shared) if shared else NO_VOLUMES,
    ).with_admission(quota)


def quota_kept(trial: Trial, pod: Pod, *, stays: bool) -> ApiAdmission | None:
    """Of a quota's entries, only those for objects count a pod that has outlasted its grace period."""
    new = trial.successor(pod).pod
    # No quota has been given back for a pod that was terminating already.
    if pod.terminating or not (new and new.admission and (charges := new.admission.charges)):
        return None
    kept = charges if stays else tuple(replace(each, amount=each.lasting) for each in charges)
    return ApiAdmission(charges=kept)
