import time

import pytest

from tests.cli.commands import pod_term, required, spread
from tests.disruption.clusters import (
    PACKING,
    RUNNING,
    agent,
    budget,
    owner,
    replica,
    replica_set,
    rolling,
    waiting_on,
    with_owners,
    worker,
)
from tests.harness.objects import container, deployment, node, stored, taint
from tests.harness.storage import among, bound_pair

TAINT = "berth.internal/making-room"
AUTOSCALER, KARPENTER = "cluster-autoscaler.kubernetes.io/", "karpenter.sh/do-not-disrupt"
SPARE = node("spare", cpu="16")
SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@pytest.fixture
def plan(berth):
    def run(*arguments, cluster, **files):
        """The moves as pod>node, and the reasons by node."""
        data = berth.json("make-room", "--allow-downtime", *arguments, cluster=with_owners(cluster), **files)
        moves = [f"{each['pod'].removeprefix('default/')}>{each['to']}" for each in data["moves"]]
        return moves, {each["node"]: f"{each['reason']}: {each['remedy']}" for each in data["unresolved"]}

    return run


def one_full_node(*pods, spare=SPARE, **options):
    return [worker("n1"), spare, *waiting_on("n1", **options), *pods]


def test_the_json_and_the_exit_codes(berth):
    cluster = with_owners(one_full_node(replica("web", "n1", "4")))
    assert berth.run("make-room", cluster=cluster).code == 1
    assert berth.run("make-room", "--allow-downtime", cluster=cluster).code == 0
    move = {"pod": "default/web", "from": "n1", "to": "spare", "surge": False, "downtime": True}
    assert berth.json("make-room", "ds/agent", "--allow-downtime", cluster=cluster) == {
        "moves": [move | {"daemonSet": "default/agent"}],
        "unresolved": [],
        "scheduler": "berth",
        "unchecked": [],
    }
    assert berth.run("make-room", cluster=one_full_node(replica("web", "n1", "4", owner=None))).code == 1
    assert berth.run("make-room", cluster=one_full_node())[:2] == (0, "No pod needs to move.\n")


def test_bad_requests_are_named(berth):
    cluster = one_full_node()
    assert "did you mean default/agent" in berth.error("make-room", "agnet", cluster=cluster)
    assert "did you mean default/agent" in berth.error("make-room", "other/agent", cluster=cluster)
    assert "live cluster" in berth.error("make-room", "--apply", cluster=cluster)
    assert "can't be applied" in berth.error("make-room", "--apply", manifest=agent())
    assert "either" in berth.error("make-room", "agent", cluster=cluster, manifest=agent())
    assert "only Deployment" in berth.error("make-room", cluster=cluster, manifest=deployment())


def test_fewest_pods_then_lowest_priority_then_least_requested(plan):
    small = [replica(f"small-{each}", "n1", "250m", priority=-5) for each in range(3)]
    pods = [
        replica("vital", "n1", "1", priority=9),
        replica("big", "n1", "1200m"),
        replica("fit", "n1", "1050m"),
    ]
    assert plan(cluster=one_full_node(*small, *pods)) == (["fit>spare"], {})


def test_pod_slots_and_host_ports(plan):
    pods = [replica("proxy", "n1", "1", ports=[80]), replica("a", "n1", "200m"), replica("b", "n1", "100m")]
    assert plan(cluster=[worker("n1", pods=3), SPARE, *waiting_on("n1"), *pods]) == (["b>spare"], {})
    assert plan(cluster=[worker("n1", pods=3), SPARE, *waiting_on("n1", ports=[80]), *pods]) == (
        ["proxy>spare"],
        {},
    )
    assert plan(cluster=one_full_node(*pods, ports=[80], cpu="3900m")) == (["proxy>spare", "a>spare"], {})


