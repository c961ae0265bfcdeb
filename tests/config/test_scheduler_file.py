"""Berth takes every file that the real kube-scheduler takes, and ignores the resources that it ignores."""

import subprocess

import pytest
import yaml

from tests.harness import wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.objects import daemon_set, node, pod, stored

HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
BERTH = "{urlPrefix: 'http://127.0.0.1:8888', filterVerb: filter}"
MANAGES = "{managedResources: [{name: example.com/licence, ignoredByScheduler: true}]}"
LICENCE, DONGLE, SEAT = "example.com/licence", "example.com/dongle", "example.org/seat"
NODES = [node("idle"), node("busy"), stored(pod("held", cpu="1", memory="4Gi", node="busy"))]


def arguments(plugin, text):
    return f"profiles: [{{pluginConfig: [{{name: {plugin}, args: {text}}}]}}]"


UNDERSTOOD = [
    f"extenders: [{MANAGES}]",
    f"extenders: [{MANAGES}, {BERTH}, null, {{}}]",
    arguments("PodTopologySpread", '{defaultingType: ""}'),
    arguments("PodTopologySpread", "{defaultingType: List, defaultConstraints: null}"),
    arguments("NodeResourcesFit", "null"),
    arguments("NodeResourcesFit", "{scoringStrategy: {type: MostAllocated, resources: [null, {name: cpu}]}}"),
    arguments("NodeResourcesBalancedAllocation", "{resources: [{name: cpu, weight: 0}]}"),
    arguments("NotBuiltIn", "{anything: [1, null]}"),
    "profiles: [null]",
    "profiles: [{pluginConfig: [null], plugins: {score: {disabled: [null]}, filter: null}}]",
    "profiles:\nextenders:\nparallelism: 16.0",
    "---\n" + HEAD + "profiles: [{schedulerName: never-read}]",
    "---\nthis: [is never, read",
]
ONLY_ACCEPTED = [
    arguments("NotBuiltIn", "[1]"),
    arguments("NodeAffinity", "{addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [null]}}"),
    arguments("NodeResourcesFit", "{scoringStrategy: {type: MostAllocated, requestedToCapacityRatio: null}}"),
    "profiles: [{plugins: {score: {disabled: [{name: '*'}]}, multiPoint: {disabled: [{name: Unknown}]}}}]",
]


def asking(*resources, name="asks"):
    amounts = dict.fromkeys(resources, "1")
    return pod(name, cpu="100m", requests=amounts, limits=amounts)


@pytest.mark.parametrize("text", UNDERSTOOD + ONLY_ACCEPTED)
def test_a_file_that_kube_scheduler_accepts_is_accepted(plane, berth, tmp_path, text):
    connection = f"clientConnection: {{kubeconfig: '{plane.scheduler_kubeconfig}'}}\n"
    file = berth.write("scheduler.yaml", HEAD + connection + text)
    flags = [f"--config={file}", "--secure-port=0", f"--write-config-to={tmp_path / 'read.yaml'}"]
    real = subprocess.run([plane.binaries / "kube-scheduler", *flags], capture_output=True, text=True)
    assert real.returncode == 0, real.stderr

    result = berth.run("explain", "--scheduler-config", file, cluster=NODES, manifest=pod(cpu="1"))
    assert result.code == 0
    if text in UNDERSTOOD:
        assert result.err == ""


def test_an_extender_that_only_manages_resources_costs_nothing(start_berth, tmp_path):
    text = f"extenders: [{MANAGES}, {BERTH}]\nprofiles: [{{plugins: {{placementFeasible: {{}}}}}}]\n---\n{{}}"
    (file := tmp_path / "scheduler.yaml").write_text(HEAD + text)
    berth = start_berth(snapshot=NODES, flags=["--scheduler-config", file])
    assert berth.filter(stored(asking(LICENCE)), ["idle", "busy"])["NodeNames"] == ["idle"]


