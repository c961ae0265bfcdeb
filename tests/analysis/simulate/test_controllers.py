"""Each answer comes from a `berth snapshot`. Then the change is made under the real controllers."""

from itertools import count

import pytest

from tests.analysis.simulate.clusters import HOST, names
from tests.analysis.simulate.test_release import rolling, workload
from tests.e2e.observing import is_unschedulable
from tests.harness import ControlPlane, HttpError, wait_until
from tests.harness.objects import daemon_set, deployment, namespace, node, pod, priority_class, taint
from tests.workloads.test_api_admission import limit_range, quota

KINDS = ("deployments", "statefulsets", "daemonsets", "replicasets", "jobs", "pods", "nodes")
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
_numbers = count()


@pytest.fixture(scope="module")
def running(binaries):
    with ControlPlane(binaries) as plane:
        plane.api.create(priority_class("high", 1000))
        plane.start_scheduler(qps=1000, podMaxBackoffSeconds=1)
        plane.start_controllers(
            "deployment", "replicaset", "statefulset", "daemonset", "job", "resourcequota"
        )
        yield plane, plane.start_kubelet()


class Real:
    def __init__(self, plane, kubelet, berth):
        self.api, self.kubelet, self._berth, self._kubeconfig = plane.api, kubelet, berth, plane.kubeconfig
        self.namespace = f"case-{next(_numbers)}"
        self.api.create(namespace(self.namespace))

    def own(self, body):
        placed = {} if body["kind"] == "Node" else {"namespace": self.namespace}
        return body | {"metadata": body["metadata"] | placed}

    def create(self, *bodies, running=None):
        for each in bodies:
            self.api.create(self.own(each))
        if running is not None:
            self.wait(lambda: len(self.running()) == running)

    def apply(self, body):
        self.api.patch(body["kind"], body["metadata"]["name"], {"spec": body["spec"]}, self.namespace)

    def pods(self):
        return {each["metadata"]["name"]: each for each in self.api.list("pods", self.namespace)}

    def running(self):
        pods = [each for each in self.pods().values() if "deletionTimestamp" not in each["metadata"]]
        return {each["metadata"]["name"]: each for each in pods if each["status"]["phase"] == "Running"}

    def refused(self):
        return [name for name, each in self.pods().items() if is_unschedulable(each)]

    def status(self, kind, name):
        return self.api.get(kind, name, self.namespace).get("status", {})

    def events(self):
        return " ".join(each["message"] for each in self.api.list("events", self.namespace))

    def wait(self, condition):
        return wait_until(condition, 20, "the controllers")

    def simulate(self, *flags, manifest=None):
        return self.ask("simulate", *flags, manifest=manifest)

    def ask(self, *arguments, manifest=None):
        saved = self._berth.write(
            "saved.json", self._berth.run("snapshot", "--kubeconfig", self._kubeconfig).out
        )
        files = {"manifest": [self.own(manifest)]} if manifest else {}
        return self._berth.json(*arguments, "--snapshot", saved, **files)

    def drain(self, name):
        cordon = {"unschedulable": True, "taints": [taint("node.kubernetes.io/unschedulable")]}
        self.api.patch("nodes", name, {"spec": cordon})
        for key, each in self.pods().items():
            if each["spec"].get("nodeName") == name:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key}}
                self.api.request("POST", self.api.path("pods", key, self.namespace, "eviction"), eviction)

    def clear(self):
        for kind in KINDS:
            self.api.request(
                "DELETE",
                self.api.path(kind, None, self.namespace),
                {"gracePeriodSeconds": 0, "propagationPolicy": "Background"},
            )
        return not any(self.api.list(kind, None if kind == "nodes" else self.namespace) for kind in KINDS)


@pytest.fixture
def real(running, berth):
    made = Real(*running, berth)
    yield made
    made.kubelet.ignore = lambda _: False
    made.wait(made.clear)


def short(entries):
    return sorted(each.rpartition("/")[2] for each in names(entries))


def stateful_set(spec, **options):
    return workload("StatefulSet", "db", spec | {"serviceName": "db"}, **options)


def job(**spec):
    return workload(
        "Job", "batch", spec | {"replicas": None, "selector": None}, cpu="1", restartPolicy="Never"
    )


