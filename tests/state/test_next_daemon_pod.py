"""How large a DaemonSet's next pod will be, and how long its room is kept if it does not come."""

import pytest

from extender.analysis.audit import audit
from extender.state.daemonsets.lapses import LAPSE_SECONDS
from extender_core.ledger import Plane
from tests.harness.objects import daemon_set, node, pod, stored
from tests.world import World

SURGE = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def agent(generation, cpu=None, **options):
    annotations = {"deprecated.daemonset.template.generation": str(generation)}
    return stored(daemon_set(cpu=cpu, **options), uid="agent", annotations=annotations)


def agent_pod(where, generation, cpu, *, bound=True, **options):
    field = {"key": "metadata.name", "operator": "In", "values": [where]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": [field]}]}
    }
    place = {"node": where} if bound else {"affinity": {"nodeAffinity": required}}
    labels = {"pod-template-generation": str(generation)}
    name = f"agent-{where}-{generation}"
    return stored(pod(name, owner=agent(1), labels=labels, cpu=cpu, **place, **options))


def reserved(world, name):
    return world.amounts(Plane.RESERVED, name).get("cpu", 0)


@pytest.mark.parametrize(
    ("old", "admitted", "new", "expected"),
    [
        (None, "500m", None, 500),
        (None, "500m", "200m", 200),
        ("200m", "300m", "400m", 500),
        ("1", "1", "100m", 100),
        ("1", "1", None, 0),
    ],
    ids=["default", "default overridden", "injected sidecar", "shrunk", "request removed"],
)
def test_what_admission_added_carries_over_to_the_new_revision(old, admitted, new, expected):
    running = agent_pod("n1", 1, admitted)
    world = World(node("n1"), agent(1, old), running)
    world.send("MODIFIED", agent(2, new))
    world.delete(running)
    assert reserved(world, "n1") == expected
    world.add(node("n2"))
    world.add(agent_pod("n2", 2, "700m"))
    assert reserved(world, "n1") == 700


def test_a_default_is_learned_from_outdated_pods_after_a_restart_of_berth():
    running = agent_pod("n1", 1, "500m")
    world = World(node("n1"), agent(2), running)
    world.delete(running)
    assert reserved(world, "n1") == 500


@pytest.mark.parametrize(
    ("daemons", "held"),
    [
        ([agent(1, "1"), agent_pod("n1", 1, "1", bound=False)], 1000),
        ([agent(2, "1", update_strategy=SURGE), agent_pod("n1", 1, "1")], 1000),
        ([agent(2, "3", update_strategy={"type": "OnDelete"}), agent_pod("n1", 1, "1")], 2000),
    ],
    ids=["missing claim", "stalled surge", "OnDelete"],
)
def test_a_reservation_lapses_without_progress_and_returns_with_it(daemons, held):
    world = World(node("n1"), *daemons)
    world.pass_time(LAPSE_SECONDS - 1)
    elsewhere = world.send("ADDED", agent_pod("n2", 1, "1"))
    world.pass_time(LAPSE_SECONDS - 1)
    assert reserved(world, "n1") == held
    world.update(elsewhere, status={"conditions": [{"type": "Ready", "status": "False"}]})
    world.pass_time(1)
    assert reserved(world, "n1") == 0
    assert [(each.kind, each.nodes) for each in audit(world.cluster)] == [("stalled", ("n1",))]
    world.delete(elsewhere)
    assert reserved(world, "n1") == held


def test_a_starved_pods_reservation_lasts_until_it_has_had_its_room_for_five_minutes():
    filler = stored(pod("filler", node="n1", cpu="3500m"))
    world = World(node("n1"), agent(1, "1"), agent_pod("n1", 1, "1", bound=False), filler)
    for _ in range(30):
        world.pass_time(30)
    assert [each.kind for each in audit(world.cluster)] == ["starved"]
    world.delete(filler)
    world.pass_time(30)
    world.pass_time(LAPSE_SECONDS - 1)
    assert reserved(world, "n1") == 1000
    world.pass_time(1)
    assert reserved(world, "n1") == 0


def test_a_pod_whose_room_was_taken_before_its_reservation_lapsed_keeps_the_reservation():
    world = World(node("n1"), agent(1, "1"), agent_pod("n1", 1, "1", bound=False))
    world.add(pod("bypassed-berth", node="n1", cpu="3500m"))
    for _ in range(3):
        world.pass_time(LAPSE_SECONDS)
        assert reserved(world, "n1") == 1000


def test_a_lapsed_reservation_does_not_return_because_other_pods_took_its_room():
    world = World(node("n1"), agent(1, "1"), agent_pod("n1", 1, "1", bound=False))
    world.pass_time(LAPSE_SECONDS)
    assert world.place(pod("web", cpu="3500m")) == "n1"
    world.set_policy({})
    assert reserved(world, "n1") == 0


def nominated_agent():
    return agent_pod("n1", 1, "1", bound=False, priority=500, status={"nominatedNodeName": "n1"})


@pytest.mark.parametrize("priority", [0, 1000])
def test_a_nominated_pod_and_its_reservation_count_once_at_any_priority(priority):
    world = World(node("n1"), agent(1, "1"), nominated_agent(), policy={"limitRatios": {"cpu": 1}})
    assert world.filter(stored(pod("too-large", cpu="3001m", priority=priority))) == []
    assert world.filter(stored(pod("fits", cpu="3", priority=priority))) == ["n1"]
    assert reserved(world, "n1") == 1000


def test_no_victim_is_added_for_the_reservation_of_a_nominated_pod():
    pods = [stored(pod(f"batch-{number}", node="n1", cpu="1")) for number in range(3)]
    world = World(node("n1"), agent(1, "1"), nominated_agent(), *pods)
    assert world.preempt(world.add(pod("urgent", cpu="1", priority=100)), n1=pods[:1]) == ["n1"]
    assert len(world.victims["n1"]["Pods"]) == 1


@pytest.mark.parametrize("is_shown_first", [True, False])
def test_an_assumed_pod_counts_once_when_its_lapsed_reservation_returns(is_shown_first):
    late = agent_pod("n1", 1, "1", bound=False)
    world = World(node("n1"), agent(1, "1"), *[late] * is_shown_first)
    world.pass_time(LAPSE_SECONDS)
    assert world.filter(late) == ["n1"]
    world.send("ADDED", agent_pod("n2", 1, "1") if is_shown_first else late)
    assert world.filter(stored(pod("too-large", cpu="3001m"))) == []
    assert world.filter(stored(pod("fits", cpu="3"))) == ["n1"]
