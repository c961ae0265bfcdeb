"""Who is stopped for a guarantee or a deadlock, and who never is."""

import pytest

from extender.analysis.audit import audit
from extender.config.policy import read_policy
from extender.disruption.reclaiming import Reclaiming
from extender.disruption.stops import StopPlan
from extender.model.errors import InputError
from extender.reports.apps import queue_items
from extender.runtime.gang_warnings import GangWarnings
from tests.controllers.reclaim.stage import FAIL_JOB, IGNORE_DISRUPTION, SHARED_MEMORY, shares
from tests.harness.objects import pod, stored
from tests.queueing.pods import GPU, gpu_node
from tests.queueing.stage import EPOCH, UNSCHEDULABLE, Stage


class Scene(Stage):
    def __init__(self, policy, nodes=4, gated=False):
        racks = (gpu_node(f"n{each}", 8, labels={"rack": str(each % 2)}) for each in range(nodes))
        super().__init__(*racks, policy=policy, gated=gated)
        self.reclaiming = Reclaiming(self.cluster, lifts_gates=True)

    def job(
        self, name, team, *nodes, gpus=8, annotations=None, is_gang=True, job=None, requests=None, **spec
    ):
        """It has a pod for each node. None is a pod that waits."""
        self.now += 1
        owner = self.add(
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": name, "namespace": "default"},
                "spec": job or {},
            }
        )
        gang = {"berth.internal/gang-size": str(len(nodes))} if is_gang and len(nodes) > 1 else {}
        for number, node in enumerate(nodes):
            status = (
                {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                if node
                else UNSCHEDULABLE
            )
            metadata = {
                "labels": {"queue": f"batch.{team}", "job": name},
                "annotations": gang | (annotations or {}),
            }
            self.create(
                pod(
                    f"{name}-{number}",
                    node=node,
                    owner=owner,
                    requests={GPU: gpus} | (requests or {}),
                    status=status,
                    **metadata,
                    **spec,
                )
            )

    def stopped(self):
        self.step = self.reclaiming.next_step()
        return (
            sorted(each.pods[0].owner.name for each in self.step.victims)
            if isinstance(self.step, StopPlan)
            else []
        )

    def keep_room(self):
        for each in self.step.placement:
            text = f"{each.node} {int(EPOCH + self.now) + 45} {each.pod.uid}"
            annotations = self.bodies[each.pod.name]["metadata"].get("annotations", {})
            self.change(each.pod.name, annotations=annotations | {"berth.internal/kept-room": text})


def test_the_lowest_priority_goes_first_and_then_the_youngest():
    scene = Scene(shares(a=16, b=0))
    for number, priority in enumerate((-1, 0, 0, 0)):
        scene.job(f"b{number}", "b", f"n{number}", priority=priority)
    scene.job("owner", "a", None, None)
    assert scene.stopped() == ["b0", "b3"]


def test_one_gang_goes_rather_than_two_pods():
    scene = Scene(shares(a=16, b=0))
    scene.job("pair", "b", "n0", "n1")
    scene.job("x", "b", "n2")
    scene.job("y", "b", "n3")
    scene.job("owner", "a", None, None)
    assert scene.stopped() == ["pair"]


@pytest.mark.parametrize(("guaranteed", "victims"), [(24, ["b3", "b5"]), (28, [])])
def test_room_is_freed_on_one_node_and_within_what_was_borrowed(guaranteed, victims):
    scene = Scene(shares(a=8, b=guaranteed))
    for number, node in enumerate("01230321"):
        scene.job(f"b{number}", "b", f"n{node}", gpus=4)
    scene.job("owner", "a", None)
    assert scene.stopped() == victims


def test_a_gang_that_needs_one_rack_gets_one():
    scene = Scene(shares(a=16, b=16))
    for number in range(4):
        scene.job(f"b{number}", "b", f"n{number}")
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"job": "owner"}}}
    scene.job(
        "owner",
        "a",
        None,
        None,
        affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    assert scene.stopped() == ["b1", "b3"]


def test_a_parent_s_max_is_freed_though_nodes_have_room():
    scene = Scene(shares(16, a=8, b=8))
    scene.job("b0", "b", "n0")
    scene.job("b1", "b", "n1")
    scene.job("owner", "a", None)
    assert scene.stopped() == ["b1"]


@pytest.mark.parametrize(
    ("borrower", "owner"),
    [
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}),
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, {}),
        ({"priority": 10}, {}),  # Its replacement would preempt the owner.
        ({}, {"gpus": 9}),
        ({}, {"nodeSelector": {"rack": "7"}}),
    ],
)
def test_nothing_is_stopped_that_is_protected_or_would_not_help(borrower, owner):
    scene = Scene(shares(a=16, b=0), nodes=1)
    scene.job("b0", "b", "n0", **borrower)
    scene.job("owner", "a", None, **owner)
    assert scene.stopped() == []


