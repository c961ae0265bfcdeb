"""Every caller of the evaluator gives the same answer."""

import pytest

from extender.analysis.capacity import capacity
from extender.analysis.explain.explanation import explain
from extender.model.pod import SYSTEM_CRITICAL
from tests.harness.objects import daemon_set, node, pod, stored
from tests.random_world import Draw, world_of
from tests.world import World


@pytest.mark.parametrize("seed", range(40))
def test_filter_explain_capacity_preempt_and_wake_ups_agree(seed):
    draw = Draw(seed)
    objects = draw.objects()
    for number in range(5):
        body = stored(draw.pod(f"p{number}", selective=False))
        world = world_of([*objects, body], live=False)
        record = world.cluster.pods[body["metadata"]["uid"]]
        fits = explain(world.cluster, record).fits
        assert sorted(world.filter(body)) == fits

        counted = capacity(world.cluster, record)
        assert bool(counted.replicas) == bool(fits)
        # A system-critical pod's later replicas may take reserved room, once they fit nowhere else.
        assert record.priority == SYSTEM_CRITICAL or set(counted.nodes) <= set(fits)

        nobody = stored(pod("nobody"))
        assert sorted(world.preempt(body, **dict.fromkeys(world.cluster.nodes, (nobody,)))) == fits

        world.extender.state.unschedulable.refuse(record, None)
        assert world.woken() == [record.name] * bool(fits)


@pytest.mark.parametrize(("spare", "expected"), [("1", ["guarded"]), ("2", ["spare"])])
def test_a_system_critical_pod_takes_reserved_room_only_as_a_last_resort(spare, expected):
    agent = daemon_set(cpu="1", nodeSelector={"kubernetes.io/hostname": "guarded"})
    world = World(node("guarded", cpu="2"), node("spare", cpu=spare), agent)
    body = world.add(pod("dns", cpu="2", priority=SYSTEM_CRITICAL))
    record = world.cluster.pod_named("default", "dns")
    assert explain(world.cluster, record).fits == expected
    assert set(expected) <= set(capacity(world.cluster, record).nodes)
    assert world.filter(body, world.offered_to(record)) == expected


def test_promised_room_is_kept_until_the_pod_binds_or_gives_up():
    world = World(node("n1", cpu="2", taints=["node.kubernetes.io/not-ready"]), daemon_set(cpu="1"))
    holder = world.add(pod("holder", node="n1", cpu="1"))
    waiting = world.add(pod("waiting", cpu="1", tolerations=[{"operator": "Exists"}]))
    assert world.filter(waiting) == []
    world.delete(holder)
    assert world.woken() == ["waiting"]
    assert world.filter(stored(pod("newcomer", cpu="1"))) == []
    assert world.filter(waiting) == ["n1"]
    assert world.filter(stored(pod("newcomer", cpu="1"))) == []
    world.delete(waiting)
    assert world.filter(stored(pod("newcomer", cpu="1"))) == ["n1"]


def test_a_promise_gives_way_to_a_higher_priority():
    world = World(node("n1"), policy={"queues": {"root.default": {"max": {"cpu": 1}}}})
    holder = world.add(pod("holder", node="n1", cpu="1"))
    assert world.filter(world.add(pod("waiting", cpu="1"))) == []
    world.delete(holder)
    assert world.woken() == ["waiting"]
    assert world.filter(stored(pod("equal", cpu="1"))) == []
    assert world.filter(stored(pod("urgent", cpu="1", priority=1))) == ["n1"]


def test_no_room_is_promised_to_a_pod_that_is_being_deleted():
    world = World(node("n1"), policy={"queues": {"root.default": {"max": {"cpu": 1}}}})
    holder, leaving = world.add(pod("holder", node="n1", cpu="1")), world.add(pod("leaving", cpu="1"))
    assert world.filter(leaving) == []
    world.update(leaving, deletionTimestamp="2025-01-01T00:00:00Z")
    world.delete(holder)
    world.woken()
    assert world.filter(stored(pod("newcomer", cpu="1"))) == ["n1"]
