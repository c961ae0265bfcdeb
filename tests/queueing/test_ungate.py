"""What a lifted gate means to each process."""

import random

import pytest

from extender.queueing import cycle, ungate
from extender.queueing.ungate import resume_ungated
from tests.harness.objects import stored
from tests.queueing.pods import GPU, batch, gpu_node, job, member
from tests.queueing.stage import UNSCHEDULABLE, Stage


def test_a_released_pod_counts_once_at_every_step():
    stage = Stage(gpu_node("n1", 8), policy=batch(2), gated=True)

    def room():
        return [
            gpus
            for gpus in (1, 2)
            if stage.filter(probe := stored(job("probe", gpus, priority=9))) and stage.delete(probe)
        ]

    stage.create(job("a"))
    assert stage.release() == ["a"]
    assert (stage.release(), room()) == ([], [1])
    stage.lift("a")
    assert room() == [1]
    assert stage.filter(stage.bodies["a"]) == ["n1"]
    assert room() == [1]
    stage.change("a", spec={"nodeName": "n1"})
    assert room() == [1]
    stage.finish("a")
    assert room() == [1, 2]


def test_a_released_pod_stops_counting_after_ten_minutes_unbound():
    stage = Stage(gpu_node("n1", 8), policy=batch(1), gated=True)
    stage.create(job("stuck"), job("next"))
    stage.lift(*stage.release())
    stage.pass_time(599)
    assert stage.release() == []
    stage.pass_time(1)
    assert stage.release() == ["next"]


def test_the_sidecar_does_not_queue_a_released_pod_again_but_checks_the_max():
    stage = Stage(gpu_node("n1", 8), policy=batch(2), gated=True)
    stage.create(job("a"), job("b"))
    for name in stage.release():
        stage.lift(name)
    stage.create(job("urgent", priority=9, schedulingGates=[]) | {"status": UNSCHEDULABLE})
    stage.set_policy(batch(1))
    assert stage.filter(stage.bodies["b"]) == ["n1"]
    assert stage.filter(stage.bodies["a"]) == []


def test_a_copied_or_made_up_admission_time_does_not_count():
    stage = Stage(gpu_node("n1", 8), policy=batch(1))
    for number, text in enumerate(
        ("2001-01-01T00:00:00Z", "9999-01-01T00:00:00Z", "soon", "2027-01-15T08:20:00")
    ):
        stage.create(job(f"p{number}", annotations={"berth.internal/admitted": text}))
    assert stage.cluster.waiting.admitted.by_queue["root.batch"] == {}


def test_no_more_are_released_than_the_nodes_take_even_after_a_restart():
    stage = Stage(gpu_node("n1", 2), gated=True)
    stage.create(*(job(f"p{number}") for number in range(5)))
    assert (stage.release(), stage.release()) == (["p0", "p1"], [])
    stage.lift("p0")
    restarted = Stage(gpu_node("n1", 2), gated=True)
    for body in stage.bodies.values():
        restarted.add(body)
    resume_ungated(restarted.cluster)
    assert restarted.release() == ["p1"]


def test_scale_up_releases_what_fits_the_queue_but_no_node():
    stage = Stage(gpu_node("n1", 1), policy=batch(5), gated=True)
    stage.create(member("g", 0, 2, 2), member("g", 1, 2, 2), job("too-many", 2))
    assert stage.release() == []
    stage.set_policy(batch(5, scaleUp=True))
    assert (stage.release(), stage.release()) == (["g-0", "g-1"], [])


def test_a_gang_that_was_released_in_part_is_finished_first():
    stage = Stage(gpu_node("n1", 8), policy=batch(3), gated=True)
    stage.create(job("urgent", priority=9), *(member("g", number, 3) for number in range(3)))
    stage.lift("g-1")
    assert stage.release() == ["g-0", "g-2"]