@pytest.mark.parametrize(("template", "resized", "result"), [("3", "500m", "stranded"), ("1", "3", "fits")])
def test_a_pod_that_was_resized_comes_back_at_its_templates_size(real, template, resized, result):
    real.create(node("n1"), deployment(cpu=template), running=1)
    real.create(node("n2", cpu="2"))
    (old,) = real.pods()
    if not any(each["name"] == "pods/resize" for each in real.api.request("GET", "/api/v1")["resources"]):
        pytest.skip("this version can't resize a pod")
    # The API server resizes a pod only if its kubelet reports the containers' resources.
    (status,) = real.pods()[old]["status"]["containerStatuses"]
    reported = status | {"resources": {"requests": {"cpu": "500m"}}}
    real.api.set_status("pods", old, {"containerStatuses": [reported]}, real.namespace)
    change = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": resized}}}]}}
    real.api.patch("pods", old, change, real.namespace, subresource="resize", kind="strategic")
    assert real.simulate("--drain", "n1")["result"] == result
    real.drain("n1")
    real.wait(real.refused if result == "stranded" else lambda: real.running().keys() - {old})


def test_recreate_waits_for_a_pod_that_never_stops(real):
    recreate = {"strategy": {"type": "Recreate"}}
    old, new = (workload("Deployment", "web", recreate, cpu=cpu) for cpu in ("1", "2"))
    real.create(node("n1"), old, running=1)
    real.create(node("n2"))
    (stuck,) = real.pods()
    assert short(real.simulate("--lose", "n1", "--outage", manifest=new)["stranded"]) == ["web-new-1"]
    real.kubelet.ignore = lambda each: each["metadata"]["name"] == stuck
    real.apply(new)
    real.wait(lambda: not real.running() and not real.status("deployments", "web").get("replicas"))
    assert (list(real.pods()), len(real.api.list("replicasets", real.namespace))) == ([stuck], 1)
    real.api.request("DELETE", real.api.path("pods", stuck, real.namespace), {"gracePeriodSeconds": 0})
    real.wait(real.running)


def test_a_daemon_sets_rollout_waits_for_a_pod_that_never_stops(real):
    real.create(node("n1"), node("n2"), node("n3"), daemon_set(cpu="1"), running=3)
    new, old = daemon_set(cpu="2"), real.pods().keys()
    (stuck,) = (name for name, each in real.pods().items() if each["spec"]["nodeName"] == "n1")
    real.wait(lambda: real.status("daemonsets", "agent").get("numberReady") == 3)
    answer = real.simulate("--lose", "n1", "--outage", manifest=new)
    assert sorted(each["node"] for each in answer["stranded"]) == ["n2", "n3"]
    real.kubelet.ignore = lambda each: each["metadata"]["name"] == stuck
    real.api.patch("nodes", "n1", {"spec": {"taints": [taint("node.kubernetes.io/unreachable")]}})
    real.api.set_status("pods", stuck, {"conditions": [{"type": "Ready", "status": "False"}]}, real.namespace)
    real.wait(lambda: real.status("daemonsets", "agent")["numberReady"] == 2)
    real.apply(new)
    real.wait(
        lambda: stuck not in real.running() and real.status("daemonsets", "agent")["observedGeneration"] == 2
    )
    # An older controller, as in 1.29, updates one more node before it stalls.
    assert real.running().keys() & old
    real.api.request("DELETE", real.api.path("pods", stuck, real.namespace), {"gracePeriodSeconds": 0})
    real.wait(lambda: len(real.running().keys() - old) >= 2)


def test_a_paused_deployment_grows_from_its_old_template(real):
    real.create(node("n1"), deployment(cpu="3"), running=1)
    paused = workload("Deployment", "web", {"paused": True}, replicas=2, cpu="1")
    assert real.simulate(manifest=paused)["result"] == "stranded"
    real.apply(paused)
    real.wait(real.refused)


def test_a_template_that_names_its_node_binds_each_replacement(real):
    real.create(node("n1"), node("n2"), deployment(node="n1"), running=1)
    (old,) = real.pods()
    assert [each["to"] for each in real.simulate("--drain", "n1")["placements"]] == ["n1"]
    assert real.simulate("--lose", "n1")["result"] == "stranded"
    real.drain("n1")
    (new,) = real.wait(lambda: real.running().keys() - {old})
    assert real.pods()[new]["spec"]["nodeName"] == "n1"


