"""What a loss comes to while the nodes stay in the API, and how it is judged by workload."""

import pytest

from tests.analysis.simulate.clusters import (
    FITS_ONCE_DELETED,
    HOST,
    UNREADY,
    ZONE,
    budget,
    names,
    nodes,
    owner,
    replicas,
    zoned,
)
from tests.cli.commands import pod_term, required, spread, with_controllers
from tests.harness.objects import node, stored
from tests.harness.storage import among, attachment, bound_pair, mounts

THREE_ZONES = zoned(a="a", b="b", c="c")
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
FOR_A_WHILE = UNREACHABLE | {"tolerationSeconds": 300}


def lose(berth, cluster, which="a", *flags):
    return berth.json("simulate", "--outage", "--lose", which, *flags, cluster=cluster)


def states(answer):
    return [(each["wanted"], each["before"], each["after"], each["state"]) for each in answer["workloads"]]


def database(*zones, places=None):
    """It has a replica with a volume in each of the zones."""
    objects = []
    for number, zone in enumerate(zones):
        objects += bound_pair(f"data-{number}", among(ZONE, zone))
        pods = replicas("db", *(places or zones), kind="StatefulSet", volumes=mounts(f"data-{number}"))
        objects.append(pods[number])
    return objects


@pytest.mark.parametrize(("policy", "left"), [("Ignore", (4, "degraded")), ("Honor", (6, "whole"))])
def test_a_dark_zone_is_still_a_spread_domain(berth, policy, left):
    constraint = spread(ZONE, options={"nodeTaintsPolicy": policy}, app="web")
    cluster = [*THREE_ZONES, *replicas("web", *"aabbcc", topologySpreadConstraints=[constraint])]
    answer = berth.json("simulate", "--lose-each", ZONE, cluster=cluster)
    assert (len(answer["stranded"]), states(answer)) == (6 - left[0], [(6, 6, *left)])


@pytest.mark.parametrize(("key", "stranded"), [(ZONE, ["web-0"]), (HOST, [])])
def test_a_terminating_pod_still_repels_its_replacement(berth, key, stranded):
    apart = required("podAntiAffinity", pod_term(key, app="web"))
    answer = lose(berth, [*zoned(a="a", a2="a", b="b"), *replicas("web", "a", "b", affinity=apart)])
    assert (names(answer["stranded"]), FITS_ONCE_DELETED in answer["notes"]) == (stranded, bool(stranded))


@pytest.mark.parametrize(
    ("tolerations", "stays"),
    [
        ([FOR_A_WHILE], False),
        ([UNREACHABLE], True),
        ([{"operator": "Exists"}], True),
        ([FOR_A_WHILE, UNREACHABLE], False),
    ],
)
def test_a_pod_that_tolerates_the_taint_for_ever_is_never_evicted(berth, tolerations, stays):
    cluster = [*THREE_ZONES, *replicas("web", *"abc", tolerations=tolerations)]
    answer = lose(berth, cluster + replicas("other", "b", tolerations=[FOR_A_WHILE]))
    assert ["never evicted" in each["reasons"][0] for each in answer["stranded"]] == [True] * stays


@pytest.mark.parametrize(("entry", "stranded"), [("count/pods", ["web-0"]), ("pods", [])])
def test_a_pod_that_is_stuck_terminating_counts_only_as_an_object(berth, entry, stranded):
    pods, full = replicas("web", "a", "b"), {entry: "2"}
    template = {
        "metadata": {"labels": pods[0]["metadata"]["labels"]},
        "spec": replicas("web", None)[0]["spec"],
    }
    spec = {"replicas": 2, "template": template}
    replica_set = stored(owner("ReplicaSet", "web-5d8f") | {"spec": spec}, namespace="default")
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "team", "namespace": "default"},
    }
    quota |= {"spec": {"hard": full}, "status": {"used": full}}
    assert names(lose(berth, [*THREE_ZONES, replica_set, quota, *pods])["stranded"]) == stranded


def test_an_older_snapshot_lacks_the_seconds_of_the_default_toleration(berth):
    cluster = with_controllers([*THREE_ZONES, *replicas("web", "a", tolerations=[UNREACHABLE])])
    del cluster[-1]["spec"]["template"]["spec"]["tolerations"]
    assert lose(berth, cluster)["result"] == "fits"


def test_a_pod_that_lands_on_a_dark_node_never_starts(berth):
    anywhere = [FOR_A_WHILE, {"operator": "Exists", "effect": "NoSchedule"}]
    cluster = [node("a", cpu="64"), node("b", cpu="1"), *replicas("web", "a", cpu="1", tolerations=anywhere)]
    assert "placed on one" in lose(berth, cluster)["stranded"][0]["reasons"][0]


