"""`berth simulate --add` and `--spare`"""

import pytest

from tests.analysis.simulate.clusters import HOST, ZONE, budget, moves, names, nodes, replicas, zoned
from tests.analysis.simulate.test_release import workload
from tests.cli.commands import daemon_pod, pod_term, required
from tests.harness.objects import daemon_set, deployment, node, pod, stored, taint

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def charged(berth, *objects):
    """The cpu that one copy of n1 comes with."""
    answer = berth.json("simulate", "--add", "n1=1", cluster=[node("n1", labels={"pool": "a"}), *objects])
    assert (answer["addedNodes"], answer["placements"]) == (1, [])
    return answer["after"]["requested"]["cpu"] - answer["before"]["requested"]["cpu"]


def test_a_copy_is_charged_only_for_the_daemon_sets_that_match_it(berth):
    """kubernetes-sigs/karpenter#715"""
    elsewhere = daemon_set("gpu", cpu="2", nodeSelector={"pool": "b"})
    assert charged(berth, daemon_set("logs", cpu="300m"), elsewhere, *replicas("web", "n1", cpu="1")) == 300


def test_a_daemon_set_that_matches_by_its_second_term_counts(berth):
    """kubernetes-sigs/karpenter#1337"""
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [each]}]} for each in "ba"]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    assert charged(berth, daemon_set("logs", cpu="300m", affinity=affinity)) == 300


def test_a_copy_has_the_static_pods_of_its_original_and_each_daemon_once(berth):
    logs = stored(daemon_set("logs", cpu="300m"))
    proxy = pod("proxy-n1", node="n1", cpu="100m", annotations={"kubernetes.io/config.mirror": "hash"})
    assert charged(berth, logs, daemon_pod(logs, "n1"), proxy) == 400


@pytest.mark.parametrize("pods", [1, 2, 3, 4, 7, 10, 16])
def test_the_fewest_copies_are_found(berth, pods):
    logs = stored(daemon_set("logs", cpu="1"))
    files = {
        "cluster": [node("n1"), logs, daemon_pod(logs, "n1")],
        "manifest": deployment(replicas=pods, cpu="1"),
    }
    answer = berth.json("simulate", "--add", "n1", **files)
    assert (answer["result"], answer["addedNodes"], len(answer["placements"])) == (
        "fits",
        (pods - 1) // 3,
        pods,
    )


def test_each_copy_is_a_host_of_its_own(berth):
    apart = deployment(replicas=4, affinity=required("podAntiAffinity", pod_term(HOST, app="web")))
    assert berth.json("simulate", "--add", "n1", cluster=[node("n1")], manifest=apart)["addedNodes"] == 3


def test_copies_of_a_drained_node_are_neither_drained_nor_cordoned(berth):
    cordoned = node(
        "n1", labels={"pool": "old"}, unschedulable=True, taints=["node.kubernetes.io/unschedulable"]
    )
    answer = berth.json(
        "simulate", "--drain", "pool=old", "--add", "n1", cluster=[cordoned, *replicas("web", "n1")]
    )
    assert moves(answer) == {"web-0": ("n1", "n1-copy-1")}


def test_a_count_is_used_as_given(berth):
    cluster = [node("n1", cpu="8"), node("n2", cpu="1"), *replicas("web", *["n1"] * 4, cpu="1")]
    results = [
        berth.json("simulate", "--drain", "n1", "--add", f"n2={n}", cluster=cluster) for n in (2, 3, 5)
    ]
    assert [(each["addedNodes"], len(each["stranded"])) for each in results] == [(2, 1), (3, 0), (5, 0)]


def test_no_copies_are_added_for_pods_that_they_would_not_help(berth):
    manifest = [deployment("huge", cpu="9"), deployment("web", replicas=2, cpu="3")]
    answer = berth.json("simulate", "--add", "n1", cluster=[node("n1")], manifest=manifest)
    assert (answer["result"], answer["addedNodes"], names(answer["stranded"])) == (
        "stranded",
        1,
        ["huge-new-1"],
    )


def test_several_nodes_each_get_the_copies_that_they_need(berth):
    manifest = [
        deployment(zone, replicas=n, cpu="3", nodeSelector={ZONE: zone}) for zone, n in (("a", 2), ("b", 4))
    ]
    answer = berth.json(
        "simulate", "--add", "n1", "--add", "n2", cluster=zoned(n1="a", n2="b"), manifest=manifest
    )
    assert (answer["addedNodes"], answer["added"]) == (4, {"n1": 1, "n2": 3})


def test_by_itself_add_is_about_the_pending_pods(berth):
    cluster = [node("n1"), *replicas("web", "n1", None, None, cpu="3")]
    assert berth.json("simulate", "--add", "n1", cluster=cluster)["addedNodes"] == 2
    assert berth.json("simulate", "--add", "n1=1", cluster=cluster)["result"] == "stranded"


