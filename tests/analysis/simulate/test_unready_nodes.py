"""Nodes that are not ready, or are unreachable, before the change."""

import pytest

from tests.analysis.simulate.clusters import READY, UNREADY, nodes, replicas
from tests.analysis.simulate.test_combined_flags import PARALLEL, RECREATE, stranded
from tests.analysis.simulate.test_release import rolling, workload
from tests.cli.commands import daemon_pod
from tests.harness.objects import daemon_set, deployment, node, stored, taint
from tests.harness.storage import attachment, bound_pair, mounts
from tests.workloads.test_api_admission import quota

ANSWERS, DARK = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


def unready(key, **options):
    return node("n1", ready=False, taints=[taint(key)], **options)


def terminating(pod):
    return pod | {"metadata": pod["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}


def test_a_kubelet_that_answers_stops_an_old_pod_unless_that_is_stuck_already(berth):
    (old,) = replicas("web", "n1")
    cluster, web = [unready(ANSWERS), node("n2")], workload("Deployment", "web", RECREATE)
    answer = berth.json("simulate", cluster=[*cluster, old], manifest=web)
    assert answer["succeeds"]
    assert "on a node that is not ready" in answer["notes"][0]
    assert stranded(berth, cluster=[*cluster, terminating(old)], manifest=web) == ["web-new-1"]


@pytest.mark.parametrize(("key", "left"), [(ANSWERS, 0), (DARK, 2)])
def test_a_daemon_sets_rollout_stalls_only_on_a_kubelet_that_does_not_answer(berth, key, left):
    old = stored(daemon_set(cpu="100m"))
    pods = [daemon_pod(old, at, status=READY) for at in ("n1", "n2", "n3")]
    cluster = [unready(key), *nodes("n2", "n3"), old, *pods]
    assert len(stranded(berth, cluster=cluster, manifest=daemon_set(cpu="200m"))) == left


@pytest.mark.parametrize("is_terminating", [False, True])
def test_a_stateful_set_does_not_update_a_pod_on_a_dark_node(berth, is_terminating):
    (old,) = replicas("db", "n1", kind="StatefulSet", status=UNREADY)
    cluster = [unready(DARK), node("n2"), terminating(old) if is_terminating else old]
    assert stranded(berth, cluster=cluster, manifest=workload("StatefulSet", "db", PARALLEL)) == ["db-0"]


def test_a_pod_that_tolerates_a_dark_node_does_not_start_there(berth):
    anywhere = {"cpu": "2", "tolerations": [{"operator": "Exists"}]}
    cluster = [unready(DARK), node("n2", cpu="1")]
    assert stranded(berth, cluster=cluster, manifest=deployment(**anywhere)) == ["web-new-1"]
    cluster += [node("n3"), *replicas("web", "n3", **anywhere)]
    assert stranded(berth, "--lose", "n3", cluster=cluster) == ["web-0"]


def test_a_daemon_sets_pod_on_a_dark_node_stays_pending_and_fails_nothing(berth):
    agent = daemon_set(cpu="100m", tolerations=[{"operator": "Exists"}])
    answer = berth.json("simulate", cluster=[unready(DARK), node("n2")], manifest=agent)
    assert [each["to"] for each in answer["placements"]] == ["n2"]
    ((at, reasons),) = [(each["node"], each["reasons"]) for each in answer["stillPending"]]
    assert (at, answer["succeeds"]) == ("n1", True)
    assert "unreachable" in reasons[0]


@pytest.mark.parametrize(("key", "left"), [(ANSWERS, []), (DARK, ["web-new-1"])])
def test_an_old_pod_that_a_rollout_deletes_keeps_its_volume_and_quota_on_a_dark_node(berth, key, left):
    cluster, data = [unready(key), node("n2")], mounts("data")
    attached = [*bound_pair("data"), attachment("pv-data", "n1"), *replicas("web", "n1", volumes=data)]
    web = workload("Deployment", "web", rolling(0, 1), volumes=data)
    assert stranded(berth, cluster=cluster + attached, manifest=web) == left
    full = [quota({"count/pods": "1"}) | {"status": {"used": {"count/pods": "1"}}}, *replicas("web", "n1")]
    web = workload("Deployment", "web", rolling(0, 1))
    assert stranded(berth, cluster=cluster + full, manifest=web) == left
