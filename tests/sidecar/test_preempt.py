"""How preempt changes kube-scheduler's victims."""

import random
from itertools import combinations

import pytest

from extender.scheduling.preemption import find_preemption
from tests.harness.objects import daemon_set, node, pod, stored
from tests.harness.volumes import mounting
from tests.world import World

AGENT = stored(daemon_set(cpu="1"))


def running(name, cpu, priority=0, **options):
    return stored(pod(name, node="n1", cpu=str(cpu), priority=priority, labels={"app": name}, **options))


def budget(app):
    spec = {"selector": {"matchLabels": {"app": app}}}
    metadata = {"name": app, "namespace": "default"}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def victims(world, cpu, *proposed, **options):
    """The names in the reply, or None if the node is dropped."""
    urgent = world.add(pod("urgent", cpu=str(cpu), priority=100, **options))
    if not world.preempt(urgent, n1=proposed):
        return None
    return [world.cluster.pods[each["UID"]].name for each in world.victims["n1"]["Pods"]]


def test_another_pod_goes_in_place_of_a_daemon_sets_pod():
    agent = running("agent-1", 1, owner=AGENT)
    assert victims(World(node("n1", cpu="2"), AGENT, agent, running("batch", 1, 5)), 1, agent) == ["batch"]


def test_a_daemon_sets_pod_is_spared_when_berth_has_seen_another_pod_go_first():
    agent, batch = running("agent-1", 1, owner=AGENT), running("batch", 1)
    assert victims(World(node("n1", cpu="3"), AGENT, agent, batch), 2, batch, agent) == ["batch"]
    assert victims(World(node("n1", cpu="3"), AGENT, agent), 2, agent) is None


def test_victims_are_listed_highest_priority_first_and_never_outrank_the_pod():
    first, peer = running("first", 1), running("peer", 1, 100)
    assert victims(World(node("n1", cpu="4"), AGENT, first, peer, running("b", 1, 5)), 2, first) == [
        "b",
        "first",
    ]
    assert victims(World(node("n1", cpu="3"), AGENT, first, peer), 2, first) is None


def test_a_large_added_victim_spares_the_one_that_it_makes_needless():
    first = running("first", 1)
    assert victims(World(node("n1", cpu="5"), AGENT, first, running("large", 3, 5)), 2, first) == ["large"]


def test_a_victim_that_may_have_been_chosen_for_its_volume_is_kept():
    first = running("first", 1, volumes=mounting("data"))
    world = World(node("n1", cpu="5"), AGENT, first, running("large", 3, 5))
    assert victims(world, 2, first, volumes=mounting("data")) in (None, ["large", "first"])


def test_no_further_budget_is_broken_and_the_violations_are_counted_again():
    first, pods = running("first", 1), [running("guarded", 1), running("free", 1, 50)]
    world = World(node("n1", cpu="4"), AGENT, first, *pods, budget("guarded"), budget("first"))
    assert victims(world, 2, first) == ["free", "first"]
    assert world.victims["n1"]["NumPDBViolations"] == 1


def test_a_static_pod_is_never_added():
    first, static = running("first", 1), running("static", 1, owner=stored(node("n1")))
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}
    assert victims(World(node("n1", cpu="3"), AGENT, first, static), 2, first) is None


def test_a_pod_that_is_leaving_anyway_makes_a_further_victim_needless():
    first, leaving = running("first", 1), running("leaving", 1)
    world = World(node("n1", cpu="4"), AGENT, first, leaving, running("other", 1))
    world.update(leaving, deletionTimestamp="2025-01-01T00:00:00Z")
    assert victims(world, 2, first) == ["first", "leaving"]


def test_an_empty_list_is_filled():
    assert victims(World(node("n1", cpu="2"), AGENT, running("batch", 1)), 1) == ["batch"]
    assert victims(World(node("n1", cpu="3"), AGENT, running("batch", 1)), 1) is None