def test_spare_nodes_can_be_drained_together(berth):
    cluster = [*nodes("n1", "n2", "n3", "n4"), *replicas("web", "n1", "n2", "n3", "n4", cpu="1500m")]
    answer = berth.json("simulate", "--spare", cluster=cluster)
    assert (answer["result"], len(answer["spare"]), len(answer["placements"])) == ("fits", 2, 2)
    assert berth.run("simulate", "--drain", ",".join(answer["spare"]), cluster=cluster).code == 0


def test_a_node_is_not_spare_if_its_drain_would_be_blocked_or_would_preempt(berth):
    cluster = [
        *nodes("n1", "n2", "n3", "n4"),
        node("master", labels={"node-role.kubernetes.io/control-plane": ""}, cpu="1"),
    ]
    cluster += [
        pod("bare", node="n1", cpu="2"),
        *replicas("db", "n2", cpu="2"),
        budget("db", healthy=1, desired=1),
    ]
    cluster += [*replicas("api", "n3", cpu="3", priority=9), *replicas("web", "n4", cpu="2")]
    assert berth.json("simulate", "--spare", cluster=cluster)["spare"] == ["n4"]


def test_spare_nodes_leave_enough_to_survive_a_loss(berth):
    cluster = [*nodes("n1", "n2", "n3", "n4"), *replicas("web", "n1", "n2", "n3", "n4", cpu="1500m")]
    answer = berth.json("simulate", "--spare", "--lose-each", "node", cluster=cluster)
    assert (answer["result"], len(answer["spare"])) == ("fits", 1)


def spare(berth, *objects):
    """A node that is too full to drain has room for what the others run."""
    home = [node("home", cpu="16"), *replicas("large", "home", cpu="8")]
    return berth.json("simulate", "--spare", cluster=[*home, *objects])["spare"]


@pytest.mark.parametrize("key", ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT])
def test_a_node_that_opts_out_is_not_spare(berth, key):
    assert spare(berth, node("n1", annotations={key: "true"}), node("n2")) == ["n2"]


@pytest.mark.parametrize(
    "options",
    [
        {"annotations": {DO_NOT_DISRUPT: "true"}},
        {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
        {"kind": "Job"},
        {"kind": "Database"},
        {"volumes": [{"name": "scratch", "emptyDir": {}}]},
    ],
)
def test_a_node_with_a_protected_pod_is_not_spare(berth, options):
    pods = [*replicas("kept", "n1", cpu="1", **options), *replicas("web", "n2", cpu="1")]
    assert spare(berth, *nodes("n1", "n2"), *pods) == ["n2"]


@pytest.mark.parametrize("label", ["karpenter.sh/nodepool", "role"])
def test_a_pool_that_only_runs_daemon_sets_is_not_spare_until_it_is_cordoned(berth, label):
    logs, ingress = stored(daemon_set("logs")), stored(daemon_set("ingress", nodeSelector={label: "edge"}))
    objects = [logs, ingress, node("idle"), daemon_pod(ingress, "edge")]
    objects += [daemon_pod(logs, name) for name in ("home", "idle", "edge")]
    edge = node("edge", labels={label: "edge"})
    assert spare(berth, *objects, edge) == ["idle"]
    assert spare(berth, *objects, edge | {"spec": {"unschedulable": True}}) == ["edge", "idle"]


@pytest.mark.parametrize(
    ("mark", "added"),
    [
        (taint("aws-node-termination-handler/rebalance-recommendation"), 1),
        (taint("cloud.google.com/impending-node-termination"), 1),
        (taint("eks.amazonaws.com/nodegroup", value="unschedulable"), 1),
        (taint("kubernetes.azure.com/scalesetpriority", value="spot"), 0),
    ],
)
def test_a_copy_has_no_notice_of_termination(berth, mark, added):
    cluster = [node("n1", taints=[mark]), *replicas("web", "n1")]
    assert berth.json("simulate", "--lose", "n1", "--add", "n1", cluster=cluster)["addedNodes"] == added


def test_pending_pods_may_reach_the_added_nodes_in_any_order(berth):
    """If the small ones come first they take a copy each, and leave no room for the large one."""
    waiting = [*replicas("large", None, cpu="4"), *replicas("small", None, None, cpu="2")]
    cluster = [node("n1"), *replicas("web", "n1", cpu="4"), *waiting]
    assert berth.json("simulate", "--add", "n1=2", cluster=cluster)["result"] == "tight"
    assert berth.json("simulate", "--add", "n1", cluster=cluster)["addedNodes"] == 3


def test_unschedulable_pods_may_reach_the_room_that_a_release_frees_in_any_order(berth):
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    waiting = [*replicas("api", None, cpu="2"), *replicas("batch", None, cpu="2")]
    waiting = [each | {"status": {"phase": "Pending", "conditions": [refused]}} for each in waiting]
    cluster = [node("n1"), *replicas("web", "n1", "n1", cpu="2"), *waiting]
    release = [workload("ReplicaSet", name, {}, replicas=1, cpu="2") for name in ("web-5d8f", "api-5d8f")]
    assert berth.json("simulate", cluster=cluster, manifest=release)["result"] == "tight"