def test_what_a_newer_version_adds_costs_only_the_one_node_reply(start_berth, tmp_path):
    fit = f"{{newArgument: 1, ignoredResources: [{LICENCE}], scoringStrategy: {{type: NewStrategy}}}}"
    text = HEAD.replace("/v1", "/v2") + "newKey: {a: 1}\n" + arguments("NodeResourcesFit", fit)
    (file := tmp_path / "scheduler.yaml").write_text(text)
    cluster = [*NODES, node("small", cpu="1"), daemon_set(cpu="1")]
    berth = start_berth(snapshot=cluster, flags=["--scheduler-config", file])

    reply = berth.filter(stored(asking(LICENCE)), ["idle", "busy", "small"])
    assert reply["NodeNames"] == ["idle", "busy"]
    assert "reserved for DaemonSet" in reply["FailedAndUnresolvableNodes"]["small"]
    assert berth.metric("berth_full_replies_total", reason="config") == 1
    assert all(each in berth.log() for each in ("newKey", "newArgument", "NewStrategy", "/v2"))


@pytest.mark.parametrize(
    ("fit", "managed", "bound"),
    [
        ({"ignoredResources": [LICENCE], "ignoredResourceGroups": ["example.org"]}, [], {LICENCE, SEAT}),
        # The extenders' list takes the place of the profile's.
        ({"ignoredResources": [LICENCE], "ignoredResourceGroups": ["example.org"]}, [DONGLE], {DONGLE, SEAT}),
    ],
)
def test_what_kube_scheduler_ignores_is_ignored(plane, api, start_berth, berth, fit, managed, bound):
    config = yaml.safe_load(SHIPPED_CONFIG.read_text())
    config["profiles"] = [{"pluginConfig": [{"name": "NodeResourcesFit", "args": fit}]}]
    config["extenders"] += [{"managedResources": [{"name": n, "ignoredByScheduler": True}]} for n in managed]
    flags = ["--scheduler-config", berth.write("scheduler.yaml", yaml.safe_dump(config))]
    api.create_all([node("n1"), node("n2"), daemon_set(cpu="1")])
    sidecar = start_berth(kubeconfig=plane.kubeconfig, policy={}, flags=flags)
    plane.start_scheduler(sidecar.url, config=config, extender={"ignorable": False})

    def is_bound(resource, name):
        api.create(asking(resource, name=name))
        wait_until(lambda: api.get("pods", name)["status"].get("conditions"), what="a verdict")
        return "nodeName" in api.get("pods", name)["spec"]

    resources = (LICENCE, DONGLE, SEAT)
    assert {each for n, each in enumerate(resources) if is_bound(each, f"first-{n}")} == bound
    sidecar.write_policy({"reservedPorts": [80]})
    wait_until(lambda: sidecar.metric("berth_policy_reloads_total", result="applied"), what="the reload")
    assert {each for n, each in enumerate(resources) if is_bound(each, f"second-{n}")} == bound
    assert sidecar.metric("berth_refusals_total") == 0

    for resource in resources:
        source = {"cluster": [node()], "manifest": asking(resource)}
        assert (not berth.json("explain", *flags, **source)["reasons"]) == (resource in bound)
        assert (berth.run("simulate", *flags, **source).code == 0) == (resource in bound)


def test_room_is_kept_for_a_daemon_set_that_asks_for_an_ignored_resource(start_berth, tmp_path):
    (file := tmp_path / "scheduler.yaml").write_text(HEAD + f"extenders: [{MANAGES}]")
    cluster = [node("n1"), daemon_set(cpu="1", limits={LICENCE: "1"})]
    berth = start_berth(snapshot=cluster, flags=["--scheduler-config", file])
    assert berth.nodes()["n1"]["reserved"]["cpu"] == 1000


def test_each_profile_ignores_its_own_resources(berth):
    fit = f"{{name: NodeResourcesFit, args: {{ignoredResources: [{SEAT}]}}}}"
    lax = f"{{schedulerName: lax, pluginConfig: [{fit}]}}"
    file = berth.write("scheduler.yaml", HEAD + f"profiles: [{{schedulerName: default-scheduler}}, {lax}]")
    strict, relaxed = asking(SEAT, name="strict"), asking(SEAT, name="relaxed")
    relaxed["spec"]["schedulerName"] = "lax"
    for body, fits in ((strict, False), (relaxed, True)):
        answer = berth.json("explain", "--scheduler-config", file, cluster=[node()], manifest=body)
        assert ("resources" not in [each["rule"] for each in answer["reasons"]]) == fits
