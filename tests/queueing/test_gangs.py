"""Gangs start whole or not at all, through filter and through gates."""

import json
import random

import pytest

from extender.analysis.explain.explanation import explain
from extender.model.pod import read_template
from extender.queueing.gang_faults import fault_of
from extender.state.assumed import DOUBT_SECONDS
from tests.harness.objects import pod, stored
from tests.queueing.pods import GPU, batch, driver, executor, gpu_node, job, member
from tests.queueing.stage import Stage

YUNIKORN = {"gangs": {"recognise": ["yunikorn"]}}
ZONE = "topology.kubernetes.io/zone"


def gang(name, size, *arguments, **options):
    return [member(name, number, size, *arguments, **options) for number in range(size)]


def names(name, size):
    return [f"{name}-{number}" for number in range(size)]


def nodes(count, gpus):
    return [gpu_node(f"n{number}", gpus) for number in range(count)]


@pytest.mark.parametrize(("policy", "gpus"), [(batch(8), 16), ({}, 4)], ids=["by the max", "by the nodes"])
def test_interleaved_gangs_run_one_at_a_time_the_oldest_first(staged, policy, gpus):
    stage = staged(*nodes(2, gpus), policy=policy)
    stage.create(
        *(each for trio in zip(gang("z", 6), gang("m", 6), gang("a", 6), strict=True) for each in trio)
    )
    assert stage.schedule() == names("z", 6)
    assert stage.finish(*names("z", 6)) == names("m", 6)
    assert stage.finish(*names("m", 6)) == names("a", 6)


@pytest.mark.parametrize(("size", "free_nodes"), [(10, 9), (2, 1)])
def test_a_gang_that_lacks_one_node_starts_no_member_and_holds_no_room(staged, size, free_nodes):
    stage = staged(*nodes(free_nodes, 3), policy=batch(100))
    assert stage.submit(*gang("big", size, 2)) == []
    assert len(stage.submit(*(job(f"single{number}", 3) for number in range(free_nodes)))) == free_nodes


@pytest.mark.parametrize("asked_by", ["filter", "a wake-up"])
def test_a_late_watch_lets_no_gang_pass_an_older_one(asked_by):
    stage = Stage(*nodes(2, 1))
    z0, m0, z1, m1 = (
        stored(member(name, number, 2), creationTimestamp=stage.timestamp)
        for number in (0, 1)
        for name in "zm"
    )
    for each in (m1,) if asked_by == "a wake-up" else ():
        assert stage.filter(each) == []
    for each in (z0, m0):
        stage.send("ADDED", each)
    assert (stage.filter(m1) if asked_by == "filter" else stage.woken()) == []
    assert [stage.filter(each) for each in (z0, m0, z1)] == [[], [], []]
    for each in (z1, m1):
        stage.send("ADDED", each)
    assert sorted(stage.woken()) == ["z-0", "z-1"]
    assert stage.filter(m1) == []


def test_a_late_watch_is_waited_for_once_and_not_for_each_member():
    stage = Stage(*nodes(3, 1))
    first, *spare = (member("g", number, 2) for number in range(4))
    stage.submit(first)
    spare = [stored(each) for each in spare]
    assert [stage.filter(each) for each in (*spare, *spare)] == [[]] * 6
    assert stage.metric("berth_wait_duration_seconds_count") == 1
    stage.send("ADDED", spare[0])
    stage.during_wait = lambda: stage.send("ADDED", spare[1])
    assert stage.filter(spare[1]) == ["n0"]


def test_a_member_whose_binding_failed_does_not_start_on_room_that_its_gang_may_never_get():
    stage = Stage(*nodes(2, 1))
    failed = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}]}
    rival = stage.add(job("rival", status=failed))
    healthy, failing = stage.add(member("g", 0, 2)), stage.add(member("g", 1, 2, status=failed))
    assert (stage.filter(rival, ["n0"]), stage.filter(healthy), stage.filter(failing)) == (["n0"], [], [])
    stage.pass_time(DOUBT_SECONDS)
    assert sorted(stage.woken()) == ["g-0", "g-1"]


def test_the_last_member_wakes_the_others():
    stage = Stage(*nodes(3, 1))
    assert stage.submit(*gang("g", 3)[:2]) == []
    assert set(stage.reasons.values()) == {
        "gang default/g waits until all of its 3 members exist and can be scheduled"
    }
    assert stage.woken() == []
    # The watch shows the last member only after kube-scheduler has asked about it.
    last = stored(gang("g", 3)[2])
    stage.during_wait = lambda: stage.send("ADDED", last)
    assert stage.filter(last) == ["n0"]
    assert sorted(stage.woken()) == ["g-0", "g-1"]
    assert stage.filter(stored(job("intruder")), ["n1", "n2"]) == []
    assert len({stage.filter(stage.bodies[name])[0] for name in ("g-0", "g-1")}) == 2
    assert not stage.cluster.placeholders.items


