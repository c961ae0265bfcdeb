"""What the comparison with kube-scheduler can't show: new claims, replica counts and forks."""

import pytest

from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import bind
from tests.analysis.explain.random_storage import NODES as RANDOM_NODES
from tests.analysis.explain.random_storage import StorageGenerator
from tests.harness import storage
from tests.harness.objects import deployment, node, pod, stored
from tests.harness.storage import DRIVER, HOST, NO_PROVISIONER, ZONE, among, bound_pair, mounts, volume
from tests.world import World

NODES = [node("a1", labels={ZONE: "a"}), node("a2", labels={ZONE: "a"}), node("b1", labels={ZONE: "b"})]
CLUSTER = [*NODES, *bound_pair("unrelated"), storage.storage_class("local", NO_PROVISIONER)]


def stateful_set(*classes):
    made = deployment("db", cpu="1") | {"kind": "StatefulSet"}
    made["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": f"data{n}"}, "spec": storage.claim_spec(each)} for n, each in enumerate(classes)
    ]
    return made


def local(*nodes, key=HOST):
    return [volume(f"pv{n}", "local", terms=[among(key, name)]) for n, name in enumerate(nodes)]


@pytest.mark.parametrize(
    ("objects", "manifest", "replicas"),
    [
        (local("a1", "a1", "b1"), stateful_set("local"), 3),
        (local("a1", "a1", "a1", "b1"), stateful_set("local", "local"), 1),
        (local("a", "a", "c", key=ZONE), stateful_set("local"), 2),
        ([volume(f"nfs{n}", "local") for n in range(5)], stateful_set("local"), 5),
        ([storage.storage_class("disk", zones="b", default=True)], stateful_set(None), 4),
        (
            [storage.storage_class("disk"), storage.csi_node("a1", {DRIVER: 3})],
            stateful_set("disk", "disk"),
            9,
        ),
        ([], stateful_set(None), 0),
        (bound_pair("c", among(ZONE, "a")), deployment(cpu="1", volumes=mounts("c")), 8),
        (bound_pair("c", accessModes=["ReadWriteOncePod"]), deployment(cpu="1", volumes=mounts("c")), 1),
        ([], deployment(volumes=[{"name": "v", "awsElasticBlockStore": {"volumeID": "v"}}]), 3),
    ],
)
def test_volumes_bound_the_number_of_replicas(objects, manifest, replicas, berth):
    answer = berth.json("capacity", cluster=CLUSTER + objects, manifest=manifest)
    assert (answer["replicas"], answer["exact"]) == (replicas, True)


def test_more_replicas_of_a_stored_pod_get_claims_of_their_own(berth):
    db = stored(stateful_set())
    cluster = [*CLUSTER, *local("a2", "b1"), pod("db-0", owner=db, node="a1", volumes=mounts("data-db-0"))]
    cluster += [
        storage.claim("data-db-0", "local", bound_to="x"),
        volume("x", "local", terms=[among(HOST, "a1")], of="data-db-0"),
    ]
    assert berth.json("explain", "db-0", cluster=cluster)["fits"] == ["a1"]
    assert berth.json("capacity", "db-0", cluster=cluster)["nodes"] == {"a2": 1, "b1": 1}


def test_claims_volumes_and_classes_may_come_with_the_manifest(berth):
    web = deployment(volumes=mounts("c"))
    assert berth.json("explain", cluster=CLUSTER, manifest=web)["cause"]["reason"] == "claim c does not exist"
    at_once = storage.storage_class("disk", waits=False, zones="a", default=True)
    for beside, fits in (
        ([storage.claim("c", None), at_once], ["a1", "a2"]),
        ([storage.claim("c", "local"), *local("b1")], ["b1"]),
    ):
        assert berth.json("explain", cluster=CLUSTER, manifest=[web, *beside])["fits"] == fits
    # A claim that exists keeps its volume.
    cluster = CLUSTER + bound_pair("c", among(HOST, "a2"))
    assert berth.json("explain", cluster=cluster, manifest=[web, storage.claim("c", "local")])["fits"] == [
        "a2"
    ]


