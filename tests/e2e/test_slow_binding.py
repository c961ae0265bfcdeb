"""A pod that has passed filter, and is bound late or never, keeps no room from the pods that could use it."""

import pytest

from tests.e2e.observing import node_of, wait_for_decisions
from tests.harness import wait_until
from tests.harness.admission import REFUSED_PREFIX, refuse_bindings
from tests.harness.objects import daemon_set, node, pod, priority_class
from tests.harness.volumes import SLOW_CLASS, mounting, provision, selected_node, slow_claim

PROMPTLY = 15
BATCH = {"queue": "batch"}
BATCH_OF_TWO = {"queues": {"root.batch": {"max": {"cpu": 2}}}}


def wait_for_a_volume(api, **options):
    """Creates the pod `slow`, and returns the node that kube-scheduler chose for it."""
    api.create_all([SLOW_CLASS, slow_claim("data")])
    api.create(pod("slow", cpu="1", volumes=mounting("data"), **options))
    return wait_until(
        lambda: selected_node(api.get("persistentvolumeclaims", "data")), what="a node to be selected"
    )


def add_nodes_with_room_for_one(api):
    """Two pods of one cpu fit each of these by kube-scheduler's count, and one beside the reservation."""
    api.create_all([node(f"n{number}", cpu="2") for number in range(3)])
    api.create(daemon_set("agent", cpu="500m"))


def test_a_pod_binds_at_once_while_another_of_its_size_waits_for_a_volume(api, guard):
    add_nodes_with_room_for_one(api)
    guard()
    chosen = wait_for_a_volume(api)

    api.create_all([pod(f"web-{number}", cpu="1", labels={"app": "web"}) for number in range(3)])

    others = {f"n{number}": 1 for number in range(3) if f"n{number}" != chosen}
    assert wait_for_decisions(api, "app=web", bound=2, timeout=PROMPTLY) == others
    provision(api, "data")
    assert node_of(api, "slow") == chosen


def test_nobody_is_evicted_because_a_pod_waits_for_a_volume(plane, api, guard):
    add_nodes_with_room_for_one(api)
    api.create_all([priority_class("high", 1000), node("full", cpu="2")])
    api.create(pod("bystander", node="full", cpu="1500m"))
    guard()
    plane.start_kubelet()
    chosen = wait_for_a_volume(api)

    api.create(pod("urgent", cpu="1", priorityClassName="high"))

    landed = node_of(api, "urgent", timeout=120)
    assert api.get("pods", "bystander"), "the bystander was evicted"
    assert landed not in ("full", chosen)


def test_a_pod_that_is_both_assumed_and_nominated_counts_once(plane, api, guard):
    if plane.minor_version < 34:
        pytest.skip("kube-scheduler nominates a pod that waits for a volume only from Kubernetes 1.34")
    api.create_all([node(f"n{number}") for number in range(3)])
    berth = guard(BATCH_OF_TWO, flags=["--feature-gates=NominatedNodeNameForExpectation=true"])
    wait_for_a_volume(api, labels=BATCH)
    wait_until(lambda: api.get("pods", "slow")["status"].get("nominatedNodeName"), what="the nomination")
    # The watch is in order, so Berth has seen the nomination once it has seen this pod.
    api.create(pod("marker", node="n0"))
    wait_until(lambda: berth.metric("berth_pods") == 2, what="Berth to see both pods")

    api.create_all([pod(f"job-{number}", cpu="1", labels=BATCH | {"app": "job"}) for number in range(2)])

    assert wait_for_decisions(api, "app=job", bound=1, timeout=PROMPTLY).total() == 1


@pytest.mark.parametrize("priority", [{}, {"priorityClassName": "high"}], ids=["equal", "higher"])
def test_pods_whose_binding_is_refused_leave_their_queue_to_healthy_pods(plane, api, guard, priority):
    refuse_bindings(plane)
    api.create_all([priority_class("high", 1000), node("n1", cpu="16"), node("n2", cpu="16")])
    guard(BATCH_OF_TWO)
    api.create_all([pod(f"{REFUSED_PREFIX}{number}", cpu="1", labels=BATCH) for number in range(4)])

    def failed_bindings():
        conditions = (each for found in api.list("pods") for each in found["status"].get("conditions", ()))
        return sum(each.get("reason") == "SchedulerError" for each in conditions)

    wait_until(lambda: failed_bindings() >= 2, what="two bindings to be refused")

    healthy = BATCH | {"app": "healthy"}
    api.create_all([pod(f"healthy-{number}", cpu="1", labels=healthy, **priority) for number in range(3)])

    assert wait_for_decisions(api, "app=healthy", bound=2, timeout=PROMPTLY).total() == 2
