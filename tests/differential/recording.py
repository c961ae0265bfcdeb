"""Watches one play's objects, and turns their changes into the oracle's moments."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import orjson

from tests.differential.history import FIRST_DAEMON_SIZE
from tests.differential.oracle import Cluster, Pod
from tests.harness.volumes import selected_node

REVISION = "example.com/revision"
PLAY = "example.com/play"
_RESOURCES = {
    "Node": "nodes",
    "Pod": "pods",
    "DaemonSet": "daemonsets",
    "PersistentVolumeClaim": "persistentvolumeclaims",
}


class _Change(NamedTuple):
    version: int  # All four resources are in one etcd, so this orders their changes.
    at: float
    body: dict
    deleted: bool


class Recording:
    """`now` is the latest moment. The play's namespace is also the prefix of its nodes, which is left out."""

    def __init__(self, api, namespace):
        self.now = Cluster()
        self._api, self._namespace = api, namespace
        self._changes = []
        self._seen, self._written = dict.fromkeys(_RESOURCES, 0), dict.fromkeys(_RESOURCES, 0)
        self._lock = threading.Lock()
        self._stopped = False
        for kind, resource in _RESOURCES.items():
            path = api.path(resource, None, namespace)
            version = api.request("GET", path, limit=1)["metadata"]["resourceVersion"]
            threading.Thread(target=self._watch, args=[kind, path, version], daemon=True).start()

    def stop(self):
        self._stopped = True

    def expect(self, written):
        if written and written["kind"] in _RESOURCES:
            self._written[written["kind"]] = int(written["metadata"]["resourceVersion"])

    def has_caught_up(self):
        return all(self._seen[kind] >= version for kind, version in self._written.items())

    @property
    def version(self):
        return max(self._seen.values())

    def moments(self):
        """Every state in its true order, as (resourceVersion, when it was seen, Cluster)."""
        with self._lock:
            changes = sorted(self._changes, key=lambda change: change.version)
        found = [(0, 0.0, Cluster())]
        for change in changes:
            found.append((change.version, change.at, self._after(found[-1][2], change)))
        return found

    def _watch(self, kind, path, version):
        own = f"&labelSelector={PLAY}={self._namespace}" if kind == "Node" else ""
        while not self._stopped:
            with suppress(TimeoutError):
                for line in self._api.endpoint.lines(f"{path}?watch=true&resourceVersion={version}{own}"):
                    if self._stopped:
                        return
                    event = orjson.loads(line)
                    assert event["type"] != "ERROR", event
                    version = int(event["object"]["metadata"]["resourceVersion"])
                    change = _Change(version, time.monotonic(), event["object"], event["type"] == "DELETED")
                    with self._lock:
                        self._changes.append(change)
                        self.now = self._after(self.now, change)
                        self._seen[kind] = version

    def _after(self, cluster, change):
        body, name = change.body, change.body["metadata"]["name"]
        match body["kind"]:
            case "Pod" if change.deleted:
                return cluster.without([name])
            case "Pod":
                return replace(cluster, pods=cluster.pods | {name: self._pod(body)})
            case "Node" if not body["spec"].get("taints"):
                cpu = _millicores(body["status"]["allocatable"]["cpu"])
                return replace(cluster, nodes=cluster.nodes | {self._short(name): cpu})
            case "PersistentVolumeClaim" if node := selected_node(body):
                return replace(cluster, selected=cluster.selected | {name: self._short(node)})
            case "DaemonSet":
                template = body["spec"]["template"]
                cpu = _cpu(template["spec"], "requests") or FIRST_DAEMON_SIZE
                revision = template["metadata"]["annotations"][REVISION]
                return replace(cluster, daemon_cpu=cpu, daemon_revision=revision)
        return cluster

    def _pod(self, body):
        metadata, spec, status = body["metadata"], body["spec"], body["status"]
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        return Pod(
            metadata["name"],
            cpu=_cpu(spec, "requests"),
            limit=_cpu(spec, "limits") or _cpu(spec, "requests"),
            priority=spec["priority"],
            queued="queue" in metadata.get("labels", {}),
            daemon_of=self._short(_pinned_node(spec)),
            revision=metadata.get("annotations", {}).get(REVISION),
            bound_to=self._short(spec.get("nodeName")),
            nominated_to=self._short(status.get("nominatedNodeName")),
            tried="PodScheduled" in conditions,
            terminating="deletionTimestamp" in metadata,
            preempted=conditions.get("DisruptionTarget", {}).get("reason") == "PreemptionByScheduler",
        )

    def _short(self, node):
        return node and node.removeprefix(f"{self._namespace}-")


def _pinned_node(spec):
    if "affinity" not in spec:
        return None
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]


def _cpu(spec, side):
    return _millicores(spec["containers"][0]["resources"].get(side, {}).get("cpu", "0"))


def _millicores(text):
    return int(text[:-1]) if text.endswith("m") else int(text) * 1000
