"""A fork answers as the real changes would, and leaves no trace."""

import os
from itertools import permutations

import orjson
import pytest

from extender.analysis.audit import audit
from extender.analysis.capacity import capacity
from extender.analysis.explain.explanation import explain
from extender.disruption.preemption import choose_victims
from extender.model.events import Kind, listed
from extender.reports.apps import app_items, queue_items
from extender.reports.nodes import node_items
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import bind
from extender.scheduling.scoring import choose_node
from extender.state.daemonsets.lapses import LAPSE_SECONDS
from extender_core.ledger import Plane
from extender_core.offer import Offer
from tests.harness.objects import daemon_set, node, pod, stored
from tests.harness.volumes import SELECTED_NODE, mounting, slow_claim
from tests.random_world import CLAIMS, NODES, BusyDraw, world_of
from tests.world import World

SEEDS = range(int(os.environ.get("BERTH_FORK_SEEDS", "30")))


def record_of(body):
    return listed(Kind(body["kind"]), orjson.dumps(body)).record


def cells(cluster, plane, name):
    found = cluster.ledger.read(plane, name)
    if plane is Plane.GUARDED:  # Its numbers only stand for reasons.
        return {column: cluster.reservations.room_reasons[number].text for column, number in found.items()}
    return found


def victims(cluster, probe, name):
    return {each.name for each in choose_victims(cluster, probe, name) or ()}


def picture(cluster, probes):
    """All that can be asked of a cluster."""
    names = sorted(cluster.nodes)
    return (
        list(node_items(cluster)),
        list(app_items(cluster)),
        queue_items(cluster),
        audit(cluster),
        {name: [cells(cluster, plane, name) for plane in Plane] for name in cluster.nodes},
        [(explain(cluster, each), capacity(cluster, each, limit=50)) for each in probes],
        [choose_node(cluster, each, Offer.of(cluster.ledger, names)) for each in probes],
        [{name: victims(cluster, each, name) for name in names} for each in probes],
        {key: cluster.reservations.next_size(each) for key, each in cluster.daemon_sets.items()},
        {each.pod.uid: (each.deadline, each.doubted_at, each.nominated) for each in cluster.assumed},
        {uid: each.nominated for uid, each in cluster.pods.items()},
        dict(cluster.ledger.reserved_for),
    )


def random_changes(draw, objects, count):
    """Yields (whether it is a deletion, object)."""
    known = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    for number in range(count):
        if draw.random() < 0.4:
            yield True, known.pop(draw.choice(sorted(known)))
            continue
        name = draw.choice([*NODES, *draw.daemon_sets, *(f"r{each}" for each in range(12))])
        make = draw.node if name in NODES else draw.daemon_set if name in draw.daemon_sets else draw.resident
        body = draw.companion() if draw.random() < 0.3 else make(name)
        if ("Pod", "slow") in known and draw.random() < 0.1:
            body = known["Pod", "slow"] | {"status": {"nominatedNodeName": draw.choice(NODES)}}
        name = body["metadata"]["name"]
        old = known.get((body["kind"], name))
        uid = old["metadata"]["uid"] if old and draw.random() < 0.7 else f"new-{number}"
        known[body["kind"], name] = body = stored(body, uid=uid)
        yield False, body


def change_in_fork(future, deleted, body):
    record = record_of(body)
    if body["kind"] not in ("Pod", "Node", "DaemonSet"):
        future.put_object(Kind(body["kind"]), record.key, None if deleted else record)
        return
    put, remove, key = {
        "Pod": (future.put_pod, future.remove_pod, "uid"),
        "Node": (future.put_node, future.remove_node, "name"),
        "DaemonSet": (future.put_daemon_set, future.remove_daemon_set, "key"),
    }[body["kind"]]
    remove(getattr(record, key)) if deleted else put(record)


def twins(draw):
    """Two equal worlds, each with assumed pods and with reservations that are half-way to lapsing."""
    slow = stored(pod("slow", cpu="100m", volumes=mounting(CLAIMS[0]), status={"nominatedNodeName": "n2"}))
    objects, assumed = [*draw.objects(), slow], stored(draw.pod("assumed", selective=False))
    worlds = world_of(objects), world_of(objects)
    for world in worlds:
        world.filter(slow, ["n2"])
        world.filter(assumed, ["n1"])
        world.now = 1000 + LAPSE_SECONDS / 2
        world.cluster.settle()
    return objects, *worlds, [record_of(stored(draw.pod(f"probe-{each}"))) for each in range(3)]


@pytest.mark.parametrize("seed", SEEDS)
def test_inside_a_fork_every_answer_is_that_of_the_real_changes(seed):
    draw = BusyDraw(seed)
    objects, forked, real, probes = twins(draw)
    with forked.cluster.fork() as future:
        for deleted, body in random_changes(draw, objects, 10):
            newest = stored(body)
            change_in_fork(future, deleted, newest)
            real.send("DELETED" if deleted else "MODIFIED", newest)
            assert picture(future, probes) == picture(real.cluster, probes)


