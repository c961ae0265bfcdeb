"""GPUs as NVIDIA's driver publishes them, on a real control plane."""

import os

import pytest

from tests.harness import wait_until
from tests.harness.devices import (
    EVERY_API,
    GATES,
    attribute,
    claim_template,
    device_class,
    exactly,
    from_templates,
    gpu_node,
    resource_slice,
)
from tests.harness.objects import deployment, node, pod

GPU = "nvidia.com/gpu"
CONTROLLERS = "resourceclaim-controller", "deployment", "replicaset"


@pytest.fixture(autouse=True)
def _has_devices(plane):
    if plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")


def bound(api):
    return [each for each in api.list("pods") if each["spec"].get("nodeName")]


def messages(api):
    waiting = (each for each in api.list("pods") if not each["spec"].get("nodeName"))
    return [(each["status"].get("conditions") or [{}])[0].get("message", "") for each in waiting]


def test_drains_counts_and_causes_are_true_live_and_from_a_snapshot(plane, api, berth):
    secret = {"config": [{"opaque": {"driver": "gpu.nvidia.com", "parameters": {"token": "hunter2"}}}]}
    template = claim_template("one")
    template["spec"]["spec"]["devices"] |= secret
    api.create_all([device_class(**secret), template, *gpu_node("a"), *gpu_node("b"), node("plain")])
    plane.start_controllers(*CONTROLLERS)
    plane.start_scheduler()
    plane.start_kubelet()
    api.create(deployment("train", replicas=6, resourceClaims=from_templates("one")))
    wait_until(lambda: api.get("deployments", "train")["status"].get("readyReplicas") == 6, what="six pods")
    mistakes = {
        "class": (exactly(of="gpu.nvidai.com"), {}, "device class gpu.nvidai.com does not exist"),
        "selector": (exactly(1, f"{attribute('modle')} == 'a'"), {}, "no such key: modle"),
        "match": (exactly(1, f"{attribute('uuid')} == 'a'"), {}, "uuid == 'a'"),
        "count": (exactly(9), {}, "it needs 9 devices of class gpu.nvidia.com, and the node has 8"),
        "cpu": (exactly(1), {"cpu": "5"}, "cpu"),
    }
    for name, (request, options, _) in mistakes.items():
        api.create_all(
            [claim_template(name, request), pod(name, resourceClaims=from_templates(name), **options)]
        )
    wait_until(lambda: len(list(filter(None, messages(api)))) == len(mistakes), what="each pod to be tried")

    live = "--kubeconfig", plane.kubeconfig
    saved = berth.run("snapshot", *live)
    assert "hunter2" not in saved.out
    assert "warning" not in saved.err
    for source in (live, ("--snapshot", berth.write("saved.json", saved.out))):
        items = berth.json("pending", *source)["items"]
        reasons = {each["workload"].removeprefix("Pod/"): each["reason"] for each in items}
        assert all(words in reasons[name] for name, (_, _, words) in mistakes.items()), reasons
        answer = berth.json("capacity", "deployment/train", *source)
        assert (answer["replicas"], answer["exact"], answer["unchecked"]) == (10, True, [])
        assert berth.run("simulate", "--drain", "a", *source).code == 0
        assert berth.run("simulate", "--drain", "a", "--drain", "b", *source).code == 1
    api.patch("deployments", "train", {"spec": {"replicas": 18}})
    wait_until(lambda: len(list(filter(None, messages(api)))) == len(mistakes) + 2, what="two more to wait")
    wait_until(lambda: len(bound(api)) == 16, what="ten more to be bound")


def gang_starts_only_whole(plane, start_berth, machine, *, flags=(), **asks):
    api = plane.api
    api.create_all([each for name in "abc" for each in machine(name)] + [node("plain")])
    plane.start_controllers(*CONTROLLERS, flags=flags)
    plane.start_scheduler(start_berth(kubeconfig=plane.kubeconfig, policy={}).url, flags=flags)
    api.create(deployment("train", replicas=4, annotations={"berth.internal/gang-size": "4"}, **asks))
    wait_until(lambda: len(list(filter(None, messages(api)))) + len(bound(api)) == 4, what="each to be tried")
    wait_until(lambda: bound(api) or "room on nodes" in str(messages(api)), what=lambda: messages(api))
    assert not bound(api)
    assert not [each for each in api.list("resourceclaims") if each["status"].get("allocation")]
    api.create_all(machine("d"))
    wait_until(lambda: len(bound(api)) == 4, what=lambda: messages(api))


def test_a_gang_takes_no_device_until_all_its_members_can(plane, api, start_berth):
    api.create_all([device_class(), claim_template("eight", 8)])
    gang_starts_only_whole(plane, start_berth, gpu_node, resourceClaims=from_templates("eight"))


@pytest.mark.parametrize("served_by", ["plugins", "both"][: 2 if os.environ.get("BERTH_DEVICE_SEEDS") else 1])
def test_the_same_for_a_resource_that_a_class_names(new_plane, start_berth, served_by):
    def machine(name):
        if served_by == "both" and name in "bd":
            return gpu_node(name)
        return [node(name, resources={GPU: 8}), resource_slice(name, 1, driver="compute-domain.nvidia.com")]

    plane = new_plane(GATES, EVERY_API)
    plane.api.create(device_class(extendedResourceName=GPU))
    gang_starts_only_whole(plane, start_berth, machine, flags=[GATES], limits={GPU: "8"})
