"""Berth changes kube-scheduler's victims where they would not let the pod pass its rules."""

import math

import orjson
import pytest

from tests.e2e.observing import node_of, wait_for_decisions, wait_until_seen, why_pending
from tests.harness import HttpError, wait_until
from tests.harness.objects import daemon_set, node, pod, priority_class

PROMPTLY = 15


@pytest.fixture(autouse=True)
def _priorities(api):
    api.create_all([priority_class("low", 10), priority_class("medium", 20), priority_class("high", 1000)])


def running(name, cpu, priority=None):
    options = {"priorityClassName": priority} if priority else {}
    return pod(name, node="n1", cpu=cpu, labels={"app": name}, **options)


def forbid_disruption(api, app):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
    api.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}
    )
    counts = {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    api.set_status("poddisruptionbudgets", app, counts | {"observedGeneration": 1})


def survivors(api):
    return {
        each["metadata"]["name"] for each in api.list("pods") if "deletionTimestamp" not in each["metadata"]
    }


def test_another_pod_goes_in_place_of_a_daemon_sets_pod(plane, api, guard):
    api.create_all([node("n1", cpu="3"), daemon_set("agent", cpu="1")])
    api.create_all([running("batch", "1", "low"), running("peer", "1", "high")])
    berth = guard()
    plane.start_controllers("daemonset")
    plane.start_kubelet()
    wait_for_decisions(api, "app=agent", bound=1)
    wait_until_seen(berth, api)
    before = survivors(api)

    # The DaemonSet's pod has the lowest priority, so kube-scheduler picks it.
    api.create(pod("urgent", cpu="1", priorityClassName="high"))

    assert node_of(api, "urgent", timeout=PROMPTLY) == "n1"
    assert survivors(api) == before - {"batch"} | {"urgent"}


def test_the_fewest_victims_are_added_within_their_disruption_budgets(plane, api, guard):
    api.create_all([node("n1", cpu="6"), daemon_set("agent", cpu="1")])
    api.create_all(
        [
            running("budgeted", "1"),
            running("first", "1", "low"),
            running("large", "1", "medium"),
            running("small-a", "500m", "medium"),
            running("small-b", "500m", "medium"),
            running("peer", "1", "high"),
        ]
    )
    forbid_disruption(api, "budgeted")
    guard()
    plane.start_kubelet()

    # kube-scheduler counts the reserved cpu as free, so it picks only `first`.
    api.create(pod("urgent", cpu="2", priorityClassName="high"))

    assert node_of(api, "urgent", timeout=PROMPTLY) == "n1"
    assert survivors(api) == {"budgeted", "small-a", "small-b", "peer", "urgent"}


def test_nobody_is_evicted_where_the_added_victim_would_break_its_budget(api, guard):
    api.create_all([node("n1", cpu="3"), daemon_set("agent", cpu="1")])
    api.create_all([running("budgeted", "1"), running("first", "1", "low")])
    forbid_disruption(api, "budgeted")
    berth = guard()

    api.create(pod("urgent", cpu="2", priorityClassName="high"))

    why_pending(api, "urgent")
    wait_until(lambda: berth.metric("berth_preemption_vetoes_total"), PROMPTLY, "the veto")
    assert survivors(api) == {"budgeted", "first", "urgent"}


def test_a_pod_that_was_vetoed_on_a_full_cluster_preempts_once_its_queue_has_room(plane, api, guard):
    api.create_all([node("n1", cpu="1"), running("batch", "1", "low")])
    berth = guard({"queues": {"root.a": {"max": {"cpu": 0}}}})
    plane.start_kubelet()
    api.create(pod("urgent", cpu="1", labels={"queue": "a"}, priorityClassName="high"))
    why_pending(api, "urgent")
    assert survivors(api) == {"batch", "urgent"}

    berth.write_policy({})

    assert node_of(api, "urgent", timeout=PROMPTLY) == "n1"


def test_a_pod_that_the_eviction_api_protects_by_an_empty_selector_is_not_swapped_in(plane, api, guard):
    api.create_all([node("n1", cpu="2"), daemon_set("agent", cpu="1"), running("batch", "1", "low")])
    spec = {"minAvailable": 2, "selector": {}}
    api.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": spec}
    )
    berth = guard()
    plane.start_controllers("daemonset", "disruption")
    plane.start_kubelet()
    wait_until(lambda: api.get("poddisruptionbudgets", "all")["status"]["currentHealthy"] == 2)
    wait_until_seen(berth, api)
    before = survivors(api)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "batch"}}
    with pytest.raises(HttpError, match="disruption budget"):
        api.request("POST", "/api/v1/namespaces/default/pods/batch/eviction?dryRun=All", eviction)

    # kube-scheduler picks the DaemonSet's pod, and only `batch` could go in its place.
    api.create(pod("urgent", cpu="1", priorityClassName="high"))

    wait_until(lambda: berth.metric("berth_preemption_vetoes_total"), PROMPTLY, "the veto")
    assert survivors(api) == before | {"urgent"}

    api.delete("poddisruptionbudgets", "all")

    assert node_of(api, "urgent", timeout=2 * PROMPTLY) == "n1"
    assert survivors(api) == before - {"batch"} | {"urgent"}


