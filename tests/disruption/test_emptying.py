"""The plans of `berth drain` and `berth consolidate`. Many cases come from reports about other tools."""

import random
import subprocess
import sys
from collections import Counter

import pytest

from tests.cli.commands import complete, pod_term, required, spread
from tests.disruption.clusters import budget, owner, replica, with_owners
from tests.harness.objects import node, pod_spec, stored

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PINNED = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}


@pytest.fixture(params=["sidecar", "stock"])
def ask(request, berth):
    def ask(*arguments, cluster):
        objects = complete(with_owners(cluster))
        policy = "{}" if request.param == "sidecar" else None
        return berth.json(*arguments, cluster=objects, policy=policy, as_given=True)

    return ask


@pytest.fixture
def consolidate(ask):
    return lambda cluster, *flags: ask("consolidate", "--allow-downtime", *flags, cluster=cluster)


def nodes(count, **options):
    return [node(f"n{number}", **options) for number in range(1, count + 1)]


def routes(plan):
    return [(each["pod"].removeprefix("default/"), each["from"], each["to"]) for each in plan["moves"]]


def reasons(plan):
    return {each["node"]: each["reason"] for each in plan["kept"]}


def after(cluster, plan):
    """The cluster as --apply leaves it."""
    places = {name: to for name, _, to in routes(plan)}
    for each in cluster:
        name = each["metadata"]["name"]
        if each["kind"] == "Pod" and name in places:
            yield each | {"spec": each["spec"] | {"nodeName": places[name]}}
        elif each["kind"] == "Node" and name in plan["remove"]:
            yield each | {"spec": each["spec"] | {"unschedulable": True}}
        else:
            yield each


def test_nodes_that_are_all_nearly_empty_become_one(consolidate):
    plan = consolidate([*nodes(4), *(replica(f"web-{n}", f"n{n}", "500m") for n in range(1, 5))])
    assert (len(plan["remove"]), len(plan["moves"]), plan["lowerBound"]) == (3, 3, 1)
    assert plan["monthlySaving"] is None and not plan["unchecked"]


def test_a_node_with_a_pinned_pod_takes_another(consolidate):
    pods = [*(replica(f"web-{n}", f"n{n}", "5") for n in (1, 2, 3)), replica("db", "n4", "3", **PINNED)]
    plan = consolidate([*nodes(4, cpu="8"), *pods])
    assert (plan["remove"], routes(plan)) == (["n1"], [("web-1", "n1", "n4")])
    assert reasons(plan)["n4"] == "default/db has the annotation karpenter.sh/do-not-disrupt=true"
    assert reasons(plan).keys() == {"n2", "n3", "n4"}


def test_the_node_with_fewer_pods_goes(consolidate):
    plan = consolidate(
        [*nodes(2, cpu="8"), *(replica(f"web-{n}", "n1") for n in range(6)), replica("one", "n2")]
    )
    assert routes(plan) == [("one", "n2", "n1")]


def test_an_ordinary_pod_makes_way_for_one_that_refuses_to_share(consolidate):
    apart = required("podAntiAffinity", pod_term(HOST, app="db"))
    full = [replica(f"web-{on}{n}", on) for on in ("n1", "n2") for n in range(4)]
    plan = consolidate([*nodes(4), *full, *(replica(f"db-{on}", on, affinity=apart) for on in ("n3", "n4"))])
    (aside, made_way, to), (db, emptied, taken) = routes(plan)
    assert (aside[:3], db[:2], taken, plan["remove"]) == ("web", "db", made_way, [emptied])
    assert {emptied, to} == {"n3", "n4"}


def test_pods_go_where_largest_first_would_not_put_them(consolidate, ask):
    cluster = [
        *nodes(3, cpu="4", memory="8Gi"),
        replica("a", "n1", "2", memory="1Gi"),
        replica("b", "n1", "1", memory="6Gi"),
        replica("p", "n2", "2", memory="2Gi", **PINNED),
        replica("q", "n3", "2", memory="7Gi", **PINNED),
    ]
    for plan in (consolidate(cluster), ask("drain", "n1", "--allow-downtime", cluster=cluster)):
        assert sorted(routes(plan)) == [("a", "n1", "n3"), ("b", "n1", "n2")]


