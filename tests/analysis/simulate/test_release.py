"""`berth simulate -f`"""

import pytest

from tests.analysis.simulate.clusters import HOST, moves, names, nodes, owner, replicas
from tests.cli.commands import daemon_pod, pod_term, required
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import daemon_set, deployment, node, pod, stored


def workload(kind, name, spec, **options):
    made = deployment(name, **options)
    group = "batch/v1" if kind == "Job" else "apps/v1"
    return made | {
        "apiVersion": group,
        "kind": kind,
        "spec": {k: v for k, v in (made["spec"] | spec).items() if v is not None},
    }


def rolling(surge, unavailable):
    return {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


def release(berth, cluster, *manifests, **files):
    return berth.json("simulate", cluster=cluster, manifest=list(manifests), **files)


def test_two_workloads_that_each_fit_may_not_fit_together(berth):
    web, api = (deployment(name, replicas=3, cpu="1") for name in ("web", "api"))
    assert [len(release(berth, [node()], each)["placements"]) for each in (web, api)] == [3, 3]
    answer = release(berth, [node()], web, api)
    assert (answer["result"], len(answer["placements"]), len(answer["stranded"])) == ("stranded", 4, 2)


@pytest.mark.parametrize(
    ("strategy", "result"),
    [
        (rolling(1, 0), "stranded"),
        (rolling("25%", "24%"), "stranded"),
        ({}, "fits"),
        (rolling(0, 1), "fits"),
        (rolling(0, "10%"), "fits"),
        ({"strategy": {"type": "Recreate"}}, "fits"),
    ],
)
def test_a_full_cluster_stalls_a_rollout_that_must_surge(berth, strategy, result):
    cluster = [node("n1"), *replicas("web", *["n1"] * 4, cpu="1")]
    answer = release(berth, cluster, workload("Deployment", "web", strategy, replicas=4, cpu="1"))
    assert (answer["result"], len(answer["placements"])) == (result, 4 if result == "fits" else 0)
    assert any("stalls with 4 old pods" in note for note in answer["notes"]) == (result == "stranded")


def test_a_rollout_needs_room_for_its_surge_and_not_for_twice_its_pods(berth):
    cluster = [node("n1"), *replicas("web", *["n1"] * 3, cpu="1")]
    answer = release(berth, cluster, workload("Deployment", "web", rolling(1, 0), replicas=3, cpu="1"))
    assert (answer["result"], answer["after"]["requested"]["cpu"]) == ("fits", 3000)


def test_anti_affinity_stalls_a_surge_on_a_cluster_with_room(berth):
    apart = {"affinity": required("podAntiAffinity", pod_term(HOST, app="web"))}
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2", **apart)]
    answer = release(berth, cluster, deployment("web", replicas=2, **apart))
    assert answer["stranded"][0]["rules"] == ["pod_anti_affinity"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_new_replicas_are_spread_as_kube_scheduler_spreads_them(berth, kind):
    cluster = [node("large", cpu="64", memory="256Gi"), node("small"), pod("other", node="small", cpu="1")]
    answer = release(berth, cluster, workload(kind, "web", {}, replicas=2, cpu="100m"))
    assert sorted(each["to"] for each in answer["placements"]) == ["large", "small"]


def test_the_schedulers_own_configuration_chooses_the_nodes(berth):
    cluster = [*nodes("busy", "idle"), pod("other", node="busy", cpu="2", memory="8Gi")]
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    config = berth.write("scheduler.json", DEFAULT_CONFIG | {"profiles": [{"pluginConfig": [packing]}]})
    files = {"cluster": cluster, "manifest": pod("web", cpu="1", memory="4Gi")}
    assert moves(berth.json("simulate", **files)) == {"web": (None, "idle")}
    assert moves(berth.json("simulate", "--scheduler-config", config, **files)) == {"web": (None, "busy")}


def test_only_the_workloads_own_pods_are_replaced(berth):
    others = replicas("web-admin", "n1", cpu="1") + replicas("web", "n1", cpu="1", namespace="other")
    others += replicas("web", "n1", kind="StatefulSet", cpu="1")
    assert (
        release(berth, [node("n1"), *others], deployment("web", cpu="1"))["after"]["requested"]["cpu"] == 4000
    )


def test_a_deployment_adopts_a_replica_set_that_it_selects(berth):
    orphan = pod("web-x", node="n1", cpu="1", labels={"app": "web"}, owner=owner("ReplicaSet", "first"))
    assert (
        release(berth, [node("n1"), orphan], deployment("web", cpu="2"))["after"]["requested"]["cpu"] == 2000
    )


def test_a_manifest_without_replicas_keeps_the_number_that_there_is(berth):
    cluster = [node("n1"), *replicas("web", "n1", "n1")]
    manifest = workload("Deployment", "web", {"replicas": None})
    assert len(release(berth, cluster, manifest)["placements"]) == 2
    assert len(release(berth, [*cluster, deployment("web", replicas=5)], manifest)["placements"]) == 5


def test_scaling_one_workload_down_makes_room_for_another(berth):
    cluster = [node("n1"), *replicas("web", "n1", "n1", cpu="2")]
    answer = release(berth, cluster, deployment("api", cpu="3"), deployment("web", replicas=0, cpu="2"))
    assert (answer["result"], list(moves(answer))) == ("fits", ["api-new-1"])


def test_the_later_of_two_manifests_for_one_object_counts(berth):
    assert len(release(berth, [node()], deployment(replicas=5), deployment(replicas=2))["placements"]) == 2


def test_a_stateful_set_is_replaced_from_the_top_and_stops_at_a_pod_that_does_not_fit(berth):
    cluster = [node("n1"), *replicas("db", "n1", "n1", "n1", kind="StatefulSet", cpu="1")]
    answer = release(berth, cluster, workload("StatefulSet", "db", {}, replicas=3, cpu="2"))
    assert (list(moves(answer)), names(answer["stranded"])) == (["db-2"], ["db-1"])
    partitioned = {"updateStrategy": {"rollingUpdate": {"partition": 2}}}
    assert (
        release(berth, cluster, workload("StatefulSet", "db", partitioned, replicas=3, cpu="2"))["result"]
        == "fits"
    )
    on_delete = workload("StatefulSet", "db", {"updateStrategy": {"type": "OnDelete"}}, replicas=4, cpu="1")
    assert list(moves(release(berth, cluster, on_delete))) == ["db-3"]


@pytest.mark.parametrize(
    ("spec", "pods"),
    [({}, 1), ({"parallelism": 3}, 3), ({"parallelism": 3, "completions": 2}, 2), ({"suspend": True}, 0)],
)
def test_a_job_runs_as_many_pods_as_it_may_at_once(berth, spec, pods):
    assert (
        len(release(berth, [node()], workload("Job", "etl", spec | {"replicas": None}))["placements"]) == pods
    )


def test_a_pod_that_names_its_node_goes_only_there(berth):
    assert moves(release(berth, nodes("n1", "n2"), pod("a", node="n2"))) == {"a": (None, "n2")}
    assert release(berth, nodes("n1"), pod("a", node="n9"))["stranded"][0]["reasons"] == ["no node n9"]


def test_a_new_daemon_set_takes_its_room_on_each_node_that_it_matches(berth):
    cluster = [*nodes("n1", "n2"), node("gpu", taints=["gpu"]), *replicas("web", "n2", cpu="3500m")]
    answer = release(berth, cluster, deployment("api", cpu="3500m"), daemon_set("logs", cpu="1"))
    assert moves(answer) == {"logs-n1": (None, "n1")}
    assert names(answer["stranded"]) == ["api-new-1", "logs-n2"]
    assert answer["stranded"][1]["reasons"] == ["n2: insufficient cpu"]


@pytest.mark.parametrize(
    ("cpu", "surge", "result"),
    [("2", 0, "fits"), ("3", 0, "stranded"), ("1", 1, "fits"), ("2", 1, "stranded")],
)
def test_a_daemon_set_that_exists_replaces_its_pods(berth, cpu, surge, result):
    logs = stored(daemon_set("logs", cpu="1"))
    cluster = [node("n1"), logs, daemon_pod(logs, "n1"), *replicas("web", "n1", cpu="2")]
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}}
    answer = release(berth, cluster, daemon_set("logs", cpu=cpu, update_strategy=strategy))
    assert answer["result"] == result
    assert result == "stranded" or answer["after"]["daemonSetRequested"]["cpu"] == 1000 * int(cpu)


