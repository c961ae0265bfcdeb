"""Moves without downtime, steering and emptying nodes, under a real control plane."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack
from functools import partial

import pytest
from msgspec.structs import replace

from extender.cli.commands.moving import Command
from extender.config.policy import Policy
from extender.controllers.executor import evictor, lease
from extender.controllers.executor.drainer import Drainer
from extender.controllers.executor.mover import Mover
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.plan import Move, MoveOptions, MovePlan, Step, Stuck
from extender.disruption.search import PlanState
from extender.kube.connection import connect
from tests.controllers.executor.stage import Stage, is_ready
from tests.disruption.clusters import worker
from tests.disruption.test_goals import Empty
from tests.harness import wait_until
from tests.harness.objects import node, pod

soak = pytest.mark.skipif(not os.environ.get("BERTH_SOAK_SECONDS"), reason="`make soak` runs it")


@pytest.fixture
def stage(plane):
    with ExitStack() as stack:
        yield Stage(plane, stack)


def run_here(stage, job_for):
    """Runs the executor in this process, where a test can shorten its waits."""

    async def run():
        async with await connect(stage.proxy.kubeconfig) as connection:
            command = Command(connection, Policy())
            return await command.run(job_for(connection, command))

    return asyncio.run(run())


def make_room(stage):
    def job_for(connection, command):
        live = command.cluster
        return Mover(connection, live, command, partial(waiting_goals, live, None)).sweep

    return run_here(stage, job_for)


def drain(stage, *names, to=None):
    """Plans each pod in turn. With `to`, every replacement is steered there."""

    def replan(cluster, options, emptying):
        state, plan = PlanState(cluster, options), MovePlan(emptied=list(names))
        for name in names:
            cluster.put_node(replace(cluster.nodes[name], unschedulable=True))
        for name in names:
            goal = Empty(subject=name, node=name)
            for old in sorted(cluster.placed.on(name), key=lambda each: each.name):
                cause = options.spared.get(old.uid) or state.replacements.obstacle(old)
                if cause or not (how := state.methods.play(old, to and [to])):
                    plan.unresolved += Stuck(cause or "has nowhere to go", "").of([goal])
                    continue
                move = Move(old, how.to, goal, state.replacements.of(old), how.surges, how.downtime, bool(to))
                plan.steps.append(Step(name, (goal,), (move,)))
        return plan

    def job_for(connection, command):
        return Drainer(connection, command.cluster, command, replan, MoveOptions()).run

    return run_here(stage, job_for)


def test_a_lone_replica_gets_past_its_budget_while_a_tool_resets_replicas(stage):
    stage.fill(spec={"minReadySeconds": 1})
    stage.guard(minAvailable=1)
    counts, generation = stage.count_pods(), stage.api.get("deployments", "web")["metadata"]["generation"]
    stage.keep_doing(lambda: stage.api.patch("deployments", "web", {"spec": {"replicas": 1}}))
    times = {}

    def note_ready(each):
        times.setdefault("started", time.monotonic())

    def note_eviction(seen):
        if seen.path.endswith("/eviction"):
            times.setdefault("evicted", time.monotonic())

    stage.kubelet.ignore = note_ready
    stage.proxy.fail(500, when=note_eviction)
    assert make_room(stage) == []
    assert (stage.nodes_of(), stage.nodes_of("agent"), min(counts)[0]) == (["spare"], ["n0"], 1)
    assert times["evicted"] - times["started"] >= 1
    assert stage.api.get("deployments", "web")["metadata"]["generation"] == generation


def test_both_replicas_move_within_max_surge_and_stay_ready(stage):
    stage.fill(2, "1750m")
    counts = stage.count_pods()
    assert make_room(stage) == []
    assert stage.nodes_of() == ["spare"] * 2
    assert (min(ready for ready, _ in counts), max(running for _, running in counts)) == (2, 3)


@pytest.mark.parametrize("fate", ["is never ready", pytest.param("is ready too briefly", marks=soak)])
def test_the_old_pod_survives_a_replacement_that_fails(stage, monkeypatch, fate):
    stage.fill()
    old, counts = stage.uids(), stage.count_pods()
    monkeypatch.setattr(evictor, "STARTING_SECONDS", 1 - evictor.SCHEDULING_SECONDS)
    if fate == "is never ready":
        stage.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    else:
        # The ReplicaSet would rather delete the old pod, but for the replacement's lower cost.
        cost = {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-5"}}
        stage.api.patch("pods", stage.pods()[0]["metadata"]["name"], {"metadata": cost})
        refusal = b'{"code":429,"details":{"causes":[{"reason":"DisruptionBudget"}]}}'
        stage.proxy.fail(429, 1000, when=lambda seen: seen.path.endswith("/eviction"), body=refusal)
    (unresolved,) = make_room(stage)
    assert "could not be moved" in unresolved.reason
    wait_until(lambda: stage.uids() == old)
    (kept,) = stage.pods()
    assert kept["metadata"]["ownerReferences"] and not kept["metadata"].get("annotations", {}).get(
        "berth.internal/move"
    )
    assert (min(counts)[0], stage.api.get("nodes", "n0")["spec"].get("taints")) == (1, None)


def test_a_full_quota_is_seen_beforehand_and_nothing_changes(stage):
    stage.fill()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    stage.api.create(quota | {"spec": {"hard": {"pods": "2"}}})
    wait_until(lambda: stage.api.get("resourcequotas", "team")["status"].get("used") == {"pods": "2"})
    (unresolved,) = make_room(stage)
    assert "ResourceQuota team" in unresolved.reason
    assert [each for each in stage.proxy.requests if each.method != "GET" and "leases" not in each.path] == []


def test_recreate_starts_no_second_copy_and_needs_consent_to_downtime(stage, berth):
    stage.fill(spec={"strategy": {"type": "Recreate"}})
    live = "make-room", "--kubeconfig", stage.plane.kubeconfig
    (unresolved,) = berth.json(*live)["unresolved"]
    assert "--allow-downtime" in unresolved["reason"] and "Recreate" in unresolved["reason"]
    counts = stage.count_pods()
    assert "1 workload would be down" in stage.apply("--allow-downtime")
    assert (stage.nodes_of(), max(running for _, running in counts)) == (["spare"], 1)


def test_a_run_is_killed_after_the_release_and_the_next_finishes(stage, berth, monkeypatch):
    stage.fill()
    stage.guard(minAvailable=1)
    counts = stage.count_pods()
    stage.kubelet.ignored_nodes.add("spare")
    run = stage.start()
    run.wait_for(stage.released, "to release the pod")

    with monkeypatch.context() as patch, pytest.raises(lease.LeaseBusy, match="is moving pods"):
        patch.setattr(lease, "PATIENCE_SECONDS", 0.5)
        make_room(stage)
    run.kill()
    killed = time.time()

    # The deadlines are minutes away, but the Lease shows much sooner that the run is dead.
    for later, expected in ((-5, False), (20, True), (1000, True)):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", partial(float, killed + later))
            found = str(berth.json("audit", "--kubeconfig", stage.plane.kubeconfig))
        assert ("released_pod" in found, "expired_taint" in found) == (expected, expected)

    stage.api.patch("leases", "berth-moves", {"spec": {"leaseDurationSeconds": 1}}, "kube-system")
    stage.kubelet.ignored_nodes.clear()
    assert make_room(stage) == []
    wait_until(lambda: (stage.nodes_of(), stage.nodes_of("agent")) == (["spare"], ["n0"]))
    assert min(counts)[0] == 1


@soak
@pytest.mark.parametrize("write", range(1, 9))
def test_a_rerun_finishes_after_a_kill_at_each_write(stage, write):
    stage.fill()
    stage.guard(minAvailable=1)
    counts, writes = stage.count_pods(), []

    def kill(seen):
        """The request is answered with a conflict, which changes nothing."""
        if seen.method == "GET" or "leases" in seen.path or "reviews" in seen.path:
            return False
        writes.append(seen)
        if len(writes) == write:
            run.signal(signal.SIGKILL)
        return len(writes) == write

    stage.proxy.fail(409, when=kill)
    run = stage.start()
    # There are seven writes, so the last run is not killed.
    assert run.wait(60) == (-signal.SIGKILL if write < 8 else 0), run.log()
    stage.proxy.heal()
    stage.api.delete("leases", "berth-moves", "kube-system")
    assert make_room(stage) == []
    wait_until(lambda: (stage.nodes_of(), stage.nodes_of("agent")) == (["spare"], ["n0"]))
    assert (min(counts)[0], stage.api.get("nodes", "n0")["spec"].get("taints")) == (1, None)


@soak
def test_a_rerun_undoes_a_killed_move_whose_replacement_never_starts(stage, monkeypatch):
    stage.fill()
    old = stage.uids()
    stage.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    run = stage.start()
    run.wait_for(stage.released, "to release the pod")
    run.kill()
    stage.api.delete("leases", "berth-moves", "kube-system")
    monkeypatch.setattr(evictor, "STARTING_SECONDS", 1)
    assert "did not become ready" in make_room(stage)[0].reason
    wait_until(lambda: stage.uids() == old)
    assert stage.pods()[0]["metadata"]["ownerReferences"]


@soak
def test_ctrl_c_gives_the_pod_back(stage):
    stage.fill()
    old = stage.uids()
    stage.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    run = stage.start()
    run.wait_for(lambda: stage.nodes_of() == ["n0", "spare"], "to start a replacement")
    run.signal(signal.SIGINT)
    assert (run.wait(), stage.released()) == (130, [])
    wait_until(lambda: stage.uids() == old)


@pytest.mark.parametrize("replicas", [1, pytest.param(3, marks=soak)])
def test_an_autoscaler_changes_the_replicas_in_mid_move(stage, replicas):
    stage.fill(2, "1750m")
    counts = stage.count_pods()

    def scale(each):
        if stage.released():
            stage.api.patch("deployments", "web", {"spec": {"replicas": replicas}}, subresource="scale")

    stage.kubelet.ignore = scale
    stage.apply()
    wait_until(lambda: [is_ready(each) for each in stage.pods()] == [True] * replicas)
    assert (stage.released(), stage.nodes_of("agent")) == ([], ["n0"])
    assert min(counts)[0] >= min(replicas, 2)


def test_an_autoscaler_takes_the_replacement_away_before_it_has_a_node(stage):
    stage.api.create(node("a"))
    stage.deploy(replicas=2, cpu="1")
    stage.api.create(node("x"))
    counts, closed = stage.count_pods(), []

    def close(seen):
        if seen.method == "PATCH" and "/pods/" in seen.path and not closed:
            closed.append(stage.api.patch("nodes", "x", {"spec": {"unschedulable": True}}))
            time.sleep(0.3)

    def scale():
        if "" in stage.nodes_of():
            stage.api.patch("deployments", "web", {"spec": {"replicas": 1}}, subresource="scale")
        elif closed and stage.api.get("deployments", "web")["spec"]["replicas"] == 1:
            stage.api.patch("nodes", "x", {"spec": {"unschedulable": None}})

    stage.proxy.fail(500, when=close)
    stage.keep_doing(scale)
    assert drain(stage, "a").unresolved == []
    assert (stage.nodes_of(), min(counts)[0]) == (["x"], 1)


def test_a_rerun_waits_for_the_replacement_of_a_pod_that_a_killed_run_evicted(stage):
    stage.api.create(node("a"))
    stage.deploy("pair", 2, {"strategy": {"type": "Recreate"}}, cpu="1")
    stage.api.create(node("x"))
    left = {"metadata": {"annotations": {"berth.internal/cordoned": "1"}}, "spec": {"unschedulable": True}}
    stage.api.patch("nodes", "a", left)
    stage.kubelet.ignored_nodes.add("x")
    stage.api.delete("pods", stage.pods("pair")[0]["metadata"]["name"])
    wait_until(lambda: stage.nodes_of("pair") == ["a", "x"])

    def start_late():
        if any(each.method == "PATCH" for each in stage.proxy.requests):
            stage.kubelet.ignored_nodes.clear()

    stage.keep_doing(start_late)
    assert (drain(stage, "a").unresolved, stage.nodes_of("pair")) == ([], ["x", "x"])


def test_a_stock_scheduler_sends_no_replacement_to_another_starved_node(stage):
    """It would prefer n1, which looks emptier than the spare node."""
    stage.api.create(worker("n0"))
    stage.deploy(cpu="1500m")
    stage.api.create_all([worker("n1"), node("spare")])
    stage.api.create_all([pod("fixed", node="n1", cpu="1100m"), pod("busy", node="spare", cpu="2400m")])
    stage.starve("n0", "n1")
    assert [each.node for each in make_room(stage)] == ["n1"]
    assert stage.nodes_of() == ["spare"]
    assert not any(each["spec"].get("taints") for each in stage.api.list("nodes"))


def test_a_pool_is_emptied_side_by_side_and_no_pod_moves_twice(stage):
    stage.api.create_all(node(name) for name in ("a", "b", "c"))
    stage.deploy(replicas=3, cpu="1", spec={"strategy": {"rollingUpdate": {"maxSurge": 2}}})
    stage.deploy("lone", cpu="1")
    stage.deploy("pair", 2, {"strategy": {"type": "Recreate"}}, cpu="500m")
    stage.guard("lone", minAvailable=1)
    stage.guard("pair", maxUnavailable=1)
    stage.api.create_all(node(name) for name in ("x", "y"))
    stage.api.patch("nodes", "b", {"metadata": {"annotations": {"berth.internal/cordoned": "1"}}})
    stage.api.patch("nodes", "c", {"spec": {"unschedulable": True}})
    counts = {app: stage.count_pods(app) for app in ("web", "lone", "pair")}
    # No replacement starts until two surges are under way.
    overlapped = []

    def hold(each):
        overlapped.extend([True] * (len(stage.released() + stage.released("lone")) > 1))
        return not overlapped and each["metadata"]["labels"]["app"] != "pair"

    stage.kubelet.ignore = hold
    outcome = drain(stage, "a", "b", "c")
    assert (len(outcome.moves), outcome.emptied, outcome.unresolved) == (6, ["a", "b", "c"], [])
    assert {each["spec"]["nodeName"] for each in stage.api.list("pods")} == {"x", "y"}
    assert [min(each)[0] for each in counts.values()] == [3, 1, 1]
    assert max(running for _, running in counts["web"]) <= 5
    assert stage.cordoned() == ["a", "b", "c"]
    assert "berth.internal/cordoned" not in str(
        [each["metadata"].get("annotations") for each in stage.api.list("nodes")]
    )


def test_a_drain_that_fails_lifts_only_its_own_cordons(stage, monkeypatch):
    stage.api.create(node("a"))
    stage.deploy(cpu="1")
    left = {"berth.internal/cordoned": "1"}
    stage.api.create_all([node("b", unschedulable=True), node("left", unschedulable=True, annotations=left)])
    stage.api.create(node("x"))
    old = stage.uids()
    monkeypatch.setattr(evictor, "STARTING_SECONDS", 1 - evictor.SCHEDULING_SECONDS)
    stage.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    outcome = drain(stage, "a", "b")
    assert (outcome.moves, outcome.emptied, stage.cordoned()) == ([], [], ["b"])
    assert "did not become ready" in outcome.unresolved[0].reason
    wait_until(lambda: stage.uids() == old)


def test_the_sidecar_sends_each_replacement_to_its_planned_node(plane, start_berth):
    with ExitStack() as stack:
        stage = Stage(plane, stack, start_berth(kubeconfig=plane.kubeconfig).url)
        stage.api.create(node("a"))
        stage.deploy(replicas=2, cpu="1")
        stage.deploy("pair", 2, {"strategy": {"type": "Recreate"}}, cpu="500m")
        stage.api.create_all([node("tight", cpu="3"), node("roomy", cpu="64")])
        outcome = drain(stage, "a", to="tight")
        assert (
            [move.to for move in outcome.moves] == stage.nodes_of() + stage.nodes_of("pair") == ["tight"] * 4
        )
