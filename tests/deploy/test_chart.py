import re
import tomllib

import orjson
import pytest
import yaml

from extender.config.policy import read_policy
from extender.config.scheduler import read_scheduler_config
from tests.deploy.chart import CHART, NAME, NAMESPACE, RELEASE, ChartRecipe, helm, render
from tests.deploy.tools import DEPLOY, REPOSITORY, ToolError, minor_version, named
from tests.harness import HttpError, wait_until
from tests.harness.objects import daemon_set, namespace, node, pod
from tests.harness.processes import scratch_folder

CONTROL = f"{NAME}-control"


def containers(objects):
    return objects["Deployment", NAME]["spec"]["template"]["spec"]["containers"]


def test_everything_installs_under_restricted_and_uninstalls(plane, api):
    values = {"control": {"enabled": True, "membersSecret": "members"}, "monitoring": {"dashboard": True}}
    recipe = ChartRecipe(plane, values)

    # Pod Security is enforced on pods, not on Deployments.
    for name in (NAME, CONTROL):
        template = recipe.template(name)
        template["metadata"] |= {"name": name, "namespace": NAMESPACE}
        api.create({"apiVersion": "v1", "kind": "Pod"} | template, dryRun="All")
        assert all(
            each["securityContext"]["readOnlyRootFilesystem"] for each in template["spec"]["containers"]
        )
    with pytest.raises(HttpError, match="violates PodSecurity"):
        api.create(pod("unrestricted", namespace=NAMESPACE))
    budget = api.get("poddisruptionbudgets", NAME, NAMESPACE)["spec"]
    assert budget["selector"] == api.get("deployments", NAME, NAMESPACE)["spec"]["selector"]

    members = scratch_folder("members")
    (members / "kubeconfig").write_bytes(plane.kubeconfig.read_bytes())
    spec = recipe.template(CONTROL)["spec"]
    assert "--scheduler-config=/etc/berth-policy/scheduler-config.yaml" in spec["containers"][0]["args"]
    checksums = [recipe.template(each)["metadata"]["annotations"] for each in (NAME, CONTROL)]
    assert len({each["checksum/scheduler-config"] for each in checksums}) == 1
    assert spec["serviceAccountName"] != recipe.spec["serviceAccountName"]
    with recipe.control_pod(members=members) as running:
        running.start_berth("control")
        running.berth.wait_for(lambda: running.probe("control", "readinessProbe"), "to be ready")
        running.berth.wait_for(lambda: running.metric("berth_control_leader"), "to lead")
        assert "forbidden" not in running.berth.log().lower()
        recipe.upgrade(values | {"policy": {"mode": "shadow"}})
        running.berth.wait_for(
            lambda: running.metric("berth_policy_reloads_total", result="applied"), "to reload"
        )

    recipe.helm("uninstall", RELEASE)
    for resource in ("deployments", "clusterroles", "clusterrolebindings", "rolebindings", "configmaps"):
        assert api.list(resource, labels=f"app.kubernetes.io/instance={RELEASE}") == []
    assert api.get("customresourcedefinitions", "canarysets.berth.internal")


