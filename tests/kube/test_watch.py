import asyncio
import itertools
import logging
import math
import time
from functools import partial
from types import SimpleNamespace

import orjson
import pytest

from extender.kube import collection, tasks
from extender.kube.api import NODES, PODS, Resource
from extender.kube.connection import ApiError, Request, connect
from extender.kube.watch import Watch
from tests.harness import eventually
from tests.harness.objects import namespace, node, pod, stored
from tests.kube.recorder import Recorder, watching

WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
WIDGET_DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def line(change, body):
    return orjson.dumps({"type": change, "object": body}) + b"\n"


def watches(proxy):
    return [seen for seen in proxy.requests if seen.watch]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


async def list_once(kubeconfig, resource=PODS, sink=None, **options):
    sink = sink or Recorder()
    async with await connect(kubeconfig, None) as connection:
        await Watch(connection, resource, sink, **options).list_once()
    return sink


async def test_lists_and_then_follows_from_the_lists_version(api, proxy):
    api.create(pod("old"))
    api.create(node())  # The list's version is now newer than any pod's.
    async with watching(proxy.kubeconfig) as (watch, sink):
        api.create(pod("new"))
        api.patch("pods", "new", {"metadata": {"labels": {"a": "b"}}})
        api.delete("pods", "old")
        await sink.holds("new")
    assert sink.changes[:2] == [("ADDED", "new"), ("MODIFIED", "new")]
    assert sink.changes[-1] == ("DELETED", "old")
    assert watches(proxy)[0].query["resourceVersion"] == sink.list_version
    assert (watch.lists, watch.errors) == (1, 0)
    assert {seen.headers["Accept-Encoding"] for seen in proxy.requests} == {"identity"}


async def test_namespace_and_selectors_narrow_both_list_and_watch(plane, api):
    def create(suffix):
        api.create(pod(f"elsewhere-{suffix}", labels={"app": "a"}, node="n1"))
        api.create(pod(f"unlabelled-{suffix}", namespace="team", node="n1"))
        api.create(pod(f"unbound-{suffix}", namespace="team", labels={"app": "a"}))
        api.create(pod(f"chosen-{suffix}", namespace="team", labels={"app": "a"}, node="n1"))

    api.create(namespace("team"))
    create(1)
    scope = {"namespace": "team", "label_selector": "app in (a, b)", "field_selector": "spec.nodeName!="}
    async with watching(plane.kubeconfig, **scope) as (_, sink):
        create(2)
        await sink.holds("chosen-1", "chosen-2")


def list_versions(proxy):
    """The resourceVersion that each list asked for. "0" allows the cache, and None does not."""
    return [seen.query.get("resourceVersion") for seen in proxy.requests if not seen.watch]


def pod_list(version, *names):
    items = [stored(pod(name)) for name in names]
    return orjson.dumps({"metadata": {"resourceVersion": version}, "items": items})


async def test_a_list_from_the_cache_is_one_reply(api, proxy, monkeypatch):
    monkeypatch.setattr(collection, "PAGE_ITEMS", 2)
    api.create_all([pod(name) for name in "abcde"])
    async with watching(proxy.kubeconfig, cached=True) as (watch, sink):
        await sink.holds(*"abcde")
        await eventually(proxy.open_watches)
        proxy.expire_watches()
        await eventually(lambda: watch.lists == 2)
    assert list_versions(proxy) == ["0", "0"]


async def test_a_cache_that_is_behind_never_takes_the_sink_back_in_time(api, proxy):
    api.create(pod("new"))
    async with watching(proxy.kubeconfig, cached=True) as (watch, sink):
        await sink.holds("new")
        await eventually(proxy.open_watches)
        proxy.fail(200, body=pod_list("1", "old"), when=lambda seen: not seen.watch)
        proxy.expire_watches()
        await eventually(lambda: watch.lists == 2)
    assert (list_versions(proxy), sink.lists_begun, set(sink.objects)) == (["0", "0", None], 2, {"new"})


@pytest.mark.parametrize(
    ("status", "body"), [(200, pod_list("1", "a", "b")[:-30]), (504, None)], ids=["cut", "late"]
)
async def test_a_reply_that_is_too_much_for_the_server_is_asked_for_in_pages(api, proxy, status, body):
    api.create(pod("real"))
    proxy.fail(status, body=body)
    async with watching(proxy.kubeconfig, cached=True) as (_, sink):
        await sink.holds("real")
    assert list_versions(proxy) == ["0", None]


