"""What one part of a question has done, the next part must find."""

import pytest

from tests.analysis.simulate.clusters import READY, UNREADY, ZONE, budget, names, nodes, replicas, zoned
from tests.analysis.simulate.test_autoscalers import autoscaler, web_on
from tests.analysis.simulate.test_new_pods_displaced import TEMPLATE, resource
from tests.analysis.simulate.test_release import rolling, workload
from tests.analysis.simulate.test_volumes_and_quota import stateful_set
from tests.cli.commands import daemon_pod
from tests.harness import devices
from tests.harness.objects import daemon_set, deployment, node, pod, stored, taint
from tests.harness.storage import (
    DRIVER,
    attachment,
    bound_pair,
    claim,
    claim_spec,
    csi_driver,
    csi_node,
    mounts,
    storage_class,
)
from tests.workloads.test_api_admission import quota

EACH_NODE, OUTAGE = ("--lose-each", "node"), ("--lose", "n1", "--outage")
RECREATE, PARALLEL = {"strategy": {"type": "Recreate"}}, {"podManagementPolicy": "Parallel"}
SCRATCH = [{"name": "tmp", "emptyDir": {}}]
MODES = pytest.mark.parametrize(("mode", "stays"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])


def stranded(berth, *flags, **files):
    return names(berth.json("simulate", *flags, **files)["stranded"])


def disks(**zones):
    """Nodes that can attach the volumes of the class `disk`, each of which stays in its zone."""
    drivers = [csi_node(name, {DRIVER: None}, topologyKeys=[ZONE]) for name in zones]
    return [*zoned(**zones), *drivers, csi_driver(attachRequired=True), storage_class("disk")]


def job(name="batch", spec=(), **options):
    spec = {"replicas": None, "selector": None} | dict(spec)
    return workload("Job", name, spec, restartPolicy="Never", **options)


@MODES
def test_a_volume_that_a_release_attaches_stays_attached_in_an_outage(berth, mode, stays):
    release = [claim("data", "disk", accessModes=[mode]), deployment(volumes=mounts("data"))]
    found = stranded(berth, *EACH_NODE, cluster=disks(n1="a", n2="a"), manifest=release)
    assert found == ["web-new-1"] * stays


@MODES
def test_a_volume_that_a_drain_moves_stays_attached_in_an_outage(berth, mode, stays):
    cluster = [*nodes("n1", "n2", "n3"), *bound_pair("data", accessModes=[mode]), attachment("pv-data", "n1")]
    cluster += replicas("web", "n1", volumes=mounts("data"))
    assert stranded(berth, "--drain", "n1", *EACH_NODE, cluster=cluster) == ["web-0"] * stays


@MODES
def test_a_release_does_not_free_a_volume_on_a_dark_node(berth, mode, stays):
    cluster = [*nodes("n1", "n2"), *bound_pair("data", accessModes=[mode]), attachment("pv-data", "n1")]
    cluster += replicas("web", "n1", volumes=mounts("data"))
    web = workload("Deployment", "web", rolling(0, 1), volumes=mounts("data"))
    assert stranded(berth, *OUTAGE, cluster=cluster, manifest=web) == ["web-new-1"] * stays


def test_a_new_volume_ties_its_pod_to_one_zone_unless_it_is_ephemeral(berth):
    cluster, flags = disks(n1="a", n2="b"), ("--lose-each", ZONE)
    assert stranded(berth, *flags, cluster=cluster, manifest=stateful_set("disk", 1)) == ["db-0"]
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("disk")}}}]
    assert stranded(berth, *flags, cluster=cluster, manifest=deployment(volumes=scratch)) == []


@pytest.mark.parametrize(
    ("strategy", "flags", "left"), [(RECREATE, OUTAGE, 2), (RECREATE, OUTAGE[:2], 0), ({}, OUTAGE, 0)]
)
def test_recreate_waits_for_an_old_pod_on_a_dark_node(berth, strategy, flags, left):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2")]
    web = workload("Deployment", "web", strategy, replicas=2)
    assert len(stranded(berth, *flags, cluster=cluster, manifest=web)) == left


@pytest.mark.parametrize(("entry", "left"), [("count/pods", 1), ("pods", 0)])
def test_a_release_does_not_free_the_quota_of_a_pod_on_a_dark_node(berth, entry, left):
    full = quota({entry: "2"}) | {"status": {"used": {entry: "2"}}}
    cluster = [*nodes("n1", "n2"), full, *replicas("web", "n1", "n2")]
    web = workload("Deployment", "web", rolling(0, 1), replicas=2)
    assert len(stranded(berth, *OUTAGE, cluster=cluster, manifest=web)) == left


