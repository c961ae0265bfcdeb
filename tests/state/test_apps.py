import pytest

from extender.reports.apps import app_items, queue_items
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.world import World

QUEUES = {
    "root.batch": {"max": {"cpu": 4}},
    "root.batch.spark": {"max": {"cpu": 2}, "namespaces": ["data"]},
}


def apps(world):
    return {(item["namespace"], item["id"]): item for item in app_items(world.cluster)}


def used(world):
    return {item["name"]: item["used"].get("cpu", 0) for item in queue_items(world.cluster)}


def task(name, second, **options):
    labels = {"spark-app-selector": "job"} | options.pop("labels", {})
    return stored(pod(name, labels=labels, **options), creationTimestamp=f"2025-01-01T00:00:0{second}Z")


def test_the_oldest_pod_fixes_the_queue_and_user_in_whatever_order_they_arrive():
    user = {"yunikorn.apache.org/user.info": '{"user": "etl"}'}
    driver = task(
        "driver", 1, node="n1", cpu="1", labels={"queue": "batch"}, annotations=user, phase="Running"
    )
    executor = task("executor", 2, cpu="2", labels={"queue": "other"})
    for order in ([driver, executor], [executor, driver]):
        (app,) = apps(World(*order)).values()
        assert (app["id"], app["queue"], app["user"]) == ("job", "root.batch", "etl")
        assert (app["allocated"]["cpu"], app["pending"]["cpu"]) == (1000, 2000)
        assert [(each["name"], each["state"], each["node"]) for each in app["tasks"]] == [
            ("driver", "Running", "n1"),
            ("executor", "Pending", None),
        ]


def test_one_id_in_two_namespaces_is_two_applications_and_others_belong_to_their_controller():
    web = stored(deployment("web"))
    world = World(
        task("a", 1), task("a", 1, namespace="team"), pod("w1", owner=web), pod("w2", owner=web), pod("bare")
    )
    found = apps(world)
    assert list(found) == [
        ("default", "Deployment/web"),
        ("default", "Pod/bare"),
        ("default", "job"),
        ("team", "job"),
    ]
    assert {app["queue"] for app in found.values()} == {"root.default"}


def test_a_relabelled_pod_takes_its_usage_along():
    world = World(policy={"queues": QUEUES})
    worker = world.add(pod(node="n1", cpu="1", labels={"queue": "batch", "applicationId": "a"}))
    worker = world.update(worker, labels={"applicationId": "b"})
    assert used(world) == {"root": 1000, "root.batch": 0, "root.batch.spark": 0, "root.default": 1000}
    world.delete(worker)
    assert not apps(world) and not any(used(world).values())


@pytest.mark.parametrize(
    ("namespace", "named", "admitted"),
    [
        ("default", None, 8),
        ("default", "root.batch", 4),
        ("default", "root.batch.not-configured", 4),
        ("default", "Batch", 4),
        ("default", "root.batch.spark", 0),
        ("default", "root.batch.spark.below", 0),
        ("data", None, 2),
        ("data", "root.default", 2),
        ("data", "root.batch", 2),
    ],
)
def test_which_queue_a_pod_is_held_by(namespace, named, admitted):
    world = World(node("n1", cpu="16"), policy={"queues": QUEUES})
    labels = {"queue": named} if named else {}
    placed = [
        world.place(pod(f"p{number}", namespace=namespace, labels=labels, cpu="1")) for number in range(8)
    ]
    assert placed.count("n1") == admitted
    if not admitted:
        assert world.reasons == {"n1": "queue root.batch.spark is not open to namespace default"}


def test_a_nominated_pod_counts_in_its_queue_but_not_against_itself():
    nominee = stored(pod("nominee", cpu="4", labels={"queue": "batch"}, status={"nominatedNodeName": "n1"}))
    world = World(node("n1", cpu="16"), nominee, policy={"queues": QUEUES})
    assert world.filter(stored(pod(cpu="1", labels={"queue": "batch"}))) == []
    assert world.reasons == {"n1": "queue root.batch would exceed its max for cpu"}
    assert world.filter(nominee) == ["n1"]


def test_an_executor_follows_a_driver_that_the_watch_has_not_shown_yet():
    world = World(node("n1", cpu="16"), policy={"queues": QUEUES})
    assert world.filter(task("driver", 1, cpu="3", labels={"queue": "batch"})) == ["n1"]
    assert world.filter(task("executor", 2, cpu="2")) == []


def test_a_daemon_pod_is_counted_but_no_policy_refuses_it():
    policy = {"queues": {"root": {"max": {"cpu": 1}}}, "reservedPorts": [80], "limitRatios": {"cpu": 0.1}}
    world = World(node("n1"), policy=policy, live=False)
    assert world.place(pod(owner=stored(daemon_set()), cpu="2", ports=[80])) == "n1"
    assert used(world)["root"] == 2000