@pytest.mark.parametrize("option", [0, orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2])
async def test_a_list_is_read_wherever_the_chunks_end(option):
    items = [{"items": [1], "text": '"items":[]}'}, {}, {"a": [{}]}]
    body = orjson.dumps(
        {"metadata": {"resourceVersion": "7", "continue": "c"}, "items": items}, option=option
    )

    async def chunks(size, *_):
        for start in range(0, len(body), size):
            yield body[start : start + size]

    for size in range(1, len(body) + 1):
        connection = SimpleNamespace(stream=partial(chunks, size), server="")
        page = collection.Page(connection, Request("list", "GET", "/"))
        assert [orjson.loads(item) async for batch in page.batches() for item in batch] == items
        assert (page.version, page.continue_token) == ("7", "c")


async def test_a_busy_server_does_not_waste_the_earlier_pages(api, proxy, monkeypatch):
    monkeypatch.setattr(collection, "PAGE_ITEMS", 100)
    api.create_all([pod(f"p{i}") for i in range(101)])
    proxy.fail(503, times=2, when=lambda seen: "continue" in seen.query)
    sink = await list_once(proxy.kubeconfig)
    assert (len(sink.objects), sink.lists_begun) == (101, 1)


async def test_other_tasks_run_during_a_list_and_a_burst(api, proxy):
    turns = 0
    turns_seen = []

    class Slow(Recorder):
        def _read(self, raw):
            time.sleep(tasks.SLICE_SECONDS)
            turns_seen.append(turns)
            return super()._read(raw)

    async def take_turns():
        nonlocal turns
        while len(turns_seen) < 20:
            turns += 1
            await asyncio.sleep(0)

    api.create_all([pod(f"listed-{i}") for i in range(10)])
    bystander = asyncio.create_task(take_turns())
    async with watching(proxy.kubeconfig, sink=Slow()):
        await eventually(proxy.open_watches)
        proxy.inject(b"".join(line("ADDED", stored(pod(f"burst-{i}"))) for i in range(10)))
        await bystander
    assert len(set(turns_seen)) == 20


async def test_410_inside_a_stream_relists_and_resumes_from_the_new_lists_version(api, proxy, caplog):
    api.create(pod("deleted-in-the-gap"))
    async with watching(proxy.kubeconfig) as (watch, sink):
        await eventually(proxy.open_watches)
        expired = line("ERROR", {"kind": "Status", "code": 410, "reason": "Expired"})
        proxy.hold()
        proxy.inject(expired)
        api.delete("pods", "deleted-in-the-gap")
        api.create(pod("created-in-the-gap"))
        proxy.resume()
        await sink.holds("created-in-the-gap")
        await eventually(lambda: len(watches(proxy)) == 2)
    assert watches(proxy)[1].query["resourceVersion"] == sink.list_version
    assert (watch.lists, watch.errors, sink.changes, warnings(caplog)) == (2, 0, [], [])


async def test_a_version_that_is_too_large_relists(proxy):
    too_large = {
        "code": 504,
        "reason": "Timeout",
        "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]},
    }
    proxy.fail(504, body=orjson.dumps(too_large), when=lambda seen: seen.watch)
    async with watching(proxy.kubeconfig) as (watch, _):
        await eventually(proxy.open_watches)
    assert watch.lists == 2


async def test_a_silent_stream_is_dropped_shows_as_stale_and_resumes(api, proxy):
    async with watching(proxy.kubeconfig, silence_seconds=2) as (watch, sink):
        await eventually(proxy.open_watches)
        proxy.go_silent()
        proxy.fail(503, times=math.inf)
        api.create(pod("missed"))
        await eventually(lambda: watch.errors)
        assert watch.cut_off_for() >= 1.9
        assert watch.silent_for() >= 1.9
        proxy.heal()
        await sink.holds("missed")
        assert watch.lists == 1


async def test_a_quiet_stream_is_ended_by_the_server_before_the_deadline(proxy):
    async with watching(proxy.kubeconfig, silence_seconds=6) as (watch, sink):
        await eventually(lambda: len(watches(proxy)) == 2)
    assert (watch.lists, watch.errors) == (1, 0)
    assert watches(proxy)[0].query["allowWatchBookmarks"] == "true"
    assert watches(proxy)[1].query["resourceVersion"] == [sink.list_version, *sink.bookmarks][-1]