@pytest.mark.parametrize(("cpu", "left"), [("2", []), ("5", ["db-0"])])
def test_a_pod_that_a_drain_moves_during_a_hook_is_still_updated(berth, cpu, left):
    cluster = [*nodes("n1", "n2"), *replicas("db", "n1", kind="StatefulSet", cpu="1")]
    hook = job("migrate")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-upgrade"}
    release = [hook, workload("StatefulSet", "db", PARALLEL, cpu=cpu)]
    assert stranded(berth, "--drain", "n1", cluster=cluster, manifest=release) == left


@pytest.mark.parametrize(("cpu", "left"), [("2", 0), ("4", 1)])
def test_a_replica_set_replaces_an_old_pod_from_its_new_template(berth, cpu, left):
    old = stored(workload("ReplicaSet", "web", {}, replicas=2, cpu="1"))
    pods = [stored(pod(f"web-{at}", node=at, owner=old, cpu="1", status=READY)) for at in ("n1", "n2")]
    files = {"cluster": [*nodes("n1", "n2"), old, *pods]}
    files["manifest"] = workload("ReplicaSet", "web", {}, replicas=2, cpu=cpu)
    assert [len(stranded(berth, *flags, **files)) for flags in ((), EACH_NODE, OUTAGE)] == [0, left, left]


def test_a_paused_deployment_grows_from_its_old_template(berth):
    web = workload("Deployment", "web", {"paused": True}, replicas=2, cpu="1")
    assert len(stranded(berth, cluster=[node("n1"), *replicas("web", "n1", cpu="3")], manifest=web)) == 1


def test_applying_a_pod_again_does_not_take_it_off_a_drained_node(berth):
    cluster = [*nodes("n1", "n2"), stored(pod("tool", node="n1", cpu="1", status=READY))]
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster, manifest=pod("tool", cpu="1"))
    assert names(answer["blocked"]) == ["tool"]


@pytest.mark.parametrize("flags", [("--drain", "n1"), EACH_NODE])
@pytest.mark.parametrize(("failed", "lost"), [(0, []), (1, ["batch-x"])])
def test_applying_a_job_again_does_not_start_it_afresh(berth, flags, failed, lost):
    batch = job(spec={"backoffLimit": 1}, cpu="1")
    running = stored(batch) | {"status": {"failed": failed}}
    own = stored(pod("batch-x", node="n1", owner=running, cpu="1", status=READY))
    answer = berth.json("simulate", *flags, cluster=[*nodes("n1", "n2"), running, own], manifest=batch)
    assert names(answer["lost"]) == lost


def scaled_database(places, most, spec, status=READY):
    db = stored(workload("StatefulSet", "db", spec, replicas=len(places), cpu="1"), uid="uid-db")
    pods = replicas("db", *places, kind="StatefulSet", cpu="1", status=status)
    return [db, *pods, stored(autoscaler("db", 1, most, kind="StatefulSet"))]


@pytest.mark.parametrize(("spec", "left"), [({}, ["db-1"]), (PARALLEL, [])])
def test_an_autoscaler_gets_no_pod_past_one_that_is_not_ready(berth, spec, left):
    cluster = [node("n1"), *scaled_database(["n1"], 2, spec, UNREADY)]
    assert stranded(berth, "--at-max", cluster=cluster) == left


@pytest.mark.parametrize("guards", [[], [budget("db", maxUnavailable=1)]])
@pytest.mark.parametrize(("most", "left"), [(3, 0), (4, 2)])
def test_a_loss_is_judged_by_the_replicas_that_an_autoscaler_wants(berth, guards, most, left):
    cluster = [*nodes("n1", "n2", "n3", cpu="16"), *guards, *scaled_database(["n1", "n2"], most, PARALLEL)]
    answer = berth.json("simulate", "--at-max", *EACH_NODE, cluster=cluster)
    assert ([each["wanted"] for each in answer["workloads"]], len(answer["stranded"])) == ([most], left)


@pytest.mark.parametrize(("most", "blocked"), [(3, []), (2, ["web-0"])])
def test_an_autoscaler_that_scales_down_leaves_a_budget_less_to_spare(berth, most, blocked):
    cluster = [*nodes("n1", "n2"), *web_on("n1", "n2", "n2"), budget("web", minAvailable=2)]
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster, manifest=autoscaler("web", 1, most))
    assert names(answer["blocked"]) == blocked