@pytest.mark.parametrize(
    ("borrower", "cause"),
    [
        ({"volumes": [SHARED_MEMORY]}, None),
        ({"volumes": [SHARED_MEMORY, {"name": "scratch", "emptyDir": {}}]}, "has local data (emptyDir)"),
        ({"job": {"podFailurePolicy": {"rules": [IGNORE_DISRUPTION, FAIL_JOB]}}}, None),
        (
            {"job": {"podFailurePolicy": {"rules": [FAIL_JOB, IGNORE_DISRUPTION]}}},
            "podFailurePolicy would fail",
        ),
    ],
)
def test_a_training_job_is_stopped_or_the_owner_is_told_once_why_not(borrower, cause):
    scene = Scene(shares(a=8, b=0), nodes=1)
    scene.job("b0", "b", "n0", **borrower)
    scene.job("owner", "a", None)
    assert scene.stopped() == ([] if cause else ["b0"])
    scene.stopped()
    told = [(each.name, cause in message) for each, message in scene.reclaiming.blocked]
    assert told == ([("owner-0", True)] if cause else [])


@pytest.mark.parametrize(
    ("guaranteed", "job", "stopped"),
    [
        (16, {}, ["sweep-3"]),
        (0, {}, ["sweep-3"]),
        (0, {"template": {"spec": {"subdomain": "peers"}}}, [f"sweep-{each}" for each in range(4)]),
        (16, {"template": {"spec": {"subdomain": "peers"}}}, []),
    ],
)
def test_a_job_of_independent_pods_loses_only_those_that_are_needed(guaranteed, job, stopped):
    scene = Scene(shares(a=16, b=guaranteed))
    scene.job("sweep", "b", "n0", "n1", "n2", "n3", is_gang=False, job=job)
    scene.job("owner", "a", None)
    victims = scene.step.victims if scene.stopped() else []
    assert [each.name for victim in victims for each in victim.pods] == stopped
    assert not victims or scene.reclaiming.still_holds(scene.step)


@pytest.mark.parametrize(
    ("guaranteed", "victim"),
    [
        ({GPU: 16, "cpu": 0}, "older"),
        ({GPU: 0, "cpu": 100}, "younger"),
    ],
)
def test_a_queue_is_not_stopped_for_gpus_that_are_its_own(guaranteed, victim):
    policy = shares(a=8, b=0, c=0)
    policy["queues"]["root.batch.b"] = {"guaranteed": guaranteed}
    scene = Scene(policy, nodes=2)
    scene.job("older", "c", "n0")
    scene.job("younger", "b", "n1", requests={"cpu": "2", "memory": "1Gi"})
    scene.job("owner", "a", None)
    assert scene.stopped() == [victim]