@pytest.mark.parametrize("policy", [{}, {"daemonSets": {"reserve": False}}])
def test_a_ports_holder_is_not_sent_where_the_daemon_set_will_want_the_port(plan, policy):
    cluster = [worker("n1"), worker("n2"), *waiting_on("n1", ports=[80]), replica("proxy", "n1", ports=[80])]
    moves, unresolved = plan(cluster=cluster, policy=policy)
    assert not moves
    assert "host port 80/TCP is taken; default/proxy has nowhere to go" in unresolved["n1"]


def test_a_pod_that_repels_the_daemon_set_is_moved(plan):
    repels = required("podAntiAffinity", pod_term("kubernetes.io/hostname", app="agent"))
    cluster = one_full_node(replica("shy", "n1", affinity=repels))
    cluster[3]["metadata"]["labels"] = {"app": "agent"}
    assert plan(cluster=cluster) == (["shy>spare"], {})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"owner": None}, "no owner"),
        ({"owner": owner("n1", "Node", "v1")}, "static"),
        ({"annotations": {"kubernetes.io/config.mirror": "hash"}}, "static"),
        ({"owner": owner("other", "DaemonSet")}, "DaemonSet's pod"),
        ({"owner": owner("other", "DaemonSet", "apps.kruise.io/v1alpha1")}, "DaemonSet's pod"),
        ({"annotations": {f"{AUTOSCALER}daemonset-pod": "true"}}, "DaemonSet's pod"),
        ({"owner": owner("batch", "Job", "batch/v1")}, "runs to completion"),
        ({"restartPolicy": "Never"}, "runs to completion"),
        (
            {"restartPolicy": "OnFailure", "owner": owner("run", "Workflow", "argoproj.io/v1")},
            "to completion",
        ),
        ({"owner": owner("db", "StatefulSet", "apps.kruise.io/v1beta1")}, "only its operator knows"),
        ({"owner": owner("db", "Database", "example.com/v1")}, "can't tell what that would make"),
        ({"priorityClassName": "system-cluster-critical"}, "system-critical"),
        ({"volumes": [{"name": "v", "emptyDir": {}}]}, "local data"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/data"}}]}, "local data"),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, "local data"),
        ({"annotations": {KARPENTER: "true", f"{AUTOSCALER}safe-to-evict": "true"}}, KARPENTER),
        ({"annotations": {KARPENTER: "1h30m"}}, KARPENTER),
        ({"annotations": {"karpenter.sh/do-not-evict": "true"}}, "do-not-evict"),
        ({"annotations": {f"{AUTOSCALER}safe-to-evict": "false"}}, "safe-to-evict"),
        ({"annotations": {f"{AUTOSCALER}safe-to-evict": "on-completion"}}, "safe-to-evict"),
        ({"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}, "prefer-no-eviction"),
        ({"annotations": {"berth.internal/gang-size": "2"}}, "in a gang"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "job"}}, "in a gang"),
        ({"tolerations": [{"operator": "Exists"}]}, "tolerates the taint"),
    ],
)
def test_a_protected_pod_never_moves(plan, options, reason):
    moves, unresolved = plan("--allow-pending", cluster=one_full_node(replica("kept", "n1", "4", **options)))
    assert not moves
    assert reason in unresolved["n1"]


@pytest.mark.parametrize(("other", "moved"), [([], 1), ([{"name": "w", "hostPath": {"path": "/data"}}], 0)])
def test_only_the_data_in_an_empty_dir_may_be_given_up(plan, other, moved):
    cluster = one_full_node(replica("web", "n1", "4", volumes=[{"name": "v", "emptyDir": {}}, *other]))
    assert len(plan("--delete-emptydir-data", cluster=cluster)[0]) == moved


def test_a_timed_opt_out_counts_from_each_pods_own_start(plan):
    def timed(name, age):
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
        return replica(name, "n1", annotations={KARPENTER: "30m"}, status=RUNNING | {"startTime": started})

    pods = [timed("web-1", 60), timed("web-2", 60), timed("web-3", 3600), timed("web-4", 60)]
    assert plan(cluster=one_full_node(*pods)) == (["web-3>spare"], {})
    assert plan(cluster=one_full_node(replica("web", "n1", "4", annotations={KARPENTER: "false"})))[0]


