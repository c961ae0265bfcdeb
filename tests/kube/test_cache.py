import asyncio

import pytest

from extender.kube import api as calls
from extender.kube.cache import Cache, key_of
from extender.kube.connection import connect
from tests.harness import eventually
from tests.harness.objects import node

CONFIG_MAPS = calls.Resource("", "v1", "configmaps", "ConfigMap")


def config_map(name, value="1"):
    return {"kind": "ConfigMap", "metadata": {"name": name, "labels": {"t": "t"}}, "data": {"value": value}}


@pytest.fixture
async def watched(api, proxy):
    api.create_all([config_map("a"), config_map("b")])
    changes = []
    async with await connect(proxy.kubeconfig) as connection:
        cache = Cache(connection, CONFIG_MAPS, lambda item: changes.append(key_of(item)), label_selector="t")
        task = asyncio.create_task(cache.watch.run())
        await eventually(lambda: cache.synced and proxy.open_watches())
        assert changes == ["default/a", "default/b"]
        changes.clear()
        yield cache, changes
        task.cancel()
        await asyncio.wait([task])


async def test_relist_reports_only_what_changed_in_the_gap(api, proxy, watched):
    cache, changes = watched
    proxy.go_silent()
    api.delete("configmaps", "a")
    api.create(config_map("c"))
    await cache.watch.list_once()
    assert cache.items().keys() == {"default/b", "default/c"}
    assert changes == ["default/a", "default/c"]


async def test_own_write_shows_until_the_watch_passes_it(api, proxy, watched):
    cache, changes = watched
    proxy.hold()
    reply = api.replace(config_map("a", "2"))
    cache.wrote(reply)
    assert cache.get("default/a")["data"] == {"value": "2"}
    api.delete("configmaps", "a")
    proxy.resume()
    await eventually(lambda: len(changes) == 2)
    cache.wrote(reply)  # A reply can arrive after the events that follow it.
    assert cache.get("default/a") is None


async def test_an_object_that_breaks_its_handler_hides_no_other(plane, api):
    api.create_all(
        [node("a-unlabelled"), node("b-bad", labels={"size": "0"}), node("c", labels={"size": "1"})]
    )
    handled = []
    async with await connect(plane.kubeconfig, None) as connection:
        cache = Cache(
            connection,
            calls.NODES,
            lambda item: handled.append(1 / item["size"]),
            trim=lambda item: item | {"size": int(item["metadata"]["labels"]["size"])},
        )
        await cache.watch.list_once()
    assert (list(cache.items()), handled, cache.watch.unreadable) == (["b-bad", "c"], [1], 1)
