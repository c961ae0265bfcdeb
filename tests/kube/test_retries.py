import asyncio
import math
import subprocess
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from extender.kube import api as kube
from extender.kube import retries
from extender.kube.api import NODES, PODS
from extender.kube.connection import ApiError, connect
from extender.kube.watch import Watch
from tests.harness import eventually
from tests.harness.berth import BERTH
from tests.harness.objects import node, pod
from tests.kube.recorder import Recorder


@pytest.fixture
async def connection(proxy):
    async with await connect(proxy.kubeconfig, None) as opened:
        yield opened


@pytest.mark.parametrize("status", [429, 502, 503, 504])
async def test_reads_and_writes_outlast_a_busy_server(connection, proxy, status):
    proxy.fail(status)
    await kube.create(connection, NODES, None, node("n1"))
    proxy.fail(status)
    await kube.merge_patch(connection, NODES, None, "n1", {"metadata": {"labels": {"a": "b"}}})
    proxy.fail(status)
    [listed] = await kube.list_objects(connection, NODES, None)
    assert (listed["metadata"]["labels"]["a"], len(proxy.requests)) == ("b", 6)


async def test_a_write_is_repeated_after_a_500_only_if_and_when_it_is_told(connection, proxy):
    proxy.fail(500)
    with pytest.raises(ApiError, match="HTTP 500"):
        await kube.create(connection, NODES, None, node("n1"))
    proxy.fail(500, retry_after=1)
    await kube.create(connection, NODES, None, node("n1"))
    _, refused, accepted = proxy.requests
    assert accepted.at - refused.at >= 1


async def test_retries_end_with_the_servers_own_error(connection, proxy, monkeypatch):
    proxy.fail(429, retry_after=3600)
    with pytest.raises(ApiError, match="HTTP 429") as busy:
        await kube.get(connection, NODES, None, "n1")
    assert (len(proxy.requests), busy.value.is_budget) == (1, False)
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.5)
    proxy.fail(503, math.inf)
    with pytest.raises(ApiError, match="HTTP 503"):
        await kube.get(connection, NODES, None, "n1")


async def test_only_a_server_that_has_answered_is_waited_for(connection, proxy, caplog):
    caplog.set_level("DEBUG", retries.__name__)
    proxy.go_down()
    with pytest.raises(ApiError, match=r"connection refused$"):
        await kube.list_objects(connection, NODES, None)
    assert "retrying" not in caplog.text
    proxy.come_back()
    await kube.list_objects(connection, NODES, None)
    proxy.go_down()
    creating = asyncio.create_task(kube.create(connection, NODES, None, node("n1")))
    await eventually(lambda: "connection refused; retrying" in caplog.text)
    proxy.come_back()
    assert (await creating)["metadata"]["name"] == "n1"


async def test_a_request_that_could_take_effect_twice_is_repeated_only_if_it_had_none(connection, api, proxy):
    unnamed = pod("web") | {"metadata": {"generateName": "web-"}}
    proxy.fail(429)
    proxy.fail(504, 2)
    with pytest.raises(ApiError, match="HTTP 504"):
        await kube.create(connection, PODS, "default", unnamed)
    with pytest.raises(ApiError, match="HTTP 504"):
        await kube.delete(connection, PODS, "default", "db-0")
    assert (len(proxy.requests), api.list("pods")) == (3, [])


async def test_a_caller_can_call_off_the_retries(connection, proxy):
    proxy.fail(503, math.inf)
    with retries.retry_while(lambda: len(proxy.requests) < 2), pytest.raises(ApiError):
        await kube.get(connection, NODES, None, "n1")
    assert len(proxy.requests) == 2


async def test_a_budgets_refusal_is_told_from_a_busy_server_and_not_repeated(connection, api, proxy):
    uid = api.create(pod("web", node="n1"))["metadata"]["uid"]
    api.patch("pods", "web", {"status": {"phase": "Running"}}, subresource="status")
    budget = {"metadata": {"name": "all"}, "spec": {"minAvailable": 1, "selector": {}}}
    api.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"} | budget)
    proxy.fail(429, 2)
    with pytest.raises(ApiError) as refused:
        await kube.evict(connection, "default", "web", uid)
    assert (refused.value.is_budget, len(proxy.requests)) == (True, 3)


async def test_an_eviction_whose_answer_was_lost_counts_as_done(connection, api, proxy):
    uid = api.create(pod("web"))["metadata"]["uid"]

    def carry_out(seen):
        api.delete("pods", "web")
        return True

    proxy.fail(504, when=carry_out)
    await kube.evict(connection, "default", "web", uid)
    with pytest.raises(ApiError, match="HTTP 404"):
        await kube.evict(connection, "default", "web", uid)


@pytest.mark.parametrize("status", [429, 503])
def test_a_command_outlasts_429_twice_and_503_for_three_seconds(api, proxy, status):
    api.create(node("n1"))
    if status == 429:
        proxy.fail(429, 2, retry_after=1, when=lambda seen: seen.resource == "nodes")
    else:
        proxy.fail(503, math.inf, when=lambda seen: time.monotonic() < proxy.requests[0].at + 3)
    done = subprocess.run(
        [BERTH, "snapshot", "--kubeconfig", proxy.kubeconfig], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "n1" in done.stdout) == (0, True), done.stderr
    assert sum(seen.resource == "nodes" for seen in proxy.requests) >= 3


async def test_a_list_that_is_cut_short_starts_again(plane):
    body = b'{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "n1"}}]}'
    sink = Recorder()

    async def cut_the_first(request):
        if sink.lists_begun:
            return web.Response(body=body)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(body[:-10])
        await eventually(lambda: sink.lists_begun)
        request.transport.abort()
        return response

    async with RawTestServer(cut_the_first) as server:
        kubeconfig = plane.write_kubeconfig({"token": "any"}, server=str(server.make_url("")))
        async with await connect(kubeconfig, None) as connection:
            await Watch(connection, NODES, sink).list_once()
    assert (sink.lists_begun, list(sink.objects)) == (2, ["n1"])