def test_a_pod_without_a_gate_keeps_its_place_but_not_for_ever():
    stage = Stage(gpu_node("n1", 8), policy=batch(1), gated=True)
    stage.create(job("plain", schedulingGates=[]) | {"status": UNSCHEDULABLE}, job("gated"))
    assert stage.release() == []
    stage.pass_time(12)
    assert stage.release() + stage.release() == ["gated"]


def test_shadow_mode_lifts_every_gate():
    stage = Stage(policy=batch(1) | {"mode": "shadow"}, gated=True)
    stage.create(job("a", 9), member("g", 0, 2))
    assert (sorted(stage.release()), stage.release()) == (["a", "g-0"], [])


def test_a_large_pod_or_a_gang_is_released_once_the_small_ones_before_it_have_landed():
    for large in ([job("large", 4)], [member("g", number, 2, 2) for number in range(2)]):
        stage = Stage(gpu_node("n1", 4), gpu_node("n2", 4), gated=True)
        stage.create(job("a"), job("b"), *large)
        assert (stage.release(), stage.release()) == (["a", "b"], [])
        for name in "ab":
            stage.lift(name)
            stage.change(name, spec={"nodeName": "n1"})
        assert len(stage.release()) == len(large)


@pytest.mark.parametrize("seed", range(20))
def test_the_max_holds_whichever_patches_arrived_before_a_kill(seed):
    draw, bodies = random.Random(seed), {}
    gangs = [member(f"g{number // 3}", number % 3, 3) for number in range(9)]
    arriving = gangs + [job(f"p{number}", draw.choice([1, 2]), priority=number % 3) for number in range(12)]
    draw.shuffle(arriving)
    for _ in range(7):
        stage = Stage(gpu_node("n1", 100), *bodies.values(), policy=batch(7), gated=True)
        stage.bodies = bodies
        stage.create(*(arriving.pop() for _ in range(3)))
        resume_ungated(stage.cluster)
        for name in (name for name in stage.release() if draw.random() < 0.6):
            stage.lift(name)
        lifted = [name for name, body in bodies.items() if not body["spec"]["schedulingGates"]]
        assert sum(stage.record(name).footprint.requests[GPU] for name in lifted) <= 7
        for name in (name for name in lifted if draw.random() < 0.5):
            stage.attempt(name)
    assert lifted


def test_a_pod_that_lands_on_anothers_planned_node_frees_no_room():
    stage = Stage(gpu_node("n1", 1), gpu_node("n2", 1), gated=True)
    stage.create(job("a"), job("b"), job("c"))
    assert stage.release() == ["a", "b"]
    stage.lift("a")
    stage.change("a", spec={"nodeName": stage.cluster.placeholders.items[stage.record("b").uid].node})
    assert stage.release() == []


@pytest.fixture
def failing(monkeypatch):
    """Finding a node raises an error for each pod whose name begins with "bad"."""
    find_node = cycle.find_node

    def faulty(cluster, pod, *offer):
        if pod.name.startswith("bad"):
            raise KeyError(pod.name)
        return find_node(cluster, pod, *offer)

    for module in (cycle, ungate):
        monkeypatch.setattr(module, "find_node", faulty)


def test_a_pod_that_raises_an_error_holds_up_no_other(failing, caplog):
    stage = Stage(gpu_node("n1", 80), gated=True)
    stage.create(job("a", queue="other"), job("b"), job("bad"), job("c"), job("d", queue="other"))
    stage.create(*(job(f"bad-{number}", 2) for number in range(20)))
    assert sorted(stage.release()) == ["a", "b", "c", "d"]
    assert len(caplog.records) == 3


def test_an_ungated_pod_that_raises_an_error_stops_no_restart(failing):
    stage = Stage(gpu_node("n1", 8), gated=True)
    stage.create(job("bad"), job("good"))
    stage.lift("bad")
    resume_ungated(stage.cluster)
    assert stage.release() == ["good"]