def test_volumes_hold_a_pod_to_their_zone_or_their_node(plan):
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    nodes = [worker("n1", labels={"zone": "a"}), SPARE, node("near", labels={"zone": "a"})]
    cluster = [*nodes, *waiting_on("n1"), replica("db", "n1", "4", volumes=mounts)]
    assert plan(cluster=[*cluster, *bound_pair("data", among("zone", "a"))]) == (["db>near"], {})
    local = bound_pair("data", among("kubernetes.io/hostname", "n1"))
    assert "has local data" in plan("--allow-pending", cluster=[*cluster, *local])[1]["n1"]
    assert "volumes that could not be read" in plan(cluster=cluster)[1]["n1"]


def test_allow_pending_moves_no_pod_whose_volume_may_be_local(plan):
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    host = worker("n1", labels={"kubernetes.io/hostname": "host-1"})
    cluster = [host, SPARE, *waiting_on("n1"), replica("db", "n1", "4", volumes=mounts)]
    claim, volume = bound_pair("data", among("kubernetes.io/hostname", "host-1"))
    for seen, reason in (([], "not be read"), ([claim], "not be read"), ([claim, volume], "has local data")):
        moves, unresolved = plan("--allow-pending", cluster=[*cluster, *seen])
        assert not moves
        assert reason in unresolved["n1"]


def test_a_pod_that_is_stopping_on_an_unreachable_node_frees_nothing(plan):
    silent = worker("n1", ready=False, taints=["node.kubernetes.io/unreachable"])
    stopping = stored(replica("web", "n1", "4"), deletionTimestamp="2025-01-01T00:00:00Z")
    others = [SPARE, *waiting_on("n1", tolerations=[{"operator": "Exists"}]), stopping]
    assert "not ready" in plan(cluster=[silent, *others])[1]["n1"]
    assert plan(cluster=[worker("n1", annotations={KARPENTER: "true"}), *others]) == ([], {})


def test_a_container_that_a_webhook_injected_is_counted_beside_the_template(plan):
    shrunk = replica("web", "n1", "2")
    shrunk["spec"]["containers"].append(container("proxy", cpu="1500m"))
    objects = [shrunk, replica_set("web", replica("web", "n1", "3"))]
    assert "nowhere to go" in plan(cluster=one_full_node(*objects, spare=node("spare", cpu="4")))[1]["n1"]
    assert plan(cluster=one_full_node(*objects, spare=node("spare", cpu="4500m"))) == (["web>spare"], {})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}}, "failing to make pods"),
        ({"metadata": {"name": "web", "namespace": "default", "uid": "another"}}, "has lost its ReplicaSet"),
        ({"status": {"observedGeneration": 0}}, "has not yet acted"),
        ({}, "more pods than it wants"),
    ],
)
def test_a_pod_stays_while_its_owner_is_out_of_step(plan, change, reason):
    pods = [replica("web-1", "n1", "4"), replica("web-2", "spare", "4")]
    assert reason in plan(cluster=one_full_node(*pods, replica_set("web", pods[0]) | change))[1]["n1"]


def test_a_pod_whose_template_names_the_node_stays(plan):
    pinned = deployment("web", node="n1") | {"kind": "ReplicaSet"}
    assert "names its node" in plan(cluster=one_full_node(pinned, replica("web", "n1", "4")))[1]["n1"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"annotations": {KARPENTER: "true"}}, KARPENTER),
        (
            {"ready": False, "taints": [taint("node.kubernetes.io/unreachable", "PreferNoSchedule")]},
            "not ready",
        ),
        ({"cpu": "500m"}, "use a larger node"),
        ({"taints": ["dedicated"]}, "untolerated taint"),
    ],
)
def test_a_node_that_cannot_be_helped_says_why(plan, options, reason):
    moves, unresolved = plan(
        cluster=[worker("n1", **options), SPARE, *waiting_on("n1"), replica("web", "n1", "4")]
    )
    assert not moves
    assert reason in unresolved["n1"]


