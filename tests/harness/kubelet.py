"""Plays every node's kubelet: starts bound pods, and finishes deletions."""

import threading
import time
from contextlib import suppress

import orjson

from tests.harness.client import HttpError


class Kubelet:
    """Leaves alone the nodes named in `ignored_nodes`, and the pods for which `ignore(pod)` is true.

    Both may be changed while it runs. It starts a pod once, so a status that a test sets later stays.
    """

    def __init__(self, api, *, ignored_nodes=(), ignore=lambda pod: False):
        self.ignored_nodes = set(ignored_nodes)
        self.ignore = ignore
        self._api = api
        self._due = {}  # By UID.
        self._stopped = threading.Event()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stopped.set()
        self._worker.join()

    def _watch(self):
        bound = "/api/v1/pods?fieldSelector=spec.nodeName!="
        while not self._stopped.wait(0.05):
            with suppress(OSError, HttpError):
                listed = self._api.request("GET", bound)
                self._due = {pod["metadata"]["uid"]: pod for pod in listed["items"] if _needs_work(pod)}
                version = listed["metadata"]["resourceVersion"]
                for line in self._api.endpoint.lines(f"{bound}&watch=true&resourceVersion={version}"):
                    event = orjson.loads(line)
                    if self._stopped.is_set() or event.get("type", "ERROR") == "ERROR":
                        break
                    pod = event["object"]
                    if event["type"] != "DELETED" and _needs_work(pod):
                        self._due[pod["metadata"]["uid"]] = pod
                    else:
                        self._due.pop(pod["metadata"]["uid"], None)

    def _work(self):
        done = set()
        while not self._stopped.wait(0.01):
            for uid, pod in self._due.copy().items():
                step = (uid, pod["metadata"]["resourceVersion"])
                if self._stopped.is_set():
                    return
                if step in done or pod["spec"]["nodeName"] in self.ignored_nodes or self.ignore(pod):
                    continue
                with suppress(OSError, HttpError):
                    self._advance(pod)
                    done.add(step)

    def _advance(self, pod):
        metadata = pod["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        if "deletionTimestamp" in metadata:
            self._api.delete("pods", name, namespace, uid=metadata["uid"])
        else:
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": _running(pod)}
            self._api.patch("pods", name, patch, namespace, subresource="status")


def _needs_work(pod):
    metadata = pod["metadata"]
    if "deletionTimestamp" in metadata:
        return metadata.get("deletionGracePeriodSeconds") != 0
    return pod["status"]["phase"] == "Pending"


def _running(pod):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    kinds = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    started = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "podIP": "10.{}.{}.{}".format(*bytes.fromhex(pod["metadata"]["uid"][:6])),  # Endpoints need one.
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "imageID": "", **started}
            for container in pod["spec"]["containers"]
        ],
    }
