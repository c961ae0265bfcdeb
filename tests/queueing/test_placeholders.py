"""Every rule counts a placeholder, so a gang that has been admitted completes."""

import json
import random

import pytest

from extender.scheduling import evaluator
from tests.harness.objects import daemon_set, node, pod, stored
from tests.queueing.pods import batch, gpu_node, job, member, teams
from tests.queueing.stage import UNSCHEDULABLE, Stage

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def avoiding(labels, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spreading(labels):
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": labels}}]}


def random_cluster(draw):
    nodes = []
    for number in range(draw.randint(3, 6)):
        reported = {"berth.internal/available": json.dumps({"cpu": str(draw.randint(2, 5))})}
        annotations = reported if draw.random() < 0.4 else None
        labels = {ZONE: f"z{number % 3}"}
        nodes.append(node(f"n{number}", cpu=str(draw.randint(3, 6)), labels=labels, annotations=annotations))
    policy = draw.choice([{}, {"limitRatios": {"cpu": 1.5}}])
    policy |= draw.choice([{}, {"queues": {"root": {"max": {"cpu": draw.randint(6, 14)}}}}])
    return Stage(*nodes, *draw.choice([[], [daemon_set(cpu="1")]]), policy=policy)


def random_size(draw):
    cpu = draw.randint(1, 2)
    ports = draw.choice([[], [], [80]])
    return {"cpu": str(cpu), "limits": {"cpu": str(cpu * draw.randint(1, 3))}, "ports": ports}


@pytest.mark.parametrize("seed", range(150))
def test_an_admitted_gang_completes_whatever_other_pods_arrive_meanwhile(seed):
    draw = random.Random(seed)
    own, others = {"applicationId": "g", "team": "a"}, {"tier": "other"}
    for _ in range(50):
        stage, size = random_cluster(draw), draw.randint(2, 4)
        wishes = [{}, avoiding(own, HOST), avoiding(others, HOST), avoiding(others, ZONE)]
        options = random_size(draw) | draw.choice([*wishes, spreading({"team": "a"})])
        names = [f"g-{number}" for number in range(size)]
        annotations = {"berth.internal/gang-size": str(size)}
        stage.create(*(pod(name, labels=own, annotations=annotations, **options) for name in names))
        draw.shuffle(names)
        stage.attempt(names[0])
        if stage.running:
            break
    assert stage.running == names[:1]

    for turn, name in enumerate(names[1:]):
        for number in range(6):
            wish = draw.choice([{}, {}, avoiding(own, HOST), avoiding(own, ZONE)])
            labels = draw.choice([others, {"team": "a"}, {}])
            other = f"other-{turn}-{number}"
            stage.create(pod(other, labels=labels, priority=draw.choice([0, 9]), **random_size(draw), **wish))
            stage.attempt(other)
        stage.attempt(name)

    assert set(names) <= set(stage.running)
    assert not stage.cluster.placeholders.items


def test_a_gang_is_planned_once(monkeypatch):
    stage = Stage(*(gpu_node(f"n{number}", 4) for number in range(10)))
    stage.create(*(member("g", number, 30) for number in range(30)))
    evaluations, real = [], evaluator.Evaluation.__init__
    monkeypatch.setattr(
        evaluator.Evaluation, "__init__", lambda *given: evaluations.append(1) or real(*given)
    )

    stage.attempt("g-0")

    # One is the stand-in scheduler's, one the pod's own, and one the quick test for the whole gang.
    assert len(evaluations) == 30 + 3
    assert len(stage.cluster.placeholders.items) == 29


def test_a_placeholder_gives_way_to_a_daemon_sets_pod_and_as_a_last_resort_to_a_critical_one():
    stage = Stage(gpu_node("n1", 1), gpu_node("n2", 1))
    stage.create(member("g", 0, 2), member("g", 1, 2))
    stage.attempt("g-0")
    [held] = [each.node for each in stage.cluster.placeholders.items.values()]

    assert stage.filter(stored(job("urgent", priority=1000)), [held]) == []
    agent = stage.cluster.pods[stage.add(job("agent", owner=stored(daemon_set())))["metadata"]["uid"]]
    assert evaluator.evaluate(stage.cluster, agent).passing == [held]
    assert stage.filter(stored(job("dns", priority=2_000_000_000)), [held]) == [held]


def test_the_rest_of_a_started_gang_goes_first_on_nodes_under_the_default_policy():
    stage = Stage(gpu_node("n1", 1))
    stage.create(member("g", 0, 2, node="n1"), job("older"), member("g", 1, 2), job("newer"))
    assert stage.schedule() == []

    stage.add(gpu_node("n2", 1))

    assert stage.schedule() == ["g-1"]


@pytest.mark.parametrize(("policy", "passes"), [(batch(8), True), (teams(a=1, b=1), False)])
def test_room_that_berth_has_not_seen_freed_waits_only_where_the_order_is_at_stake(policy, passes):
    stage = Stage(gpu_node("n1", 1), policy=policy)
    stage.create(job("gone", queue="batch.a", node="n1"), job("a", queue="batch.a"))
    stage.create(job("b", queue="batch.b") | {"status": UNSCHEDULABLE})
    assert stage.filter(stage.bodies["a"], ["n1"]) == ["n1"] * passes


def test_a_sibling_gets_no_more_than_the_room_that_berth_has_seen_freed():
    stage = Stage(gpu_node("n1", 2), policy=teams(a=1, b=3))
    stage.create(
        job("gone", queue="batch.a", node="n1"), job("b0", queue="batch.b"), job("b1", queue="batch.b")
    )
    stage.create(job("a", queue="batch.a") | {"status": UNSCHEDULABLE})
    assert [stage.filter(stage.bodies[name], ["n1"]) for name in ("b0", "b1")] == [["n1"], []]
