"""A manifest's pods are changed and refused as the real API server changes and refuses them."""

import random

import orjson
import pytest
import yaml
from msgspec.structs import replace

from extender.cli.inputs.source import Source
from extender.config.manifests import read_manifests
from extender.disruption.preemption import find_preemption
from extender.model.kinds import ADMISSION_KINDS
from extender.model.pod import read_pod
from extender.scheduling.evaluator import evaluate
from tests.cli.test_live import READ_ONLY
from tests.deploy.tools import minor_version
from tests.harness import ControlPlane, HttpError, wait_until
from tests.harness.objects import container, deployment, namespace, node, pod, priority_class, sidecar, stored

SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
SANDBOX = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "sandbox"},
    "handler": "runsc",
    "overhead": {"podFixed": {"cpu": "250m"}},
    "scheduling": {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]},
}
MUTATION = """
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: mesh}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector: {matchLabels: {mesh: "on"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          [JSONPatch{op: "replace", path: "/spec/containers/0/resources/requests/cpu", value: "3"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: mesh}
spec: {policyName: mesh}
"""


@pytest.fixture(scope="module")
def strict(binaries):
    """An API server that also runs PodNodeSelector, and mutating policies where it has them."""
    flags = ["--enable-admission-plugins=PodNodeSelector"]
    if minor_version(binaries) >= 34:
        flags += ["--feature-gates=MutatingAdmissionPolicy=true"]
        flags += ["--runtime-config=admissionregistration.k8s.io/v1beta1=true"]
    with ControlPlane(binaries, *flags) as plane:
        plane.api.create(node("n1", cpu="64", labels={"pool": "a"}))
        yield plane


def limit_range(*items, namespace="default"):
    metadata = {"name": "bounds", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": list(items)}}


def quota(hard, namespace="default", used=None, **spec):
    metadata = {"name": "team", "namespace": namespace}
    body = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard} | spec}
    return body | ({"status": {"hard": hard, "used": used}} if used else {})


def some(rng, *entries):
    return {key: rng.choice(values) for key, *values in entries if rng.random() < 0.4}


def random_namespace(rng, name):
    yield namespace(name) | {
        "metadata": {"name": name, "annotations": some(rng, (SELECTOR, "pool=a", "pool=b, x=y"))}
    }
    of_container = some(
        rng,
        ("min", {"cpu": "200m"}),
        ("max", {"cpu": "1"}, {"cpu": "2", "memory": "1Gi"}),
        ("default", {"cpu": "500m"}, {"cpu": "800m", "memory": "256Mi"}),
        ("defaultRequest", {"cpu": "300m"}),
        ("maxLimitRequestRatio", {"cpu": "2"}),
    )
    of_pod = some(rng, ("min", {"cpu": "400m"}), ("max", {"cpu": "1500m"}))
    yield limit_range({"type": "Container"} | of_container, {"type": "Pod"} | of_pod, namespace=name)
    hard = some(rng, ("requests.cpu", "2"), ("limits.cpu", "3"), ("cpu", "3"), ("pods", "1", "2"))
    by_class = {"scopeName": "PriorityClass", "operator": rng.choice(["In", "NotIn"]), "values": ["usual"]}
    scopes = some(
        rng,
        ("scopes", ["Terminating"], ["NotTerminating"], ["NotBestEffort"]),
        ("scopeSelector", {"matchExpressions": [by_class]}),
    )
    yield quota(hard, name, dict.fromkeys(hard, "1"), **scopes)


def random_pod(rng, name, namespace):
    def resources():
        request, limit = sorted(rng.choices([100, 300, 600, 1200], k=2))
        return some(rng, ("cpu", f"{request}m"), ("limits", {"cpu": f"{limit}m"}), ("memory", "512Mi"))

    spec = some(
        rng,
        ("init", [container("init", **resources())], [sidecar(**resources())]),
        ("priorityClassName", "high", "high", "usual", "missing"),
        ("runtimeClassName", "sandbox", "sandbox", "sandbox", "missing"),
        ("nodeSelector", {"pool": "a"}, {"disk": "ssd"}),
        ("activeDeadlineSeconds", 60),
    )
    containers = [container(**resources()) for _ in range(rng.randint(1, 2))]
    return pod(name, namespace=namespace, containers=containers, **spec)


