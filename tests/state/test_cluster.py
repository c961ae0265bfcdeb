import random

import orjson
import pytest

from extender.config.policy import Policy
from extender.model.events import Kind, ListBegan, ListEnded, listed
from extender.reports.apps import app_items, queue_items
from extender.reports.nodes import node_items
from extender.state.cluster import Cluster
from extender_core.ledger import Plane
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.world import World

AVAILABLE = "berth.internal/available"


def cpu(world, name="n1"):
    return world.amounts(Plane.REQUESTED, name).get("cpu", 0)


def test_a_finished_pod_counts_nothing_and_a_terminating_one_counts_in_full():
    world = World(node("n1"))
    world.add(pod("done", node="n1", cpu="1", phase="Succeeded"))
    world.add(pod("going", node="n1", cpu="2", phase="Running"), deletionTimestamp="2025-01-01T00:00:00Z")
    world.add(pod("silent", node="n1", cpu="500m", phase="Unknown"))
    assert cpu(world) == 2500


def test_a_finished_pod_never_comes_back():
    world = World(node("n1"))
    running = world.add(pod(node="n1", cpu="1", phase="Running"))
    world.update(running, status={"phase": "Failed"})
    world.update(running)
    assert cpu(world) == 0


def test_a_pod_is_refunded_what_it_was_charged_whatever_its_deletion_says():
    world = World(node("n1"), node("n2"), pod("other", node="n1", cpu="1"))
    web = world.add(pod("web", node="n1", cpu="2"))
    world.delete(web | {"spec": pod(node="n2", cpu="not a quantity")["spec"]})
    assert (cpu(world), cpu(world, "n2")) == (1000, 0)


def test_a_namesake_replaces_a_pod_in_one_step_and_outlives_its_late_deletion():
    world = World(node("n1"))
    first = world.add(pod("db-0", node="n1", cpu="1"))
    world.add(pod("db-0", node="n1", cpu="2"))
    assert cpu(world) == 2000
    world.send("MODIFIED", first)
    world.delete(first)
    assert cpu(world) == 2000
    assert world.cluster.pod_named("default", "db-0").footprint.requests["cpu"] == 2000


@pytest.mark.parametrize(
    ("held", "incoming", "applied"),
    [("10", "9", False), ("9", "10", True), ("5", "5", True), ("5", "x", True)],
)
def test_only_an_older_version_is_dropped(held, incoming, applied):
    world = World()
    first = world.add(node("n1", cpu="1"), resourceVersion=held)
    world.send(
        "MODIFIED", stored(node("n1", cpu="2"), uid=first["metadata"]["uid"], resourceVersion=incoming)
    )
    assert world.cluster.nodes["n1"].allocatable["cpu"] == (2000 if applied else 1000)


@pytest.mark.parametrize(
    "body", [node("n1"), pod("web", node="n1"), daemon_set()], ids=lambda body: body["kind"]
)
def test_a_late_add_never_revives_what_was_deleted_but_a_new_object_of_that_name_counts(body):
    world = World()
    items = world.cluster.stores[Kind(body["kind"])].items
    late = stored(body)
    world.delete(late)
    world.send("ADDED", late)
    assert not items
    world.add(body)
    world.send("DELETED", late)
    assert len(items) == 1


def test_a_pod_may_arrive_before_its_node_and_stay_after_it():
    world = World(pod(node="n1", cpu="3"))
    n1 = world.add(node("n1", cpu="4"))
    assert world.cluster.ledger.available("n1")["cpu"] == 1000
    world.delete(n1)
    assert "n1" not in world.cluster.nodes
    world.add(node("n1", cpu="8"))
    assert world.cluster.ledger.available("n1")["cpu"] == 5000


def test_nothing_is_lost_while_a_relist_is_under_way_and_its_end_removes_the_missing():
    stays, goes = stored(pod("stays", node="n1", cpu="1")), stored(pod("goes", node="n1", cpu="2"))
    world = World(node("n1"), stays, goes)
    world.cluster.apply(ListBegan(Kind.POD))
    assert (world.cluster.synced, cpu(world)) == (True, 3000)
    world.relist(Kind.POD, stays)
    assert cpu(world) == 1000
    assert world.cluster.stores[Kind.POD].drift == 1


def test_a_list_is_believed_even_when_versions_went_back():
    old = stored(pod("db-0", node="n1", cpu="1"))
    world = World(node("n1"), old)
    world.add(pod("db-0", node="n1", cpu="2"))
    world.relist(Kind.POD, old)
    assert cpu(world) == 1000


