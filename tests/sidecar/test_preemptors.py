"""A preemptor that kube-scheduler has missed is woken, and no other gives up its nomination."""

import pytest

from tests.harness.objects import node, pod, stored
from tests.world import World


@pytest.fixture
def victim():
    return stored(pod("victim", node="n1", cpu="4"))


@pytest.fixture
def world(victim):
    return World(node("n1"), node("n2", cpu="1"), victim)


@pytest.fixture
def urgent(world, victim):
    body = world.add(pod("urgent", cpu="4", priority=100))
    assert world.preempt(body, n1=[victim]) == ["n1"]
    return world.update(body, status={"nominatedNodeName": "n1"})


def woken_after(world, seconds):
    list(world.extender.state.preemptors.sweep())
    world.pass_time(seconds)
    return [each.name for each in world.extender.state.preemptors.sweep() if each]


def test_it_is_woken_once_it_has_had_room_for_a_while_and_keeps_that_room(world, victim, urgent):
    assert woken_after(world, 30) == []
    world.delete(victim)
    assert woken_after(world, 2) == []
    assert woken_after(world, 2) == ["urgent"]

    urgent = world.update(urgent, status={"nominatedNodeName": None})

    assert world.filter(world.add(pod("rival", cpu="4", priority=100)), ["n1"]) == []
    assert world.filter(urgent, ["n1"]) == ["n1"]


def test_it_is_left_alone_once_kube_scheduler_has_tried_it(world, victim, urgent):
    world.delete(victim)
    world.filter(urgent, ["n1"])

    assert woken_after(world, 10) == []


@pytest.mark.parametrize(("priority", "woken"), [(100, []), (0, ["urgent"])])
def test_it_is_left_alone_while_kube_scheduler_has_pods_ahead_of_it(world, victim, urgent, priority, woken):
    world.delete(victim)
    assert woken_after(world, 2) == []
    world.filter(world.add(pod("other", cpu="1", priority=priority)), ["n2"])

    assert woken_after(world, 2) == woken