def three_full_nodes(*others, spare=SPARE):
    names = ["n1", "n2", "n3"]
    pods = [replica(f"web-{name}", name, "4") for name in names]
    return [*map(worker, names), spare, *waiting_on(*names), *pods, *others]


def test_a_budget_is_counted_across_the_plan(plan):
    moves, unresolved = plan("--allow-pending", cluster=three_full_nodes(budget("web", 2)))
    assert moves == ["web-n1>spare", "web-n2>spare"]
    assert "budget default/web allows only 2 evictions" in unresolved["n3"]
    assert not plan(cluster=three_full_nodes(budget("web", 5), budget("web", 5, "twin")))[0]


def test_a_budget_is_counted_within_a_node(plan):
    pods = [replica(f"web-{each}", "n1") for each in range(4)]
    moves, unresolved = plan(cluster=one_full_node(*pods, budget("web", 1), cpu="2"))
    assert not moves
    assert "allows only 1 more" in unresolved["n1"]


def test_two_moves_never_count_on_the_same_room(plan):
    cluster = three_full_nodes(spare=node("spare", cpu="6"))
    moves, unresolved = plan(cluster=cluster)
    assert (moves, list(unresolved)) == (["web-n1>spare"], ["n2", "n3"])
    assert "nowhere to go" in unresolved["n2"]
    assert "--allow-pending" in unresolved["n2"]
    assert plan("--allow-pending", cluster=cluster) == (["web-n1>spare", "web-n2>None", "web-n3>None"], {})


def test_room_that_a_later_move_leaves_over_helps_an_earlier_node(plan):
    pinned = {"nodeSelector": {"role": "worker"}}
    pods = [
        replica("kept", "n1", "3", owner=None),
        replica("small", "n1", "1", **pinned),
        replica("big", "n2", "4"),
    ]
    cluster = [worker("n1"), worker("n2"), SPARE, *waiting_on("n1", "n2"), *pods]
    assert plan(cluster=cluster) == (["big>spare", "small>n2"], {})


def test_the_pod_with_fewer_choices_is_evicted_first(plan):
    spares = [node("a", cpu="2500m", labels={"disk": "ssd"}), node("b", cpu="2500m")]
    pods = [replica("free", "n1", "2100m"), replica("picky", "n1", "1900m", nodeSelector={"disk": "ssd"})]
    assert sorted(plan(cluster=[worker("n1"), *spares, *waiting_on("n1", cpu="4"), *pods])[0]) == [
        "free>b",
        "picky>a",
    ]


def test_a_pod_that_is_waiting_has_the_spare_room_first(plan):
    cluster = one_full_node(replica("web", "n1", "4"), replica("early", None, "14"))
    assert "nowhere to go" in plan(cluster=cluster)[1]["n1"]


def test_the_emptied_node_still_counts_as_a_domain(plan):
    even = {"topologySpreadConstraints": [spread("kubernetes.io/hostname", app="web")]}
    cluster = one_full_node(replica("web-1", "n1", "4", **even), replica("web-2", "spare", "4", **even))
    assert "nowhere to go" in plan(cluster=cluster)[1]["n1"]


def test_a_waiting_pod_that_tolerates_the_taint_would_take_the_room(plan):
    rival = replica("rival", None, "4", tolerations=[{"operator": "Exists"}], nodeSelector={"role": "worker"})
    assert (
        "default/rival is waiting too"
        in plan(cluster=one_full_node(replica("web", "n1", "4"), rival))[1]["n1"]
    )


def test_two_daemon_sets_share_a_move_and_a_hopeless_one_holds_up_no_other(plan):
    pods = [replica("a", "n1", "1"), replica("b", "n1", "3")]
    assert plan(cluster=one_full_node(*pods, *waiting_on("n1", name="second"))) == (["b>spare"], {})
    moves, unresolved = plan(cluster=one_full_node(*pods, *waiting_on("n1", name="huge", cpu="9")))
    assert (moves, list(unresolved)) == (["a>spare"], ["n1"])


