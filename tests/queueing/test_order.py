"""Who goes next, through filter and through gates."""

import random
from collections import Counter

import pytest

from extender.analysis.explain.explanation import explain
from extender.queueing import cycle
from extender.queueing.cycle import who_is_next
from extender.queueing.positions import Positions
from extender.reports.apps import app_items
from extender.scheduling.evaluator import evaluate
from extender.state.queues.classes import Rank
from tests.harness.objects import pod, stored
from tests.queueing.pods import GATE, GATED, GPU, batch, gpu_node, job, member, teams
from tests.queueing.stage import UNSCHEDULABLE, Stage


def jobs(prefix, count, *arguments, **options):
    return [job(f"{prefix}{number}", *arguments, **options) for number in range(count)]


def test_priority_comes_first_then_the_lowest_share_then_age():
    a, b, plain = ("root.a", "root"), ("root.b", "root"), ("root",)

    def first(shares, **heads):
        paths = {"a": a, "b": b, "plain": plain}
        ranks = {
            paths[name]: Rank(-priority, created, 0, name, name)
            for name, (priority, created) in heads.items()
        }
        return who_is_next(ranks, shares.get)

    shares = {"root.a": 0.5, "root.b": 0.1}
    assert first(shares, a=(1, "2"), b=(0, "1")) == a
    assert first(shares, a=(0, "1"), b=(0, "2")) == b
    assert first({}, a=(0, "1"), b=(0, "2")) == a
    assert first(dict.fromkeys(shares, 0.5), a=(0, "1"), b=(0, "2")) == a
    assert first(shares, a=(0, "1"), b=(0, "3"), plain=(0, "2")) == plain


def test_freed_room_goes_to_the_highest_priority_and_then_to_the_oldest(staged):
    stage = staged(gpu_node("n1", 8), policy=batch(1))
    stage.submit(job("first"))
    for name, priority in (("z-low", 0), ("high", 9), ("a-low", 0), ("middle", 5)):
        assert stage.submit(job(name, priority=priority)) == []
    order = ["first"]
    for _ in range(4):
        order += stage.finish(order[-1])
    assert order == ["first", "high", "middle", "z-low", "a-low"]


def test_room_for_several_goes_to_those_in_front_however_many_they_are(staged):
    stage = staged(gpu_node("n1", 100), policy=batch(25))
    stage.submit(job("whole", 25))
    stage.submit(*jobs("high", 25, priority=1), *jobs("low", 5))
    assert all(name.startswith("high") for name in stage.finish("whole"))
    assert len(stage.running) == 25


@pytest.mark.parametrize(("most", "gpus"), [(12, 100), (None, 12)], ids=["the parent's max", "the nodes"])
@pytest.mark.parametrize(("weights", "expected"), [((1, 3), (3, 9)), ((1, 1), (6, 6))])
def test_siblings_settle_at_their_weights(staged, most, gpus, weights, expected):
    stage = staged(gpu_node("n1", gpus), policy=teams(most, a=weights[0], b=weights[1]))
    first = stage.submit(*jobs("a", 24, queue="batch.a"))
    assert len(first) == 12  # Room that a sibling doesn't use is not left idle.
    stage.submit(*jobs("b", 12, queue="batch.b"))
    for name in first:
        stage.finish(name)
    assert Counter(name[0] for name in stage.running) == dict(zip("ab", expected, strict=True))


def test_without_backfill_seconds_small_pods_pass_a_large_one_for_ever(staged):
    stage = staged(gpu_node("n1", 8), policy=batch(4))
    stage.submit(*jobs("small", 4))
    stage.submit(job("large", 4))
    stage.pass_time(100_000)
    stage.submit(job("late"))
    assert stage.finish("small0") == ["late"]


@pytest.mark.parametrize(("most", "gpus"), [(4, 8), (None, 4)], ids=["in the queue", "on the node"])
def test_a_large_pod_is_passed_only_until_its_backfill_time_is_over(staged, most, gpus):
    stage = staged(gpu_node("n1", gpus), policy=batch(most, backfillSeconds=30))
    stage.submit(*jobs("small", 4))
    stage.submit(job("large", 4), *jobs("late", 5))
    assert stage.finish("small0") == ["late0"]
    stage.pass_time(30)
    assert stage.finish("small1", "small2") == stage.finish("small3") == []
    assert stage.finish("late0") == ["large"]


def test_only_the_nearest_node_is_kept_and_only_from_pods_that_are_behind():
    stage = Stage(gpu_node("far", 4), gpu_node("near", 4), policy=batch(backfillSeconds=0))
    stage.submit(job("three", 3, node="far"), job("one", node="near"), job("large", 4))
    assert stage.filter(stored(job("outsider", queue=None), creationTimestamp=stage.timestamp)) == ["far"]
    assert stage.reasons == {"near": "insufficient room beside the pods that are ahead in line"}
    assert stage.filter(stored(job("urgent", 2, priority=1))) == ["near"]


