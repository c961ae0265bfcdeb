"""A pod moves only if its real controller will at once make one that has room."""

import json
import math
import signal
import time
from contextlib import ExitStack

import pytest

from tests.controllers.control import Control
from tests.disruption.clusters import agent, worker
from tests.disruption.test_room_live import ON, Stage
from tests.harness import wait_until
from tests.harness.objects import container, deployment, namespace, node, priority_class

UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


class Cases(Stage):
    """Each case fills a worker of 2 cpu, and has a spare node of 2 cpu. Both are named after its workload."""

    def add(self, name, kind="Deployment", *, replicas=1, spec=None, **options):
        self.api.create(namespace(name))
        self.api.create(worker(name, cpu="2", labels={"case": name}))
        options = {"cpu": f"{1800 // replicas}m"} | options
        body = deployment(name, namespace=name, replicas=replicas, nodeSelector={"case": name}, **options)
        body |= {"kind": kind, "spec": body["spec"] | (spec or {})}
        if kind == "Job":
            body |= {"apiVersion": "batch/v1", "spec": {"template": body["spec"]["template"], **spec}}
        self.api.create(body)
        self.wait_for(name, replicas)
        self.api.create(node(f"{name}-spare", cpu="2", labels={"case": name}))

    def starve(self, count, cpu="1"):
        self.api.create(agent(cpu=cpu))
        self.wait_for_refusals(count)

    def change(self, resource, name, patch):
        """Returns once the controller has seen the change."""
        generation = self.api.patch(resource, name, patch, name)["metadata"]["generation"]
        wait_until(lambda: self.api.get(resource, name, name)["status"]["observedGeneration"] == generation)

    def grow(self, resource, name, cpu="3"):
        self.change(resource, name, {"spec": {"template": {"spec": {"containers": [container(cpu=cpu)]}}}})

    def resize(self, name, cpu):
        (pod,) = self.pods(name)
        # The API server allows a resize only once the kubelet reports the container's resources.
        resources = {"resources": {"requests": {"cpu": cpu}}}
        statuses = [each | resources for each in pod["status"]["containerStatuses"]]
        self.api.set_status("pods", pod["metadata"]["name"], {"containerStatuses": statuses}, name)
        patch = {"spec": {"containers": [{"name": "main"} | resources]}}
        self.api.patch("pods", pod["metadata"]["name"], patch, name, subresource="resize", kind="strategic")

    def admission(self, kind, name, spec):
        self.api.create(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": name}, "spec": spec}
        )

    def evictions(self):
        return [seen.path.split("/")[-2] for seen in self.proxy.requests if is_eviction(seen)]

    def outcome(self, code):
        log = self.apply("agent", "--allow-downtime", "-o", "json", code=code)
        return json.loads(log[log.index("{\n") :])


def is_eviction(seen):
    return seen.path.endswith("/eviction")


def reasons_in(answer):
    return {each["node"]: each["reason"] for each in answer["unresolved"]}


@pytest.fixture
def cases(plane):
    with ExitStack() as stack:
        yield Cases(plane, stack, controllers=("job", "statefulset", "resourcequota"))


@pytest.mark.parametrize("by", ["command", "controller"])
def test_replicas_move_and_a_job_stays_though_moving_it_would_be_cheapest(cases, by):
    api = cases.api
    api.create(worker("n1"))
    api.create(deployment("web", replicas=3, cpu="600m"))
    template = deployment("batch", cpu="2", restartPolicy="Never")["spec"]["template"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}}
    api.create(job | {"spec": {"backoffLimit": 0, "template": template}})
    cases.wait_for("web", 3)
    cases.wait_for("batch", 1)
    running = cases.uids("batch")
    api.create(node("spare", cpu="16"))
    cases.starve(1)
    if by == "command":
        assert len(cases.outcome(0)["moves"]) == 2
    else:
        with Control(cases.plane, ON, "make-room.yaml") as control:
            control.wait_for(lambda: "lifted the taint" in control.log(), "to make room")
    cases.wait_for("agent", 1)
    cases.wait_for("web", 3)
    assert cases.uids("batch") == running
    assert not api.get("jobs", "batch")["status"].get("failed")


