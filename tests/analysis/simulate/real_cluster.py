"""Builds a case on a real control plane, and makes its change there."""

import json
import re
import subprocess
import time
from contextlib import suppress
from functools import partial

from tests.analysis.simulate.random_devices import DEVICE_KINDS
from tests.analysis.simulate.random_workloads import PRIORITY_CLASSES, STORAGE_CLASS, name_of
from tests.analysis.simulate.reality import KINDS, OWNERS, View, has_condition, is_terminating, node_of
from tests.e2e.observing import is_unschedulable
from tests.harness import HttpError, Process, wait_until
from tests.harness.mirror import Mirror
from tests.harness.objects import namespace
from tests.harness.storage import ZONE, among, storage_class, volume
from tests.harness.volumes import selected_node

API_SERVER_FLAGS = (
    "--default-unreachable-toleration-seconds=1",
    "--disable-admission-plugins=StorageObjectInUseProtection",
    "--enable-priority-and-fairness=false",
)
CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "horizontalpodautoscaling"),
    *("disruption", "resourcequota", "nodelifecycle", "taint-eviction-controller"),
    "resourceclaim-controller",
)
# Live nodes send no heartbeats, which a busy machine would delay. A node goes dark by losing its status.
CONTROLLER_FLAGS = (
    *("--node-monitor-grace-period=24h", "--node-startup-grace-period=1ms", "--node-monitor-period=200ms"),
    *("--node-eviction-rate=100", "--secondary-node-eviction-rate=100"),
    *("--horizontal-pod-autoscaler-sync-period=1s", "--resource-quota-sync-period=1s"),
)
# Nothing says that a controller has given up, so a cluster that still has work must be still for this long.
STILL_SECONDS = 1.2
BUILT_SECONDS = 0.4  # Nothing is refused while a case is built, so no controller backs off.
JOB_BACKOFF_SECONDS = 22  # The Job controller waits 10 s after a first failure, and 20 s after a second.
QUOTA_RELEASE_SECONDS = 5  # A pod on a dark node uses quota until its grace period is well past.
LONG_AGO = "2020-01-01T00:00:00Z"