@pytest.mark.parametrize(("policy", "stranded"), [("OrderedReady", ["db-1"]), ("Parallel", [])])
def test_an_ordered_stateful_set_replaces_nothing_past_an_unready_pod(real, policy, stranded):
    real.create(node("n1", cpu="1"), stateful_set({"podManagementPolicy": policy}, cpu="1"), running=1)
    real.create(node("n2", cpu="1"))
    real.api.patch("statefulsets", "db", {"spec": {"replicas": 2}}, real.namespace)
    real.wait(lambda: len(real.running()) == 2)
    real.create(node("n3"))
    real.api.set_status(
        "pods", "db-0", {"conditions": [{"type": "Ready", "status": "False"}]}, real.namespace
    )
    answer = real.simulate("--drain", "n2")
    assert short(answer["stranded"]) == stranded
    assert all("until db-0 is ready" in each["reasons"][0] for each in answer["stranded"])
    update = stateful_set({"podManagementPolicy": policy}, replicas=2, cpu="900m")
    assert not stranded or real.simulate(manifest=update)["result"] == "stranded"
    real.drain("n2")
    if stranded:
        real.wait(lambda: real.status("statefulsets", "db")["replicas"] == 1)
        assert list(real.pods()) == ["db-0"]
    else:
        real.wait(lambda: real.running().get("db-1", {}).get("spec", {}).get("nodeName") == "n3")


@pytest.mark.parametrize(("policy", "stranded"), [("OrderedReady", ["db-0", "db-1"]), ("Parallel", [])])
def test_a_new_template_frees_a_pending_pod_only_in_a_parallel_stateful_set(real, policy, stranded):
    real.create(node("n1"), stateful_set({"podManagementPolicy": policy}, replicas=2, cpu="16"))
    real.wait(lambda: len(real.refused()) == (1 if stranded else 2))
    fixed = stateful_set({"podManagementPolicy": policy}, replicas=2, cpu="1")
    if "maxUnavailable" in str(real.api.get("statefulsets", "db", real.namespace)["spec"]) and not stranded:
        pytest.skip("with maxUnavailable, the outcome differs between patch releases")
    assert short(real.simulate(manifest=fixed)["stranded"]) == stranded
    real.apply(fixed)
    real.wait(lambda: real.status("statefulsets", "db")["observedGeneration"] == 2)
    real.wait(
        lambda: list(real.pods()) == real.refused() == ["db-0"] if stranded else len(real.running()) == 2
    )


@pytest.mark.parametrize(
    ("strategy", "stranded"), [({"type": "OnDelete"}, ["db-0"]), ({"rollingUpdate": {"partition": 1}}, [])]
)
def test_a_stateful_sets_strategy_decides_which_template_a_pod_comes_back_from(real, strategy, stranded):
    real.create(node("n1"), stateful_set({"updateStrategy": strategy}, cpu="1"), running=1)
    real.create(node("n2", cpu="2"))
    larger = stateful_set({"updateStrategy": strategy}, cpu="3")
    real.wait(lambda: real.status("statefulsets", "db").get("readyReplicas"))
    assert short(real.simulate("--drain", "n1", manifest=larger)["stranded"]) == stranded
    real.apply(larger)
    real.wait(lambda: real.status("statefulsets", "db")["observedGeneration"] == 2)
    answer = real.simulate("--drain", "n1")
    assert (short(answer["stranded"]), answer["result"]) == (stranded, "stranded" if stranded else "fits")
    real.drain("n1")
    real.wait(
        real.refused
        if stranded
        else lambda: "n2" in [each["spec"]["nodeName"] for each in real.running().values()]
    )


def test_a_rollout_that_is_under_way_needs_room_for_its_remaining_pods(real):
    old, new = (workload("Deployment", "web", rolling(1, 0), replicas=2, cpu=cpu) for cpu in ("500m", "2"))
    real.create(node("n1", cpu="8"), old, running=2)
    real.kubelet.ignore = lambda each: (
        each["spec"]["nodeName"] == "n1" and "deletionTimestamp" not in each["metadata"]
    )
    real.apply(new)
    real.wait(lambda: sum("nodeName" in each["spec"] for each in real.pods().values()) == 3)
    real.create(node("n2", cpu="3"))
    assert real.simulate("--drain", "n1")["result"] == "stranded"
    real.drain("n1")
    real.wait(lambda: real.refused() and real.status("deployments", "web")["updatedReplicas"] == 2)


