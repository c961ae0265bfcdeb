from collections import Counter

import pytest

from tests.harness.objects import daemon_set, deployment, node, pod, stored, taint
from tests.world import World

GPU = "nvidia.com/gpu"
ZONE = "topology.kubernetes.io/zone"
STRATEGIES = ["spread", "pack"]


def loaded(**cpu_used):
    return [
        each
        for name, cpu in cpu_used.items()
        for each in (node(name, cpu="10"), pod(name, node=name, cpu=cpu))
    ]


def scores(*objects, score=None, **options):
    return World(*objects, policy={"score": score}).prioritize(stored(pod("asking", **options)))


def test_scores_are_stretched_over_the_whole_range_and_zeros_are_left_out():
    assert scores(*loaded(a="1", b="2", c="3")) == {"a": 10, "b": 5}
    assert scores(*loaded(a="1", b="2", c="3"), score={"strategy": "pack"}) == {"c": 10, "b": 5}
    assert scores(*loaded(a="1", b="1")) == {}


def test_weights_choose_which_resource_decides():
    objects = [node("a"), node("b"), pod("cpu", node="a", cpu="2"), pod("memory", node="b", memory="8Gi")]
    assert scores(*objects, score={"weights": {"cpu": 3, "memory": 1}}) == {"b": 10}
    assert scores(*objects, score={"weights": {"cpu": 1, "memory": 3}}) == {"a": 10}
    assert scores(*objects, score={"weights": {"cpu": 0}}) == {}


def test_reserved_room_counts_as_used():
    agent = daemon_set(cpu="1", nodeSelector={"agent": "yes"})
    assert scores(node("a", labels={"agent": "yes"}), node("b"), agent) == {"b": 10}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pod_without_gpus_keeps_off_gpu_nodes(strategy):
    objects = [
        node("gpu", cpu="10", resources={GPU: 8}),
        pod("load", node="gpu", cpu="5"),
        *loaded(idle="0", busy="9"),
    ]
    assert set(scores(*objects, cpu="1", score={"strategy": strategy})) == {"idle", "busy"}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_gpu_pod_leaves_whole_nodes_whole(strategy):
    nodes = [node(name, cpu="64", resources={GPU: 8}) for name in ("whole", "begun")]
    found = scores(
        *nodes, pod(node="begun", requests={GPU: "2"}), requests={GPU: "1"}, score={"strategy": strategy}
    )
    assert found == {"begun": 10}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_gpu_pod_goes_where_the_idle_gpus_keep_their_cpu(strategy):
    nodes = [node("lean", cpu="16", resources={GPU: 4}), node("rich", cpu="64", resources={GPU: 4})]
    assert scores(*nodes, cpu="16", requests={GPU: "1"}, score={"strategy": strategy}) == {"rich": 10}


def test_candidates_keeps_the_best_nodes_by_the_full_score():
    world = World(*loaded(a="1003m", b="1001m", c="9", d="1002m"), policy={"candidates": 2})
    assert world.filter(stored(pod("asking"))) == ["b", "d"]
    assert world.reasons == {}


PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize(
    "wish",
    [
        *(
            {"affinity": {kind: {PREFERRED: [{"weight": 1}]}}}
            for kind in ("nodeAffinity", "podAffinity", "podAntiAffinity")
        ),
        {"topologySpreadConstraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]},
    ],
)
def test_a_pod_with_wishes_keeps_its_whole_list(wish):
    world = World(*loaded(a="1", b="2"), policy={"candidates": 1})
    assert world.filter(stored(pod("asking", **wish))) == ["a", "b"]


def test_a_soft_taint_still_repels_a_pod_that_does_not_tolerate_it():
    world = World(
        node("idle", taints=[taint("spare", "PreferNoSchedule")]),
        *loaded(busy="9"),
        policy={"candidates": 1},
        live=False,
    )
    assert world.filter(stored(pod("asking"))) == ["busy"]
    assert world.filter(stored(pod("asking", tolerations=[{"key": "spare", "operator": "Exists"}]))) == [
        "idle"
    ]


def test_replicas_still_spread_over_nodes_and_zones_with_one_candidate():
    sizes = {"a1": "64", "a2": "64", "b1": "4", "b2": "4"}
    world = World(
        *(node(name, cpu=cpu, labels={ZONE: name[0]}) for name, cpu in sizes.items()),
        policy={"candidates": 1},
    )
    web = stored(deployment())
    chosen = [world.filter(stored(pod(f"p{number}", owner=web, cpu="1")))[0] for number in range(8)]
    assert {name[0] for name in chosen[:2]} == {"a", "b"}
    assert Counter(chosen) == dict.fromkeys(sizes, 2)


def test_a_burst_does_not_herd_onto_the_best_node():
    world, favourites = World(*(node(name) for name in "abc")), []
    for number in range(6):
        body = stored(pod(f"p{number}", cpu="1"))
        found = world.prioritize(body, world.filter(body))
        (favourite,) = [name for name, score in found.items() if score == max(found.values())]
        favourites.append(favourite)
    assert Counter(favourites) == dict.fromkeys("abc", 2)
