import asyncio
from contextlib import AsyncExitStack
from time import monotonic

import pytest

from extender.kube.connection import connect
from extender.kube.lease import Lease
from tests.harness import eventually


class Candidate:
    def __init__(self, connection, namespaces, duration):
        self.lease = Lease(connection, namespaces, "test", duration)
        self.terms = []  # Of [start, end].
        self.task = asyncio.create_task(self.lease.run(self._lead))

    @property
    def leading(self):
        return bool(self.terms) and self.terms[-1][1] is None

    async def _lead(self):
        self.terms.append([monotonic(), None])
        try:
            await asyncio.Event().wait()
        finally:
            self.terms[-1][1] = monotonic()

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])


@pytest.fixture
async def candidate(plane):
    async with AsyncExitStack() as stack:

        async def start(kubeconfig=plane.kubeconfig, namespaces=("default",), duration=2):
            started = Candidate(
                await stack.enter_async_context(await connect(kubeconfig)), namespaces, duration
            )
            stack.push_async_callback(started.stop)
            return started

        yield start


def holder(api):
    return api.get("leases", "test")["spec"].get("holderIdentity")


async def test_one_of_several_leads_and_hands_over_when_stopped(api, candidate):
    rivals = [await candidate(duration=6) for _ in range(3)]
    first = await eventually(lambda: next((rival for rival in rivals if rival.leading), None))
    assert holder(api) == first.lease.identity
    await first.stop()
    assert holder(api) != first.lease.identity
    second = await eventually(lambda: next((rival for rival in rivals if rival.leading), None))
    assert first.terms[0][1] < second.terms[0][0]
    assert sum(len(rival.terms) for rival in rivals) == 2
    assert api.get("leases", "test")["spec"]["leaseTransitions"] == 1


async def test_leader_that_is_cut_off_stops_before_the_next_begins(proxy, candidate):
    first = await candidate(proxy.kubeconfig)
    await eventually(lambda: first.leading)
    second = await candidate()
    proxy.go_down()
    await eventually(lambda: second.leading)
    assert not first.lease.held
    assert first.terms[0][1] < second.terms[0][0]


async def test_leader_stops_while_the_api_server_hangs_and_resumes_after(plane, candidate):
    only = await candidate()
    await eventually(lambda: only.leading)
    plane.api_server.suspend()
    try:
        await eventually(lambda: not only.leading, timeout=10)
    finally:
        plane.api_server.resume()
    await eventually(lambda: only.leading)


@pytest.mark.parametrize("renewed", ["2001-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"])
async def test_expiry_ignores_the_other_holders_clock(api, candidate, renewed):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 1, "renewTime": renewed}
    api.create({"kind": "Lease", "metadata": {"name": "test"}, "spec": spec})
    began = monotonic()
    only = await candidate()
    await eventually(lambda: only.leading)
    assert only.terms[0][0] >= began + 1


async def test_leader_steps_down_when_another_is_written_in(api, candidate):
    only = await candidate()
    await eventually(lambda: only.leading)
    api.patch("leases", "test", {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
    await eventually(lambda: not only.leading)
    await only.stop()
    assert holder(api) == "other"


async def test_missing_namespace_is_passed_over(api, candidate):
    only = await candidate(namespaces=("berth-system", "default"))
    await eventually(lambda: only.leading)
    assert holder(api) == only.lease.identity