async def test_a_bookmark_moves_the_place_to_resume_from(api, proxy):
    async with watching(proxy.kubeconfig) as (watch, sink):
        await eventually(proxy.open_watches)
        version = api.create(node())["metadata"]["resourceVersion"]
        proxy.inject(line("BOOKMARK", {"metadata": {"resourceVersion": version}}))
        await eventually(lambda: sink.bookmarks)
        watch.reconnect()
        watch.reconnect()
        await eventually(lambda: len(watches(proxy)) == 2)
    assert watches(proxy)[1].query["resourceVersion"] == version
    assert (watch.lists, watch.errors) == (1, 0)


async def test_a_stream_cut_mid_line_loses_and_repeats_nothing(api, proxy):
    async with watching(proxy.kubeconfig) as (watch, sink):
        api.create(pod("before"))
        await sink.holds("before")
        proxy.cut_mid_line()
        api.create(pod("cut"))
        await sink.holds("before", "cut")
    assert sink.changes == [("ADDED", "before"), ("ADDED", "cut")]
    assert (watch.lists, watch.errors) == (1, 1)


async def test_an_event_of_five_megabytes_arrives(proxy):
    async with watching(proxy.kubeconfig) as (_, sink):
        await eventually(proxy.open_watches)
        proxy.inject(line("ADDED", stored(pod("huge", annotations={"padding": "x" * 5_000_000}))))
        await sink.holds("huge")
    assert len(sink.objects["huge"]["metadata"]["annotations"]["padding"]) == 5_000_000


@pytest.mark.parametrize(
    "garbage", [b"<html>\n", b'{"type": "ADDED", "object": {}}\n', b"x" * 20_000], ids=len
)
async def test_garbage_or_an_endless_line_relists(proxy, monkeypatch, garbage):
    monkeypatch.setattr(collection, "LONGEST_LINE_BYTES", 10_000)
    async with watching(proxy.kubeconfig) as (watch, _):
        await eventually(proxy.open_watches)
        proxy.inject(garbage)
        await eventually(lambda: watch.lists == 2)
    assert watch.errors == 1


def test_events_are_read_wherever_the_chunks_end():
    stream = b"".join(line("ADDED", {"metadata": {"resourceVersion": str(i)}}) for i in range(3))
    for size in range(1, len(stream) + 1):
        reader = collection.EventReader("watch pods")
        chunks = (stream[start : start + size] for start in range(0, len(stream), size))
        assert [version for chunk in chunks for _, _, version in reader.feed(chunk)] == ["0", "1", "2"]
        reader.finish()


async def test_429_waits_as_long_as_it_is_told(proxy):
    proxy.fail(429, retry_after=1, when=lambda seen: seen.watch)
    async with watching(proxy.kubeconfig):
        await eventually(proxy.open_watches)
    refused, accepted = watches(proxy)
    assert accepted.at - refused.at >= 1


async def test_server_errors_back_off_and_log_once(api, proxy, caplog):
    proxy.fail(500, times=4, when=lambda seen: seen.watch)
    async with watching(proxy.kubeconfig) as (watch, sink):
        api.create(pod("after"))
        await sink.holds("after")
    pauses = [later.at - earlier.at for earlier, later in itertools.pairwise(watches(proxy))]
    assert all(pause >= least for pause, least in zip(pauses, [0.05, 0.1, 0.2, 0.4], strict=True))
    assert (watch.lists, watch.errors, len(warnings(caplog))) == (1, 4, 1)


async def test_streams_that_end_at_once_back_off_and_count_as_cut_off(proxy):
    proxy.fail(200, times=math.inf, body=b"\n", when=lambda seen: seen.watch)
    async with watching(proxy.kubeconfig, wait=False) as (watch, _):
        await eventually(lambda: watch.cut_off_for() > 0.5 and watch.errors >= 3)
    assert len(watches(proxy)) <= watch.errors + 1


async def test_an_unreachable_server_is_retried_by_run_and_raised_by_list_once(api, proxy, caplog):
    api.create(pod("waiting"))
    proxy.go_down()
    with pytest.raises(ApiError, match=f"^cannot list pods: no answer from {proxy.url}: connection refused$"):
        await list_once(proxy.kubeconfig)
    async with watching(proxy.kubeconfig, wait=False) as (watch, sink):
        await eventually(lambda: watch.errors >= 3)
        assert watch.cut_off_for() > 0
        assert not watch.synced
        proxy.come_back()
        await sink.holds("waiting")
    assert len(warnings(caplog)) == 1


