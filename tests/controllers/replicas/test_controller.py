"""`berth control` as a process, against three real API servers."""

import math
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.controllers.replicas.fleet import PREFERENCE, Control, entries, preference, unschedulable_since
from tests.harness import HttpError, wait_until
from tests.harness.objects import deployment, namespace, node, pod


def container_patch(**fields):
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}} | fields
    return {"spec": {"template": {"spec": {"containers": [container]}}}}


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("kind", "target"), [("Deployment", "Deployment"), ("ReplicaSet", "FederatedReplicaSet")]
)
def test_scaling_reweighting_and_template_changes_are_followed(fleet, kind, target):
    fleet.start()
    fleet.create(preference(12, kind=target, a=1, b=2, c=3))
    fleet.expect(2, 4, 6, kind=kind)

    def scale(total):
        fleet.host.patch(
            PREFERENCE, "web", {"spec": {"replicas": total}}, fleet.namespace, subresource="scale"
        )

    def expect_container(holds):
        wait_until(lambda: all(holds(container_of(fleet.workload(member, kind))) for member in "abc"))

    for rebalance in (True, False):
        fleet.change(rebalance=rebalance)
        scale(24)
        fleet.expect(4, 8, 12, kind=kind)
        scale(12)
        fleet.expect(2, 4, 6, kind=kind)
        fleet.change(template=container_patch(workingDir="/new"))
        expect_container(lambda found: found.get("workingDir") == "/new")
        fleet.change(template=container_patch())
        expect_container(lambda found: "workingDir" not in found)

    fleet.change(clusters=entries(a=3, c=1))
    fleet.expect_condition("Placed", "Placed")
    assert fleet.replicas(kind=kind) == (2, 4, 6)
    scale(16)
    fleet.expect(6, 4, 6, kind=kind)
    fleet.change(rebalance=True, totalReplicas=12)
    fleet.expect(6, 4, 2, kind=kind)
    fleet.expect_condition("Placed", "Placed")
    assert (fleet.status()["placement"], fleet.status()["replicas"]) == ("a=6 b=4 c=2", 12)