def test_no_pod_moves_that_would_not_be_replaced(cases, berth):
    api, expected = cases.api, {}

    def case(name, reason, *arguments, **options):
        expected[name] = reason
        cases.add(name, *arguments, **options)

    case("job", "runs to completion", "Job", spec={"backoffLimit": 0}, restartPolicy="OnFailure")

    # The first pod alone would not free enough.
    case("ordered", "until ordered-0 is ready", "StatefulSet", replicas=2, cpu="950m")
    api.set_status("pods", "ordered-0", UNREADY, "ordered")
    case("slow", "minReadySeconds", "StatefulSet", replicas=2, cpu="950m")
    cases.change("statefulsets", "slow", {"spec": {"minReadySeconds": 3600}})

    case("ondelete", "nowhere to go", "StatefulSet", spec={"updateStrategy": {"type": "OnDelete"}})
    cases.grow("statefulsets", "ondelete")
    held = {"updateStrategy": {"rollingUpdate": {"partition": 1}}}
    case("partition", "mid-rollout", "StatefulSet", spec=held)
    cases.grow("statefulsets", "partition")

    case("resized", "nowhere to go")
    cases.resize("resized", "1200m")
    api.set_status("nodes", "resized-spare", {"allocatable": {"cpu": "1500m"}})

    case("rolling", "mid-rollout")
    cases.grow("deployments", "rolling")
    case("edited", "names its node", "ReplicaSet")
    cases.change("replicasets", "edited", {"spec": {"template": {"spec": {"nodeName": "edited"}}}})
    case("gated", "waits at the gate", "ReplicaSet")
    gates = {"schedulingGates": [{"name": "example.com/hold"}]}
    cases.change("replicasets", "gated", {"spec": {"template": {"spec": gates}}})

    case("gone", "has lost its ReplicaSet", "ReplicaSet")
    api.delete("replicasets", "gone", "gone")
    case("going", "is being deleted", "ReplicaSet")
    api.patch("replicasets", "going", {"metadata": {"finalizers": ["example.com/hold"]}}, "going")
    api.delete("replicasets", "going", "going")

    case("defaulted", "nowhere to go")
    memory = {"type": "Container", "defaultRequest": {"memory": "100Gi"}}
    cases.admission("LimitRange", "defaulted", {"limits": [memory]})
    case("capped", "LimitRange capped")
    cases.admission("LimitRange", "capped", {"limits": [{"type": "Container", "max": {"cpu": "1"}}]})
    case("quota", "ResourceQuota quota")
    cases.admission("ResourceQuota", "quota", {"hard": {"requests.cpu": "2"}})
    api.create(priority_class("brief", 0))
    case("classless", "no PriorityClass brief", priorityClassName="brief")
    api.delete("priorityclasses", "brief")

    cases.starve(len(expected), cpu="1500m")
    before = {name: cases.uids(name) for name in expected}
    found = reasons_in(cases.outcome(1))
    assert {name: found.get(name) for name in expected if expected[name] not in found.get(name, "")} == {}
    assert ({name: cases.uids(name) for name in expected}, cases.evictions()) == (before, [])

    saved = berth.run("snapshot", "--kubeconfig", cases.plane.kubeconfig).out
    path = berth.write("saved.json", saved)
    assert reasons_in(berth.json("make-room", "--allow-downtime", "--snapshot", path)) == found


