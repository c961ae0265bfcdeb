"""A cluster that is newer than Berth knows. No such server exists to test with, so the proxy says it."""

import math

import pytest

from tests.cli.commands import spread
from tests.harness import Process, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import node, pod, stored

WARNING = "Kubernetes 1.99 is newer than Berth knows"
COMMANDS = (
    "nodes",
    "apps",
    "audit",
    "pending",
    "explain web",
    "capacity web",
    "simulate --drain n2",
    "make-room",
)
HOST = "kubernetes.io/hostname"


@pytest.fixture
def newer(api, proxy):
    api.create_all([node("n1"), node("n2"), pod("web", cpu="1", node="n1")])
    version = b'{"major": "1", "minor": "99+"}'
    proxy.fail(200, math.inf, when=lambda seen: seen.path == "/version", body=version)
    return proxy.kubeconfig


def test_every_command_says_so_on_the_cluster_and_on_its_snapshot(plane, newer, berth):
    saved = berth.run("snapshot", "--kubeconfig", newer)
    assert WARNING in saved.err
    for source in (("--kubeconfig", newer), ("--snapshot", berth.write("saved.json", saved.out))):
        for command in COMMANDS:
            result = berth.run(*command.split(), "-o", "json", *source)
            assert (result.err.count(WARNING), result.out[0]) == (1, "{"), command
    assert "newer" not in berth.run("nodes", "--kubeconfig", plane.kubeconfig).err


@pytest.mark.parametrize("command", ["control", "nodes --watch"])
def test_a_command_that_keeps_running_says_so(newer, command):
    with Process("berth", [BERTH, *command.split(), "--kubeconfig", newer]) as running:
        running.wait_for(lambda: WARNING in running.log(), "to warn")


def test_the_sidecar_has_a_metric_to_alert_on(plane, newer, start_berth):
    known, unknown = start_berth(kubeconfig=plane.kubeconfig), start_berth(kubeconfig=newer)
    wait_until(lambda: unknown.metric("berth_kubernetes_too_new") == 1 and WARNING in unknown.log())
    assert known.metric("berth_kubernetes_too_new") == 0


def crowded(version):
    """Each node has three pods, but those of the smaller one are in another namespace."""
    header = {"apiVersion": "berth.internal/v1alpha1", "kind": "Snapshot", "spec": {"minorVersion": version}}
    pods = [stored(pod(f"p{each}", node="large", labels={"app": f"a{each}"})) for each in range(3)]
    foreign = [stored(pod(f"p{each}", namespace="other", node="small")) for each in range(3)]
    return [header, node("large", cpu="8"), node("small"), *pods, *foreign]


@pytest.mark.parametrize(("version", "refused"), [(37, 0), (38, 1)])
def test_an_empty_selector_counts_the_namespaces_pods_from_1_38(berth, version, refused):
    manifest = pod(topologySpreadConstraints=[spread(HOST)])
    reasons = berth.json("explain", cluster=crowded(version), manifest=manifest)["reasons"]
    assert [each["name"] for reason in reasons for each in reason["nodes"]] == ["large"] * refused


@pytest.mark.parametrize(("version", "chosen"), [(37, "large"), (38, "small")])
def test_an_empty_selector_is_scored_from_1_38(berth, version, chosen):
    soft = spread(HOST, options={"whenUnsatisfiable": "ScheduleAnyway"})
    answer = berth.json(
        "explain", cluster=crowded(version), manifest=pod(cpu="1", topologySpreadConstraints=[soft])
    )
    assert answer["scores"][0]["node"] == chosen
