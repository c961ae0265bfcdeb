import json
from collections import Counter

import pytest

from tests.harness.devices import resource_slice
from tests.harness.objects import container, daemon_set, deployment, node, pod, stored
from tests.world import World

GPU = "nvidia.com/gpu"


def passes(world, **options):
    return world.filter(stored(pod("asking", **options)))


def test_plain_refusals_read_and_resolve_as_kube_schedulers_do():
    nodes = [
        node("exact", cpu="2"),
        node("busy", cpu="2"),
        node("small", cpu="1"),
        node("full", pods=1),
        node("port"),
    ]
    pods = [pod("a", node="busy", cpu="1m"), pod("b", node="full"), pod("c", node="port", ports=[80])]
    world = World(*nodes, *pods)
    assert passes(world, cpu="2", ports=[80]) == ["exact"]
    assert world.reasons == {
        "busy": "Insufficient cpu",
        "small": "Insufficient cpu",
        "full": "Too many pods",
        "port": "node(s) didn't have free ports for the requested pod ports",
    }
    assert world.resolvable == ["busy", "full", "port"]


def test_a_resource_that_is_not_asked_for_may_be_overcommitted():
    assert passes(World(node("n1", cpu="1"), pod(node="n1", cpu="2")), memory="1Gi") == ["n1"]


@pytest.mark.parametrize(("priority", "expected"), [(10, []), (11, ["n1"])])
@pytest.mark.parametrize("wants", [{"requests": {GPU: "1"}}, {"ports": [80]}])
def test_a_nominated_pod_counts_against_pods_of_its_priority_or_less(wants, priority, expected):
    nominee = pod("nominee", priority=10, status={"nominatedNodeName": "n1"}, **wants)
    world = World(node("n1", resources={GPU: 1}), nominee, live=False)
    assert passes(world, priority=priority, **wants) == expected


def test_a_resource_that_a_device_class_serves_is_not_refused_on_a_node_that_does_not_list_it():
    world = World(node("drivers"), node("plugin", resources={GPU: 1}), live=False)
    assert passes(world, requests={GPU: "2"}) == []
    world.add({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"extendedResourceName": GPU}})
    world.add(resource_slice("drivers", 2))
    assert passes(world, requests={GPU: "2"}) == ["drivers"]


@pytest.mark.parametrize("ignored", ["example.com/licence", "example.com"])
def test_ignored_resources_are_not_checked(ignored):
    world = World(node("n1"), policy={"ignoredResources": [ignored]})
    assert passes(world, requests={"example.com/licence": "1"}) == ["n1"]


def test_the_limit_ratio_counts_requests_for_missing_limits_and_keeps_room_for_daemon_sets():
    running = pod(
        node="n1", containers=[container(limits={"memory": "6Gi"}, memory="1Gi"), container(memory="1Gi")]
    )
    agent = daemon_set(memory="1Gi", limits={"memory": "2Gi"})
    world = World(
        node("n1", memory="8Gi"), running, agent, policy={"limitRatios": {"memory": 1.5}}, live=False
    )
    assert passes(world, memory="1Gi", limits={"memory": "3Gi"}) == ["n1"]
    assert passes(world, memory="1Gi", limits={"memory": str(3 * 2**30 + 1)}) == []
    assert world.reasons == {"n1": "node(s) would exceed the limit ratio for memory"}
    assert world.metric("berth_refusals_total", rule="limit_ratio", mode="enforce") == 1


@pytest.mark.parametrize(
    ("port", "protocol", "refused"),
    [
        (10250, "UDP", True),
        (30000, "TCP", True),
        (32767, "TCP", True),
        (32768, "TCP", False),
        (30000, "UDP", False),
    ],
)
def test_reserved_ports(port, protocol, refused):
    world = World(node("n1"), policy={"reservedPorts": [10250, "30000-32767/TCP"]})
    assert passes(world, ports=[{"hostPort": port, "protocol": protocol}]) == ([] if refused else ["n1"])


def pools(**sizes):
    return [node(pool, pods=size, labels={"pool": pool}) for pool, size in sizes.items()]


def split_over(preferences):
    return {"annotations": {"berth.internal/split": json.dumps({"label": "pool", "pools": preferences})}}


@pytest.mark.parametrize(
    ("preferences", "room", "expected"),
    [
        ({"a": {"weight": 3}, "b": {"weight": 1}}, 99, {"a": 9, "b": 3}),
        ({"a": {"weight": 3}, "b": {"weight": 1, "minReplicas": 4}}, 99, {"a": 6, "b": 6}),
        ({"a": {"weight": 3}, "b": {"weight": 1}}, 5, {"a": 5, "b": 7}),
        ({"a": {"weight": 3}, "b": {"weight": 1, "maxReplicas": 4}}, 5, {"a": 5, "b": 4, None: 3}),
        ({"a": {"weight": 1}, "b": {"weight": 0}}, 10, {"a": 10, "b": 2}),
        ({"*": {"weight": 1}}, 99, {"a": 4, "b": 4, "c": 4}),
        ({"missing": {"weight": 9, "minReplicas": 3}, "b": {"weight": 1}}, 99, {"b": 12}),
    ],
)
def test_twelve_replicas_are_split_as_the_planner_and_the_room_say(preferences, room, expected):
    world, web = World(*pools(a=room, b=99, c=99), node("unlabelled")), stored(deployment())
    assert (
        Counter(world.place(pod(f"p{i}", owner=web, **split_over(preferences))) for i in range(12))
        == expected
    )


def test_minimums_are_met_first():
    world, web = World(*pools(a=99, b=99)), stored(deployment())
    split = split_over({"a": {"weight": 3}, "b": {"weight": 1, "minReplicas": 2}})
    assert [world.place(pod(f"p{number}", owner=web, **split)) for number in range(3)] == ["b", "b", "a"]


def test_a_due_pool_that_is_only_missing_from_the_sample_keeps_its_turn():
    sample = [node(f"b{number}", labels={"pool": "b"}) for number in range(100)]
    names, due = [each["metadata"]["name"] for each in sample], stored(pools(a=99)[0])
    world = World(due, *sample)
    web = world.add(pod(**split_over({"a": {"weight": 3}, "b": {"weight": 1}})))
    assert world.filter(web, names) == []
    assert set(world.reasons.values()) == {"node(s) were not in pool a, which is due in the pod's split"}
    world.pass_time(1)
    assert world.woken() == ["pod"]

    world.update(due, spec={"unschedulable": True})
    assert world.filter(web, names) == names


def test_a_pod_cannot_escape_its_queue_with_hundreds_of_tolerations():
    world = World(node("n1"), policy={"queues": {"root": {"max": {"cpu": 1}}}})
    tolerations = [{"key": f"key-{number}", "operator": "Exists"} for number in range(300)]
    assert passes(world, cpu="2", tolerations=tolerations) == []
    assert passes(world, cpu="1", tolerations=tolerations) == ["n1"]
