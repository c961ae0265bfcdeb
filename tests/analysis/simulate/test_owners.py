"""Owners whose pods are gangs, fail together, or can't be foreseen."""

import re

import pytest

from extender.workloads.controllers import REVISION
from tests.analysis.simulate.clusters import READY, budget, names, nodes, owner, replicas
from tests.analysis.simulate.test_release import workload
from tests.harness.objects import pod, stored


def unchecked(answer):
    return [each["what"] for each in answer["unchecked"]]


def operated(kind, version, *places, labels=lambda n: {}, generation=1):
    made = [
        stored(
            pod(
                f"db-{n}",
                node=place,
                owner=owner(kind, "db", version),
                labels=labels(n),
                cpu="1",
                status=READY,
            )
        )
        for n, place in enumerate(places)
    ]
    return [each | {"metadata": each["metadata"] | {"generation": generation}} for each in made]


@pytest.mark.parametrize(
    ("kind", "version", "result"),
    [
        ("StrimziPodSet", "core.strimzi.io/v1beta2", "fits"),
        ("Cluster", "postgresql.cnpg.io/v1", "fits"),
        ("CloneSet", "apps.kruise.io/v1alpha1", "fits"),
        ("StatefulSet", "apps.kruise.io/v1beta1", "fits"),
        ("Workflow", "argoproj.io/v1alpha1", "unchecked"),
        ("VirtualMachineInstance", "kubevirt.io/v1", "unchecked"),
    ],
)
def test_a_loss_is_checked_if_the_operator_is_known_to_replace_its_pods(berth, kind, version, result):
    pods = operated(kind, version, "n1", "n2", "n3")
    for cpu, expected in (("2", result), ("1", "stranded")):
        cluster = [*nodes("n1", "n2", "n3", cpu=cpu), *pods]
        assert berth.json("simulate", "--lose-each", "node", cluster=cluster)["result"] == expected


@pytest.mark.parametrize("options", [{"generation": 2}, {"labels": lambda n: {REVISION: str(n)}}])
def test_an_operators_pod_that_may_not_show_its_template_is_unchecked(berth, options):
    cluster = [*nodes("n1", "n2"), *operated("CloneSet", "apps.kruise.io/v1alpha1", "n1", "n2", **options)]
    assert unchecked(berth.json("simulate", "--drain", "n1", cluster=cluster)) == ["CloneSet default/db"]


@pytest.mark.parametrize(("key", "result"), [("cnpg.io/instanceRole", "fits"), ("tier", "stranded")])
def test_a_budget_for_the_primary_follows_a_failover(berth, key, result):
    def labels(n):
        return {key: "replica" if n else "primary"}

    pods = operated("Cluster", "postgresql.cnpg.io/v1", "n1", "n2", "n3", labels=labels)
    primary = budget("db", minAvailable=1, selector={"matchLabels": labels(0)})
    cluster = [*nodes("n1", "n2", "n3"), *pods, primary]
    assert berth.json("simulate", "--lose-each", "node", cluster=cluster)["result"] == result


def on_codes(action, *values, operator="In"):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def job_on_n1(spec, *rules, failed=0):
    spec = {
        "replicas": None,
        "backoffLimit": 6,
        "podFailurePolicy": {"rules": rules} if rules else None,
    } | spec
    job = stored(workload("Job", "batch", spec) | {"status": {"failed": failed}})
    return [*nodes("n1", "n2"), job, stored(pod("batch-x", node="n1", owner=job, status=READY))]


@pytest.mark.parametrize("flag", ["--drain", "--lose"])
@pytest.mark.parametrize(
    ("cluster", "result", "lost"),
    [
        (job_on_n1({}, failed=5), "fits", 0),
        (job_on_n1({}, failed=6), "fits", 1),
        (job_on_n1({"backoffLimit": 0}, on_codes("FailJob", 42), on_disruption("Ignore")), "fits", 0),
        (job_on_n1({}, on_codes("FailJob", 1, operator="NotIn"), on_disruption("Ignore")), "fits", 1),
        (job_on_n1({}, on_codes("Count", 137, 143), on_disruption("FailJob")), "fits", 1),
        (job_on_n1({"backoffLimitPerIndex": 0}), "fits", 1),
        (job_on_n1({"backoffLimitPerIndex": 1}), "fits", 0),
        (job_on_n1({"backoffLimitPerIndex": 1}, failed=1), "unchecked", 0),
    ],
)
def test_a_disruption_counts_against_a_job_as_its_policy_says(berth, flag, cluster, result, lost):
    answer = berth.json("simulate", flag, "n1", cluster=cluster)
    assert (answer["result"], len(answer["lost"])) == (result, lost)


def test_a_loss_that_fails_a_job_does_not_read_as_fitting(berth):
    code, out, _ = berth.run("simulate", "--lose-each", "node", cluster=job_on_n1({"backoffLimit": 0}))
    assert (code, out.splitlines()[0]) == (1, "Lost: 1 pod would be lost for good if n1 is lost.")
    assert re.search(r"n1 +lost", out) and "backoffLimit" in out and "no owner" not in out


def test_an_unknown_operators_pod_is_unchecked_only_if_it_has_to_move(berth):
    operator = owner("Cluster", "pg", "db.example.com/v1")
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
