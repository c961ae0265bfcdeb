"""Causes and remedies, as `pending` and `explain` give them."""

import json
import random

import pytest

from extender.analysis.explain.nearest_nodes import find_nearest_nodes
from extender.scheduling.evaluator import evaluate
from tests.analysis.explain.random_clusters import Generator
from tests.cli.commands import daemon_pod, pod_term, required, spread
from tests.disruption.clusters import replica, with_owners
from tests.harness import storage
from tests.harness.devices import claim, device_class
from tests.harness.objects import daemon_set, deployment, node, pod, stored, taint
from tests.harness.storage import HOST, ZONE, mounts
from tests.world import World

NOW = {"apiVersion": "berth.internal/v1alpha1", "kind": "Snapshot", "spec": {"taken": "2025-01-01T01:00:00Z"}}
GATES = [{"name": "example.com/quota"}]


def owner(kind, name):
    return stored({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}})


def replicas(name, count, **options):
    its_set, labels = owner("ReplicaSet", f"{name}-7d9"), {"app": name, "pod-template-hash": "7d9"}
    return [stored(pod(f"{name}-7d9-{n}", owner=its_set, labels=labels, **options)) for n in range(count)]


def refused(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {"conditions": [condition]}


def only(berth, cluster, **files):
    [item] = berth.json("pending", cluster=cluster, **files)["items"]
    return item


def test_pods_are_grouped_by_workload_and_cause_with_the_oldest_first(berth):
    late = stored(pod("late", namespace="ops", cpu="9"), creationTimestamp="2025-01-01T00:55:00Z")
    leaving = stored(pod("leaving", cpu="9"), deletionTimestamp="2025-01-01T00:00:00Z")
    cluster = [
        NOW,
        node(),
        late,
        leaving,
        pod("runs", node="node"),
        *replicas("web", 3, nodeSelector={"a": "b"}),
    ]
    web, last = berth.json("pending", cluster=cluster)["items"]
    assert web == web | {
        "namespace": "default",
        "workload": "Deployment/web",
        "pods": [f"default/web-7d9-{n}" for n in range(3)],
        "rule": "node_selector",
        "since": "2025-01-01T00:00:00Z",
    }
    assert berth.json("pending", "-n", "ops", cluster=cluster)["items"] == [last]
    assert "ops Pod/late (1 pod, 5m): insufficient cpu" in berth.run("pending", cluster=cluster).out
    assert berth.run("pending", "-n", "x", cluster=cluster).out.startswith("No pod in namespace x is waiting")


def test_replicas_whose_own_claims_fail_alike_are_one_group(berth):
    db = owner("StatefulSet", "db")
    cluster = [node(), storage.storage_class("standard")]
    for n in range(2):
        cluster += [
            pod(f"db-{n}", owner=db, volumes=mounts(f"data-db-{n}")),
            storage.claim(f"data-db-{n}", "fast"),
        ]
    item = only(berth, cluster)
    assert item["reason"] == "claim data-<pod> is unbound: its StorageClass fast does not exist"
    assert item["remedy"].startswith("Create StorageClass fast")


def test_long_answers_are_cut_unless_they_are_asked_for(berth):
    cluster = [node(f"n{n}", taints=[f"team-{n}"]) for n in range(100)] + [pod(f"p{n}") for n in range(100)]
    for command, most in ((["explain", "p1"], 15), (["pending"], 50)):
        assert berth.run(*command, cluster=cluster).out.count("\n") <= most
        assert berth.run(*command, "-v", cluster=cluster).out.count("\n") > 200


GPU = {"example.com/gpu": 1}
CAUSES = {
    "taint": ([node("a"), node("b", resources=GPU, taints=["gpu"])], pod(requests=GPU)),
    "cordon": ([node("a"), node("b", labels={"x": "y"}, unschedulable=True)], pod(nodeSelector={"x": "y"})),
    "node_selector": ([node("a"), node("b", taints=["gpu"])], pod(nodeSelector={"x": "y"})),
    "resources": ([node("a"), node("b", taints=["gpu"]), pod("big", cpu="3", node="a")], pod(cpu="2")),
    "pod_anti_affinity": (
        [node("a"), node("tiny", cpu="1"), pod("db", labels={"app": "db"}, node="a")],
        pod(cpu="2", affinity=required("podAntiAffinity", pod_term(HOST, app="db"))),
    ),
    "daemonset": ([node("a"), node("tiny", cpu="1"), daemon_set(cpu="1")], pod(cpu="3500m")),
    "no_nodes": ([], pod()),
    "none": ([node()], pod()),
    "unknown": ([node()], pod(status=refused("0/1 nodes are available: 1 odd plugin."))),
    "volume": ([node()], pod(volumes=mounts("c"), status=refused('persistentvolumeclaim "c" not found'))),
}


@pytest.mark.parametrize("rule", CAUSES)
def test_the_cause_is_what_stops_the_pod_on_the_nodes_that_suit_it_best(rule, berth):
    cluster, waiting = CAUSES[rule]
    item, answer = only(berth, [*cluster, waiting]), berth.json("explain", "pod", cluster=[*cluster, waiting])
    assert item["rule"] == rule
    assert answer["cause"] == {"rule": rule, "reason": item["reason"]}
    assert answer["remedies"][0] == item["remedy"]


def test_groups_of_refused_nodes_agree_with_each_nodes_own_reasons():
    generator = Generator(5)
    nodes = generator.nodes(30)
    world = World(*nodes, *(generator.placed_pod(f"placed-{n}", nodes) for n in range(150)))
    refused_pods = 0
    for n in range(150):
        probe = world.cluster.pods[world.add(generator.new_pod(f"probe-{n}"))["metadata"]["uid"]]
        obstacles, misses = (
            evaluate(world.cluster, probe).obstacles(),
            find_nearest_nodes(world.cluster, probe),
        )
        refused_pods += bool(misses.groups)
        assert sum(group.size for group in misses.groups) == (30 if all(obstacles.values()) else 0)
        for group in misses.groups:
            # A clash that both pods' terms forbid is put into words only once.
            differing = {each.rule for each in group.failed} ^ {
                each.rule for each in obstacles[group.nearest]
            }
            assert differing <= {"existing_pod_anti_affinity"}
    assert refused_pods > 20


def test_the_answers_do_not_depend_on_the_order_of_the_objects(berth):
    generator = Generator(6)
    nodes = generator.nodes(20)
    cluster = nodes + [generator.placed_pod(f"placed-{n}", nodes) for n in range(100)]
    cluster += [generator.new_pod(f"waiting-{n}") for n in range(60)]
    first = berth.json("pending", cluster=cluster)
    random.Random(1).shuffle(cluster)
    assert berth.json("pending", cluster=cluster) == first


def remedies(berth, cluster, manifest, **files):
    return berth.json("explain", cluster=cluster, manifest=manifest, **files)["remedies"]


def test_a_pod_that_lacks_cpu_is_not_sent_to_a_tainted_pool(berth):
    cluster = [
        node("full"),
        pod("old", cpu="3", node="full", owner=owner("ReplicaSet", "old")),
        node("kept", taints=[taint("team", value="a")]),
    ]
    answer = berth.json("explain", cluster=cluster, manifest=pod(cpu="2"))
    assert answer["nearestMiss"] == {"node": "full", "short": {"cpu": 1000}}
    assert answer["remedies"] == [
        "Free 1 cpu on full (removing default/old would do).",
        "Lower its cpu request to 1. It then fits on full.",
        "Add a node like full.",
    ]


def test_nobody_is_told_to_lift_berths_own_gate(berth):
    gated = pod(cpu="1", schedulingGates=[{"name": "berth.internal/queue"}])
    assert remedies(berth, [node("n1")], gated) == [
        "Wait for berth control to lift the gate in the pod's turn."
    ]


def test_a_remedy_has_every_change_that_it_takes(berth):
    cluster = [node("n1", taints=["team"], unschedulable=True, cpu="1")]
    assert remedies(berth, cluster, pod(cpu="2", schedulingGates=GATES)) == [
        "Have the controller that owns scheduling gate example.com/quota lift it; uncordon n1; "
        "add a toleration for team:NoSchedule; lower its cpu request to 1. It then fits on n1."
    ]


def test_a_lower_request_is_never_rounded_up(berth):
    cluster = [node("n1", memory="2040000Ki")]
    assert "to 1992Mi." in remedies(berth, cluster, pod(memory="3Gi"))[0]
    assert berth.json("explain", cluster=cluster, manifest=pod(memory="1992Mi"))["fits"] == ["n1"]


def test_a_change_that_would_not_help_is_not_offered(berth):
    # A new node would keep room for the DaemonSet too.
    found = remedies(berth, [node("n1"), daemon_set(cpu="1")], pod(cpu="3500m"))
    assert found == ["Lower its cpu request to 3. It then fits on n1."]
    # A local volume does not follow its pod to a new node.
    cluster = [
        node("n1"),
        pod("old", cpu="4", node="n1"),
        *storage.bound_pair("c", storage.among(HOST, "n1")),
    ]
    assert "Add a node like n1." in remedies(berth, cluster, pod(cpu="1"))
    assert "Add a node like n1." not in remedies(berth, cluster, pod(cpu="1", volumes=mounts("c")))


def test_a_sick_nodes_taint_is_not_to_be_tolerated(berth):
    found = remedies(berth, [node("n1", taints=["node.kubernetes.io/disk-pressure"])], pod())
    assert found[0].startswith("Get n1 working")
    assert "toleration" not in json.dumps(found)


def test_anti_affinity_among_replicas_is_relaxed_for_all_of_them(berth):
    pods = replicas("web", 2, affinity=required("podAntiAffinity", pod_term(HOST, app="web")))
    pods[0]["spec"]["nodeName"] = "n1"
    assert only(berth, [node("n1"), *pods])["remedy"].startswith("Make its anti-affinity preferred")


def test_a_spread_and_a_queue_have_their_own_remedies(berth):
    nodes = [node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"}, unschedulable=True)]
    web = {"labels": {"app": "web"}, "cpu": "1"}
    cluster = [*nodes, pod("one", node="a", **web)]
    assert remedies(berth, cluster, pod(topologySpreadConstraints=[spread(ZONE, app="web")], **web))[:2] == [
        "Uncordon b.",
        "Let its topology spread ScheduleAnyway. It then fits on a.",
    ]
    policy = {"queues": {"root.default": {"max": {"cpu": "1500m"}}}}
    cluster += [pod("two", **web), pod("three", **web)]
    for item in berth.json("pending", cluster=cluster, policy=policy)["items"]:
        assert item["remedy"].startswith("Raise the max of queue root.default by 500m cpu, or wait")


def test_pods_in_a_queue_are_told_their_place(berth):
    policy = {"queues": {"root.default": {"max": {"cpu": "2"}}}}
    gated = stored(
        pod("z", cpu="1", schedulingGates=[{"name": "berth.internal/queue"}]),
        creationTimestamp="2025-01-02T00:00:00Z",
    )
    items = berth.json(
        "pending", cluster=[node(), *replicas("job", 4, cpu="1", status=refused("no")), gated], policy=policy
    )["items"]
    assert [(each["rule"], len(each["pods"]), each["line"]["position"]) for each in items] == [
        ("unknown", 2, 1),
        ("queue_order", 2, 3),
        ("gate", 1, 5),
    ]
    assert all(each["remedy"].startswith("It waits in line for") for each in items[1:])


def test_a_daemon_sets_pod_is_told_only_of_its_own_node(berth):
    logs = stored(daemon_set("logs", cpu="1"))
    cluster = [
        node("n1"),
        node("n2"),
        logs,
        *with_owners([replica("big", "n1", cpu="3500m")]),
        node("n3", cpu="8"),
        daemon_pod(logs, "n1", bound=False),
    ]
    item = only(berth, cluster)
    assert (item["rule"], item["remedy"]) == (
        "resources",
        "Free 500m cpu on n1 (removing default/big would do). "
        "`berth make-room default/logs --allow-downtime` plans a move with downtime.",
    )


def test_gates_and_a_missing_scheduler_are_named_and_leave_fits_alone(berth):
    answer = berth.json("explain", cluster=[node()], manifest=pod(schedulingGates=GATES, schedulerName="x"))
    assert answer["fits"] == ["node"]
    assert [(each["rule"], each["nodes"]) for each in answer["reasons"]] == [("gate", []), ("scheduler", [])]
    assert "example.com/quota" in answer["reasons"][0]["reason"]


@pytest.mark.parametrize(
    ("created", "other", "is_missing"),
    [
        ("00:30", None, True),
        ("00:30", "00:10", True),  # It has been passed over for half an hour.
        ("00:30", "00:40", False),
        ("01:00", "00:10", False),
    ],
)
def test_a_scheduler_shows_life_by_the_pods_that_it_has_handled(created, other, is_missing, berth):
    cluster = [NOW, node(), stored(pod(schedulerName="x"), creationTimestamp=f"2025-01-01T{created}:00Z")]
    if other:
        placed = pod("other", schedulerName="x", node="node")
        cluster.append(stored(placed, creationTimestamp=f"2025-01-01T{other}:00Z"))
    assert (only(berth, cluster)["rule"] == "scheduler") == is_missing


def test_a_scheduler_that_has_refused_the_pod_is_running_and_is_quoted(berth):
    waiting = pod(cpu="9", schedulerName="x", status=refused("1 Insufficient cpu."))
    answer = berth.json("explain", "pod", cluster=[node(), waiting])
    assert ([each["rule"] for each in answer["reasons"]], answer["schedulerMessage"]) == (
        ["resources"],
        "1 Insufficient cpu.",
    )


def test_it_says_when_a_pod_could_preempt(berth):
    cluster = [node("n1"), pod("low", cpu="3", node="n1")]
    urgent = pod(cpu="2", priority=10)
    answer = berth.json("explain", "pod", cluster=[*cluster, urgent])
    assert answer["preemption"] == {"node": "n1", "victims": ["default/low"], "underWay": False}
    remedy = only(berth, [*cluster, urgent])["remedy"]
    assert remedy == answer["remedies"][0] == "Wait: it could preempt pods of a lower priority."
    for unable in (
        pod(cpu="2"),
        pod(cpu="5", priority=10),
        pod(cpu="2", priority=10, preemptionPolicy="Never"),
    ):
        assert berth.json("explain", "pod", cluster=[*cluster, unable])["preemption"] is None
        assert "preempt" not in only(berth, [*cluster, unable])["remedy"]


def test_a_resource_claim_that_has_no_devices_is_named(berth):
    def cluster(status):
        uses = [{"name": "a", "resourceClaimName": "gpu"}]
        return [
            node("n1"),
            node("n2"),
            device_class(),
            claim("gpu") | {"status": status},
            pod(resourceClaims=uses, status=refused("no")),
        ]

    item = only(berth, cluster({}))
    assert (item["rule"], item["reason"]) == ("resource_claim", "no devices of class gpu.nvidia.com")
    allocated = {"allocation": {"nodeSelector": {"nodeSelectorTerms": [storage.among(HOST, "n2")]}}}
    assert berth.json("explain", "pod", cluster=cluster(allocated))["fits"] == ["n2"]


@pytest.mark.parametrize(
    "prefix", ["deploy", "Deployment", "deployments", "deployment.apps", "deployments.v1.apps"]
)
def test_a_workload_stands_for_its_waiting_pod(prefix, berth):
    pods = replicas("web", 3, cpu="3") + replicas("web-2", 1)
    pods[0]["spec"]["nodeName"] = "node"
    answer = berth.json("explain", f"{prefix}/web", cluster=[node(), *pods])
    assert (answer["kind"], answer["name"], answer["pod"]) == ("Deployment", "web", "default/web-7d9-1")


@pytest.mark.parametrize(
    ("given", "kind", "name"),
    [
        ("sts/db", "StatefulSet", "db"),
        ("ds/db", "DaemonSet", "db"),
        ("rs/db-7d9", "ReplicaSet", "db-7d9"),
        ("job/db", "Job", "db"),
        ("cj/db", "Job", "db-29000000"),
        ("rc/db", "ReplicationController", "db"),
        ("clonesets.apps.kruise.io/db", "CloneSet", "db"),
    ],
)
def test_other_kinds_are_found_by_their_pods(given, kind, name, berth):
    cluster = [node(), pod("its", owner=owner(kind, name)), pod("db")]
    assert berth.json("explain", given, cluster=cluster)["pod"] == "default/its"


def test_a_workload_without_pods_is_judged_by_its_template(berth):
    db = deployment("db", cpu="1") | {"kind": "StatefulSet"}
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": storage.claim_spec("gone")}]
    cluster = [node(), deployment("web", cpu="1"), db, daemon_set("logs", cpu="5", nodeSelector={"a": "b"})]
    cluster += [storage.storage_class("standard"), *storage.bound_pair("other")]
    assert berth.json("capacity", "deploy/web", cluster=cluster)["replicas"] == 4
    assert "StorageClass gone does not" in berth.json("explain", "sts/db", cluster=cluster)["cause"]["reason"]
    assert berth.json("explain", "ds/logs", cluster=cluster)["cause"]["rule"] == "node_selector"


def test_a_name_that_matches_nothing_gets_a_hint(berth):
    cluster = [node(), pod("a", namespace="jobs"), *replicas("web", 1, namespace="shop")]
    assert berth.json("explain", "jobs/a", cluster=cluster)["pod"] == "jobs/a"
    assert berth.error("explain", "deploy/web", cluster=cluster).endswith("(did you mean -n shop?)")
    assert berth.error("explain", "shop/web", cluster=cluster).endswith("(did you mean deployment/web?)")
    assert "no Job b in namespace default" in berth.error("explain", "job/b", cluster=cluster)
