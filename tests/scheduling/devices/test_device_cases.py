"""Reports from other projects' users, and what a fork, a placeholder and an assumed pod do with devices."""

import pytest

from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import place
from extender.state.devices.allocator import MOST_RETREATS, Search
from extender.state.placeholders import Placeholder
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
from tests.world import World

REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
OWNER = stored(
    {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "train", "namespace": "default"}}
)


def allocated(made, on, devices, *consumers, **result):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    results = [
        {"request": "r0", "driver": DRIVER, "pool": on, "device": f"gpu-{each}", **result} for each in devices
    ]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    reserved = [
        {
            "resource": f"{each['kind'].lower()}s",
            "name": each["metadata"]["name"],
            "uid": each["metadata"]["uid"],
        }
        for each in consumers
    ]
    return made | {"status": {"allocation": allocation, "reservedFor": reserved}}


def holder(name, on, number=0, owner=OWNER, **options):
    """A running pod, and its claim from the template `one`."""
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    status = ready | {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": name}]}
    uses = from_templates("one")
    made = stored(
        pod(name, node=on, owner=owner, resourceClaims=uses, phase="Running", status=status, **options)
    )
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": name,
        "uid": made["metadata"]["uid"],
        "controller": True,
    }
    return [made, stored(allocated(claim(name), on, [number], made), ownerReferences=[owner])]


BASE = [device_class(), claim_template("one")]
ONE = pod(resourceClaims=from_templates("one"))


def why(berth, cluster, *requests, **options):
    waiting = stored(pod(resourceClaims=from_claims("wish"), status=REFUSED, **options.pop("spec", {})))
    objects = [*BASE, *cluster, claim("wish", *requests, **options), waiting]
    [item] = berth.json("pending", cluster=objects)["items"]
    return item


def test_a_drain_strands_the_pod_that_has_the_only_device_unless_a_copy_of_its_node_is_added(berth):
    cluster = [*BASE, *gpu_node("gpu", 1), node("plain"), *holder("train-1", "gpu")]
    assert berth.run("simulate", "--drain", "gpu", cluster=cluster).code == 1
    assert berth.run("simulate", "--drain", "gpu", "--add", "plain", cluster=cluster).code == 1
    assert berth.run("simulate", "--drain", "gpu", "--add", "gpu", cluster=cluster).code == 0


def test_a_claim_for_more_than_any_node_has_gives_both_numbers(berth):
    item = why(berth, [*gpu_node("a", 2), *gpu_node("b", 2)], 3)
    assert item["rule"] == "resource_claim"
    assert f"it needs 3 devices of class {DRIVER}, and the node has 2" in item["reason"]


def test_an_attribute_that_differs_is_named(berth):
    devices = [device(f"gpu-{each}", {"root": each}) for each in range(2)]
    constraints = [{"matchAttribute": f"{DRIVER}/root"}]
    item = why(berth, [node("a"), resource_slice("a", devices)], 2, constraints=constraints)
    assert f"the same {DRIVER}/root" in item["reason"]


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        (exactly(of="gpu.nvidai.com"), "device class gpu.nvidai.com does not exist"),
        (exactly(1, f"{attribute('uiud')} == 'x'"), "no such key: uiud"),
    ],
)
def test_a_mistake_is_named_and_no_more_devices_are_advised(berth, wish, words):
    item = why(berth, [*gpu_node("a", 2), node("plain")], wish)
    assert words in item["reason"]
    assert "correct" in item["remedy"].lower()
    assert "add " not in item["remedy"].lower()
    assert "more devices" not in item["remedy"]


def test_a_lack_of_cpu_is_not_blamed_on_devices(berth):
    item = why(berth, [*gpu_node("a", 2), node("plain", cpu="64")], 1, spec={"cpu": "8"})
    assert (item["rule"], "cpu" in item["reason"]) == ("resources", True)


def test_nothing_is_preempted_for_a_device(berth):
    cluster = [*BASE, *gpu_node("a", 1), *holder("low", "a", cpu="3")]
    for cpu in ("0", "3"):
        urgent = pod(cpu=cpu, priority=1000, resourceClaims=from_templates("one"))
        answer = berth.json("explain", cluster=cluster, manifest=urgent)
        assert (answer["fits"], answer["preemption"]) == ([], None)


def test_spread_claims_leave_no_node_for_a_large_one(berth):
    cluster = [*BASE, *gpu_node("a", 2), *gpu_node("b", 2), *holder("x", "a"), claim_template("two", 2)]
    large = pod(resourceClaims=from_templates("two"))
    assert berth.json("explain", cluster=[*cluster, *holder("y", "b")], manifest=large)["fits"] == []
    assert berth.json("explain", cluster=[*cluster, *holder("y", "a", 1)], manifest=large)["fits"] == ["b"]


def test_only_the_newest_generation_counts(berth):
    cluster = [*BASE, *gpu_node("a", 4), resource_slice("a", 1, name="newer", generation=2)]
    assert berth.json("capacity", cluster=cluster, manifest=ONE)["replicas"] == 1


