"""The policy's rules hold against bursts, under a real kube-scheduler and a late watch."""

import json
from collections import Counter

import pytest

from tests.e2e.observing import node_of, placed, wait_for_decisions, wait_until_seen, why_pending
from tests.harness import wait_until
from tests.harness.objects import deployment, namespace, node, pod

CAPACITY_TYPE = "karpenter.sh/capacity-type"
ZONE = "topology.kubernetes.io/zone"


def burst(api, count, prefix="p", **options):
    api.create_all([pod(f"{prefix}{number}", **options) for number in range(count)])


def split(**pools):
    return {"berth.internal/split": json.dumps({"label": CAPACITY_TYPE, "pools": pools})}


def pools_of(counts):
    return Counter(name.partition("-")[0] for name in counts.elements())


def spot_and_reserved(cpu="16"):
    return [
        node(f"{pool}-{i}", cpu=cpu, labels={CAPACITY_TYPE: pool})
        for pool in ("spot", "reserved")
        for i in "abc"
    ]


def batch(most):
    return {"queues": {"root.batch": {"max": {"cpu": most}}}}


def test_a_queue_admits_exactly_its_max_and_more_as_room_returns(api, guard):
    api.create_all([node(f"n{number}", cpu="32") for number in range(10)])
    berth = guard(batch(20))

    burst(api, 200, cpu="1", labels={"queue": "root.batch"})
    assert wait_for_decisions(api, bound=20).total() == 20
    assert berth.metric("berth_holds_total", rule="queue") >= 180

    for each in api.list("pods", fields="spec.nodeName!=")[:5]:
        api.delete("pods", each["metadata"]["name"])
    assert wait_for_decisions(api, bound=20, timeout=15).total() == 20

    wait_until_seen(berth, api)
    woken = berth.metric("berth_wakeups_total")
    berth.write_policy(batch(25))
    assert wait_for_decisions(api, bound=25, timeout=15).total() == 25
    wait_until_seen(berth, api)
    assert berth.metric("berth_queue_usage", queue="root.batch", resource="cpu") == 25
    assert berth.metric("berth_wakeups_total") - woken <= 5


def test_a_parents_max_holds_over_its_children(api, guard):
    api.create_all([namespace("data"), *(node(f"n{number}", cpu="32") for number in range(4))])
    children = {
        "root.batch.etl": {"max": {"cpu": 8}},
        "root.batch.spark": {"max": {"cpu": 8}, "namespaces": ["data"]},
    }
    guard({"queues": batch(12)["queues"] | children})

    burst(api, 20, "etl", cpu="1", labels={"queue": "root.batch.etl", "app": "etl"})
    assert wait_for_decisions(api, "app=etl", bound=8).total() == 8
    burst(api, 20, "spark", namespace="data", cpu="1", labels={"queue": "root.elsewhere", "app": "spark"})
    assert wait_for_decisions(api, "app=spark", bound=4).total() == 4


def test_in_the_strict_set_up_a_queue_holds_while_berth_restarts(api, guard):
    api.create_all([node(f"n{number}", cpu="32") for number in range(4)])
    berth = guard(batch(10) | {"whenStale": "refuse"}, extender={"ignorable": False})
    burst(api, 20, "early", cpu="1", labels={"queue": "batch"})
    wait_for_decisions(api, bound=10)

    berth.kill()
    burst(api, 10, "late", cpu="1", labels={"queue": "batch"})
    wait_until(lambda: api.get("pods", "late9")["status"].get("conditions"), what="a failed attempt")
    berth.restart()
    assert wait_for_decisions(api, bound=10).total() == 10

    berth.write_policy(batch(30) | {"whenStale": "refuse"})
    assert wait_for_decisions(api, bound=30).total() == 30


def test_a_burst_fills_each_node_to_its_limit_ratio_and_no_further(api, guard):
    api.create_all([node(f"n{number}", memory="8Gi") for number in range(5)])
    guard({"limitRatios": {"memory": 1.5}})

    burst(api, 100, memory="128Mi", limits={"memory": "1Gi"})

    assert wait_for_decisions(api, bound=60) == {f"n{number}": 12 for number in range(5)}


def test_a_burst_takes_no_more_than_a_node_reports(api, guard):
    api.create(node("n1", cpu="16", annotations={"berth.internal/available": '{"cpu": "3"}'}))
    guard()

    burst(api, 10, cpu="1")
    assert wait_for_decisions(api, bound=3) == {"n1": 3}

    api.patch("nodes", "n1", {"metadata": {"annotations": {"berth.internal/available": '{"cpu": "2"}'}}})
    assert wait_for_decisions(api, bound=5) == {"n1": 5}