@pytest.mark.parametrize(("volumes", "blocked"), [(SCRATCH, ["web-0"]), ([], [])])
def test_a_rollout_unblocks_a_drain_only_if_it_drops_the_empty_dir(berth, volumes, blocked):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", volumes=SCRATCH)]
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster, manifest=deployment(volumes=volumes))
    assert names(answer["blocked"]) == blocked


def test_a_new_leader_worker_set_does_not_replace_a_pod_on_a_dark_node(berth):
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": 1, "workerTemplate": TEMPLATE}}
    group = resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)
    assert stranded(berth, *EACH_NODE, cluster=nodes("n1", "n2"), manifest=group) == ["batch-new-1"]


@pytest.mark.parametrize(
    ("limits", "left"),
    [
        ({}, 2),
        ({"maxUnavailable": 2}, 0),
        ({"maxUnavailable": "51%"}, 0),
        ({"maxSurge": 1, "maxUnavailable": 0}, 0),
    ],
)
def test_a_pod_on_a_dark_node_counts_as_unavailable_in_a_daemon_sets_rollout(berth, limits, left):
    old = stored(daemon_set(cpu="100m"))
    cluster = [
        *nodes("n1", "n2", "n3"),
        old,
        *(daemon_pod(old, at, status=READY) for at in ("n1", "n2", "n3")),
    ]
    new = daemon_set(cpu="200m", update_strategy={"rollingUpdate": limits})
    found = [len(stranded(berth, *flags, cluster=cluster, manifest=new)) for flags in (OUTAGE, OUTAGE[:2])]
    assert found == [left, 0]


@pytest.mark.parametrize(("source", "left"), [("claim", 1), ("template", 0)])
def test_a_named_claim_keeps_its_devices_on_a_dark_node(berth, source, left):
    cluster = [*devices.gpu_node("n1", 1), *devices.gpu_node("n2", 1), devices.device_class()]
    named = devices.from_claims("gpu") if source == "claim" else devices.from_templates("gpu")
    release = [devices.claim("gpu", 1), devices.claim_template("gpu", 1), deployment(resourceClaims=named)]
    assert len(stranded(berth, *EACH_NODE, cluster=cluster, manifest=release)) == left


def test_a_job_that_asks_for_more_than_its_pod_has_is_run_anew(berth):
    running = stored(job(cpu="1"))
    cluster = [node("n1"), running, stored(pod("batch-x", node="n1", owner=running, cpu="1", status=READY))]
    assert stranded(berth, cluster=cluster, manifest=job(cpu="5")) == ["batch-new-1"]


@pytest.mark.parametrize("terminating", [False, True])
def test_recreate_waits_for_a_pod_whose_node_is_dark_already(berth, terminating):
    dark = node("n1", taints=[taint("node.kubernetes.io/unreachable")])
    dark["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    old, other = replicas("web", "n1", "n2")
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z" if terminating else None
    web = workload("Deployment", "web", RECREATE)
    assert stranded(berth, cluster=[dark, node("n2"), old, other], manifest=web) == ["web-new-1"]


@pytest.mark.parametrize(("had", "gets", "lost"), [(1, 0, ["batch-x"]), (0, 1, [])])
def test_a_running_job_takes_the_backoff_limit_that_is_applied_to_it(berth, had, gets, lost):
    running = stored(job(spec={"backoffLimit": had}))
    cluster = [*nodes("n1", "n2"), running, stored(pod("batch-x", node="n1", owner=running, status=READY))]
    answer = berth.json("simulate", *EACH_NODE, cluster=cluster, manifest=job(spec={"backoffLimit": gets}))
    assert names(answer["lost"]) == lost


@pytest.mark.parametrize(("most", "left"), [(1, 1), (2, 0)])
def test_a_budget_over_several_workloads_counts_the_casualties_of_both_losses(berth, most, left):
    shards = [replicas(f"db{at}", f"n{at}", kind="StatefulSet")[0] for at in "123"]
    for each in shards:
        each["metadata"]["labels"] = {"app": "db"}
    cluster = [*nodes("n1", "n2", "n3", "n4"), *shards, budget("db", maxUnavailable=most)]
    assert stranded(berth, *OUTAGE, cluster=cluster) == []
    assert len(stranded(berth, *OUTAGE, *EACH_NODE, cluster=cluster)) == left


def test_a_replica_that_stalls_its_rollout_is_no_expected_casualty(berth):
    cluster = [*nodes("n1", "n2", "n3"), *replicas("db", "n3", "n2", "n1", kind="StatefulSet")]
    assert stranded(berth, *OUTAGE, cluster=cluster) == []
    db = workload("StatefulSet", "db", PARALLEL, replicas=3)
    assert stranded(berth, *OUTAGE, cluster=cluster, manifest=db) == ["db-2"]