def test_the_cluster_is_not_synced_until_every_kind_is_listed_and_room_is_reserved():
    cluster = Cluster(Policy())
    for kind, items in (
        (Kind.NODE, [node("n1")]),
        (Kind.DAEMON_SET, [daemon_set(cpu="1")]),
        (Kind.DEVICE_CLASS, []),
        (Kind.POD, []),
    ):
        cluster.settle()
        assert not cluster.synced
        cluster.apply(ListBegan(kind))
        for item in items:
            cluster.apply(listed(kind, orjson.dumps(stored(item))))
        cluster.apply(ListEnded(kind))
    assert not cluster.synced
    cluster.settle()
    assert cluster.synced and cluster.ledger.read(Plane.RESERVED, "n1")["cpu"] == 1000


def test_only_the_required_anti_affinity_of_placed_pods_is_indexed():
    term = {"topologyKey": "zone", "labelSelector": {}}
    required = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    preferred = {
        "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term}]}
    }
    world = World(pod("soft", node="n1", affinity=preferred), pod("pending", affinity=required))
    hard = world.add(pod("hard", node="n1", affinity=required))
    assert world.cluster.placed.anti_affinity_keys == {"zone": 1}
    world.delete(hard)
    assert not world.cluster.placed.anti_affinity_keys


def test_reported_room_shrinks_by_the_pods_placed_since_that_value_was_first_seen():
    n1 = stored(node("n1", cpu="16", annotations={AVAILABLE: '{"cpu": "2"}'}))
    world = World(n1, pod("before", node="n1", cpu="5"))
    since = world.add(pod("since", node="n1", cpu="1500m"))
    world.update(n1, labels={"heartbeat": "1"})
    assert world.filter(stored(pod(cpu="1", memory="1Gi"))) == []
    assert world.reasons == {"n1": "node(s) reported too little available cpu"}

    world.update(n1, annotations={AVAILABLE: '{"cpu": "1"}'})
    world.delete(since)
    assert world.cluster.reported.left("n1") == {"cpu": 1000}
    world.update(n1, annotations={AVAILABLE: "unreadable"})
    assert world.filter(stored(pod(cpu="8"))) == ["n1"]


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_events_leaves_what_a_fresh_list_would(seed):
    chance = random.Random(seed)
    policy = {"queues": {"root.a": {"max": {"cpu": 100}}, "root.b": {"namespaces": ["team"]}}}
    world, truth = World(policy=policy), {}
    agent, web = stored(daemon_set("agent")), stored(deployment("web"))

    def draw():
        name, size = str(chance.randrange(4)), f"{chance.randint(1, 9)}00m"
        match chance.randrange(6):
            case 0:
                return node(f"n{name}", cpu=size, taints=chance.choice([[], ["dedicated"]]))
            case 1:
                return daemon_set(f"set{name}", cpu=size, ports=chance.choice([[], [80]]))
        where = chance.choice([{"node": f"n{name}"}, {"status": {"nominatedNodeName": f"n{name}"}}, {}])
        return pod(
            f"p{chance.randrange(12)}",
            namespace=chance.choice(["default", "team"]),
            owner=chance.choice([None, agent, web]),
            labels=chance.choice([{}, {"queue": "a"}, {"queue": "b", "applicationId": "job"}]),
            cpu=size,
            ports=chance.choice([[], [80], [81]]),
            **where,
        )

    for _ in range(300):
        body = draw()
        key = (body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"])
        if key not in truth:
            truth[key] = world.add(body, creationTimestamp=f"2025-01-01T00:00:0{chance.randrange(3)}Z")
        elif chance.random() < 0.4:
            world.delete(truth.pop(key))
        else:
            kept = {name: truth[key]["metadata"][name] for name in ("uid", "creationTimestamp")}
            truth[key] = world.send("MODIFIED", stored(body, **kept))

    def picture(cluster):
        apps = list(app_items(cluster))
        # Pods that were made in the same second line up by the version at which each was first seen.
        for task in (task for app in apps for task in app["tasks"] if "line" in task):
            task["line"] = task["line"]["queue"], task["line"]["length"]
        return (
            list(node_items(cluster)),
            apps,
            queue_items(cluster),
            cluster.usage.by_queue,
        )

    assert picture(world.cluster) == picture(World(*truth.values(), policy=policy).cluster)