@pytest.mark.parametrize(
    ("cpu", "expected"), [("16", {"spot": 30, "reserved": 10}), ("8", {"spot": 24, "reserved": 16})]
)
def test_forty_replicas_split_three_to_one_as_far_as_there_is_room(plane, api, guard, cpu, expected):
    api.create_all(spot_and_reserved(cpu))
    guard()
    plane.start_controllers("deployment", "replicaset")

    api.create(
        deployment(replicas=40, cpu="1", annotations=split(spot={"weight": 3}, reserved={"weight": 1}))
    )

    assert pools_of(wait_for_decisions(api, bound=40)) == expected


def test_an_unreadable_split_gets_a_warning_and_the_pod_is_placed(api, guard):
    api.create(node("n1"))
    guard()

    api.create(pod("web", annotations=split(spot={"wieght": 3})))

    assert node_of(api, "web") == "n1"
    (event,) = wait_until(lambda: api.list("events", fields="reason=UnreadableSplit"))
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "web")
    assert "did you mean weight?" in event["message"]


@pytest.mark.parametrize(
    "candidates", [None, 0, 1, 3], ids=lambda count: "no extender" if count is None else f"candidates={count}"
)
def test_a_burst_spreads_within_one_pod_a_node(plane, api, guard, candidates):
    api.create_all([node(f"n{number}", cpu="8", labels={ZONE: f"zone-{number % 2}"}) for number in range(10)])
    plane.start_scheduler(qps=500) if candidates is None else guard({"candidates": candidates})
    plane.start_controllers("deployment", "replicaset")

    burst(api, 100, cpu="250m", memory="512Mi", labels={"app": "bare"})
    bare = wait_for_decisions(api, "app=bare", bound=100)
    api.create(deployment("web", replicas=50, cpu="250m", memory="512Mi"))
    replicas = wait_for_decisions(api, "app=web", bound=50)

    print(sorted(bare.values()), sorted(replicas.values()))
    assert len(bare) == 10 and all(abs(count - 10) <= 1 for count in bare.values()), bare
    assert len(replicas) == 10 and all(abs(count - 5) <= 1 for count in replicas.values()), replicas


def test_pack_with_one_candidate_fills_nodes_one_by_one(api, guard):
    api.create_all([node(f"n{number}") for number in range(6)])
    guard({"candidates": 1, "score": {"strategy": "pack"}})

    burst(api, 10, cpu="1")

    assert sorted(wait_for_decisions(api, bound=10).values()) == [2, 4, 4]


def test_shadow_mode_lets_every_pod_through_counts_it_and_writes_nothing(api, proxy, guard):
    api.create_all(spot_and_reserved())
    berth = guard(
        batch(20) | {"mode": "shadow", "limitRatios": {"memory": 1.5}, "reservedPorts": [80], "candidates": 1}
    )

    burst(api, 40, "queued", cpu="1", labels={"queue": "batch"})
    burst(api, 40, "split", annotations=split(spot={"weight": 3}, reserved={"weight": 1}))
    burst(api, 30, "limited", memory="128Mi", limits={"memory": "8Gi"})
    api.create_all([pod("port", ports=[80]), pod("typo", annotations=split(spot=3))])

    wait_until(lambda: placed(api).total() == 112)
    assert berth.metric("berth_holds_total", rule="queue", mode="shadow") == 20
    for rule in ("split", "limit_ratio", "reserved_ports"):
        assert berth.metric("berth_refusals_total", rule=rule, mode="shadow") > 0
    assert berth.metric("berth_refusals_total", mode="enforce") == 0
    assert berth.metric("berth_wait_duration_seconds_count") == 0
    assert {seen.method for seen in proxy.requests} == {"GET"}
    assert "shadow: would refuse pod default/" in berth.tail()


def test_a_reserved_port_is_refused_until_the_policy_frees_it(api, guard):
    api.create(node("n1"))
    berth = guard({"reservedPorts": ["30000-32767/TCP"]})
    api.create(pod("web", ports=[30080]))
    assert "host port 30080/TCP is reserved by policy" in why_pending(api, "web")

    berth.write_policy({})

    assert node_of(api, "web", timeout=30) == "n1"
