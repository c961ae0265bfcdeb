"""Queues count the devices of claims, and nodes are packed by them."""

import orjson
import pytest

from bench.gpu_workload import MIXES, generate, through_claims, through_plugin
from extender.analysis.audit import audit
from extender.model.kinds import Kind
from extender.model.pod import read_pod
from extender.queueing.running import AdmissionTimer
from extender.queueing.ungate import pods_to_ungate
from extender.reports.apps import queue_items
from extender.scheduling.placement import place
from extender.scheduling.queue_room import share_for_weight
from tests.harness.devices import (
    DRIVER,
    attribute,
    claim,
    claim_template,
    device,
    device_class,
    exactly,
    from_claims,
    from_templates,
    gpu_node,
    resource_slice,
)
from tests.harness.objects import deployment, node, pod, stored
from tests.scheduling.devices.test_device_cases import allocated
from tests.scheduling.scores.test_choice import configured
from tests.world import World

GPU, PREFIX = "nvidia.com/gpu", "deviceclass.resource.kubernetes.io/"
KEY = PREFIX + DRIVER
GATED = {"schedulingGates": [{"name": "berth.internal/queue"}]}
TEMPLATES = [claim_template("one"), claim_template("two", 2), claim_template("eight", 8)]


def limited(most, *objects, **its_class):
    objects = device_class(**its_class), *TEMPLATES, *gpu_node("a"), *objects
    return World(*objects, policy={"queues": {"root": {"max": most}}})


def asking(name, template="one", **options):
    return pod(name, resourceClaims=from_templates(template), **options)


def used(world, key=KEY):
    return world.cluster.usage.by_queue["root"].get(key, 0)


def ungated(world):
    return [each.name for each in pods_to_ungate(world.cluster, AdmissionTimer(world.cluster), 100)]


def test_assumed_and_bound_pods_fill_the_max_and_a_freed_device_wakes_the_next():
    world = limited({KEY: 4})
    pods = [world.add(asking(f"p{each}", "two")) for each in range(3)]
    assert [world.filter(each) for each in pods] == [["a"], ["a"], []]
    assert world.reasons == {"a": f"queue root would exceed its max for {KEY}"}
    first, _ = (world.bind(each, "a") for each in pods[:2])
    assert (used(world), world.woken(), world.filter(world.add(pod("plain")))) == (4, [], ["a"])
    world.delete(first)
    assert (used(world), world.woken()) == (2, ["p2"])


@pytest.mark.parametrize("key", [KEY, GPU])
def test_a_class_and_the_resource_that_it_serves_are_one_limit(key):
    world = limited({key: 3}, extendedResourceName=GPU)
    pods = [asking("claims", "two"), pod("requests", requests={GPU: "1"}), asking("third")]
    assert [world.filter(world.add(each)) for each in pods] == [["a"], ["a"], []]
    assert world.filter(world.add(pod("fourth", requests={GPU: "1"}))) == []


def test_usage_follows_a_claim_that_comes_after_its_pod_and_a_fork_restores_it():
    world = limited({KEY: 4})
    running = world.add(pod("early", node="a", resourceClaims=from_claims("late")))
    either = claim("late", [exactly(3), exactly(1)])
    world.add(either)
    assert used(world) == 3
    world.add(allocated(either, "a", [0], running, request="r0/a1"))
    assert used(world) == 1
    with world.cluster.fork() as future:
        future.put_object(Kind.RESOURCE_CLAIM, "default/late", None)
        assert used(world) == 0
    assert used(world) == 1
    world.delete(running)
    assert world.cluster.usage.by_queue["root"] == {}


@pytest.mark.parametrize(
    ("wish", "passes"),
    [
        (exactly("All"), False),
        ([exactly(1), exactly(5)], False),
        ([exactly(4), exactly(2)], True),
        (exactly(8, adminAccess=True), True),
    ],
)
def test_a_request_counts_for_the_most_that_it_may_get(wish, passes):
    world = limited({KEY: 4}, claim_template("wish", wish))
    assert bool(world.filter(world.add(asking("p", "wish")))) == passes


def test_a_shared_claim_counts_once_even_for_a_gang():
    world, marks = limited({KEY: 2}, claim("both", 2)), {"berth.internal/gang-size": "3"}
    uses, labels = from_claims("both"), {"applicationId": "train"}
    pods = [
        world.add(pod(f"p{each}", resourceClaims=uses, annotations=marks, labels=labels)) for each in range(3)
    ]
    assert [world.filter(each) for each in reversed(pods)] == [[], [], ["a"]], "each must be tried first"
    world.add(allocated(claim("both", 2), "a", [0, 1], pods[0]))
    assert world.filter(pods[1]) == world.filter(pods[2]) == ["a"]
    pods = [world.bind(each, "a") for each in pods]
    world.delete(pods[0])
    assert used(world) == 2


