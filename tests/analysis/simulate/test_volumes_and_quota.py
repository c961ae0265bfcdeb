"""What `berth simulate` makes of volumes and of admission."""

import pytest

from tests.analysis.simulate.clusters import HOST, ZONE, moves, names, nodes, replicas, zoned
from tests.harness.objects import deployment, node
from tests.harness.storage import (
    DRIVER,
    NO_PROVISIONER,
    among,
    bound_pair,
    claim,
    claim_spec,
    csi_driver,
    csi_node,
    mounts,
    storage_capacity,
    storage_class,
    volume,
)


def database(term, kind="StatefulSet"):
    return [
        *bound_pair("data", term),
        *replicas("db", "n1", kind=kind, cpu="3", volumes=mounts("data")),
    ]


@pytest.mark.parametrize(
    ("flag", "kind"), [("--drain", "StatefulSet"), ("--lose", "ReplicaSet"), ("--lose", "StatefulSet")]
)
def test_a_pod_is_placed_only_in_its_volumes_zone(berth, flag, kind):
    """aws/karpenter-provider-aws#2971"""
    cluster = [*zoned(n1="a", n2="b", n3="c"), *database(among(ZONE, "a"), kind)]
    assert "volume" in berth.json("simulate", flag, "n1", cluster=cluster)["stranded"][0]["rules"]
    assert moves(berth.json("simulate", flag, "n1", cluster=[*cluster, *zoned(n4="a")])) == {
        "db-0": ("n1", "n4")
    }
    answers = [berth.json("simulate", flag, "n1", "--add", each, cluster=cluster) for each in ("n2", "n1")]
    assert [(each["result"], each["addedNodes"]) for each in answers] == [("stranded", 0), ("fits", 1)]


def test_a_local_volume_is_not_on_a_copy_of_its_node(berth):
    answer = berth.json(
        "simulate", "--drain", "n1", "--add", "n1=1", cluster=[node("n1"), *database(among(HOST, "n1"))]
    )
    assert names(answer["stranded"]) == ["db-0"]


def test_a_replacement_gets_a_new_ephemeral_volume(berth):
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("fast")}}}]
    web = replicas("web", "n1", volumes=scratch)
    old_claim, old_volume = bound_pair("web-0-tmp", among(ZONE, "a"))
    old_claim["metadata"]["ownerReferences"] = [
        {"kind": "Pod", "uid": web[0]["metadata"]["uid"], "controller": True}
    ]
    cluster = [*zoned(n1="a", n2="b"), storage_class("fast"), old_claim, old_volume, *web]
    assert moves(berth.json("simulate", "--drain", "n1", cluster=cluster)) == {"web-0": ("n1", "n2")}


def stateful_set(its_class, count):
    made = deployment("db", replicas=count) | {"kind": "StatefulSet"}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec(its_class)}]
    return made


def test_two_replicas_never_count_on_one_free_volume(berth):
    cluster = [*nodes("n1", "n2"), storage_class("local", NO_PROVISIONER), claim("unrelated")]
    cluster.append(volume("disk", "local", terms=[among(HOST, "n2")]))
    answer = berth.json("simulate", cluster=cluster, manifest=stateful_set("local", 2))
    assert [[each["to"] for each in answer["placements"]], len(answer["stranded"])] == [["n2"], 1]


def test_a_copy_has_the_volume_limits_of_its_original(berth):
    cluster = [node("n1"), storage_class("fast"), csi_node("n1", {DRIVER: 2}), *bound_pair("unrelated")]
    assert (
        berth.json("simulate", "--add", "n1", cluster=cluster, manifest=stateful_set("fast", 5))["addedNodes"]
        == 2
    )


def quota(hard, used):
    body = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "default"}}
    limits = {"hard": {"requests.cpu": hard}}
    return body | {"spec": limits, "status": limits | {"used": {"requests.cpu": used}}}


def test_a_quota_admits_as_many_replicas_as_it_has_room_for(berth):
    answer = berth.json(
        "simulate", cluster=[node(), quota("2", "0")], manifest=deployment(replicas=3, cpu="1")
    )
    assert (len(answer["placements"]), [each["rules"] for each in answer["stranded"]]) == (2, [["quota"]])


@pytest.mark.parametrize(("hard", "result"), [("2", "stranded"), ("3", "fits")])
def test_a_surge_needs_quota(berth, hard, result):
    cluster = [node("n1"), quota(hard, "2"), *replicas("web", "n1", "n1", cpu="1")]
    assert (
        berth.json("simulate", cluster=cluster, manifest=deployment(replicas=2, cpu="1"))["result"] == result
    )


@pytest.mark.parametrize(
    ("key", "value", "stranded"),
    [
        ("example.com/box", "n1", ["db-0"]),
        ("example.com/shelf", "7f3a", ["db-0"]),
        ("topology.example.com/zone", "west", []),
        ("example.com/rack", "shared", []),
    ],
)
def test_a_copy_has_its_own_value_of_any_label_that_identifies_a_node(berth, key, value, stranded):
    cluster = [node("n1", labels={key: value}), node("tiny", cpu="1", labels={key: "shared"})]
    answer = berth.json(
        "simulate", "--drain", "n1", "--add", "n1=1", cluster=cluster + database(among(key, value))
    )
    assert names(answer["stranded"]) == stranded


@pytest.mark.parametrize(("size", "added"), [("10Gi", 1), ("11Gi", 0)])
def test_a_copy_brings_its_own_disk(berth, size, added):
    disk = {"example.com/box": "n1"}
    cluster = [node("n1", labels=disk), storage_class("local"), csi_driver(storageCapacity=True)]
    cluster += [storage_capacity("n1", "local", disk, capacity="10Gi"), claim("data", "local", size)]
    cluster += replicas("full", "n1", cpu="4") + replicas("db", None, cpu="1", volumes=mounts("data"))
    assert berth.json("simulate", "--add", "n1", cluster=cluster)["addedNodes"] == added
