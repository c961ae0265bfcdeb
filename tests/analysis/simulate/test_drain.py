"""`berth simulate --drain`"""

import pytest

from extender.analysis.simulate import plays
from tests.analysis.simulate.clusters import (
    FITS_ONCE_DELETED,
    READY,
    UNREADY,
    ZONE,
    budget,
    moves,
    names,
    nodes,
    owner,
    replicas,
    zoned,
)
from tests.cli.commands import daemon_pod, spread
from tests.harness.objects import daemon_set, node, pod, stored


def drain(berth, cluster, *flags, **files):
    return berth.json("simulate", "--drain", "n1", *flags, cluster=cluster, **files)


def test_pods_move_to_the_nodes_that_are_left(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n1", "n2", cpu="1")]
    answer = drain(berth, cluster)
    assert (answer["result"], answer["stranded"], answer["blocked"]) == ("fits", [], [])
    assert moves(answer) == {"web-0": ("n1", "n2"), "web-1": ("n1", "n2")}
    assert (answer["before"]["allocatable"]["cpu"], answer["after"]["allocatable"]["cpu"]) == (8000, 4000)
    assert answer["after"]["requested"]["cpu"] == 3000
    assert berth.run("simulate", "--drain", "n1", cluster=cluster).code == 0


def test_two_pods_never_count_on_the_same_room(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n1", "n2", cpu="2")]
    answer = drain(berth, cluster)
    assert answer["result"] == "stranded"
    assert [each["reasons"] for each in answer["stranded"]] == [
        ["1 node: insufficient cpu", "1 node: cordoned"]
    ]
    assert berth.run("simulate", "--drain", "n1", cluster=cluster).code == 1


@pytest.mark.parametrize("flag", ["--drain", "--lose"])
def test_daemon_sets_pods_and_static_pods_belong_to_their_node(berth, flag):
    logs = stored(daemon_set("logs", cpu="1", volumes=[{"name": "tmp", "emptyDir": {}}]))
    kruise = pod("kruise", node="n1", cpu="1", owner=owner("DaemonSet", "agent", "apps.kruise.io/v1alpha1"))
    static = pod("etcd-n1", node="n1", cpu="1", annotations={"kubernetes.io/config.mirror": "hash"})
    starved = stored(daemon_set("starved", cpu="3"))
    cluster = [node("n1"), logs, daemon_pod(logs, "n1"), kruise, static]
    cluster += [starved, daemon_pod(starved, "n1", bound=False)]
    answer = berth.json("simulate", flag, "n1", cluster=cluster)
    assert answer["result"] == "fits"
    assert [answer[key] for key in ("placements", "stranded", "blocked", "lost")] == [[], [], [], []]


def test_a_pod_with_no_owner_or_with_an_empty_dir_blocks_and_a_host_path_does_not(berth):
    cluster = [*nodes("n1", "n2"), pod("bare", node="n1"), pod("done", node="n1", phase="Succeeded")]
    cluster += replicas("cache", "n1", volumes=[{"name": "tmp", "emptyDir": {"medium": "Memory"}}])
    cluster += replicas("reader", "n1", volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}])
    answer = drain(berth, cluster)
    assert names(answer["blocked"]) == ["bare", "cache-0"]
    assert ["no owner" in answer["blocked"][0]["reason"], "emptyDir" in answer["blocked"][1]["reason"]] == [
        1,
        1,
    ]
    assert (answer["result"], list(moves(answer))) == ("fits", ["reader-0"])
    result = berth.run("simulate", "--drain", "n1", cluster=cluster)
    assert (result.code, result.out.split(":")[0]) == (1, "Blocked")


def test_only_a_stateful_set_replaces_a_terminating_pod(berth):
    leaving = [*replicas("web", "n1"), *replicas("db", "n1", kind="StatefulSet")]
    cluster = [
        *nodes("n1", "n2"),
        *(stored(each, deletionTimestamp="2025-01-01T00:00:00Z") for each in leaving),
    ]
    assert moves(drain(berth, cluster)) == {"db-0": ("n1", "n2")}


@pytest.mark.parametrize(
    ("guard", "blocked"),
    [
        (budget("web", healthy=3, desired=2), 0),
        (budget("web", healthy=3, desired=3), 3),
        (budget("web", maxUnavailable=1), 0),
        (budget("web", maxUnavailable="1%"), 0),
        (budget("web", maxUnavailable=0), 3),
        (budget("web", minAvailable="67%"), 3),
        (budget("other", maxUnavailable=0), 0),
    ],
)
def test_a_budget_blocks_only_if_it_would_refuse_as_replacements_come_up(berth, guard, blocked):
    answer = drain(berth, [*nodes("n1", "n2"), *replicas("web", "n1", "n1", "n1"), guard])
    assert (len(answer["blocked"]), len(answer["placements"])) == (blocked, 3 - blocked)
    assert all("default/web" in each["reason"] for each in answer["blocked"])


