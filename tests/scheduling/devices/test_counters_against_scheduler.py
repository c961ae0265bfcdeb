"""How partitions draw on shared counters, with the real kube-scheduler as the judge."""

import pytest

from tests.harness import wait_until
from tests.harness.devices import (
    DRIVER,
    EVERY_API,
    GATES,
    attribute,
    claim,
    device,
    device_class,
    exactly,
    from_claims,
    resource_slice,
)
from tests.harness.objects import namespace, node, pod


def partition(name, of="card"):
    uses = [{"counterSet": of, "counters": {"cores": {"value": "2"}}}]
    return device(name, {"id": name}, consumesCounters=uses)


def only(name, **fields):
    return exactly(1, f"{attribute('id')} == '{name}'", **fields)


def slices(on, minor, parts, generation=1):
    """Each part is some devices, and the cores of their counter sets. From 1.35 those are in two slices."""
    pieces = []
    for devices, cores in parts:
        sets = [{"name": name, "counters": {"cores": {"value": str(each)}}} for name, each in cores.items()]
        shared = {"sharedCounters": sets}
        pieces += [(devices, shared)] if minor < 35 else [(devices, {}), ([], shared)]
    return [
        resource_slice(
            on, devices, name=f"{on}-{generation}-{number}", generation=generation, slices=len(pieces), **spec
        )
        for number, (devices, spec) in enumerate(pieces)
    ]


def test_explain_counts_counters_as_kube_scheduler_does(plane, new_plane, recorder, berth):
    if (minor := plane.minor_version) < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    plane = new_plane(GATES, EVERY_API)
    api = plane.api
    two_cards = [partition("held"), partition("free", of="other")]
    pools = {
        "roomy": [([partition("held"), partition("free")], {"card": 6})],
        "tight": [([partition("held"), partition("free")], {"card": 5})],
        "spent": [([partition("held")], {"card": 3})],
        "shrunk": [(two_cards, {"card": 2, "other": 2})],
        "small-first": [([partition("free")], {"card": 1}), ([partition("held")], {"card": 6})],
        "small-last": [([partition("free")], {"card": 2}), ([partition("held")], {"card": 2})],
    }
    api.create_all([namespace("lab", {"resource.kubernetes.io/admin-access": "true"}), device_class()])
    for name, parts in pools.items():
        api.create_all([node(name, labels={"pool": name}), *slices(name, minor, parts)])

    def ask(name, *requests, **spec):
        names = [f"{name}-{number}" for number in range(len(requests))]
        api.create_all([claim(*each, namespace="lab") for each in zip(names, requests, strict=True)])
        api.create(pod(name, namespace="lab", resourceClaims=from_claims(*names), **spec))
        wait_until(lambda: api.get("pods", name, "lab")["status"].get("conditions"), what=f"a try of {name}")

    scheduler = plane.start_scheduler(flags=[GATES])
    for name in pools if minor < 35 else ("roomy", "tight", "spent", "shrunk"):
        ask(f"on-{name}", only("held"), nodeSelector={"pool": name})
        wait_until(lambda name=name: api.get("pods", f"on-{name}", "lab")["spec"].get("nodeName"), what=name)
    scheduler.kill()
    api.create_all(slices("shrunk", minor, [(two_cards, {"card": 1, "other": 2})], generation=2))

    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", flags=[GATES])
    wishes = {
        "free": [only("free")],
        "watches-held": [only("held", adminAccess=True)],
        "watches-held-and-takes": [only("held", adminAccess=True), only("free")],
        "takes-and-watches": [only("free"), only("free", adminAccess=True)],
    }
    for name, requests in wishes.items():
        ask(name, *requests)
    saved = berth.write("saved.json", berth.run("snapshot", "--kubeconfig", plane.kubeconfig).out)
    found, offered = {}, {}
    for name in wishes:
        answer = berth.json("explain", name, "-n", "lab", "--snapshot", saved)
        found[name], offered[name] = (set(answer["fits"]), answer["unchecked"]), (recorder.offered[name], [])
    assert found == offered
    assert all("roomy" in nodes for nodes, _ in offered.values())


@pytest.mark.parametrize("access", [{}, {"adminAccess": True}], ids=["ordinary", "adminAccess"])
def test_a_partition_that_one_request_refuses_and_the_next_takes_is_left_unchecked(
    plane, new_plane, recorder, berth, access
):
    if (minor := plane.minor_version) < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    plane = new_plane(GATES, EVERY_API)
    api, linked = plane.api, partition("linked")
    linked["attributes"]["link"] = {"int": 1}
    api.create_all([namespace("lab", {"resource.kubernetes.io/admin-access": "true"}), device_class()])
    api.create_all([node("n1"), *slices("n1", minor, [([partition("bare"), linked], {"card": 4})])])
    has_link = [{"matchAttribute": f"{DRIVER}/link"}]
    api.create(claim("first", exactly(1, **access), constraints=has_link, namespace="lab"))
    api.create(claim("second", only("bare"), namespace="lab"))
    api.create(pod("both", namespace="lab", resourceClaims=from_claims("first", "second")))
    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", flags=[GATES])
    wait_until(lambda: api.get("pods", "both", "lab")["status"].get("conditions"), what="a try")

    answer = berth.json("explain", "both", "-n", "lab", "--kubeconfig", plane.kubeconfig)

    assert answer["unchecked"] or set(answer["fits"]) == recorder.offered["both"]
