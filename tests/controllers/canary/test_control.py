"""`berth control` against a real API server, kube-scheduler, and StatefulSet and disruption controllers."""

import math
import re

import pytest

from tests.controllers.canary.stage import DEPLOY, HOME, canary_set, zoned
from tests.harness import HttpError, wait_until
from tests.harness.objects import daemon_set, deployment, pod


def moves(status):
    return status.get("tour", {}).get("moves", 0)


def nodes_of(status):
    return [member.get("node") for member in status["members"]]


def test_every_eligible_node_is_visited_with_one_member_down_at_most(stage):
    api = stage.api
    eligible = ["a1", "a2", "b1", "b2"]
    api.create_all(
        [
            *map(zoned, eligible[:3]),
            zoned("b2", taints=["gpu"]),
            zoned("a-tainted", taints=["other"]),
            zoned("a-cordoned", unschedulable=True),
            zoned("a-not-ready", ready=False),
            zoned("b-windows", labels={"kubernetes.io/os": "windows"}),
            zoned("b-full", cpu="1"),
            pod("filler", cpu="1", node="b-full"),
            zoned("b-reserved", cpu="1", labels={"agent": "yes"}),
            daemon_set("agent", cpu="1", nodeSelector={"agent": "yes"}),
        ]
    )
    spec = {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
    }
    stage.start()
    api.create(canary_set(members=3, periodSeconds=3600, **spec))

    def rush_to(number):
        """Each round is due as soon as the last move is saved, so only the budget holds it back."""
        while (made := moves(stage.until(moves))) < number:
            stage.hurry()
            stage.until(lambda status, made=made: moves(status) > made)
        return stage.until(lambda status: status["ready"] == "3/3")

    rush_to(3)
    rush_to(5)
    assert stage.control.terminate() == 0
    stage.control.start()
    rush_to(7)

    # A member goes down unseen: the watches are held up, and the budget's status still allows a disruption.
    wait_until(lambda: api.get("poddisruptionbudgets", "smoke", HOME)["status"]["disruptionsAllowed"])
    stage.controllers.suspend()
    stage.proxy.hold("pods", "statefulsets", "poddisruptionbudgets")
    api.set_status("pods", "smoke-0-0", {"conditions": [{"type": "Ready", "status": "False"}]}, HOME)
    stage.hurry()
    assert moves(stage.until(lambda status: status["ready"] != "3/3")) == 7
    api.set_status("pods", "smoke-0-0", {"conditions": [{"type": "Ready", "status": "True"}]}, HOME)
    stage.controllers.resume()
    stage.proxy.resume()
    before = stage.until(lambda status: (moves(status), status["ready"]) == (8, "3/3"))

    assert (before["coverage"], before["tour"]["lap"], before["failing"]) == ("4/4", 2, 0)
    wait_until(lambda: len(stage.visits()) == 8)
    assert sorted(stage.visits()[:4]) == sorted(stage.visits()[4:]) == eligible
    assert stage.fewest_up(3) == 2
    wait_until(lambda: stage.metric("berth_canary_members", phase="Ready") == 3)
    assert stage.metric("berth_canary_time_to_ready_seconds_count", zone="a") >= 1

    # Between periods, reconciles write nothing.
    writes, reconciles = stage.writes(), stage.metric("berth_control_reconciles_total")
    for number in range(3):
        api.patch("pods", "smoke-0-0", {"metadata": {"annotations": {"poke": str(number)}}}, HOME)
        wait_until(lambda number=number: stage.metric("berth_control_reconciles_total") > reconciles + number)
    assert stage.writes() == writes

    # An empty status is rebuilt, and nothing else is touched.
    api.patch("canarysets", "smoke", {"status": None}, HOME, subresource="status")
    assert nodes_of(stage.until(lambda status: status["ready"] == "3/3")) == nodes_of(before)
    assert {seen.resource for seen in stage.writes()[len(writes) :]} == {"status"}

    stage.edit(members=1)
    wait_until(lambda: (stage.names("statefulsets"), stage.names("pods")) == (["smoke-0"], ["smoke-0-0"]))
    assert api.get("poddisruptionbudgets", "smoke", HOME)["spec"]["minAvailable"] == 0