@pytest.mark.parametrize(("taken", "expected"), [("1", [("web-1", "n1", "n4")]), ("4", [])])
def test_a_replica_moves_only_to_the_zone_that_its_spread_allows(consolidate, taken, expected):
    even = {"topologySpreadConstraints": [spread(ZONE, app="web")]}
    cluster = [node(f"n{n}", labels={ZONE: zone}) for n, zone in enumerate("aabc", 1)]
    cluster += [replica(f"web-{n}", f"n{n}", **even) for n in (1, 2, 3)]
    cluster += [replica(f"p{n}", f"n{n}", **PINNED) for n in (2, 3)] + [replica("p4", "n4", taken, **PINNED)]
    plan = consolidate(cluster)
    assert routes(plan) == expected
    assert expected or "default/web-1 has nowhere to go" in reasons(plan)["n1"]


def aged(seed):
    rng, cluster = random.Random(seed), nodes(12, cpu="8", memory="16Gi")
    sizes = [(rng.choice((250, 500, 1000, 2000)), rng.choice((512, 1024, 4096))) for _ in range(10)]
    for each in cluster[:12]:
        name = each["metadata"]["name"]
        for number, app in enumerate(rng.choices(range(10), k=rng.randint(1, 4))):
            cluster.append(
                replica(f"app{app}-{name}{number}x", name, f"{sizes[app][0]}m", memory=f"{sizes[app][1]}Mi")
            )
    return cluster


@pytest.mark.parametrize("seed", range(6))
def test_a_plan_overfills_no_node_and_the_next_is_empty(consolidate, seed):
    plan = consolidate(cluster := aged(seed))
    assert plan["remove"] and len(plan["kept"]) >= plan["lowerBound"]
    assert len({each["pod"] for each in plan["moves"]}) == len(plan["moves"])
    cpu, memory = Counter(), Counter()
    for each in (later := list(after(cluster, plan)))[12:]:
        requests = each["spec"]["containers"][0]["resources"]["requests"]
        cpu[each["spec"]["nodeName"]] += int(requests["cpu"].removesuffix("m"))
        memory[each["spec"]["nodeName"]] += int(requests["memory"].removesuffix("Mi"))
    assert (
        max(cpu.values()) <= 8000 and max(memory.values()) <= 16384 and not cpu.keys() & set(plan["remove"])
    )
    again = consolidate(later)
    assert (again["remove"], again["moves"]) == ([], [])


def test_a_plan_says_when_it_gives_up_a_preference(consolidate):
    term = {"weight": 100, "podAffinityTerm": pod_term(HOST, app="web")}
    apart = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster = [*nodes(3), *(replica(f"web-{n}", f"n{n}", affinity=apart) for n in (1, 2, 3))]
    plan = consolidate(cluster)
    assert sorted(each["pod"] for each in plan["preferencesGivenUp"]) == ["default/web-1", "default/web-2"]
    plan = consolidate([*cluster, node("n4"), replica("p", "n4", **PINNED)], "--max-moves", "1")
    assert (len(plan["moves"]), plan["preferencesGivenUp"]) == (1, [])


def test_no_pod_of_a_drained_pool_moves_twice(ask):
    cluster = [*nodes(3, labels={"pool": "old"}), node("x1"), node("x2")]
    cluster += [replica(f"web-{n}{m}", f"n{n}") for n in (1, 2, 3) for m in (1, 2)]
    plan = ask("drain", "pool=old", cluster=[*cluster, budget("web", 1)])
    assert len({name for name, _, _ in routes(plan)}) == len(plan["moves"]) == 6
    assert {to for _, _, to in routes(plan)} == {"x1", "x2"} and not plan["unresolved"]


def test_a_drain_that_cannot_finish_names_every_blocker_and_moves_nothing(ask):
    job = replica("job", "n1", "100m", owner=owner("job", "Job", "batch/v1"))
    pods = [job, replica("lone", "n1", "100m"), replica("big-1", "n1", "3"), replica("big-2", "n2", "3")]
    pods += [replica(f"held-{n}", f"n{n}", "100m") for n in (1, 2)] + [budget("held", 0)]
    plan = ask("drain", "n1", cluster=[*nodes(2), *pods])
    found = {each["pod"]: each["reason"] for each in plan["unresolved"]}
    assert plan["moves"] == [] and len(found) == 4
    assert "runs to completion" in found["default/job"] and "--allow-downtime" in found["default/lone"]
    assert "nowhere to go" in found["default/big-1"] and "allows no eviction" in found["default/held-1"]


