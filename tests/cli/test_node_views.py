"""`berth nodes --group-by` and `--watch`."""

import os

import pytest
import yaml

from tests.cli.test_snapshot import config_map
from tests.harness import Process
from tests.harness.berth import BERTH
from tests.harness.objects import daemon_set, node, pod

ZONE = "topology.kubernetes.io/zone"
CLUSTER = [
    *(node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")),
    node("bare"),
    pod("one", cpu="1", node="a1"),
    pod("two", cpu="2", node="a2"),
    pod("three", cpu="3", node="b1"),
]


def test_nodes_add_up_by_a_label(berth):
    groups = berth.json("nodes", "--group-by", ZONE, "--sort-by", "cpu", cluster=CLUSTER)["groups"]
    assert [(each["value"], each["nodes"], each["available"]["cpu"]) for each in groups] == [
        ("b", ["b1"], 1000),
        ("a", ["a2", "a1"], 5000),
        (None, ["bare"], 4000),
    ]
    table = berth.run("nodes", "--group-by", ZONE, "-l", ZONE, cluster=CLUSTER).out.splitlines()
    assert [table[0].split()[0], *table[1].split()[:5:2]] == ["ZONE", "a", "nodes)", "37%"]
    assert "TOTAL OF 3 NODES" in table[4]


def test_flags_that_cannot_work_are_refused(berth):
    assert f"did you mean {ZONE}?" in berth.error("nodes", "--group-by", "zone", cluster=CLUSTER)
    assert "either a node's name or --group-by" in berth.error("nodes", "a1", "--group-by", ZONE, cluster=[])
    assert "needs a live cluster" in berth.error("nodes", "--watch", cluster=CLUSTER)


@pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])
def test_a_watch_follows_the_cluster_and_the_installed_policy(plane, api, unbuffered):
    api.create_all([node("n1"), daemon_set("logs", cpu="500m")])
    command = [BERTH, "nodes", "--watch", "-o", "yaml", "--kubeconfig", plane.kubeconfig]
    with Process("nodes", command, os.environ | {"PYTHONUNBUFFERED": unbuffered}) as watch:

        def shown():
            ended = watch.log().rpartition("\n...\n")[0].replace("Using the", "# Using the")
            items = [each["items"][0] for each in yaml.safe_load_all(ended)]
            return [(each["requested"]["cpu"], each["reserved"]["cpu"]) for each in items]

        watch.wait_for(lambda: shown() == [(0, 500)], "to show the node")
        api.create_all([pod("waiting"), pod("web", cpu="1", node="n1")])
        watch.wait_for(lambda: shown() == [(0, 500), (1000, 500)], "to show the pod")
        api.create(config_map("daemonSets: {reserve: false}"))
        watch.wait_for(lambda: shown()[2:] == [(1000, 0)], "to follow the policy")
        assert watch.terminate() == 0
