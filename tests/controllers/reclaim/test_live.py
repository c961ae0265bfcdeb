"""Guarantees and deadlocks on a real control plane, through filter and through gates."""

from contextlib import ExitStack

import pytest

from tests.controllers.reclaim.stage import (
    FAIL_JOB,
    IGNORE_DISRUPTION,
    SHARED_MEMORY,
    HurriedControl,
    Teams,
    shares,
)
from tests.harness import wait_until
from tests.harness.objects import pod, priority_class
from tests.queueing.pods import GPU, gpu_node


@pytest.fixture(params=["filter", "gates"])
def start(request, plane, api, start_berth):
    with ExitStack() as stack:

        def start(policy, nodes):
            api.create_all(gpu_node(f"n{number}", 8) for number in range(nodes))
            teams = Teams(api, request.param == "gates")
            teams.control = stack.enter_context(HurriedControl(plane, policy, "gates.yaml", "reclaim.yaml"))
            plane.start_controllers("job", "replicaset")
            teams.kubelet = plane.start_kubelet()
            sidecar = None if teams.gated else start_berth(kubeconfig=plane.kubeconfig, policy=policy)
            plane.start_scheduler(sidecar and sidecar.url, qps=500)
            teams.control.wait_for(lambda: teams.control.metric("berth_control_leader"), "to lead")
            return teams

        yield start


def is_stopping(body):
    return "deletionTimestamp" in body["metadata"]


def test_a_queue_takes_back_its_guarantee_and_the_victim_returns_first(api, start):
    teams = start(shares(a=16, b=16), nodes=4)
    for name in ("old", "young"):
        teams.run(name, "b", 2)
        # Ages are whole seconds, and each Job must be younger than the last.
        made = max(each["metadata"]["creationTimestamp"] for each in teams.pods(name))
        wait_until(
            lambda made=made: api.create(pod("clock"), dryRun="All")["metadata"]["creationTimestamp"] > made
        )
    teams.submit("next", "b")
    teams.wait_until_queued("next", 1)

    # The victim's pods end one by one, and an older pod that would fit waits all the while.
    slow = teams.pods("young")[0]["metadata"]["name"]
    teams.kubelet.ignore = lambda body: body["metadata"]["name"] == slow
    teams.submit("owner", "a", 2)
    wait_until(lambda: [each["metadata"]["name"] for each in api.list("pods") if is_stopping(each)] == [slow])
    wait_until(teams.stopped, what="an event")
    assert teams.job("young")["spec"]["suspend"]
    assert not any("nodeName" in each["spec"] for name in ("owner", "next") for each in teams.pods(name))
    teams.kubelet.ignore = lambda body: False
    teams.wait_for("owner", 2)

    def has_its_place():
        pods = teams.pods("young")
        return sum("berth.internal/queued-since" in each["metadata"]["annotations"] for each in pods) == 2

    wait_until(has_its_place, what="the victim to be resumed")
    teams.wait_until_queued("young", 2)
    assert teams.stopped() == {
        "young": "Stopped Job default/young so that queue root.batch.a "
        "gets its guarantee for gang default/Job/owner"
    }
    assert teams.control.metric("berth_control_stops_total", cause="guarantee", queue="root.batch.b") == 1
    assert not teams.job("young")["status"].get("failed")

    # The victim is now ahead of the pod that was made before its new ones.
    names = [each["metadata"]["name"] for each in teams.pods("owner")]
    api.create(gpu_node("large", 16))
    teams.wait_for("young", 2)
    assert not teams.running("next") and len(teams.running("old")) == 2
    assert [each["metadata"]["name"] for each in teams.running("owner")] == names


