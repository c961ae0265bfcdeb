"""Which refused pods are woken, and which may preempt."""

import pytest

from tests.harness.devices import claim, device_class, from_claims, gpu_node
from tests.harness.objects import daemon_set, node, pod, stored
from tests.scheduling.devices.test_device_cases import allocated
from tests.world import World


def queue(most):
    return {"queues": {"root": {"max": {"cpu": most}}}}


def refuse(world, name, nodes=None, **options):
    body = world.add(pod(name, **{"cpu": "1"} | options))
    assert world.filter(body, nodes) == []
    return body


def test_a_pod_is_woken_once_when_a_reservation_lapses():
    world = World(node("n1", cpu="1"), daemon_set(cpu="1"))
    refuse(world, "web")
    assert world.woken() == []
    world.pass_time(300)
    assert (world.woken(), world.woken()) == (["web"], [])


def test_a_pod_is_woken_when_a_claim_settles_elsewhere_or_its_node_is_seen():
    world = World(node("n1", cpu="2"), daemon_set(cpu="1"))
    first = world.add(pod("first", cpu="1"))
    world.filter(first)
    refuse(world, "contested")
    refuse(world, "early", ["n2"])
    world.bind(first, "elsewhere")
    assert world.woken() == ["contested"]
    world.add(node("n2"))
    assert world.woken() == ["early"]


def test_room_on_a_node_that_it_was_not_offered_wakes_no_pod():
    world = World(node("n1", cpu="1"), node("n2"), daemon_set(cpu="1"))
    refuse(world, "web", ["n1"])
    world.pass_time(60)
    assert world.woken() == []


def test_room_for_three_wakes_three_by_priority_then_age():
    world = World(node("n1", cpu="64"), policy=queue(0))
    for number in range(20):
        refuse(world, f"p{number}", priority=int(number == 9))
    world.set_policy(queue(3))
    assert (world.woken(), world.woken()) == (["p9", "p0", "p1"], [])

    # They never came back, so the room goes to the next.
    world.pass_time(15)
    assert world.woken() == ["p2", "p3", "p4"]


def test_room_on_a_node_for_two_wakes_two():
    world = World(node("n1"), policy={"limitRatios": {"cpu": 0.1}})
    for number in range(5):
        refuse(world, f"p{number}")
    world.set_policy({"limitRatios": {"cpu": 0.5}})
    assert world.woken() == ["p0", "p1"]


def test_a_small_pod_is_not_stuck_behind_a_large_one():
    world = World(node("n1"), policy=queue(0))
    refuse(world, "large", cpu="2")
    refuse(world, "small")
    world.set_policy(queue(1))
    assert world.woken() == ["small"]


@pytest.mark.parametrize("when", ["before it is woken", "afterwards"])
@pytest.mark.parametrize("loss", ["device", "cordon"])
def test_no_room_is_kept_for_a_woken_pod_that_kube_scheduler_will_refuse(loss, when):
    gpu, devices = map(stored, gpu_node("gpu", 1, cpu="4"))
    world = World(gpu, devices, device_class(), claim("own"), policy={"limitRatios": {"cpu": 0.1}})
    refuse(world, "first", resourceClaims=from_claims("own"))
    refuse(world, "second", cpu="900m", tolerations=[{"operator": "Exists"}])

    def lose_room():
        if loss == "cordon":
            world.update(gpu, spec={"unschedulable": True})
        else:
            rival = stored(pod("rival", node="gpu", resourceClaims=from_claims("other")))
            world.add(allocated(claim("other"), "gpu", [0], rival))

    world.set_policy({"limitRatios": {"cpu": 0.25}})
    if when == "afterwards":
        assert world.woken() == ["first"]
    lose_room()
    world.pass_time(1)
    assert world.woken()[-1:] == ["second"]


