"""What a change does to workloads that it does not name, through a quota or a DaemonSet's room."""

import pytest

from tests.analysis.simulate.clusters import ZONE, names, nodes, replicas, zoned
from tests.analysis.simulate.test_volumes_and_quota import quota
from tests.cli.commands import daemon_pod, pod_term, required
from tests.harness.objects import daemon_set, deployment, node, priority_class, stored

STOCK = {"daemonSets": {"reserve": False}}


def agent(*places, **spec):
    logs = stored(daemon_set("logs", **spec))
    return [logs, *(daemon_pod(logs, each) for each in places)]


def stranded_workloads(answer):
    return [(each["workload"], each["rules"]) for each in answer["stranded"]]


def test_a_deleted_nodes_daemon_gives_its_quota_back(berth):
    cluster = [
        *nodes("n1", "n2"),
        quota("2", "3"),
        *agent("n1", "n2", cpu="1"),
        *replicas("web", "n1", cpu="1"),
    ]
    assert berth.json("simulate", "--lose", "n1", cluster=cluster)["result"] == "fits"
    assert names(berth.json("simulate", "--drain", "n1", cluster=cluster)["stranded"]) == ["web-0"]


@pytest.mark.parametrize(("left", "result"), [(1, "fits"), (2, "stranded")])
def test_a_workload_that_shrinks_leaves_its_quota_to_another(berth, left, result):
    cluster = [node("n1"), quota("2", "2"), *replicas("web", "n1", "n1", cpu="1")]
    web = deployment(replicas=left, cpu="1")
    web["spec"]["strategy"] = {"type": "Recreate"}
    release = {"apiVersion": "v1", "kind": "List", "items": [web, deployment("api", cpu="1")]}
    assert berth.json("simulate", cluster=cluster, manifest=release)["result"] == result


def test_a_pending_pod_takes_quota(berth):
    release = [deployment("big", cpu="5", priorityClassName="high"), deployment("small", cpu="1")]
    cluster = [node("n1"), quota("5", "0"), priority_class("high", 100)]
    answer = berth.json(
        "simulate", cluster=cluster, manifest={"apiVersion": "v1", "kind": "List", "items": release}
    )
    assert stranded_workloads(answer) == [
        ("Deployment default/big", ["resources"]),
        ("Deployment default/small", ["quota"]),
    ]


def test_pending_replicas_take_no_more_than_the_quota(berth):
    answer = berth.json(
        "simulate", cluster=[node("n1"), quota("10", "0")], manifest=deployment(replicas=3, cpu="5")
    )
    assert sorted(each["rules"] for each in answer["stranded"]) == [["quota"], ["resources"], ["resources"]]


@pytest.mark.parametrize(("hard", "stranded"), [("2", []), ("1", [("DaemonSet default/logs", ["quota"])])])
def test_an_added_nodes_daemon_needs_quota(berth, hard, stranded):
    cluster = [node("n1"), quota(hard, "1"), *agent("n1", cpu="1")]
    assert stranded_workloads(berth.json("simulate", "--add", "n1=1", cluster=cluster)) == stranded


def test_a_preempted_daemon_that_stays_pending_is_stranded(berth):
    cluster = [node("n1"), priority_class("high", 100), *agent("n1", cpu="1")]
    answer = berth.json(
        "simulate", cluster=cluster, manifest=deployment(cpu="4", priorityClassName="high"), policy=STOCK
    )
    assert stranded_workloads(answer) == [("DaemonSet default/logs", ["resources"])]


@pytest.mark.parametrize(
    ("policy", "starved"), [(STOCK, "DaemonSet default/logs"), ({}, "Deployment default/web")]
)
def test_pending_pods_reach_an_added_node_before_its_daemon(berth, policy, starved):
    cluster = [node("n1"), *agent("n1", cpu="1"), *replicas("web", "n1", None, None, cpu="2")]
    answer = berth.json("simulate", "--add", "n1=1", cluster=cluster, policy=policy)
    assert [each["workload"] for each in answer["stranded"]] == [starved]


def test_a_rollout_stalls_if_a_faster_one_takes_its_surge_room(berth):
    cluster = [
        node("n1", cpu="7"),
        *replicas("web", "n1", cpu="1500m"),
        *replicas("api", "n1", "n1", cpu="1"),
    ]
    release = [deployment("web", cpu="1500m"), deployment("api", replicas=2, cpu="2100m")]
    release[1]["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    answer = berth.json(
        "simulate", cluster=cluster, manifest={"apiVersion": "v1", "kind": "List", "items": release}
    )
    assert (answer["result"], stranded_workloads(answer)) == (
        "tight",
        [("Deployment default/web", ["resources"])],
    )


def test_a_daemon_on_an_added_node_has_the_priority_of_its_class(berth):
    cluster = [node("n1"), priority_class("agents", 1000), *agent("n1", cpu="1", priorityClassName="agents")]
    cluster += replicas("web", "n1", None, None, cpu="2")
    answer = berth.json("simulate", "--add", "n1=1", cluster=cluster, policy=STOCK)
    assert stranded_workloads(answer) == [("Deployment default/web", ["resources"])]


@pytest.mark.parametrize("cpu", ["2", "8"])
def test_nothing_is_preempted_for_a_pod_that_its_quota_refuses(berth, cpu):
    cluster = [node("n1", cpu=cpu), priority_class("high", 100), quota("2", "2")]
    cluster += replicas("low", "n1", "n1", cpu="1")
    answer = berth.json("simulate", cluster=cluster, manifest=deployment(cpu="1", priorityClassName="high"))
    assert (answer["preempted"], [each["workload"] for each in answer["stranded"]]) == (
        [],
        ["Deployment default/web"],
    )


def test_a_pod_that_never_preempts_may_come_second(berth):
    cluster = [node("n1"), node("n2", cpu="3", labels={"disk": "ssd"}), node("n3", cpu="2")]
    cluster += replicas("web", "n1", cpu="2")
    cluster += replicas(
        "db", "n1", cpu="2", nodeSelector={"disk": "ssd"}, priority=9, preemptionPolicy="Never"
    )
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster)
    assert (answer["result"], names(answer["stranded"])) == ("tight", ["db-0"])


@pytest.mark.parametrize(("kind", "result"), [("ReplicaSet", "fits"), ("StatefulSet", "stranded")])
def test_a_pending_replica_may_take_the_place_of_an_evicted_sibling(berth, kind, result):
    apart = required("podAntiAffinity", pod_term(ZONE, app="web"))
    cluster = [*zoned(n1="a", n2="a"), *replicas("web", "n1", None, kind=kind, affinity=apart)]
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster)
    assert (answer["result"], names(answer["placements"])) == (result, ["web-1"])
