import random
from statistics import mean

import orjson
import pytest

from bench.gpu_workload import MIXES, generate, through_plugin
from extender.model.pod import read_pod
from extender.scheduling.evaluator import Scope, evaluate
from extender.scheduling.scarce import protect_scarce
from extender.scheduling.scoring import score
from extender.state.indexes.demand import HALF_LIFE_PODS
from extender_core.fragmentation import MAX_SIZES
from extender_core.offer import Offer
from extender_core.score import best
from tests.harness.objects import node, pod, stored
from tests.world import World

GPU = "nvidia.com/gpu"


def gpu_pod(name, gpus, cpu=1, **options):
    return pod(name, cpu=str(cpu), requests={GPU: str(gpus)}, **options)


def record(body):
    return read_pod(orjson.dumps(stored(body)))


def shares(world, resource=GPU):
    return {units: share for share, units, *_ in world.cluster.demand.sizes(resource)}


def favourite(world, body):
    scores = world.prioritize(stored(body))
    return max(scores, key=scores.get)


def points(world, body):
    offer = Offer.of_all(world.cluster.ledger)
    protect_scarce(world.cluster, record(body), offer, 100)
    return {name: round(value) for name, _, _, value in offer.outcomes()}


def test_running_and_waiting_pods_count_by_the_units_that_they_ask_for():
    world = World(gpu_pod("a", 1, node="n"), gpu_pod("b", 1), gpu_pod("c", 6), pod("plain", cpu="1"))
    assert shares(world) == {1: 0.25, 6: 0.75}


def test_a_pod_counts_once_however_often_it_changes():
    world = World(gpu_pod("a", 1))
    world.update(world.bind(world.add(gpu_pod("b", 3)), "n"), status={"phase": "Running"})
    assert shares(world) == {1: 0.25, 3: 0.75}


def test_a_pod_that_has_gone_fades_as_others_come_and_go():
    world = World(gpu_pod("stays", 2))
    world.delete(world.add(gpu_pod("large", 8)))
    assert shares(world) == {2: 0.2, 8: 0.8}
    for number in range(5 * HALF_LIFE_PODS):
        if number == HALF_LIFE_PODS:
            assert shares(world)[8] / shares(world)[2] == pytest.approx(2)
        world.delete(world.add(gpu_pod(f"job-{number}", 1)))
    assert set(shares(world)) == {1, 2}


def test_the_table_stays_small_and_keeps_the_sizes_that_ask_for_most():
    world = World(*(gpu_pod(f"p{units}", units) for units in range(1, 2 * MAX_SIZES + 1)))
    assert min(shares(world)) == MAX_SIZES + 1
    assert sum(shares(world).values()) == pytest.approx(1)


def test_a_resource_that_a_new_policy_names_is_seeded_from_the_pods_that_exist():
    fpga = pod("f", requests={"example.com/fpga": "2"})
    world = World(gpu_pod("a", 1))
    world.add(fpga)
    world.set_policy({"score": {"scarce": ["example.com/fpga", GPU]}})
    assert (shares(world, "example.com/fpga"), shares(world)) == ({2: 1}, {1: 1})


@pytest.mark.parametrize("seed", range(5))
def test_a_fork_changes_the_table_as_events_would_and_takes_that_back(seed):
    rng = random.Random(seed)
    bodies = [stored(gpu_pod(f"p{n}", rng.choice((1, 2, 8)), rng.randint(1, 40))) for n in range(30)]
    forked, twin = World(*bodies[:20]), World(*bodies[:20])
    for world in forked, twin:
        world.delete(bodies[0])
    before = list(forked.cluster.demand.sizes(GPU))
    with forked.cluster.fork() as future:
        for body in rng.sample(bodies[1:], 20):
            if body in bodies[:20]:
                future.remove_pod(body["metadata"]["uid"])
                twin.delete(body)
            else:
                future.put_pod(read_pod(orjson.dumps(body)))
                twin.send("ADDED", body)
        assert future.demand.sizes(GPU) == twin.cluster.demand.sizes(GPU) != before
    assert forked.cluster.demand.sizes(GPU) == before


@pytest.mark.parametrize(("wanted", "chosen"), [(3, "four"), (4, "three")])
def test_a_small_pod_spares_the_node_that_the_waiting_pods_need(wanted, chosen):
    nodes = node("three", cpu="64", resources={GPU: 3}), node("four", cpu="64", resources={GPU: 4})
    assert favourite(World(*nodes, gpu_pod("waiting", wanted)), gpu_pod("small", 1)) == chosen


def test_a_pod_without_gpus_leaves_a_large_pod_the_cpu_that_it_needs():
    nodes = node("needed", cpu="96", resources={GPU: 8}), node("too-lean", cpu="64", resources={GPU: 8})
    assert favourite(World(*nodes, gpu_pod("waiting", 8, cpu=88)), pod(cpu="16")) == "too-lean"


def test_on_the_schedulers_scale_only_the_best_nodes_get_many_points():
    nodes = [node(f"idle-{gpus}", cpu="64", resources={GPU: gpus}) for gpus in (1, 2, 8)]
    world = World(*nodes, node("twin", cpu="64", resources={GPU: 1}), gpu_pod("waiting", 8))
    given = points(world, gpu_pod("small", 1))
    assert given["idle-1"] == given["twin"] == 100
    assert 10 > given["idle-2"] > given["idle-8"] == 0


def test_a_cluster_without_scarce_resources_gets_no_points():
    assert points(World(node("a"), node("b"), gpu_pod("waiting", 1)), pod(cpu="1")) == {"a": 0, "b": 0}


def allocated_percent(workload):
    nodes, pods = through_plugin(workload)
    cluster = World(*nodes, policy={"score": {"strategy": "pack"}}).cluster
    names, allocated = list(cluster.nodes), 0
    for waiting in map(read_pod, map(orjson.dumps, map(stored, pods))):
        cluster.put_pod(waiting)
        offer = evaluate(cluster, waiting, Offer.of(cluster.ledger, names), Scope.ALL).offer
        score(cluster, waiting, offer)
        if (chosen := best(offer)) >= 0:
            cluster.place(waiting, names[chosen])
            allocated += waiting.footprint.requests.get(GPU, 0)
    return 100 * allocated / sum(each.gpus for each in workload.nodes)


@pytest.mark.parametrize("mix", MIXES)
def test_nearly_all_gpus_are_allocated_to_pods_that_come_one_by_one(mix):
    assert mean(allocated_percent(generate(MIXES[mix], seed)) for seed in range(1, 6)) >= 99
