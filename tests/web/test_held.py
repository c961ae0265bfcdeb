"""A cluster that has been followed for long gives the answers of one that a command has just loaded."""

import json

from extender.config.policy import Policy, StockPolicy
from extender.model.events import ListBegan, ListEnded, listed, watched
from extender.model.kinds import Kind
from extender.reports.nodes import node_items
from extender.state.cluster import Cluster
from extender.state.daemonsets.lapses import LAPSE_SECONDS
from extender.web.held import HeldCluster, NoInstalledPolicy
from tests.harness.objects import daemon_set, node, pod, pod_spec, stored


def following(objects, clock=lambda: 0.0):
    held = HeldCluster(Cluster(NoInstalledPolicy(), clock, [Kind.JOB]))
    for kind in held.kinds:
        held.apply(ListBegan(kind))
        for each in (each for each in objects if each["kind"] == kind.value):
            held.apply(listed(kind, json.dumps(each).encode()))
        held.apply(ListEnded(kind))
    held.cluster.settle()
    return held


def test_a_reservation_does_not_lapse_while_the_page_is_open():
    now = 0.0
    held = following([stored(node()), stored(daemon_set(cpu="500m"))], lambda: now)
    now += 2 * LAPSE_SECONDS
    assert [each["reserved"]["cpu"] for each in node_items(held.answering(Policy))] == [500]


def test_a_stock_scheduler_keeps_no_room_for_a_member_that_the_page_saw_go():
    size = {"berth.internal/gang-size": "2"}
    template = {"metadata": {"annotations": size}, "spec": pod_spec(cpu="1")}
    spec = {"parallelism": 2, "completions": 2, "backoffLimit": 6, "template": template}
    metadata = {"name": "train", "namespace": "default"}
    job = stored({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    members = [
        stored(pod(name, owner=job, annotations=size, node="node", cpu="1", phase="Running")) for name in "ab"
    ]
    held = following([stored(node()), job, *members])
    held.apply(watched(Kind.POD, "DELETED", json.dumps(stored(members[0])).encode()))

    assert len(held.answering(Policy).placeholders.items) == 1
    assert not held.answering(StockPolicy).placeholders.items