def test_pods_that_name_one_claim_share_a_device_and_a_node(berth):
    cluster = [*BASE, *gpu_node("a", 1, pods=5), *gpu_node("b", 1, pods=5), claim("ours")]
    answer = berth.json("capacity", cluster=cluster, manifest=pod(resourceClaims=from_claims("ours")))
    assert answer["replicas"] == 5
    for replicas, code in ((5, 0), (6, 1)):
        release = deployment(replicas=replicas, resourceClaims=from_claims("ours"))
        assert berth.run("simulate", cluster=cluster, manifest=release).code == code


def test_admin_access_leaves_a_device_free(berth):
    watcher = allocated(claim("watch", exactly(adminAccess=True)), "a", [0], adminAccess=True)
    assert berth.json("capacity", cluster=[*BASE, *gpu_node("a", 1), watcher], manifest=ONE)["replicas"] == 1


def test_a_release_brings_its_own_class_and_template(berth):
    for replicas, code in ((2, 0), (3, 1)):
        items = [*BASE, deployment(replicas=replicas, resourceClaims=from_templates("one"))]
        release = {"apiVersion": "v1", "kind": "List", "items": items}
        assert berth.run("simulate", cluster=gpu_node("a", 2), manifest=release).code == code


@pytest.mark.parametrize("hidden", ["ResourceSlice", "ResourceClaimTemplate", "DeviceClass"])
def test_a_kind_that_cannot_be_seen_is_unchecked(berth, hidden):
    answer = berth.json("explain", cluster=[*BASE, *gpu_node("a", 1)], manifest=ONE, without=[hidden])
    assert answer["fits"] == ["a"]
    assert hidden in answer["unchecked"][0]["what"]


def test_what_is_not_modelled_is_unchecked(berth):
    template = claim_template("one", exactly(1, "url(device.driver).getHost() == 'x'"))
    answer = berth.json("explain", cluster=[device_class(), template, *gpu_node("a", 1)], manifest=ONE)
    assert "can't evaluate" in answer["unchecked"][0]["reason"]
    listed = resource_slice("a", [device("gpu-0", {"roots": {"ints": [1, 2]}})])
    answer = berth.json("explain", cluster=[*BASE, node("a"), listed], manifest=ONE)
    assert "attributes that are lists" in answer["unchecked"][0]["reason"]


def test_a_hopeless_search_among_many_like_devices_ends_with_a_refusal(berth):
    cluster = [device_class(), claim_template("one", 12, 13), *gpu_node("a", 24)]
    answer = berth.json("explain", cluster=cluster, manifest=ONE)
    assert (answer["fits"], answer["unchecked"]) == ([], [])


def partitioned(on, cost):
    """There are 28 partitions, of which at most 7 can be used together."""
    devices = [
        device(
            f"gpu-{each}",
            consumesCounters=[{"counterSet": "card", "counters": {"cores": {"value": cost(each)}}}],
        )
        for each in range(28)
    ]
    card = {"name": "card", "counters": {"cores": {"value": "790"}}}
    return [node(on), resource_slice(on, devices, sharedCounters=[card])]


@pytest.mark.parametrize(("count", "fits"), [(7, ["a"]), (8, [])])
def test_like_partitions_get_an_exact_answer(berth, count, fits):
    cluster = [device_class(), claim_template("one", count), *partitioned("a", lambda _: "100")]
    answer = berth.json("explain", cluster=cluster, manifest=ONE)
    assert (answer["fits"], answer["unchecked"]) == (fits, [])


def test_a_search_that_is_too_long_is_not_repeated_in_full_on_every_node(monkeypatch):
    nodes = (each for number in range(40) for each in partitioned(f"n{number}", lambda each: str(100 + each)))
    world, retreats, give_back = World(*BASE, *nodes), [], Search._give_back
    monkeypatch.setattr(Search, "_give_back", lambda search: retreats.append(give_back(search)))
    assert len(evaluate(world.cluster, asking(world, "eight", 8)[1]).passing) == 40
    assert MOST_RETREATS < len(retreats) < 2 * MOST_RETREATS


def test_very_many_selectors_are_unchecked(berth):
    requests = [exactly(1, *(f"{one} != {each}" for each in range(2, 22))) for one in range(2)]
    cluster = [device_class(), claim_template("one", *requests), *gpu_node("a")]
    answer = berth.json("explain", cluster=cluster, manifest=ONE)
    assert "more than 32 selectors" in answer["unchecked"][0]["reason"]


def test_a_malformed_quantity_is_refused_by_name(berth):
    cluster = [node("a"), resource_slice("a", [device("gpu-0", memory="lots")])]
    assert "memory" in berth.error("nodes", cluster=cluster)


def free(world, on):
    return world.cluster.devices.supply(DRIVER).free[world.cluster.ledger.row(on)]


def asking(world, name, count=1):
    """Adds a waiting pod with a claim of its own. Returns it as it was sent, and as it is stored."""
    world.add(claim(name, count))
    body = world.add(pod(name, resourceClaims=from_claims(name)))
    return body, world.cluster.pods[body["metadata"]["uid"]]


