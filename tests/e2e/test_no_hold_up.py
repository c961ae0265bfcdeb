"""Under default settings, Berth holds up no pod that kube-scheduler alone would bind, whatever fails."""

import math

import pytest

from tests.e2e.observing import node_of, placed, wait_for_decisions, wait_until_seen, why_pending
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod, priority_class, stored

PROMPTLY = 20  # kube-scheduler by itself would retry only after five minutes.
CLOSED = {"queues": {"root.a": {"max": {"cpu": 0}}}}


def hold_ups(berth):
    return berth.metric("berth_holds_total"), berth.metric("berth_wait_duration_seconds_count")


def nomination(api, name):
    return api.get("pods", name)["status"].get("nominatedNodeName")


@pytest.fixture
def vetoed(plane, api, guard):
    """A full cluster, and a pod that may not preempt there because its queue is closed."""

    def start(nodes=1):
        names = [f"n{number}" for number in range(nodes)]
        api.create_all([priority_class("high", 1000), *(node(name, cpu="1") for name in names)])
        api.create_all([pod(f"batch-{name}", node=name, cpu="1") for name in names])
        berth = guard(CLOSED)
        plane.start_kubelet()
        api.create(pod("urgent", cpu="1", labels={"queue": "a"}, priorityClassName="high"))
        why_pending(api, "urgent")
        wait_until(lambda: berth.metric("berth_preemption_vetoes_total"), what="the veto")
        return berth

    return start


@pytest.mark.parametrize("fault", ["cut off", "late"])
def test_a_replacement_on_a_full_cluster_binds_at_once(plane, api, proxy, guard, fault):
    api.create_all([node("n1", cpu="2"), daemon_set("agent", cpu="1")])
    plane.start_controllers("daemonset")
    berth = guard()
    api.create(pod("old", cpu="1", ports=[80]))
    wait_for_decisions(api, bound=2)
    wait_until_seen(berth, api)
    wait_until(lambda: berth.metric("berth_reservations") == 0)
    before = hold_ups(berth)

    proxy.go_down() if fault == "cut off" else proxy.delay_watches(3)
    api.delete("pods", "old")
    api.create(pod("new", cpu="1", ports=[80]))

    assert node_of(api, "new", PROMPTLY) == "n1"
    assert hold_ups(berth) == before


@pytest.mark.parametrize("end", ["deleted", "failed"])
def test_a_daemon_sets_room_is_kept_if_kube_scheduler_sees_its_pod_go_first(api, proxy, guard, end):
    agent = api.create(daemon_set("agent", cpu="1"))
    api.create_all([node("n1", cpu="1"), pod("agent-n1", node="n1", cpu="1", owner=agent)])
    wait_until_seen(guard(), api)

    proxy.hold("pods")
    if end == "deleted":
        api.delete("pods", "agent-n1")
    else:
        api.set_status("pods", "agent-n1", {"phase": "Failed"})
    api.create(pod("web", cpu="1"))

    assert "reserved for DaemonSet default/agent" in why_pending(api, "web")


@pytest.mark.parametrize("at_stake", [False, True])
def test_a_node_that_stays_unknown_makes_berth_reconnect(api, proxy, guard, at_stake):
    if at_stake:
        api.create(daemon_set("agent", cpu="1"))
    berth = guard()
    wait_until(lambda: proxy.open_watches("nodes"))
    proxy.go_silent("nodes")

    api.create_all([node("n1", cpu="2"), pod("web", cpu="1")])

    assert node_of(api, "web", PROMPTLY) == "n1"
    wait_until(lambda: "n1" in berth.nodes(), PROMPTLY, "Berth to see the node")
    assert at_stake or hold_ups(berth) == (0, 0)


def test_a_node_watch_that_stays_dead_shows_as_stale_and_the_pods_that_it_held_are_woken(api, proxy, guard):
    api.create(daemon_set("agent", cpu="1"))
    berth = guard()
    proxy.hold("nodes")

    api.create_all([node("n1", cpu="2"), pod("web", cpu="1")])

    assert node_of(api, "web", PROMPTLY) == "n1"
    assert not berth.ready()


def test_a_pod_that_waits_on_a_silent_watch_makes_berth_reopen_it(api, proxy, guard):
    queued = {"cpu": "1", "labels": {"queue": "a"}}
    api.create_all([node("n1"), pod("first", node="n1", **queued)])
    berth = guard({"queues": {"root.a": {"max": {"cpu": 1}}}})
    api.create(pod("second", **queued))
    why_pending(api, "second")
    wait_until_seen(berth, api)

    proxy.go_silent("pods")
    api.delete("pods", "first")

    assert node_of(api, "second", 2 * PROMPTLY) == "n1"


