"""Which policy the commands and the sidecar go by."""

import re
from pathlib import Path

import pytest
import yaml

from extender.config.policy import Policy
from tests.harness import wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.objects import daemon_set, deployment, namespace, node, pod, stored

MANUAL = Path(__file__).parents[2] / "docs" / "policy.md"
DEFAULTS = re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
EXEMPT = "daemonSets: {exempt: [default/logs]}"


def published(text, namespace, name="berth-policy", key="policy.yaml"):
    labels = {"berth.internal/policy": "true", "app.kubernetes.io/name": "berth"}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}}


def queue(name, namespace):
    return published(f"queues: {{root.{name}: {{}}}}", namespace)


def reference(target, namespace):
    return published(target, namespace, "reference", "configMap")


def queues(berth, *config_maps):
    shown = berth.json("apps", cluster=[node(), *config_maps])["queues"]
    return {each["name"] for each in shown} & {"root.installed", "root.forged"}


@pytest.mark.parametrize(
    "installation",
    [
        [queue("installed", "kube-system")],
        [queue("installed", "berth-system")],
        [queue("installed", "platform"), reference("platform/berth-policy", "kube-system")],
    ],
)
@pytest.mark.parametrize(
    "forged",
    [
        [queue("forged", "a-team")],
        [published("not: [valid", "a-team")],
        [queue("forged", "a-team"), reference("a-team/berth-policy", "a-team")],
        [published("queues: {root.forged: {}}", "platform", "another")],
    ],
)
def test_only_the_installations_policy_counts(berth, installation, forged):
    assert queues(berth, *forged, *installation) == {"root.installed"}


def test_a_policy_that_nothing_vouches_for_is_an_error_until_its_namespace_is_named(berth, monkeypatch):
    both = [queue("installed", "platform"), queue("forged", "a-team")]
    for config_maps in (both, both[1:]):
        error = berth.error("apps", cluster=[node(), *config_maps])
        assert "can't tell whether ConfigMap a-team/berth-policy" in error
    monkeypatch.setenv("BERTH_NAMESPACE", "platform")
    assert queues(berth, *both) == {"root.installed"}
    assert "no ConfigMap in 'platform'" in berth.error("apps", cluster=[node(), both[1]])


def test_make_room_evicts_nothing_for_an_exempt_daemon_set(plane, api, berth):
    plane.start_scheduler()
    plane.start_controllers("daemonset", "deployment", "replicaset")
    plane.start_kubelet()
    api.create_all([namespace("a-team"), node("full", labels={"logs": "yes"}), deployment(cpu="4")])

    def running():
        return [each["metadata"]["uid"] for each in api.list("pods") if each["status"]["phase"] == "Running"]

    before = wait_until(running, what="web to run")
    api.create_all([node("spare"), daemon_set("logs", cpu="1", nodeSelector={"logs": "yes"})])
    wait_until(lambda: len(api.list("pods")) == 2, what="the DaemonSet's pod")
    live = ("make-room", "--kubeconfig", plane.kubeconfig)
    assert len(berth.json(*live)["moves"]) == 1

    api.create(published("{}", "a-team"))
    assert "can't tell whether" in berth.error(*live, "--apply")
    api.create(published(EXEMPT, "kube-system"))
    result = berth.run(*live, "--apply")
    assert result.code == 0
    assert "Ignoring a-team/berth-policy" in result.err
    api.create(published("daemonSet: {}", "kube-system", "broken"))
    assert "kube-system/broken: daemonSet: unknown key" in berth.error(*live, "--apply")
    assert running() == before


@pytest.mark.parametrize("text", ["", " \n\n", "# nothing yet\n", "---\n", "null", "\ufeff"])
@pytest.mark.parametrize(
    "command",
    [
        *("serve", "control", "nodes", "nodes --watch", "apps", "audit", "pending", "make-room"),
        *("explain web", "capacity web", "simulate --lose n1"),
    ],
)
def test_an_empty_policy_file_is_an_error(berth, command, text):
    source = {} if command in ("control", "nodes --watch") else {"cluster": [node("n1")]}
    error = berth.error(*command.split(), policy=text, **source)
    assert error == "error: policy.yaml: is empty (write {} to ask for the defaults)"


@pytest.mark.parametrize(
    ("policy", "nodes_used"),
    [(DEFAULTS, 4), ("score: {weights: {cpu: 2, memory: 2}}", 16)],
    ids=["manual", "own"],
)
def test_the_manuals_defaults_leave_a_cluster_packed(plane, api, start_berth, berth, policy, nodes_used):
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    config = yaml.safe_load(SHIPPED_CONFIG.read_text()) | {"profiles": [{"pluginConfig": [fit]}]}
    flags = ["--scheduler-config", berth.write("scheduler.yaml", yaml.safe_dump(config))]
    api.create_all([node(f"n{each}") for each in range(16)])
    sidecar = start_berth(kubeconfig=plane.kubeconfig, policy=berth.write("policy.yaml", policy), flags=flags)
    plane.start_scheduler(sidecar.url, config=config, extender={"ignorable": False})

    def place(name):
        api.create(pod(name, cpu="1", memory="4Gi"))
        return wait_until(lambda: api.get("pods", name)["spec"].get("nodeName"), what=f"{name} to be bound")

    assert len({place(f"p{each}") for each in range(16)}) == nodes_used


def test_the_manual_gives_every_default():
    assert yaml.safe_load(DEFAULTS) == Policy().model_dump(mode="json", by_alias=True)


def test_each_of_the_manuals_defaults_gives_the_scores_of_an_empty_policy(berth):
    cluster = [node("idle"), node("busy"), stored(pod("held", cpu="1", memory="4Gi", node="busy"))]

    def explained(policy):
        return berth.json("explain", cluster=cluster, manifest=pod(cpu="1"), policy=policy)

    defaults, unchanged = yaml.safe_load(DEFAULTS), explained({})
    for key, value in defaults.items():
        parts = [{inner: each} for inner, each in value.items()] if isinstance(value, dict) else []
        for part in (value, *parts):
            assert explained({key: part}) == unchanged, (key, part)
    assert explained({"score": {"strategy": "pack"}}) != unchanged
