"""Pods that wait behind Berth's gate, and gangs that lose a member."""

import pytest

from tests.analysis.simulate.clusters import HOST, names, nodes, replicas
from tests.analysis.simulate.test_combined_flags import EACH_NODE, job, stranded
from tests.analysis.simulate.test_release import rolling, workload
from tests.cli.commands import complete
from tests.harness.objects import node, pod, priority_class, stored

GATED = {"schedulingGates": [{"name": "berth.internal/queue"}]}


@pytest.mark.parametrize(
    ("gate", "policy", "preempted"),
    [
        ({}, {}, ["low-0"]),
        (GATED, {}, []),
        (GATED, {"mode": "shadow"}, ["low-0"]),
        (GATED, {"queues": {"root.default": {"scaleUp": True}}}, ["low-0"]),
    ],
)
def test_a_gated_pod_preempts_only_if_it_is_let_through_without_room(berth, gate, policy, preempted):
    cluster = [*nodes("n1", "n2"), priority_class("high", 1000), *replicas("low", "n1", cpu="3")]
    urgent = job(cpu="3", priorityClassName="high", nodeSelector={HOST: "n1"}, **gate)
    answer = berth.json("simulate", cluster=cluster, manifest=urgent, policy=policy)
    assert (names(answer["preempted"]), answer["succeeds"]) == (preempted, bool(preempted))


def test_the_replacement_of_a_pod_that_was_gated_does_not_preempt(berth):
    admitted = {"berth.internal/admitted": "2026-01-01T00:00:00Z"}
    cluster = [*nodes("n1", "n2"), *replicas("low", "n2", cpu="3")]
    cluster += replicas("train", "n1", cpu="3", priority=1000, annotations=admitted)
    assert stranded(berth, "--drain", "n1", cluster=cluster) == ["train-0"]


def test_a_gate_is_unchecked_where_there_is_no_policy(berth):
    answer = berth.json("simulate", cluster=complete([node()]), manifest=job(**GATED), as_given=True)
    assert [each["what"] for each in answer["unchecked"]] == ["The gate berth.internal/queue"]


@pytest.mark.parametrize(("most", "left"), [("2", ["batch-x"]), ("3", [])])
def test_a_release_fits_only_if_its_gated_pods_do(berth, most, left):
    batch, policy = job(cpu="3", **GATED), {"queues": {"root.default": {"max": {"cpu": most}}}}
    cluster = [node(), stored(batch), stored(pod("batch-x", owner=stored(batch), cpu="3", **GATED))]
    assert stranded(berth, cluster=cluster, manifest=batch, policy=policy) == left


def test_a_gated_pod_takes_the_room_that_a_rollout_frees(berth):
    cluster = [node("n1"), *replicas("web", "n1", cpu="3"), *replicas("next", None, cpu="3", **GATED)]
    web = workload("Deployment", "web", rolling(0, 1), cpu="3", **GATED)
    assert stranded(berth, cluster=cluster, manifest=web) == ["web-new-1"]


def test_a_gated_pod_that_goes_on_waiting_fails_nothing(berth):
    cluster = [node("n1"), *replicas("next", None, cpu="5", **GATED)]
    answer = berth.json("simulate", "--add", "n1=1", cluster=cluster)
    assert (answer["succeeds"], names(answer["stillPending"])) == (True, ["next-0"])


@pytest.mark.parametrize(("most", "added", "waiting"), [("100", 3, 0), ("6", 1, 2), ("3", 0, 3)])
def test_gated_pods_get_the_nodes_that_their_queue_lets_them_use(berth, most, added, waiting):
    cluster = [
        node("n1"),
        *replicas("next", "n1", cpu="3"),
        *replicas("later", None, None, None, cpu="3", **GATED),
    ]
    policy = {"queues": {"root.default": {"max": {"cpu": most}}}}
    answer = berth.json("simulate", "--add", "n1", cluster=cluster, policy=policy)
    assert (answer["addedNodes"], len(answer["stillPending"]), answer["succeeds"]) == (added, waiting, True)


def test_a_gated_gang_gets_nodes_for_all_of_its_members(berth):
    gang = replicas("train", *[None] * 5, cpu="3", annotations={"berth.internal/gang-size": "5"}, **GATED)
    answer = berth.json("simulate", "--add", "n1", cluster=[node("n1"), *gang])
    assert (answer["addedNodes"], len(answer["placements"])) == (4, 5)


@pytest.mark.parametrize(("size", "left"), [("2", 0), ("3", 1)])
def test_a_member_that_its_gang_needs_is_no_expected_casualty(berth, size, left):
    gang = {"berth.internal/gang-size": size}
    members = replicas("train", "n1", "n2", "n3", kind="StatefulSet", annotations=gang)
    assert len(stranded(berth, *EACH_NODE, cluster=[*nodes("n1", "n2", "n3"), *members])) == left


def test_the_table_says_when_no_copy_would_help_a_gated_pod(berth):
    cluster = [node("n1"), *replicas("next", None, cpu="30", **GATED)]
    assert "Adding nodes like n1 would not help." in berth.run("simulate", "--add", "n1", cluster=cluster).out