def test_a_woken_pod_has_room_kept_on_another_node_if_the_offered_one_is_lost():
    offered = stored(node("n1"))
    world = World(offered, node("n2"), policy=queue(0))
    refuse(world, "first", ["n1"])
    refuse(world, "second")
    world.update(offered, spec={"unschedulable": True})
    world.set_policy(queue(1))
    assert world.woken() == ["first"]
    world.pass_time(1)
    assert (world.woken(), [each.node for each in world.cluster.placeholders.woken.values()]) == ([], ["n2"])


@pytest.mark.parametrize("seconds", [1, 2])
def test_the_pod_that_was_woken_last_is_the_one_to_lose_its_room(seconds):
    world = World(node("n1"), policy=queue(0))
    refuse(world, "first")
    refuse(world, "second")
    for most, name in enumerate(["first", "second"], 1):
        world.set_policy(queue(most))
        assert world.woken() == [name]
        world.pass_time(0.25)
    for second in range(1, seconds + 1):
        world.set_policy(queue(1 if second == seconds else 2))
        world.pass_time(1)
        assert world.woken() == []
    assert [each.pod.name for each in world.cluster.placeholders.woken.values()] == ["first"]


def test_many_placeholders_are_examined_a_few_at_a_time():
    """The sweep rests for nine times as long as it has worked, so a long one would delay every wake-up."""
    only = stored(node("n1", cpu="100"))
    world = World(only, policy=queue(0))
    for number in range(50):
        refuse(world, f"p{number}")
    world.set_policy(queue(50))
    assert len(world.woken()) == 50
    world.update(only, spec={"unschedulable": True})
    for left in (10, 0):
        world.pass_time(1)
        assert (world.woken(), len(world.cluster.placeholders.woken)) == ([], left)


def test_a_pod_that_was_deleted_or_bound_is_forgotten():
    world = World(node("n1"), policy=queue(0))
    world.delete(refuse(world, "deleted"))
    world.bind(refuse(world, "bound"), "n1")
    assert len(world.cluster.waiting.refused) == 0


def test_switching_to_shadow_wakes_the_pods_that_were_held():
    world = World(node("n1"), policy=queue(0))
    refuse(world, "a")
    refuse(world, "b")
    world.set_policy(queue(0) | {"mode": "shadow"})
    assert world.woken() == ["a", "b"]


def test_a_pod_refused_on_a_sample_is_retried_with_back_off_until_the_cluster_is_covered():
    sample = [f"n{number}" for number in range(100)]
    world = World(
        *(node(name, cpu="1") for name in sample), node("large"), policy={"limitRatios": {"cpu": 0.5}}
    )
    web, pauses = refuse(world, "web", sample), []
    for _ in range(6):
        refused_at = world.now
        while not (woken := world.woken()) and world.now < refused_at + 20:
            world.pass_time(0.25)
        pauses += [world.now - refused_at] * len(woken)
        world.filter(web, sample)
    assert pauses == [0.25, 0.5, 1, 2]


def test_preempt_keeps_only_the_nodes_where_the_pod_would_then_pass():
    victims = {name: stored(pod(name, node=name, cpu="2")) for name in ("kept", "free")}
    nodes = [node("kept", cpu="2", labels={"agent": "yes"}), node("free", cpu="2")]
    world = World(*nodes, *victims.values(), daemon_set(cpu="1", nodeSelector={"agent": "yes"}))
    urgent = world.add(pod("urgent", cpu="2"))
    assert world.preempt(urgent, kept=[victims["kept"]], free=[victims["free"]]) == ["free"]
    assert world.cluster.ledger.available("free")["cpu"] == 0


def test_evicting_a_daemon_pod_frees_nothing():
    agent = stored(daemon_set(cpu="1"))
    victim = stored(pod("agent-x", owner=agent, node="n1", cpu="1"))
    world = World(node("n1", cpu="1"), agent, victim)
    assert world.preempt(world.add(pod("urgent", cpu="1")), n1=[victim]) == []
    assert not world.cluster.reservations.by_node


def test_a_node_without_victims_is_kept_only_if_some_would_help():
    holder = stored(pod("holder", node="n1", cpu="1"))
    world = World(node("n1"), node("n2"), holder, policy=queue(1))
    urgent = world.add(pod("urgent", cpu="1", priority=9))
    assert world.preempt(urgent, n1=[], n2=[]) == ["n1"]
    assert world.preempt(urgent, n1=[holder], n2=[]) == ["n1"]