def test_berth_stays_up_when_nodes_are_deleted_while_a_vetoed_pod_waits(api, vetoed):
    berth = vetoed(nodes=150)
    # No node is large enough beside this, so Berth keeps searching them all for victims.
    api.create(daemon_set("agent", cpu="500m"))
    wait_until(lambda: berth.metric("berth_reservations") == 150)
    berth.write_policy({})

    for number in range(150):
        api.delete("nodes", f"n{number}")
        if number % 10 == 0:
            wait_until(lambda left=149 - number: berth.metric("berth_nodes") == left)

    api.create(node("large", cpu="2"))
    assert node_of(api, "urgent", PROMPTLY) == "large"
    assert berth.running
    assert "Traceback" not in berth.tail()


@pytest.mark.parametrize("opened", ["while it is down", "afterwards"])
def test_a_vetoed_pod_is_woken_after_a_restart(api, vetoed, opened):
    berth = vetoed()

    berth.kill()
    if opened == "while it is down":
        berth.write_policy({})
    berth.restart()
    if opened == "afterwards":
        wait_until(lambda: berth.metric("berth_waiting_pods"))
        berth.write_policy({})

    assert node_of(api, "urgent", PROMPTLY) == "n0"


def test_a_restart_in_the_middle_of_a_wake_up_leaves_no_false_nomination(api, proxy, vetoed):
    berth = vetoed()
    proxy.fail(503, math.inf, when=lambda seen: seen.method == "PATCH" and nomination(api, "urgent"))
    berth.write_policy({})
    wait_until(lambda: nomination(api, "urgent"), what="the first half of the wake-up")

    berth.kill()
    proxy.heal()
    berth.write_policy(CLOSED)
    berth.restart()

    wait_until(lambda: not nomination(api, "urgent"), PROMPTLY, "the nomination to go")
    berth.write_policy({})
    assert node_of(api, "urgent", PROMPTLY) == "n0"


def test_a_nomination_to_a_full_node_without_victims_is_cleared_at_start_up(api, vetoed):
    berth = vetoed()
    berth.kill()
    api.set_status("pods", "urgent", {"nominatedNodeName": "n0"})
    berth.write_policy({})

    berth.restart()

    assert node_of(api, "urgent", PROMPTLY) == "n0"


def test_start_up_clears_no_nomination_that_may_yet_come_true(plane, api, start_berth):
    waits = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    api.create_all(
        [priority_class("patient", 10) | {"preemptionPolicy": "Never"}, priority_class("high", 20)]
    )
    api.create_all([node(name, cpu="1") for name in ("full", "evicting", "empty")])
    api.create_all([pod(f"batch-{name}", node=name, cpu="1") for name in ("full", "evicting")])
    kept = {"may-not-preempt": "full", "autoscaled": "to-join", "preemptor": "evicting", "queued": "empty"}
    for name, nominated in (kept | {"spent": "full"}).items():
        options = {
            "priorityClassName": "patient" if name == "may-not-preempt" else "high",
            "labels": {"queue": "a"} if name == "queued" else {},
        }
        api.create(pod(name, cpu="1", **options) | {"status": waits | {"nominatedNodeName": nominated}})

    start_berth(kubeconfig=plane.kubeconfig, policy=CLOSED)
    api.delete("pods", "batch-evicting", grace=600)

    wait_until(lambda: not nomination(api, "spent"), what="the spent nomination to go")
    assert {name: nomination(api, name) for name in kept} == kept


def test_a_queues_max_holds_while_berth_loads_and_other_pods_go_on(plane, api, proxy, start_berth):
    api.create(node("n1", cpu="64"))
    proxy.go_down()
    policy = {"queues": {"root.a": {"max": {"cpu": 2}}}}
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy=policy, wait=False)
    berth.wait_until_listening()
    plane.start_scheduler(berth.url, qps=500)

    api.create_all([pod(f"job-{number}", cpu="1", labels={"queue": "a"}) for number in range(40)])
    api.create(pod("web", cpu="1"))
    assert wait_for_decisions(api, bound=1) == {"n1": 1}
    assert node_of(api, "web") == "n1"

    proxy.come_back()
    wait_for_decisions(api, "queue=a", bound=2)
    wait_until(lambda: berth.metric("berth_waiting_pods") == 38)
    assert placed(api, "queue=a") == {"n1": 2}


@pytest.mark.parametrize("made_up", ["pod", "version", "node"])
def test_a_hand_made_call_does_not_turn_the_rules_off(api, proxy, start_berth, made_up):
    api.create_all([node("n1"), pod("real")])
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={"reservedPorts": [22]})
    body = stored(pod("made-up")) if made_up == "pod" else api.get("pods", "real")
    if made_up != "node":
        body["metadata"]["resourceVersion"] = str(10**15)

    berth.filter(body, ["nowhere" if made_up == "node" else "n1"])

    age = "berth_last_call_age_seconds"
    wait_until(lambda: berth.metric(age) > 6.5, what="the time after which a late watch is stale")
    assert berth.ready()
    assert berth.filter(api.create(pod("ssh", ports=[22])), ["n1"])["NodeNames"] == []
