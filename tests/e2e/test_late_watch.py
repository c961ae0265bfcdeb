"""kube-scheduler sees every change before Berth does."""

import pytest

from tests.e2e.observing import node_of, placed, wait_for_decisions, wait_until_seen, why_pending
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod, priority_class

AT_STAKE = {"limitRatios": {"cpu": 1}}  # This rule bears on every pod that asks for cpu.


def test_two_pods_cannot_both_take_the_last_room_beside_a_reservation(api, proxy, guard):
    berth = guard()
    api.create_all([node("n1", cpu="1"), daemon_set("agent", cpu="500m")])
    wait_until(lambda: berth.metric("berth_reservations") == 1)

    proxy.hold("pods")
    api.create_all([pod("a", cpu="500m"), pod("b", cpu="500m")])

    assert wait_for_decisions(api, bound=1) == {"n1": 1}


def test_a_pod_that_was_retried_before_berth_saw_its_blocker_go_is_woken(api, proxy, guard):
    berth = guard(AT_STAKE)
    api.create_all([node("n1", cpu="1"), pod("blocker", node="n1", cpu="1")])
    wait_until_seen(berth, api)
    api.create(pod("web", cpu="1"))
    why_pending(api, "web")
    wait_until_seen(berth, api)

    proxy.hold("pods")
    api.delete("pods", "blocker")
    wait_until(
        lambda: berth.metric("berth_holds_total", rule="resources"), what="Berth to refuse, being late"
    )
    proxy.resume()

    assert node_of(api, "web", timeout=30) == "n1"


def test_an_idle_node_wins_over_a_busy_one(api, guard):
    berth = guard()
    api.create_all([node("busy"), node("idle"), pod("load", node="busy", cpu="3", memory="12Gi")])
    wait_until_seen(berth, api)

    api.create(pod("web", cpu="100m"))

    assert node_of(api, "web") == "idle"


@pytest.mark.parametrize("with_berth", [False, True])
def test_preemption_evicts_one_pod_for_each_that_needs_room(plane, api, guard, with_berth):
    berth = guard() if with_berth else plane.start_scheduler(qps=500)
    plane.start_kubelet()
    nodes = [f"n{number}" for number in range(6)]
    api.create_all([priority_class("high", 1000), *(node(name, cpu="2") for name in nodes)])
    api.create_all(
        [pod(f"low-{name}-{i}", labels={"app": "low"}, node=name, cpu="1") for name in nodes for i in "ab"]
    )
    # These would take the victims' room if a preemptor lost its nomination.
    api.create_all([pod(f"waiting-{number}", labels={"app": "waiting"}, cpu="1") for number in range(6)])
    wait_for_decisions(api, "app=waiting")
    if with_berth:
        wait_until_seen(berth, api)

    for number in range(4):
        api.create(pod(f"high-{number}", cpu="1", priorityClassName="high"))
        node_of(api, f"high-{number}")

    assert placed(api, "app=low").total() == 12 - 4
    assert len(api.list("pods", labels="app=waiting")) == 6


def test_a_pod_refused_only_because_the_watch_is_late_evicts_nobody(plane, api, proxy, guard):
    berth = guard(AT_STAKE)
    plane.start_kubelet()
    api.create_all([priority_class("high", 1000), node("freed", cpu="1"), node("other", cpu="1")])
    api.create_all([pod("leaving", node="freed", cpu="1"), pod("bystander", node="other", cpu="1")])
    wait_until_seen(berth, api)

    proxy.hold("pods")
    api.delete("pods", "leaving")
    api.create(pod("urgent", cpu="1", priorityClassName="high"))
    wait_until(lambda: berth.metric("berth_preemption_vetoes_total"), what="the veto")
    proxy.resume()

    assert node_of(api, "urgent") == "freed"
    assert "deletionTimestamp" not in api.get("pods", "bystander")["metadata"]


def test_nobody_is_evicted_where_a_reservation_would_still_refuse_the_pod(plane, api, guard):
    berth = guard()
    api.create_all([priority_class("high", 1000), node("n1", cpu="2"), daemon_set("agent", cpu="1")])
    api.create(pod("low", node="n1", cpu="1"))
    wait_until_seen(berth, api)
    wait_until(lambda: berth.metric("berth_reservations") == 1)

    api.create(pod("urgent", cpu="2", priorityClassName="high"))

    why_pending(api, "urgent")
    assert berth.metric("berth_preemption_vetoes_total") >= 1
    assert "deletionTimestamp" not in api.get("pods", "low")["metadata"]


def test_a_pod_preempts_elsewhere_when_the_only_free_room_is_reserved(plane, api, guard):
    berth = guard()
    plane.start_kubelet()
    api.create_all(
        [priority_class("high", 1000), node("kept", cpu="1", labels={"agent": "yes"}), node("full", cpu="1")]
    )
    api.create_all(
        [daemon_set("agent", cpu="1", nodeSelector={"agent": "yes"}), pod("low", node="full", cpu="1")]
    )
    wait_until_seen(berth, api)
    wait_until(lambda: berth.metric("berth_reservations") == 1)

    api.create(pod("urgent", cpu="1", priorityClassName="high"))

    assert node_of(api, "urgent") == "full"


def test_a_pod_refused_on_a_whole_sample_is_retried_until_it_meets_the_node_that_takes_it(api, guard):
    # kube-scheduler offers 100 of these at a time.
    kept = [node(f"kept-{number:03}", cpu="1", labels={"agent": "yes"}) for number in range(249)]
    api.create_all([*kept, daemon_set("agent", cpu="1", nodeSelector={"agent": "yes"})])
    api.create(node("open", cpu="1"))
    berth = guard()

    api.create(pod("web", cpu="1"))

    assert node_of(api, "web", timeout=30) == "open"
    # An event may make kube-scheduler retry first, and a bound pod refuses the wake-up's nomination.
    assert berth.metric("berth_wakeups_total", result="failed") == 0
