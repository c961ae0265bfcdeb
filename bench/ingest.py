"""What it costs to take pods in, measured in this process: a list, and a watch's events."""

import gc
import itertools
from collections.abc import Iterator
from statistics import median
from time import process_time

import orjson
from kubernetes.client import ApiClient

from bench.cluster import Fleet, Pod
from bench.results import Recorder
from extender.config.policy import Policy
from extender.kube.collection import EventReader
from extender.model.decoding import elements, members
from extender.model.events import Kind, ListBegan, ListEnded, listed, watched
from extender.state.cluster import Cluster

_PAGE_PODS = 100
_SAMPLE_EVERY = 30  # pages
_EVENTS_A_BLOCK = 900  # one turn of `churn`


def with_nodes(fleet: Fleet) -> Cluster:
    """A cluster that has listed all but its pods."""
    cluster = Cluster(Policy())
    for kind, items in (
        (Kind.NODE, fleet.nodes),
        (Kind.DAEMON_SET, fleet.daemon_sets),
        (Kind.DEVICE_CLASS, []),
    ):
        cluster.apply(ListBegan(kind))
        for item in items:
            cluster.apply(listed(kind, orjson.dumps(item)))
        cluster.apply(ListEnded(kind))
    return cluster


def loaded(fleet: Fleet) -> Cluster:
    cluster = with_nodes(fleet)
    cluster.apply(ListBegan(Kind.POD))
    for pod in fleet.pods:
        cluster.apply(listed(Kind.POD, pod.json()))
    cluster.apply(ListEnded(Kind.POD))
    cluster.settle()
    assert cluster.synced and len(cluster.pods) == len(fleet.pods)
    return cluster


def load_cost(fleet: Fleet, record: Recorder) -> None:
    """Berth takes every page from bytes into its ledger. The client only parses a sample of them."""
    pods = sorted(fleet.pods, key=lambda pod: pod.key)
    starts = range(0, len(pods), _PAGE_PODS)
    sampled = starts[::_SAMPLE_EVERY]
    cluster, client = with_nodes(fleet), ApiClient()
    ours, theirs, their_pods = 0.0, 0.0, 0
    client.deserialize(pods[0].json().decode(), "V1Pod", "application/json")  # builds its classes
    cluster.apply(ListBegan(Kind.POD))
    for start in starts:
        items = b",".join(pod.json() for pod in pods[start : start + _PAGE_PODS])
        page = b'{"kind":"PodList","apiVersion":"v1","metadata":{},"items":[%b]}' % items
        began = process_time()
        for raw in elements(members(page)["items"]):
            cluster.apply(listed(Kind.POD, raw))
        ours += process_time() - began
        if start in sampled:
            gc.disable()  # The client should not pay for collections over Berth's objects.
            began = process_time()
            their_pods += len(client.deserialize(page.decode(), "V1PodList", "application/json").items)
            theirs += process_time() - began
            gc.enable()
    began = process_time()
    cluster.apply(ListEnded(Kind.POD))
    cluster.settle()
    ours += process_time() - began
    assert len(cluster.pods) == len(pods)
    record.add("load", ours / len(pods) * 1e6, theirs / their_pods * 1e6, "Berth's includes the ledger")


def churn(fleet: Fleet) -> Iterator[tuple[str, Pod]]:
    """Pods start, restart a container and go, in equal numbers. At most 300 are there at once."""
    places = zip(itertools.cycle(fleet.workloads), itertools.cycle(fleet.names))
    while True:
        pods = [fleet.pod(*place) for place in itertools.islice(places, 300)]
        yield from (("ADDED", pod) for pod in pods)
        for workload, identity in pods:
            yield "MODIFIED", Pod(workload, identity._replace(digest=identity.digest[::-1]))
        yield from (("DELETED", pod) for pod in pods)


def event_cost(fleet: Fleet, record: Recorder, rounds: int) -> None:
    """The smaller cluster has a tenth of the nodes too, since DaemonSets alone would exceed its pods."""
    small = Fleet(max(1, len(fleet.nodes) // 10), len(fleet.pods) // 10)
    sides = [(loaded(each), churn(each), []) for each in (fleet, small)]
    gc.freeze()  # as the sidecar does after its first sync
    versions = itertools.count(2)
    for _ in range(10 * rounds):
        for cluster, events, costs in sides:
            lines = [_line(*event, next(versions)) for event in itertools.islice(events, _EVENTS_A_BLOCK)]
            reader, began = EventReader("watch"), process_time()
            for line in lines:
                for change, raw, _ in reader.feed(line):
                    cluster.apply(watched(Kind.POD, change, raw))
                cluster.settle()
            costs.append((process_time() - began) / len(lines) * 1e6)
            assert cluster.freshness.has_shown(listed(Kind.POD, raw).record), "the events were not applied"
    record.add("event", *(median(costs) for _, _, costs in sides))


def _line(change: str, pod: Pod, version: int) -> bytes:
    body = pod.json().replace(b'"resourceVersion":"1"', b'"resourceVersion":"%d"' % version)
    return b'{"type":"%b","object":%b}\n' % (change.encode(), body)
