"""Pods are judged as their controllers and admission would make them."""

import pytest

from extender.model.ordinals import JOB_INDEX, POD_INDEX
from tests.cli.commands import daemon_pod, pod_term, required, spread
from tests.harness.objects import daemon_set, deployment, node, pod, stored

HOST = "kubernetes.io/hostname"
NODES = [node("n1", cpu="3"), node("n2", cpu="3")]
SAME_INDEX = {"matchLabelKeys": [POD_INDEX]}


def apart(keys=SAME_INDEX):
    return required("podAntiAffinity", pod_term(HOST, db="x") | keys)


def stateful_set(name, **options):
    return deployment(name, cpu="1", labels={"db": "x"}, **options) | {"kind": "StatefulSet"}


def replica(owner, index, node, **options):
    labels = {"db": "x", POD_INDEX: str(index)}
    return pod(f"{owner}-{index}", labels=labels, node=node, owner=stored(stateful_set(owner)), **options)


@pytest.mark.parametrize(
    ("options", "replicas"),
    [
        ({"affinity": apart()}, 6),
        ({"affinity": apart({})}, 2),
        ({"affinity": apart({"mismatchLabelKeys": [POD_INDEX]})}, 2),
        ({"affinity": required("podAffinity", pod_term(HOST, db="x") | SAME_INDEX)}, 6),
        ({"topologySpreadConstraints": [spread(HOST, 1, SAME_INDEX | {"minDomains": 3}, db="x")]}, 6),
    ],
)
def test_each_replica_of_a_stateful_set_has_its_own_index(berth, options, replicas):
    answer = berth.json("capacity", cluster=NODES, manifest=stateful_set("a", **options))
    assert answer["replicas"] == replicas


def test_each_pod_of_an_indexed_job_has_its_own_index(berth):
    job = stateful_set("a", affinity=apart({"matchLabelKeys": [JOB_INDEX]}))
    job |= {"kind": "Job", "apiVersion": "batch/v1"}
    assert berth.json("capacity", cluster=NODES, manifest=job)["replicas"] == 2
    job["spec"]["completionMode"] = "Indexed"
    assert berth.json("capacity", cluster=NODES, manifest=job)["replicas"] == 6


def test_a_replica_avoids_only_the_pods_with_its_index(berth):
    cluster = [*NODES, replica("a", 0, "n1", affinity=apart()), replica("a", 1, "n2", affinity=apart())]
    for manifest in (stateful_set("b", replicas=2, affinity=apart()), stateful_set("b", replicas=2)):
        assert berth.json("explain", cluster=cluster, manifest=manifest)["fits"] == ["n2"]
        assert berth.json("capacity", cluster=cluster, manifest=manifest)["replicas"] == 6


def test_the_first_replica_that_has_no_node_is_the_one_explained(berth):
    cluster = [*NODES, replica("a", 1, "n1"), replica("b", 1, "n2")]
    manifest = stateful_set("c", replicas=2, affinity=apart())
    answer = berth.json("explain", cluster=cluster, manifest=manifest)
    assert answer["fits"] == []
    assert any("replica c-1" in note for note in answer["notes"])
    assert berth.json("capacity", cluster=cluster, manifest=manifest)["replicas"] == 1
    manifest["spec"]["ordinals"] = {"start": 2}
    assert berth.json("explain", cluster=cluster, manifest=manifest)["fits"] == ["n1", "n2"]


def test_more_replicas_of_a_stored_pod_take_the_next_indexes(berth):
    merged = {"matchExpressions": [{"key": POD_INDEX, "operator": "In", "values": ["0"]}]}
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"db": "x"}} | merged} | SAME_INDEX
    first = replica("a", 0, "n1", cpu="1", affinity=required("podAntiAffinity", term))
    assert berth.json("capacity", "a-0", cluster=[*NODES, first])["nodes"] == {"n1": 2, "n2": 3}


def test_a_pod_that_any_controller_pins_to_a_node_is_audited_under_the_policy(berth):
    owner = stored(daemon_set("probe", cpu="1", ports=[9100]) | {"apiVersion": "example.com/v1"})
    waiting = [daemon_pod(owner, name, bound=False) for name in ("n1", "n2")]
    cluster = [*NODES, *waiting, pod("full", cpu="3", node="n1"), pod("unpinned", cpu="9", owner=owner)]

    def starved(**files):
        return [
            (each["kind"], each["pods"]) for each in berth.json("audit", cluster=cluster, **files)["items"]
        ]

    assert starved() == [("starved", ["default/probe-n1"])]
    assert starved(policy="reservedPorts: [9100]")[1:] == [("starved", ["default/probe-n2"])]


@pytest.mark.parametrize("command", ["explain", "capacity"])
def test_a_toleration_that_admission_might_add_is_named_where_it_would_matter(berth, command):
    card = "example.com/card"
    nodes = [
        node("carded", resources={card: 1}, taints=[card]),
        node("private", resources={card: 1}, taints=[card, "private"]),
    ]

    def notes(*arguments, **files):
        return [note for note in berth.json(command, *arguments, **files)["notes"] if "Extended" in note]

    wanting = pod("job", requests={card: "1"})
    [note] = notes(cluster=nodes, manifest=wanting)
    assert note.startswith("It fits on carded if the API server runs the admission plugin")
    assert notes(cluster=nodes[1:], manifest=wanting) == []
    assert notes("job", cluster=[*nodes, stored(wanting)]) == []  # It has been through admission.


@pytest.mark.parametrize("reverse", [False, True])
def test_room_is_kept_only_where_a_daemon_sets_admitted_pod_could_run(berth, reverse):
    agent = stored(daemon_set(cpu="1"))
    zones = {"served": "in", "joining": "in", "stuck": "out", "outside": "out"}
    nodes = [node(name, labels={"zone": zone}) for name, zone in zones.items()]
    pods = [daemon_pod(agent, "served"), daemon_pod(agent, "stuck", bound=False)]
    for each in pods:
        each["spec"]["nodeSelector"] = {"zone": "in"}

    def reserving(*pods):
        cluster = [*nodes, agent, *pods]
        items = berth.json("nodes", cluster=cluster[::-1] if reverse else cluster)["items"]
        return [each["name"] for each in items if each["reserved"].get("cpu")]

    assert reserving(*pods) == reserving(pods[0]) == ["joining"]
    # The pods disagree once the namespace's selector is gone, and then only what they share counts.
    assert reserving(*pods, daemon_pod(agent, "joining")) == ["outside"]
