import json

import pytest

from extender.analysis.capacity import capacity
from extender.cli.inputs.source import cluster_from_snapshot
from extender.config.policy import Policy
from extender.model.pod import read_template
from tests.cli.commands import daemon_pod, pod_term, required, spread
from tests.harness.objects import daemon_set, deployment, node, pod, stored

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
ZONED = [
    node("a1", labels={ZONE: "a"}),
    node("a2", labels={ZONE: "a"}),
    node("b1", cpu="2", labels={ZONE: "b"}),
]


def limits(answer):
    return [(each["reason"], each["nodes"]) for each in answer["limitedBy"]]


def test_each_node_runs_out_of_something(berth):
    cluster = [node("n1"), node("n2"), node("n3", memory="2Gi"), node("n4", pods=1), node("n5", taints=["x"])]
    answer = berth.json("capacity", cluster=cluster, manifest=deployment(cpu="1", memory="1Gi"))
    assert (answer["replicas"], answer["nodes"]) == (11, {"n1": 4, "n2": 4, "n3": 2, "n4": 1})
    assert limits(answer) == [
        ("insufficient cpu", 2),
        ("insufficient memory", 1),
        ("too many pods", 1),
        ("untolerated taint x:NoSchedule", 1),
    ]


@pytest.mark.parametrize(
    ("wishes", "replicas", "exact"),
    [
        ({}, 10, True),
        ({"ports": [80]}, 3, True),
        ({"affinity": required("podAntiAffinity", pod_term(HOST, app="web"))}, 3, True),
        ({"affinity": required("podAntiAffinity", pod_term(ZONE, app="web"))}, 2, True),
        ({"affinity": required("podAntiAffinity", pod_term(ZONE, app="other"))}, 10, True),
        ({"affinity": required("podAffinity", pod_term(ZONE, app="web"))}, 8, False),
        ({"topologySpreadConstraints": [spread(ZONE, app="web")]}, 5, True),
        ({"topologySpreadConstraints": [spread(ZONE, 3, app="web")]}, 7, True),
        ({"topologySpreadConstraints": [spread(ZONE, 1, {"minDomains": 3}, app="web")]}, 2, True),
        ({"topologySpreadConstraints": [spread(HOST, app="web")]}, 8, True),
        ({"topologySpreadConstraints": [spread(HOST, app="web"), spread(ZONE, app="web")]}, 5, False),
    ],
)
def test_replicas_count_against_each_other(berth, wishes, replicas, exact):
    answer = berth.json("capacity", cluster=ZONED, manifest=deployment("web", cpu="1", **wishes))
    assert (answer["replicas"], sum(answer["nodes"].values()), answer["exact"]) == (replicas, replicas, exact)


def test_a_queue_bounds_the_sum_over_nodes(berth):
    cluster = [*ZONED, pod("old", cpu="1", node="b1")]
    policy = {"queues": {"root.default": {"max": {"cpu": 6}}}}
    answer = berth.json("capacity", cluster=cluster, manifest=deployment(cpu="1"), policy=policy)
    assert answer["nodes"] == {"a1": 2, "a2": 2, "b1": 1}
    assert limits(answer)[0][0] == "queue root.default would exceed its max for cpu"


def test_reserved_room_and_limit_ratios_bound_a_node(berth):
    cluster = [node("n1"), daemon_set("logs", cpu="1500m")]
    assert berth.json("capacity", cluster=cluster, manifest=pod(cpu="1"))["replicas"] == 2
    manifest, policy = pod(memory="1Gi", limits={"memory": "8Gi"}), {"limitRatios": {"memory": 1.5}}
    assert berth.json("capacity", cluster=cluster, manifest=manifest, policy=policy)["replicas"] == 3


def test_a_split_keeps_to_its_pools_and_their_maximums(berth):
    split = {"label": ZONE, "pools": {"a": {"weight": 1, "maxReplicas": 3}, "b": {"weight": 1}}}
    manifest = deployment(cpu="1", annotations={"berth.internal/split": json.dumps(split)})
    answer = berth.json("capacity", cluster=[*ZONED, node("outside")], manifest=manifest)
    assert answer["nodes"] == {"a1": 2, "a2": 1, "b1": 2}


def test_a_running_pod_counts_against_its_replicas(berth):
    cluster = [*ZONED, pod("web", cpu="1", ports=[80], node="a1")]
    assert berth.json("capacity", "web", cluster=cluster)["nodes"] == {"a2": 1, "b1": 1}


def test_a_daemon_set_gets_one_pod_on_each_node_that_lacks_it(berth):
    logs = stored(daemon_set("logs", cpu="100m"))
    cluster = [*ZONED, logs, daemon_pod(logs, "a1")]
    assert berth.json("capacity", cluster=cluster, manifest=logs)["nodes"] == {"a2": 1, "b1": 1}


def test_time_does_not_grow_with_the_count(berth):
    answer = berth.json("capacity", cluster=[node("n1", pods=10**15)], manifest=pod())
    assert (answer["replicas"], answer["exact"]) == (10**15, True)


def test_an_empty_cluster_takes_none(berth):
    assert berth.json("capacity", cluster=[], manifest=pod())["replicas"] == 0


@pytest.mark.parametrize(("limit", "replicas"), [(0, 0), (3, 3), (50, 5)])
def test_counting_stops_at_the_limit(berth, limit, replicas):
    cluster = cluster_from_snapshot(berth.write("cluster.json", ZONED), Policy())
    web = deployment("web", cpu="1", topologySpreadConstraints=[spread(ZONE, app="web")])
    assert (
        capacity(cluster, read_template(web["spec"]["template"], "default", "web"), limit=limit).replicas
        == replicas
    )