class RealCluster:
    def __init__(self, plane, feature_flags=()):
        self.plane, self.api = plane, plane.api
        self.api.create_all([storage_class(STORAGE_CLASS), *PRIORITY_CLASSES])
        kubeconfig = _without_events(plane)
        self._scheduler = plane.start_scheduler(kubeconfig=kubeconfig, qps=1000, podMaxBackoffSeconds=1)
        self._controllers = plane.start_controllers(
            *CONTROLLERS, flags=[*CONTROLLER_FLAGS, *feature_flags, f"--kubeconfig={kubeconfig}"]
        )
        self._kubelet = plane.start_kubelet()
        self._can_resize = plane.minor_version >= 33
        self.device_kinds = DEVICE_KINDS if plane.minor_version >= 34 else ()
        self.mirror = Mirror(self.api, (*KINDS, *self.device_kinds))
        self._drain = None

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self._stop_drain()
        self.mirror.__exit__(*problem)

    def build(self, case):
        self.namespace, self._lost, self._writes, self.refusals = case.namespace, [], [], []
        self._create([namespace(case.namespace), *case.nodes])
        self._create(case.agents)
        self.settle(BUILT_SECONDS)
        self._create(case.others)
        self._create(case.workloads)
        self._run(map(name_of, case.running))
        view = self.settle(BUILT_SECONDS)
        if self._age(case, view):
            view = self.settle(BUILT_SECONDS)
        if case.rules:
            self._create(case.rules)
            view = self.settle(BUILT_SECONDS)
        return view

    def change(self, case, release_file):
        self._forgive_jobs()
        for copies in case.copies.values():
            self._create(copies)
            self.settle()
        if case.kind == "release":
            self._release(case, release_file)
        elif case.kind == "drain":
            if case.release:
                self._release(case, release_file)
                self.settle(BUILT_SECONDS)
            flags = ["--ignore-daemonsets", *["--delete-emptydir-data"] * case.deletes_emptydir]
            self._drain = Process("kubectl", self._kubectl("drain", *case.targets, *flags))
        elif case.kind == "deletion":
            self._delete_nodes(case.targets)
        elif case.kind == "outage":
            self._darken(case.targets)

    def complaints(self):
        """What kubectl could not do."""
        if self._drain and (self._drain.running or self._drain.wait()):
            return [f"kubectl drain: {self._drain.tail(1)}"]
        return self.refusals

    def settle(self, patience=STILL_SECONDS):
        """Returns a View, once all is whole or nothing has moved for `patience` seconds."""
        started, obstacle = time.monotonic(), None

        def settled():
            nonlocal started, obstacle
            if obstacle := self._writes_not_seen():
                return None
            view = View(self.mirror, self._lost)
            self._provision(view)
            self._end_job_pods(view)
            if view.named("ResourceQuota", "devices"):
                self._collect_claims()
            bodies = (body for bodies in view.objects.values() for body in bodies)
            bodies = (each for each in bodies if not self._lacks_its_claim(each))
            if obstacle := next((each for each in bodies if not _is_at_rest(view, each)), None):
                return None
            is_whole = all(map(view.is_whole, view.workloads.values())) and all(map(node_of, view.pods))
            if is_whole and not (self._drain and self._drain.running):
                return view
            needed = max(patience, JOB_BACKOFF_SECONDS * _awaits_a_job(view))
            if view.objects["ResourceQuota"] and any(map(is_terminating, view.pods)):
                needed = max(needed, QUOTA_RELEASE_SECONDS)
            obstacle = "stillness"
            if time.monotonic() - max(started, self.mirror.changed_at) < needed:
                return None
            if self._has_queued_work() or self._drain_can_go_on():
                started = time.monotonic() - needed / 2
                return None
            return view

        return wait_until(settled, 90, lambda: f"the cluster to settle, held up by {str(obstacle)[-3000:]}")

    def clear(self):
        self._stop_drain()
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}

        def delete(kinds):
            for kind in kinds:
                self.api.request("DELETE", self.api.path(kind, None, self.namespace), options)

        def is_empty(kinds):
            left = [kind for kind in kinds if self.mirror[kind]]
            delete(left)
            with suppress(AssertionError):
                return wait_until(lambda: not any(self.mirror[kind] for kind in left), timeout=1)

        # Owners go first, so that they make nothing more.
        for kinds in (("HorizontalPodAutoscaler", *OWNERS), ("ReplicaSet",), KINDS, self.device_kinds):
            wait_until(partial(is_empty, kinds), what="the case to be deleted")
        delete(("ControllerRevision", "ReplicaSet", "Pod"))

    def _create(self, bodies):
        for made in self.api.create_all(list(map(_as_applied, bodies))):
            self._wrote(made)

    def _wrote(self, stored):
        if stored["kind"] in KINDS and stored["kind"] != "Pod":
            self._writes.append(stored)

    def _patch(self, kind, name, patch, /, **options):
        self._wrote(stored := self.api.patch(kind, name, patch, self.namespace, **options))
        return stored

    def _kubectl(self, *words):
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--cache-dir={self.plane.folder / 'kubectl'}"]
        return [self.plane.binaries / "kubectl", *flags, *words]

    def _run(self, cron_jobs):
        """Makes the Jobs that the CronJob controller would make when their time came."""
        for name in cron_jobs:
            owner = self.api.get("CronJob", name, self.namespace)
            if not owner["spec"]["suspend"]:
                reference = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "controller": True}
                metadata = {"generateName": f"{name}-", "namespace": self.namespace}
                metadata["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
                job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
                self._wrote(self.api.create(job | {"spec": owner["spec"]["jobTemplate"]["spec"]}))

    def _age(self, case, view):
        """Does what people have done since the workloads started. Returns whether that might move pods."""
        resized = case.resized if self._can_resize else []
        for name in resized:
            for pod in list(filter(view.is_ready, view.pods_of(view.workloads[name])))[:2]:
                self._shrink(pod)
        for name in case.costed:
            for pod in view.pods_of(view.workloads[name]):
                cost = {"controller.kubernetes.io/pod-deletion-cost": str(case.dice.randint(-50, 50))}
                self._patch("Pod", name_of(pod), {"metadata": {"annotations": cost}})
        for each in case.edits:
            self._patch(each["kind"], name_of(each), _as_applied(each))
        return bool(resized or case.edits)

    def _shrink(self, pod):
        """The API server resizes only a pod whose kubelet reports its resources, so that comes first."""
        resources = pod["spec"]["containers"][0]["resources"]
        resources = resources | {"requests": resources["requests"] | {"cpu": "100m"}}
        status = pod["status"]["containerStatuses"][0] | {"resources": resources}
        self.api.set_status("Pod", name_of(pod), {"containerStatuses": [status]}, self.namespace)
        smaller = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
        self._patch("Pod", name_of(pod), smaller, subresource="resize", kind="strategic")

    def _forgive_jobs(self):
        """The Job controller's backoff counts from when a pod's container ended, so this spares the wait."""
        ended = {"terminated": {"exitCode": 137, "finishedAt": LONG_AGO}}
        for pod in self.mirror["Pod"]:
            if _is_of_a_job(pod) and pod["status"]["phase"] == "Running":
                status = pod["status"]["containerStatuses"][0] | {"state": ended}
                self.api.set_status("Pod", name_of(pod), {"containerStatuses": [status]}, self.namespace)

    def _release(self, case, file):
        command = self._kubectl("apply", "--validate=false", "-o", "json", "-f", file)
        applied = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        if applied.returncode:
            assert "forbidden" in applied.stderr or 'Pod "debug" is invalid' in applied.stderr, applied.stderr
            self.refusals.append(f"kubectl apply: {applied.stderr.strip()}")
        stored = json.loads(applied.stdout or '{"items": []}')
        for each in stored.get("items", [stored]):
            self._wrote(each)
        cron_jobs = self.api.list("CronJob", self.namespace) if case.at_max else case.release
        self._run(name_of(each) for each in cron_jobs if each["kind"] == "CronJob")
        for each in self.api.list("HorizontalPodAutoscaler", self.namespace) if case.at_max else ():
            self._patch(each["kind"], name_of(each), {"spec": {"minReplicas": each["spec"]["maxReplicas"]}})

    def _delete_nodes(self, nodes):
        """The pod garbage collector would delete the nodes' pods, but only after a minute."""
        self._lost = nodes
        for name in nodes:
            self.api.delete("Node", name)

        def are_empty():
            pods = [each for each in self.api.list("Pod", self.namespace) if node_of(each) in nodes]
            for each in pods:
                with suppress(HttpError):
                    if _is_of_a_job(each):
                        self._fail(each, conditions=[{"type": "DisruptionTarget", "status": "True"}])
                    self.api.delete("Pod", name_of(each), self.namespace, uid=each["metadata"]["uid"])
            return not pods

        wait_until(lambda: not set(nodes) & set(map(name_of, self.mirror["Node"])), what="the nodes to go")
        wait_until(are_empty, what="the nodes' pods to go")

    def _darken(self, nodes):
        """The controller taints the nodes and evicts their pods, which no kubelet then finishes."""
        self._lost = nodes
        self._kubelet.ignored_nodes.update(nodes)
        for name in nodes:
            self.api.set_status("Node", name, {"conditions": None})
        # The controller does this itself only for a node whose last status it saw as Ready.
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        for pod in [each for each in self.mirror["Pod"] if node_of(each) in nodes]:
            self._patch("Pod", name_of(pod), unready, subresource="status", kind="strategic")

    def _provision(self, view):
        """Does the work of a zonal provisioner and of the volume controller."""
        for claim in view.objects["PersistentVolumeClaim"]:
            node, name = view.named("Node", selected_node(claim)), name_of(claim)
            if node and "volumeName" not in claim["spec"]:
                terms = [among(ZONE, node["metadata"]["labels"][ZONE])]
                disk = volume(f"{self.namespace}-{name}", STORAGE_CLASS, terms=terms, of=name)
                disk["spec"]["claimRef"]["namespace"] = self.namespace
                self._wrote(self.api.create(disk))
                bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
                self._patch(claim["kind"], name, {"metadata": bound, "spec": {"volumeName": name_of(disk)}})

    def _collect_claims(self):
        """Does the garbage collector's work, or the claims of pods that have gone would use up the quota."""
        claims = self.api.list("resourceclaims", self.namespace)
        pods = {each["metadata"]["uid"] for each in self.api.list("pods", self.namespace)}
        for claim in claims:
            if any(each["uid"] not in pods for each in claim["metadata"].get("ownerReferences", ())):
                with suppress(HttpError):
                    self.api.delete("resourceclaims", name_of(claim), self.namespace)

    def _end_job_pods(self, view):
        """A kubelet reports that a deleted pod has ended. A Job with a podFailurePolicy waits for that."""
        for pod in filter(_is_of_a_job, view.pods):
            if is_terminating(pod) and node_of(pod) not in view.lost and pod["status"]["phase"] != "Failed":
                with suppress(HttpError):
                    self._fail(pod)

    def _fail(self, pod, **status):
        patch = {"status": {"phase": "Failed", **status}}
        self._patch("Pod", name_of(pod), patch, subresource="status", kind="strategic")

    def _lacks_its_claim(self, body):
        """kube-scheduler leaves no mark on a pod whose ResourceClaim was refused with the release."""
        named = (each.get("resourceClaimName") for each in body["spec"].get("resourceClaims", ()))
        return any(
            f'resource.k8s.io "{name}" is forbidden' in text for name in named for text in self.refusals
        )

    def _writes_not_seen(self):
        self._writes = [each for each in self._writes if not self.mirror.shows(each)]
        return self._writes

    def _has_queued_work(self):
        queued = r'^scheduler_pending_pods\{queue="(?:active|backoff)"\} [1-9]'
        working = (
            r'^workqueue_depth\{name="(?:deployment|replicaset|statefulset|daemonset|job|disruption)"\} [1-9]'
        )
        texts = {queued: self._scheduler.metrics_text, working: self._controllers.metrics_text}
        return any(re.search(pattern, text(), re.MULTILINE) for pattern, text in texts.items())

    def _drain_can_go_on(self):
        """kubectl tries a refused eviction again only after 5 s."""
        if not (self._drain and self._drain.running):
            return False
        log = self._drain.log()
        asked = set(re.findall(r"^evicting pod \S+/(\S+)", log, re.MULTILINE))
        left = asked - set(re.findall(r"^pod/(\S+) evicted", log, re.MULTILINE))
        return not left or any(map(self._may_evict, left))

    def _may_evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            self.api.request(
                "POST", self.api.path("Pod", name, self.namespace, "eviction"), eviction, dryRun="All"
            )
        except HttpError as error:
            return error.status == 404
        return True

    def _stop_drain(self):
        if self._drain:
            self._drain.kill()
        self._drain = None


def _without_events(plane):
    """A user for the scheduler and the controllers. Their Events would be half of all the writes."""
    core = ("pods", "nodes", "persistentvolumeclaims", "persistentvolumes", "resourcequotas")
    subresources = ("*/status", "pods/binding")
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": [*core, *subresources], "verbs": ["*"]},
        {
            "apiGroups": ["apps", "batch", "policy", "autoscaling", "resource.k8s.io"],
            "resources": ["*"],
            "verbs": ["*"],
        },
    ]
    named = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "controllers"}}
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "controllers"},
        "subjects": [{"kind": "User", "name": "controllers"}],
    }
    plane.api.create(named | {"kind": "ClusterRole", "rules": rules})
    plane.api.create(named | {"kind": "ClusterRoleBinding"} | binding)
    return plane.kubeconfig_for("controllers")


