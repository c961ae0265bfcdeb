"""A DaemonSet's pod finds its room and its ports, and nothing is evicted to make that room."""

import pytest

from tests.e2e.observing import node_of, placed, wait_for_decisions, wait_until_seen, why_pending
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod

NODES = [f"n{number}" for number in range(10)]
ONE_EACH = dict.fromkeys(NODES, 1)
WORK, AGENT = "app=work", "app=agent"


def join_under_waiting_pods(plane, agent, count, work, *, head_start=0, **size):
    """The DaemonSet controller stands still until `head_start` other pods are bound, so it loses the race."""
    api = plane.api
    controllers = plane.start_controllers("daemonset")
    api.create(agent)
    api.create_all([pod(f"work-{number}", labels={"app": "work"}, **work) for number in range(count)])
    wait_for_decisions(api, WORK)
    controllers.suspend()
    api.create_all([node(name, taints=["node.kubernetes.io/not-ready"], **size) for name in NODES])
    for name in NODES:
        api.patch("nodes", name, {"spec": {"taints": None}})
    wait_for_decisions(api, WORK, bound=head_start)
    controllers.resume()
    wait_until(lambda: len(api.list("pods", labels=AGENT)) == 10, what="the DaemonSet's pods to be created")


@pytest.mark.parametrize(
    ("priority", "qps", "head_start"),
    [({}, 50, 140), ({"priorityClassName": "system-node-critical"}, 500, 140), ({}, 500, 0)],
    ids=["binding lags", "critical", "open race"],
)
def test_every_daemon_pod_lands_when_nodes_join_under_waiting_pods(
    plane, api, guard, priority, qps, head_start
):
    guard(qps=qps)
    agent = daemon_set("agent", cpu="500m", **priority)
    join_under_waiting_pods(plane, agent, 300, {"cpu": "250m"}, head_start=head_start, cpu="4")

    assert wait_for_decisions(api, AGENT, bound=10) == ONE_EACH
    assert wait_for_decisions(api, WORK, bound=140) == dict.fromkeys(NODES, 14)
    assert sum("deletionTimestamp" not in each["metadata"] for each in api.list("pods", labels=WORK)) == 300


def test_without_berth_the_daemon_pods_starve(plane, api):
    plane.start_scheduler(qps=500)
    # As in the test above, the head start is every pod that the scheduler will bind. Any less leaves a race.
    join_under_waiting_pods(
        plane, daemon_set("agent", cpu="500m"), 300, {"cpu": "250m"}, head_start=160, cpu="4"
    )

    assert wait_for_decisions(api, AGENT) == {}


def test_pod_slots_are_reserved(plane, api, guard):
    guard()
    join_under_waiting_pods(plane, daemon_set("agent"), 100, {}, head_start=50, pods=6)

    assert wait_for_decisions(api, AGENT, bound=10) == ONE_EACH
    assert wait_for_decisions(api, WORK, bound=50) == dict.fromkeys(NODES, 5)


def test_host_ports_are_reserved(plane, api, guard):
    guard()
    join_under_waiting_pods(plane, daemon_set("agent", ports=[9100]), 30, {"ports": [9100]})

    assert wait_for_decisions(api, AGENT, bound=10) == ONE_EACH
    assert wait_for_decisions(api, WORK) == {}


@pytest.mark.parametrize("surge", [0, 3])
def test_room_is_kept_through_a_rollout_to_a_larger_template(plane, api, guard, surge):
    berth = guard()
    plane.start_controllers("daemonset")
    plane.start_kubelet()
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0 if surge else 3}}
    api.create_all([node(name, cpu="4") for name in NODES])
    api.create(daemon_set("agent", cpu="500m", update_strategy=strategy))
    # Each node is left what the rollout needs, which is too little for the pods that wait.
    filler = "2750m" if surge else "3250m"
    api.create_all([pod(f"filler-{name}", node=name, cpu=filler) for name in NODES])
    wait_for_decisions(api, AGENT, bound=10)
    size = "800m" if surge else "300m"
    api.create_all([pod(f"work-{number}", labels={"app": "work"}, cpu=size) for number in range(40)])
    assert wait_for_decisions(api, WORK) == {}
    wait_until_seen(berth, api)

    larger = daemon_set("agent", cpu="750m")["spec"]["template"]
    api.patch("daemonsets", "agent", {"spec": {"template": larger}})

    def requests():
        agents = api.list("pods", labels=AGENT)
        return [
            (each["spec"]["containers"][0]["resources"]["requests"]["cpu"], each["status"]["phase"])
            for each in agents
        ]

    wait_until(lambda: requests() == [("750m", "Running")] * 10, what=requests)
    assert placed(api, AGENT) == ONE_EACH
    assert len(api.list("pods")) == 60
    assert placed(api, WORK) == {}


def test_pods_that_arrive_during_a_rollout_leave_room_for_the_growth(plane, api, guard):
    berth = guard()
    plane.start_controllers("daemonset")
    kubelet = plane.start_kubelet()
    api.create_all([node(name, cpu="2") for name in NODES])
    api.create(daemon_set("agent", cpu="500m", update_strategy={"rollingUpdate": {"maxUnavailable": 2}}))
    wait_for_decisions(api, AGENT, bound=10)
    # Or the ten reservations below could be the first pods' own, which the late watch still shows.
    wait_until(lambda: [each["daemonSetRequested"]["cpu"] for each in berth.nodes().values()] == [500] * 10)
    kubelet.ignored_nodes = set(NODES)
    api.patch("daemonsets", "agent", {"spec": {"template": daemon_set("agent", cpu="1")["spec"]["template"]}})
    wait_until(lambda: berth.metric("berth_reservations") == 10, what="the growth to be reserved")

    kubelet.ignored_nodes = set()
    api.create_all([pod(f"work-{number}", labels={"app": "work"}, cpu="250m") for number in range(100)])

    wait_until(lambda: all(each["daemonSetRequested"]["cpu"] == 1000 for each in berth.nodes().values()))
    assert wait_for_decisions(api, WORK, bound=40) == dict.fromkeys(NODES, 4)


def test_a_refused_pod_says_why_and_is_woken_when_the_daemon_set_goes(api, guard):
    berth = guard()
    api.create_all([node("n1", cpu="1"), daemon_set("agent", cpu="500m")])
    wait_until(lambda: berth.metric("berth_reservations") == 1)
    api.create(pod("web", cpu="750m"))
    assert "1 node(s) had room reserved for DaemonSet default/agent" in why_pending(api, "web")

    # kube-scheduler doesn't watch DaemonSets, so only Berth can bring this retry about.
    api.delete("daemonsets", "agent")

    assert node_of(api, "web", timeout=30) == "n1"
    assert berth.metric("berth_wakeups_total", result="sent") >= 1
