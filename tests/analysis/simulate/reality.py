"""Judges a change from the API server's objects before and after it. Nothing here asks Berth."""

from tests.analysis.simulate.random_workloads import name_of
from tests.harness.storage import ZONE

OWNERS = ("Deployment", "StatefulSet", "DaemonSet", "Job")
KINDS = (
    *OWNERS,
    *("ReplicaSet", "CronJob", "HorizontalPodAutoscaler", "PodDisruptionBudget", "ResourceQuota"),
    *("LimitRange", "Pod", "PersistentVolumeClaim", "PersistentVolume", "Node"),
)


def has_condition(body, kind, status="True"):
    conditions = body.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (kind, status) for each in conditions)


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def _has_no_owner(body):
    return "ownerReferences" not in body["metadata"]


class View:
    """The cluster at one moment. The nodes named in `lost` are dark or deleted."""

    def __init__(self, mirror, lost=()):
        self.objects, self.lost = {kind: mirror[kind] for kind in KINDS}, set(lost)
        self.pods = self.objects["Pod"]
        self.workloads = {name_of(each): each for kind in OWNERS for each in self.objects[kind]}
        self.workloads |= {name_of(each): each for each in self.objects["ReplicaSet"] if _has_no_owner(each)}

    def named(self, kind, name):
        return next((each for each in self.objects[kind] if name_of(each) == name), None)

    def pods_of(self, workload):
        if workload["kind"] == "Job":
            key, value = "job-name", name_of(workload)
        else:
            key, value = "app", workload["spec"]["selector"]["matchLabels"]["app"]
        return [each for each in self.pods if each["metadata"].get("labels", {}).get(key) == value]

    def is_ready(self, pod):
        return has_condition(pod, "Ready") and not is_terminating(pod) and node_of(pod) not in self.lost

    def ready(self, workload):
        return sum(map(self.is_ready, self.pods_of(workload)))

    def wanted(self, workload):
        spec = workload["spec"]
        if workload["kind"] == "DaemonSet":
            # No DaemonSet here has a selector, or tolerates the one taint that users set.
            nodes = [each for each in self.objects["Node"] if name_of(each) not in self.lost]
            return sum("dedicated" not in str(each["spec"].get("taints")) for each in nodes)
        if workload["kind"] == "Job":
            return min(spec["parallelism"], spec["completions"])
        return spec["replicas"]

    def is_rolled_out(self, workload):
        status, wanted = workload["status"], self.wanted(workload)
        if workload["kind"] in ("Job", "ReplicaSet"):
            return True
        if status.get("observedGeneration") != workload["metadata"]["generation"]:
            return False
        if workload["kind"] == "DaemonSet":
            updated = status.get("updatedNumberScheduled", 0) == status["desiredNumberScheduled"]
            updated |= workload["spec"]["updateStrategy"]["type"] == "OnDelete"
            return (
                updated and sum(node_of(each) not in self.lost for each in self.pods_of(workload)) == wanted
            )
        if workload["kind"] == "Deployment":
            return status.get("updatedReplicas", 0) == status.get("replicas", 0) == wanted
        strategy, pods = workload["spec"]["updateStrategy"], self.pods_of(workload)
        first = wanted if strategy["type"] == "OnDelete" else strategy["rollingUpdate"]["partition"]
        due = [each for each in pods if int(name_of(each).rpartition("-")[2]) >= first]
        revisions = {each["metadata"]["labels"]["controller-revision-hash"] for each in due}
        return len(pods) == wanted and revisions <= {status.get("updateRevision")}

    def is_whole(self, workload):
        return self.ready(workload) == self.wanted(workload) and self.is_rolled_out(workload)

    def zone_of_volume(self, pod):
        for each in pod["spec"].get("volumes", ()):
            claim = self.named(
                "PersistentVolumeClaim", each.get("persistentVolumeClaim", {}).get("claimName")
            )
            if claim and (volume := self.named("PersistentVolume", claim["spec"].get("volumeName"))):
                (term,) = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
                return term["matchExpressions"][0]["values"][0]
        return None


def _has_failed(job):
    """A Job can't recover from FailureTarget. It gets Failed once its last pod has stopped."""
    return has_condition(job, "Failed") or has_condition(job, "FailureTarget")


def failures(case, before, after):
    """Says in words each way in which the change did not work."""
    found = []
    released = {name_of(each) for each in case.release if each["kind"] in (*OWNERS, "Pod")}
    for name, workload in after.workloads.items():
        ready, wanted = after.ready(workload), after.wanted(workload)
        if _has_failed(workload):
            was = before.workloads.get(name)
            if not (was and _has_failed(was)):
                found.append(f"{name}: the Job has failed")
        elif name in released or name not in before.workloads:
            if not after.is_whole(workload):
                found.append(f"{name}: the rollout stalls with {ready} of {wanted} ready")
        elif ready < _owed(before, after, name) and not _only_casualties(before, after, name):
            found.append(f"{name}: {ready} of {wanted} ready")
    for pod in before.pods:
        if _has_no_owner(pod) and before.is_ready(pod):
            now = after.named("Pod", name_of(pod))
            if not (now and after.is_ready(now)):
                found.append(f"{name_of(pod)}: lost for good")
    for name in [name_of(each) for each in case.release if each["kind"] == "Pod"]:
        if not ((now := after.named("Pod", name)) and after.is_ready(now)):
            found.append(f"{name}: not running")
    if case.kind == "growth":
        found += [f"{name_of(each)}: still Pending" for each in after.pods if not node_of(each)]
    return found


def _owed(before, after, name):
    """A change is not to blame for the pods that a workload was short of already."""
    was = before.workloads[name]
    return after.wanted(after.workloads[name]) - max(before.wanted(was) - before.ready(was), 0)


def _only_casualties(before, after, name):
    """Whether the missing replicas are tied to the lost nodes, and the workload can spare them.

    A volume ties one. So does a StatefulSet's name, which a pod on a dark node never gives up.
    """
    workload = after.workloads[name]
    live = {
        each["metadata"]["labels"][ZONE] for each in after.objects["Node"] if name_of(each) not in after.lost
    }
    casualties = [
        each
        for each in before.pods_of(before.workloads[name])
        if node_of(each) in after.lost
        and (
            before.zone_of_volume(each) not in (None, *live)
            or (workload["kind"] == "StatefulSet" and after.named("Node", node_of(each)))
        )
    ]
    ready, wanted = after.ready(workload), after.wanted(workload)
    if ready + len(casualties) < _owed(before, after, name):
        return False
    if budget := after.named("PodDisruptionBudget", name):
        return ready >= budget["status"]["desiredHealthy"]
    return 2 * ready > wanted