def _as_applied(body):
    """`kubectl apply` would leave this annotation, by which the next one knows what to remove."""
    annotations = body["metadata"].get("annotations", {})
    annotations = annotations | {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(body)}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def _is_of_a_job(pod):
    return "job-name" in pod["metadata"].get("labels", {})


def _is_at_rest(view, body):
    kind, spec, status = body["kind"], body["spec"], body.get("status", {})
    if kind == "Pod":
        if node_of(body) in view.lost:
            is_daemon = body["metadata"].get("ownerReferences", [{}])[0].get("kind") == "DaemonSet"
            stays = is_daemon or {"operator": "Exists"} in spec["tolerations"]
            return is_terminating(body) or stays or _evictions_have_stopped(view)
        if is_terminating(body):
            return False
        # kube-scheduler leaves no mark on a pod whose claim a quota refuses.
        wants_claim = any("resourceClaimTemplateName" in each for each in spec.get("resourceClaims", ()))
        if wants_claim and "resourceClaimStatuses" not in status and view.named("ResourceQuota", "devices"):
            return True
        return status["phase"] == "Running" if node_of(body) else is_unschedulable(body)
    if kind == "Node":
        return name_of(body) not in view.lost or has_condition(body, "Ready", "Unknown")
    if kind == "HorizontalPodAutoscaler":
        target = view.workloads.get(name_of(body))
        return bool(target) and spec["minReplicas"] <= target["spec"]["replicas"] <= spec["maxReplicas"]
    if kind == "ResourceQuota":
        return status.get("used", {}).keys() == spec["hard"].keys()
    if kind == "Job":
        return bool(status)
    if kind == "PodDisruptionBudget":
        pods = [each for each in view.pods if each["metadata"].get("labels", {}).get("app") == name_of(body)]
        is_current = not status.get("disruptedPods") and status["currentHealthy"] == sum(
            map(view.is_ready, pods)
        )
        return _has_failed_to_sync(status) or (is_current and _is_observed(body))
    return kind not in ("Deployment", "ReplicaSet") or _is_observed(body)


def _evictions_have_stopped(view):
    """The node controller spares a small zone of which most nodes are dark, but not all."""
    zones = {name_of(each): each["metadata"]["labels"][ZONE] for each in view.objects["Node"]}
    dark = [zone for name, zone in zones.items() if name in view.lost]
    return len(dark) > 2 and 0.55 <= len(dark) / list(zones.values()).count(dark[0]) < 1


def _is_observed(body):
    return body["status"].get("observedGeneration") == body["metadata"]["generation"]


def _has_failed_to_sync(status):
    return any(each["reason"] == "SyncFailed" for each in status.get("conditions", ()))


def _awaits_a_job(view):
    """Whether a Job may be waiting out its backoff before it replaces a pod."""
    return any(
        len([pod for pod in view.pods_of(job) if not is_terminating(pod)]) < view.wanted(job)
        and (job["status"].get("failed") or "podFailurePolicy" in job["spec"])
        and not (has_condition(job, "Failed") or has_condition(job, "FailureTarget"))
        for job in view.objects["Job"]
    )
