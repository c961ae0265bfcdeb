"""The flags of `berth simulate`, and what it leaves as it was."""

import pytest

from extender.analysis.simulate.simulation import Question, simulate
from extender.reports.apps import app_items
from extender.reports.nodes import node_items
from tests.analysis.simulate.clusters import ZONE, budget, moves, replicas, zoned
from tests.harness.objects import daemon_set, node
from tests.world import World

CLUSTER = [*zoned(n1="a", n2="a", n3="b"), *replicas("web", "n1", "n2", cpu="1")]


@pytest.mark.parametrize(
    "flags",
    [
        ["n1,n2"],
        ["node/n1", "--drain", "n2"],
        [f"{ZONE}=a"],
        [f"{ZONE} notin (b)"],
        ["n1,n2", "--lose", "n2"],
    ],
)
def test_nodes_are_named_or_selected(berth, flags):
    answer = berth.json("simulate", "--drain", *flags, cluster=CLUSTER)
    assert moves(answer) == {"web-0": ("n1", "n3"), "web-1": ("n2", "n3")}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give at least one of --drain"),
        (["--drain", "n11"], "--drain: no node has the name or label n11 (did you mean n1?)"),
        (["--drain", "n1", "--drain", "n1,n9"], "--drain: no node has the name or label n9"),
        (["--lose", "pool=old"], "--lose: no node matches pool=old"),
        (["--lose", ""], "--lose: give a node's name or a label selector"),
        (["--drain", "pool in (a"], "--drain: can't read"),
        (["--lose-each", "zone"], f"no node has the label zone (did you mean {ZONE}?)"),
        (["--lose-each", "nodes"], "(did you mean node?)"),
        (["--lose-each", ZONE, "--lose-each", "node"], "--lose-each may be given only once"),
        (["--add", "n9=1"], "--add: no node has the name or label n9"),
        (["--add", "n1=-1"], "a count from 0 to 5,000"),
        (["--add", "pool=old"], "--add: no node matches pool=old"),
        (["--add", "n1", "--add", "n1=2"], "both with a count and without"),
    ],
)
def test_a_mistake_is_an_error_and_never_an_empty_success(berth, flags, cause):
    assert cause in berth.error("simulate", *flags, cluster=CLUSTER)


def test_the_same_question_gets_the_same_answer(berth):
    answers = [
        berth.json("simulate", "--lose-each", "node", cluster=each) for each in (CLUSTER, CLUSTER[::-1])
    ]
    assert answers[0] == answers[1]


def test_the_cluster_is_left_as_it_was():
    cluster = World(*CLUSTER, node("n4"), daemon_set(cpu="1"), budget("web", maxUnavailable=1)).cluster

    def state():
        return list(node_items(cluster)), list(app_items(cluster)), dict(cluster.pods), dict(cluster.nodes)

    before = state()
    answer = simulate(
        cluster, Question(drain=["n1"], lose=["n2"], lose_each="node", add={"n3": None}, spare=True)
    )
    assert answer.outcome.placements
    assert state() == before