@pytest.mark.parametrize(("guaranteed", "is_told"), [(8, True), (16, False)])
def test_a_gang_that_reaches_over_its_guarantee_stays_and_is_named(guaranteed, is_told):
    scene = Scene(shares(a=8, b=guaranteed), nodes=2)
    scene.job("pair", "b", "n0", "n1")
    scene.job("owner", "a", None)
    assert scene.stopped() == []
    message = (
        "Queue root.batch.a can't get its guarantee: Job default/pair can't be stopped, "
        "since that would take its queue below its own guarantee."
    )
    assert [each for _, each in scene.reclaiming.blocked] == [message] * is_told


def test_a_queue_is_not_stopped_for_cpu_that_is_its_own():
    policy = shares(a=0, b=0, c=0)
    policy["queues"]["root.batch.a"] = {"guaranteed": {"cpu": 40}}
    policy["queues"]["root.batch.b"] = {"guaranteed": {"cpu": 50, "memory": 0}}
    scene = Scene(policy, nodes=2)
    for name, team, node in (("older", "c", "n0"), ("younger", "b", "n1"), ("owner", "a", None)):
        scene.job(name, team, node, gpus=0, requests={"cpu": "40", "memory": "1Gi"})
    assert scene.stopped() == ["older"]


def test_nothing_is_stopped_for_more_than_the_guarantee():
    scene = Scene(shares(a=8, b=0), nodes=2)
    scene.job("a0", "a", "n0")
    scene.job("b0", "b", "n1")
    scene.job("more", "a", None)
    assert scene.stopped() == []


@pytest.mark.parametrize(("allowed", "victims"), [(1, []), (2, ["pair"])])
def test_a_budget_must_allow_all_of_a_gang_to_go(allowed, victims):
    scene = Scene(shares(a=8, b=0), nodes=2)
    scene.job("pair", "b", "n0", "n1")
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 2, "expectedPods": 2}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b", "namespace": "default"},
    }
    scene.add(budget | {"spec": {"selector": {"matchLabels": {"job": "pair"}}}, "status": status})
    scene.job("owner", "a", None)
    assert scene.stopped() == victims


@pytest.mark.parametrize(("guaranteed", "victims"), [(8, ["low"]), (16, ["borrower"])])
def test_a_queue_s_own_pod_of_lower_priority_goes_only_if_no_borrower_must(guaranteed, victims):
    scene = Scene(shares(a=guaranteed, b=0), nodes=2, gated=True)
    scene.job("borrower", "b", "n0")
    scene.job("low", "a", "n1")
    scene.job("high", "a", None, priority=10)
    assert scene.stopped() == victims


@pytest.mark.parametrize("gated", [False, True])
def test_freed_room_goes_to_the_whole_gang_and_not_to_a_pod_ahead(gated):
    scene = Scene(shares(a=16, b=0), nodes=2, gated=gated)
    scene.job("b0", "b", "n0")
    scene.job("b1", "b", "n1")
    scene.job("ahead", "b", None, priority=10)
    scene.job("owner", "a", None, None)
    assert scene.stopped() == ["b0", "b1"]
    scene.keep_room()
    assert scene.finish("b0-0") == []
    assert scene.finish("b1-0") == ["owner-0", "owner-1"]


@pytest.mark.parametrize("gated", [False, True])
def test_a_queue_below_its_guarantee_gets_room_that_is_freed_anyway(gated):
    scene = Scene(shares(a=8, b=0), nodes=1, gated=gated)
    scene.job("b0", "b", "n0")
    scene.job("older", "b", None)
    scene.job("owner", "a", None)
    scene.schedule()
    assert scene.finish("b0-0") == ["owner-0"]


def test_room_that_stays_unused_is_given_up_and_nobody_else_is_stopped_at_once():
    scene = Scene(shares(a=8, b=0), nodes=1)
    scene.job("b0", "b", "n0")
    scene.job("owner", "a", None)
    assert scene.stopped() == ["b0"]
    scene.keep_room()
    scene.remove("b0-0")
    for _ in range(4):
        scene.now += 10
        assert scene.stopped() == []
    assert scene.step.pods == [scene.record("owner-0")]
    scene.job("b1", "b", "n0")
    scene.pass_time(30)
    assert scene.stopped() == []