def test_a_stateful_sets_only_pod_moves_only_with_downtime(ask):
    template = {"metadata": {"labels": {"app": "db"}}, "spec": pod_spec(cpu="1")}
    made = stored(
        owner("db", "StatefulSet") | {"spec": {"replicas": 1, "template": template}}, namespace="default"
    )
    cluster = [*nodes(2), made, replica("db-0", "n1", owner=owner("db", "StatefulSet"))]
    assert "--allow-downtime" in ask("drain", "n1", cluster=cluster)["unresolved"][0]["reason"]
    (move,) = ask("drain", "n1", "--allow-downtime", cluster=cluster)["moves"]
    assert (move["to"], move["surge"], move["downtime"]) == ("n2", False, True)


def test_a_pod_that_is_left_pending_uses_up_its_budget(ask):
    cluster = [
        *nodes(2),
        replica("web-1", "n1", "2"),
        replica("web-2", "n1", "2"),
        replica("web-3", "n2", "4"),
    ]
    plan = ask("drain", "n1", "--allow-pending", cluster=[*cluster, budget("web", 2)])
    assert [to for _, _, to in routes(plan)] == [None, None]
    assert ask("drain", "n1", "--allow-pending", cluster=[*cluster, budget("web", 1)])["unresolved"]


def test_a_pod_that_tolerates_a_cordon_never_goes_back(ask):
    tolerant = {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}
    cluster = [*nodes(2), replica("web-1", "n1", **tolerant), replica("web-2", "n2", "1", **tolerant)]
    plan = ask("drain", "n1", cluster=cluster)
    assert routes(plan) == [("web-1", "n1", "n2")] or "come back" in plan["unresolved"][0]["reason"]


HALF_FULL = [*nodes(4), *(replica(f"web-{n}", f"n{n}", "2") for n in range(1, 5))]


def cron_job(cpu):
    template = {"spec": {"template": {"spec": pod_spec(cpu=cpu, restartPolicy="Never")}}}
    spec = {"schedule": "0 0 * * *", "jobTemplate": template}
    return stored(owner("nightly", "CronJob", "batch/v1") | {"spec": spec}, namespace="default")


def autoscaler(most):
    spec = {"scaleTargetRef": {"kind": "ReplicaSet", "name": "web"}, "maxReplicas": most}
    return stored(
        owner("web", "HorizontalPodAutoscaler", "autoscaling/v2") | {"spec": spec}, namespace="default"
    )


@pytest.mark.parametrize(
    ("more", "flags", "removed"),
    [
        ([], [], 2),
        ([replica("late", None, "2")], [], 1),
        ([replica("huge", None, "9")], [], 2),
        ([cron_job("2")], [], 1),
        ([autoscaler(6)], [], 2),
        ([autoscaler(6)], ["--at-max"], 1),
        ([], ["--headroom", "30%"], 1),
        ([], ["--headroom", "34"], 0),
        ([], ["--survive", "node"], 1),
        ([], ["--max-moves", "1"], 1),
        ([], ["--max-moves", "0"], 0),
        ([], ["-l", f"{HOST}=n3"], 1),
    ],
)
def test_room_is_kept_for_what_is_asked(consolidate, more, flags, removed):
    plan = consolidate([*HALF_FULL, *more], *flags)
    assert (len(plan["remove"]), len(plan["kept"])) == (removed, 4 - removed)


def test_surviving_a_zone_keeps_the_zones_even(consolidate):
    cluster = [node(f"{zone}{n}", labels={ZONE: zone}) for zone in "abc" for n in range(3)]
    cluster += [replica(f"web-{n}", each["metadata"]["name"], "1500m") for n, each in enumerate(cluster[:8])]
    plan = consolidate(cluster, "--survive", ZONE)
    assert Counter(each["zone"] for each in plan["kept"]) == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize(
    ("on_node", "on_pod", "words"),
    [
        ({"annotations": {"autoscaling.cast.ai/removal-disabled": "true"}}, {}, "removal-disabled"),
        ({}, {"annotations": {"autoscaling.cast.ai/removal-disabled": "true"}}, "removal-disabled"),
        ({}, PINNED, "default/a has the annotation karpenter.sh/do-not-disrupt"),
        ({}, {"labels": {"kai.scheduler/preemptibility": "non-preemptible"}}, "non-preemptible"),
        ({"labels": {"node-role.kubernetes.io/control-plane": ""}}, {}, "control-plane"),
    ],
)
def test_other_tools_marks_keep_a_node(consolidate, on_node, on_pod, words):
    pods = [replica("a", "n1", **on_pod), replica("b", "n2"), replica("c", "n2")]
    plan = consolidate([node("n1", **on_node), node("n2"), *pods])
    assert plan["remove"] == ["n2"] and words in reasons(plan)["n1"]