@pytest.mark.parametrize(("gated", "scale_up"), [(False, False), (True, False), (True, True)])
def test_a_shared_claim_whose_last_pod_has_gone_is_charged_to_the_next(gated, scale_up):
    first = stored(pod("first", node="a", resourceClaims=from_claims("ours")))
    ours = allocated(claim("ours", 4), "a", [0, 1, 2, 3], first)
    policy = {"queues": {"root": {"max": {KEY: 4}, "scaleUp": scale_up}}}
    world = World(device_class(), *TEMPLATES, *gpu_node("a"), first, ours, policy=policy)
    world.delete(first)
    other = world.add(asking("other", "two", node="a"))
    second = world.add(pod("second", resourceClaims=from_claims("ours"), **(GATED if gated else {})))
    assert (ungated(world) if gated else world.filter(second)) == []
    assert world.filter(world.add(pod("plain"))) == ["a"]
    world.delete(other)
    assert (ungated(world) if gated else world.woken()) == ["second"]


def test_a_claim_that_sibling_queues_share_counts_once_in_their_parent():
    policy = {"queues": {"root": {"max": {KEY: 4}}, "root.x": {}, "root.y": {}}}
    pods = [
        stored(pod(name, node="a", resourceClaims=from_claims("ours"), labels={"queue": f"root.{name}"}))
        for name in "xy"
    ]
    ours = allocated(claim("ours", 2), "a", [0, 1], pods[0])
    world = World(device_class(), *TEMPLATES, *gpu_node("a"), *pods, ours, policy=policy)
    for _ in range(2):
        assert used(world) == 2
        assert {each["used"][KEY] for each in queue_items(world.cluster)} == {2}
        world.set_policy(policy)
    assert world.filter(world.add(asking("other", "two"))) == ["a"]
    world.delete(pods[0])
    assert [each.get(KEY, 0) for each in world.cluster.usage.by_queue.values()] == [2, 0, 2]
    world.delete(pods[1])
    assert used(world) == 0


@pytest.mark.parametrize(("most", "starting"), [(7, 0), (8, 2)])
def test_a_gang_that_needs_no_node_pays_for_a_leftover_claim_and_its_own_together(most, starting):
    ours = allocated(claim("ours", 4), "a", [0, 1, 2, 3], stored(pod("gone")))
    policy = {"queues": {"root": {"max": {KEY: most}, "scaleUp": True}}}
    world = World(device_class(), *TEMPLATES, *gpu_node("a"), ours, policy=policy)
    uses = [
        {"name": "ours", "resourceClaimName": "ours"},
        {"name": "own", "resourceClaimTemplateName": "two"},
    ]
    gang = {"annotations": {"berth.internal/gang-size": "2"}, "labels": {"applicationId": "train"}}
    for name in ("p0", "p1"):
        world.add(pod(name, resourceClaims=uses, **gang, **GATED))
    assert len(ungated(world)) == starting


@pytest.mark.parametrize(("known", "late", "passing"), [(gpu_node("a", 2), 8, []), ([], 2, ["b"])])
def test_all_devices_are_counted_again_when_a_node_comes_after_its_slice(known, late, passing):
    objects = device_class(), claim_template("all", exactly("All")), *known, resource_slice("b", late)
    world = World(*objects, policy={"queues": {"root": {"max": {KEY: 4}}}})
    waiting = world.add(asking("p", "all"))
    world.add(node("b"))
    assert world.filter(waiting) == passing


def test_a_claim_that_the_watch_has_not_shown_waits_only_under_a_max_for_devices():
    body = stored(pod("p", resourceClaims=from_claims("late")))
    assert limited({"cpu": 4}).filter(body) == ["a"]
    world = limited({KEY: 4})
    assert world.filter(world.send("ADDED", body)) == []
    assert "has not seen the pod's resource claim" in world.reasons["a"]
    world.add(claim("late"))
    assert world.woken() == ["p"]


def test_while_stale_only_the_pods_that_a_max_for_devices_may_bear_on_wait():
    world = limited({KEY: 4}, device_class("nic"), claim_template("nic", exactly(of="nic")))
    world.stale = "the watch is down"
    pods = asking("gpu"), asking("unseen", "new"), asking("nic", "nic"), pod("plain")
    assert [world.filter(stored(each)) for each in pods] == [[], [], ["a"], ["a"]]


def test_gates_are_lifted_up_to_the_max():
    world = limited({KEY: 4}, *(claim(f"c{each}", 2 if each < 3 else 1) for each in range(4)))
    world.add(pod("running", node="a", resourceClaims=from_claims("c3")))
    for each in range(3):
        world.add(pod(f"p{each}", resourceClaims=from_claims(f"c{each}"), **GATED))
    world.add(claim("small"))
    world.add(pod("small", resourceClaims=from_claims("small"), **GATED))
    assert ungated(world) == ["p0", "small"]
    assert ungated(world) == []