def test_routing_and_gates_touch_only_the_chosen_pods(binaries, new_plane):
    minor = minor_version(binaries)
    if minor < 32:
        pytest.skip("MutatingAdmissionPolicy came with Kubernetes 1.32")
    version = "v1alpha1" if minor < 34 else "v1beta1" if minor < 36 else "v1"
    plane = new_plane(
        "--feature-gates=MutatingAdmissionPolicy=true",
        f"--runtime-config=admissionregistration.k8s.io/{version}=true",
    )
    api = plane.api
    api.create(namespace("shop"))
    agent = api.create(daemon_set(namespace="shop"))
    recipe = ChartRecipe(plane, {"routing": {"namespaces": ["shop"]}})

    def scheduler_of(body):
        return api.create(body, dryRun="All")["spec"]["schedulerName"]

    wait_until(lambda: scheduler_of(pod(namespace="shop")) == "berth", what="the routing to apply")
    assert scheduler_of(pod(namespace="shop", schedulerName="volcano")) == "volcano"
    for spared in (pod(), pod(namespace="shop", owner=agent), pod(namespace="shop", node="n1")):
        assert scheduler_of(spared) == "default-scheduler"

    def gates_of(body):
        return [each["name"] for each in api.create(body, dryRun="All")["spec"].get("schedulingGates", ())]

    ours, theirs = "berth.internal/queue", "example.com/other"
    assert gates_of(pod(namespace="shop")) == []
    gates = {"control": {"enabled": True, "crds": False}, "gates": {"enabled": True, "namespaces": ["shop"]}}
    recipe.upgrade({"routing": {"namespaces": ["*"]}} | gates)
    wait_until(lambda: gates_of(pod(namespace="shop")) == [ours], what="the gate to be added")
    for given, expected in ((ours, [ours]), (theirs, [theirs, ours])):
        assert gates_of(pod(namespace="shop", schedulingGates=[{"name": given}])) == expected
    for options in (
        {"owner": agent},
        {"node": "n1"},
        {"schedulerName": "volcano"},
        {"priorityClassName": "system-cluster-critical"},
    ):
        assert gates_of(pod(namespace="shop", **options)) == gates_of(pod()) == []
    assert api.get("clusterroles", f"{NAME}-control-gates")
    assert api.get("clusterroles", f"{NAME}-control-reclaim")
    wait_until(lambda: scheduler_of(pod()) == "berth", what="the routing to widen")
    own = {"kind": "Pod", "metadata": {"name": "own", "namespace": NAMESPACE}, "spec": recipe.spec}
    assert scheduler_of(own) == scheduler_of(pod(namespace="kube-system")) == "default-scheduler"

    recipe.helm("uninstall", RELEASE)
    wait_until(lambda: scheduler_of(pod()) == "default-scheduler", what="the routing to end")


@pytest.mark.parametrize("cluster", ["v1.31.2", "v1.31.2-eks-7f9249a", "v1.31.2-gke.1518000", "v1.31.2+k3s1"])
def test_scheduler_has_the_version_of_the_cluster(binaries, cluster):
    scheduler = named(containers(render(binaries, None, f"--kube-version={cluster}")), "kube-scheduler")
    assert scheduler["image"] == "registry.k8s.io/kube-scheduler:v1.31.2"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"policy": {"queues": {"root.a": {"guaranteed": {"cpu": 1}}}}}, "set control.enabled too"),
        ({"gates": {"enabled": True}}, "set control.enabled too"),
        ({"gates": {"namespaces": ["shop"]}}, "set gates.enabled too"),
        ({"replicas": 0}, "replicas"),
        ({"policy": {"mode": "shadows"}}, "mode"),
        ({"policy": {"limitRatio": {}}}, "limitRatio"),
        ({"schedulerName": 'a"b'}, "schedulerName"),
        ({"schedulerName": "default-scheduler"}, "the cluster's own scheduler"),
        ({"scheduler": {"config": {"extenders": []}}}, "scheduler.config.extenders: the chart sets this"),
        ({"scheduler": {"config": {"profiles": [{}, {}]}}}, "profiles"),
        ({"scheduler": {"config": {"profiles": [{"pluginConfigs": []}]}}}, "pluginConfigs"),
        ({"scheduler": {"config": {"profiles": [{"schedulerName": "other"}]}}}, "must be berth"),
        ({"routing": {"namespaces": ["kube-system"]}}, "kube-system must stay with the default scheduler"),
        ({"routing": {"namespaces": [NAMESPACE]}}, f"{NAMESPACE} must stay with the default scheduler"),
        ({"routing": {"namespaces": ["shop"]}}, "does not serve MutatingAdmissionPolicy"),
    ],
)
def test_bad_values_are_refused_by_name(binaries, values, cause):
    with pytest.raises(ToolError, match=f"(?s)Error: .*{re.escape(cause)}"):
        render(binaries, values)


def test_strict_set_up_changes_the_extender_and_rolls_the_pods(binaries):
    scheduler = {
        "ignorable": False,
        "config": {"percentageOfNodesToScore": 100, "clientConnection": {"qps": 80}},
    }
    strict, default = render(binaries, {"scheduler": scheduler}), render(binaries)

    config = yaml.safe_load(strict["ConfigMap", f"{NAME}-scheduler"]["data"]["config.yaml"])
    assert (config["extenders"][0]["ignorable"], config["percentageOfNodesToScore"]) == (False, 100)
    assert config["clientConnection"] == {"qps": 80, "burst": 500}
    assert strict["Deployment", NAME]["spec"]["template"] != default["Deployment", NAME]["spec"]["template"]


