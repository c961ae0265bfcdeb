"""A pod that a change makes may be preempted or lost in its turn. Its owner then decides, as for any pod."""

import pytest

from tests.analysis.simulate.clusters import READY, names, nodes, replicas
from tests.analysis.simulate.test_autoscalers import cron_job
from tests.analysis.simulate.test_owners import on_disruption, unchecked
from tests.analysis.simulate.test_release import workload
from tests.harness.objects import deployment, node, pod, pod_spec, priority_class, stored

TEMPLATE = {"spec": pod_spec(cpu="1", restartPolicy="Never")}
HIGH = stored(priority_class("high", 100))


def resource(api_version, kind, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "batch"}, "spec": spec}


def policy(action):
    return {"podFailurePolicy": {"rules": [on_disruption(action)]}}


MAKERS_OF_JOBS = {
    "Job": lambda spec: resource("batch/v1", "Job", spec),
    "CronJob": lambda spec: resource(
        "batch/v1", "CronJob", {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    ),
    "JobSet": lambda spec: resource(
        "jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": [{"name": "a", "template": {"spec": spec}}]}
    ),
    "ScaledJob": lambda spec: resource("keda.sh/v1alpha1", "ScaledJob", {"jobTargetRef": spec}),
}


def after_any_loss(berth, manifest, *flags, cluster=()):
    cluster = [*nodes("n1", "n2"), *cluster]
    return berth.json("simulate", "--lose-each", "node", *flags, cluster=cluster, manifest=[manifest])


@pytest.mark.parametrize("kind", MAKERS_OF_JOBS)
@pytest.mark.parametrize(
    ("spec", "lost"),
    [
        ({}, 0),
        ({"backoffLimit": 0}, 1),
        ({"backoffLimit": 1}, 0),
        ({"backoffLimit": 0} | policy("Ignore"), 0),
        (policy("FailJob"), 1),
        ({"backoffLimitPerIndex": 0}, 1),
        ({"backoffLimitPerIndex": 1}, 0),
    ],
)
def test_a_loss_counts_against_a_job_of_the_release(berth, kind, spec, lost):
    answer = after_any_loss(berth, MAKERS_OF_JOBS[kind](spec | {"template": TEMPLATE}))
    # With a podFailurePolicy a Job waits for the old pod to stop, which in an outage it never does.
    waits = "podFailurePolicy" in spec and not lost
    assert (len(answer["lost"]), len(answer["stranded"])) == (lost, waits)
    assert answer["succeeds"] == (not lost and not waits)


@pytest.mark.parametrize(
    ("pods", "limits", "lost"), [(6, {}, 0), (7, {}, 7), (7, {"backoffLimitPerIndex": 1}, 0)]
)
def test_the_default_backoff_limit_is_six_unless_each_index_has_its_own(berth, pods, limits, lost):
    job = MAKERS_OF_JOBS["Job"]({"parallelism": pods, "template": TEMPLATE} | limits)
    cluster = [node("n1", cpu="8", labels={"rack": "a"}), node("n2", cpu="8", labels={"rack": "b"})]
    prefers = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers]}}
    job["spec"]["template"] = {"spec": pod_spec(cpu="100m", restartPolicy="Never", affinity=affinity)}
    answer = berth.json("simulate", "--lose-each", "node", cluster=cluster, manifest=[job])
    assert len(answer["lost"]) == lost


def on_the_only_node_of_an_urgent_pod():
    """A Job's pod prefers n1. If it comes first, the urgent pod preempts it there."""
    cluster = [node("n1", cpu="1", labels={"disk": "ssd"}), node("n2", cpu="1"), HIGH]
    return cluster, deployment("urgent", cpu="1", priorityClassName="high", nodeSelector={"disk": "ssd"})


@pytest.mark.parametrize(("limit", "lost"), [(0, ["batch-new-1"]), (1, [])])
def test_a_release_may_preempt_its_own_job(berth, limit, lost):
    cluster, urgent = on_the_only_node_of_an_urgent_pod()
    job = MAKERS_OF_JOBS["Job"]({"backoffLimit": limit, "template": TEMPLATE})
    answer = berth.json("simulate", cluster=cluster, manifest=[urgent, job])
    assert (names(answer["preempted"]), names(answer["lost"])) == (["batch-new-1"], lost)
    assert any("of the 32 orders" in note for note in answer["notes"]) == bool(lost)