@pytest.mark.parametrize("has_room", [False, True])
@pytest.mark.parametrize(
    ("kind", "old_cpu", "made", "too_little", "enough"),
    [("Deployment", "1", 3, "6", "7"), ("StatefulSet", "1", 2, "5", "6"), ("StatefulSet", None, 1, "5", "6")],
    ids=["Deployment", "StatefulSet", "first start"],
)
def test_consolidate_keeps_room_for_the_pods_that_a_rollout_has_yet_to_make(
    real, kind, old_cpu, made, too_little, enough, has_room
):
    def web(cpu):
        return workload(kind, "web", rolling(1, 0) if kind == "Deployment" else {}, replicas=2, cpu=cpu)

    def bound():
        return [each for name, each in real.pods().items() if "web" in name and "nodeName" in each["spec"]]

    def is_new(each):
        return each["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"

    real.create(node("n2", cpu="2"), deployment("api", cpu="2"), running=1)
    real.kubelet.ignore = lambda each: is_new(each) and "web" in each["metadata"]["name"]
    real.create(node("n1", cpu=enough if has_room else too_little))
    if old_cpu:
        real.create(web(old_cpu), running=3)
        real.apply(web("2"))
    else:
        real.create(web("2"))
    real.wait(
        lambda: len(bound()) == real.status(kind, "web").get("replicas") == made and any(map(is_new, bound()))
    )

    plan = real.ask("consolidate")
    assert (plan["remove"], plan["lowerBound"]) == ((["n2"], 1) if has_room else ([], 2))

    real.drain("n2")
    real.wait(
        lambda: any(
            "api" in name and each["spec"]["nodeName"] == "n1" for name, each in real.running().items()
        )
    )
    real.kubelet.ignore = lambda _: False
    if has_room:
        real.wait(lambda: list(map(is_new, real.running().values())) == [True] * 3)
    else:
        real.wait(lambda: real.refused() and len(bound()) == made - 1 + (old_cpu is None))
        assert sum(map(is_new, bound())) == 1


@pytest.mark.parametrize(
    ("spec", "fails"),
    [
        ({"backoffLimit": 0}, True),
        ({"backoffLimit": 1}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORE}, False),
    ],
)
def test_a_displaced_pod_counts_against_its_jobs_backoff_limit(real, spec, fails):
    real.create(node("n1"))
    foreseen = real.simulate("--add", "n1=1", "--lose-each", "node", manifest=job(**spec))
    assert short(foreseen["lost"]) == ["batch-new-1"] * fails
    real.create(job(**spec), running=1)
    real.create(node("n2"))
    (old,) = real.pods()
    answer = real.simulate("--drain", "n1")
    assert (short(answer["lost"]), len(answer["placements"])) == (([old], 0) if fails else ([], 1))
    assert real.simulate("--drain", "n1", manifest=job(**spec))["lost"] == answer["lost"]
    real.apply(job(**spec))
    real.kubelet.ignore = lambda each: each["metadata"]["name"] == old
    real.drain("n1")
    real.api.set_status("pods", old, {"phase": "Failed"}, real.namespace)
    real.wait(lambda: not real.pods()[old]["metadata"].get("finalizers"))
    if fails:
        real.wait(lambda: "BackoffLimitExceeded" in str(real.status("jobs", "batch")))
    else:
        assert "BackoffLimitExceeded" not in str(real.status("jobs", "batch"))
    real.api.delete("pods", old, real.namespace)