def test_a_refusal_that_may_be_late_vetoes_preemption_and_the_pod_is_retried_afterwards():
    victim = stored(pod("victim", node="n2", cpu="1"))
    ghost, policy = pod("ghost", node="n1", cpu="1"), {"limitRatios": {"cpu": 1}}
    world = World(node("n1", cpu="1"), node("n2", cpu="1"), ghost, victim, policy=policy)
    urgent = refuse(world, "urgent", ["n1"])
    assert (world.preempt(urgent, n2=[victim]), world.woken()) == ([], [])
    world.pass_time(3)
    assert (world.woken(), world.preempt(urgent, n2=[victim])) == (["urgent"], ["n2"])


def test_shadow_mode_gives_no_scores_and_echoes_preempt():
    victim = stored(pod("victim", node="n1", cpu="1"))
    world = World(node("n1"), node("n2"), victim, policy=queue(0) | {"mode": "shadow", "candidates": 1})
    web = world.add(pod("web", cpu="1"))
    assert world.filter(web, ["n1", "n2", "new"]) == ["n1", "n2", "new"]
    assert (world.prioritize(web), world.preempt(web, n1=[victim], n2=[])) == ({}, ["n1", "n2"])
    assert world.metric("berth_holds_total", rule="queue", mode="shadow") == 1
    assert len(world.cluster.waiting.refused) == 0


def test_ten_thousand_held_pods_under_churn_get_one_wake_up_for_each_freed_slot():
    running = [stored(pod(f"running-{number}", node="n1", cpu="1")) for number in range(20)]
    held = [stored(pod(f"held-{number}", cpu="1")) for number in range(10_000)]
    world = World(node("n1", cpu="64"), *running, *held, policy=queue(20))
    for body in held:
        world.extender.state.unschedulable.refuse(world.cluster.pods[body["metadata"]["uid"]], None)

    # The sweep looks once at the whole group.
    assert list(world.extender.state.unschedulable.sweep()) == [None]
    for leaving, body in zip(running, held, strict=False):
        world.delete(leaving)
        assert world.woken() == [body["metadata"]["name"]]
        world.bind(body, world.filter(body)[0])


def test_a_pod_that_has_waited_long_still_evicts_nobody_over_a_late_refusal():
    victim = stored(pod("victim", node="n2", cpu="1"))
    world = World(node("n1", cpu="1"), node("n2", cpu="1"), victim, policy=queue(0))
    urgent = refuse(world, "urgent", ["n1"])
    world.pass_time(90)
    world.set_policy({"limitRatios": {"cpu": 1}})
    world.add(pod("ghost", node="n1", cpu="1"))
    assert (world.filter(urgent, ["n1"]), world.preempt(urgent, n2=[victim])) == ([], [])


def test_a_pod_refused_on_a_sample_evicts_nobody_while_it_has_room_elsewhere():
    sample = [f"n{number}" for number in range(100)]
    victim, elsewhere = stored(pod("victim", node="full", cpu="2")), stored(node("elsewhere"))
    nodes = [*(node(name, cpu="1") for name in sample), node("full"), elsewhere]
    world = World(*nodes, victim, policy={"limitRatios": {"cpu": 0.5}})
    urgent = refuse(world, "urgent", sample)
    assert world.preempt(urgent, full=[victim]) == []
    world.delete(elsewhere)
    assert world.preempt(urgent, full=[victim]) == ["full"]


def test_a_second_preemptor_waits_to_see_the_first_ones_nomination_in_their_queue():
    victims = [stored(pod(f"victim-{name}", node=name, cpu="4")) for name in ("n1", "n2")]
    world = World(node("n1"), node("n2"), *victims, policy={"queues": {"root.a": {"max": {"cpu": 1}}}})
    first, second = (world.add(pod(name, cpu="1", labels={"queue": "a"})) for name in "ab")
    assert world.preempt(first, n1=victims[:1]) == ["n1"]
    world.during_wait = lambda: world.update(first, status={"nominatedNodeName": "n1"})
    assert world.preempt(second, n2=victims[1:]) == []


