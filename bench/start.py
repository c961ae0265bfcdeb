"""The time that the shipped sidecar takes to be ready, and its peak memory, beside kube-scheduler's."""

import itertools
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import orjson
import psutil

from bench import shapes
from bench.caller import Caller, offers, request
from bench.cluster import POOL, Fleet, Pod, Workload
from bench.results import Recorder
from bench.shapes import Json
from bench.stage import SHIPPED_FLAGS, TIMEOUT_SECONDS, Stage, in_sync, key_of, say
from tests.harness import Berth, Process, wait_until
from tests.harness.proxy import Proxy

OLD_REVISIONS = 3  # of each Deployment
PASSING_FOR_A_NODE = 5  # workloads that come and go
_AT_ONCE = 250
_PICKY_EVERY = 50  # Few workloads prefer nodes that no other does.
_OFFERED = 500  # kube-scheduler's sample of 5,000 nodes
_RELISTED = {"pods", "nodes", "daemonsets", "replicasets", "services"}
_FOLDERS = {"ReplicaSet": "replicasets", "Service": "services/specs"}


def time_and_memory(stage: Stage, record: Recorder, rounds: int) -> None:
    owners = dict(map(_entry, stage.fleet.owners(OLD_REVISIONS)))
    stage.storage.put(owners.items())
    # A list that names no version waits until the API server has taken in every write.
    for path in ("/apis/apps/v1/replicasets?limit=1", "/api/v1/services?limit=1"):
        wait_until(partial(stage.plane.api.endpoint.answers, path), TIMEOUT_SECONDS, "the owners")
    say(f"wrote {len(owners):,} ReplicaSets and Services into etcd")
    try:
        _memory(stage, record, *_starts(stage, record, rounds))
    finally:
        stage.storage.delete(owners)


def _starts(stage: Stage, record: Recorder, rounds: int) -> tuple[float, float]:
    """Returns the highest peak of Berth's, and of kube-scheduler's."""
    ours, theirs, cpu, our_peaks, their_peaks = [], [], [], [], []
    for _ in range(rounds):
        began = time.monotonic()
        with _as_shipped(stage.plane.kubeconfig) as berth:
            berth.wait_for(berth.ready, "to be ready", TIMEOUT_SECONDS)
            ours.append(time.monotonic() - began)
            cpu.append(sum(psutil.Process(berth.pid).cpu_times()[:2]))
            assert berth.metric("berth_pods") == len(stage.fleet.pods), "Berth was ready without every pod"
            our_peaks.append(_peak_megabytes(berth))
        began = time.monotonic()
        with stage.plane.start_scheduler() as scheduler:
            theirs.append(time.monotonic() - began)
            their_peaks.append(_peak_megabytes(scheduler))
        say(
            f"ready: Berth in {ours[-1]:.1f} s ({our_peaks[-1]:.0f} MB), kube-scheduler in {theirs[-1]:.1f} s"
        )
    spread = f"{min(ours):.1f} to {max(ours):.1f} s, against {min(theirs):.1f} to {max(theirs):.1f}"
    record.add("ready", median(ours), median(theirs), f"{spread}; Berth used {median(cpu):.1f} s of cpu")
    return max(our_peaks), max(their_peaks)


def _memory(stage: Stage, record: Recorder, ours: float, theirs: float) -> None:
    # Only a proxy can expire a watch on demand, so the relist has a Berth of its own.
    with Proxy(stage.plane) as proxy, _as_shipped(proxy.kubeconfig) as berth:
        stage.wait_for_pods(berth)
        began = time.monotonic()
        _relist(proxy, berth)
        notes = f"the relist took {time.monotonic() - began:.0f} s; kube-scheduler's is after one list"
        record.add("memory", max(ours, _peak_megabytes(berth)), theirs, notes)
        say(f"relisted: {_peak_megabytes(berth):.0f} MB")
        count = PASSING_FOR_A_NODE * len(stage.fleet.nodes)
        _come_and_go(stage, berth, itertools.islice(passing_workloads(stage.fleet), count))
        say(f"{count:,} workloads have gone: {_peak_megabytes(berth):.0f} MB")
        _relist(proxy, berth)
        record.add("memory-churn", _peak_megabytes(berth), theirs, f"{count:,} workloads, and then a relist")


