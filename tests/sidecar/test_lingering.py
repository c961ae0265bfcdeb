"""Pods that pass filter and are bound late or never: volumes, nominations, PodGroups and refused bindings."""

import pytest

from extender.state.assumed import DOUBT_SECONDS, LATE_WATCH_SECONDS
from extender_core.ledger import Plane
from tests.harness.objects import daemon_set, node, pod, stored
from tests.harness.volumes import SELECTED_NODE, mounting, slow_claim
from tests.world import World

NODES = [f"n{number}" for number in range(5)]
QUEUE_OF_TWO = {"queues": {"root": {"max": {"cpu": 2}}}}
GROUPS = [{"schedulingGroup": {"podGroupName": "job"}}, {"workloadRef": {"name": "job", "podGroup": "all"}}]


def room_for_one_on_each():
    nodes = (node(name, cpu="2", taints=["node.kubernetes.io/not-ready"]) for name in NODES)
    return World(*nodes, daemon_set(cpu="1"))


def failed(reason):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


def assumed_on(world):
    return [name for name in world.cluster.nodes if world.amounts(Plane.ASSUMED, name)]


@pytest.mark.parametrize(
    "spec", [{"volumes": mounting("data")}, {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}]
)
def test_a_pod_that_may_bind_slowly_gets_one_node_only_where_a_rule_is_at_stake(spec):
    assert len(room_for_one_on_each().filter(stored(pod(cpu="1", **spec)))) == 1
    assert World(*map(node, NODES)).filter(stored(pod(cpu="1", **spec))) == NODES


def test_a_selected_node_shrinks_an_assumed_pod_to_that_node():
    world = World(*map(node, NODES))
    claim = world.add(slow_claim("data"))
    world.filter(world.add(pod(cpu="1", volumes=mounting("data"))))
    assert assumed_on(world) == NODES
    world.update(claim, annotations={SELECTED_NODE: "n3"})
    assert assumed_on(world) == ["n3"]


def test_a_pod_that_is_assumed_and_nominated_counts_once_and_keeps_its_nomination():
    world = World(*map(node, NODES), policy=QUEUE_OF_TWO)
    first = world.add(pod("first", cpu="1"))
    world.filter(first)
    first = world.update(first, status={"nominatedNodeName": "n2"})
    assert assumed_on(world) == ["n2"]
    assert world.filter(stored(pod("second", cpu="1"))) == NODES
    assert world.filter(stored(pod("third", cpu="1"))) == []

    assert world.filter(first, ["unknown"]) == []
    assert world.cluster.pod_named("default", "first").nominated == "n2"
    assert world.cluster.usage.by_queue["root"]["cpu"] == 1000


def test_a_late_nomination_does_not_move_a_pod_off_the_nodes_that_it_was_given():
    world = room_for_one_on_each()
    woken = world.add(pod("woken", cpu="1"))
    assert world.filter(woken, ["n0"]) == ["n0"]
    world.update(woken, status={"nominatedNodeName": "n1"})
    assert world.filter(stored(pod("second", cpu="1")), ["n0", "n1"]) == ["n1"]


def wait_for_a_volume(world):
    claim = world.add(slow_claim("data"))
    slow = world.add(pod("slow", cpu="2", volumes=mounting("data")))
    assert world.filter(slow) == ["n1"]
    return slow, world.update(claim, annotations={SELECTED_NODE: "n1"})


@pytest.mark.parametrize(
    "evidence",
    [
        lambda world, slow, claim: world.update(slow, status=failed("SchedulerError")),
        lambda world, slow, claim: world.update(slow, deletionTimestamp="2025-01-01T00:00:00Z"),
        lambda world, slow, claim: world.update(claim, annotations={}),
        lambda world, slow, claim: world.delete(claim),
    ],
    ids=["binding failed", "pod terminating", "provisioner gave up", "claim deleted"],
)
def test_a_pod_whose_volume_will_not_come_gives_its_room_back_without_being_filtered_again(evidence):
    world = World(node("n1"), policy=QUEUE_OF_TWO)
    slow, claim = wait_for_a_volume(world)
    world.pass_time(LATE_WATCH_SECONDS)
    evidence(world, slow, claim)
    world.pass_time(DOUBT_SECONDS)
    assert world.filter(stored(pod("healthy", cpu="1"))) == ["n1"]


