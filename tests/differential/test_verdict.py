"""The differential test raises the alarm for each kind of fault, and for nothing that the manual allows."""

import math
from dataclasses import replace

import pytest

from tests.differential import history
from tests.differential.history import (
    CUT,
    LATE,
    SILENT,
    START_BERTH,
    Arrive,
    DeleteNode,
    Fault,
    Join,
    Kill,
    RollOut,
    Rules,
    Work,
    invent,
)
from tests.differential.oracle import Abandoned, Cluster, Pod
from tests.differential.recording import lacks_devices, refusal_in
from tests.differential.verdict import Play, Round, allowance, findings

RULES = Rules(queue_max=1000, limit_ratio=1.5)
AGENT = Pod("agent-x", 500, 500, daemon_of="n1", bound_to="n1")
URGENT = Pod("urgent", 1000, 1000, priority=1000)
LOW = Pod("low", 1000, 1000, priority=10, bound_to="n1")


def cluster(*pods, nodes=("n1",), **fields):
    fields = {"daemon_cpu": 500, "daemon_nodes": frozenset(nodes)} | fields
    return Cluster(dict.fromkeys(nodes, 2000), {pod.name: pod for pod in pods}, **fields)


def without_daemon_set(*pods, **fields):
    return cluster(*pods, daemon_cpu=0, daemon_nodes=frozenset(), **fields)


def on(node, pod):
    return replace(pod, bound_to=node)


def arrival(pod):
    return Arrive(Work(pod.name, pod.cpu, pod.limit, pod.priority, pod.queued, slow_volume=False))


def play(*moments, steps=(), fault_seconds=0, **fields):
    return Play([Round(steps, list(moments), fault_seconds=fault_seconds)], **fields)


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
        (cluster(replace(URGENT, nominated_to="n1"), replace(LOW, terminating=True), AGENT), {}),
        (cluster(replace(URGENT, nominated_to="n1"), AGENT), {"urgent": "it had room on n1"}),
    ],
    ids=[
        "room",
        "victim",
        "reserved",
        "no victim",
        "slow volume",
        "limit ratio",
        "queue",
        "refused binding",
        "victims leaving",
        "victims gone",
    ],
)
def test_a_pod_is_overdue_only_if_nothing_refuses_it(state, expected):
    assert state.overdue(RULES) == expected


def test_devices_that_kube_scheduler_frees_in_silence_excuse_only_the_pods_that_it_refused_for_them():
    def is_overdue(holder, **fields):
        waiting = Pod("p", 250, 250, **{"devices": 2} | fields)
        state = cluster(holder, waiting, selected={"slow": "n1"}, devices={"n1": 2})
        return bool(state.after_deleting("slow", at=10).overdue(RULES))

    slow = Pod("slow", 250, 250, devices=1)
    assert not is_overdue(slow, lacked_devices_at=10.5)
    assert is_overdue(slow)
    assert is_overdue(slow, lacked_devices_at=13)
    assert is_overdue(slow, lacked_devices_at=10.5, devices=1)
    assert is_overdue(on("n1", slow), lacked_devices_at=10.5)

    assert lacks_devices("0/2 nodes are available: 2 cannot allocate all claims. still not schedulable")
    assert not lacks_devices(
        "0/2 nodes are available: 1 cannot allocate all claims, 1 node(s) had room held."
    )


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
    assert findings(RULES, Play(), play(*moments, steps=(Kill(), arrival(pod), START_BERTH))) == []
    assert findings(RULES, Play(), play(*moments, steps=(Fault(CUT, "pods"),), fault_seconds=4))


@pytest.mark.parametrize(
    ("steps", "seconds"),
    [((Fault(CUT, "pods"),), 6), ((Kill(), START_BERTH, arrival(Pod("p", 0, 0))), 0), ((RollOut(500),), 0)],
    ids=["stale", "loading", "resized"],
)
def test_the_max_holds_whenever_berth_answers_though_a_nodes_rules_may_not(steps, seconds):
    def found(pod):
        moments = cluster(pod), cluster(on("n1", pod))
        return findings(RULES, Play(), play(*moments, steps=steps, fault_seconds=seconds))

    assert found(Pod("p", 1750, 2600)) == []
    assert found(Pod("p", 1250, 1250, queued=True)) == [
        "round 0: p was placed on n1, against the queue's max"
    ]