@pytest.mark.parametrize(("size", "placed"), [(4, 4), (5, 0)])
def test_a_gang_is_placed_whole_or_not_at_all(berth, size, placed):
    gang = {"berth.internal/gang-size": str(size)}
    job = workload("Job", "train", {"parallelism": size, "replicas": None}, cpu="2", annotations=gang)
    answer = release(berth, nodes("n1", "n2"), job)
    assert (len(answer["placements"]), len(answer["stranded"])) == (placed, size - placed)


def test_a_release_is_held_to_its_queue(berth):
    policy = {"queues": {"root.default": {"max": {"cpu": "2"}}}}
    answer = release(berth, [node()], deployment(replicas=3, cpu="1"), policy=policy)
    assert [each["rules"] for each in answer["stranded"]] == [["queue"]]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"replicas": "3"}, "spec: replicas: must be a whole number"),
        ({"replicas": -1}, "spec: replicas: must be greater"),
        ({"replicas": 10**9}, "spec: replicas: must be less"),
        (rolling("lots", 0), "maxSurge: must be a whole number, or a percentage"),
        ({"strategy": {"type": "Recreat"}}, "did you mean Recreate?"),
    ],
)
def test_a_bad_count_or_strategy_is_named(berth, spec, cause):
    error = berth.error("simulate", cluster=[node()], manifest=workload("Deployment", "web", spec))
    assert "Deployment web" in error and cause in error


def test_a_pending_replica_of_the_release_is_counted(berth):
    cluster = [node("n1"), *replicas("db", "n1", None, kind="StatefulSet", cpu="3")]
    manifest = workload("StatefulSet", "db", {"updateStrategy": {"type": "OnDelete"}}, replicas=2, cpu="3")
    answer = release(berth, cluster, manifest)
    assert (answer["result"], names(answer["stranded"])) == ("stranded", ["db-1"])


def test_a_daemon_set_that_matches_no_node_is_noted(berth):
    answer = release(berth, [node()], daemon_set(nodeSelector={"pool": "misspelt"}))
    assert "DaemonSet default/agent matches no node, so it has no pods." in answer["notes"]
    assert not any("matches no" in note for note in release(berth, [node()], daemon_set())["notes"])


def test_the_fewest_copies_take_a_whole_gang(berth):
    gang = {"berth.internal/gang-size": "4"}
    job = workload("Job", "train", {"parallelism": 4, "replicas": None}, cpu="3", annotations=gang)
    answer = berth.json("simulate", "--add", "n1", cluster=[node("n1")], manifest=job)
    assert (answer["result"], answer["addedNodes"]) == ("fits", 3)
