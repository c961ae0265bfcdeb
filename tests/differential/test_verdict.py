"""The differential test raises the alarm for each kind of fault, and for nothing that the manual allows."""

from dataclasses import replace

import pytest

from tests.differential import history
from tests.differential.history import KILL_BERTH, Arrive, Join, RollOut, Rules, invent
from tests.differential.oracle import Cluster, Pod
from tests.differential.verdict import Play, Round, findings

RULES = Rules(queue_max=1000, limit_ratio=1.5)
AGENT = Pod("agent-x", 500, 500, daemon_of="n1", bound_to="n1")
URGENT = Pod("urgent", 1000, 1000, priority=1000)
LOW = Pod("low", 1000, 1000, priority=10, bound_to="n1")


def cluster(*pods, nodes=("n1",), **fields):
    return Cluster(dict.fromkeys(nodes, 2000), {pod.name: pod for pod in pods}, daemon_cpu=500, **fields)


def on(node, pod):
    return replace(pod, bound_to=node)


def play(*moments, steps=(), **fields):
    return Play([Round(steps, list(moments))], **fields)


def evicting(victim, *others, lands, **fields):
    return play(
        cluster(victim, URGENT, *others, **fields),
        cluster(replace(victim, preempted=True), URGENT, *others, **fields),
        cluster(on(lands, URGENT), *others, **fields),
        preemptors={victim.name: URGENT.name},
    )


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (cluster(URGENT), {"urgent": "it had room on n1"}),
        (cluster(URGENT, LOW, AGENT), {"urgent": "it could preempt on n1"}),
        (cluster(URGENT, LOW), {}),
        (cluster(URGENT, replace(LOW, priority=1000), AGENT), {}),
        (cluster(URGENT, on(None, LOW), selected={"low": "n1"}), {}),
        (cluster(replace(URGENT, limit=2600)), {}),
        (cluster(replace(URGENT, cpu=1250, queued=True)), {}),
        (cluster(replace(URGENT, name="refused-1")), {}),
    ],
    ids=["room", "victim", "reserved", "no victim", "slow volume", "limit ratio", "queue", "refused binding"],
)
def test_a_pod_is_overdue_only_if_nothing_refuses_it(state, expected):
    assert state.overdue(RULES) == expected


@pytest.mark.parametrize(
    ("pod", "rule"),
    [
        (Pod("p", 1750, 1750), "the DaemonSet's reservation"),
        (Pod("p", 500, 2600), "the limit ratio"),
        (Pod("p", 1250, 1250, queued=True), "the queue's max"),
    ],
)
def test_a_broken_rule_is_found_unless_berth_could_not_have_known(pod, rule):
    moments = cluster(pod), cluster(on("n1", pod))

    assert findings(RULES, Play(), play(*moments)) == [f"round 0: p was placed on n1, against {rule}"]
    for excuse in (KILL_BERTH, RollOut(500)):
        assert findings(RULES, Play(), play(*moments, steps=(excuse,))) == []


def test_an_eviction_that_made_the_only_room_is_needed():
    assert findings(RULES, Play(), evicting(LOW, AGENT, lands="n1")) == []


def test_an_eviction_beside_free_room_is_needless_unless_kube_scheduler_alone_does_the_same():
    played = evicting(LOW, AGENT, lands="n1", nodes=("n1", "n2"))

    assert findings(RULES, Play(), played) == [
        "round 0: low was evicted from n1 for urgent, which had room on n2 all along"
    ]
    assert findings(RULES, played, played) == []


def test_an_eviction_that_frees_too_little_is_needless():
    played = evicting(replace(LOW, name="small", cpu=250), LOW, lands=None)

    assert findings(RULES, Play(), played) == [
        "round 0: small was evicted from n1 for urgent, which still could not go there"
    ]


def test_a_seed_fixes_its_history():
    assert invent(7) == invent(7) != invent(8)


def test_the_short_run_has_every_kind_of_step():
    steps = [step for seed in history.SHORT_RUN for taken in invent(seed).rounds for step in taken]
    pods = [step.pod for step in steps if isinstance(step, Arrive)]

    assert {history.STALL, history.DELETE_OUTDATED, history.PROVISION, KILL_BERTH} <= set(steps)
    assert sum(isinstance(step, Join) for step in steps) > 2 * len(history.SHORT_RUN)
    assert {pod.priority for pod in pods} == set(history.PRIORITIES)
    assert any(pod.slow_volume for pod in pods)
    assert any(pod.name.startswith("refused-") for pod in pods)