def test_a_member_is_planned_again_on_the_nodes_that_it_is_offered():
    stage = Stage(*nodes(4, 1))
    stage.create(*gang("g", 3))
    assert stage.filter(stage.bodies["g-0"], ["n0"]) == ["n0"]
    planned = {hold.pod.name: hold.node for hold in stage.cluster.placeholders.items.values()}
    assert stage.filter(stage.bodies["g-1"], [planned["g-2"]]) == [planned["g-2"]]
    [moved] = stage.cluster.placeholders.items.values()
    assert moved.node not in ("n0", planned["g-2"])


def test_held_ports_and_queue_room_come_back_when_the_members_go():
    stage = Stage(*nodes(2, 4), policy=batch(4))
    stage.create(*gang("g", 2, 2, ports=[29500]))
    stage.attempt("g-0")
    assert stage.filter(stored(job("same-queue"))) == []
    assert stage.filter(stored(pod("same-port", ports=[29500])), ["n1"]) == []
    stage.delete(stage.bodies.pop("g-1"))
    assert len(stage.filter(stored(job("same-queue")))) == 2


def test_a_replacement_needs_no_quorum_but_a_new_run_does(staged):
    stage = staged(*nodes(1, 4))
    stage.submit(*gang("g", 4))
    stage.finish("g-0", "g-1", "g-2")
    assert stage.submit(member("g", 4, 4)) == ["g-4"]
    stage.finish("g-3", "g-4")
    assert stage.submit(member("g", 5, 4)) == []


def test_members_beyond_the_size_wait_like_other_pods(staged):
    stage = staged(*nodes(1, 3))
    assert len(stage.submit(*(member("g", number, 2) for number in range(5)))) == 3


def test_after_a_restart_a_partly_bound_gang_is_first_in_line(staged):
    stage = staged(*nodes(1, 8), policy=batch(4))
    stage.create(
        *gang("older", 2, priority=9), *gang("g", 4, node="n0")[:2], *gang("g", 4)[2:], job("single")
    )
    assert stage.schedule() == ["g-2", "g-3"]


def test_an_overdue_gang_keeps_its_own_pool_and_no_other(staged):
    pools = [gpu_node(f"{pool}{number}", 2, labels={"pool": pool}) for pool in "ab" for number in range(2)]
    stage = staged(*pools, policy=batch(backfillSeconds=0))
    stage.submit(job("old", node="a0"), *gang("g", 2, 2, nodeSelector={"pool": "a"}))
    assert stage.submit(*(job(f"to-{pool}", nodeSelector={"pool": pool}) for pool in "ab")) == ["to-b"]
    assert stage.finish("old") == ["g-0", "g-1"]


def test_members_of_different_sizes_are_packed_if_spreading_them_fails():
    stage = Stage(gpu_node("n0", 3), gpu_node("n1", 4))
    assert len(stage.submit(*(member("g", number, 3, gpus) for number, gpus in enumerate((3, 2, 2))))) == 3


def test_a_gang_that_must_share_a_zone_finds_the_zone_that_holds_it():
    zones = [gpu_node(name, 1, labels={ZONE: name[0]}) for name in ("a0", "b0", "b1")]
    term = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": ZONE}
    stage = Stage(*zones)
    stage.submit(
        *gang("g", 2, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    )
    assert {stage.record(name).node for name in names("g", 2)} == {"b0", "b1"}


def test_a_member_that_the_scheduler_refuses_over_its_volume_stops_the_rest():
    stage = Stage(*nodes(1, 2))
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]}
    stage.create(member("g", 0, 2), member("g", 1, 2, **claim))
    assert stage.filter(stage.bodies["g-0"]) == []
    assert "its member g-1" in stage.reasons["n0"]


def test_preempt_vetoes_a_gang_until_it_is_admitted():
    stage = Stage(*nodes(1, 2))
    stage.submit(job("victim", 2))
    stage.create(*gang("g", 2, priority=9))
    assert stage.preempt(stage.bodies["g-0"], n0=[stage.bodies["victim"]]) == []
    stage.finish("victim")
    stage.finish("g-0")
    stage.submit(job("victim"))
    stage.create(member("g", 2, 2, priority=9))
    assert stage.preempt(stage.bodies["g-2"], n0=[stage.bodies["victim"]]) == ["n0"]


@pytest.mark.parametrize(("most", "gpus"), [(3, 8), (None, 3)], ids=["in the queue", "on the node"])
def test_a_driver_starts_with_room_held_for_the_executors_that_it_will_create(staged, most, gpus):
    stage = staged(*nodes(1, gpus), policy=batch(most) | YUNIKORN)
    assert stage.submit(driver("spark", 3), driver("second", 3)) == ["spark-driver"]
    assert stage.submit(job("intruder")) == []
    assert (
        stage.submit(*(executor("spark", number) for number in range(4))) == names("spark", 3)
        or not stage.gated
    )
    assert len(stage.running) == 4
    assert not stage.cluster.placeholders.items


def test_a_hold_times_out_and_the_driver_stays(staged):
    stage = staged(*nodes(1, 3), policy=batch() | YUNIKORN)
    stage.submit(driver("spark", 3, timeout=20))
    assert stage.submit(job("other", 2)) == []
    stage.pass_time(20)
    assert stage.schedule() == ["other"]
    assert stage.submit(executor("spark", 0)) == ["spark-0"]