def test_a_node_that_is_coming_or_going_is_no_destination(consolidate):
    starting = node("new", labels={"karpenter.sh/nodepool": "general"})
    leaving = [node("old", taints=["ToBeDeletedByClusterAutoscaler"]), replica("web-9", "old", "2")]
    assert len(consolidate([*HALF_FULL, starting])["remove"]) == 2
    plan = consolidate([*HALF_FULL, starting, *leaving])
    assert len(plan["remove"]) == 1 and {"new", "old"} <= reasons(plan).keys()


def test_the_autoscalers_candidate_and_then_the_cheaper_pod_go_first(consolidate):
    soon = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
    pods = [
        replica("a", "n1", annotations={"controller.kubernetes.io/pod-deletion-cost": "9"}),
        replica("b", "n2"),
    ]
    assert consolidate([*nodes(2), *pods])["remove"] == ["n2"]
    assert consolidate([node("n1", taints=[soon]), node("n2"), *pods])["remove"] == ["n1"]


def typed(name, kind, cpu):
    return node(
        name, cpu=cpu, labels={"node.kubernetes.io/instance-type": kind, "agentpool": "main", ZONE: "a"}
    )


MIXED = [typed("n1", "large", "8"), typed("n2", "small", "4"), typed("n3", "small", "4")]
MIXED += [replica(f"web-{n}", f"n{n}", "2") for n in (1, 2, 3)]
PRICES = "instanceTypes:\n  large: {monthly: 300}\n  small: {hourly: '0.10'}\n"


def test_with_prices_the_most_money_is_saved(consolidate, berth):
    assert consolidate(MIXED)["remove"] == ["n2", "n3"]
    plan = consolidate(MIXED, "--prices", berth.write("prices.yaml", PRICES))
    assert (plan["remove"], plan["monthlySaving"]) == (["n1"], 300)
    assert plan["removed"] == [
        {"node": "n1", "pool": "main", "zone": "a", "instanceType": "large", "monthlyPrice": 300}
    ]


@pytest.mark.parametrize(("cpu", "expected"), [("3", ("new", 3, 120)), ("1", ("small", 2, 146))])
def test_the_cheapest_type_must_hold_every_pod_whole(berth, cpu, expected):
    prices = berth.write(
        "prices.yaml", f"{PRICES}  new: {{monthly: 40, allocatable: {{cpu: {cpu}, memory: 8Gi}}}}"
    )
    (found,) = berth.json("consolidate", "--prices", prices, cluster=with_owners(MIXED))["cheapestTypes"]
    assert (found["pool"], found["instanceType"], found["nodes"], found["monthlyPrice"]) == (
        "main",
        *expected,
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "holds 0 documents"),
        ("large: 3", "large: unknown key"),
        (PRICES.replace("300", "-1"), "instanceTypes.large.monthly: must be greater than or equal to 0"),
        (PRICES.replace("300", "$300"), "instanceTypes.large.monthly: must be a number"),
        (PRICES.replace("300", "3, hourly: 1"), "instanceTypes.large: must have either hourly or monthly"),
        (PRICES.replace("300", "3, allocatable: {cpu: lots}"), "instanceTypes.large.allocatable.cpu: "),
        (PRICES.replace("300", "3, allocatable: {cpu: 8}"), "large.allocatable.memory: must be given"),
        (PRICES.replace("large", "larg"), "has no 'large', the type of node n1 (did you mean larg?)"),
    ],
)
def test_a_bad_price_file_is_refused_with_the_place(berth, text, error):
    said = berth.error("consolidate", "--prices", berth.write("prices.yaml", text), cluster=MIXED)
    assert said.startswith("error: prices.yaml") and error in said


