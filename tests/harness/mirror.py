"""Watched copies of some kinds, so that a test can wait on many objects and ask the API server nothing."""

import threading
import time
from contextlib import suppress

import orjson

from tests.harness.client import HttpError


class Mirror:
    """`mirror["Pod"]` lists the pods of all namespaces. Each kind may lag a moment behind the others."""

    def __init__(self, api, kinds):
        self.changed_at = time.monotonic()
        self._api = api
        self._objects = {kind: {} for kind in kinds}
        self._stopped = False
        for kind in kinds:
            path = api.path(kind, namespace=None)
            threading.Thread(target=self._watch, args=(kind, path), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped = True

    def __getitem__(self, kind):
        return list(self._objects[kind].values())

    def shows(self, stored):
        """Whether it has caught up with the reply to a write."""
        seen = self._objects[stored["kind"]].get(stored["metadata"]["uid"])
        return bool(seen) and _version(seen) >= _version(stored)

    def _watch(self, kind, path):
        while not self._stopped:
            with suppress(OSError, HttpError):
                listed = self._api.request("GET", path)
                typed = {"apiVersion": listed["apiVersion"], "kind": kind}
                objects = {each["metadata"]["uid"]: typed | each for each in listed["items"]}
                self._objects[kind] = objects
                for line in self._api.endpoint.lines(f"{path}?watch=true&resourceVersion={_version(listed)}"):
                    event = orjson.loads(line)
                    if self._stopped or event.get("type", "ERROR") == "ERROR":
                        break
                    self.changed_at, body = time.monotonic(), event["object"]
                    if event["type"] == "DELETED":
                        objects.pop(body["metadata"]["uid"], None)
                    else:
                        objects[body["metadata"]["uid"]] = body
            time.sleep(0.05)


def _version(body):
    return int(body["metadata"]["resourceVersion"])