def test_random_pods_are_admitted_as_the_api_server_admits_them(strict, berth):
    rng, api, names = random.Random(0), strict.api, [f"team-{number}" for number in range(40)]
    usual = priority_class("usual", 5) | {"globalDefault": True, "preemptionPolicy": "Never"}
    api.create_all([SANDBOX, usual, priority_class("high", 1000)])
    for body in (body for name in names for body in random_namespace(rng, name)):
        api.create(body)
        if "status" in body:
            api.set_status("resourcequotas", "team", body["status"], body["metadata"]["namespace"])
    pods = [random_pod(rng, f"pod-{number}", name) for name in names for number in range(15)]
    source = Source(strict.kubeconfig, None, None, None)
    cluster = source.load(ADMISSION_KINDS)
    workloads = source.admit(
        cluster, read_manifests([berth.write("pods.json", pods)], None, "default").workloads
    )

    def traits(pod):
        # The server gives its default tolerations a time, which Berth doesn't read.
        constraints = replace(pod.constraints, tolerations=frozenset(pod.constraints.tolerations))
        constraints = replace(constraints, node_selector=frozenset(constraints.node_selector))
        return pod.footprint, constraints, pod.priority, pod.may_preempt

    outcomes = []
    for body, workload in zip(pods, workloads, strict=True):
        (obstacles,) = evaluate(cluster, workload.pod).obstacles().values()
        refusals = [each for each in obstacles if each.rule in ("admission", "quota")]
        outcomes.append(refusals[0].rule if refusals else "admitted")
        try:
            admitted, message = read_pod(orjson.dumps(api.create(body, dryRun="All"))), None
        except HttpError as error:
            admitted, message = None, str(error)
        assert bool(refusals) == bool(message), (body, refusals, message)
        assert admitted is None or traits(workload.pod) == traits(admitted), body
    assert min(map(outcomes.count, ("admitted", "admission", "quota"))) >= 15


def test_a_dry_run_shows_what_no_model_knows_and_stores_nothing(strict, berth):
    if strict.minor_version < 34:
        pytest.skip("MutatingAdmissionPolicy needs Kubernetes 1.34")
    for plural, body in zip(("policies", "policybindings"), yaml.safe_load_all(MUTATION), strict=True):
        strict.api.request("POST", f"/apis/{body['apiVersion']}/mutatingadmission{plural}", body)
    source = ("--kubeconfig", strict.kubeconfig)
    mounts = [{"name": "data", "mountPath": "/data"}]
    db = deployment("db", labels={"mesh": "on"}, containers=[container(cpu="1", volumeMounts=mounts)])
    db["kind"], db["spec"]["volumeClaimTemplates"] = "StatefulSet", [{"metadata": {"name": "data"}}]

    def cpu(*flags):
        return berth.json("explain", *source, *flags, manifest=db)["requests"]["cpu"]

    wait_until(lambda: cpu("--server-dry-run") == 3000, what="the policy to take effect")
    assert cpu() == 1000
    modelled, asked = (
        berth.json("explain", *source, *flag, manifest=db) for flag in ([], ["--server-dry-run"])
    )
    assert asked["reasons"] == modelled["reasons"]
    invalid = berth.json("explain", *source, "--server-dry-run", manifest=pod(restartPolicy="Sometimes"))
    assert invalid["reasons"][0]["reason"].startswith("the API server would refuse it: spec.restartPolicy")
    assert strict.api.list("pods") == []

    strict.api.apply(READ_ONLY)
    reader = ("--kubeconfig", strict.kubeconfig_for("reader"), "--policy", berth.write("p.yaml", "{}"))
    wait_until(lambda: berth.run("nodes", *reader).code == 0, what="the role to take effect")
    unchecked = berth.json("explain", *reader, manifest=pod())["unchecked"]
    assert [each["what"] for each in unchecked] == ["Namespaces", "LimitRanges", "ResourceQuotas"]
    refused = berth.run("explain", *reader, "--server-dry-run", manifest=pod())
    assert (refused.code, refused.out) == (2, "")
    assert "error: cannot create pods" in refused.err