def test_late_news_of_an_earlier_attempt_takes_no_room_from_a_pod_that_waits_for_a_volume():
    world = World(node("n1"), policy=QUEUE_OF_TWO)
    slow, claim = wait_for_a_volume(world)
    slow = world.update(slow, status=failed("Unschedulable"))
    world.update(claim, annotations={})
    world.update(claim, annotations={SELECTED_NODE: "n1"})
    world.pass_time(60)
    world.update(slow, annotations={"touched": "yes"})
    world.pass_time(60)
    assert assumed_on(world) == ["n1"]


def test_a_nominated_pod_that_passes_filter_counts_once():
    world = World(*map(node, NODES), policy=QUEUE_OF_TWO)
    assert world.filter(world.add(pod("first", cpu="1", status={"nominatedNodeName": "n1"})), ["n1"])
    assert world.filter(stored(pod("second", cpu="1"))) == NODES


@pytest.mark.parametrize("group", GROUPS)
def test_all_members_of_a_pod_group_pass_without_waiting_for_the_watch(group):
    world = room_for_one_on_each()
    members = [world.add(pod(f"member-{number}", cpu="1", **group)) for number in range(6)]
    # Topology-aware scheduling goes through the group once for each placement.
    for _ in range(2):
        assert sorted(name for each in members[:5] for name in world.filter(each)) == NODES
        assert world.filter(members[5]) == []
    assert world.metric("berth_wait_duration_seconds_count") == 0


def test_a_pod_group_that_fails_gives_its_room_back_each_time():
    world = room_for_one_on_each()
    members = [world.add(pod(f"member-{number}", cpu="1", **GROUPS[0])) for number in range(5)]
    for attempt in range(2):
        assert all(map(world.filter, members))
        if not attempt:
            members = [world.update(each, status=failed("Unschedulable")) for each in members]
        assert assumed_on(world) == NODES
        world.pass_time(DOUBT_SECONDS)
        assert assumed_on(world) == []


def test_a_healthy_pod_gets_the_room_of_pods_whose_bindings_keep_failing():
    world = World(node("n1"), policy=QUEUE_OF_TWO)
    refused = world.add(pod("refused", cpu="2", priority=9, status=failed("SchedulerError")))
    healthy = world.add(pod("healthy", cpu="1"))
    assert (world.filter(refused), world.filter(healthy)) == (["n1"], [])
    world.pass_time(DOUBT_SECONDS)
    assert world.woken() == ["healthy"]
    assert (world.filter(refused), world.filter(healthy)) == ([], ["n1"])


def test_a_failing_pod_does_not_renew_its_hold_while_a_healthy_pod_waits():
    world = World(node("n1"), policy=QUEUE_OF_TWO)
    refused, healthy = world.add(pod("refused", cpu="2")), world.add(pod("healthy", cpu="1"))
    assert [world.filter(each) for each in (refused, healthy, refused)] == [["n1"], [], []]
    assert (world.woken(), world.filter(healthy)) == (["healthy"], ["n1"])


@pytest.mark.parametrize("policy", [QUEUE_OF_TWO, {"limitRatios": {"cpu": 0.25}}], ids=["queue", "node"])
def test_failing_pods_do_not_take_turns_in_the_room_that_a_larger_pod_needs(policy):
    world = World(node("n1", cpu="8"), policy=policy)
    first, second = (world.add(pod(name, cpu="1", status=failed("SchedulerError"))) for name in "ab")
    healthy = world.add(pod("healthy", cpu="2"))
    assert (world.filter(first), world.filter(healthy)) == (["n1"], [])
    assert (world.filter(second), world.woken()) == ([], [])
    world.pass_time(DOUBT_SECONDS)
    assert (world.woken(), world.filter(healthy)) == (["healthy"], ["n1"])


