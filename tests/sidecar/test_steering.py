"""A replacement goes to its planned node, and no pod is ever left without a node because of that."""

import json
import time
from functools import partial

import pytest

from extender.sidecar.steering import LONGEST_SECONDS, follow_move
from tests.disruption.clusters import replica
from tests.harness.objects import node, pod
from tests.world import World

ZONE = "topology.kubernetes.io/zone"


def planned(text=None, options=None, **fields):
    """A pod of 2 cpu is to move from `old` to `tight`, which only it would fit."""
    old = replica("web-1", "old", "2", **options or {})
    nodes = [
        node(name, cpu=cpu, labels={ZONE: "a"}) for name, cpu in (("old", 2), ("tight", 2), ("roomy", 8))
    ]
    world = World(*nodes, old)
    world.cluster.on_move = partial(follow_move, world.cluster)
    record = {"uid": old["metadata"]["uid"], "owner": old["metadata"]["ownerReferences"][0], "to": "tight"}
    record |= {"until": int(time.time()) + 10**6} | fields
    world.update(old, annotations={"berth.internal/move": text or json.dumps(record)})
    return world, old


def test_others_keep_off_the_room_until_the_replacement_takes_it():
    world, old = planned()
    assert world.filter(world.add(pod("other", cpu="1")), ["tight", "roomy"]) == ["roomy"]
    world.delete(old)
    assert world.filter(world.add(replica("web-2", None, "2"))) == ["tight"]
    assert not world.cluster.placeholders.items


def test_a_pod_with_no_other_node_gets_the_room_and_the_replacement_goes_elsewhere():
    world, _ = planned()
    assert world.place(pod("other", cpu="2", nodeSelector={"kubernetes.io/hostname": "tight"})) == "tight"
    assert world.place(replica("web-2", None, "2")) == "roomy"


def test_a_tenant_holds_no_more_than_its_pods_requests_and_not_for_long():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "namespaceSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world, _ = planned(to="roomy", options={"affinity": affinity, "ports": [80]})
    assert world.filter(world.add(pod("other", cpu="1", ports=[80])), ["tight", "roomy"]) == [
        "tight",
        "roomy",
    ]
    assert world.cluster.placeholders.items
    world.pass_time(LONGEST_SECONDS)
    assert not world.cluster.placeholders.items


def test_the_room_is_given_up_when_the_move_is_undone():
    world, old = planned()
    world.update(old)
    assert not world.cluster.placeholders.items


@pytest.mark.parametrize(
    "fault",
    [{"text": "{"}, {"text": "[]"}, {"uid": "copied"}, {"to": "gone"}, {"until": 1}, {"until": 2**62}],
)
def test_a_record_that_is_malformed_copied_or_old_holds_nothing(fault):
    world, old = planned(**fault)
    assert old["metadata"]["uid"] in world.cluster.pods and not world.cluster.placeholders.items