@pytest.mark.parametrize(
    ("hard", "scope", "change"),
    [
        ({"limits.ephemeral-storage": "2Gi"}, {}, {"limits": {"ephemeral-storage": "2Gi"}}),
        (
            {"pods": "1"},
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]
                }
            },
            {"priorityClassName": "high"},
        ),
    ],
)
def test_old_pods_give_back_no_quota_that_they_never_took(real, hard, scope, change):
    requests = {"ephemeral-storage": "2Gi"}
    old, new = (
        workload("Deployment", "web", rolling(0, 1), replicas=2, requests=requests, **each)
        for each in ({}, change)
    )
    real.create(node("n1", resources={"ephemeral-storage": "20Gi"}), quota(hard, **scope))
    real.wait(lambda: real.status("resourcequotas", "team").get("used"))
    real.create(old, running=2)
    assert [each["rules"] for each in real.simulate(manifest=new)["stranded"]] == [["quota"]]
    # A deletion makes the quota's controller count again, and it would miss a pod that is made meanwhile.
    real.kubelet.ignore = lambda _: True
    old_pods = real.pods().keys()
    real.apply(new)
    real.wait(lambda: real.pods().keys() - old_pods)
    real.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    real.wait(lambda: len(real.pods()) == 2)
    real.kubelet.ignore = lambda _: False
    real.wait(lambda: "exceeded quota" in real.events())


@pytest.mark.parametrize(("hard", "result"), [("2", "fits"), ("1", "stranded")])
def test_a_replacement_gets_the_quota_that_its_old_pod_held(real, hard, result):
    real.create(node("n1"), deployment(replicas=2, cpu="1"), running=2)
    real.create(node("n2"), quota({"requests.cpu": hard}))
    real.wait(lambda: real.status("resourcequotas", "team").get("used"))
    answer = real.simulate("--drain", "n1")
    assert (answer["result"], len(answer["placements"])) == (result, int(hard))
    real.drain("n1")
    real.wait(lambda: [each["spec"]["nodeName"] for each in real.running().values()] == ["n2"] * int(hard))


@pytest.mark.parametrize(
    ("resources", "default", "refused"),
    [
        ({"requests": {"cpu": "100m"}}, {"defaultRequest": {"cpu": "500m"}}, True),
        ({"requests": {"cpu": "1"}}, {"defaultRequest": {"cpu": "500m"}}, False),
        ({"limits": {"cpu": "1"}}, {"defaultRequest": {"cpu": "500m"}, "default": {"cpu": "2"}}, True),
        ({"limits": {"cpu": "1"}}, {"defaultRequest": {"cpu": "500m", "memory": "1Gi"}}, False),
    ],
)
def test_a_limit_ranges_defaults_must_fit_within_the_pods_own_resources(real, resources, default, refused):
    real.create(node("n1"))
    if "resources" not in real.api.create(real.own(pod(resources=resources)), dryRun="All")["spec"]:
        pytest.skip("this version has no pod-level resources")
    real.create(limit_range({"type": "Container"} | default))
    answer = real.simulate(manifest=pod(resources=resources))
    assert [each["rules"] for each in answer["stranded"]] == [["admission"]] * refused

    def is_refused():
        try:
            admitted = real.api.create(real.own(pod(resources=resources)), dryRun="All")
        except HttpError as error:
            return [error.status == 422]
        return admitted["spec"]["containers"][0]["resources"] and [False]

    assert real.wait(is_refused) == [refused]


def test_a_scale_down_starts_with_the_lowest_deletion_cost(real):
    real.create(node("n1", cpu="1"), node("n2", cpu="1"), deployment(replicas=2, cpu="1"), running=2)
    cheap = next(name for name, each in real.pods().items() if each["spec"]["nodeName"] == "n2")
    cost = {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-5"}}
    real.api.patch("pods", cheap, {"metadata": cost}, real.namespace)
    smaller = deployment(cpu="1")
    real.create(deployment("other", cpu="1", nodeSelector={HOST: "n2"}))
    real.wait(real.refused)
    answer = real.simulate(manifest=smaller)
    assert ([each["to"] for each in answer["placements"]], answer["stillPending"]) == (["n2"], [])
    real.apply(smaller)
    real.wait(lambda: cheap not in real.pods() and len(real.running()) == 2)


def test_a_daemon_set_that_never_had_a_pod_gets_its_limit_ranges_defaults(real):
    real.create(node("n1", taints=[taint("node.kubernetes.io/not-ready")]))
    real.create(limit_range({"type": "Container", "defaultRequest": {"cpu": "3"}}), daemon_set())
    answer = real.simulate("--add", "n1=1", manifest=deployment(cpu="2"))
    assert answer["result"] == "stranded"
    real.create(node("n2"), running=1)
    real.create(deployment(cpu="2"))
    real.wait(real.refused)