def test_full_member_gets_what_fits_from_the_first_write_and_then_no_more_writes(fleet):
    small = fleet.planes["c"]
    fleet.set_cpu("c", "3")
    fleet.create(pod("neighbour", cpu="1", node="n1"), "c")
    small.start_scheduler()
    small.start_controllers("deployment", "replicaset")
    small.start_kubelet()
    control = fleet.start()
    wish = preference(11, rebalance=True, a=1, b=2, c=3)
    wish["spec"]["template"]["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}
    fleet.create(wish)
    fleet.expect(3, 6, 2)
    fleet.mark_ready("ab")
    fleet.expect_condition("Ready", "Ready")
    assert [fleet.writes().count(member) for member in "abc"] == [1, 1, 1]

    # Its own surging and terminating pods, and then a cordon, must not look like a change of capacity.
    fleet.change(template=container_patch(image="pause:2"))

    def rolled_out():
        found = fleet.workload("c")
        status = [found["status"].get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        return status == [2, 2, 2] and found["status"]["observedGeneration"] == 2

    wait_until(rolled_out, what=lambda: fleet.workload("c"))
    fleet.reconcile_again(control)
    fleet.expect_condition("Ready", "Ready")
    assert [fleet.writes().count(member) for member in "abc"] == [2, 2, 2]
    before = fleet.writes()
    small.api.patch("nodes", "n1", {"spec": {"unschedulable": True}})
    fleet.reconcile_again(control)
    assert control.terminate() == 0
    assert not fleet.host.get("leases", "berth-control", "berth-system")["spec"].get("holderIdentity")
    fleet.reconcile_again(fleet.start())
    assert fleet.writes() == before

    small.api.create(node("n2", cpu="40"))
    fleet.expect(2, 4, 5)


def test_replicas_that_fit_nowhere_are_placed_and_then_follow_new_room(fleet):
    for member in "abc":
        fleet.set_cpu(member, "1")
    fleet.start()
    fleet.create(preference(9, a=1, b=2, c=3))
    fleet.expect(2, 3, 4)
    fleet.expect_condition("Placed", "OverCapacity")
    fleet.set_cpu("a", "40")
    fleet.expect(7, 1, 1)


def test_pods_unschedulable_for_a_minute_limit_the_member_even_after_they_are_gone(fleet):
    control = fleet.start()
    fleet.create(preference(6, kind="ReplicaSet", rebalance=True, a=1, b=1))
    fleet.expect(3, 3, None, kind="ReplicaSet")
    owner = fleet.workload("b", "ReplicaSet")
    stuck = unschedulable_since(datetime.now(UTC) - timedelta(seconds=61))
    fleet.create(pod("fits", cpu="1", owner=owner, node="n1"), "b")
    fleet.create(pod("stuck", cpu="1", owner=owner, status=stuck), "b")
    fleet.expect(5, 1, None, kind="ReplicaSet")
    fleet.apis["b"].delete("pods", "stuck", fleet.namespace)
    fleet.reconcile_again(control)
    assert fleet.status()["placement"] == "a=5 b=1"
    assert fleet.status()["clusters"][1]["limit"]["replicas"] == 1

    fleet.change(template=container_patch(image="mended"))
    fleet.expect(3, 3, None, kind="ReplicaSet")


def test_killed_members_replicas_move_and_the_total_is_right_after_it_returns(fleet):
    control = fleet.start(timeout=3)
    fleet.create(preference(12, rebalance=True, a=1, b=2, c=3))
    fleet.expect(2, 4, 6)
    fleet.change(rebalance=False)
    fleet.planes["c"].kill_api_server()
    fleet.expect(4, 8, members="ab")
    assert fleet.expect_condition("Degraded", "Unreachable")["message"].startswith("c: ")
    fleet.expect_event("Unreachable")
    assert control.metric("berth_replicas_member_up", member="c") == 0

    # A leader that has never seen the member must not hand it its share again.
    control.terminate()
    fleet.reconcile_again(fleet.start())
    assert fleet.status()["placement"] == "a=4 b=8"

    fleet.planes["c"].start_api_server()
    fleet.expect(2, 4, 6)
    fleet.expect_condition("Degraded", "NoFaults")


def test_hung_member_delays_no_other_and_times_out(fleet):
    patient = fleet.start()
    fleet.create(preference(12, a=1, b=2, c=3))
    fleet.expect(2, 4, 6)
    hasty = fleet.start(timeout=2)
    wait_until(lambda: hasty.metric("berth_replicas_member_up") == 3)
    hung = fleet.planes["c"].api_server
    hung.suspend()
    try:
        fleet.change(totalReplicas=24)
        fleet.expect(4, 8, members="ab")
        patient.terminate()
        fleet.expect(8, 16, members="ab")
    finally:
        hung.resume()
    fleet.expect_condition("Degraded", "NoFaults")
    fleet.expect_condition("Placed", "Placed")
    assert sum(fleet.replicas()) == 24


def test_leader_killed_in_mid_move_loses_nothing_and_doubles_nothing(fleet):
    leader = fleet.start()
    fleet.create(preference(12, a=1, b=2, c=3))
    fleet.expect(2, 4, 6)
    fleet.mark_ready()
    fleet.expect_condition("Ready", "Ready")
    standby = fleet.start()

    # The move is 2/4/6 to 4/8/0. The leader dies with a scaled up, b not yet, and c still whole.
    fleet.proxies["b"].fail(503, math.inf, when=lambda seen: seen.method == "PATCH")
    fleet.change(clusters={"c": None})
    fleet.expect(4, 4, 6)
    fleet.expect_condition("Degraded", "WriteFailed")
    wait_until(lambda: fleet.status()["clusters"][0]["generation"] == 2, what="a's write to be on record")
    assert standby.metric("berth_control_leader") == standby.metric("berth_control_reconciles_total") == 0
    leader.kill()
    fleet.proxies["b"].heal()
    fleet.host.patch("leases", "berth-control", {"spec": {"leaseDurationSeconds": 1}}, "berth-system")

    fleet.expect(4, 8, 6)
    fleet.reconcile_again(standby)
    assert fleet.replicas() == (4, 8, 6)
    fleet.mark_ready("a")
    fleet.expect(4, 8, 4)
    fleet.mark_ready("b")
    fleet.expect(4, 8, None)
    fleet.expect_condition("Placed", "Placed")
    assert [entry["name"] for entry in fleet.status()["clusters"]] == ["a", "b"]
    assert [fleet.writes().count(member) for member in "ac"] == [2, 3]


def test_workload_is_deleted_once_however_late_the_watch_shows_it(fleet):
    control = fleet.start()
    fleet.create(preference(12, a=1, b=2, c=3))
    fleet.expect(2, 4, 6)
    fleet.expect_condition("Placed", "Placed")
    fleet.proxies["c"].hold("deployments")
    fleet.change(clusters={"c": None})
    fleet.expect(4, 8, None)
    fleet.reconcile_again(control)
    # It may be scaled down first, as the others grow.
    writes = [seen.method for seen in fleet.proxies["c"].requests if seen.method != "GET"]
    assert writes in (["PATCH", "DELETE"], ["PATCH", "PATCH", "DELETE"])

    fleet.change(clusters=entries(c=3), rebalance=True)
    fleet.proxies["c"].resume()
    fleet.expect(2, 4, 6)


def test_strangers_workload_is_left_alone_even_if_the_cache_has_not_seen_it(fleet):
    fleet.start()
    fleet.proxies["b"].hold("deployments")
    theirs = fleet.create(deployment("web", replicas=5), "b")
    fleet.create(preference(12, a=1, b=2, c=3))
    wait_until(lambda: fleet.writes().count("b") >= 2, what="a refused creation and its retry")
    fleet.proxies["b"].resume()
    fleet.expect(3, 5, 9)
    assert "did not create" in fleet.expect_condition("Degraded", "NameClash")["message"]
    assert len(fleet.expect_event("NameClash")) == 1
    assert fleet.workload("b") == theirs

    fleet.apis["b"].delete("deployments", "web", fleet.namespace)
    fleet.expect(3, 0, 9)


def test_missing_namespace_and_unknown_member_are_reported(fleet):
    fleet.namespace += "-partial"
    for member in "ab":
        fleet.apis[member].create(namespace(fleet.namespace))
    fleet.start()
    fleet.create(preference(12, rebalance=True, a=1, b=2, c=3, typo=1))
    fleet.expect(4, 8, None)
    assert "typo: " in fleet.expect_condition("Degraded", "NamespaceMissing")["message"]
    fleet.expect_event("NamespaceMissing")
    fleet.apis["c"].create(namespace(fleet.namespace))
    fleet.expect(2, 4, 6)


def test_workloads_outlive_their_preference_and_edits_to_them_are_undone(fleet):
    fleet.start()
    fleet.create(preference(12, a=1, b=2, c=3))
    fleet.expect(2, 4, 6)
    uid = fleet.workload("b")["metadata"]["uid"]
    fleet.apis["b"].patch("deployments", "web", container_patch(image="edited"), fleet.namespace)
    fleet.apis["c"].delete("deployments", "web", fleet.namespace)
    wait_until(lambda: container_of(fleet.workload("b"))["image"] == "pause")
    fleet.expect(2, 4, 6)

    fleet.host.delete(PREFERENCE, "web", fleet.namespace)
    fleet.create(preference(12, kind="ReplicaSet"))
    fleet.expect_condition("Degraded", "KindMismatch")
    assert (fleet.replicas(), fleet.replicas(kind="ReplicaSet")) == ((2, 4, 6), (None, None, None))

    fleet.host.delete(PREFERENCE, "web", fleet.namespace)
    fleet.create(preference(14))
    fleet.expect(4, 4, 6)
    assert fleet.workload("b")["metadata"]["uid"] == uid

    fleet.change(template=container_patch(resources={"requests": {"cpu": "lots"}}))
    assert "lots" in fleet.expect_condition("Placed", "InvalidSpec")["message"]
    fleet.change(template=container_patch(name="Not A Name"))
    assert "Not A Name" in fleet.expect_condition("Degraded", "WriteFailed")["message"]
    assert fleet.replicas() == (4, 4, 6)


def test_member_that_refuses_the_credentials_at_start_up_stops_no_other(fleet):
    fleet.proxies["c"].fail(401, math.inf)
    fleet.create(preference(12, rebalance=True, a=1, b=2, c=3))
    control = fleet.start(timeout=2)
    fleet.expect(4, 8, None)
    assert "c: " in fleet.expect_condition("Degraded", "Unreachable")["message"]
    wait_until(lambda: "did not accept the credentials" in control.log())


def test_two_contexts_for_one_cluster_stop_start_up(fleet):
    members = yaml.safe_load(fleet.members_file.read_text())
    members["contexts"].append({"name": "twin", "context": members["contexts"][0]["context"]})
    fleet.members_file.write_text(yaml.safe_dump(members))
    with Control(fleet.kubeconfig, fleet.members_file, 30) as control:
        assert control.wait() == 2
        assert control.log().endswith("the contexts 'a' and 'twin' are the same cluster; keep one\n")


def test_api_server_refuses_bad_preferences_and_prints_columns(fleet):
    fleet.create(preference(12, a=1))
    for spec, message in [
        ({"clusters": {"a": {"minReplicas": 5, "maxReplicas": 2}}}, "must not be above maxReplicas"),
        ({"clusters": {"a": {"weight": -1}}}, "greater than or equal to 0"),
        ({"totalReplicas": -1}, "greater than or equal to 0"),
        ({"targetKind": "ReplicaSet"}, "the kind cannot be changed"),
        ({"template": {"spec": {"selector": {"matchLabels": {"new": "x"}}}}}, "selector cannot be changed"),
    ]:
        with pytest.raises(HttpError, match=message):
            fleet.change(**spec)
    fleet.change(targetKind="FederatedDeployment")
    host = fleet.planes["a"]
    flags = [f"--kubeconfig={host.kubeconfig}", f"--cache-dir={host.folder / 'cache'}", "-n", fleet.namespace]
    table = subprocess.check_output([host.binaries / "kubectl", *flags, "get", "rsp"], text=True).splitlines()
    assert table[0].split()[:5] == ["NAME", "KIND", "TOTAL", "READY", "PLACEMENT"]
    assert table[1].split()[:3] == ["web", "FederatedDeployment", "12"]
