"""The devices that are kept for a pod that doesn't exist yet."""

import json
import time
from functools import partial

import pytest

from extender.sidecar.steering import follow_move
from tests.harness.devices import claim, from_templates, gpu_node
from tests.harness.objects import pod
from tests.queueing.stage import Stage
from tests.queueing.test_lost_members import add_job
from tests.scheduling.devices.test_device_cases import BASE, OWNER, asking, holder
from tests.world import World


def waiting_pod(world, name, **options):
    status = {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": name}]}
    world.add(claim(name))
    return world.add(pod(name, resourceClaims=from_templates("one"), status=status, **options))


@pytest.mark.parametrize("lost", [1, 2])
def test_a_gang_keeps_the_devices_of_the_members_that_it_lost(lost):
    stage = Stage(*BASE, *gpu_node("a", 2))
    job = add_job(stage)
    marks = {"labels": {"applicationId": "g"}, "annotations": {"berth.internal/gang-size": "2"}}
    members = [holder(f"g-{number}", "a", number, owner=job, **marks) for number in range(2)]
    for each in (each for member in members for each in member):
        stage.add(each)
    rival, _ = asking(stage, "rival")
    assert stage.filter(stage.add(pod("plain"))) == ["a"]
    for member, its_claim in members[:lost]:
        stage.delete(member)
        stage.settle()
        # kube-scheduler may see that the device is free before Berth does.
        assert stage.filter(rival, ["a"]) == []
        stage.update(its_claim, labels={"still": "allocated"})
        stage.settle()
        stage.delete(its_claim)
    stage.pass_time(600)
    stage.settle()
    assert stage.filter(rival, ["a"]) == []
    replacements = [waiting_pod(stage, f"new-{number}", owner=job, **marks) for number in range(lost)]
    assert [stage.filter(each, ["a"]) for each in replacements] == [["a"]] * lost
    assert not stage.cluster.placeholders.items


def test_a_planned_move_keeps_a_device_for_the_replacement():
    old, its_claim = holder("train-1", "old")
    world = World(*BASE, *gpu_node("old", 1), *gpu_node("tight", 1), *gpu_node("roomy"), old, its_claim)
    world.cluster.on_move = partial(follow_move, world.cluster)
    move = {"uid": old["metadata"]["uid"], "owner": old["metadata"]["ownerReferences"][0], "to": "tight"}
    world.update(
        old, annotations={"berth.internal/move": json.dumps(move | {"until": int(time.time()) + 600})}
    )
    assert world.filter(asking(world, "rival")[0], ["tight", "roomy"]) == ["roomy"]
    assert world.filter(waiting_pod(world, "train-2", owner=OWNER), ["tight", "roomy"]) == ["tight"]
