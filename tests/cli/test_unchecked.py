"""No command exits with 0 about something that it could not check, and a whole cluster is never unchecked."""

import os
import re
import subprocess

import pytest

from tests.analysis.simulate.clusters import ZONE, budget, nodes, replicas, zoned
from tests.cli.commands import EXAMPLES, complete, daemon_pod
from tests.cli.test_live import READ_ONLY
from tests.cli.test_scheduler_profile import STOCK
from tests.disruption.clusters import replica, waiting_on, with_owners, worker
from tests.harness import storage, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import daemon_set, deployment, node, pod, stored

LOGS = stored(daemon_set("logs", cpu="100m"))
CLUSTER = [
    *nodes("n1", "n2"),
    LOGS,
    *(daemon_pod(LOGS, name) for name in ("n1", "n2")),
    *replicas("web", "n1", "n2", cpu="1"),
    budget("web", healthy=2, desired=1),
]
WEB = [replica("web-0", "n1", "4"), replica("web-1", "spare", "4")]
STARVED = with_owners([worker("n1"), node("spare", cpu="8"), *waiting_on("n1"), *WEB])
NEW = deployment("new", cpu="100m")


def unchecked(berth, command, **files):
    """Returns what was not checked, having seen that the table, the JSON and the exit codes agree."""
    arguments, files = command.split(), {"cluster": CLUSTER} | files
    answer, table = berth.json(*arguments, **files), berth.run(*arguments, **files)
    found = [each["what"] for each in answer["unchecked"]]
    assert all(f"{each}:" in table.out for each in found)
    assert (table.code, berth.run(*arguments, "--allow-unchecked", **files).code) == (int(bool(found)), 0)
    if arguments[0] == "simulate":
        assert answer["result"] == ("unchecked" if found else "fits")
        assert table.out.startswith("Unchecked" if found else "Fits")
    return found


@pytest.mark.parametrize(
    ("command", "files", "needed", "not_needed"),
    [
        ("simulate --drain n1", {}, "PodDisruptionBudget", "PersistentVolume"),
        ("simulate --drain n1", {}, "DaemonSet", "RuntimeClass"),
        ("simulate --lose n1", {}, "ResourceQuota", "PodDisruptionBudget"),
        ("simulate --add n1=1", {}, "DaemonSet", "LimitRange"),
        ("simulate", {"manifest": NEW}, "Pod", "PodDisruptionBudget"),
        ("simulate", {"manifest": NEW}, "LimitRange", "PriorityClass"),
        ("explain", {"manifest": NEW}, "ResourceQuota", "StorageClass"),
        ("explain web-0", {}, "DaemonSet", "ResourceQuota"),
        ("capacity", {"manifest": NEW}, "Pod", "RuntimeClass"),
        ("make-room", {"cluster": STARVED}, "PodDisruptionBudget", "PersistentVolume"),
        ("make-room", {"cluster": STARVED}, "DaemonSet", "Service"),
        ("pending", {}, "Pod", "LimitRange"),
        ("audit", {"cluster": [node(), LOGS, daemon_pod(LOGS, "node")]}, "DaemonSet", "LimitRange"),
    ],
)
def test_only_a_kind_that_the_answer_depends_on_is_missed(berth, command, files, needed, not_needed):
    assert unchecked(berth, command, **files, without=[not_needed]) == []
    if (command, needed) == ("audit", "DaemonSet"):
        files = {"cluster": [node(), pod(node="node")], "as_given": True}
    assert set(unchecked(berth, command, **files, without=[needed])) == {f"{needed}s"}


def test_a_failure_is_not_excused_by_the_flag(berth):
    files = {"cluster": CLUSTER, "manifest": deployment("big", cpu="9"), "without": ["LimitRange"]}
    assert berth.json("simulate", "--allow-unchecked", **files)["result"] == "stranded"
    assert berth.run("simulate", "--allow-unchecked", **files).code == 1
    assert berth.run("explain", **files).code == 0


def test_every_loss_is_checked_and_not_only_the_worst(berth):
    cluster = [*nodes("n1", "n2", "n3"), *replicas("web", "n1", "n1"), *storage.bound_pair("data")]
    cluster += replicas("db", "n2", volumes=storage.mounts("data"))
    found = unchecked(berth, "simulate --lose-each node", cluster=cluster, without=["PersistentVolume"])
    assert "PersistentVolumes" in found