def test_nothing_is_added_while_berth_sees_a_pod_that_kube_scheduler_has_seen_go():
    first = running("first", 1)
    world = World(node("n1", cpu="4"), AGENT, first, running("ghost", 2, 100), running("other", 1))
    assert victims(world, 1, first) == ["first", "other"]
    world = World(node("n1", cpu="5"), AGENT, first, running("ghost", 2, 100), running("other", 2))
    assert victims(world, 2, first) is None


@pytest.mark.parametrize("policy", [{}, {"queues": {"root": {"max": {"cpu": 3}}}}], ids=["node", "queue"])
@pytest.mark.parametrize("status", [{}, {"nominatedNodeName": "n1"}], ids=["assumed", "also nominated"])
def test_a_refusal_that_rests_on_an_assumed_pod_never_leads_to_an_eviction(policy, status):
    bystander = stored(pod("bystander", node="full", cpu="2"))
    guarded = node("n1", cpu="8" if policy else "2", taints=["node.kubernetes.io/not-ready"])
    world = World(guarded, node("full", cpu="2"), AGENT, bystander, policy=policy)
    slow = world.add(pod("slow", cpu="1", priority=100, volumes=mounting("data")))
    assert world.filter(slow, ["n1"]) == ["n1"]
    world.update(slow, status=status)
    urgent = world.add(pod("urgent", cpu="1", priority=100))
    for _ in range(10):
        assert (world.filter(urgent, ["n1"]), world.preempt(urgent, full=[bystander])) == ([], [])
        world.pass_time(25)


@pytest.mark.parametrize("seed", range(20))
def test_no_smaller_set_would_have_done(seed):
    chance = random.Random(seed)
    sizes = {f"p{number}": chance.randint(1, 4) for number in range(7)}
    pods = [running(name, size, chance.randrange(3)) for name, size in sizes.items()]
    wanted = chance.randint(1, 9)
    found = victims(World(node("n1", cpu=str(sum(sizes.values()) + 1)), AGENT, *pods), wanted)
    enough = (
        each for count in range(8) for each in combinations(sizes.values(), count) if sum(each) >= wanted
    )
    assert len(found) == len(next(enough)) and sum(map(sizes.get, found)) >= wanted


def test_the_likeliest_preemption_has_the_victims_of_lowest_priority():
    pods = [stored(pod(f"on-{name}", node=name, cpu="4", priority=rank)) for rank, name in enumerate("bca")]
    world = World(*map(node, "abc"), *pods, pod("urgent", cpu="1", priority=9), pod("meek", cpu="1"))
    found = find_preemption(world.cluster, world.cluster.pod_named("default", "urgent"))
    assert (found.node, [each.name for each in found.victims]) == ("b", ["on-b"])
    assert find_preemption(world.cluster, world.cluster.pod_named("default", "meek")) is None


def test_a_vetoed_pod_is_woken_once_it_could_preempt():
    batch = running("batch", 1)
    world = World(node("n1", cpu="1"), batch, policy={"queues": {"root.a": {"max": {"cpu": 0}}}})
    assert victims(world, 1, batch, labels={"queue": "a"}) is None
    world.pass_time(5)
    assert world.woken() == []
    world.set_policy({})
    world.pass_time(1)
    assert (world.woken(), world.woken()) == (["urgent"], [])


def test_a_pod_that_is_vetoed_again_and_again_is_woken_ever_more_rarely():
    # Berth sees room on n2, where kube-scheduler has found none.
    first = running("first", 1)
    world = World(node("n1", cpu="1"), node("n2"), AGENT, first)
    urgent, pauses = world.add(pod("urgent", cpu="1", priority=100)), []
    for _ in range(4):
        assert world.preempt(urgent, n1=[first]) == []
        vetoed_at = world.now
        while not world.woken():
            world.pass_time(1)
        pauses.append(world.now - vetoed_at)
    assert pauses == [1, 2, 4, 8]
