"""A pod may have a node and still not start, and one move may change what the next one finds."""

import pytest

from tests.analysis.simulate.test_combined_flags import PARALLEL, disks, scaled_database
from tests.cli.commands import complete, pod_term, required
from tests.disruption.clusters import owner, replica, waiting_on, with_owners, worker
from tests.disruption.test_emptying import HOST, PINNED, nodes, routes
from tests.harness.objects import deployment, node, pod_spec, stored, taint
from tests.harness.storage import attachment, bound_pair, claim, mounts

DATA = {"volumes": mounts("data")}
MODES = pytest.mark.parametrize(("mode", "is_held"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])


@pytest.fixture
def ask(berth):
    def ask(*arguments, cluster, **files):
        return berth.json(*arguments, cluster=complete(with_owners(cluster)), as_given=True, **files)

    return ask


def disk(mode="ReadWriteOnce"):
    return [*bound_pair("data", accessModes=[mode]), attachment("pv-data", "n1")]


@MODES
@pytest.mark.parametrize("command", [("drain", "n1"), ("consolidate", "-l", "role=worker"), ("make-room",)])
def test_a_pod_stays_with_another_that_keeps_its_volume_attached(ask, command, mode, is_held):
    cluster = [
        worker("n1"),
        node("n2"),
        *disk(mode),
        *(replica(f"web-{n}", "n1", "2", **DATA) for n in (1, 2)),
    ]
    cluster += waiting_on("n1") if command == ("make-room",) else [replica("api", "n2", "0")]
    plan = ask(*command, cluster=cluster)
    assert bool(plan["moves"]) != is_held
    assert ("shares the ReadWriteOnce claim data with default/web-" in str(plan)) == is_held


def test_the_only_user_of_a_volume_moves(ask):
    cluster = [*nodes(2), *disk(), replica("web", "n1", **DATA)]
    assert routes(ask("drain", "n1", "--allow-downtime", cluster=cluster)) == [("web", "n1", "n2")]


@pytest.mark.parametrize(("most", "kept"), [(3, 3), (4, 4)])
def test_a_loss_after_a_plan_is_judged_by_the_replicas_that_an_autoscaler_wants(ask, most, kept):
    cluster = [*nodes(5, cpu="16"), *scaled_database(["n1", "n2"], most, PARALLEL)]
    assert len(ask("consolidate", "--at-max", "--survive", "node", cluster=cluster)["kept"]) == kept


