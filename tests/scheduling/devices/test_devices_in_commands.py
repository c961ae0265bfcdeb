"""Devices in `nodes`, under quotas and in outages."""

import pytest

from tests.harness.devices import (
    DRIVER,
    claim,
    claim_template,
    device_class,
    exactly,
    from_claims,
    from_templates,
    gpu_node,
    resource_slice,
)
from tests.harness.objects import deployment, namespace, node, pod, stored
from tests.scheduling.devices.test_device_cases import BASE, OWNER, allocated, holder

DEVICES, CLAIMS = f"{DRIVER}.deviceclass.resource.k8s.io/devices", "count/resourceclaims.resource.k8s.io"


def test_nodes_gives_devices_by_class_and_who_holds_them(berth):
    fabric = resource_slice(None, 3, pool="fabric", driver="nic.example.com", allNodes=True)
    cluster = [
        *BASE,
        device_class("nic", "device.driver == 'nic.example.com'"),
        fabric,
        *holder("train", "b"),
    ]
    cluster += [*gpu_node("a", 4, labels={"rack": "1"}), *gpu_node("b", 2, labels={"rack": "1"})]
    cluster += [allocated(claim("idle"), "a", [3])]
    answer = berth.json("nodes", "--sort-by", DRIVER, "--group-by", "rack", cluster=cluster)
    assert [each["name"] for each in answer["items"]] == ["b", "a"]
    holders = {f"{DRIVER}/b/gpu-0": ["default/train"], f"{DRIVER}/b/gpu-1": []}
    assert answer["items"][0]["devices"][DRIVER] == {"total": 2, "used": 1, "holders": holders}
    counts = {name: (each["used"], each["total"]) for name, each in answer["groups"][0]["devices"].items()}
    assert counts == {DRIVER: (2, 6), "nic": (0, 3)}

    def rows(*arguments):
        return [line.split() for line in berth.run("nodes", *arguments, cluster=cluster).out.splitlines()]

    [total] = [row for row in rows() if row[:2] == ["class", DRIVER]]
    assert total[3:] == ["33%", "2", "0", "0", "4", "6"]
    assert [DRIVER, f"{DRIVER}/a/gpu-3", "default/idle"] in rows("a")
    assert [DRIVER, f"{DRIVER}/b/gpu-0", "default/train"] in rows("b")
    assert berth.json("nodes", "a", cluster=cluster, without=["ResourceClaim"])["devices"] == {}


def quota(entry, hard, used=None, **spec):
    made = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "default"}}
    status = {} if used is None else {"used": {entry: str(used)}}
    return made | {"spec": {"hard": {entry: str(hard)}, **spec}, "status": status}


@pytest.mark.parametrize(
    ("limit", "wish", "replicas"),
    [
        (quota(DEVICES, 6, 1), 2, 2),
        (quota(DEVICES, 6), 2, 2),
        (quota(CLAIMS, 4, 1), 2, 3),
        (quota(DEVICES, 8, 1), [exactly(1), exactly(3)], 2),
        (quota(DEVICES, 32, 1), exactly("All"), 0),
        (quota(DEVICES, 0, 0, scopes=["NotTerminating"]), 2, 7),
    ],
)
def test_a_quota_on_claims_limits_the_replicas(berth, limit, wish, replicas):
    cluster = [
        *BASE,
        *gpu_node("a"),
        *gpu_node("b"),
        *holder("train", "a"),
        claim_template("new", wish),
        limit,
    ]
    asking = pod(resourceClaims=from_templates("new"))
    assert berth.json("capacity", cluster=cluster, manifest=asking)["replicas"] == replicas


@pytest.mark.parametrize(("count", "code"), [(2, 0), (3, 1)])
def test_a_quota_refuses_the_claim_that_a_release_brings(berth, count, code):
    items = [claim("ours", count), deployment(replicas=3, resourceClaims=from_claims("ours"))]
    cluster = [*BASE, *gpu_node("a"), *holder("train", "a"), quota(DEVICES, 3, 1)]
    release = {"apiVersion": "v1", "kind": "List", "items": items}
    assert berth.run("simulate", cluster=cluster, manifest=release).code == code