def test_a_fair_share_is_of_all_the_devices_of_a_class():
    running = asking("p", "two", node="a", labels={"queue": "root.a"})
    policy = {"queues": {"root.a": {"weight": 2}}}
    world = World(device_class(), *TEMPLATES, *gpu_node("a"), running, policy=policy)
    assert share_for_weight(world.cluster, "root.a") == 2 / 8 / 2
    for each in gpu_node("b"):
        world.add(each)
    assert share_for_weight(world.cluster, "root.a") == 2 / 16 / 2


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        (KEY, None),
        ("amd.com/gpu", None),
        ("example.com/fpga", None),
        (PREFIX + "gpu.nvidai.com", f"did you mean {DRIVER}?"),
        (f"{DRIVER}.deviceclass.resource.k8s.io/devices", f"write it as {KEY}"),
        (GPU, f"to count claims, write {KEY}"),
        ("example.com/fgpa", "did you mean example.com/fpga?"),
    ],
)
def test_a_key_that_matches_nothing_is_reported(key, advice):
    found = audit(limited({key: 4}, node("b", resources={"example.com/fpga": "1"})).cluster)
    assert [(each.kind, each.causes[-1]) for each in found] == [("unmatched_limit", advice)] * bool(advice)


@pytest.mark.parametrize("version", [34, 36])
def test_a_burst_is_packed_before_the_watch_shows_its_claims(version):
    nodes = (each for name in "abcd" for each in gpu_node(name))
    world, chosen = configured(device_class(), *TEMPLATES, *nodes, version=version), []
    for number in range(4):
        status = {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": f"p{number}"}]}
        chosen += world.filter(world.add(asking(f"p{number}", cpu="100m", status=status)))
    assert chosen == chosen[:1] * 4


@pytest.mark.parametrize(("name", "policy", "stays_off"), [
    ("gpu.example.com", {}, True),
    ("nic.example.com", {}, False),
    ("nic.example.com", {"score": {"scarce": [PREFIX + "nic.example.com"]}}, True),
    ("gpu.example.com", {"score": {"scarce": []}}, False),
])  # fmt: skip
def test_a_pod_without_a_claim_stays_off_the_nodes_with_scarce_devices(name, policy, stays_off):
    objects = device_class(name), *gpu_node("gpu"), node("plain"), pod("busy", node="plain", cpu="2")
    world = configured(*objects, policy=policy)
    assert world.filter(stored(pod(cpu="100m"))) == ["plain" if stays_off else "gpu"]
    assert world.filter(stored(pod("other", cpu="100m")), ["gpu"]) == ["gpu"]


@pytest.mark.parametrize("policy", [{}, {"candidates": 1}])
def test_packing_never_costs_a_pod_its_first_alternative(policy):
    large = resource_slice("large", [device(f"gpu-{each}", {"model": "large"}) for each in range(8)])
    small = resource_slice("small", [device("gpu-0", {"model": "small"})])
    either = claim_template("either", [exactly(1, f"{attribute('model')} == 'large'"), exactly(1)])
    objects = device_class(), node("large"), node("small"), large, small, either
    body = stored(asking("p", "either"))
    assert configured(*objects, policy=policy, version=34).filter(body) == ["small"]
    world = configured(*objects, policy=policy, version=35)
    assert world.filter(body) == (["large"] if policy else ["large", "small"])
    scores = world.prioritize(body, ["large", "small", "unseen"])
    assert scores["large"] > scores.get("small", 0)


def test_gpus_are_packed_alike_through_claims_and_through_a_device_plugin():
    def nodes_chosen(through):
        first, pods = through(generate(MIXES["lopsided"], seed=2))
        with configured(*first).cluster.fork() as future:
            return [place(future, read_pod(orjson.dumps(each))) for each in pods]

    by_claims = nodes_chosen(through_claims)
    assert by_claims == nodes_chosen(through_plugin)
    assert by_claims.count(None) < len(by_claims) / 10


@pytest.mark.parametrize(
    ("uses", "most", "replicas"),
    [(from_templates("two"), 5, 2), (from_claims("both"), 2, 4), (from_claims("both"), 1, 0)],
)
def test_capacity_stops_at_a_max_for_devices(berth, uses, most, replicas):
    web = deployment("web", cpu="1", resourceClaims=uses)
    cluster = [device_class(), *TEMPLATES, claim("both", 2), *gpu_node("a", cpu="4"), web]
    policy = berth.write("policy.yaml", f"queues: {{root: {{max: {{{KEY}: {most}}}}}}}")
    done = berth.run("capacity", "deployment/web", "--policy", policy, "-o", "json", cluster=cluster)
    assert orjson.loads(done.out)["replicas"] == replicas


def test_an_ungated_pod_whose_devices_were_taken_keeps_others_elsewhere():
    world = limited({}, *gpu_node("b"), claim("first", 8), claim("second", 8))
    first = world.add(pod("first", resourceClaims=from_claims("first"), **GATED))
    assert ungated(world) == ["first"]
    planned = world.cluster.placeholders.items[first["metadata"]["uid"]].node
    other = world.add(pod("other", node=planned, resourceClaims=from_claims("other")))
    world.add(allocated(claim("other"), planned, [0], other))
    world.add(pod("second", resourceClaims=from_claims("second"), **GATED))
    assert ungated(world) == []