def unreachable(name):
    made = node(name, taints=[taint("node.kubernetes.io/unreachable")])
    made["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return made


def terminating(pod):
    pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return pod


def waiting_for_room(first_node, mode):
    """Moving one pod from n2 to n3 would give `new` a node. `old` has its claim on n1."""
    others = [replica(f"api-{n}", f"n{n}", "2") for n in (2, 3)]
    old, new = replica("old", "n1", "2", **DATA, **PINNED), replica("new", None, "3", **DATA)
    return [first_node, node("n2"), node("n3"), *disk(mode), *others, old, new]


@MODES
@pytest.mark.parametrize("first_node", [node("n1"), unreachable("n1")], ids=["ready", "unreachable"])
def test_no_room_is_made_where_a_pods_volume_would_not_follow(ask, first_node, mode, is_held):
    cluster = waiting_for_room(first_node, mode)
    plan = ask("make-room", "pod/new", cluster=cluster)
    assert (bool(plan["unresolved"]), bool(plan["moves"])) == (is_held, not is_held)
    assert ("plans a safe move" in str(ask("pending", cluster=cluster))) != is_held


def test_room_is_made_on_the_node_that_has_the_volume(ask):
    cluster = [*nodes(3), *disk(), replica("old", "n1", **DATA), replica("new", None, "3", **DATA)]
    cluster += [replica("api-1", "n1", "1"), replica("api-2", "n1", "1")]
    cluster += [replica(f"web-{n}", f"n{n}", "2") for n in (2, 3)]
    assert [each["from"] for each in ask("make-room", "pod/new", cluster=cluster)["moves"]] == ["n1", "n1"]


def test_a_remedy_that_would_leave_the_volume_behind_says_so_and_comes_last(ask):
    answer = ask("explain", "new", cluster=waiting_for_room(node("n1"), "ReadWriteOnce"))
    held = "default/old keeps the ReadWriteOnce claim data attached to n1"
    first, *others = answer["remedies"]
    assert first == "Lower its cpu request to 2. It then fits on n1."
    assert others and all(held in each for each in others) and held in answer["notes"][-1]


@pytest.mark.parametrize(
    ("first_node", "is_advised"), [(node("n1", cpu="1"), True), (unreachable("n1"), False)]
)
def test_no_remedy_removes_a_pod_that_would_never_stop(ask, first_node, is_advised):
    pods = [terminating(replica("old", "n1", **DATA)), replica("new", None, "2", **DATA)]
    answer = ask("explain", "new", cluster=[first_node, node("n2"), *disk("ReadWriteOncePod"), *pods])
    assert ("default/old from n1" in str(answer["remedies"])) == is_advised


@MODES
def test_capacity_counts_only_the_node_that_has_a_shared_volume(ask, mode, is_held):
    answer = ask("capacity", "pod/web", cluster=[*nodes(2), *disk(mode), replica("web", "n1", **DATA)])
    assert (answer["nodes"], answer["exact"]) == (
        ({"n1": 3}, False) if is_held else ({"n1": 3, "n2": 4}, True)
    )


@MODES
def test_the_first_replica_takes_a_new_volume_to_one_node(ask, mode, is_held):
    release = [claim("data", "disk", accessModes=[mode]), deployment(cpu="1", **DATA)]
    assert ask("capacity", cluster=disks(n1="a", n2="a"), manifest=release)["replicas"] == (
        4 if is_held else 8
    )


def ordered(cpu, *places):
    template = {"metadata": {"labels": {"app": "db"}}, "spec": pod_spec(cpu=cpu)}
    made = owner("db", "StatefulSet") | {"spec": {"replicas": len(places), "template": template}}
    pods = (replica(f"db-{n}", at, cpu, owner=made) for n, at in enumerate(places))
    return [stored(made, namespace="default"), *pods]


def test_an_ordered_stateful_sets_last_pod_is_left_pending_first(ask):
    cluster = [*nodes(3, cpu="2"), *ordered("2", "n2", "n1", "n3")]
    plan = ask("drain", "n1", "n2", "--allow-pending", cluster=cluster)
    assert routes(plan) == [("db-1", "n1", None), ("db-0", "n2", None)]
    cluster = [worker("n1"), node("n2", cpu="2"), *waiting_on("n1", cpu="4"), *ordered("2", "n1", "n1", "n2")]
    plan = ask("make-room", "--allow-pending", cluster=cluster)
    assert routes(plan) == [("db-1", "n1", None), ("db-0", "n1", None)]


@pytest.mark.parametrize(("cpu", "removed"), [("1", 0), ("2", 1)])
def test_a_pending_pod_takes_the_room_of_a_pod_that_makes_way(ask, cpu, removed):
    apart = required("podAntiAffinity", pod_term(HOST, app="db"))
    cluster = [*(worker(f"n{n}") for n in (1, 2)), node("n3"), node("n4")]
    cluster += [replica(f"web-{at}{n}", at) for at in ("n1", "n2") for n in range(4)]
    cluster += [replica(f"db-{at}", at, affinity=apart) for at in ("n3", "n4")]
    cluster += [replica(f"late-{n}", None, cpu, nodeSelector={"role": "worker"}) for n in range(3 - int(cpu))]
    assert len(ask("consolidate", "-l", "!role", cluster=cluster)["remove"]) == removed


@pytest.mark.parametrize(("app", "finishes"), [("web", False), ("other", True)])
def test_a_pending_pod_follows_the_pod_that_it_has_an_affinity_for(ask, app, finishes):
    near = required("podAffinity", pod_term(HOST, app=app))
    cluster = [*nodes(2), *(replica(f"web-{n}", "n1", "1500m") for n in (1, 2))]
    cluster += [replica("cache", None, "2", affinity=near)]
    assert bool(ask("drain", "n1", cluster=cluster)["moves"]) == finishes


@pytest.mark.parametrize(("cpu", "in_the_way"), [("4", ["default/urgent"]), ("8", [])])
def test_a_pod_that_is_nominated_to_a_drained_node_needs_another(ask, cpu, in_the_way):
    urgent = replica("urgent", None, "4", priority=100)
    urgent["status"] = {"phase": "Pending", "nominatedNodeName": "n1"}
    cluster = [
        node("n1"),
        node("n2", cpu=cpu),
        urgent,
        terminating(replica("old", "n1", "4")),
        replica("web", "n2"),
    ]
    assert [each["pod"] for each in ask("drain", "n1", cluster=cluster)["unresolved"]] == in_the_way


@pytest.mark.parametrize(
    ("first_node", "in_the_way"), [(node("n1"), []), (unreachable("n1"), ["default/old"])]
)
def test_a_drain_does_not_finish_while_a_pod_can_never_stop(ask, first_node, in_the_way):
    plan = ask("drain", "n1", cluster=[first_node, node("n2"), terminating(replica("old", "n1"))])
    assert [each["pod"] for each in plan["unresolved"]] == in_the_way


def stopping_database(at):
    made, pod = ordered("3", at)
    return [made, terminating(pod)]


@pytest.mark.parametrize(
    ("others", "removed"),
    [
        ([unreachable("n3"), replica("api", "n3", "3")], 0),
        ([unreachable("n3"), *stopping_database("n3")], 0),
        ([node("n3", unschedulable=True), *stopping_database("n3")], 0),
        # Its ReplicaSet has made the replacement already, if it wants one.
        ([unreachable("n3"), terminating(replica("api", "n3", "3"))], 1),
    ],
)
def test_room_is_kept_for_a_replacement_that_is_yet_to_be_made(ask, others, removed):
    cluster = [*nodes(2), replica("web-1", "n1"), replica("web-2", "n2"), *others]
    assert len(ask("consolidate", cluster=cluster)["remove"]) == removed