def test_a_stranded_replacement_keeps_its_budget_spent(berth):
    cluster = [node("n1"), node("n2", cpu="1"), *replicas("web", "n1", "n1", "n1", cpu="1")]
    answer = drain(berth, [*cluster, budget("web", healthy=3, desired=2)])
    assert [len(answer[key]) for key in ("placements", "stranded", "blocked")] == [1, 1, 1]
    assert "never becomes ready" in answer["blocked"][0]["reason"]


def test_two_budgets_block_even_with_room(berth):
    guards = [budget("web", healthy=1, desired=0, name=name) for name in ("a", "b")]
    answer = drain(berth, [*nodes("n1", "n2"), *replicas("web", "n1"), *guards])
    assert "more than one" in answer["blocked"][0]["reason"]


def test_a_pending_replica_that_finds_a_node_gives_its_budget_room(berth):
    cluster = [node("n1"), *replicas("web", "n1", None, cpu="3"), budget("web", healthy=1, desired=1)]
    assert names(drain(berth, cluster)["blocked"]) == ["web-0"]
    answer = drain(berth, cluster, "--add", "n1")
    assert (answer["addedNodes"], answer["blocked"], answer["stranded"]) == (2, [], [])


@pytest.mark.parametrize(("policy", "blocked"), [("IfHealthyBudget", ["web-0"]), ("AlwaysAllow", [])])
def test_an_unready_pod_goes_if_its_budget_says_so(berth, policy, blocked):
    guard = budget("web", healthy=0, desired=1, unhealthyPodEvictionPolicy=policy)
    answer = drain(berth, [*nodes("n1", "n2"), *replicas("web", "n1", status=UNREADY), guard])
    assert names(answer["blocked"]) == blocked


