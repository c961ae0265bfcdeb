"""The room that a gang keeps for a member's replacement."""

import pytest

from tests.harness.objects import pod_spec
from tests.queueing.pods import batch, gpu_node, job, member
from tests.queueing.stage import Stage


def owned(number, size=2, *, kind="Job", api_version="batch/v1", **options):
    body = member("g", number, size, **options)
    owner = {"apiVersion": api_version, "kind": kind, "name": "g", "uid": "g", "controller": True}
    body["metadata"]["ownerReferences"] = [owner]
    return body


def add_job(stage, *, status=None, **spec):
    spec = {"parallelism": 2, "completions": 2, "template": {"spec": pod_spec()}} | spec
    body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "g", "namespace": "default"}}
    return stage.add(body | {"spec": spec, "status": status or {}}, uid="g")


@pytest.fixture(params=["on the nodes", "in the queue"])
def stage(request, staged):
    on_nodes = request.param == "on the nodes"
    stage = staged(
        *(gpu_node(name, 1 if on_nodes else 8) for name in "ab"), policy=batch(None if on_nodes else 2)
    )
    stage.job = add_job(stage)
    assert stage.submit(owned(0), owned(1)) == ["g-0", "g-1"]
    assert stage.submit(job("other")) == []
    return stage


@pytest.mark.parametrize("lost", [["g-0"], ["g-0", "g-1"]])
def test_the_room_is_kept_through_the_longest_back_off(stage, lost):
    assert stage.finish(*lost) == []
    stage.pass_time(600)
    assert stage.schedule() == []
    assert len(stage.submit(*(owned(2 + number) for number in range(len(lost))))) == len(lost)
    assert not stage.cluster.placeholders.items


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"suspend": True}},
        {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}},
        {"status": {"succeeded": 1}},
        {"status": {"uncountedTerminatedPods": {"succeeded": ["uid"]}}},
        {"status": {"failedIndexes": "0"}},
        None,
    ],
    ids=str,
)
def test_the_room_is_given_back_once_no_replacement_will_come(stage, change):
    assert stage.finish("g-0") == []
    stage.update(stage.job, **change) if change else stage.delete(stage.job)
    assert stage.schedule() == ["other"]


def test_a_new_process_keeps_the_room_again(staged):
    stage = staged(gpu_node("a", 2))
    add_job(stage)
    assert stage.submit(owned(0, node="a"), job("other")) == []
    assert stage.submit(owned(1)) == ["g-1"]


def test_a_drained_member_has_another_node_kept_while_it_still_stops(staged):
    stage = staged(gpu_node("a", 1), gpu_node("c", 1))
    add_job(stage)
    drained = stage.add(gpu_node("b", 1))
    stage.submit(owned(0, node="a"), owned(1, node="b"))
    stage.update(drained, spec={"unschedulable": True})
    stage.change("g-1", deletionTimestamp=stage.timestamp)
    assert stage.submit(job("other")) == []
    assert stage.finish("g-1") == []
    assert stage.submit(owned(2)) == ["g-2"]


@pytest.mark.parametrize("still_stops", [False, True])
def test_a_cordon_that_is_seen_after_the_eviction_moves_the_room_at_once(staged, still_stops):
    stage = staged(gpu_node("a", 1))
    add_job(stage)
    stage.submit(owned(0, node="a"))
    drained = stage.add(gpu_node("b", 1))
    stage.submit(owned(1))
    stage.add(gpu_node("c", 1))
    # Berth examines every gang when it learns of a scheduler, so this pod makes that known beforehand.
    stage.submit(job("waiting", nodeSelector={"pool": "none"}))
    stage.change("g-1", deletionTimestamp=stage.timestamp) if still_stops else stage.remove("g-1")
    assert stage.schedule() == []
    stage.update(drained, spec={"unschedulable": True})
    assert stage.submit(job("other")) == []
    assert [each.node for each in stage.cluster.placeholders.items.values()] == ["c"]


def test_an_owner_that_berth_cannot_read_has_a_minute(staged):
    stage = staged(gpu_node("a", 2))
    stage.submit(*(owned(number, kind="PyTorchJob", api_version="kubeflow.org/v1") for number in range(2)))
    stage.finish("g-0")
    assert stage.submit(job("other")) == []
    stage.pass_time(60)
    assert stage.schedule() == ["other"]


def test_a_pod_that_could_have_preempted_the_member_takes_its_room():
    stage = Stage(gpu_node("a", 2))
    add_job(stage)
    stage.submit(owned(0), owned(1))
    stage.finish("g-0")
    assert stage.submit(job("patient", priority=9, preemptionPolicy="Never")) == []
    assert stage.submit(job("urgent", priority=5)) == ["urgent"]


def test_a_later_wave_still_starts_whole(staged):
    stage = staged(gpu_node("a", 2))
    add_job(stage, completions=6, status={"succeeded": 2})
    assert stage.submit(owned(0)) == []
    assert stage.submit(owned(1)) == ["g-0", "g-1"]


def test_the_scheduler_sees_a_member_go_before_the_sidecar_does():
    stage = Stage(gpu_node("a", 2), gpu_node("b", 1), job("plain", node="b"))
    add_job(stage)
    assert stage.submit(owned(0), owned(1)) + stage.submit(job("other")) == ["g-0", "g-1"]
    assert stage.filter(stage.bodies["other"], ["a"]) == []
    assert stage.filter(stage.bodies["other"], ["b"]) == ["b"]
