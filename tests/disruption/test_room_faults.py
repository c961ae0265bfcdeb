"""Faults whose timing a real control plane can't show quickly. The API server here is a dict."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import pytest

from extender.cli.commands.moving import Command
from extender.config.policy import Policy
from extender.controllers.executor import evictor
from extender.controllers.executor import mover as mover_module
from extender.controllers.executor.guard import Guard
from extender.controllers.executor.mover import Mover
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.plan import MoveOptions
from extender.kube import api
from extender.model.kinds import Kind
from extender.model.room_taint import KEY
from tests.disruption.clusters import replica, replica_set, waiting_on, worker
from tests.harness.objects import node, stored, taint
from tests.world import World

REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class Stage:
    """An agent waits on each full node. An evicted pod's replacement is bound to the spare node at once."""

    is_current = True

    def __init__(self, monkeypatch, *names):
        agent, *waiting = waiting_on(*names)
        objects = [stored(node("spare", cpu="16")), *(stored(worker(name)) for name in names)]
        objects += [each | {"status": REFUSED} for each in waiting]
        objects += [replica(f"web-{name}", name, "4") for name in names]
        self.objects = {each["metadata"]["name"]: each for each in objects}
        self.owner = replica_set("web", objects[-1], len(names))
        self.world, self.evictions = World(agent, self.owner, *objects), 0
        goals = partial(waiting_goals, self.world.cluster, None)
        self.mover = Mover(None, self.world.cluster, self, goals, MoveOptions(allow_downtime=True))
        for name in ("get", "list_objects", "merge_patch", "evict", "record_event"):
            monkeypatch.setattr(api, name, getattr(self, name))

    def add(self, body):
        self.objects[body["metadata"]["name"]] = self.world.add(body)

    def tainted(self):
        return [name for name, each in self.objects.items() if KEY in str(each["spec"].get("taints"))]

    async def get(self, connection, resource, namespace, name):
        return self.objects[name]

    async def list_objects(self, connection, resource, namespace, **selectors):
        pods = [each for each in self.objects.values() if each["kind"] == "Pod"]
        return {"ReplicaSet": [self.owner], "Pod": pods}.get(resource.kind, [])

    async def merge_patch(self, connection, resource, namespace, name, patch):
        if "spec" in patch:
            self.objects[name] = self.world.update(self.objects[name], spec=patch["spec"])

    async def evict(self, connection, namespace, name, uid):
        self.evictions += 1
        self.world.delete(self.objects.pop(name))
        self.add(replica(f"{name}-again", "spare", "4"))

    async def record_event(self, *arguments):
        pass

    def check(self):
        pass

    def report(self, text):
        pass

    def evicted(self):
        pass


async def test_every_taint_is_lifted_when_nobody_reads_the_progress_any_more(monkeypatch):
    """Ctrl-C also ends the `tee` that the progress is piped to."""
    names = ["n1", "n2", "n3"]
    stage = Stage(monkeypatch, *names)
    guard = Guard(None, stage.world.cluster, stage)
    for name in names:
        await guard.close(name, [])
    assert stage.tainted() == names

    def report(text):
        raise BrokenPipeError

    stage.report = report
    with suppress(BrokenPipeError):
        await guard.lift_all()
    assert stage.tainted() == []


async def test_ctrl_c_while_a_removed_taint_is_being_put_back_leaves_none(monkeypatch):
    stage = Stage(monkeypatch, "n1")
    sent, patches = asyncio.Event(), []

    def remove_unseen(text):
        if "tainted" in text:
            stage.objects["n1"] = stage.objects["n1"] | {"spec": {"taints": [taint("other", "NoExecute")]}}
            monkeypatch.setattr(api, "merge_patch", slow_patch)

    async def arrive(*arguments):
        await asyncio.sleep(0.01)
        await stage.merge_patch(*arguments)

    async def slow_patch(*arguments):
        """The API server carries out a request even if its client has stopped waiting."""
        patches.append(asyncio.create_task(arrive(*arguments)))
        sent.set()
        await asyncio.shield(patches[-1])

    stage.report = remove_unseen
    sweep = asyncio.create_task(stage.mover.sweep())
    await sent.wait()
    sweep.cancel()
    await asyncio.gather(sweep, *patches, return_exceptions=True)
    assert [each["key"] for each in stage.objects["n1"]["spec"]["taints"]] == ["other"]


async def test_a_pod_that_did_not_take_its_room_costs_no_more_evictions(monkeypatch):
    stage = Stage(monkeypatch, "n1")
    monkeypatch.setattr(mover_module, "SCHEDULING_SECONDS", 0)
    monkeypatch.setattr(mover_module, "SPARED_SECONDS", 0)
    assert "not bound in spite of the room" in (await stage.mover.sweep())[0].reason
    stage.add(replica("web-late", "n1", "4"))
    stage.owner = stage.world.update(stage.owner, spec={"replicas": 2})
    stage.mover.start_afresh()
    assert "not bound in spite of the room" in (await stage.mover.sweep())[0].reason
    assert (stage.evictions, stage.tainted()) == (1, [])

    waiting = stage.world.delete(stage.objects["agent-n1"])
    stage.add(stored(waiting, uid="another"))
    await stage.mover.sweep()
    assert stage.evictions == 2


@pytest.mark.parametrize("fate", ["never came", "is not ready"])
async def test_a_workload_whose_replacement_failed_loses_no_more_pods_later(monkeypatch, fate):
    stage = Stage(monkeypatch, "n1", "n2")
    for name in ("SCHEDULING_SECONDS", "STARTING_SECONDS"):
        monkeypatch.setattr(evictor, name, 0)
    monkeypatch.setattr(evictor, "SPARED_SECONDS", 0.2)

    async def evict(connection, namespace, name, uid):
        stage.evictions += 1
        victim = stage.world.delete(stage.objects.pop(name))
        stage.world.bind(stage.objects[f"agent-{victim['spec']['nodeName']}"], victim["spec"]["nodeName"])
        if fate == "is not ready":
            stage.add(replica(f"{name}-again", "spare", "4", status={"phase": "Pending"}))

    monkeypatch.setattr(api, "evict", evict)
    for _ in range(2):
        assert fate in (await stage.mover.sweep())[0].reason
        await asyncio.sleep(evictor.SPARED_SECONDS)
    assert stage.evictions == 1


@pytest.mark.parametrize("kind", [Kind.POD, Kind.NODE, Kind.DAEMON_SET])
async def test_the_command_does_not_act_half_way_through_a_later_list(kind):
    command = Command(None, Policy())
    command.cluster.synced = True
    for watch in command._feed.watches.values():
        watch._version, watch._in_contact, watch._current_at = "7", True, time.monotonic()
    assert command.is_current
    command._feed.watches[kind]._forget_version()
    assert not command.is_current