@pytest.mark.parametrize(("limit", "lost"), [(0, ["backup-run-1"]), (1, [])])
def test_a_release_may_preempt_the_run_of_a_cron_job(berth, limit, lost):
    cluster, urgent = on_the_only_node_of_an_urgent_pod()
    backup = cron_job("backup", "1")
    backup["spec"]["jobTemplate"]["spec"]["backoffLimit"] = limit
    answer = berth.json("simulate", "--at-max", cluster=[*cluster, stored(backup)], manifest=[urgent])
    assert (names(answer["preempted"]), names(answer["lost"])) == (["backup-run-1"], lost)


@pytest.mark.parametrize(
    ("limits", "lost"),
    [
        ({"backoffLimit": 1}, 1),
        ({"backoffLimit": 2}, 0),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 1}, 1),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 2}, 0),
    ],
)
def test_a_job_counts_the_failures_of_a_drain_and_of_a_loss_after_it(berth, limits, lost):
    job = stored(workload("Job", "batch", {"replicas": None} | limits))
    cluster = [*nodes("n1", "n2", "n3"), job, stored(pod("batch-x", node="n1", owner=job, status=READY))]
    answer = berth.json("simulate", "--drain", "n1", "--lose-each", "node", cluster=cluster)
    assert len(answer["lost"]) == lost


def test_a_new_pod_whose_template_names_the_lost_node_is_stranded(berth):
    assert names(after_any_loss(berth, deployment("web", nodeName="n1"))["stranded"]) == ["web-new-1"]


def test_a_pod_that_a_release_leaves_running_comes_back_from_the_new_template(berth):
    old = replicas("db", "n1", "n2", "n3", kind="StatefulSet", cpu="1")
    strategy = {"updateStrategy": {"type": "OnDelete"}, "podManagementPolicy": "Parallel"}
    cluster = [
        node("n3"),
        *old,
        stored(workload("StatefulSet", "db", strategy, replicas=3, cpu="1"), uid="uid-db"),
    ]

    def result(cpu):
        db = workload("StatefulSet", "db", strategy, replicas=3, cpu=cpu)
        return after_any_loss(berth, db, cluster=cluster)["result"]

    assert (result("2"), result("4")) == ("fits", "stranded")


@pytest.mark.parametrize(
    ("api_version", "kind", "known"),
    [
        ("kubeflow.org/v1", "PyTorchJob", False),
        ("apps.kruise.io/v1alpha1", "CloneSet", True),
        ("argoproj.io/v1alpha1", "Rollout", True),
    ],
)
def test_a_new_pod_of_an_unknown_operator_is_unchecked_only_if_it_has_to_move(
    berth, api_version, kind, known
):
    manifest = resource(api_version, kind, {"replicas": 1, "template": TEMPLATE})
    assert berth.json("simulate", cluster=nodes("n1"), manifest=[manifest])["result"] == "fits"
    assert unchecked(after_any_loss(berth, manifest)) == [f"{kind} default/batch"] * (not known)


def test_a_condition_with_an_empty_status_is_true_as_the_api_server_defaults_it(berth):
    rule = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": ""}]}
    job = MAKERS_OF_JOBS["Job"]({"podFailurePolicy": {"rules": [rule]}, "template": TEMPLATE})
    assert names(after_any_loss(berth, job)["lost"]) == ["batch-new-1"]


def test_a_misspelt_backoff_limit_is_an_error(berth):
    job = MAKERS_OF_JOBS["Job"]({"backOffLimit": 0, "template": TEMPLATE})
    assert "did you mean backoffLimit?" in berth.error("simulate", cluster=nodes("n1"), manifest=[job])


def test_a_backoff_limit_that_is_no_number_is_an_error(berth):
    job = MAKERS_OF_JOBS["Job"]({"backoffLimit": "none", "template": TEMPLATE})
    code, _, error = berth.run("simulate", cluster=nodes("n1"), manifest=[job])
    assert code == 2 and "Job batch" in error and "spec.backoffLimit" in error