async def test_a_missing_permission_at_the_start_ends_the_watch(plane):
    async with await connect(plane.kubeconfig_for("nobody"), None) as connection:
        with pytest.raises(ApiError, match=r'^cannot list nodes: .*User "nobody".*\(HTTP 403\)$'):
            await Watch(connection, NODES, Recorder()).run()


@pytest.mark.parametrize("status", [401, 403])
async def test_a_refusal_after_the_first_list_is_retried(api, proxy, status):
    async with watching(proxy.kubeconfig) as (watch, sink):
        await eventually(proxy.open_watches)
        proxy.fail(status, times=math.inf)
        proxy.expire_watches()
        await eventually(lambda: watch.errors)
        proxy.heal()
        api.create(pod("after"))
        await sink.holds("after")


async def test_an_optional_resource_is_empty_until_it_is_served_and_after(plane, api, caplog):
    async with watching(plane.kubeconfig, WIDGETS, optional=True, recheck_seconds=0.05) as (watch, sink):
        assert (sink.objects, watch.cut_off_for(), warnings(caplog)) == ({}, 0, [])
        api.apply(WIDGET_DEFINITION)
        api.create({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}})
        await sink.holds("w")
        api.delete("customresourcedefinitions", "widgets.example.com")
        await eventually(lambda: sink.list_version == "0")
        assert sink.objects == {}


async def test_a_forbidden_optional_resource_is_empty_and_logged_once(api, proxy, caplog):
    api.create(node("n1"))
    proxy.fail(403, times=math.inf)
    async with watching(proxy.kubeconfig, NODES, optional=True, recheck_seconds=0.01) as (watch, sink):
        await eventually(lambda: len(proxy.requests) >= 3)
        assert (sink.objects, watch.lists, watch.cut_off_for()) == ({}, 1, 0)
        proxy.heal()
        await sink.holds("n1")
    assert len(warnings(caplog)) == 1


async def test_an_optional_resource_that_may_be_listed_but_not_watched_is_polled(api, proxy):
    proxy.fail(403, times=math.inf, when=lambda seen: seen.watch)
    async with watching(proxy.kubeconfig, NODES, optional=True, recheck_seconds=0.05) as (watch, sink):
        api.create(node("n1"))
        await sink.holds("n1")
        await eventually(lambda: watch.lists >= 3)
    assert watch.errors == 0


async def test_an_unreadable_object_is_counted_and_stops_nothing(plane, api, caplog):
    api.create_all([pod("unreadable-1", annotations={"secret": "hunter2"}), pod("first")])
    async with watching(plane.kubeconfig) as (watch, sink):
        api.create(pod("unreadable-2"))
        api.create(pod("second"))
        await sink.holds("first", "second")
    assert (watch.unreadable, watch.errors) == (2, 0)
    assert warnings(caplog) == ["skipped the unreadable Pod default/unreadable-1 (1 so far): bad quantity"]


async def test_an_object_nested_too_deeply_for_python_hides_nothing(plane, api):
    def create(name, depth):
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "note": '"[{'}
        body = orjson.dumps(widget | {"spec": "X"}).replace(b'"X"', b"[" * depth + b"]" * depth)
        assert api.endpoint.request("POST", api.path("widgets"), body)[0] == 201

    api.apply(WIDGET_DEFINITION)
    create("listed", 3000)
    async with watching(plane.kubeconfig, WIDGETS) as (watch, sink):
        create("watched", 3000)
        create("plain", 1)
        await sink.holds("listed", "watched", "plain")
    assert (watch.lists, sink.objects["watched"]["note"]) == (1, '"[{')


async def test_late_events_keep_their_order(api, proxy):
    proxy.delay_watches(0.2, "pods")
    names = [f"p{i}" for i in range(10)]
    async with watching(proxy.kubeconfig) as (_, sink):
        for name in names:
            last_created_at = time.monotonic()
            api.create(pod(name))
        await sink.holds(*names)
        assert time.monotonic() - last_created_at >= 0.2
    assert sink.changes == [("ADDED", name) for name in names]