@pytest.mark.parametrize(
    "hopeless",
    [
        job("wider-than-any-node", 6),
        job("over-the-max", 9),
        job("selects-no-node", 4, nodeSelector={"pool": "none"}),
        job("behind-another-gate", 4, schedulingGates=[{"name": "example.com/other"}, {"name": GATE}]),
        job("for-another-scheduler", 4, schedulerName="other", schedulingGates=[]),
        member("incomplete", 0, 2, 4),
    ],
    ids=lambda body: body["metadata"]["name"],
)
def test_a_pod_that_could_not_use_the_room_holds_up_nobody(staged, hopeless):
    stage = staged(gpu_node("n1", 4), gpu_node("n2", 4), policy=batch(8, backfillSeconds=0))
    stage.create(hopeless | {"spec": hopeless["spec"] | {"priority": 9}, "status": UNSCHEDULABLE})
    assert len(stage.submit(*jobs("small", 8))) == 8


def test_gpus_that_are_free_on_different_nodes_are_no_room_for_one_large_pod(staged):
    stage = staged(*(gpu_node(f"n{number}", 8) for number in range(4)), policy=batch(32))
    stage.submit(*(job(f"old{number}", 6, node=f"n{number}") for number in range(4)))
    assert stage.submit(job("large", 8, priority=9), job("small", 2)) == ["small"]
    assert bool(stage.record("large").gates) == stage.gated


def test_the_pod_whose_turn_it_is_gets_the_wake_up_and_loses_its_turn_if_it_never_comes():
    stage = Stage(gpu_node("n1", 8), policy=batch(1))
    stage.submit(job("first"))
    stage.submit(job("older", cpu="1"), job("newer"), job("newest"))
    stage.delete(stage.bodies.pop("first"))
    assert stage.woken() == ["older"]
    assert stage.filter(stage.bodies["newer"]) == []
    stage.pass_time(13)
    assert stage.woken() + stage.woken() == ["newer"]


def test_gated_pods_do_not_hold_up_others_for_long_while_nothing_lifts_gates():
    stage = Stage(gpu_node("n1", 8), policy=batch(1))
    assert stage.submit(job("gated", **GATED), job("gated-too", cpu="1", **GATED), job("plain")) == []
    assert stage.woken() == []
    stage.pass_time(13)
    assert stage.woken() == ["plain"]


def test_a_policy_with_no_queues_keeps_no_line():
    stage = Stage(gpu_node("n1", 1))
    stage.submit(*jobs("p", 3))
    assert not stage.cluster.waiting.entries
    stage.set_policy(batch(1))
    assert stage.metric("berth_queue_depth", queue="root.batch") == 2


@pytest.mark.parametrize("kind", ["alike", "all different", "gangs"])
def test_the_work_of_a_call_does_not_grow_with_the_line(monkeypatch, kind):
    def waiting(number):
        if kind == "gangs":
            return member(f"g{number // 2}", number % 2, 2, 3)
        return job(f"p{number}", 6, cpu=f"{number + 1}m" if kind == "all different" else "1")

    def work_with(count):
        stage = Stage(gpu_node("n1", 4), gpu_node("n2", 1), policy=batch(8, weight=1, backfillSeconds=10_000))
        stage.create(*(waiting(number) | {"status": UNSCHEDULABLE} for number in range(count)), job("asker"))
        steps.clear()
        assert stage.filter(stage.bodies["asker"])
        return len(steps)

    steps = []
    for owner, name in ((cycle.AdmissionCycle, "_describe"), (cycle, "find_node")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: steps.append(1) or real(*given))
    assert 0 < work_with(200) == work_with(800)


def test_places_in_line_show_what_each_pod_waits_for():
    stage = Stage(gpu_node("n1", 2), gpu_node("n2", 2), policy=batch(4), gated=True)
    stage.submit(job("running"))
    stage.create(job("wide", 3), member("pair", 0, 3), job("full", 4), member("pair", 1, 3), job("huge", 5))
    stage.create(job("urgent", priority=1))
    stage.pass_time(90)
    places = {task["name"]: task.get("line") for app in app_items(stage.cluster) for task in app["tasks"]}
    assert places.pop("running") is None
    incomplete = "its gang, which waits until all of its 3 members exist and can be scheduled"
    assert {name: (place["position"], place["waitsFor"]) for name, place in places.items()} == {
        "urgent": (1, "berth control to lift its gate"),
        "wide": (2, "room on a node"),
        "pair-0": (3, incomplete),
        "pair-1": (3, incomplete),
        "full": (4, f"1 {GPU} to be freed in queue root.batch"),
        "huge": (5, f"a larger max for {GPU} in queue root.batch"),
    }
    told = str(Positions(stage.cluster).of(stage.record("wide")))
    assert told == "It is number 2 of 5 in line in root.batch, and waits for room on a node."
    assert told in explain(stage.cluster, stage.record("wide")).notes
    assert stage.metric("berth_queue_depth", queue="root.batch") == 6
    assert stage.metric("berth_queue_oldest_wait_seconds", queue="root.batch") == 90


