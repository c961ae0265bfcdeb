"""A DaemonSet's room is that of its pods as admission leaves them, which its template doesn't show."""

from tests.cli.commands import daemon_pod
from tests.e2e.observing import placed, wait_for_decisions, wait_until_seen
from tests.harness import wait_until
from tests.harness.admission import limit_range
from tests.harness.objects import container, daemon_set, namespace, node, pod

NODES = ["n0", "n1", "n2"]
WORK, AGENT = "app=work", "app=agent"


def test_a_daemon_set_sized_by_a_limit_range_keeps_its_room_through_a_restart(plane, api, guard):
    api.create(namespace("agents"))
    api.create_all([limit_range("agents", cpu="500m"), *(node(name, cpu="2") for name in NODES)])
    api.create_all([pod(f"filler-{name}", node=name, cpu="1500m") for name in NODES])
    all_at_once = {"rollingUpdate": {"maxUnavailable": "100%"}}
    api.create(daemon_set("agent", namespace="agents", update_strategy=all_at_once))
    berth = guard()
    controllers = plane.start_controllers("daemonset")
    kubelet = plane.start_kubelet()
    wait_for_decisions(api, AGENT, bound=3)
    api.create_all([pod(f"work-{number}", labels={"app": "work"}, cpu="500m") for number in range(3)])
    assert wait_for_decisions(api, WORK) == {}
    wait_until_seen(berth, api)

    # The controller stands still between the old pods and the new, so it loses the race for their room.
    kubelet.ignored_nodes = set(NODES)
    restarted = {"annotations": {"kubectl.kubernetes.io/restartedAt": "2025-01-01T00:00:00Z"}}
    api.patch("daemonsets", "agent", {"spec": {"template": {"metadata": restarted}}}, "agents")
    wait_until(
        lambda: sum("deletionTimestamp" in each["metadata"] for each in api.list("pods", labels=AGENT)) == 3,
        what="the old pods to be deleted",
    )
    controllers.suspend()
    kubelet.ignored_nodes = set()
    wait_until(lambda: not placed(api, AGENT), what="the old pods to go")
    wait_until_seen(berth, api)
    api.create(pod("work-late", labels={"app": "work"}, cpu="500m"))
    assert wait_for_decisions(api, WORK) == {}, "waiting pods took the DaemonSet's room"
    controllers.resume()

    assert wait_for_decisions(api, AGENT, bound=3) == dict.fromkeys(NODES, 1)


def test_only_a_pod_that_exists_shows_its_size_before_the_watch_does(api, proxy, start_berth):
    api.create_all([namespace("agents"), node("n0", cpu="2"), node("n1", cpu="2")])
    api.create(limit_range("agents", cpu="500m"))
    agent = api.create(daemon_set("agent", namespace="agents"))
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={})
    proxy.hold("pods")
    body = daemon_pod(agent, "n0", bound=False, labels={"pod-template-generation": "1"})
    del body["metadata"]["uid"], body["metadata"]["resourceVersion"]
    real = api.create(body)

    # The call overstates the pod's size.
    berth.filter(real | {"spec": real["spec"] | {"containers": [container(cpu="2")]}}, ["n0"])

    wait_until(lambda: berth.nodes()["n1"]["reserved"].get("cpu"), what="room to be reserved")
    assert berth.nodes()["n1"]["reserved"]["cpu"] == 500
