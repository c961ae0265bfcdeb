"""Berth's verdict on resources and ports, against the nodes that a real kube-scheduler finds feasible."""

import random
from contextlib import suppress

import orjson
import pytest

from extender.model.pod import read_pod, read_template
from tests.harness import HttpError, wait_until
from tests.harness.objects import container, host_port, node, pod, priority_class, sidecar

NODES, BOUND, NOMINATED, WAITING = 30, 90, 15, 150  # below 100 nodes, kube-scheduler tries them all
PRIORITIES = {"low": 1, "middle": 2, "high": 3}
ADDRESSES = (None, "0.0.0.0", "10.0.0.1", "10.0.0.2", "fd00::1")
# Coarse steps make exact fits common, and the odd amounts miss them by the least possible.
ASKED = {
    "cpu": ("0", "250m", "0.5", "1", "1001m"),
    "memory": ("0", "256Mi", "0.5Gi", "1Gi", "1073741824500m"),
    "ephemeral-storage": ("1G", "2e9"),
    "example.com/gpu": ("1", "2"),
    "hugepages-2Mi": ("2Mi", "4Mi"),
}


def random_node(rng, name):
    extras = {"ephemeral-storage": "4G", "example.com/gpu": rng.randint(0, 6), "hugepages-2Mi": "12Mi"}
    return node(
        name,
        cpu=rng.choice(("2", "4", "6500m", "12")),
        memory=rng.choice(("2Gi", "6Gi", "12Gi")),
        pods=rng.choice((3, 5, 110, 110)),
        resources={each: amount for each, amount in extras.items() if rng.random() < 0.8},
    )


def random_container(rng, build, name, free_ports, host_network):
    chances = {"cpu": 0.7, "memory": 0.7}
    asked = {each: rng.choice(ASKED[each]) for each in ASKED if rng.random() < chances.get(each, 0.08)}
    if "hugepages-2Mi" in asked:
        asked.setdefault("cpu", "250m")
    ports = []
    if rng.random() < 0.3 and free_ports:
        ports = [host_port(*free_ports.pop(), rng.choice(ADDRESSES))]
        if host_network or rng.random() < 0.1:
            del ports[0]["hostPort"]
    return build(name, ports=ports, **{"limits" if rng.random() < 0.25 else "requests": asked})


def random_pod(rng, name, **options):
    ports, host_network = rng.sample([(80, "TCP"), (80, "UDP"), (81, "TCP")], 3), rng.random() < 0.15
    init = [
        random_container(rng, rng.choice((container, sidecar)), f"init-{at}", ports, host_network)
        for at in range(rng.choice((0, 0, 1, 3)))
    ]
    main = [
        random_container(rng, container, f"main-{at}", ports, host_network) for at in range(rng.randint(1, 2))
    ]
    if rng.random() < 0.2:
        # The API server wants these to cover the containers.
        most = len(init + main)
        whole = rng.choice(({"cpu": f"{most}.25"}, {"memory": f"{most}.25Gi"}))
        options["resources"] = {rng.choice(("requests", "limits")): whole}
    if rng.random() < 0.2:
        options["runtimeClassName"] = "sandbox"
    priority = rng.choice(list(PRIORITIES))
    return pod(
        name, containers=main, init=init, hostNetwork=host_network, priorityClassName=priority, **options
    )


def with_random_status(rng, body):
    def statuses(key):
        def amounts():
            return {each: rng.choice(ASKED[each]) for each in ("cpu", "memory") if rng.random() < 0.8}

        return [
            {"name": each["name"], "allocatedResources": amounts()}
            | ({"resources": {"requests": amounts()}} if rng.random() < 0.8 else {})
            for each in body["spec"].get(key, ())
        ]

    status = {"phase": rng.choice(("Pending", "Unknown", "Succeeded", "Failed", *["Running"] * 8))}
    if rng.random() < 0.5:
        status["containerStatuses"] = statuses("containers")
        status["initContainerStatuses"] = statuses("initContainers")
        if reason := rng.choice((None, "Deferred", "Infeasible")):
            status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    return body | {"status": status}