def test_an_ephemeral_claim_must_have_been_made_for_its_pod(berth):
    template = {"volumeClaimTemplate": {"spec": storage.claim_spec("local")}}
    job = stored(pod("job", volumes=[{"name": "tmp", "ephemeral": template}]))
    cluster, claim = [*CLUSTER, *local("b1"), job], storage.claim("job-tmp", "local")

    def cause(*more):
        return berth.json("explain", "job", cluster=[*cluster, *more])["cause"]["reason"]

    assert cause() == "claim job-tmp has not been made yet"
    assert cause(claim) == "claim job-tmp was not made for this pod"
    claim["metadata"]["ownerReferences"] = [{"uid": job["metadata"]["uid"], "controller": True}]
    assert berth.json("explain", "job", cluster=[*cluster, claim])["fits"] == ["b1"]
    assert berth.json("explain", cluster=cluster, manifest=job)["fits"] == ["b1"]


@pytest.mark.parametrize("unseen", ["PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode"])
def test_a_kind_that_cannot_be_seen_refuses_no_node_and_is_named(unseen, berth):
    cluster = [
        *CLUSTER,
        *local("a1"),
        storage.claim("c", "local"),
        *bound_pair("d"),
        storage.csi_node("a1", {}),
    ]
    answer = berth.json("explain", cluster=cluster, without=[unseen], manifest=pod(volumes=mounts("c", "d")))
    assert "a1" in answer["fits"]
    assert any(each["what"].startswith(unseen) for each in answer["unchecked"])


def test_a_malformed_size_is_refused_with_its_place(berth):
    error = berth.error("explain", "x", cluster=[*CLUSTER, storage.claim("c", size="lots")])
    assert "default/c" in error
    assert "storage" in error


def waiting(world, name, *claims):
    return world.cluster.pods[world.add(pod(name, volumes=mounts(*claims)))["metadata"]["uid"]]


def test_in_a_fork_a_pod_takes_its_volume_and_is_then_held_by_it():
    claims = [storage.claim("one", "local"), storage.claim("two", "local"), storage.claim("new", "disk")]
    driver = storage.csi_node("a1", {DRIVER: None}, topologyKeys=[ZONE])
    world = World(*CLUSTER, *local("a1", "b1"), *claims, storage.storage_class("disk"), driver)
    cluster, (one, two, new) = world.cluster, [waiting(world, each, each) for each in ("one", "two", "new")]
    with cluster.fork():
        bind(cluster, one, "a1")
        bind(cluster, new, "a1")
        assert [evaluate(cluster, each).passing for each in (one, two, new)] == [["a1"], ["b1"], ["a1", "a2"]]
    assert evaluate(cluster, two).passing == ["a1", "b1"]
    assert evaluate(cluster, new).passing == ["a1", "a2", "b1"]


def test_answers_follow_changes_and_forks_as_a_fresh_reading_would():
    generator = StorageGenerator(3)
    objects = [stored(each) for each in generator.nodes() + generator.storage(claims=40)]
    objects += [stored(generator.pod(f"placed-{n}", node=generator.choice(RANDOM_NODES))) for n in range(30)]
    probes = [stored(generator.pod(f"probe-{n}")) for n in range(30)]

    def answers(cluster):
        return [sorted(evaluate(cluster, cluster.pods[each["metadata"]["uid"]]).passing) for each in probes]

    world, gone, seen = World(*objects, *probes), [], set()
    for _ in range(25):
        before = answers(world.cluster)
        with world.cluster.fork() as future:
            for each, nodes in generator.sample(list(zip(probes, before, strict=True)), 8):
                for name in nodes[:1]:
                    bind(future, future.pods[each["metadata"]["uid"]], name)
            answers(future)
        assert answers(world.cluster) == before
        for each in generator.sample(gone, len(gone) // 2):
            gone.remove(each)
            objects.append(world.add(each, uid=f"{each['metadata']['uid']}+"))
        for each in generator.sample(objects, 8):
            objects.remove(each)
            gone.append(world.delete(each))
        assert answers(world.cluster) == answers(World(*objects, *probes).cluster)
        seen.add(repr(before))
    assert len(seen) > 15
