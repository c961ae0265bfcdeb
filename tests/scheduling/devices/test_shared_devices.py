"""Shared capacity and partitions, and the cases of those in which kube-scheduler itself miscounts."""

import pytest

from extender.scheduling.placement import place
from tests.harness.devices import DRIVER, claim, device, device_class, exactly, from_claims, resource_slice
from tests.harness.objects import node, pod
from tests.world import World

CARD = [{"name": "card", "counters": {"cores": {"value": "2"}}}]
PART = {"consumesCounters": [{"counterSet": "card", "counters": {"cores": {"value": "1"}}}]}
ILL = {"taints": [{"key": "ill", "effect": "NoSchedule"}]}


def shared(policy=None, **fields):
    made = device("gpu-0", allowMultipleAllocations=True, **fields)
    made["capacity"]["memory"]["requestPolicy"] = policy
    return made


def world_with(devices, version):
    world = World(device_class(), node("a"), resource_slice("a", devices, sharedCounters=CARD))
    world.cluster.server_version = version
    return world


def asking(world, name, wish, **options):
    world.add(claim(name, wish, **options))
    return world.cluster.pods[world.add(pod(name, resourceClaims=from_claims(name)))["metadata"]["uid"]]


@pytest.mark.parametrize(
    ("policy", "memory", "pods"),
    [
        (None, "15Gi", 5),
        (None, None, 1),
        ({"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}, "15Gi", 4),
        ({"default": "10Gi", "validRange": {"min": "10Gi", "max": "20Gi"}}, "30Gi", 0),
        ({"default": "20Gi", "validValues": ["20Gi", "40Gi"]}, "21Gi", 2),
        ({"default": "20Gi", "validValues": ["20Gi", "40Gi"]}, None, 4),
    ],
)
def test_each_claim_takes_its_rounded_share_of_80_gi(policy, memory, pods):
    world = world_with([shared(policy)], 36)
    wish = exactly(capacity={"requests": {"memory": memory}}) if memory else exactly()
    waiting = [asking(world, f"p{number}", wish) for number in range(6)]
    with world.cluster.fork() as future:
        assert [place(future, each) for each in waiting].count("a") == pods


@pytest.mark.parametrize(
    ("devices", "wish", "constraint", "version", "words"),
    [
        ([shared()], 1, None, 34, "shared capacity"),
        ([device("a")], 1, "distinctAttribute", 34, "distinctAttribute"),
        ([shared(**PART)], 1, None, 36, "also shared"),
        ([device("a", **PART)], exactly("All"), None, 36, "`All` with partitions"),
        ([device("a", **PART, **ILL), device("b", **PART), device("c", **PART)], 2, None, 36, "miscounts"),
        (
            [device(name, {"root": int(name == "b")}, **PART) for name in "abc"],
            2,
            "matchAttribute",
            36,
            "miscounts",
        ),
        ([device(name, {"root": 0}, **PART) for name in "abc"], 2, "matchAttribute", 36, None),
    ],
)
def test_what_kube_scheduler_miscounts_is_not_promised(devices, wish, constraint, version, words):
    world = world_with(devices, version)
    waiting = asking(world, "one", wish, constraints=[{constraint: f"{DRIVER}/root"}] if constraint else [])
    outcome = world.cluster.devices.answers(world.cluster.devices.needs(waiting))[1]("a")
    assert outcome.passes
    assert words in outcome.unknown if words else outcome.unknown is None


@pytest.mark.parametrize(("copies", "fits"), [(1, True), (2, False)])
def test_a_pool_that_names_a_counter_set_twice_is_skipped(copies, fits):
    counters = [
        resource_slice("a", [], name=f"card-{each}", slices=copies + 1, sharedCounters=CARD)
        for each in range(copies)
    ]
    devices = resource_slice("a", [device("a", **PART)], slices=copies + 1)
    world = World(device_class(), node("a"), devices, *counters)
    world.cluster.server_version = 35
    waiting = asking(world, "one", 1)
    with world.cluster.fork() as future:
        assert (place(future, waiting) == "a") is fits