def test_after_a_restart_the_room_of_a_running_drivers_executors_is_held_again():
    stage = Stage(*nodes(1, 3), driver("spark", 3, node="n0"), policy=batch() | YUNIKORN)
    assert stage.submit(job("intruder")) == []


@pytest.mark.parametrize(
    ("tool", "labels", "annotations"),
    [
        ("kueue", {"kueue.x-k8s.io/pod-group-name": "g"}, {"kueue.x-k8s.io/pod-group-total-count": "2"}),
        ("kueue", {}, {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "2"}),
        (
            "coscheduling",
            {
                "pod-group.scheduling.sigs.k8s.io/name": "g",
                "pod-group.scheduling.sigs.k8s.io/min-available": "2",
            },
            {},
        ),
        (
            "coscheduling",
            {"pod-group.scheduling.x-k8s.io/name": "g", "pod-group.scheduling.x-k8s.io/min-available": "2"},
            {},
        ),
    ],
)
def test_other_tools_labels_count_only_when_the_policy_lists_them(tool, labels, annotations):
    first, second = (job(name, labels=labels, annotations=annotations) for name in "ab")
    assert Stage(*nodes(1, 2)).submit(first) == ["a"]
    stage = Stage(*nodes(1, 2), policy={"gangs": {"recognise": [tool]}})
    assert stage.submit(first) == []
    assert stage.submit(second) == ["a", "b"]


def task_groups(text):
    return pod("d", labels={"applicationId": "g"}, annotations={"yunikorn.apache.org/task-groups": text})


@pytest.mark.parametrize(
    ("members", "reason", "words"),
    [
        ([member("g", 0, 2), member("g", 1, 3)], "InvalidGang", "disagree on its size (2 and 3)"),
        *(
            ([member("g", 0, size)], "InvalidGang", "must be a whole number")
            for size in ("two", "0", "", "²", "9" * 5000)
        ),
        (
            [job("bare", annotations={"berth.internal/gang-size": "2"})],
            "InvalidGang",
            "no other pod can join",
        ),
        (
            [job("p", labels={"scheduling.x-k8s.io/pod-group": "g"})],
            "InvalidGang",
            "PodGroup has not been seen",
        ),
        ([task_groups("[{")], "InvalidGang", "task-groups: not valid JSON"),
        ([task_groups(json.dumps([{"Name": "w", "MinMember": 0}]))], "InvalidGang", "the minMember of 'w'"),
        (
            [task_groups(json.dumps([{"name": "w", "minMember": 1, "minResource": {"cpu": "x"}}]))],
            "InvalidGang",
            "cpu",
        ),
        (gang("g", 7), "GangTooLarge", f"it needs 7 {GPU}, and the max of queue root.batch is 6"),
        (gang("g", 3, 2), "GangTooLarge", "would not fit even if all the room on the nodes were free"),
        (gang("g", 3)[:2], "IncompleteGang", "only 2 of its 3 members"),
    ],
)
def test_a_gang_that_cannot_start_waits_and_says_why(members, reason, words):
    stage = Stage(*nodes(2, 3), policy=batch(6) | {"gangs": {"recognise": ["yunikorn", "coscheduling"]}})
    assert stage.submit(*members) == []
    stage.pass_time(60)
    [found] = stage.cluster.waiting.gangs.values()
    fault = fault_of(stage.cluster, found)
    assert fault.reason == reason
    assert words in fault.message


def test_a_gang_that_only_lacks_free_room_has_no_fault():
    stage = Stage(*nodes(2, 3), policy=batch(6))
    stage.submit(job("old"))
    stage.submit(*gang("g", 2, 3))
    assert [fault_of(stage.cluster, each) for each in stage.cluster.waiting.gangs.values()] == [None]


@pytest.mark.parametrize(("size", "fits"), [(2, True), (3, False)])
def test_a_manifest_is_judged_as_its_whole_gang(size, fits):
    template = read_template(member("g", 0, size), "default", "g")
    assert bool(explain(Stage(*nodes(2, 1)).cluster, template).fits) == fits


@pytest.mark.parametrize("one_to_a_node", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_gang_starts_whole_from_small_samples_of_the_nodes(seed, one_to_a_node):
    draw, stage = random.Random(seed), Stage(*nodes(14, 2))
    term = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    stage.create(
        *(member("g", number, 12, 1 + number % 2, **(apart if one_to_a_node else {})) for number in range(12))
    )
    for name in draw.sample(names("g", 12), 12):
        empty = [
            each for each in stage.cluster.nodes if not any(pod.node for pod in stage.cluster.placed.on(each))
        ]
        [chosen] = stage.filter(stage.bodies[name], draw.sample(empty, 2))
        stage.change(name, spec={"nodeName": chosen})
        assert len(stage.cluster.placeholders.items) == 12 - len(stage.running)
        for each in stage.cluster.nodes:
            held = stage.cluster.placeholders.requests[GPU][stage.cluster.ledger.row(each)]
            assert held <= stage.cluster.ledger.available(each)[GPU]