@pytest.mark.parametrize(
    ("gate", "score", "expected"),
    [
        ("false", {}, {}),
        ("true", {}, {"enabled": [{"name": "VolumeBinding"}]}),
        ("true", {"enabled": [{"name": "X"}]}, {"enabled": [{"name": "X"}, {"name": "VolumeBinding"}]}),
        ("true", {"disabled": [{"name": "*"}]}, {"disabled": [{"name": "*"}]}),
    ],
)
def test_the_profile_shows_that_a_feature_gate_scores_volumes(binaries, gate, score, expected):
    config = {"profiles": [{"plugins": {"score": score}}]} if score else {}
    scheduler = {"extraArgs": [f"--feature-gates=StorageCapacityScoring={gate}"], "config": config}
    text = render(binaries, {"scheduler": scheduler})["ConfigMap", f"{NAME}-scheduler"]["data"]["config.yaml"]
    assert yaml.safe_load(text)["profiles"][0].get("plugins", {}).get("score", {}) == expected


@pytest.mark.parametrize(
    ("plugins", "weight"),
    [
        ({"postFilter": {"disabled": [{"name": "*"}]}}, 1),
        (
            {
                "multiPoint": {
                    "disabled": [{"name": "*"}],
                    "enabled": [{"name": "VolumeBinding", "weight": 4}],
                }
            },
            4,
        ),
        ({"score": {"enabled": [{"name": "VolumeBinding", "weight": 3}]}}, 3),
        ({"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}}, None),
        ({"score": {"disabled": [{"name": "VolumeBinding"}]}}, None),
    ],
)
def test_a_feature_gate_for_volumes_shows_whatever_else_the_profile_lists(binaries, plugins, weight):
    config = {"profiles": [{"plugins": plugins}]}
    scheduler = {"extraArgs": ["--feature-gates=StorageCapacityScoring=true"], "config": config}
    text = render(binaries, {"scheduler": scheduler})["ConfigMap", f"{NAME}-scheduler"]["data"]["config.yaml"]
    (profile,) = read_scheduler_config(text.encode(), "config.yaml").profiles.values()
    assert profile.weights.get("VolumeBinding") == weight
    assert profile.asks_for_volume_scores == bool(weight)


@pytest.mark.parametrize("as_text", [False, True])
def test_policy_arrives_unchanged(binaries, as_text):
    policy = {
        "candidates": 1_000_000,
        "limitRatios": {"memory": 1.5},
        "reservedPorts": [10250, "30000-32767/TCP"],
        "queues": {"root.z": {"max": {"memory": 68_719_476_736}}, "root.a": {"namespaces": ["no", "007"]}},
    }
    text = yaml.safe_dump(policy, sort_keys=False)

    objects = render(binaries, {"policy": text if as_text else policy})

    rendered = objects["ConfigMap", f"{NAME}-policy"]["data"]["policy.yaml"]
    assert read_policy(rendered.encode(), "rendered") == read_policy(text.encode(), "given")
    assert rendered == text or not as_text


@pytest.mark.parametrize("on", [False, True])
def test_the_rights_to_stop_jobs_come_only_with_control(binaries, on):
    objects = render(binaries, {"policy": {"queues": {"root.a": {}}}, "control": {"enabled": on}})
    for resource, verb in (("jobs", "patch"), ("pods/eviction", "create")):
        granting = {
            each["metadata"]["name"]
            for each in objects.values()
            for rule in each.get("rules", ())
            if resource in rule["resources"] and verb in rule["verbs"]
        }
        assert granting == ({f"{CONTROL}-reclaim"} if on else set())


def rules_beside_reclaim(binaries, policy):
    """A gang needs no policy, so the role that ends its deadlock comes with every `berth control`."""
    objects = render(binaries, {"policy": policy, "control": {"enabled": True}}).values()
    others = (each for each in objects if each["metadata"]["name"] != f"{CONTROL}-reclaim")
    return [rule for each in others for rule in each.get("rules", ())]


@pytest.mark.parametrize(
    ("policy", "granted"),
    [
        (None, False),
        ({"splits": {"keepOnScaleDown": True}}, True),
        ("\ufeff---\r\nsplits:\r\n  keepOnScaleDown: yes\r\n", True),
        ("splits: {keepOnScaleDown: false}  # keepOnScaleDown: true", False),
        ("splits:", False),
    ],
)
def test_the_right_to_patch_pods_comes_only_with_deletion_costs(binaries, policy, granted):
    rules = rules_beside_reclaim(binaries, policy)
    assert any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in rules) is granted


@pytest.mark.parametrize("on", [False, True])
def test_the_right_to_evict_comes_only_with_making_room(binaries, on):
    rules = rules_beside_reclaim(binaries, {"daemonSets": {"makeRoom": on}})
    assert any("pods/eviction" in rule["resources"] for rule in rules) is on
    assert any("nodes" in rule["resources"] and "patch" in rule["verbs"] for rule in rules) is on


def test_the_pods_have_a_priority_where_the_system_classes_need_a_quota(new_plane, tmp_path):
    """GKE's API server is set up in this way."""
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = version | {"kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    admission = tmp_path / "admission.yaml"
    admission.write_text(yaml.safe_dump(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    plane = new_plane(f"--admission-control-config-file={admission}")
    recipe = ChartRecipe(plane, {"control": {"enabled": True, "crds": False}})

    def admitted(name):
        body = {"kind": "Pod", "metadata": {"name": name, "namespace": NAMESPACE}}
        return plane.api.create(body | {"spec": recipe.template(name)["spec"]}, dryRun="All")["spec"]

    for spec in map(admitted, (NAME, CONTROL)):
        assert (spec["priority"], spec["preemptionPolicy"]) == (1_000_000_000, "Never")

    recipe.upgrade({"priorityClassName": "system-cluster-critical"})
    assert not plane.api.get("priorityclasses", NAME)
    with pytest.raises(HttpError, match="insufficient quota"):
        admitted(NAME)


def test_kube_scheduler_and_the_sidecar_both_score_by_the_profile(plane, api):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    recipe = ChartRecipe(plane, {"scheduler": {"config": {"profiles": [{"pluginConfig": [packing]}]}}})
    api.create_all([node(name, cpu="4", memory="4Gi") for name in ("empty", "used", "vacant")])
    api.create(pod("first", cpu="2", memory="2Gi", node="used"))

    def node_for(name):
        api.create(pod(name, cpu="500m", memory="512Mi", schedulerName="berth"))
        return wait_until(lambda: api.get("pods", name)["spec"].get("nodeName"), what=f"{name} to be bound")

    with recipe.pod() as running:
        running.start()
        assert node_for("chosen-by-berth") == "used"
        # kube-scheduler asks for scores only if filter leaves it a choice.
        assert running.metric("berth_request_duration_seconds_count", verb="filter") > 0
        assert running.metric("berth_request_duration_seconds_count", verb="prioritize") == 0
        running.berth.kill()
        assert node_for("chosen-by-kube-scheduler") == "used"


def test_packaged_chart_carries_the_shipped_monitoring(binaries, tmp_path):
    helm(binaries, "package", CHART, f"--destination={tmp_path}")
    monitoring = {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "metrics"}}

    objects = render(binaries, {"monitoring": monitoring}, chart=next(tmp_path.glob("*.tgz")))

    rules, monitor = objects["PrometheusRule", NAME], objects["ServiceMonitor", NAME]
    assert rules["spec"] == yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())
    dashboard = objects["ConfigMap", f"{NAME}-dashboard"]["data"]["berth.json"]
    assert orjson.loads(dashboard) == orjson.loads((DEPLOY / "monitoring/dashboard.json").read_bytes())
    service = objects["Service", NAME]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert named(service["spec"]["ports"], monitor["spec"]["endpoints"][0]["port"])
    assert rules["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "metrics"


def test_recipes_name_the_version_of_the_package(binaries):
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    (patch,) = (DEPLOY / "kubeadm/patches").iterdir()
    for listed in (containers(render(binaries)), yaml.safe_load(patch.read_text())["spec"]["containers"]):
        assert named(listed, "berth")["image"] == f"localhost/berth:{version}"
