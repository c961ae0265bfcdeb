"""Assumed pods, and waiting for the watch."""

from collections import Counter

import pytest

from extender.model.events import Kind
from tests.harness.objects import daemon_set, node, pod, stored
from tests.world import World

ALWAYS_COMING = {"taints": ["node.kubernetes.io/not-ready"]}


def guarded(*names, room=1):
    """Nodes with `room` cpu beside a reservation that never lapses."""
    return World(*(node(name, cpu=str(room + 1), **ALWAYS_COMING) for name in names), daemon_set(cpu="1"))


def asking(name):
    return stored(pod(name, cpu="1"))


def waits(world):
    return world.metric("berth_wait_duration_seconds_count")


def test_the_last_room_goes_to_one_of_two_pods_with_no_event_between():
    world = guarded("n1")
    assert (world.filter(asking("a")), world.filter(asking("b"))) == (["n1"], [])
    assert "pods on their way" in world.reasons["n1"]


def test_assumed_pods_do_not_matter_where_no_rule_of_berths_is_at_stake():
    world = World(node("n1", cpu="1"))
    assert (world.filter(asking("a")), world.filter(asking("b"))) == (["n1"], ["n1"])


@pytest.mark.parametrize("offered", ["full", "new"])
def test_kube_schedulers_word_is_final_where_no_rule_is_at_stake(offered):
    world = World(node("full", cpu="1"), pod("gone", node="full", cpu="1", ports=[80]))
    assert (world.filter(stored(pod(cpu="1", ports=[80])), [offered]), waits(world)) == ([offered], 0)


def test_berth_prefers_the_nodes_on_which_it_agrees():
    world = World(node("full", cpu="1"), node("free"), pod("gone", node="full", cpu="1"))
    assert world.filter(asking("a"), ["full", "new", "free"]) == ["free"]


def test_a_reservation_is_at_stake_only_on_its_own_node_and_on_unknown_ones():
    agent = daemon_set(cpu="1", nodeSelector={"kubernetes.io/hostname": "kept"})
    world = World(node("kept", cpu="1"), node("full", cpu="1"), pod("gone", node="full", cpu="1"), agent)
    assert (world.filter(asking("a"), ["kept", "full", "new"]), waits(world)) == (["full"], 0)


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({}, True),
        ({"labels": {"queue": "batch"}, "cpu": "1"}, False),
        ({"labels": {"queue": "batch.nightly"}, "cpu": "1"}, False),
        ({"labels": {"queue": "batch"}, "memory": "1Gi"}, True),
        ({"labels": {"queue": "weighted"}, "cpu": "1"}, True),
        ({"labels": {"queue": "closed"}}, False),
        ({"annotations": {"berth.internal/gang-size": "2"}}, False),
    ],
)
def test_a_stale_berth_refuses_only_the_pods_that_are_limited(options, passes):
    queues = {"root.batch": {"max": {"cpu": 8}}, "root.weighted": {"weight": 1}}
    world = World(node("n1"), policy={"queues": queues | {"root.closed": {"namespaces": ["other"]}}})
    world.stale = "the cluster is still loading"
    assert world.filter(stored(pod(**options))) == ["n1"] * passes


def test_a_snapshot_assumes_no_pod():
    world = World(node("n1", cpu="2"), daemon_set(cpu="1"), live=False)
    assert (world.filter(asking("a")), world.filter(asking("b"))) == (["n1"], ["n1"])


def test_an_assumed_pod_outlasts_a_late_event_and_the_volume_timeout_but_not_the_backstop():
    world = guarded("n1")
    first = world.add(pod("a", cpu="1"))
    world.filter(first)
    world.update(first, annotations={"touched": "yes"})
    for seconds in (60, 545):
        world.pass_time(seconds)
        assert world.filter(asking("b")) == []
    world.pass_time(60)
    assert world.filter(asking("b")) == ["n1"]


@pytest.mark.parametrize(
    "evidence",
    [
        lambda world, body: world.bind(body, "elsewhere"),
        lambda world, body: world.delete(body),
        lambda world, body: world.update(body, status={"phase": "Failed"}),
        lambda world, body: world.filter(body, ["n2"]),
        lambda world, body: world.relist(Kind.POD),
    ],
    ids=["bound", "deleted", "finished", "filtered again", "missing from a relist"],
)
def test_a_pod_stops_being_assumed_on_evidence(evidence):
    world, first = guarded("n1", "n2"), asking("a")
    assert world.filter(first, ["n1"]) == ["n1"]
    evidence(world, first)
    assert world.filter(asking("b"), ["n1"]) == ["n1"]