def test_broken_cordoned_and_deleted_nodes(stage):
    api = stage.api
    api.create_all(map(zoned, ["a1", "a2", "b1", "b2"]))
    stage.start(broken=["b2"])
    api.create(canary_set(members=2, periodSeconds=2))

    def failure_of(status, node):
        return next((failure for failure in status.get("failures", ()) if failure["node"] == node), None)

    # b2 neither starts its pod nor confirms its deletion. It is reported, and the tour goes on.
    stage.until(lambda status: (failure_of(status, "b2") or {}).get("reason") == "NotStarted")
    on_node = wait_until(
        lambda: [e for e in stage.events("CanaryFailed", "Node") if e["involvedObject"]["name"] == "b2"]
    )
    assert "CanarySet canaries/smoke: " in on_node[0]["message"]
    wait_until(lambda: "node b2: NotStarted" in stage.kubectl("describe", "canaryset", "smoke"))
    assert stage.metric("berth_canary_node_failing", node="b2", reason="NotStarted") == 1
    assert stage.metric("berth_canary_failures_total", zone="b", reason="NotStarted") >= 1
    assert "CanaryFailed" in stage.kubectl("describe", "node", "b2")
    header, row = stage.kubectl("get", "canarysets").splitlines()
    assert header.split() == ["NAME", "READY", "COVERAGE", "LAP", "FAILING", "LAST", "FAILED", "AGE"]
    assert re.match(r"smoke +\d/2 +\d/4 +\d +\d +[ab]\d ", row)
    wait_until(lambda: set(stage.visits()) == {"a1", "a2", "b1"})
    stage.until(lambda status: "b2" not in nodes_of(status) and status["ready"] == "2/2")

    stage.kubelet.ignored_nodes.clear()
    stage.until(lambda status: not failure_of(status, "b2"))
    wait_until(lambda: stage.metric("berth_canary_node_failing", node="b2") == 0)

    cordoned, deleted = nodes_of(stage.pause())
    api.patch("nodes", cordoned, {"spec": {"unschedulable": True}})
    stage.kubelet.ignored_nodes.add(deleted)
    api.delete("nodes", deleted)
    stage.edit(periodSeconds=2)
    stage.until(lambda status: status["ready"] == "2/2" and not {cordoned, deleted} & set(nodes_of(status)))
    assert not {cordoned, deleted} & {each["spec"].get("nodeName") for each in api.list("pods", HOME)}

    api.delete("canarysets", "smoke", HOME)
    wait_until(lambda: not stage.names("statefulsets") and not stage.names("poddisruptionbudgets"))
    wait_until(lambda: "berth_canary_members{" not in stage.endpoint.request("GET", "/metrics")[1].decode())


