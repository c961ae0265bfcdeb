"""Which pods the objects in `-f` make, and when."""

import gzip
import json

import pytest

from tests.analysis.simulate.clusters import READY, budget, names, nodes, replicas
from tests.analysis.simulate.test_autoscalers import cron_job, pods_in
from tests.analysis.simulate.test_release import release, rolling, workload
from tests.harness.objects import container, daemon_set, deployment, node, pod, pod_spec, stored

TEMPLATE = {"metadata": {"labels": {"app": "x"}}, "spec": pod_spec(cpu="100m")}


def hook(name, events, cpu, key="helm.sh/hook"):
    made = workload("Job", name, {"replicas": None, "selector": None}, cpu=cpu, restartPolicy="Never")
    return made | {"metadata": {"name": name, "annotations": {key: events}}}


def custom(version, kind, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def own_unchecked(answer):
    return [each["what"] for each in answer["unchecked"] if each["what"].endswith("default/x")]


@pytest.mark.parametrize(
    ("events", "cpu", "stranded"),
    [
        ("pre-install, pre-upgrade", "4", []),
        ("pre-upgrade", "5", ["once-new-1"]),
        ("post-install", "1", []),
        ("post-install", "2", ["once-new-1"]),
        ("pre-install,post-upgrade", "2", ["once-new-1"]),
        ("test,pre-install", "5", ["once-new-1"]),
        ("pre-delete,post-rollback", "5", []),
        ("test", "5", []),
    ],
)
def test_a_hook_needs_room_only_when_it_runs(berth, events, cpu, stranded):
    answer = release(berth, [node()], deployment(replicas=3, cpu="1"), hook("once", events, cpu))
    assert names(answer["stranded"]) == stranded


def test_hooks_run_one_at_a_time(berth):
    hooks = hook("a", "pre-install", "3"), hook("b", "PreSync", "3", key="argocd.argoproj.io/hook")
    assert pods_in(release(berth, [node()], deployment(cpu="4"), *hooks)) == (1, 0)


def test_a_hook_before_a_release_cannot_use_the_room_that_the_release_frees(berth):
    cluster = [node("n1"), *replicas("web", "n1", "n1", cpu="2")]
    answer = release(berth, cluster, deployment(cpu="1"), hook("migrate", "pre-upgrade", "1"))
    assert (names(answer["stranded"]), answer["placements"]) == (["migrate-new-1"], [])


def test_what_is_suspended_makes_no_pod_unless_kueue_will_resume_it(berth):
    job = workload("Job", "train", {"suspend": True, "replicas": None}, cpu="9")
    assert pods_in(release(berth, [node()], job, cron_job("restore", "9", suspend=True))) == (0, 0)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "batch"}
    assert pods_in(release(berth, [node()], job)) == (0, 1)


def replicated(name, count, **job):
    return {"name": name, "replicas": count, "template": {"spec": job | {"template": TEMPLATE}}}


def leader_worker_set(**group):
    group |= {"size": 4, "workerTemplate": TEMPLATE}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=3, leaderWorkerTemplate=group)


JOBS = [replicated("a", 2, parallelism=5, completions=3), replicated("b", 0), replicated("c", None)]
RAY_GROUPS = [
    {
        "groupName": "a",
        "replicas": 1,
        "minReplicas": 2,
        "maxReplicas": 9,
        "numOfHosts": 2,
        "template": TEMPLATE,
    },
    {"groupName": "b", "replicas": 5, "maxReplicas": 3, "template": TEMPLATE},
]