def test_removing_a_pod_frees_nothing_that_another_consumer_has():
    running, made = holder("train-1", "a")
    other = stored({"kind": "Model", "metadata": {"name": "served"}})
    for its_claim, left in ((made, 1), (allocated(made, "a", [0], running, other), 0)):
        world = World(*BASE, *gpu_node("a", 1), running, its_claim)
        with world.cluster.fork() as future:
            future.remove_pod(running["metadata"]["uid"])
            assert free(world, "a") == left
        assert free(world, "a") == 0


def test_a_fork_gives_devices_and_takes_them_back():
    world = World(*BASE, *gpu_node("a", 3))
    (_, first), (_, second) = asking(world, "first", 2), asking(world, "second", 2)
    with world.cluster.fork() as future:
        assert (place(future, first), place(future, second)) == ("a", None)
        assert free(world, "a") == 1
    assert evaluate(world.cluster, second).passing == ["a"]
    assert not world.cluster.devices.holdings.items


def test_the_sidecar_takes_kube_schedulers_word_unless_a_placeholder_holds_the_devices():
    world = World(*BASE, *gpu_node("a", 2), node("late"))
    (member, kept), (rival, _) = asking(world, "member", 2), asking(world, "rival")
    assert world.filter(rival, ["late"]) == ["late"]
    world.cluster.placeholders.add(Placeholder(kept, "a"))
    assert world.filter(rival, ["a"]) == []
    assert world.filter(stored(pod("plain")), ["a"]) == ["a"]
    assert world.filter(member, ["a"]) == ["a"]


def test_an_assumed_pods_devices_count_once_in_whatever_order_the_watches_show_them():
    for claim_first in (True, False):
        world = World(*BASE, *gpu_node("a", 4))
        body, _ = asking(world, "one")
        assert (world.filter(body), free(world, "a")) == (["a"], 3)
        steps = [(world.add, allocated(claim("one"), "a", [2], body)), (world.bind, body, "a")]
        for step, *arguments in steps if claim_first else reversed(steps):
            step(*arguments)
            assert free(world, "a") == 3


def test_a_placeholder_gets_other_devices_when_kube_scheduler_gives_its_own_away():
    world = World(*BASE, *gpu_node("a", 4))
    world.cluster.placeholders.add(Placeholder(asking(world, "member", 2)[1], "a"))
    world.add(allocated(claim("other", 2), "a", [0, 1]))
    assert free(world, "a") == 0


def test_a_class_serves_its_named_resource_and_with_that_feature_its_implicit_one():
    world = World(device_class("plain"))
    assert not world.cluster.devices.class_of
    world.cluster.server_version = 36
    world.add(device_class("gpu", extendedResourceName="example.com/gpu"))
    implicit = {f"deviceclass.resource.kubernetes.io/{each}": each for each in ("plain", "gpu")}
    assert world.cluster.devices.class_of == implicit | {"example.com/gpu": "gpu"}


@pytest.mark.parametrize(("version", "nodes"), [(34, ["a"]), (35, [])])
def test_an_incomplete_pool_is_used_only_before_1_35(version, nodes):
    world = World(*BASE, node("a"), resource_slice("a", 2, slices=2))
    world.cluster.server_version = version
    assert evaluate(world.cluster, asking(world, "one")[1]).passing == nodes


@pytest.mark.parametrize(("version", "is_known"), [(35, False), (36, True)])
def test_all_as_a_later_alternative_is_known_only_from_1_36(version, is_known):
    world = World(*BASE, *gpu_node("a", 2))
    world.cluster.server_version = version
    devices = world.cluster.devices
    _, outcome_on = devices.answers(devices.needs(asking(world, "one", [exactly(3), exactly("All")])[1]))
    assert (outcome_on("a").passes, outcome_on("a").unknown is None) == (True, is_known)


def test_a_taint_rule_takes_devices_out_of_use_until_it_is_deleted():
    world = World(*BASE, *gpu_node("a", 1), *gpu_node("b", 1))
    _, waiting = asking(world, "one")
    spec = {"deviceSelector": {"pool": "a"}, "taint": {"key": "ill", "effect": "NoSchedule"}}
    rule = world.add({"kind": "DeviceTaintRule", "metadata": {"name": "ill"}, "spec": spec})
    assert evaluate(world.cluster, waiting).passing == ["b"]
    world.delete(rule)
    assert sorted(evaluate(world.cluster, waiting).passing) == ["a", "b"]


def test_only_a_node_whose_devices_changed_is_searched_again(monkeypatch):
    world = World(*BASE, *(each for name in "abc" for each in gpu_node(name, 2)))
    evaluate(world.cluster, asking(world, "first")[1])
    devices, searched = world.cluster.devices, []
    allocate = devices.allocate
    monkeypatch.setattr(
        devices, "allocate", lambda claims, on: searched.append(on.name) or allocate(claims, on)
    )
    world.add(allocated(claim("other", 2), "b", [0, 1]))
    assert sorted(evaluate(world.cluster, asking(world, "second")[1]).passing) == ["a", "c"]
    assert searched == ["b"]