def test_victims_are_changed_on_a_node_of_250_pods(plane, api, guard):
    api.create_all([node("n1", cpu="26", pods=300), daemon_set("agent", cpu="1")])
    api.create_all([running(f"batch-{number}", "100m", "low") for number in range(250)])
    guard()
    plane.start_kubelet(ignore=lambda each: "deletionTimestamp" not in each["metadata"])

    # kube-scheduler counts the reserved cpu as free, so it picks ten pods too few.
    api.create(pod("urgent", cpu="3", priorityClassName="high"))

    assert node_of(api, "urgent", timeout=4 * PROMPTLY) == "n1"
    assert len(survivors(api) - {"urgent"}) == 220


def test_no_victim_is_added_while_the_watch_has_missed_a_budget(api, proxy, start_berth):
    api.create_all([node("n1", cpu="3"), daemon_set("agent", cpu="1")])
    first, other = (api.create(running(name, "1", "low")) for name in ("first", "budgeted"))
    urgent = api.create(pod("urgent", cpu="2", priorityClassName="high"))
    berth = start_berth(kubeconfig=proxy.kubeconfig)
    offered = {"n1": [first["metadata"]["uid"]]}

    def adds_the_victim():
        return other["metadata"]["uid"] in berth.preempt(urgent, offered).get("n1", ())

    wait_until(adds_the_victim)
    proxy.hold("poddisruptionbudgets")
    forbid_disruption(api, "budgeted")
    assert berth.preempt(urgent, offered) == {}

    proxy.fail(503, math.inf, when=lambda seen: seen.resource == "poddisruptionbudgets")
    assert berth.preempt(urgent, offered) == {}

    proxy.heal()
    api.delete("poddisruptionbudgets", "budgeted")
    wait_until(adds_the_victim)


def test_a_budget_that_cannot_be_read_protects_its_namespace(api, proxy, start_berth):
    api.create_all([node("n1", cpu="3"), daemon_set("agent", cpu="1")])
    first, other = (api.create(running(name, "1", "low")) for name in ("first", "other"))
    urgent = api.create(pod("urgent", cpu="2", priorityClassName="high"))
    berth = start_berth(kubeconfig=proxy.kubeconfig)
    offered = {"n1": [first["metadata"]["uid"]]}
    wait_until(lambda: other["metadata"]["uid"] in berth.preempt(urgent, offered).get("n1", ()))
    wait_until(lambda: proxy.open_watches("poddisruptionbudgets"))

    metadata = {
        "name": "odd",
        "namespace": "default",
        "resourceVersion": urgent["metadata"]["resourceVersion"],
    }
    event = {"type": "ADDED", "object": {"metadata": metadata, "spec": {"selector": "app=other"}}}
    proxy.inject(orjson.dumps(event) + b"\n", "poddisruptionbudgets")

    wait_until(lambda: berth.preempt(urgent, offered) == {}, what="the veto")
