import asyncio
from contextlib import asynccontextmanager, suppress

from extender.kube.api import PODS
from extender.kube.connection import connect
from extender.kube.watch import Watch
from extender.model.decoding import members, parse
from extender.model.errors import InputError
from tests.harness import eventually


class Recorder:
    """A sink that keeps objects by name, and refuses those whose name starts with "unreadable"."""

    def __init__(self):
        self.objects = {}
        self.changes = []
        self.lists_begun = 0
        self.list_version = None
        self.bookmarks = []

    def begin_list(self):
        self.lists_begun += 1
        self._loading = {}

    def listed(self, raw):
        name, body = self._read(raw)
        self._loading[name] = body

    async def end_list(self, version):
        self.objects, self.list_version = self._loading, version

    def changed(self, change, raw, version):
        name, body = self._read(raw)
        assert version == body["metadata"]["resourceVersion"]
        self.changes.append((change, name))
        self.objects[name] = body
        if change == "DELETED":
            del self.objects[name]

    def bookmark(self, version):
        self.bookmarks.append(version)

    async def holds(self, *names):
        await eventually(
            lambda: set(self.objects) == set(names), what=lambda: f"{names}: {list(self.objects)}"
        )

    def _read(self, raw):
        body = {key: parse(value) for key, value in members(raw).items() if key != "spec"}
        if body["metadata"]["name"].startswith("unreadable"):
            raise InputError("bad quantity")
        return body["metadata"]["name"], body


@asynccontextmanager
async def watching(kubeconfig, resource=PODS, *, wait=True, sink=None, **options):
    """Runs a Watch, and yields it with its Recorder once its stream is open."""
    async with await connect(kubeconfig, None) as connection:
        sink = sink or Recorder()
        watch = Watch(connection, resource, sink, **options)
        task = asyncio.create_task(watch.run())
        try:
            if wait:
                await eventually(lambda: task.done() or (watch.synced and not watch.cut_off_for()))
            yield watch, sink
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