def create_classes(api):
    overhead = {"podFixed": {"cpu": "250m", "memory": "256Mi"}}
    api.create(
        {"kind": "RuntimeClass", "metadata": {"name": "sandbox"}, "handler": "a", "overhead": overhead}
    )
    for name, value in PRIORITIES.items():
        # A pod that may not preempt evicts nothing, and keeps its nomination when it is refused.
        api.create(priority_class(name, value) | {"preemptionPolicy": "Never"})

    def admitted():
        with suppress(HttpError):
            return api.create(pod(priorityClassName="high", runtimeClassName="sandbox"), dryRun="All")

    wait_until(admitted, what="admission to know the classes")


def tried_pods(api):
    pods = api.list("pods", fields="spec.nodeName=")
    reasons = [[each.get("reason") for each in body["status"].get("conditions", ())] for body in pods]
    return pods if all("Unschedulable" in each for each in reasons) else None


@pytest.mark.parametrize("seed", [1, 2])
def test_berth_passes_the_nodes_that_kube_scheduler_does(plane, api, recorder, start_berth, seed):
    rng, names = random.Random(seed), [f"n{at}" for at in range(NODES)]
    bound = [
        with_random_status(rng, random_pod(rng, f"b{at}", node=rng.choice(names))) for at in range(BOUND)
    ]
    bound.append(pod("holder", node="roomy", ports=[host_port(9000, ip="10.0.0.1")]))
    waiting = [random_pod(rng, f"w{at}") for at in range(WAITING)]
    for body in waiting[:NOMINATED]:
        body["status"] = {"nominatedNodeName": rng.choice(names)}
    waiting.append(pod("any-ipv6", ports=[host_port(9000, ip="::")], priorityClassName="low"))
    create_classes(api)
    # Berth takes kube-scheduler's word if it sees room on no offered node, so every pod fits on this one.
    vast = node("vast", cpu="64", memory="64Gi", resources=dict.fromkeys(list(ASKED)[2:], "64Gi"))
    nodes = [*(random_node(rng, name) for name in names), node("roomy"), vast]
    names += ["roomy", "vast"]
    api.create_all(nodes + bound)
    for manifest, made in zip(waiting, api.create_all(waiting), strict=True):
        if "runtimeClassName" not in manifest["spec"]:
            assert read_template(manifest, "default", "").footprint == read_pod(orjson.dumps(made)).footprint
    for body in bound[:10]:
        api.delete("pods", body["metadata"]["name"], grace=600)

    berth = start_berth(kubeconfig=plane.kubeconfig, wait=False)
    only_filter = {"prioritizeVerb": "", "preemptVerb": "", "ignorable": False, "httpTimeout": "60s"}
    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", extender=only_filter, qps=1000)
    tried = wait_until(lambda: tried_pods(api), what="kube-scheduler to try every pod")
    assert sum("nominatedNodeName" in body["status"] for body in tried) == NOMINATED
    berth.wait_until_ready()

    replies = {}
    for body in tried:
        replies[body["metadata"]["name"]] = berth.filter(body, names)
        berth.filter(body, [])  # kube-scheduler did not assume the pod, so Berth must not go on doing so.
    passed = {name: set(reply["NodeNames"]) for name, reply in replies.items()}
    feasible = {name: recorder.offered[name] for name in passed}
    assert feasible.pop("any-ipv6") ^ passed.pop("any-ipv6") == {"roomy"}
    assert passed == feasible

    assert 0.1 < sum(map(len, passed.values())) / (WAITING * len(names)) < 0.9
    failures = [reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"] for reply in replies.values()]
    assert {reason for failed in failures for reason in failed.values()} == {
        *(f"Insufficient {name}" for name in ASKED),
        "Too many pods",
        "node(s) didn't have free ports for the requested pod ports",
    }