def _state(cluster):
    line, holds = cluster.waiting, cluster.placeholders
    classes = {
        path: [(pod_class.key, list(pod_class.ranks)) for pod_class in each]
        for path, each in line.queues.items()
    }
    gangs = {key: (dict(each.placed), each.admitted, each.waiting.count) for key, each in line.gangs.items()}
    usages = [
        repr(sorted(map(sorted, map(dict.items, each.by_queue.values()))))
        for each in (cluster.usage, line.wanted, line.admitted, holds.usage)
    ]
    return (
        classes,
        gangs,
        usages,
        dict(holds.items),
        set(holds.granted),
        set(line.partly_started),
        dict(cluster.pods),
    )


@pytest.mark.parametrize("seed", range(12))
def test_in_any_history_the_max_holds_gangs_are_whole_and_questions_change_nothing(staged, seed):
    draw, policy = random.Random(seed), teams(10, a=1, b=2)
    policy["queues"]["root.batch"]["backfillSeconds"] = draw.choice([None, 5])
    stage, sizes = staged(*(gpu_node(f"n{number}", 4) for number in range(3)), policy=policy), {}

    def finish_one():
        app = draw.choice(stage.running).partition("-")[0]
        stage.finish(*(name for name in stage.running if name.partition("-")[0] == app))

    for step in range(14):
        options = {"queue": f"batch.{draw.choice('ab')}", "priority": draw.choice([0, 0, 1])}
        size = sizes[f"j{step}"] = draw.choice([1, 1, 2, 3])
        gpus = draw.choice([1, 2, 4] if size == 1 else [1, 2])
        members = [member(f"j{step}", number, size, gpus, **options) for number in range(size)]
        stage.create(*(members if size > 1 else [job(f"j{step}", gpus, **options)]))
        before = _state(stage.cluster)
        for name in stage.bodies:
            evaluate(stage.cluster, stage.record(name)).obstacles()
        list(app_items(stage.cluster))
        assert _state(stage.cluster) == before
        stage.schedule()
        stage.pass_time(2)
        if draw.random() < 0.4:
            finish_one()
        assert stage.cluster.usage.by_queue["root.batch"].get(GPU, 0) <= 10
        started = Counter(name.partition("-")[0] for name in stage.running)
        assert all(count == sizes[app] for app, count in started.items())
    while stage.running:
        finish_one()
    assert not stage.bodies
    assert not (
        stage.cluster.waiting.entries or stage.cluster.waiting.gangs or stage.cluster.placeholders.items
    )


def test_a_pod_outside_every_queue_is_not_asked_to_wait_for_a_plain_max():
    stage = Stage(gpu_node("n1", 1), policy=batch(1))
    stage.create(job("queued", priority=9) | {"status": UNSCHEDULABLE})
    assert stage.filter(stored(pod("outsider", requests={GPU: "1"}))) == ["n1"]


@pytest.mark.parametrize(("most", "gpus"), [(1, 8), (None, 1)], ids=["the queue", "the nodes"])
def test_the_gate_controller_passes_over_a_line_that_is_all_too_large_at_once(monkeypatch, most, gpus):
    stage = Stage(gpu_node("n1", gpus), policy=batch(most), gated=True)
    stage.create(*(job(f"p{number}", 2, cpu=f"{number + 1}m") for number in range(100)))
    looked_at, real = [], cycle.AdmissionCycle._describe
    monkeypatch.setattr(cycle.AdmissionCycle, "_describe", lambda *given: looked_at.append(1) or real(*given))
    assert stage.release() == []
    assert len(looked_at) <= 1
    stage.create(job("small"))
    assert stage.release() == ["small"]


def test_siblings_share_the_last_nodes_of_a_large_cluster(staged):
    stage = staged(*(gpu_node(f"n{number}", 1) for number in range(24)), policy=teams(a=1, b=1))
    stage.submit(*jobs("b", 8, queue="batch.b"), *jobs("a", 30, queue="batch.a"))
    assert Counter(name[0] for name in stage.running) == {"a": 16, "b": 8}


def test_a_pod_waits_for_its_turn_only_if_one_ahead_would_take_its_room():
    stage = Stage(gpu_node("n1", 8), policy=batch(1), gated=True)
    stage.create(job("too-large", 2), job("first"), job("second"))
    told = [Positions(stage.cluster).of(stage.record(name)).waits_for for name in ("first", "second")]
    assert told == ["berth control to lift its gate", "its turn"]
