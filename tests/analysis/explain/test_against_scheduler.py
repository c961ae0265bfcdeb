"""`explain` and `capacity` against the real kube-scheduler, on seeded random clusters."""

import pytest

from tests.analysis.explain.random_clusters import Generator
from tests.e2e.observing import is_unschedulable
from tests.harness import wait_until
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import daemon_set, node, pod

RECORDING_CONFIG = DEFAULT_CONFIG | {
    "percentageOfNodesToScore": 100,
    "extenders": [{"filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}],
}


def populate(api, generator, *, nodes, pods):
    api.create_all(generator.namespaces())
    created = api.create_all(generator.nodes(nodes))
    for placed in api.create_all([generator.placed_pod(f"placed-{n}", created) for n in range(pods)]):
        if generator.chance(0.1):
            api.delete("pods", placed["metadata"]["name"], placed["metadata"]["namespace"], grace=3600)


def everything(api):
    return [each for resource in ("nodes", "pods", "daemonsets", "namespaces") for each in api.list(resource)]


def outcome(api, label):
    """How many of these pods are bound, once kube-scheduler has tried each."""

    def tried():
        pods = api.list("pods", labels=label)
        return all(each["spec"].get("nodeName") or is_unschedulable(each) for each in pods) and pods

    return sum("nodeName" in each["spec"] for each in wait_until(tried, what=f"{label} to be tried"))


def labelled(body, name, **labels):
    metadata = body["metadata"]
    return body | {"metadata": metadata | {"name": name, "labels": metadata.get("labels", {}) | labels}}


@pytest.mark.parametrize("seed", range(2))
def test_explain_names_the_nodes_that_kube_scheduler_would_use(seed, plane, api, recorder, berth):
    generator = Generator(seed)
    populate(api, generator, nodes=16, pods=45)
    probes = [labelled(generator.new_pod("probe"), f"probe-{n}", probe="yes") for n in range(120)]
    api.create_all(probes)
    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", config=RECORDING_CONFIG, qps=1000)
    assert outcome(api, "probe") == 0

    expected = {
        each["metadata"]["name"]: sorted(recorder.offered[each["metadata"]["name"]]) for each in probes
    }
    assert len({tuple(nodes) for nodes in expected.values()}) > 40, "the probes should differ"
    answers = berth.json("explain", "--kubeconfig", plane.kubeconfig, manifest=probes)["items"]
    assert {answer["name"]: answer["fits"] for answer in answers} == expected

    # The API server has rewritten the stored pods, so they take another way in.
    snapshot = berth.write("cluster.json", everything(api))
    for probe in probes[:30]:
        name, namespace = probe["metadata"]["name"], probe["metadata"]["namespace"]
        assert berth.json("explain", name, "-n", namespace, "--snapshot", snapshot)["fits"] == expected[name]


@pytest.mark.parametrize("seed", range(100, 102))
def test_capacity_is_the_number_that_kube_scheduler_binds(seed, plane, api, berth):
    generator = Generator(seed)
    populate(api, generator, nodes=9, pods=15)
    plane.start_scheduler(qps=1000)
    shapes = [generator.new_pod(f"shape-{n}") for n in range(60)]
    answers = berth.json("capacity", cluster=everything(api), manifest=shapes)["items"]
    cases = [(shape, answer) for shape, answer in zip(shapes, answers, strict=True) if answer["exact"]]
    # Those whose replicas count against each other are the hard ones.
    cases.sort(key=lambda case: (not case[1]["replicas"], not interacts(case[1])))
    assert all(answer["replicas"] for _, answer in cases[:10])

    for shape, answer in cases[:10] + cases[-2:]:
        name, namespace = shape["metadata"]["name"], shape["metadata"]["namespace"]
        api.create_all([labelled(shape, f"{name}-{n}", replica=name) for n in range(answer["replicas"] + 2)])
        assert outcome(api, f"replica={name}") == answer["replicas"], (shape, answer)
        path = api.path("pods", None, namespace)
        api.request("DELETE", path, {"gracePeriodSeconds": 0}, labelSelector=f"replica={name}")


def interacts(answer):
    return any(
        limit["rule"] in ("spread", "pod_anti_affinity", "host_ports") for limit in answer["limitedBy"]
    )


@pytest.mark.parametrize(("most_cpu", "replicas"), [("100", 9), ("7", 7)])
def test_capacity_is_the_number_bound_under_berths_own_rules(
    most_cpu, replicas, plane, api, start_berth, berth
):
    policy = {"queues": {"root.default": {"max": {"cpu": most_cpu}}}}
    api.create_all([*(node(f"n{n}", cpu="4") for n in range(3)), daemon_set("logs", cpu="500m")])
    web = pod("web", cpu="1")
    assert (
        berth.json("capacity", cluster=everything(api), manifest=web, policy=policy)["replicas"] == replicas
    )

    plane.start_scheduler(start_berth(kubeconfig=plane.kubeconfig, policy=policy).url)
    api.create_all([labelled(web, f"web-{n}", replica="web") for n in range(12)])
    wait_until(lambda: outcome(api, "replica") >= replicas, what="the replicas to be bound")
    assert outcome(api, "replica") == replicas
