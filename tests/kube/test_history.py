"""Faults in etcd's history, made for real. Without its watch cache, the API server shows them at once."""

import asyncio
import shutil

import pytest

from extender.kube import collection
from extender.kube.api import PODS
from extender.kube.connection import connect
from extender.kube.watch import Watch
from tests.harness import ControlPlane, eventually
from tests.harness.objects import pod
from tests.kube.recorder import Recorder, watching


@pytest.fixture(scope="module")
def _shared_plane(binaries):
    with ControlPlane(binaries, "--watch-cache=false") as plane:
        yield plane


async def test_a_compacted_version_relists_and_drops_what_was_deleted_in_the_gap(plane, api, proxy):
    api.create(pod("deleted"))
    async with watching(proxy.kubeconfig) as (watch, sink):
        proxy.go_down()
        api.delete("pods", "deleted")
        api.create(pod("created"))
        plane.compact()
        proxy.come_back()
        await sink.holds("created")
    assert (watch.lists, sink.changes) == (2, [])


async def test_an_expired_continue_token_starts_the_list_again(plane, api, monkeypatch):
    class Compacting(Recorder):
        def begin_list(self):
            super().begin_list()
            if self.lists_begun == 1:
                api.delete("pods", "p0")
                plane.compact()

    monkeypatch.setattr(collection, "PAGE_ITEMS", 100)
    api.create_all([pod(f"p{i}") for i in range(102)])
    sink = Compacting()
    async with await connect(plane.kubeconfig, None) as connection:
        await Watch(connection, PODS, sink).list_once()
    assert (sink.lists_begun, len(sink.objects), "p0" in sink.objects) == (2, 101, False)


async def test_etcd_restored_from_a_backup_relists(plane, api):
    api.create(pod("backed-up"))
    backup = shutil.copytree(plane.etcd.data, plane.folder / "backup")
    api.create_all([pod(f"lost-{i}") for i in range(60)])
    async with watching(plane.kubeconfig, cached=True) as (watch, sink):
        plane.kill_api_server()
        plane.etcd.kill()
        await eventually(watch.cut_off_for)
        shutil.rmtree(plane.etcd.data)
        backup.rename(plane.etcd.data)
        plane.etcd.start()
        await asyncio.to_thread(plane.start_api_server)
        await sink.holds("backed-up")
        api.create(pod("after"))
        await sink.holds("backed-up", "after")
