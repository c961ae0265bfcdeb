"""kube-scheduler may see a DaemonSet's pod go before Berth does."""

from unittest.mock import AsyncMock

import pytest

from tests.harness.objects import daemon_set, node, pod, stored
from tests.world import World

AGENT = stored(daemon_set("agent", cpu="1"))


def cluster_of(count, used):
    """Each node has 4 cpus, of which the DaemonSet's pod takes one."""
    names = [f"n{number}" for number in range(count)]
    agents = [pod(f"agent-{name}", node=name, cpu="1", owner=AGENT) for name in names]
    fillers = [pod(f"filler-{name}", node=name, cpu=used) for name in names]
    return World(AGENT, *(node(name, cpu="4") for name in names), *agents, *fillers), names


@pytest.mark.parametrize("count", [1, 3, 30])
def test_its_room_is_refused_and_any_other_room_is_not(count):
    world, names = cluster_of(count, "3")
    assert world.filter(world.add(pod("first", cpu="1")))

    world, names = cluster_of(count, "3")
    world.gone_unseen = {f"agent-{name}" for name in names}
    assert world.filter(world.add(pod("first", cpu="1"))) == []


@pytest.mark.parametrize("at", [0, 2, 29])
def test_one_such_node_among_many_is_never_returned(at):
    world, _ = cluster_of(30, "3")
    world.gone_unseen = {f"agent-n{at}"}

    passed = world.filter(world.add(pod("web", cpu="1")))

    assert passed and f"n{at}" not in passed


def test_it_is_refused_where_an_assumed_pod_has_taken_the_rest():
    world, _ = cluster_of(1, "2")
    assert world.filter(world.add(pod("first", cpu="1"))) == ["n0"]
    world.gone_unseen = {"agent-n0"}

    assert world.filter(world.add(pod("second", cpu="1"))) == []


@pytest.mark.parametrize(("when_stale", "passed"), [("protect", ["n0"]), ("refuse", [])])
def test_with_no_answer_from_the_api_server_only_the_strict_policy_refuses_a_full_node(when_stale, passed):
    world, _ = cluster_of(1, "3")
    world.set_policy({"whenStale": when_stale})
    world.find_gone = AsyncMock(return_value=None)

    assert world.filter(world.add(pod("web", cpu="1"))) == passed
    assert all("stale" in each for each in world.reasons.values())