@pytest.mark.parametrize(("hard", "outage"), [(1, 1), (2, 0)])
def test_a_claim_leaves_its_quota_in_a_drain_and_not_in_an_outage(berth, hard, outage):
    cluster = [*BASE, *gpu_node("a"), *gpu_node("b"), *holder("train", "a"), quota(DEVICES, hard, 1)]
    assert berth.run("simulate", "--drain", "a", cluster=cluster).code == 0
    assert berth.run("simulate", "--outage", "--lose", "a", cluster=cluster).code == outage


@pytest.mark.parametrize(("make", "uses"), [(claim, from_claims), (claim_template, from_templates)])
def test_a_release_that_changes_a_claim_is_not_said_to_fit(berth, make, uses):
    cluster = [*BASE, *gpu_node("a"), make("ours", exactly(allocationMode="ExactCount"))]
    for count, result in ((1, "fits"), (2, "unchecked")):
        items = [make("ours", count), deployment(resourceClaims=uses("ours"))]
        release = {"apiVersion": "v1", "kind": "List", "items": items}
        assert berth.json("simulate", cluster=cluster, manifest=release)["result"] == result


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ("device.driver in ['gpu.nvidia.com', 1]", "must be of one type"),
        ("device.driver ==", "Syntax error"),
        ("!device.allowMultipleAllocations", "DRAConsumableCapacity"),
    ],
)
def test_a_new_selector_that_may_be_refused_is_unchecked_even_if_no_device_reaches_it(berth, selector, words):
    wish = [exactly(1), exactly(1, selector)]
    items = [claim_template("new", wish), deployment(resourceClaims=from_templates("new"))]
    cluster, release = [*BASE, *gpu_node("a")], {"apiVersion": "v1", "kind": "List", "items": items}
    answer = berth.json("simulate", cluster=cluster, manifest=release)
    assert answer["result"] == "unchecked" and words in answer["unchecked"][0]["reason"]
    accepted = claim_template("old", wish)
    assert berth.json("simulate", cluster=[*cluster, accepted], manifest=release)["result"] == "fits"


@pytest.mark.parametrize(("key", "meant"), [("cuont", "count"), ("selector", "selectors")])
def test_a_misspelt_field_of_a_request_is_refused(berth, key, meant):
    items = [claim_template("new", exactly(**{key: 9})), deployment(resourceClaims=from_templates("new"))]
    error = berth.error(
        "simulate", cluster=BASE, manifest={"apiVersion": "v1", "kind": "List", "items": items}
    )
    assert f"requests[0].exactly.{key}: unknown field (did you mean {meant}?)" in error


@pytest.mark.parametrize(("make", "uses"), [(claim, from_claims), (claim_template, from_templates)])
def test_admin_access_needs_its_label_on_the_namespace(berth, make, uses):
    items = [make("watch", exactly(adminAccess=True)), deployment(resourceClaims=uses("watch"))]
    release = {"apiVersion": "v1", "kind": "List", "items": items}
    for labels, code in (({}, 1), ({"resource.kubernetes.io/admin-access": "true"}, 0)):
        cluster = [*BASE, *gpu_node("a"), namespace("default", labels)]
        assert berth.run("simulate", cluster=cluster, manifest=release).code == code


def test_a_pod_on_a_dark_node_keeps_a_shared_claim_there(berth):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    uses = from_claims("ours")
    user = stored(pod(node="a", owner=OWNER, resourceClaims=uses, phase="Running", status=ready))
    cluster = [*BASE, *gpu_node("a"), *gpu_node("b"), user, allocated(claim("ours"), "a", [0], user)]
    assert berth.run("simulate", "--drain", "a", cluster=cluster).code == 0
    assert berth.run("simulate", "--outage", "--lose", "a", cluster=cluster).code == 1


def test_a_pod_on_a_dark_node_keeps_a_device_that_other_nodes_reach(berth):
    running, its_claim = holder("train", "a")
    del its_claim["status"]["allocation"]["nodeSelector"]
    for devices, code in ((1, 1), (2, 0)):
        fabric = resource_slice(None, devices, pool="a", allNodes=True)
        cluster = [*BASE, node("a"), node("b"), fabric, running, its_claim]
        result = berth.run("simulate", "--outage", "--lose", "a", cluster=cluster)
        assert result.code == code, result.out
