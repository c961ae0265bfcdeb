import asyncio

import pytest
from prometheus_client import CollectorRegistry, Counter

from extender.controllers import reconcile
from extender.kube.errors import ApiError
from tests.harness import eventually


class Recorder:
    name = "test"

    def __init__(self, step, keys, synced):
        self.queue, self.synced, self.calls = reconcile.WorkQueue(), synced, []
        self._step, self._keys = step, keys

    def start_term(self):
        return self._keys

    async def reconcile(self, key):
        self.calls.append(key)
        return await self._step(key)


@pytest.fixture
async def drive(monkeypatch):
    monkeypatch.setattr(reconcile, "FIRST_RETRY_SECONDS", 0.005)
    tasks = []

    def start(step=lambda key: asyncio.sleep(0), keys=("a",), synced=True, may_write=lambda: True):
        controller = Recorder(step, keys, synced)
        counter = Counter("reconciles", "", ("controller", "result"), registry=CollectorRegistry())
        tasks.append(asyncio.create_task(reconcile.drive(controller, may_write, counter)))
        return controller

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_busy_key_runs_once_more_and_holds_up_no_other(drive):
    release = asyncio.Event()

    async def step(key):
        if key == "a":
            await release.wait()

    controller = drive(step)
    await eventually(lambda: controller.calls)
    for key in "aaab":
        controller.queue.add(key)
    await eventually(lambda: controller.calls == ["a", "b"])
    release.set()
    await eventually(lambda: controller.calls == ["a", "b", "a"])


async def test_errors_are_retried_ever_more_slowly(drive):
    times = []

    async def step(key):
        times.append(asyncio.get_running_loop().time())
        raise ApiError("refused", 500) if len(times) % 2 else KeyError(key)

    drive(step)
    await eventually(lambda: len(times) >= 6)
    assert times[5] - times[4] >= 0.005 * 2**4


async def test_key_can_ask_to_run_again_and_the_soonest_request_wins(drive):
    controller = drive(lambda key: asyncio.sleep(0, result=3600))
    await eventually(lambda: controller.calls)
    controller.queue.add("a", after=0.01)
    controller.queue.add("a", after=7200)
    await eventually(lambda: controller.calls == ["a", "a"])


async def test_nothing_runs_until_synced_and_leading(drive):
    asked = []
    unsynced = drive(synced=False)
    deposed = drive(may_write=lambda: asked.append(True))
    await eventually(lambda: len(asked) > 3)
    assert unsynced.calls == deposed.calls == []
    unsynced.synced = True
    await eventually(lambda: unsynced.calls == ["a"])
