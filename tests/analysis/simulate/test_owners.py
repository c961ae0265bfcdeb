"""Owners whose pods are gangs, fail together, or can't be foreseen."""

from tests.analysis.simulate.clusters import READY, names, nodes, owner, replicas
from tests.analysis.simulate.test_release import workload
from tests.harness.objects import pod, stored


def unchecked(answer):
    return [each["what"] for each in answer["unchecked"]]


def test_an_operators_pod_is_unchecked_only_if_it_has_to_move(berth):
    operator = owner("Cluster", "pg", "postgresql.cnpg.io/v1")
    cluster = [*nodes("n1", "n2"), stored(pod("pg-main", node="n1", owner=operator, status=READY))]
    assert "Cluster default/pg" in unchecked(berth.json("simulate", "--drain", "n1", cluster=cluster))
    assert "Cluster default/pg" not in unchecked(berth.json("simulate", "--drain", "n2", cluster=cluster))


def test_an_owner_that_the_snapshot_lacks_is_unchecked(berth):
    controller = owner("ReplicaSet", "web")
    cluster = [*nodes("n1", "n2"), stored(pod(node="n1", owner=controller, status=READY))]
    cluster.append(stored(workload("ReplicaSet", "other", {})))
    assert "ReplicaSet default/web" in unchecked(berth.json("simulate", "--drain", "n1", cluster=cluster))


def test_a_job_that_fails_loses_its_pods_on_other_nodes_too(berth):
    spec = {"replicas": None, "parallelism": 3, "backoffLimit": 2}
    job = stored(workload("Job", "batch", spec) | {"status": {"failed": 1}})
    places = enumerate(("n1", "n1", "n2"))
    pods = [stored(pod(f"batch-{n}", node=place, owner=job, status=READY)) for n, place in places]
    cluster = [*nodes("n1", "n2"), job, *pods]
    assert berth.json("simulate", "--drain", "n2", cluster=cluster)["lost"] == []
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster)
    assert (sorted(names(answer["lost"])), answer["placements"]) == (["batch-0", "batch-1", "batch-2"], [])


def test_a_gang_starts_only_in_a_parallel_stateful_set(berth):
    def answer(policy):
        gang = {"berth.internal/gang-size": "2"}
        db = workload("StatefulSet", "db", {"podManagementPolicy": policy}, replicas=2, annotations=gang)
        return berth.json("simulate", cluster=nodes("n1"), manifest=[db], policy={})

    assert len(answer("Parallel")["placements"]) == 2
    stranded = answer("OrderedReady")["stranded"]
    assert names(stranded) == ["db-0", "db-1"]
    assert "podManagementPolicy: Parallel" in stranded[1]["reasons"][0]


def test_a_stateful_set_that_is_drained_whole_comes_back_in_order(berth):
    db = stored(workload("StatefulSet", "db", {}, replicas=3, cpu="1"), uid="uid-db")
    pods = [
        each for each in replicas("db", *["n1"] * 3, kind="StatefulSet", cpu="1") if each["kind"] == "Pod"
    ]
    answer = berth.json("simulate", "--drain", "n1", cluster=[*nodes("n1"), *nodes("n2", cpu="1"), db, *pods])
    assert names(answer["placements"]) == ["db-0"]
    assert {each["pod"]: each["rules"] == ["controller"] for each in answer["stranded"]} == {
        "default/db-1": False,
        "default/db-2": True,
    }


def test_a_gang_with_fewer_replicas_than_its_size_never_starts(berth):
    train = workload("Deployment", "train", {}, replicas=2, annotations={"berth.internal/gang-size": "3"})
    assert len(berth.json("simulate", cluster=nodes("n1"), manifest=[train], policy={})["stranded"]) == 2