def test_a_dry_run_needs_a_cluster_and_a_manifest(berth):
    assert "needs a live cluster" in berth.error("explain", "--server-dry-run", manifest=pod(), cluster=[])
    assert "needs -f FILE" in berth.error("capacity", "web", "--server-dry-run")


def test_a_quota_bounds_the_replicas_that_a_limit_range_has_sized(berth):
    cluster = [node("n1"), limit_range({"type": "Container", "defaultRequest": {"cpu": "300m"}})]
    cluster.append(quota({"requests.cpu": "2"}, used={"requests.cpu": "1"}))
    answer = berth.json("capacity", cluster=cluster, manifest=deployment())
    assert (answer["replicas"], answer["limitedBy"][0]["rule"]) == (3, "quota")
    assert answer["notes"] == ["LimitRange bounds fills in a request of 300m cpu."]


def test_in_a_fork_new_replicas_take_quota_and_old_ones_give_it_back(berth):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web-1", "uid": "1"}}
    old = stored(pod("old", cpu="1", node="n1", owner=owner, labels={"pod-template-hash": "1"}))
    other = stored(pod("other", cpu="1", node="n1"))
    objects = [node("n1"), old, other, quota({"cpu": "2"}, used={"cpu": "2"})]
    source = Source(None, None, [berth.write("cluster.json", objects)], None)
    cluster = source.load()
    (web,) = source.admit(
        cluster, read_manifests([berth.write("web.json", deployment(cpu="1"))], None, "default").workloads
    )
    with cluster.fork() as future:
        assert not evaluate(future, web.pod).passes
        assert not find_preemption(future, replace(web.pod, priority=9)), (
            "it must exist before it can preempt"
        )
        future.remove_pod(old["metadata"]["uid"])
        assert evaluate(future, web.pod).passes
        future.place(replace(web.pod, uid="first", name="first"), "n1")
        assert not evaluate(future, web.pod).passes


def test_objects_in_the_same_files_count_as_applied(berth):
    cluster = [node("n1"), node("n2", labels={"pool": "a"}, taints=["sandbox"]), priority_class("other", 1)]
    web = deployment(cpu="1", priorityClassName="high", runtimeClassName="sandbox")
    alone = berth.json("explain", cluster=cluster, manifest=web, without=["RuntimeClass"])
    assert alone["reasons"][0]["reason"] == "the API server would refuse it: there is no PriorityClass high"
    assert "RuntimeClass sandbox could not be read" in str(alone["notes"])

    chart = [web, priority_class("high", 9), SANDBOX, quota({"cpu": "3"})]
    assert berth.json("capacity", cluster=cluster, manifest=chart)["nodes"] == {"n2": 2}


def test_a_namespace_adds_its_default_tolerations(berth):
    annotations = {"scheduler.alpha.kubernetes.io/defaultTolerations": '[{"key":"gpu","operator":"Exists"}]'}
    default = namespace("default") | {"metadata": {"name": "default", "annotations": annotations}}
    assert berth.json("explain", cluster=[node("n1", taints=["gpu"]), default], manifest=pod())["fits"] == [
        "n1"
    ]


def test_a_bad_quantity_in_a_limit_range_names_its_cause(berth):
    manifest = [pod(), limit_range({"type": "Container", "max": {"cpu": "lots"}})]
    assert "Pod default/pod: in admission: " in berth.error("explain", cluster=[node()], manifest=manifest)


def test_a_simulated_release_stops_at_the_quota(berth):
    cluster = [node("n1"), quota({"cpu": "2"}, used={"cpu": "0"})]
    answer = berth.json("simulate", cluster=cluster, manifest=deployment(cpu="1", replicas=3))
    assert (len(answer["placements"]), len(answer["stranded"])) == (2, 1)
    assert "ResourceQuota team" in str(answer["stranded"])