def test_a_deleted_pod_is_not_assumed():
    world, first = guarded("n1"), asking("a")
    world.delete(first)
    world.filter(first)
    assert world.filter(asking("b")) == ["n1"]


def test_contested_and_unseen_nodes_are_dropped_without_a_wait_when_others_remain():
    world = guarded("n1", "n2")
    world.filter(asking("a"), ["n1"])
    assert world.filter(asking("b"), ["new", "n1", "n2"]) == ["n2"]
    assert world.reasons["new"] == "node(s) were not yet known to Berth"
    assert waits(world) == 0


def test_a_stuck_assumed_pod_or_an_unknown_node_is_waited_for_once():
    world = guarded("n1")
    world.filter(asking("stuck"))
    for name in "bcd":
        assert world.filter(asking(name)) == []
    assert waits(world) == 1
    for name in "efg":
        assert world.filter(asking(name), ["new"]) == []
    assert waits(world) == 2


def test_waiting_has_a_budget():
    world = guarded("n1")
    began = world.now
    for number in range(60):
        world.filter(asking(f"p{number}"), [f"new-{number}"])
    assert 5 <= world.now - began <= 12


def test_replies_narrow_as_assumed_pods_pile_up_so_that_the_room_is_still_used():
    world = guarded(*(f"n{number}" for number in range(5)), room=20)
    replies = [world.filter(asking(f"p{number}")) for number in range(60)]
    assert [len(reply) for reply in replies] == [5] * 10 + [1] * 50
    assert max(Counter(name for reply in replies for name in reply).values()) == 20
    assert waits(world) == 0


def test_a_nominated_pod_passes_while_berth_still_sees_its_victim():
    world = World(node("n1", cpu="1"), pod("victim", node="n1", cpu="1"))
    assert world.filter(stored(pod("urgent", cpu="1", status={"nominatedNodeName": "n1"}))) == ["n1"]


def test_pods_passed_while_stale_count_once_berth_is_in_sync_again():
    world = guarded("n1")
    world.stale = "behind"
    assert world.filter(asking("a"), ["n1", "new"]) == ["n1", "new"]
    world.stale = None
    assert world.filter(asking("b")) == []


def test_only_a_version_that_the_watch_has_not_reached_puts_it_behind():
    world = guarded("n1")
    world.filter(pod("made-up"))
    assert not world.cluster.freshness.awaited()
    unseen = stored(pod("real"))
    world.filter(unseen)
    world.pass_time(10)
    assert world.cluster.freshness.behind_for() == 0
    world.cluster.freshness.awaited()[0].confirmed = True
    assert world.cluster.freshness.behind_for() >= 10
    world.send("ADDED", unseen)
    assert world.cluster.freshness.behind_for() == 0


def test_a_live_reply_is_kept_short_unless_no_node_passes():
    small = [node(f"n{number}", cpu="1") for number in range(150)]
    world = World(*small, node("large"), policy={"limitRatios": {"cpu": 1}})
    assert (world.filter(stored(pod(cpu="2"))), len(world.reasons)) == (["large"], 100)
    assert (world.filter(stored(pod(cpu="8"))), len(world.reasons)) == ([], 151)


def test_prioritize_reuses_filters_scores_only_for_the_same_pod_nodes_and_cluster():
    world = World(
        *(node(name) for name in "abc"), pod("x", node="a", cpu="2"), pod("y", node="b", cpu="1"), live=False
    )
    web = asking("web")
    afresh = world.prioritize(web)
    assert world.prioritize(web, world.filter(web)) == afresh == {"b": 5, "c": 10}
    assert world.prioritize(web, world.filter(web)[:2]) == {"b": 10}
    assert world.prioritize(stored(pod("huge", cpu="3")), world.filter(web)) == {"c": 10}
    passed = world.filter(web)
    world.add(pod("z", node="c", cpu="2"))
    world.pass_time(0.05)
    assert world.prioritize(web, passed) == {"b": 10}
