"""A binding that seemed to fail may have worked, and a watch that is down or silent does not show that."""

import time

import pytest

from tests.e2e.observing import node_of, wait_for_decisions, wait_until_seen
from tests.harness import wait_until
from tests.harness.admission import REFUSED_PREFIX, refuse_bindings
from tests.harness.objects import daemon_set, node, pod

QUEUE_OF_ONE = {"queues": {"root": {"max": {"cpu": 1}}}}


def has_looked_up(proxy, name, since):
    return any(seen.path.endswith(f"/pods/{name}") and seen.at > since for seen in proxy.requests)


def test_a_pod_that_is_bound_at_a_later_attempt_keeps_its_room_while_the_watch_is_silent(
    plane, api, proxy, guard
):
    refuse_bindings(plane)
    api.create(node("n1", cpu="16"))
    berth, name = guard(QUEUE_OF_ONE), f"{REFUSED_PREFIX}at-first"
    api.create(pod(name, cpu="1"))
    wait_until(lambda: api.get("pods", name)["status"].get("conditions"), what="the binding to be refused")
    api.create(pod("marker", node="n1"))
    wait_until(lambda: berth.metric("berth_pods") == 2, what="Berth to see the refusal")

    proxy.hold("pods")
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
    api.request("DELETE", f"{policies}/refuse-bindings")
    node_of(api, name)
    bound_at = time.monotonic()
    wait_until(
        lambda: berth.metric("berth_claims") == 0 or has_looked_up(proxy, name, bound_at),
        what="Berth to stop waiting for the watch",
    )

    api.create(pod("next", cpu="1", labels={"app": "next"}))
    assert wait_for_decisions(api, "app=next").total() == 0


@pytest.mark.parametrize("offered_again", [["n2"], ["unknown"]], ids=["passes elsewhere", "is refused"])
def test_a_pod_that_is_tried_again_during_an_outage_keeps_the_room_of_its_earlier_attempt(
    api, proxy, start_berth, offered_again
):
    """The test makes the calls of a kube-scheduler that has lost its watch and the reply to its binding."""
    api.create_all([node("n1", cpu="2"), node("n2", cpu="2"), daemon_set("agent", cpu="500m")])
    first, second = (api.create(pod(name, cpu="1")) for name in ("first", "second"))
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={})
    assert berth.filter(first, ["n1"])["NodeNames"] == ["n1"]

    errors = berth.metric("berth_watch_errors_total")
    proxy.go_down()
    api.bind("first", "n1")
    wait_until(lambda: berth.metric("berth_watch_errors_total") > errors + 3, what="Berth to be cut off")
    for _ in range(2):
        berth.filter(first, offered_again)

    assert berth.filter(second, ["n1"])["NodeNames"] == []
    proxy.come_back()
    wait_until_seen(berth, api)
    assert berth.filter(second, ["n1", "n2"])["NodeNames"] == ["n2"]