@pytest.mark.parametrize(("resource", "excused"), [("pods", True), ("namespaces", False)])
def test_a_daemon_pods_room_may_be_taken_only_if_berth_could_not_see_it_go(resource, excused):
    large = Pod("p", 1750, 1750)
    moments = cluster(large, replace(AGENT, terminating=True)), cluster(large), cluster(on("n1", large))

    assert bool(findings(RULES, Play(), play(*moments, steps=(Fault(SILENT, resource),)))) != excused


def test_a_node_that_the_daemon_set_does_not_select_has_no_reservation():
    large = Pod("p", 2000, 2000)

    assert cluster(large, nodes=("n1", "n2"), daemon_nodes={"n1"}).free_nodes(large, RULES) == {"n2"}


def test_a_pod_that_waits_for_a_volume_holds_up_a_preemption_only_where_victims_may_be_changed():
    pods, fields = (URGENT, LOW, Pod("slow", 500, 500)), {"selected": {"slow": "n1"}}

    assert cluster(*pods, AGENT, **fields).overdue(NO_RATIO) == {}
    assert without_daemon_set(*pods, **fields).overdue(NO_RATIO) == {"urgent": "it could preempt on n1"}


NO_RATIO = Rules(queue_max=1000)
QUEUED = replace(URGENT, queued=True)
PODS_SILENT, NODES_SILENT = Fault(SILENT, "pods"), Fault(SILENT, "nodes")


@pytest.mark.parametrize(
    ("before", "now", "fault", "rules", "seconds"),
    [
        (without_daemon_set(), without_daemon_set(URGENT), PODS_SILENT, NO_RATIO, 0),
        (without_daemon_set(), without_daemon_set(QUEUED), PODS_SILENT, Rules(), 0),
        (without_daemon_set(nodes=()), without_daemon_set(URGENT), NODES_SILENT, NO_RATIO, 0),
        (cluster(AGENT), cluster(AGENT, URGENT), PODS_SILENT, NO_RATIO, 0),
        (cluster(AGENT), cluster(AGENT, URGENT, nodes=("n1", "n2")), NODES_SILENT, NO_RATIO, 0),
        (cluster(), cluster(replace(URGENT, tried=False)), PODS_SILENT, RULES, 0),
        (cluster(), cluster(AGENT, URGENT), PODS_SILENT, NO_RATIO, 5),
        (cluster(AGENT), cluster(AGENT, URGENT), PODS_SILENT, RULES, 5),
        (cluster(AGENT), cluster(AGENT, QUEUED), Fault(LATE, "pods"), NO_RATIO, 1.5),
        (cluster(AGENT), cluster(AGENT, QUEUED), PODS_SILENT, NO_RATIO, math.inf),
        (cluster(URGENT, LOW), cluster(URGENT), PODS_SILENT, RULES, math.inf),
        (cluster(nodes=()), cluster(URGENT, daemon_nodes=set()), NODES_SILENT, NO_RATIO, math.inf),
    ],
    ids=[
        "in no queue",
        "no max",
        "a new node and no DaemonSet",
        "the DaemonSet's pod runs",
        "room on a known node too",
        "not tried",
        "a reservation holds until Berth is stale",
        "so does a limit ratio",
        "a late watch catches up",
        "the max holds while Berth is stale",
        "nothing shows Berth that it is behind",
        "a DaemonSet may select an unseen node",
    ],
)
def test_a_fault_excuses_a_wait_only_where_a_rule_is_at_stake(before, now, fault, rules, seconds):
    assert allowance(now.pods["urgent"], [before, now], fault, rules) == seconds


def test_a_refusal_is_groundless_if_no_rule_is_at_stake():
    played = play(cluster(AGENT, URGENT), cluster(AGENT, replace(URGENT, refusal="stale")))

    assert findings(NO_RATIO, Play(), played) == [
        "round 0: no rule was at stake for urgent, yet it got: stale"
    ]
    assert findings(RULES, Play(), played) == []


@pytest.mark.parametrize(
    ("message", "refusal"),
    [
        ("1 Insufficient cpu, 2 node(s) didn't match Pod's node affinity/selector. preemption: 0/3", None),
        ("1 Insufficient cpu, 2 node(s) were not yet known to Berth.", "node(s) were not yet known to Berth"),
        (
            "3 Insufficient cpu. preemption: no candidate node for preemption.",
            "no candidate node for preemption",
        ),
    ],
)
def test_berths_refusals_are_told_from_kube_schedulers(message, refusal):
    assert refusal_in(f"0/3 nodes are available: {message}") == refusal