def test_volumes_and_strangers(stage):
    api = stage.api
    api.create_all(map(zoned, ["a1", "b1"]))
    stage.add_storage_class("zonal")
    stage.add_storage_class("local", topology="kubernetes.io/hostname")
    strangers = [
        api.create(claim_clash("disk-smoke-0-0")),
        api.create(strange_stateful_set("smoke-1")),
    ]
    stage.start()
    api.create(canary_set(members=3, periodSeconds=3600, storageClassName="zonal"))

    def claim():
        return api.get("persistentvolumeclaims", "disk-smoke-2-0", HOME)

    def settled_after(number):
        return stage.until(
            lambda status: moves(status) == number and status["members"][2]["phase"] == "Ready"
        )

    first = settled_after(1)
    assert nodes_of(first)[:2] == [None, None]
    assert "PersistentVolumeClaim disk-smoke-0-0" in first["conditions"][0]["message"]
    assert len(stage.events("NameClash")) == 1

    # The zone changes, and the controller stops between saving that and cleaning.
    old_claim = claim()
    stage.proxy.fail(403, math.inf, when=lambda seen: seen.method == "DELETE")
    stage.hurry()
    wait_until(lambda: stage.events("WriteRefused"))
    assert stage.control.terminate() == 0
    assert nodes_of(stage.status())[2] not in (None, nodes_of(first)[2])
    assert claim() == old_claim
    stage.proxy.heal()
    stage.control.start()
    second = settled_after(2)
    assert claim()["metadata"]["uid"] != old_claim["metadata"]["uid"]
    assert api.get("pods", "smoke-2-0", HOME)["spec"]["nodeName"] == nodes_of(second)[2]

    # Within a zone the claim moves along.
    old_claim = claim()
    api.delete("nodes", nodes_of(first)[2])
    api.create(zoned(nodes_of(second)[2].replace("1", "2")))
    stage.hurry()
    settled_after(3)
    assert claim()["metadata"]["uid"] == old_claim["metadata"]["uid"]

    # A new class replaces it, and one that is tied to its node is replaced at each move.
    stage.edit(storageClassName="local")
    stage.hurry()
    fourth = settled_after(4)
    old_claim = claim()
    assert old_claim["spec"]["storageClassName"] == "local"
    stage.hurry()
    fifth = settled_after(5)
    assert nodes_of(fifth) != nodes_of(fourth)
    assert claim()["metadata"]["uid"] != old_claim["metadata"]["uid"]
    assert fifth["failing"] == 0

    api.delete("canarysets", "smoke", HOME)
    wait_until(lambda: stage.names("persistentvolumeclaims") == ["disk-smoke-0-0"])
    assert {each["metadata"]["name"] for _, each in stage.history()} == {"smoke-2-0"}
    for stranger in strangers:
        now = api.get(stranger["kind"], stranger["metadata"]["name"], HOME)
        assert (now["metadata"]["uid"], now["spec"]) == (stranger["metadata"]["uid"], stranger["spec"])
        assert not {"deletionTimestamp", "ownerReferences"} & set(now["metadata"])

    # The longest name that a set can have, with one member.
    name = ("long." * 51)[:253]
    api.create(canary_set(name, members=1, storageClassName="zonal"))
    stage.until(lambda status: status["conditions"][0]["status"] == "True", name)


def claim_clash(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": HOME}, "spec": spec}


def strange_stateful_set(name):
    return deployment(name, namespace=HOME, replicas=0) | {"kind": "StatefulSet"}


def test_the_definition_fills_defaults_and_refuses_nonsense(stage):
    made = stage.api.create({key: value for key, value in canary_set().items() if key != "spec"})
    assert made["spec"] == {"members": 5, "periodSeconds": 60, "image": "registry.k8s.io/pause:3.10"}
    nonsense = {
        "spec.members": {"members": 0},
        "spec.periodSeconds": {"periodSeconds": 0},
        "spec.image": {"image": ""},
        "spec.storageClassName": {"storageClassName": "Not A Name"},
        "spec.nodeSelector": {"nodeSelector": {"pool": "a,b"}},
        "needs operator Exists": {"tolerations": [{"value": "x"}]},
        "takes no value": {"tolerations": [{"key": "k", "operator": "Exists", "value": "x"}]},
        "needs effect NoExecute": {"tolerations": [{"key": "k", "tolerationSeconds": 5}]},
    }
    for complaint, spec in nonsense.items():
        with pytest.raises(HttpError, match=complaint):
            stage.api.create(canary_set("bad", **spec))


def test_the_manuals_example_is_accepted(stage):
    manual = (DEPLOY.parent / "docs/canaries.md").read_text()
    [made] = stage.api.apply(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert made["spec"]["members"] == 3


def test_a_missing_right_holds_the_canaries_until_it_is_given(stage):
    stage.api.create(zoned("a1"))
    stage.start()
    stage.proxy.fail(403, math.inf, when=lambda seen: seen.resource == "persistentvolumeclaims")
    stage.api.create(canary_set(members=1, periodSeconds=3600))
    wait_until(lambda: "canaries: cannot list persistentvolumeclaims" in stage.control.log())
    assert stage.endpoint.answers("/healthz")
    stage.proxy.heal()
    assert nodes_of(stage.until(lambda status: status["ready"] == "1/1")) == ["a1"]
