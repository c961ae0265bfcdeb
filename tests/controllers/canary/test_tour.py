"""Rotation never stalls, and every eligible node is visited within the manual's bound."""

import random
from collections import Counter
from itertools import pairwise

import msgspec
import pytest

from extender.controllers.canary.decide import decide
from extender.controllers.canary.records import Failure, Member, Phase, Reason, SetStatus
from extender.controllers.canary.which_node import next_stop
from tests.controllers.canary.simulation import PERIOD, Node, Simulation, zones

SHAPES = {
    "one node": (1,),
    "two nodes": (2,),
    "two zones of two": (2, 2),
    "as many nodes as members": (5,),
    "more zones than members": (1, 2, 1, 1, 3, 1, 1, 2),
    "lopsided": (1, 1, 14),
}


def longest_wait(simulation, node):
    """The most moves from the start, or from one visit, to the next visit or the end."""
    visits = [number for number, (_, _, to) in enumerate(simulation.moves) if to == node]
    return max(later - earlier for earlier, later in pairwise([-1, *visits, len(simulation.moves)]))


def longest_pause(simulation):
    times = [time for time, _, _ in simulation.moves] + [simulation.now]
    return max(later - earlier for earlier, later in pairwise(times)).total_seconds() / PERIOD


@pytest.mark.parametrize("storage_class", ["", "fast"])
@pytest.mark.parametrize("members", [1, 2, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_healthy_cluster_gets_one_move_a_period_and_each_node_once_a_lap(shape, members, storage_class):
    nodes = zones(*SHAPES[shape])
    laps = 3 + members // len(nodes)
    simulation = Simulation(nodes, members=members, storage_class=storage_class).run(laps * len(nodes))

    stops = [node for _, node in simulation.visits]
    assert len(stops) == laps * len(nodes)
    for lap in range(laps):
        assert sorted(stops[lap * len(nodes) : (lap + 1) * len(nodes)]) == sorted(nodes)
    assert [result.failure for result in simulation.results] == [None] * len(stops)


@pytest.mark.parametrize("seed", range(20))
def test_broken_nodes_and_crashes_never_stall_the_tour(seed):
    chance = random.Random(seed)
    nodes = zones(*(chance.randint(1, 3) for _ in range(chance.randint(1, 6))))
    share = chance.choice([0.2, 0.6, 1.0])
    for node in nodes.values():
        node.broken = chance.random() < share
    simulation = Simulation(
        nodes,
        members=chance.randint(1, 6),
        storage_class=chance.choice(["", "fast"]),
        seed=seed,
        crash_rate=0.1,
    ).run(5 * len(nodes) + 10)

    assert longest_pause(simulation) <= 2
    assert max(longest_wait(simulation, node) for node in nodes) <= 2 * len(nodes)
    assert {node for _, node in simulation.visits} == set(nodes)
    broken = {name for name, node in nodes.items() if node.broken}
    assert {failure.node for failure in simulation.state.failures} == broken


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_while_nodes_come_and_go(seed):
    chance = random.Random(seed)
    lasting = zones(*(chance.randint(1, 2) for _ in range(chance.randint(1, 4))))
    simulation = Simulation(
        dict(lasting), members=chance.randint(1, 6), storage_class=chance.choice(["", "fast"]), seed=seed
    )
    present = []  # the nodes that there were at each move
    for number in range(60):
        passing = sorted(set(simulation.nodes) - set(lasting))
        if chance.random() < 0.5:
            node = Node(f"z{chance.randint(0, 5)}", slots=chance.randint(0, 2), broken=chance.random() < 0.2)
            simulation.nodes[f"zz-{number:03}"] = node
        if passing and chance.random() < 0.3:
            node = simulation.nodes[chance.choice(passing)]
            node.cordoned = not node.cordoned
        if passing and chance.random() < 0.45:
            del simulation.nodes[chance.choice(passing)]
        simulation.run(chance.choice([0.5, 1, 1.5]))
        present += [set(simulation.nodes)] * (len(simulation.moves) - len(present))

    assert longest_pause(simulation) <= 2
    for node in lasting:
        visits = [number for number, (_, _, to) in enumerate(simulation.moves) if to == node]
        assert visits
        for earlier, later in pairwise([-1, *visits, len(present)]):
            if during := present[earlier + 1 : later + 1]:
                assert later - earlier <= 2 * len(set().union(*during))


def test_a_stream_of_new_nodes_does_not_keep_a_lap_from_ending():
    simulation = Simulation({"a-old": Node("z")}, members=2)
    for number in range(60):
        simulation.nodes[f"pool-{number:03}"] = Node("z")
        simulation.nodes.pop(f"pool-{number - 5:03}", None)
        simulation.run(1)
    assert longest_wait(simulation, "a-old") <= 12


def test_members_spread_over_the_zones():
    simulation = Simulation(zones(10, 10, 10), members=6).run(20)
    assert Counter(member.zone for member in simulation.state.members) == {"z0": 2, "z1": 2, "z2": 2}
    assert len({member.node for member in simulation.state.members}) == 6


def test_the_seed_alone_fixes_the_order():
    def order(seed):
        return [node for _, node in Simulation(zones(8), seed=seed).run(8).visits]

    assert order(1) == order(1) != order(2)


def test_cordoned_tainted_and_full_nodes_are_passed_by():
    nodes = {
        "good": Node("z"),
        "cordoned": Node("z", cordoned=True),
        "tainted": Node("z", tainted=True),
        "full": Node("z", slots=0),
    }
    assert {node for _, _, node in Simulation(nodes, members=2).run(6).moves} == {"good"}


def test_status_stays_small_at_5000_nodes():
    simulation = Simulation(
        {f"ip-10-0-{n}.eu-west-1.compute.internal": Node(f"z{n % 6}") for n in range(5000)}
    )
    scene = simulation.scene()
    members, tour = [Member(Phase.UNPLACED, scene.now)] * 5, SetStatus().tour
    for number in range(20):
        site, tour = next_stop(scene, members, number % 5, tour)
        members[number % 5] = Member(Phase.READY, scene.now, site.name, site.zone)
    assert (tour.visited, tour.remaining) == (20, 4980)
    assert len(msgspec.json.encode(SetStatus(tuple(members), tour))) < 2_000

    failures = tuple(Failure(node, Reason.NOT_STARTED, "x" * 200, scene.now) for node in simulation.nodes)
    state = decide(scene, SetStatus(tuple(members), tour, failures)).state
    assert state.failures == failures[-100:]
    assert len(msgspec.json.encode(state)) < 40_000