def turns_beside_a_backlog(names, seconds):
    """When each failing pod passes filter, while a healthy pod always waits and one ends every 5 seconds."""
    world, turns = World(node("n1"), policy=QUEUE_OF_TWO), []
    running = world.add(pod("running", node="n1", cpu="2"))
    waiting = {
        name: world.add(pod(name, cpu="2", priority=9, status=failed("SchedulerError"))) for name in names
    }
    for name, body in waiting.items():
        assert world.filter(body) == []
        waiting[name] = world.update(body, status=failed("Unschedulable"))
    for now in range(0, seconds, 5):
        waiting[f"healthy-{now}"] = world.add(pod(f"healthy-{now}", cpu="2"))
        assert world.filter(waiting[f"healthy-{now}"]) == []
        world.delete(running)
        (name,) = world.woken()
        assert world.filter(waiting[name]) == ["n1"]
        if name in names:
            turns.append((name, now))
            body = world.update(waiting[name], status=failed("SchedulerError"))
            assert world.filter(body) == []
            waiting[name] = world.update(body, status=failed("Unschedulable"))
            (name,) = world.woken()
            assert world.filter(waiting[name]) == ["n1"]
        running = world.bind(waiting.pop(name), "n1")
        world.pass_time(5)
    return turns


def test_a_pod_whose_binding_failed_gets_another_turn_though_healthy_pods_always_wait():
    assert turns_beside_a_backlog(["a"], 125) == [("a", 60), ("a", 120)]


def test_pods_whose_bindings_keep_failing_get_their_turns_one_at_a_time():
    assert turns_beside_a_backlog(["a", "b", "c"], 155) == [("a", 60), ("b", 90), ("c", 120), ("a", 150)]


def test_a_failing_pod_is_not_held_for_a_pod_that_would_have_no_room_anyway():
    world = World(node("n1"), policy=QUEUE_OF_TWO)
    first, second = (world.add(pod(name, cpu="1", status=failed("SchedulerError"))) for name in "ab")
    too_large = world.add(pod("too-large", cpu="3"))
    assert [world.filter(each) for each in (first, too_large, second)] == [["n1"], [], ["n1"]]


def test_a_pod_that_failed_once_keeps_its_room_while_the_bindings_before_it_are_written():
    world = World(node("n1", cpu="64"))
    ahead = [world.add(pod(f"ahead-{number}", cpu="1")) for number in range(5)]
    for each in (*ahead, world.add(pod("retried", cpu="1", status=failed("SchedulerError")))):
        world.filter(each)
    for each in ahead:
        world.pass_time(DOUBT_SECONDS - 1)
        world.bind(each, "n1")
    assert [each.pod.name for each in world.cluster.assumed] == ["retried"]
    world.pass_time(DOUBT_SECONDS)
    assert len(world.cluster.assumed) == 0


def test_a_doubted_pod_that_turns_out_to_be_bound_keeps_its_room_until_it_ends():
    world = World(*map(node, NODES))
    retried = world.add(pod("retried", cpu="1", status=failed("SchedulerError")))
    world.filter(retried)
    world.bound_unseen["retried"] = "n3"
    world.pass_time(DOUBT_SECONDS)
    assert assumed_on(world) == ["n3"]
    world.filter(retried, ["n1"])
    assert assumed_on(world) == ["n1", "n3"]
    world.bound_unseen.clear()
    world.pass_time(DOUBT_SECONDS)
    assert assumed_on(world) == []


def test_an_answer_about_an_earlier_attempt_takes_no_room_from_a_later_one():
    world = World(node("n1"))
    retried = world.add(pod("retried", cpu="1", status=failed("SchedulerError")))
    world.filter(retried)
    world.now += DOUBT_SECONDS
    (asked,) = world.cluster.assumed.overdue()
    world.filter(retried)
    world.cluster.resolve_doubt(asked, None)
    assert assumed_on(world) == ["n1"]