def _as_shipped(kubeconfig: Path) -> Berth:
    """This is the chart's policy. The recipe for kubeadm starts in shadow mode."""
    return Berth(kubeconfig=kubeconfig, policy={}, flags=SHIPPED_FLAGS, wait=False)


def _relist(proxy: Proxy, berth: Berth) -> None:
    wait_until(lambda: all(map(proxy.open_watches, _RELISTED)), what="Berth to watch")
    seen, relists = len(proxy.requests), berth.metric("berth_relists_total", resource="pods")
    proxy.expire_watches(*_RELISTED)
    wait_until(
        lambda: {each.resource for each in proxy.requests[seen:] if each.watch} >= _RELISTED,
        TIMEOUT_SECONDS,
        "Berth to watch again",
    )
    assert berth.metric("berth_relists_total", resource="pods") > relists


def passing_workloads(fleet: Fleet) -> Iterator[Workload]:
    """Each has its own labels, image and size. Most also have their own rule about where to go."""
    for number in itertools.count():
        workload = fleet.workload()
        workload.spec["containers"][0]["resources"]["requests"]["memory"] = f"{100_000 + number}Ki"
        own = {"labelSelector": {"matchLabels": {"app": workload.metadata["labels"]["app"]}}}
        apart = {"weight": 100, "podAffinityTerm": own | {"topologyKey": "kubernetes.io/hostname"}}
        even = own | {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone"}
        pools = {"key": POOL, "operator": "In", "values": ["general", f"pool-{number}"]}
        liked = {"weight": 10, "preference": {"matchExpressions": [pools]}}
        rules = (
            {},
            {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}}},
            {"topologySpreadConstraints": [even | {"whenUnsatisfiable": "ScheduleAnyway"}]},
        )
        picky = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [liked]}}}
        workload.spec |= rules[number % 3] if number % _PICKY_EVERY else picky
        yield workload


def _come_and_go(stage: Stage, berth: Berth, workloads: Iterator[Workload]) -> None:
    """Each workload gets a ReplicaSet and a pod, which passes filter and is bound. Then both are deleted."""
    fleet, storage = stage.fleet, stage.storage
    offered = offers(fleet.names, min(_OFFERED, len(fleet.names)))
    while batch := list(itertools.islice(workloads, _AT_ONCE)):
        owners = dict(_entry(shapes.replica_set(each.metadata, each.spec, 1)) for each in batch)
        pods = list(map(fleet.pod, batch))
        storage.put([*owners.items(), *map(stage.entry, pods)])
        berth.wait_for(
            lambda: berth.metric("berth_pods") == len(fleet.pods) + len(pods),  # noqa: B023
            "to see the new pods",
            TIMEOUT_SECONDS,
        )
        with in_sync(berth), Caller(berth.port) as caller:
            nodes = [_filter(caller, pod, next(offered)) for pod in pods]
        bound = (Pod(each, own._replace(node=node)) for (each, own), node in zip(pods, nodes, strict=True))
        storage.put(map(stage.entry, bound))
        storage.delete([*map(key_of, pods), *owners])
        stage.wait_for_pods(berth)


def _filter(caller: Caller, pod: Pod, names: list[str]) -> str:
    return orjson.loads(caller.send(request("filter", pod.json(), names))[1])["NodeNames"][0]


def _entry(body: Json) -> tuple[str, bytes]:
    metadata = body["metadata"]
    return f"{_FOLDERS[body['kind']]}/{metadata['namespace']}/{metadata['name']}", orjson.dumps(body)


def _peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