def test_pods_that_will_be_replaced_do_move(cases, berth):
    cases.add("ordered", "StatefulSet", replicas=2, spec={"minReadySeconds": 1})
    cases.add("parallel", "StatefulSet", replicas=2, spec={"podManagementPolicy": "Parallel"})
    cases.api.set_status("pods", "parallel-0", UNREADY, "parallel")
    cases.add("ondelete", "StatefulSet", spec={"updateStrategy": {"type": "OnDelete"}})
    cases.grow("statefulsets", "ondelete", cpu="2")
    # A StatefulSet's pod gives its quota back before the next one is made.
    cases.add("quota", "StatefulSet")
    cases.admission("ResourceQuota", "quota", {"hard": {"requests.cpu": "2"}})
    cases.add("resized")
    cases.resize("resized", "1200m")
    cases.starve(5, cpu="1500m")
    wait_until(
        lambda: cases.api.get("statefulsets", "ordered", "ordered")["status"]["availableReplicas"] == 2
    )

    # The last release saved no more of an owner than this.
    saved = json.loads(berth.run("snapshot", "--kubeconfig", cases.plane.kubeconfig).out)
    assert len(berth.json("make-room", "--allow-downtime", cluster=saved["items"])["moves"]) == 7
    for each in saved["items"]:
        if each["kind"] in ("ReplicaSet", "StatefulSet"):
            template = each["spec"]["template"] if each["kind"] == "StatefulSet" else {"spec": {}}
            each["spec"] = {"selector": each["spec"]["selector"], "template": template}
            del each["status"]
    older = berth.json("make-room", cluster=saved["items"])
    assert (older["moves"], ["take a new one" in each for each in reasons_in(older).values()]) == (
        [],
        [True] * 5,
    )

    moves = cases.outcome(0)["moves"]
    assert [each["to"] for each in moves] == [f"{each['from']}-spare" for each in moves]
    assert len(moves) == 7
    cases.wait_for("agent", 5)


def test_a_change_that_the_watch_has_not_shown_stops_the_eviction(cases):
    cases.add("grown", "StatefulSet", spec={"updateStrategy": {"type": "OnDelete"}})
    cases.add("ordered", "StatefulSet", replicas=2)
    kept = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    cases.api.patch("pods", "ordered-0", kept, "ordered")
    cases.add("capped")
    cases.starve(3)
    changes = {
        "grown": lambda: cases.grow("statefulsets", "grown"),
        "ordered": lambda: cases.api.set_status("pods", "ordered-0", UNREADY, "ordered"),
        "capped": lambda: cases.admission("ResourceQuota", "capped", {"hard": {"pods": "1"}}),
    }

    def change_after_the_plan(seen):
        name = seen.path.removeprefix("/apis/apps/v1/namespaces/").partition("/")[0]
        if name in changes:
            cases.proxy.hold("statefulsets", "resourcequotas", *["pods"] * (name == "ordered"))
            changes.pop(name)()
        return False

    cases.proxy.fail(500, when=change_after_the_plan)
    found = reasons_in(cases.outcome(1))
    assert (changes, cases.evictions(), cases.tainted()) == ({}, [], [])
    assert "another pod than the one that was planned" in found["grown"]
    assert "until ordered-0 is ready" in found["ordered"]
    assert "ResourceQuota capped" in found["capped"]


def test_an_api_server_that_is_busy_for_a_while_changes_nothing(cases):
    cases.add("web")
    cases.starve(1)
    (victim,) = (each["metadata"]["name"] for each in cases.pods("web"))
    began = []

    def for_three_seconds_from_the_taint(seen):
        if not began and seen.method == "GET" and "/nodes/" in seen.path and cases.tainted():
            began.append(time.monotonic())
        return bool(began) and time.monotonic() < began[0] + 3

    cases.proxy.fail(503, math.inf, when=for_three_seconds_from_the_taint)
    cases.proxy.fail(429, 2, retry_after=1, when=is_eviction)
    cases.proxy.fail(429, 2, when=lambda seen: seen.method == "PATCH" and bool(cases.evictions()))
    assert len(cases.outcome(0)["moves"]) == 1
    assert began
    assert (cases.evictions(), cases.tainted()) == ([victim] * 3, [])
    cases.wait_for("agent", 1)


@pytest.mark.parametrize("interrupted", [False, True])
def test_an_eviction_that_stays_throttled_is_no_budget_and_leaves_no_taint(cases, interrupted):
    cases.add("web", replicas=2)
    cases.starve(1)
    cases.proxy.fail(429, math.inf, when=is_eviction)
    run = cases.start()
    if interrupted:
        run.wait_for(cases.evictions, "to try an eviction")
        run.signal(signal.SIGINT)
        cases.proxy.fail(503, 2, when=lambda seen: seen.method == "PATCH")
    assert run.wait(120) == (130 if interrupted else 2), run.log()
    assert (len(set(cases.evictions())), cases.tainted()) == (1, [])