def test_one_freed_place_in_a_split_wakes_one_pod():
    split = {"berth.internal/split": '{"label": "kubernetes.io/os", "pools": {"*": {"maxReplicas": 1}}}'}
    world = World(node("n1", cpu="64"))
    running = world.add(pod("running", node="n1", annotations=split))
    for number in range(10):
        refuse(world, f"p{number}", annotations=split)
    assert world.woken() == []
    world.delete(running)
    assert world.woken() == ["p0"]


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_veto_in_the_very_next_attempt_is_not_taken_for_part_of_the_refused_one(is_updated):
    victims = {name: stored(pod(f"on-{name}", node=name, cpu="1")) for name in ("n1", "n2")}
    world = World(node("n1", cpu="1"), node("n2", cpu="1"), victims["n2"], policy=queue(0))
    urgent = refuse(world, "urgent", ["n1"], priority=10)
    world.send("ADDED", stored(victims["n1"]))
    # Either a newer version of the pod or victims on the node that had room show that this is a new attempt.
    urgent, full = (world.update(urgent), "n2") if is_updated else (urgent, "n1")
    assert world.preempt(urgent, **{full: [victims[full]]}) == []
    assert world.extender.state.unschedulable.was_vetoed(world.cluster.pod_named("default", "urgent"))


@pytest.mark.parametrize("is_tried", [False, True])
def test_a_vetoed_pod_that_ignores_a_plain_wake_up_gets_the_other_kind_once(is_tried):
    victim = stored(pod("victim", node="n2", cpu="1", labels={"queue": "root.other"}))
    world = World(node("n1", cpu="1"), node("n2", cpu="1"), victim, policy=queue(0))
    urgent = refuse(world, "urgent", ["n1"], priority=10)
    # This may be the rest of that attempt, or the next one, which found n1 full of pods that it can't evict.
    assert world.preempt(urgent, n2=[victim]) == []
    unschedulable, record = world.extender.state.unschedulable, world.cluster.pod_named("default", "urgent")
    world.set_policy(queue(2))
    assert (world.woken(), unschedulable.was_vetoed(record)) == (["urgent"], False)
    unschedulable.note_plain_wake_up(record)
    if is_tried:
        assert world.filter(urgent, ["n1"]) == ["n1"]
    world.pass_time(12)
    assert (world.woken(), unschedulable.was_vetoed(record)) == (
        ([], False) if is_tried else (["urgent"], True)
    )
    world.pass_time(12)
    assert world.woken() == []


def nominated_in_vain():
    """The pod's nominated node keeps its room for a DaemonSet, and the other node has a victim."""
    victim = stored(pod("victim", node="n2", cpu="1"))
    agent = daemon_set("agent", cpu="1", nodeSelector={"agent": "yes"})
    world = World(node("n1", cpu="1", labels={"agent": "yes"}), node("n2", cpu="1"), agent, victim)
    return world, victim, refuse(world, "urgent", ["n1"], priority=10, status={"nominatedNodeName": "n1"})


def test_a_useless_nomination_delays_preemption_only_until_the_watch_has_caught_up():
    world, victim, urgent = nominated_in_vain()
    assert world.preempt(urgent, n2=[victim]) == []
    world.pass_time(3)
    assert "urgent" in world.woken()
    urgent = world.update(urgent)
    assert (world.filter(urgent, ["n1"]), world.preempt(urgent, n2=[victim])) == ([], ["n2"])


def test_a_nominated_pod_preempts_no_more_while_the_watch_may_have_missed_its_victims():
    world, victim, urgent = nominated_in_vain()
    for _ in range(3):
        world.pass_time(3)
        urgent = stored(urgent)
        assert (world.filter(urgent, ["n1"]), world.preempt(urgent, n2=[victim])) == ([], [])