def test_training_jobs_and_sweeps_are_stopped_and_none_fails(api, start):
    teams = start(shares(a=32, b=8, c=0), nodes=6)
    teams.run("sweep", "b", 3, is_gang=False)
    teams.run("train", "c", 2, rules=[IGNORE_DISRUPTION, FAIL_JOB], volumes=[SHARED_MEMORY])
    teams.run("brittle", "c", rules=[FAIL_JOB])
    teams.kubelet.ignore = is_stopping
    teams.submit("owner", "a", 4)

    def stopping():
        return list(filter(is_stopping, api.list("pods")))

    wait_until(
        lambda: len(stopping()) == 4 and teams.job("train")["spec"]["suspend"], 40, "four pods to stop"
    )
    # A real kubelet reports how the containers ended before it removes the pod.
    for each in stopping():
        ended = [
            status
            | {"state": {"running": None, "terminated": {"exitCode": 143}}, "ready": False, "started": False}
            for status in each["status"]["containerStatuses"]
        ]
        api.set_status("pods", each["metadata"]["name"], {"phase": "Failed", "containerStatuses": ended})
    wait_until(lambda: not teams.job("train")["status"].get("terminating"), what="the Job to see that")
    teams.kubelet.ignore = lambda body: False
    teams.wait_for("owner", 4)
    teams.wait_until_queued("train", 2)
    (left,) = teams.running("sweep")
    assert left["metadata"]["finalizers"] == ["batch.kubernetes.io/job-tracking"]

    teams.finish("owner")
    teams.wait_for("train", 2)
    teams.wait_for("sweep", 3)
    assert [teams.job(name)["status"].get("failed") for name in ("sweep", "train", "brittle")] == [None] * 3
    assert teams.stopped().keys() == {"train"}


@pytest.mark.parametrize("start", ["gates"], indirect=True)
def test_a_pod_whose_eviction_was_cut_short_counts_again(api, start):
    teams = start(shares(a=16, b=8), nodes=3)
    teams.run("sweep", "b", 2, is_gang=False)
    teams.run("brittle", "b", rules=[FAIL_JOB])
    teams.control.proxy.fail(503, times=1000, when=lambda seen: seen.path.endswith("/eviction"))
    teams.submit("owner", "a")
    wait_until(lambda: api.list("pods", labels="berth.internal/stopped"), what="a finalizer to go")
    teams.control.kill()
    api.patch("jobs", "owner", {"spec": {"suspend": True}})
    api.delete("leases", "berth-control", "berth-system")
    teams.control.start()
    wait_until(lambda: not api.list("pods", labels="berth.internal/stopped"), what="the finalizer to return")
    teams.finish("sweep")
    wait_until(lambda: teams.job("sweep")["status"].get("succeeded") == 2, what="both pods to count")

    teams.run("first", "a", 1)
    teams.run("pinned", "b", rules=[FAIL_JOB])
    teams.submit("second", "a")
    told = wait_until(lambda: teams.stopped("GuaranteeBlocked", "Pod"), what="the reason")
    assert "podFailurePolicy would fail" in told[teams.pods("second")[0]["metadata"]["name"]]


@pytest.mark.parametrize("start", ["gates"], indirect=True)
def test_a_kill_leaves_no_job_suspended_but_one_that_its_user_suspended(api, start):
    teams = start(shares(a=16, b=0), nodes=2)
    teams.run("ours", "b")
    teams.run("theirs", "b")
    teams.kubelet.ignore = is_stopping
    teams.submit("owner", "a", 2)
    wait_until(
        lambda: all(teams.job(name)["spec"]["suspend"] for name in ("ours", "theirs")), what="two stops"
    )
    teams.control.kill()
    for suspend in (False, True):
        api.patch("jobs", "theirs", {"spec": {"suspend": suspend}})
    teams.kubelet.ignore = lambda body: False
    api.delete("leases", "berth-control", "berth-system")
    teams.control.start()

    teams.wait_for("owner", 2)
    teams.wait_until_queued("ours", 1)
    wait_until(lambda: not teams.job("theirs")["metadata"].get("annotations"), what="the mark to go")
    assert teams.job("theirs")["spec"]["suspend"]