@pytest.mark.parametrize("command", ["simulate", "explain", "capacity"])
def test_a_scheduler_must_exist(berth, command):
    manifest = deployment("new", schedulerName="bath")
    assert unchecked(berth, command, manifest=manifest) == ["Scheduler bath"]
    serving = [*CLUSTER, pod(node="n1", schedulerName="bath")]
    assert unchecked(berth, command, manifest=manifest, cluster=serving) == []
    config = berth.write("config.yaml", STOCK + "profiles: [{schedulerName: bath}]")
    assert unchecked(berth, f"{command} --scheduler-config {config}", manifest=manifest) == []


@pytest.mark.parametrize(("version", "expected"), [(37, []), (99, ["Kubernetes 1.99"])])
def test_a_newer_cluster(berth, version, expected):
    header = {"apiVersion": "berth.internal/v1alpha1", "kind": "Snapshot", "spec": {"minorVersion": version}}
    assert unchecked(berth, "simulate --drain n1", cluster=[header, *CLUSTER]) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("profiles: [{plugins: {filter: {enabled: [{name: Topology}]}}}]", ["Plugin Topology"]),
        ("profiles: [{plugins: {score: {enabled: [{name: Cheapest}]}}}]", []),
        (
            "extenders: [{urlPrefix: 'http://a:1', filterVerb: f}, {prioritizeVerb: p, weight: 1}]",
            ["extenders[0]"],
        ),
        ("extenders: [{urlPrefix: 'http://127.0.0.1:8888', filterVerb: filter}]", []),
    ],
)
def test_a_filter_that_berth_has_no_model_of(berth, config, expected):
    command = f"explain --scheduler-config {berth.write('config.yaml', STOCK + config)}"
    assert unchecked(berth, command, manifest=NEW) == expected


@pytest.mark.parametrize(("keys", "expected"), [([ZONE], ["StorageClass now"]), (None, [])])
def test_a_volume_that_is_made_at_once_counts_only_if_it_has_a_zone(berth, keys, expected):
    kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "now"}}
    drivers = {"kind": "CSINode", "spec": {"drivers": [{"name": "disk", "topologyKeys": keys}]}}
    cluster = [*zoned(n1="a", n2="b"), kind | {"provisioner": "disk"}]
    cluster += [kind | drivers | {"metadata": {"name": name}} for name in ("n1", "n2")]
    claim = {"storageClassName": "now", "resources": {"requests": {"storage": "1Gi"}}}
    manifest = pod(volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}])
    assert unchecked(berth, "explain", cluster=cluster, manifest=manifest) == expected


def test_kubectls_snapshot_of_nodes_alone_says_nothing_of_pods(berth):
    assert unchecked(berth, "pending", cluster=[node()], as_given=True) == ["Pods"]
    assert unchecked(berth, "pending", cluster=complete([node()]), as_given=True) == []


def test_pending_calls_a_move_safe_only_if_it_was_checked(berth):
    def remedy(**files):
        return berth.json("pending", cluster=STARVED, **files)["items"][0]["remedy"]

    assert "plans a safe move" in remedy()
    assert "could not check" in remedy(without=["PodDisruptionBudget"])


def test_a_pod_that_is_lost_for_good_fails(berth):
    bare = [node("n1"), node("n2"), pod("bare", node="n1", cpu="3")]
    lost = berth.run("simulate", "--lose", "n1", cluster=bare)
    assert (lost.code, lost.out.split(":")[0]) == (1, "Lost")
    files = {
        "cluster": [bare[0], bare[2]],
        "manifest": pod(cpu="3", priorityClassName="system-node-critical"),
    }
    assert berth.json("simulate", **files)["lost"] == [{"pod": "default/bare", "node": "n1"}]
    assert berth.run("simulate", **files).code == 1


def test_the_manuals_gate(plane, api, berth, tmp_path):
    script = re.search(
        r"(?s)## A gate in CI.*?```sh\n(.*?)```", (EXAMPLES.parent / "simulate.md").read_text()
    )[1]
    api.create_all(nodes("n1", "n2"))

    def gate(kubeconfig, cpu):
        berth.write("release.yaml", deployment("web", replicas=2, cpu=cpu))
        environment = os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": f"{BERTH.parent}:/bin"}
        done = subprocess.run(
            ["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout.split(":")[0]

    assert gate(plane.kubeconfig, "1") == (0, "Fits")
    assert gate(plane.kubeconfig, "3") == (1, "Stranded")

    api.apply(READ_ONLY)
    reader = plane.write_kubeconfig(plane.certificate_user("reader"))
    wait_until(
        lambda: berth.run("snapshot", "--kubeconfig", reader).code == 0, what="the role to take effect"
    )
    assert gate(reader, "1") == (1, "Unchecked")
