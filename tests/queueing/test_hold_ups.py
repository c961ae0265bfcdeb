"""A pod or gang that can never start, or that is not Berth's to start, holds up no other."""

import pytest

from extender.queueing.gang_faults import fault_of
from tests.harness.objects import stored
from tests.queueing.pods import GATE, GPU, batch, driver, gpu_node, job, member
from tests.queueing.stage import Stage

CLOSED = {"root.secret": {"namespaces": ["vault"]}}
HOST = "kubernetes.io/hostname"


def with_port(body):
    body["spec"]["containers"][0]["ports"] = [{"containerPort": 29500, "hostPort": 29500}]
    return body


def apart(body):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"applicationId": "g"}}}
    body["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return body


def two_nodes():
    return [gpu_node(name, 2, labels={HOST: name}) for name in ("n1", "n2")]


def test_no_room_is_kept_for_a_pod_that_names_a_closed_queue(staged):
    stage = staged(gpu_node("n1", 2), policy={"queues": {"root": {"backfillSeconds": 0}} | CLOSED})
    assert stage.submit(job("trespasser", 2, queue="secret")) == []
    assert stage.submit(job("honest")) == ["honest"]


def test_a_pod_that_names_a_closed_queue_does_not_stand_for_others_of_its_size(staged):
    stage = staged(gpu_node("n1", 2), policy={"queues": CLOSED})
    stage.create(job("trespasser", queue=None, annotations={"yunikorn.apache.org/queue": "secret"}))
    assert stage.submit(job("honest", queue=None)) == ["honest"]


def test_a_pod_that_its_split_refuses_does_not_stand_for_others_of_its_size(staged):
    split = '{"label": "pool", "pools": {"spot": {"weight": 1}}}'
    stage = staged(gpu_node("n1", 2), policy=batch(2))
    stage.create(job("picky", annotations={"berth.internal/split": split}))
    assert stage.submit(job("easy")) == ["easy"]


def test_a_gang_that_names_a_closed_queue_is_told_so():
    stage = Stage(gpu_node("n1", 2), policy={"queues": CLOSED})
    stage.submit(*(member("g", number, 2, queue="secret") for number in range(2)))
    [gang] = stage.cluster.waiting.gangs.values()
    assert fault_of(stage.cluster, gang) == (
        "InvalidGang",
        "Gang default/g can never start: queue root.secret is not open to its namespace.",
    )


@pytest.mark.parametrize("one_to_a_node", [with_port, apart])
def test_a_gang_that_needs_more_nodes_than_there_are_keeps_no_room(staged, one_to_a_node):
    stage = staged(*two_nodes(), policy=batch(4, backfillSeconds=0))
    assert stage.submit(*(one_to_a_node(member("g", number, 3)) for number in range(3))) == []
    assert stage.submit(job("a", 2), job("b", 2)) == ["a", "b"]
    [gang] = stage.cluster.waiting.gangs.values()
    assert fault_of(stage.cluster, gang).reason == "GangTooLarge"


@pytest.mark.parametrize("one_to_a_node", [with_port, apart])
def test_a_gang_that_needs_every_node_is_not_too_large_while_another_pod_is_in_its_way(one_to_a_node):
    stage = Stage(*two_nodes(), policy=batch(4))
    stage.create(with_port(job("old", 2, node="n1")))
    assert stage.submit(*(one_to_a_node(member("g", number, 2)) for number in range(2))) == []
    [gang] = stage.cluster.waiting.gangs.values()
    assert fault_of(stage.cluster, gang) is None


def test_no_room_is_held_for_another_schedulers_gang():
    stage = Stage(gpu_node("n1", 2), policy={"gangs": {"recognise": ["yunikorn"]}})
    stage.create(driver("spark", 2, node="n1", schedulerName="yunikorn"))
    assert stage.submit(job("ours", 2)) == ["ours"]


def test_room_is_held_again_even_if_the_line_was_swept_before_the_scheduler_first_called():
    stage = Stage(gpu_node("n1", 2), policy=batch(2) | {"gangs": {"recognise": ["yunikorn"]}})
    stage.create(driver("spark", 2, node="n1"), member("other", 0, 2))
    assert stage.woken() == []
    assert stage.submit(job("intruder")) == []


def test_room_that_is_held_in_one_queue_is_no_room_in_another():
    def pod_of_group(name, queue):
        annotations = {
            "kueue.x-k8s.io/pod-group-name": "g",
            "kueue.x-k8s.io/pod-group-total-count": "2",
            "kueue.x-k8s.io/pod-group-fast-admission": "true",
        }
        return job(name, queue=queue, annotations=annotations)

    queues = {"root.batch": {"max": {GPU: 2}}, "root.full": {"max": {GPU: 1}}}
    stage = Stage(gpu_node("n1", 8), policy={"queues": queues, "gangs": {"recognise": ["kueue"]}})
    assert stage.submit(job("old", queue="full"), pod_of_group("first", "batch")) == ["first", "old"]
    assert stage.submit(pod_of_group("second", "full")) == []


def test_a_member_that_is_released_while_the_sidecar_holds_its_room_counts_once():
    stage = Stage(gpu_node("n1", 8), policy=batch(3), gated=True)
    stage.create(member("g", 0, 2, node="n1"), member("g", 1, 2))
    assert stage.filter(stored(job("too-large", 2, priority=9))) == []
    assert stage.cluster.placeholders.items
    stage.lift("g-1")
    assert stage.filter(stored(job("fits", priority=9))) == ["n1"]


def test_shadow_mode_lifts_the_gate_of_a_pod_that_has_another_tools_gate_too():
    stage = Stage(gpu_node("n1", 1), policy={"mode": "shadow"}, gated=True)
    stage.create(job("both", schedulingGates=[{"name": "example.com/other"}, {"name": GATE}]))
    assert (stage.release(), stage.release()) == (["both"], [])