@pytest.mark.parametrize("group", [{}, GROUPS[0]], ids=["alone", "in a PodGroup"])
@pytest.mark.parametrize("status", [{}, {"nominatedNodeName": "n0"}], ids=["plain", "nominated"])
def test_a_pod_that_is_tried_again_after_an_outage_is_on_both_nodes_and_counts_once(group, status):
    world = World(*map(node, NODES), policy=QUEUE_OF_TWO)
    first = world.add(pod("first", cpu="1", status=status, **group))
    world.filter(first, ["n0"])
    world.lost_contact_at = world.now
    world.pass_time(1)
    assert (world.filter(first, ["n1"]), world.filter(first, ["unknown"])) == (["n1"], [])
    assert assumed_on(world) == ["n0", "n1"]
    assert [world.filter(stored(pod(name, cpu="1")), ["n4"]) for name in "ab"] == [["n4"], []]
    world.pass_time(DOUBT_SECONDS)
    assert assumed_on(world) == ["n4"]


@pytest.mark.parametrize("spec", [{}, {"volumes": mounting("data")}], ids=["plain", "with a volume"])
def test_a_pod_group_that_is_tried_again_after_an_outage_keeps_all_of_its_new_attempt(spec):
    world = World(*map(node, NODES))
    a, b, c = (world.add(pod(name, cpu="1", **spec, **GROUPS[0])) for name in "abc")
    assert (world.filter(a, ["n0"]), world.filter(b, ["n1"])) == (["n0"], ["n1"])
    world.lost_contact_at = world.now
    world.pass_time(1)
    for member, name in ((a, "n2"), (c, "n3"), (b, "n4")):
        world.filter(member, [name])
    assert assumed_on(world) == NODES
    world.pass_time(DOUBT_SECONDS)
    assert assumed_on(world) == ["n2", "n3", "n4"]


def test_a_pod_that_waits_for_a_volume_gives_up_the_nodes_of_attempts_that_did_not_bind_it():
    world = room_for_one_on_each()
    slow = world.add(pod("slow", cpu="1", volumes=mounting("data")))
    world.filter(slow, ["n0"])
    world.lost_contact_at = world.now
    for name in NODES[1:]:
        world.pass_time(10)
        world.filter(slow, [name])
    assert assumed_on(world) == ["n4"]


def test_assumed_pods_count_against_plain_room_just_after_another_scheduler_binds_there():
    world = World(node("n1", cpu="3"))
    ours = {"cpu": "1", "schedulerName": "berth"}
    world.add(pod("theirs", node="n1", cpu="1"))
    assert [world.filter(stored(pod(name, **ours))) for name in "abc"] == [["n1"], ["n1"], []]
    world.pass_time(10)
    assert world.filter(stored(pod("c", **ours))) == ["n1"]


def test_a_scheduler_that_binds_no_more_pods_is_forgotten_while_others_go_on():
    world = World(node("n1"))
    for number in range(10):
        world.add(pod(f"p{number}", node="n1", schedulerName=f"scheduler-{number}"))
        world.pass_time(6)
    assert list(world.cluster.foreign.by_scheduler) == ["scheduler-9"]


def test_a_wake_up_after_a_refusal_on_a_sample_names_a_node():
    sample = [f"n{number}" for number in range(100)]
    nodes = [*(node(name, cpu="1") for name in sample), node("large")]
    world = World(*nodes, policy={"limitRatios": {"cpu": 0.5}})
    assert world.filter(world.add(pod("web", cpu="1")), sample) == []
    world.pass_time(1)
    assert world.woken() == ["web"]
    assert (
        world.extender.state.unschedulable.take_nomination(world.cluster.pod_named("default", "web"))
        == "large"
    )


def test_a_pod_that_waits_for_a_volume_is_assumed_again_after_a_restart():
    claim = stored(slow_claim("data"), annotations={SELECTED_NODE: "n3"})
    assert assumed_on(World(*map(node, NODES), claim, pod(cpu="1", volumes=mounting("data")))) == ["n3"]
