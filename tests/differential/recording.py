"""Watches one play's objects, and turns their changes into the oracle's moments."""

import math
import re
import threading
import time
from bisect import bisect_right
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import orjson

from tests.differential.history import FIRST_DAEMON_SIZE
from tests.differential.oracle import Cluster, Pod
from tests.harness.volumes import selected_node

REVISION = "example.com/revision"
PLAY = "example.com/play"
DAEMON = "example.com/daemon"
DEVICES = "example.com/devices"  # This label says how many a node has, or a pod claims.
# What kube-scheduler's own filters say in these histories. Any other reason is Berth's.
_OWN_REASON = re.compile(
    r"Insufficient cpu$|.*(Pod's node affinity|untolerated taint|satisfy plugin|volume|Volume)"
    r"|cannot allocate all claims|resourceclaim not available"
)
_VETO = "no candidate node for preemption"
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
        self._changes, self._states = [], [(0, self.now)]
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
        # A deletion that loses a race with another is answered with an empty object.
        if written and written["kind"] in _RESOURCES and "resourceVersion" in written["metadata"]:
            self._written[written["kind"]] = int(written["metadata"]["resourceVersion"])

    def has_caught_up(self):
        return all(self._seen[kind] >= version for kind, version in self._written.items())

    @property
    def version(self):
        return max(self._seen.values())

    def since(self, version):
        """The state at this version, and each that has followed."""
        with self._lock:
            first = bisect_right(self._states, version, key=itemgetter(0)) - 1
            return [state for _, state in self._states[first:]]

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
                        self._states.append((self.version, self.now))

    def _after(self, cluster, change):
        body, name = change.body, change.body["metadata"]["name"]
        match body["kind"]:
            case "Pod" if change.deleted:
                return cluster.after_deleting(name, change.at)
            case "Pod":
                return replace(cluster, pods=cluster.pods | {name: self._pod(body, change.at)})
            case "Node" if change.deleted:
                nodes = {each: cpu for each, cpu in cluster.nodes.items() if each != self._short(name)}
                return replace(cluster, nodes=nodes, daemon_nodes=cluster.daemon_nodes & frozenset(nodes))
            case "Node" if not body["spec"].get("taints"):
                cpu = _millicores(body["status"]["allocatable"]["cpu"])
                selected = {self._short(name)} if DAEMON in body["metadata"]["labels"] else set()
                nodes = cluster.nodes | {self._short(name): cpu}
                devices = cluster.devices | {self._short(name): _devices(body)}
                return replace(
                    cluster, nodes=nodes, daemon_nodes=cluster.daemon_nodes | selected, devices=devices
                )
            case "PersistentVolumeClaim" if node := selected_node(body):
                return replace(cluster, selected=cluster.selected | {name: self._short(node)})
            case "DaemonSet":
                template = body["spec"]["template"]
                cpu = _cpu(template["spec"], "requests") or FIRST_DAEMON_SIZE
                revision = template["metadata"]["annotations"][REVISION]
                return replace(cluster, daemon_cpu=cpu, daemon_revision=revision)
        return cluster

    def _pod(self, body, at):
        metadata, spec, status = body["metadata"], body["spec"], body["status"]
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        message = conditions.get("PodScheduled", {}).get("message", "")
        return Pod(
            metadata["name"],
            cpu=_cpu(spec, "requests"),
            limit=_cpu(spec, "limits") or _cpu(spec, "requests"),
            priority=spec["priority"],
            queued="queue" in metadata.get("labels", {}),
            devices=_devices(body),
            daemon_of=self._short(_pinned_node(spec)),
            revision=metadata.get("annotations", {}).get(REVISION),
            bound_to=self._short(spec.get("nodeName")),
            nominated_to=self._short(status.get("nominatedNodeName")),
            tried="PodScheduled" in conditions,
            terminating="deletionTimestamp" in metadata,
            preempted=conditions.get("DisruptionTarget", {}).get("reason") == "PreemptionByScheduler",
            refusal=refusal_in(message),
            lacked_devices_at=at if lacks_devices(message) else math.inf,
        )

    def _short(self, node):
        return node and node.removeprefix(f"{self._namespace}-")


def refusal_in(message):
    """The part of kube-scheduler's message about an unschedulable pod that an extender has caused."""
    if _VETO in message:
        return _VETO
    found = re.match(r"0/\d+ nodes are available: \d+ (.*?)\.( |$)", message)
    reasons = re.split(r", \d+ ", found[1]) if found else []
    return next((each for each in reasons if not _OWN_REASON.match(each)), None)


def lacks_devices(message):
    return "cannot allocate all claims" in message.partition("preemption:")[0] and not refusal_in(message)


def _pinned_node(spec):
    if "affinity" not in spec:
        return None
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]


def _devices(body):
    return int(body["metadata"].get("labels", {}).get(DEVICES, 0))


def _cpu(spec, side):
    return _millicores(spec["containers"][0]["resources"].get(side, {}).get("cpu", "0"))


def _millicores(text):
    return int(text[:-1]) if text.endswith("m") else int(text) * 1000