@pytest.mark.parametrize(
    ("manifest", "pods"),
    [
        (custom("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=JOBS), 7),
        (custom("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=JOBS, suspend=True), 0),
        (leader_worker_set(), 12),
        (leader_worker_set(leaderTemplate=TEMPLATE), 12),
        (
            custom(
                "ray.io/v1", "RayCluster", headGroupSpec={"template": TEMPLATE}, workerGroupSpecs=RAY_GROUPS
            ),
            8,
        ),
        (custom("argoproj.io/v1alpha1", "Rollout", template=TEMPLATE), 1),
        (custom("batch.volcano.sh/v1alpha1", "Job", tasks=[{"replicas": 4, "template": TEMPLATE}]), 4),
    ],
)
def test_the_pods_of_custom_resources_are_counted(berth, manifest, pods):
    answer = release(berth, [node()], manifest)
    assert (pods_in(answer), own_unchecked(answer)) == ((pods, 0), [])


@pytest.mark.parametrize(("strategy", "stranded"), [({"canary": {}}, False), ({"blueGreen": {}}, True)])
def test_a_blue_green_rollout_needs_room_for_both_revisions(berth, strategy, stranded):
    old = replicas("x", *["n1"] * 4, kind="Rollout", cpu="1")
    template = {"spec": pod_spec(cpu="1")}
    rollout = custom("argoproj.io/v1alpha1", "Rollout", replicas=4, strategy=strategy, template=template)
    assert bool(release(berth, [node("n1", cpu="6"), *old], rollout)["stranded"]) == stranded


@pytest.mark.parametrize(
    ("weights", "cpu", "stranded"), [([25, 50, 75], 5, False), ([25], 6, True), ([25], 7, False)]
)
def test_a_routed_canary_needs_room_for_its_largest_step(berth, weights, cpu, stranded):
    canary = {"trafficRouting": {"nginx": {}}, "dynamicStableScale": True}
    canary["steps"] = [{"setWeight": each} for each in weights]
    spec = {"replicas": 4, "strategy": {"canary": canary}, "template": {"spec": pod_spec(cpu="1")}}
    cluster = [node("n1", cpu=str(cpu)), *replicas("x", *["n1"] * 4, kind="Rollout", cpu="1")]
    answer = release(berth, cluster, custom("argoproj.io/v1alpha1", "Rollout", **spec))
    assert bool(answer["stranded"]) == stranded


@pytest.mark.parametrize(("cpu", "stranded"), [("10", True), ("11", False)])
def test_the_last_step_of_a_routed_canary_may_need_the_most_room(berth, cpu, stranded):
    canary = {"trafficRouting": {"nginx": {}}, "dynamicStableScale": True, "steps": [{"setWeight": 25}]}
    spec = {"replicas": 4, "strategy": {"canary": canary}, "template": {"spec": pod_spec(cpu="2")}}
    cluster = [node("n1", cpu=cpu), *replicas("x", *["n1"] * 4, kind="Rollout", cpu="1")]
    answer = release(berth, cluster, custom("argoproj.io/v1alpha1", "Rollout", **spec))
    assert bool(answer["stranded"]) == stranded


@pytest.mark.parametrize(("cpu", "stranded"), [("11", True), ("12", False)])
def test_a_leader_worker_set_surges_by_whole_groups(berth, cpu, stranded):
    labels = {"leaderworkerset.sigs.k8s.io/name": "x"}
    old = [stored(pod(f"x-{n}", node="n1", labels=labels, cpu="1", status=READY)) for n in range(8)]
    manifest = custom(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        replicas=2,
        rolloutStrategy={"rollingUpdateConfiguration": {"maxSurge": "25%", "maxUnavailable": "25%"}},
        leaderWorkerTemplate={"size": 4, "workerTemplate": {"spec": pod_spec(cpu="1")}},
    )
    assert bool(release(berth, [node("n1", cpu=cpu), *old], manifest)["stranded"]) == stranded


@pytest.mark.parametrize("autoscales", [False, True])
def test_the_head_of_an_autoscaling_ray_cluster_has_a_sidecar(berth, autoscales):
    head = {"template": {"spec": pod_spec(cpu="4")}}
    manifest = custom("ray.io/v1", "RayCluster", headGroupSpec=head, enableInTreeAutoscaling=autoscales)
    assert bool(release(berth, [node()], manifest)["stranded"]) == autoscales


@pytest.mark.parametrize(("supported", "stranded"), [(False, 1), (True, 2)])
def test_a_stateful_set_takes_down_as_many_pods_as_its_cluster_lets_it(berth, supported, stranded):
    def db(cpu, limit):
        strategy = {"updateStrategy": {"rollingUpdate": {"maxUnavailable": limit}}}
        return workload(
            "StatefulSet", "db", strategy | {"podManagementPolicy": "Parallel"}, replicas=4, cpu=cpu
        )

    old = [stored(db("1", 1 if supported else None), uid="uid-db")]
    old += replicas("db", *["n1"] * 4, kind="StatefulSet", cpu="1")
    assert len(release(berth, [node("n1"), *old], db("9", "70%"))["stranded"]) == stranded


def test_a_rollout_borrows_its_template_from_the_files_or_the_cluster(berth):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    rollout = custom("argoproj.io/v1alpha1", "Rollout", replicas=5, workloadRef=reference)
    web = deployment("web", replicas=0, cpu="1")
    assert pods_in(release(berth, [node()], rollout, web)) == (4, 1)
    assert pods_in(release(berth, [node(), stored(web)], rollout)) == (4, 1)
    assert own_unchecked(release(berth, [node()], rollout)) == ["Rollout default/x"]


def test_a_change_to_a_borrowed_template_is_unchecked_without_its_rollout(berth):
    cluster = [node("n1"), *replicas("x", "n1", kind="Rollout")]
    assert own_unchecked(release(berth, cluster, deployment("x", replicas=0))) == ["Rollout default/x"]


@pytest.mark.parametrize(
    "manifest",
    [
        custom("db.example.com/v1", "Database", nodes=[{"resources": {"requests": {"memory": "500Gi"}}}]),
        custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", executor={"cores": 4, "memory": "9g"}),
        custom(
            "argoproj.io/v1alpha1",
            "Rollout",
            template=TEMPLATE,
            strategy={"canary": {"steps": [{"experiment": {}}]}},
        ),
        deployment("x", schedulingGates=[{"name": "example.com/approval"}]),
        custom("serving.knative.dev/v1", "Service", template=TEMPLATE),
        custom("example.com/v1", "Sharded", shards=3, shard={"replicas": 2, "template": TEMPLATE}),
        custom("example.com/v1", "Odd", replicas=1, template={"spec": {"containers": "main"}}),
        custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", chart={}),
    ],
)
def test_pods_that_cannot_be_counted_are_unchecked(berth, manifest):
    answer = release(berth, [node()], deployment(), manifest)
    assert (answer["result"], own_unchecked(answer)) == ("unchecked", [f"{manifest['kind']} default/x"])


def test_objects_that_make_no_pods_are_not_unchecked(berth):
    resources = {"requests": {"storage": "1Gi"}}
    others = (
        custom("v1", "PersistentVolumeClaim", resources=resources),
        custom("monitoring.coreos.com/v1", "ServiceMonitor", endpoints=[{"port": "web"}]),
        custom("kyverno.io/v1", "Policy", rules=[{"pattern": {"resources": resources}}]),
        custom("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", resourcePolicy={"cpu": "1"}),
    )
    assert own_unchecked(release(berth, [node()], deployment(), *others)) == []


def test_a_budget_in_the_files_takes_the_place_of_the_clusters(berth):
    cluster = [
        *nodes("n1", "n2"),
        *replicas("web", "n1"),
        budget("web", healthy=1, desired=0, minAvailable=0),
    ]
    strict = budget("web", healthy=1, desired=0, minAvailable=1)
    assert berth.json("simulate", "--drain", "n1", cluster=cluster)["blocked"] == []
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster, manifest=strict)
    assert names(answer["blocked"]) == ["web-0"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"containers": [container(resources={"request": {"cpu": 9}})]}, "(did you mean requests?)"),
        ({"containers": [container(resources={"cpu": 9})]}, "resources.cpu: unknown field"),
        ({"containers": [container(resource={"limits": {"cpu": 9}})]}, "(did you mean resources?)"),
        ({"containers": [container() | {"requests": {"cpu": 9}}]}, "belongs in a container's resources"),
        ({"init": [container(requests={"cpus": 9})]}, "unknown resource (did you mean cpu?)"),
        ({"containers": [container(nodeSelector={"a": "b"})]}, "belongs in the pod's spec"),
        ({"nodeselector": {"a": "b"}}, "(did you mean nodeSelector?)"),
        ({"affinity": {"podAntiAffinity": {"required": [{}]}}}, "podAntiAffinity.required: unknown field"),
        ({"tolerations": [{"key": "a", "efect": "NoSchedule"}]}, "(did you mean effect?)"),
        ({"ports": [{"containerPort": 1, "hostport": 1}]}, "(did you mean hostPort?)"),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(berth, spec, cause):
    assert cause in berth.error("simulate", cluster=[node()], manifest=deployment(**spec))


def test_a_field_of_a_later_kubernetes_is_let_through(berth):
    assert pods_in(release(berth, [node()], deployment(somethingNew=True, hostUsers=False))) == (1, 0)


@pytest.fixture
def base(berth, tmp_path):
    (tmp_path / "app" / "base").mkdir(parents=True)
    berth.write("app/base/agent.yaml", daemon_set(cpu="1"))
    return tmp_path / "app" / "base"


@pytest.mark.parametrize("command", ["simulate", "explain", "capacity", "make-room"])
def test_every_command_reads_subfolders_on_request(berth, base, command):
    assert "holds no .json" in berth.error(command, "-f", base.parent, cluster=[node()])
    whole = berth.json(command, "-R", "-f", base.parent, cluster=[node()])
    assert whole == berth.json(command, "-f", base, cluster=[node()])


def test_a_kustomization_is_built_by_k_and_refused_by_f(berth, base, binaries, monkeypatch):
    monkeypatch.setenv("PATH", str(binaries))
    berth.write("app/base/kustomization.yaml", "resources: [agent.yaml]\nnamePrefix: new-\n")
    assert names(berth.json("simulate", "-k", base, cluster=[node("n1")])["placements"]) == ["new-agent-n1"]
    for flags in (["-f", base], ["-Rf", base.parent], ["-f", base / "kustomization.yaml"]):
        assert "give -k app/base in place of -f" in berth.error("simulate", *flags, cluster=[node()])
    assert "can't be given with -f" in berth.error("simulate", "-k", base, "-f", base, cluster=[node()])
    assert "kustomization.yaml" in berth.error("simulate", "-k", base.parent, cluster=[node()])
    monkeypatch.setenv("PATH", str(base))
    assert "-k needs kubectl" in berth.error("simulate", "-k", base, cluster=[node()])


@pytest.mark.parametrize("flag", ["-f", "--snapshot", "--policy", "--scheduler-config", "--kubeconfig"])
def test_a_gzip_file_is_named_as_one(berth, flag):
    packed = berth.write("packed", gzip.compress(json.dumps(deployment()).encode()))
    cluster = None if flag in ("--snapshot", "--kubeconfig") else [node()]
    assert "unpack it with gunzip" in berth.error("simulate", "--spare", flag, packed, cluster=cluster)


WEB = deployment()


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (WEB | {"apiVersion": "extensions/v1beta1"}, "must be apps/v1"),
        (WEB | {"apiVersion": "app/v1"}, "must be apps/v1"),
        (workload("Deployment", "web", {"selector": {"matchLabels": {"app": "api"}}}), "label app=api"),
        (workload("Deployment", "web", rolling(0, "0%")), "can't both be 0"),
        (
            deployment(
                containers=[{"name": "a", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": "1500m"}}}]
            ),
            "above its limit",
        ),
    ],
)
def test_what_the_api_server_would_not_store_is_refused(berth, manifest, cause):
    assert cause in berth.error("simulate", cluster=[node()], manifest=[manifest])


def test_a_blueprint_makes_no_pods(berth):
    step = {"container": {"resources": {"requests": {"cpu": "9"}}}}
    blueprints = [custom("argoproj.io/v1alpha1", "WorkflowTemplate", templates=[step])]
    blueprints.append(
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "x"}, "template": TEMPLATE}
    )
    answer = release(berth, [node()], WEB, *blueprints)
    assert (answer["result"], pods_in(answer)) == ("fits", (1, 0))


@pytest.mark.parametrize(
    ("manifest", "usual", "most"),
    [
        (
            custom("keda.sh/v1alpha1", "ScaledJob", maxReplicaCount=5, jobTargetRef={"template": TEMPLATE}),
            1,
            5,
        ),
        (custom("ray.io/v1", "RayCluster", enableInTreeAutoscaling=True, workerGroupSpecs=RAY_GROUPS), 7, 21),
        (custom("ray.io/v1", "RayCluster", workerGroupSpecs=RAY_GROUPS), 7, 7),
    ],
)
def test_a_custom_resource_that_scales_itself_goes_to_its_maximum(berth, manifest, usual, most):
    files = {"cluster": [node()], "manifest": [manifest]}
    counts = [len(berth.json("simulate", *flags, **files)["placements"]) for flags in ([], ["--at-max"])]
    assert counts == [usual, most]