@pytest.mark.parametrize("seed", SEEDS)
def test_after_nested_forks_the_cluster_is_as_it_was_and_stays_so(seed):
    draw = BusyDraw(seed)
    objects, forked, untouched, probes = twins(draw)
    changes = list(random_changes(draw, objects, 12))
    with forked.cluster.fork() as future:
        for change in changes[:6]:
            change_in_fork(future, *change)
        for name in evaluate(future, probes[0]).passing[:1]:
            bind(future, probes[0], name)
        outer = picture(future, probes)
        with pytest.raises(KeyboardInterrupt), future.fork() as further:
            for change in changes[6:]:
                change_in_fork(further, *change)
            raise KeyboardInterrupt
        assert picture(future, probes) == outer
    # A timer or a learned size that the fork had changed would show only later.
    for deleted, body in random_changes(draw, objects, 4):
        assert picture(forked.cluster, probes) == picture(untouched.cluster, probes)
        newest = stored(body)
        for world in (forked, untouched):
            world.pass_time(LAPSE_SECONDS * 0.6)
            world.send("DELETED" if deleted else "MODIFIED", newest)
    assert picture(forked.cluster, probes) == picture(untouched.cluster, probes)


def reserved(world, name):
    return world.amounts(Plane.RESERVED, name).get("cpu", 0)


@pytest.mark.parametrize("sizes", list(permutations(["100m", "300m", "1"])), ids="-".join)
def test_the_largest_of_a_daemon_sets_pods_sets_its_reservation_in_any_order(sizes):
    agent = stored(daemon_set(cpu="100m"))
    pods = [pod(f"agent-{size}", node=f"n{size}", owner=agent, cpu=size) for size in sizes]
    assert reserved(World(node("new"), agent, *pods), "new") == 1000


def test_a_preempt_call_changes_no_reservation():
    agent = stored(daemon_set(cpu="100m"))
    admitted = stored(pod("agent-1", node="n1", owner=agent, cpu="1"))
    world = World(node("n1"), node("new"), agent, admitted)
    world.preempt(stored(pod("urgent", cpu="1", priority=10)), n1=[admitted])
    assert reserved(world, "new") == 1000


def test_removing_a_pod_in_a_fork_gives_back_reported_room():
    world = World(node("n1", annotations={"berth.internal/available": '{"cpu": "2"}'}))
    placed = world.add(pod("placed", node="n1", cpu="1500m"))
    with world.cluster.fork() as future:
        future.remove_pod(placed["metadata"]["uid"])
        assert future.reported.left("n1") == {"cpu": 2000}
    assert world.cluster.reported.left("n1") == {"cpu": 500}


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_new_node_inherits_no_assumed_pod_from_a_deleted_one(name):
    old = stored(node("old", cpu="2"))
    world = World(old, daemon_set(cpu="1"))
    assert world.filter(stored(pod("first", cpu="1"))) == ["old"]
    world.delete(old)
    world.add(node(name, cpu="2"))
    assert world.amounts(Plane.ASSUMED, name) == {}
    assert world.filter(stored(pod("second", cpu="1"))) == [name]


@pytest.mark.parametrize("deletion_is_seen", [True, False])
def test_a_daemon_set_that_is_created_again_starts_afresh(deletion_is_seen):
    first = stored(daemon_set(cpu="1"))
    world = World(node("n1"), first)
    world.pass_time(LAPSE_SECONDS)
    assert reserved(world, "n1") == 0
    if deletion_is_seen:
        world.delete(first)
    world.add(daemon_set(cpu="1"))
    assert reserved(world, "n1") == 1000


def test_taking_back_a_change_to_a_claim_moves_no_assumed_pod():
    claim = stored(slow_claim("data"), annotations={SELECTED_NODE: "n1"})
    world = World(node("n1"), node("n2"), claim)
    world.filter(world.add(pod(cpu="1", volumes=mounting("data"))), ["n2"])
    before = list(world.cluster.assumed)
    with world.cluster.fork() as future:
        future.put_object(Kind.VOLUME_CLAIM, "default/data", record_of(stored(slow_claim("data"))))
    assert list(world.cluster.assumed) == before


def test_a_fork_does_not_reorder_the_findings_of_an_audit():
    agent = stored(daemon_set(cpu="1"))
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    pinned = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    waiting = [stored(pod(name, cpu="1", owner=agent, affinity=pinned)) for name in "ab"]
    cluster = World(node("n1"), pod("filler", node="n1", cpu="4"), agent, *waiting).cluster
    before = audit(cluster)
    with cluster.fork() as future:
        future.remove_pod(waiting[0]["metadata"]["uid"])
    assert len(before) == 2 and audit(cluster) == before