def test_a_nomination_is_false_if_berth_wrote_it_and_no_victim_is_leaving():
    nominated, written = replace(URGENT, nominated_to="n1"), {("urgent", "n1")}

    assert list(cluster(nominated, LOW).false_nominations(written)) == ["urgent"]
    assert not cluster(nominated, LOW).false_nominations(set())
    assert not cluster(nominated, replace(LOW, terminating=True)).false_nominations(written)


def test_a_crash_fails_a_history():
    assert findings(RULES, Play(), Play(crashes=["Berth exited with 1"])) == ["Berth exited with 1"]


def test_an_eviction_that_made_the_only_room_is_needed():
    assert findings(RULES, Play(), evicting(LOW, AGENT, lands="n1")) == []


def test_an_eviction_beside_free_room_is_needless_unless_kube_scheduler_alone_does_the_same():
    played = evicting(LOW, AGENT, lands="n1", nodes=("n1", "n2"))

    assert findings(RULES, Play(), played) == [
        "round 0: low was evicted from n1 for urgent, which had room on n2 all along"
    ]
    assert findings(RULES, played, played) == []


def test_devices_that_were_freed_in_silence_excuse_no_eviction():
    waiting = replace(URGENT, devices=1, lacked_devices_at=10)
    fields = {"nodes": ("n1", "n2"), "devices": {"n1": 1, "n2": 1}, "abandoned": (Abandoned("n2", 1, 10),)}
    moments = (cluster(low, waiting, AGENT, **fields) for low in (LOW, replace(LOW, preempted=True)))
    played = play(*moments, cluster(on("n1", waiting), AGENT, **fields), preemptors={"low": "urgent"})

    assert findings(RULES, Play(), played) == [
        "round 0: low was evicted from n1 for urgent, which had room on n2 all along"
    ]


def test_an_eviction_that_frees_too_little_is_needless():
    played = evicting(replace(LOW, name="small", cpu=250), LOW, lands=None)

    assert findings(RULES, Play(), played) == [
        "round 0: small was evicted from n1 for urgent, which still could not go there"
    ]


def test_a_seed_fixes_its_history():
    assert invent(7) == invent(7) != invent(8)


def steps_of(seeds):
    return [step for seed in seeds for taken in invent(seed).rounds for step in taken]


def test_the_short_run_has_every_kind_of_step():
    steps = steps_of(history.SHORT_RUN)
    pods = [step.pod for step in steps if isinstance(step, Arrive)]

    assert {history.STALL, history.DELETE_OUTDATED, history.PROVISION} <= set(steps)
    assert {DeleteNode, Fault, Kill} <= set(map(type, steps))
    assert sum(isinstance(step, Join) for step in steps) > 2 * len(history.SHORT_RUN)
    assert {pod.priority for pod in pods} == set(history.PRIORITIES)
    assert any(pod.slow_volume for pod in pods)
    assert any(pod.name.startswith("refused-") for pod in pods)


def test_the_first_fifty_seeds_have_every_kind_of_fault():
    histories, steps = [invent(seed) for seed in range(1, 51)], steps_of(range(1, 51))
    shapes = {tuple(map(type, taken)) for each in histories for taken in each.rounds}
    spoiled = {Fault(how, resource) for how in (CUT, LATE, SILENT) for resource in history.WATCHED}
    errors = {Fault(status, which) for status in (429, 503) for which in (history.ALL, history.WRITES)}

    assert spoiled | errors | {history.KILL_AT_NOMINATION, history.OUTLAST} <= set(steps)
    assert any(isinstance(step, Join) and step.crowded for step in steps)
    assert any(shape[0] is Arrive and Kill in shape and shape[-1] is Arrive for shape in shapes)
    assert (Fault, Kill, str, Arrive, Arrive, Arrive) in shapes, "pods arrive while Berth is loading"
    assert (Fault, history.Leave, Kill, str) in shapes, "Berth is killed while a vetoed pod waits"
    assert (Fault, history.Leave, DeleteNode) in shapes, "a node is deleted while a vetoed pod waits"
    under_no_rule = steps_of(each.seed for each in histories if not each.has_rules)
    assert {Fault(how, kind) for how in (CUT, LATE, SILENT) for kind in ("pods", "nodes")} <= set(
        under_no_rule
    )