def test_a_deadlock_is_reported_and_ended_after_a_minute_and_only_gangs_are_stopped():
    scene = Scene({}, nodes=5)
    scene.job("older", "a", "n0", "n1", None)
    scene.job("younger", "a", "n2", "n3", None)
    scene.job("single", "a", "n4", priority=-1)
    assert not scene.reclaiming.has_work() and not audit(scene.cluster)
    scene.pass_time(60)
    assert scene.reclaiming.has_work() and scene.stopped() == ["younger"]
    assert [(each.kind, each.pods) for each in audit(scene.cluster)] == [
        ("gang_deadlock", (f"default/{name}-2",)) for name in ("older", "younger")
    ]


async def test_a_deadlocked_gang_is_warned_without_berth_control(monkeypatch):
    recorded = []

    async def record_event(connection, resource, about, reason, message, *, warning):
        recorded.append((about["metadata"]["name"], reason))
        return True

    monkeypatch.setattr("extender.kube.api.record_event", record_event)
    scene = Scene({})
    scene.job("x", "a", "n0", "n1", None)
    scene.job("y", "a", "n2", "n3", None)
    warnings = GangWarnings(scene.cluster, None, lambda pod: True)
    await warnings.examine_all()
    assert not recorded
    scene.pass_time(60)
    await warnings.examine_all()
    assert recorded == [("x-2", "GangDeadlock"), ("y-2", "GangDeadlock")]


def test_a_broken_gang_that_blocks_nobody_stays():
    scene = Scene({}, nodes=3)
    scene.job("broken", "a", "n0", "n1", None)
    scene.job("single", "a", "n2")
    scene.job("large", "a", None, None, None)
    scene.pass_time(61)
    assert scene.reclaiming.has_work() and scene.stopped() == [] and not audit(scene.cluster)


def test_preemption_takes_a_member_only_when_nothing_else_will_do():
    scene = Scene({}, nodes=3)
    scene.job("gang", "a", "n0", "n1", gpus=4)
    scene.job("beside", "a", "n0", gpus=4, priority=5)
    scene.job("apart", "a", "n2", priority=5)
    urgent, bodies = stored(pod("urgent", requests={GPU: 4}, priority=10)), scene.bodies
    scene.add(urgent)
    assert scene.preempt(urgent, n0=[bodies["gang-0"]], n2=[bodies["apart-0"]]) == ["n2"]

    def victims():
        scene.preempt(urgent, n0=[bodies["gang-0"]])
        return [scene.cluster.pods[each["UID"]].name for each in scene.victims["n0"]["Pods"]]

    assert victims() == ["beside-0"]
    scene.change("beside-0", annotations={"karpenter.sh/do-not-disrupt": "true"})
    assert victims() == ["gang-0"]


def test_apps_shows_the_guarantee_and_what_is_borrowed():
    scene = Scene(shares(a=8, b=4))
    scene.job("b0", "b", "n0")
    shown = {each["name"]: each for each in queue_items(scene.cluster)}
    assert [
        (each["guaranteed"][GPU], each["used"][GPU], each["borrowed"][GPU])
        for each in map(shown.get, ("root.batch.a", "root.batch.b"))
    ] == [(8, 0, 0), (4, 8, 4)]


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        (
            "root.a: {guaranteed: {cpu: 3}, max: {cpu: 2}}",
            "root.a.max.cpu: 2.* is less than its guarantee, 3",
        ),
        (
            "root: {max: {cpu: 4}}, root.a.x: {guaranteed: {cpu: 3}}, root.b: {guaranteed: {cpu: 2}}",
            "root.max.cpu: 4.* is less than the sum of the guarantees below it, 5",
        ),
    ],
)
def test_guarantees_must_fit_in_each_max_above_them(queues, message):
    with pytest.raises(InputError, match=message):
        read_policy(f"queues: {{{queues}}}".encode(), "policy")