@pytest.mark.parametrize("start", ["gates"], indirect=True)
def test_shadow_mode_stops_nothing(start):
    teams = start(shares(a=8, b=0) | {"mode": "shadow"}, nodes=1)
    teams.run("borrower", "b")
    teams.submit("owner", "a")
    wait_until(lambda: "shadow: would stop Job default/borrower" in teams.control.log(), what="the plan")
    assert not teams.job("borrower")["spec"]["suspend"] and not teams.stopped()
    assert "berth.internal/kept-room" not in teams.pods("owner")[0]["metadata"]["annotations"]


@pytest.mark.parametrize("owner_size", [1, 2])
def test_another_owner_s_gang_is_evicted_and_does_not_get_the_room_back(api, start, owner_size):
    """The larger owner leaves a node idle for now, on which the first member's replacement could start."""
    teams = start(shares(a=8 * owner_size, b=0), nodes=owner_size + 1)
    template = teams.template("b", 2, 8)
    selector = {"matchLabels": template["metadata"]["labels"]}
    spec = {"replicas": 2, "selector": selector, "template": template}
    api.create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "serve"}, "spec": spec})
    teams.wait_for("serve", 2)
    names = {each["metadata"]["name"] for each in teams.pods("serve")}
    # The first member's replacement comes while the second still runs.
    last = max(
        teams.pods("serve"),
        key=lambda each: (each["metadata"]["creationTimestamp"], each["metadata"]["name"]),
    )
    path = f"{last['metadata']['name']}/eviction"
    teams.control.proxy.fail(503, retry_after=1, when=lambda seen: seen.path.endswith(path))
    teams.submit("owner", "a", owner_size)
    teams.wait_for("owner", owner_size)
    wait_until(lambda: not any("nodeName" in each["spec"] for each in teams.pods("serve")), what="no member")
    teams.wait_until_queued("serve", 2)
    stopped = teams.stopped(kind="Pod").keys()
    assert stopped >= names and len(stopped - names) <= (0 if teams.gated else 1)
    assert not any("nodeName" in each["spec"] for each in teams.pods("serve"))


def test_a_deadlock_of_partly_started_gangs_ends(api, start):
    """The pods are bound as a scheduler without its sidecar would have bound them."""
    teams = start(shares(a=0), nodes=0)
    api.create_all(gpu_node(f"n{number}", 8, taints=["closed"]) for number in range(4))
    nodes = (f"n{number}" for number in range(4))
    for name, started in (("first", 2), ("second", 1), ("third", 1)):
        teams.submit(name, "a", 4)
        teams.wait_until_queued(name, 4)
        for each in teams.pods(name)[:started]:
            api.patch("pods", each["metadata"]["name"], {"spec": {"schedulingGates": None}})
            api.bind(each["metadata"]["name"], next(nodes))
    for number in range(4):
        api.patch("nodes", f"n{number}", {"spec": {"taints": None}}, None)

    teams.wait_for("first", 4)
    assert teams.stopped("GangStopped").keys() == {"second", "third"}
    for name in ("second", "third"):
        teams.wait_until_queued(name, 4)
        assert not teams.job(name)["status"].get("failed")


def test_preemption_spares_a_gang_and_a_broken_one_that_blocks_another_is_stopped(api, start):
    api.create_all([priority_class("middle", 10), priority_class("high", 100)])
    teams = start(shares(a=0), nodes=4)
    teams.submit("train", "a", 3, backoff_limit=6)
    teams.wait_for("train", 3)
    if not teams.gated:
        # kube-scheduler alone would take a member, whose priority is lower.
        teams.run("single", "a", priorityClassName="middle")
    urgent = {"requests": {GPU: "8"}, "priorityClassName": "high"}
    api.create(pod("urgent-0", **urgent))
    wait_until(lambda: "nodeName" in api.get("pods", "urgent-0")["spec"], what="the first preemption")
    assert len(teams.running("train")) == 3 and not teams.running("single")

    api.create(pod("urgent-1", **urgent))
    teams.wait_for("train", 2)
    teams.submit("small", "a", 2)
    teams.wait_for("small", 2)
    assert wait_until(lambda: teams.stopped("GangStopped"), what="an event").keys() == {"train"}