def test_the_tables_say_what_goes_and_why_the_rest_stays(berth):
    cluster = with_owners(MIXED)
    result = berth.run("consolidate", "--prices", berth.write("prices.yaml", PRICES), cluster=cluster)
    assert result.code == 0 and "which saves 300.00 a month" in " ".join(result.out.split())
    assert "short of holding its pods" in " ".join(result.out.split())
    assert "Moving 1 pod empties 1 node." in berth.run("drain", "n1", cluster=cluster).out
    result = berth.run("drain", "n1", "n2", cluster=cluster)
    assert result.code == 1 and "Nothing was changed." in result.out


@pytest.mark.parametrize("command", [("drain", "n1"), ("consolidate",)])
def test_a_plan_without_the_budgets_is_unchecked(berth, command):
    result = berth.run(*command, cluster=with_owners(MIXED), without=["PodDisruptionBudget"])
    assert result.code == 1 and "PodDisruptionBudgets" in result.out
    assert "--apply needs a live cluster" in berth.error(*command, "--apply", cluster=MIXED)


def test_nodes_that_stay_because_an_owner_was_saved_in_part_are_unchecked(berth):
    cluster = complete(with_owners(MIXED))
    assert berth.json("consolidate", cluster=cluster, as_given=True)["unchecked"] == []
    in_part = [each | {"spec": {}} if each["kind"] == "ReplicaSet" else each for each in cluster]
    result = berth.run("consolidate", cluster=in_part, as_given=True)
    assert result.code == 1 and "More nodes might go" in " ".join(result.out.split())


@pytest.mark.parametrize("flags", [(), ("--survive", "node", "--at-max", "--headroom", "5")])
def test_a_lone_node_or_none_is_no_error(consolidate, flags):
    assert consolidate([node("n1"), replica("a", "n1")], *flags)["remove"] == []
    assert consolidate([])["remove"] == []


def test_a_large_cluster_is_planned_from_samples_of_its_nodes(ask):
    cluster = [*nodes(900, cpu="2"), *(replica(f"web-{n}", f"n{n}", "2") for n in range(1, 900))]
    assert routes(ask("drain", "n1", cluster=cluster)) == [("web-1", "n1", "n900")]


def test_the_sidecar_does_not_import_numpy():
    check = "import sys, extender.cli.main, extender.sidecar.app; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_one_node_that_a_loss_needs_keeps_no_other(consolidate):
    """The two nodes for `db` are the cheapest to empty, and only playing a loss shows that both must stay."""
    cluster = [*nodes(3), *(replica(f"web-{n}{m}x", f"n{n}", "500m") for n in (1, 2, 3) for m in (1, 2))]
    cluster += [node(f"a{n}", labels={"disk": "fast"}) for n in (1, 2)]
    cluster += [replica(f"db-{n}", f"a{n}", "500m", nodeSelector={"disk": "fast"}) for n in (1, 2)]
    plan = consolidate(cluster, "--survive", "node")
    assert plan["remove"] == ["n1", "n2", "n3"]


def test_the_pods_of_a_cordoned_node_use_up_headroom(consolidate):
    cordoned = node("old", taints=["node.kubernetes.io/unschedulable"])
    cordoned["spec"]["unschedulable"] = True
    plan = consolidate([*HALF_FULL, cordoned, replica("web-9", "old", "2")], "--headroom", "30")
    assert plan["remove"] == ["old"]


def test_a_pod_from_a_tainted_node_takes_no_headroom_from_the_others(consolidate):
    tolerant = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
    cluster = [node("n1"), replica("p", "n1", "2500m", **PINNED)]
    cluster += [node(f"s{n}", cpu="16", taints=["spot"]) for n in (1, 2)]
    cluster += [replica("big", "s1", "10", **tolerant, **PINNED), replica("a", "s2", "500m", **tolerant)]
    cluster[2]["spec"]["taints"].append({"key": "busy", "effect": "PreferNoSchedule"})
    plan = consolidate(cluster, "--headroom", "30")
    assert routes(plan) in ([], [("a", "s2", "s1")])


def test_a_waiting_pod_takes_no_headroom(consolidate):
    assert consolidate([*HALF_FULL, replica("late", None, "1")], "--headroom", "30")["remove"] == []


def test_a_waiting_pod_that_lacks_only_a_large_gap_keeps_its_share_of_the_room(consolidate):
    plan = consolidate([*HALF_FULL, replica("late", None, "3")])
    assert len(plan["remove"]) == 1