def test_a_killed_runs_work_is_not_done_twice(plan):
    leaving = stored(replica("a", "n1", "1"), deletionTimestamp="2025-01-01T00:00:00Z")
    cluster = [
        worker("n1", taints=[taint(TAINT, value="1")]),
        SPARE,
        *waiting_on("n1"),
        leaving,
        replica("b", "n1", "3"),
    ]
    assert plan(cluster=cluster) == ([], {})


@pytest.mark.parametrize(
    ("strategy", "moves"), [(None, ["a>spare"]), (SURGE, ["b>spare"]), ({"type": "OnDelete"}, [])]
)
def test_a_rollout_is_planned_to_its_end(plan, strategy, moves):
    nodes = [worker("n1"), SPARE, replica("a", "n1", "1"), replica("b", "n1", "2")]
    assert plan(cluster=[*nodes, *rolling("1", "2", "n1", update_strategy=strategy)]) == (moves, {})
    if moves:
        grown = agent(cpu="2", update_strategy=strategy)
        assert plan(cluster=[*nodes, *rolling("1", "1", "n1")], manifest=grown) == (moves, {})


def test_a_manifest_is_planned_on_the_nodes_that_it_selects(plan):
    full = [replica(f"web-{name}", name, "4") for name in ("n1", "n2", "other")]
    nodes = [worker("n1"), worker("n2", taints=["dedicated"]), node("other"), SPARE]
    assert plan(cluster=[*nodes, *full], manifest=agent()) == (["web-n1>spare"], {})


def test_a_node_is_put_off_while_another_daemon_set_rolls_there(plan):
    cluster = one_full_node(replica("web", "n1", "3900m"), *rolling("100m", "100m", "n1", name="logs"))
    assert "default/logs is in mid-rollout" in plan("agent", cluster=cluster)[1]["n1"]


def test_the_policy_says_which_daemon_sets_are_meant_when_none_is_named(plan):
    files = {
        "cluster": one_full_node(replica("web", "n1", "4")),
        "policy": {"daemonSets": {"exempt": ["*/agent"]}},
    }
    assert plan(**files) == ([], {})
    assert plan("agent", **files) == (["web>spare"], {})


def test_the_taint_keeps_reservations_and_shows_in_audit_once_it_has_expired(berth):
    def cluster(value):
        return [worker("n1", taints=[taint(TAINT, value=value)]), stored(agent())]

    fresh = cluster(str(int(time.time()) + 300))
    assert berth.json("nodes", cluster=fresh)["items"][0]["reservedFor"] == ["default/agent"]
    assert berth.json("audit", cluster=fresh)["items"] == []
    for value in ("1700000000", "soon"):
        assert [each["kind"] for each in berth.json("audit", cluster=cluster(value))["items"]] == [
            "expired_taint"
        ]


def test_a_replacement_goes_where_the_schedulers_profile_sends_it(berth, plan):
    cluster = [*one_full_node(replica("web", "n1", "4")), node("busy", cpu="16"), replica("db", "busy", "8")]
    assert plan(cluster=cluster) == (["web>spare"], {})
    config = berth.write("scheduler.json", PACKING)
    assert plan("--scheduler-config", config, cluster=cluster) == (["web>busy"], {})


def test_without_reservations_no_pod_is_moved_into_the_room_of_another_nodes_daemon_pod(plan):
    pods = [replica("web", "n1", "1"), replica("a", "n1", "3", owner=None)]
    pods += [replica("b", "n2", "2500m", owner=None)]
    cluster = [worker("n1"), worker("n2"), stored(agent()), *pods]
    policy = {"daemonSets": {"reserve": False}}
    moves, unresolved = plan(cluster=cluster, policy=policy)
    assert (moves, list(unresolved)) == ([], ["n1"])
    cluster[1] = worker("n2", "4500m")
    assert plan(cluster=cluster, policy=policy) == (["web>n2"], {})
