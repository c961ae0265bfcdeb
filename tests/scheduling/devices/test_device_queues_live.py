"""A real kube-scheduler allocates the devices that Berth's queues count and its scores pack."""

import pytest

from tests.controllers.control import Control
from tests.harness import wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.devices import DRIVER, claim_template, device_class, from_templates, gpu_node
from tests.harness.objects import deployment, node, pod
from tests.queueing.pods import GATED

KEY = f"deviceclass.resource.kubernetes.io/{DRIVER}"
POLICY = {"queues": {"root.team": {"max": {KEY: 4}}}}


@pytest.fixture(autouse=True)
def _gpus(plane, api):
    if plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    nodes = [each for name in "abcd" for each in gpu_node(name)]
    api.create_all([device_class(), claim_template("one"), claim_template("eight", 8), *nodes, node("plain")])
    plane.start_controllers("resourceclaim-controller", "deployment", "replicaset")


def asking(name, template="one", **options):
    return pod(name, cpu="100m", resourceClaims=from_templates(template), **options)


def nodes_of(api, prefix):
    own = (each for each in api.list("pods") if each["metadata"]["name"].startswith(prefix))
    return {
        each["metadata"]["name"]: each["spec"]["nodeName"] for each in own if each["spec"].get("nodeName")
    }


def wait_for_bound(api, prefix, number):
    wait_until(lambda: len(nodes_of(api, prefix)) >= number, what=f"{number} of {prefix} to be bound")
    return nodes_of(api, prefix)


def free_one_and_see_one_more(api):
    api.delete("pods", min(first := nodes_of(api, "team")), grace=0)
    wait_until(lambda: nodes_of(api, "team").keys() - first.keys(), what="one more pod to be bound")
    assert len(nodes_of(api, "team")) == 4


def test_through_filter_pods_are_packed_and_a_queue_gets_four_devices(plane, api, proxy, start_berth):
    proxy.delay_watches(0.2)
    flags = ["--scheduler-config", SHIPPED_CONFIG]
    plane.start_scheduler(start_berth(kubeconfig=proxy.kubeconfig, policy=POLICY, flags=flags).url)
    api.create_all([asking(f"small-{each}") for each in range(4)] + [pod("web", cpu="100m")])
    assert len(set(wait_for_bound(api, "small", 4).values())) == 1
    assert wait_for_bound(api, "web", 1) == {"web": "plain"}
    api.create(asking("large", "eight"))
    wait_for_bound(api, "large", 1)

    api.create_all([asking(f"team-{each}", labels={"queue": "root.team"}) for each in range(8)])
    wait_until(lambda: str(api.list("pods")).count(f"would exceed its max for {KEY}") == 4, what="refusals")
    assert len(wait_for_bound(api, "team", 4)) == 4
    free_one_and_see_one_more(api)


def test_through_gates_a_queue_gets_four_devices_and_a_guarantee_takes_devices_back(plane, api):
    policy = {"queues": POLICY["queues"] | {"root.owed": {"guaranteed": {KEY: 8}}, "root.spare": {}}}
    with Control(plane, policy, "gates.yaml", "reclaim.yaml"):
        plane.start_scheduler()
        plane.start_kubelet()
        api.create_all([asking(f"team-{each}", labels={"queue": "root.team"}, **GATED) for each in range(8)])
        assert len(set(wait_for_bound(api, "team", 4).values())) == 1
        free_one_and_see_one_more(api)
        assert sum("schedulingGates" in each["spec"] for each in api.list("pods")) == 3

        whole = {"resourceClaims": from_templates("eight"), **GATED}
        api.create(deployment("spare", replicas=3, labels={"queue": "root.spare"}, **whole))
        borrowed = wait_for_bound(api, "spare", 3)
        api.create(pod("owed", labels={"queue": "root.owed"}, **whole))
        assert wait_for_bound(api, "owed", 1)["owed"] in borrowed.values()
        assert (len(nodes_of(api, "spare")), len(nodes_of(api, "team"))) == (2, 4)