def test_a_loss_spends_the_budget_that_a_drain_needs(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2", cpu="3"), budget("web", healthy=2, desired=1)]
    answer = drain(berth, cluster, "--lose", "n2")
    assert (names(answer["stranded"]), names(answer["blocked"])) == (["web-1"], ["web-0"])


SPREAD_OVER_ZONES = [
    *zoned(n1="a", n2="b", n3="c"),
    *replicas("web", "n1", "n2", "n3", topologySpreadConstraints=[spread(ZONE, app="web")]),
]


def test_a_drained_node_is_still_a_topology_domain(berth):
    """kubernetes/autoscaler#9287"""
    assert [each["rules"] for each in drain(berth, SPREAD_OVER_ZONES)["stranded"]] == [["cordon", "spread"]]


def test_a_lost_node_is_a_topology_domain_until_it_is_deleted(berth):
    """kubernetes/autoscaler#8162"""
    deleted = berth.json("simulate", "--lose", "n1", cluster=SPREAD_OVER_ZONES)
    assert deleted["result"] == "fits"
    assert deleted["notes"] == ["This holds only once the lost nodes have left the API. --outage shows why."]
    answer = berth.json("simulate", "--lose", "n1", "--outage", cluster=SPREAD_OVER_ZONES)
    assert (answer["loss"], [each["rules"] for each in answer["stranded"]]) == (
        "outage",
        [["spread", "taint"]],
    )
    assert FITS_ONCE_DELETED in answer["notes"]


def test_a_constraint_that_honours_taints_ignores_the_drained_domain(berth):
    honouring = [spread(ZONE, options={"nodeTaintsPolicy": "Honor"}, app="web")]
    cluster = [*zoned(n1="a", n2="b"), *replicas("web", "n1", "n2", topologySpreadConstraints=honouring)]
    assert moves(drain(berth, cluster)) == {"web-0": ("n1", "n2")}


def test_a_pod_that_tolerates_the_cordon_may_come_back(berth):
    answer = drain(berth, [node("n1"), *replicas("web", "n1", tolerations=[{"operator": "Exists"}])])
    assert moves(answer) == {"web-0": ("n1", "n1")}
    assert any("tolerates the cordon" in note for note in answer["notes"])


def test_room_that_is_reserved_for_a_daemon_set_is_not_used(berth):
    cluster = [*nodes("n1", "n2"), daemon_set("logs", cpu="2"), *replicas("web", "n1", cpu="3")]
    assert drain(berth, cluster)["stranded"][0]["rules"] == ["cordon", "daemonset"]
    assert drain(berth, cluster, policy={"daemonSets": {"reserve": False}})["result"] == "fits"


def test_a_moved_pod_counts_once_in_its_queue(berth):
    policy = {"queues": {"root.default": {"max": {"cpu": "2"}}}}
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n1", cpu="1")]
    assert drain(berth, cluster, policy=policy)["result"] == "fits"


def test_a_replacement_waits_behind_a_pod_that_its_queue_was_holding(berth):
    policy = {"queues": {"root.default": {"max": {"cpu": "2"}}}}
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2", cpu="1"), *replicas("job", None, cpu="1")]
    answer = drain(berth, cluster, policy=policy)
    assert (list(moves(answer)), names(answer["stranded"])) == (["job-0"], ["web-0"])


def test_a_running_gangs_member_is_replaced_by_itself(berth):
    members = replicas("train", "n1", "n2", cpu="1", annotations={"berth.internal/gang-size": "2"})
    assert moves(drain(berth, [*nodes("n1", "n2"), *members])) == {"train-0": ("n1", "n2")}


def test_the_result_is_tight_if_the_order_decides(berth):
    cluster = [
        node("n1"),
        node("n2", cpu="3"),
        node("n3", cpu="1", memory="2Gi"),
        pod("x", node="n1", phase="Failed"),
    ]
    cluster += replicas("small", "n1", cpu="500m", memory="1Gi") + replicas("large", "n1", cpu="3")
    answer = drain(berth, cluster)
    assert (answer["result"], names(answer["stranded"])) == ("tight", ["large-0"])
    assert 0 < answer["orders"]["fit"] < answer["orders"]["tried"]
    assert berth.run("simulate", "--drain", "n1", cluster=cluster).code == 1
    cluster[-1]["spec"]["priority"] = 10
    assert drain(berth, cluster)["result"] == "fits"


def test_a_pod_waits_for_the_one_that_it_wants_to_be_near(berth):
    near = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    cluster = [
        *nodes("n1", "n2", "n3"),
        *replicas("db", "n1"),
        *replicas("web", "n1", affinity=affinity, priority=9),
    ]
    placed = moves(drain(berth, cluster))
    assert placed["web-0"] == placed["db-0"]


def test_a_pending_pod_competes_and_a_hopeless_one_is_not_counted(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", cpu="3"), pod("hopeless", cpu="9")]
    answer = drain(berth, cluster)
    assert (answer["result"], names(answer["stillPending"])) == ("fits", ["hopeless"])
    answer = drain(berth, [*cluster, pod("waiting", cpu="3")])
    assert (moves(answer), names(answer["stranded"])) == ({"waiting": (None, "n2")}, ["web-0"])
    gated = pod("gated", cpu="3", schedulingGates=[{"name": "example.com/wait"}])
    assert drain(berth, [*cluster, gated])["result"] == "fits"


def test_preemption_is_reported_and_its_victims_need_a_place(berth):
    cluster = [*nodes("n1", "n2"), *replicas("api", "n1", cpu="3", priority=100)]
    cluster += replicas("batch", "n2", cpu="2") + replicas("small", "n2", cpu="1")
    answer = drain(berth, cluster)
    assert answer["preempted"] == [{"pod": "default/batch-0", "node": "n2", "by": "default/api-0"}]
    assert (answer["result"], names(answer["stranded"])) == ("stranded", ["batch-0"])
    answer = drain(berth, [*cluster, node("n3", cpu="2")])
    assert moves(answer) == {"api-0": ("n1", "n2"), "batch-0": ("n2", "n3")}


@pytest.mark.parametrize("older", ["a", "b"])
@pytest.mark.parametrize("later", [{"startTime": "2025-01-01T00:00:09Z"}, {}])
def test_the_pod_that_started_last_is_preempted_whenever_it_was_created(berth, older, later):
    cluster = [*nodes("n1", "n2"), *replicas("api", "n1", cpu="2", priority=100)]
    for name in "ab":
        start = {"startTime": "2025-01-01T00:00:08Z"} if name == older else later
        (each,) = replicas(name, "n2", cpu="2", status=READY | start)
        each["metadata"]["creationTimestamp"] = f"2025-01-01T00:00:0{int(name == older)}Z"
        cluster.append(each)
    assert names(drain(berth, cluster)["preempted"]) == ["b-0" if older == "a" else "a-0"]


@pytest.mark.parametrize("youngest", [2, 17, 40])
def test_of_nodes_with_equal_victims_the_one_whose_victim_started_last_is_taken(berth, youngest):
    cluster = [node("n1"), *replicas("api", "n1", cpu="4", priority=100)]
    for number in range(2, 41):
        status = READY | {"startTime": f"2025-01-0{1 + (number == youngest)}T00:00:00Z"}
        cluster += [node(f"n{number}"), *replicas(f"app{number}", f"n{number}", cpu="1", status=status)]
    assert names(drain(berth, cluster)["preempted"]) == [f"app{youngest}-0"]


@pytest.mark.parametrize(("tied", "free"), ["ab", "ba"])
def test_either_of_two_pods_that_started_in_one_second_may_be_preempted(berth, tied, free):
    status = READY | {"startTime": "2025-01-01T00:00:08Z"}
    cluster = [node("n1"), node("n2", labels={"disk": "fast"}), node("n3", cpu="2")]
    cluster += replicas("api", "n1", cpu="2", priority=100, nodeSelector={"disk": "fast"})
    cluster += replicas(tied, "n2", cpu="2", status=status, nodeSelector={"disk": "fast"})
    cluster += replicas(free, "n2", cpu="2", status=status)
    answer = drain(berth, cluster)
    assert (answer["result"], names(answer["stranded"])) == ("tight", [f"{tied}-0"])


def test_a_pod_that_has_just_moved_is_preempted_before_one_that_was_there(berth):
    # The budget lets the second pod of `api` go only after `batch` has been placed.
    cluster = [node("n1", cpu="8"), node("n2"), *replicas("old", "n2", cpu="1")]
    cluster += [*replicas("api", "n1", "n1", cpu="1500m", priority=100), budget("api", maxUnavailable=1)]
    cluster += replicas("batch", "n1", cpu="1")
    answer = drain(berth, cluster)
    assert (answer["result"], names(answer["stranded"])) == ("stranded", ["batch-0"])


def test_a_pod_that_never_preempts_is_stranded(berth):
    cluster = [*nodes("n1", "n2"), pod("batch", node="n2", cpu="2", status=READY)]
    polite = replicas("api", "n1", cpu="3", priority=100, preemptionPolicy="Never")
    assert names(drain(berth, cluster + polite)["stranded"]) == ["api-0"]
    assert names(drain(berth, cluster + replicas("api", "n1", cpu="3", priority=100))["lost"]) == ["batch"]


def test_a_nominated_pod_takes_the_room_that_its_victims_leave(berth):
    victim = stored(pod("victim", node="n2", cpu="3"), deletionTimestamp="2025-01-01T00:00:00Z")
    nominee = pod("nominee", cpu="3", priority=5, status={"nominatedNodeName": "n2"})
    answer = drain(berth, [*nodes("n1", "n2"), victim, nominee, *replicas("web", "n1", cpu="1")])
    assert (moves(answer), answer["preempted"]) == ({"nominee": (None, "n2"), "web-0": ("n1", "n2")}, [])


@pytest.mark.parametrize(("ready", "place", "noted"), [(False, "n1", 1), (False, "n2", 0), (True, "n1", 0)])
def test_a_drain_that_waits_for_a_dead_kubelet_is_noted(berth, ready, place, noted):
    cluster = [node("n1", ready=ready), node("n2"), *replicas("web", place)]
    notes = berth.json("simulate", "--drain", "n1", cluster=cluster)["notes"]
    assert sum("n1 is not ready" in note for note in notes) == noted


@pytest.mark.parametrize("flag", ["--drain", "--lose"])
@pytest.mark.parametrize(("cpu", "result"), [("1", "fits"), ("3", "stranded")])
def test_a_replacement_comes_from_its_owners_current_template(berth, flag, cpu, result):
    [template] = replicas("db", None, kind="StatefulSet", cpu=cpu)
    spec = {"replicas": 2, "updateStrategy": {"type": "OnDelete"}, "template": {"spec": template["spec"]}}
    stateful_set = stored(owner("StatefulSet", "db") | {"spec": spec}, namespace="default")
    cluster = [*nodes("n1", "n2"), stateful_set, *replicas("db", "n1", "n1", kind="StatefulSet", cpu="1")]
    answer = berth.json("simulate", flag, "n1", cluster=cluster)
    assert answer["result"] == result


SCRATCH = [{"name": "tmp", "emptyDir": {}}]


def test_every_blocker_of_a_pod_is_named(berth):
    bare = pod("bare", node="n1", labels={"app": "web"}, volumes=SCRATCH, status=READY)
    cluster = [*nodes("n1", "n2"), bare, budget("web", healthy=1, desired=1)]
    [blocked] = drain(berth, cluster)["blocked"]
    no_owner, local_data, no_allowance = blocked["reasons"]
    assert ("no owner" in no_owner, "emptyDir" in local_data, "default/web" in no_allowance) == (True,) * 3
    assert blocked["reason"] == no_owner
    assert drain(berth, cluster, "--delete-emptydir-data")["blocked"][0]["reasons"] == [
        no_owner,
        no_allowance,
    ]


def test_the_data_in_an_empty_dir_may_be_given_up(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2", volumes=SCRATCH)]
    assert moves(drain(berth, cluster, "--delete-emptydir-data")) == {"web-0": ("n1", "n2")}
    assert berth.json("simulate", "--spare", cluster=cluster)["spare"] == []
    assert berth.json("simulate", "--spare", "--delete-emptydir-data", cluster=cluster)["spare"] == ["n1"]


@pytest.mark.parametrize(
    "agent",
    [
        {"owner": owner("DaemonSet", "agent", "apps.kruise.io/v1alpha1")},
        {
            "owner": owner("ReplicaSet", "agent"),
            "annotations": {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"},
        },
    ],
)
def test_kubectl_does_not_spare_other_node_agents(berth, agent):
    cluster = [*nodes("n1", "n2"), pod("agent", node="n1", volumes=SCRATCH, status=READY, **agent)]
    assert names(drain(berth, cluster)["blocked"]) == ["agent"]
    answer = drain(berth, cluster, "--delete-emptydir-data")
    assert (answer["blocked"], answer["stranded"]) == ([], [])
    assert moves(answer) == ({"agent": ("n1", "n2")} if "annotations" in agent else {})


def test_only_a_budget_that_was_never_applied_has_its_status_worked_out(berth):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n2")]
    applied = budget("web", maxUnavailable=1) | {"status": {"disruptionsAllowed": 0, "expectedPods": 0}}
    assert names(drain(berth, [*cluster, applied])["blocked"]) == ["web-0"]
    generated = applied | {"metadata": {"name": "web", "namespace": "default"}}
    assert drain(berth, [*cluster, generated])["blocked"] == []


def test_a_budget_that_fails_to_sync_gains_nothing_from_a_ready_pod(berth):
    guard = budget("web", healthy=0, desired=0)
    guard["status"]["conditions"] = [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}]
    answer = drain(berth, [*nodes("n1", "n2"), *replicas("web", "n1", None), guard])
    assert "SyncFailed" in answer["blocked"][0]["reason"]


def test_a_new_budget_could_not_find_the_scale_of_a_job(berth):
    cluster = [*nodes("n1", "n2"), *replicas("work", "n1", kind="Job"), budget("work", maxUnavailable=1)]
    assert "SyncFailed" in drain(berth, cluster)["blocked"][0]["reason"]


@pytest.mark.parametrize(("desired", "succeeds"), [(0, True), (1, False)])
def test_the_json_says_that_a_blocked_drain_does_not_succeed(berth, desired, succeeds):
    cluster = [*nodes("n1", "n2"), *replicas("db", "n1"), budget("db", healthy=1, desired=desired)]
    answer = berth.json("simulate", "--drain", "n1", cluster=cluster)
    assert (answer["succeeds"], answer["result"], not answer["blocked"]) == (succeeds, "fits", succeeds)


@pytest.mark.parametrize("orders", [plays.MOST_ORDERS, plays.FEWEST_ORDERS])
def test_a_budget_does_not_keep_a_workloads_later_pods_from_taking_anothers_room(berth, monkeypatch, orders):
    monkeypatch.setattr(plays, "MOST_ORDERS", orders)  # A large drain gets the fewest.
    # Both pods of `cache` prefer n2. With only the first of them there, `web` would still fit.
    prefers = {"weight": 100, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers]}}
    cluster = [
        node("n1", labels={"disk": "ssd"}, cpu="8"),
        node("n2", labels={"disk": "ssd"}),
        node("n3"),
        *replicas("cache", "n1", "n1", cpu="1", affinity=affinity),
        *replicas("web", "n1", cpu="3", nodeSelector={"disk": "ssd"}),
        budget("cache", maxUnavailable=1),
    ]
    answer = drain(berth, cluster)
    assert (answer["result"], names(answer["stranded"])) == ("tight", ["web-0"])
    assert answer["orders"]["tried"] == orders
