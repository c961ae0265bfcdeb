"""How nodes are given to a command, and how they are shown."""

import pytest

from tests.analysis.simulate.clusters import moves, replicas
from tests.disruption.clusters import replica, waiting_on, with_owners, worker
from tests.harness.objects import node, pod

CLUSTER = [node(name, labels={"pool": "old", "rack": "3"}) for name in "ab"]
CLUSTER += [node("c", labels={"rack": "4"}), *replicas("web", "a", "b")]


@pytest.mark.parametrize(
    "given", ["a,b", "node/a, nodes/b", "pool=old", "pool in (old)", "rack=3", "rack!=4"]
)
def test_every_flag_takes_nodes_in_the_same_forms(berth, given):
    for flag in ("--drain", "--lose"):
        answer = berth.json("simulate", flag, given, cluster=CLUSTER)
        assert moves(answer) == {"web-0": ("a", "c"), "web-1": ("b", "c")}
    assert berth.json("simulate", "--add", given, cluster=CLUSTER)["added"] == {"a": 0, "b": 0}
    assert berth.json("simulate", "--add", f"{given}=2", cluster=CLUSTER)["added"] == {"a": 2, "b": 2}


def test_too_many_copies_are_refused_before_the_cluster_is_read(berth):
    for other in ("a", "b"):
        flags = "--add", "a=5000", "--add", f"{other}=1", "--snapshot", "missing.json"
        assert "5,001 copies in all is over the limit" in berth.error("simulate", *flags)
    assert "6,000 copies in all" in berth.error("simulate", "--add", "pool=old=3000", cluster=CLUSTER)


def test_pending_takes_all_namespaces_as_kubectl_does(berth):
    cluster = [pod("a", namespace="one"), pod("b", namespace="two")]
    assert len(berth.json("pending", "-n", "one", cluster=cluster)["items"]) == 1
    assert len(berth.json("pending", "-n", "one", "-A", cluster=cluster)["items"]) == 2


@pytest.mark.parametrize(
    "command", ["nodes", "explain web", "capacity web", "simulate --lose-each node", "make-room"]
)
def test_a_nodes_name_is_never_wrapped(berth, command):
    full, spare = (f"{each}-{'long-name-' * 7}{each}" for each in "ab")
    cluster = [worker(full), node(spare), *waiting_on(full), replica("web", full, "3500m")]
    cluster += [node("c"), replica("web-1", "c", "3500m")]
    assert spare in berth.run(*command.split(), cluster=with_owners(cluster)).out


def test_the_loss_of_the_only_gpu_node_is_blamed_on_the_gpu(berth):
    gpu = {"nvidia.com/gpu": "1"}
    large = node("gpu", cpu="16")
    for amounts in ("capacity", "allocatable"):
        large["status"][amounts] = large["status"][amounts] | gpu
    cluster = [large, node("small"), *replicas("train", "gpu", cpu="8", requests=gpu, limits=gpu)]
    (stranded,) = berth.json("simulate", "--lose", "gpu", cluster=cluster)["stranded"]
    assert stranded["reasons"] == ["1 node: insufficient nvidia.com/gpu"]
