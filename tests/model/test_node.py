import orjson
import pytest

from extender.model.errors import InputError
from extender.model.node import read_node
from tests.harness.objects import node


def read(**options):
    return read_node(orjson.dumps(node(**options)))


def test_allocatable_is_read_apart_from_capacity_and_defaults_to_it():
    body = node(cpu="3900m", memory="1Ki", pods=10, resources={"nvidia.com/gpu": 2})
    body["status"]["capacity"] = {"cpu": "4"}
    found = read_node(orjson.dumps(body))
    assert found.allocatable == {"cpu": 3900, "memory": 1024, "pods": 10, "nvidia.com/gpu": 2}
    del body["status"]["allocatable"]
    assert read_node(orjson.dumps(body)).allocatable == found.capacity == {"cpu": 4000}


@pytest.mark.parametrize(
    "label",
    ["karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool", "agentpool"],
)
def test_the_pool_comes_from_the_usual_labels(label):
    assert read(labels={label: "blue", "kops.k8s.io/instancegroup": "last"}).pool == "blue"


def test_the_current_instance_type_label_beats_the_old_one():
    old, new = {"beta.kubernetes.io/instance-type": "old"}, {"node.kubernetes.io/instance-type": "new"}
    assert [read(labels=labels).instance_type for labels in ({}, old, old | new)] == [None, "old", "new"]


def test_reported_room_is_read_from_its_annotation():
    found = read(annotations={"berth.internal/available": '{"cpu": 1.5, "memory": "4Gi"}'})
    assert (found.reported, found.fault) == ({"cpu": 1500, "memory": 4 << 30}, None)
    assert read().reported is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "Expected `object`"),
        ('{"cpu": "lots"}', "'lots' is not a quantity"),
        (orjson.dumps({f"r{at}": 1 for at in range(257)}).decode(), "more than 256 kinds"),
    ],
    ids=range(4),
)
def test_a_bad_report_is_ignored_and_the_node_is_kept(text, cause):
    found = read(annotations={"berth.internal/available": text})
    assert (found.reported, found.allocatable["cpu"]) == (None, 4000)
    assert cause in found.fault


def test_an_unreadable_node_is_named():
    with pytest.raises(InputError, match="node n1: cpu: 'x' is not a quantity"):
        read(name="n1", cpu="x")
    with pytest.raises(InputError, match="a node has no name"):
        read_node(b"{}")