@pytest.mark.parametrize(("mode", "stranded"), [("ReadWriteOnce", ["web-0"]), ("ReadWriteMany", [])])
def test_a_volume_stays_attached_to_a_dark_node(berth, mode, stranded):
    cluster = [*THREE_ZONES, *bound_pair("data", accessModes=[mode]), attachment("pv-data", "a")]
    assert names(lose(berth, cluster + replicas("web", "a", volumes=mounts("data")))["stranded"]) == stranded


@pytest.mark.parametrize(
    ("dark", "alive", "evicts"), [(2, 1, True), (3, 3, True), (3, 2, False), (3, 0, True), (30, 21, True)]
)
def test_evictions_stop_when_most_of_a_small_zone_is_dark(berth, dark, alive, evicts):
    cluster = [node(f"n{n}", labels={ZONE: "a", "dark": str(n < dark)}) for n in range(dark + alive)]
    answer = lose(berth, [*cluster, *zoned(b="b"), *replicas("web", "n0")], "dark=True")
    assert ["evictions stop" in each["reasons"][0] for each in answer["stranded"]] == [True] * (not evicts)


def test_enough_new_nodes_let_the_evictions_go_on(berth):
    cluster = [*nodes("n1", "n2", "n3", "new"), *replicas("web", "n1")]
    answer = lose(berth, cluster, "n1,n2,n3", "--add", "new")
    assert (answer["result"], answer["addedNodes"]) == ("fits", 2)


@pytest.mark.parametrize(
    ("zones", "guard", "state", "code"),
    [
        ("abc", budget("other", maxUnavailable=0), "degraded", 0),
        ("ab", budget("other", maxUnavailable=0), "degraded", 1),
        ("a", budget("other", maxUnavailable=0), "down", 1),
        ("ab", budget("db", maxUnavailable=1), "degraded", 0),
        ("abc", budget("db", minAvailable="100%"), "degraded", 1),
        ("aabbc", budget("db", maxUnavailable=1), "degraded", 1),
    ],
)
def test_a_database_may_lose_the_replicas_that_its_budget_or_majority_allows(
    berth, zones, guard, state, code
):
    cluster = [*THREE_ZONES, *database(*zones), guard]
    answer = berth.json("simulate", "--lose-each", ZONE, cluster=cluster)
    assert [(each["workload"], each["state"]) for each in answer["workloads"]] == [
        ("StatefulSet default/db", state)
    ]
    assert (bool(answer["stranded"]), bool(answer["casualties"])) == (bool(code), not code)
    result = berth.run("simulate", "--lose-each", ZONE, cluster=cluster)
    assert (result.code, f"StatefulSet default/db  {state}" in result.out) == (code, True)


def test_replicas_that_are_unready_or_missing_are_no_part_of_a_majority(berth):
    cluster = [*THREE_ZONES, *database(*"abc")]
    five = stored(owner("StatefulSet", "db") | {"spec": {"replicas": 5}}, namespace="default")
    answer = lose(berth, [*cluster, five])
    assert (answer["result"], states(answer)) == ("stranded", [(5, 3, 2, "degraded")])
    cluster[-1] = cluster[-1] | {"status": UNREADY}
    answer = lose(berth, cluster)
    assert (answer["result"], states(answer)) == ("stranded", [(3, 2, 1, "degraded")])


@pytest.mark.parametrize(("cpu", "stranded"), [("4", []), ("1", ["db-0"])])
def test_a_replica_that_its_volume_lets_move_needs_room_once_its_node_is_deleted(berth, cpu, stranded):
    pods = replicas("db", *"abc", kind="StatefulSet", cpu="3", volumes=mounts("data"))[:1]
    pods += replicas("db", *"abc", kind="StatefulSet", cpu="3")[1:]
    cluster = [*THREE_ZONES, node("a2", cpu=cpu, labels={ZONE: "a"}), *bound_pair("data", among(ZONE, "a"))]
    answer = lose(berth, cluster + pods)
    assert (names(answer["stranded"]), answer["loss"]) == (stranded, "deletion" if stranded else "outage")
    assert names(answer["casualties"]) == ([] if stranded else ["db-0"])


def test_a_majority_does_not_excuse_a_lack_of_room(berth):
    answer = lose(berth, [*THREE_ZONES, *replicas("web", *"abc", cpu="3")])
    assert (names(answer["stranded"]), states(answer)) == (["web-0"], [(3, 3, 2, "degraded")])
