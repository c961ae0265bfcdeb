"""What a fork with ten changes costs on a large cluster, against one a tenth of its size."""

from statistics import median
from time import perf_counter

from msgspec.structs import replace

from bench.cluster import Fleet
from bench.ingest import loaded


def ten_changes(cluster):
    nodes = list(cluster.nodes.values())[:6]
    pods = [pod for pod in cluster.pods.values() if not pod.daemon_set][:6]
    daemon = next(pod for pod in cluster.pods.values() if pod.daemon_set)
    added = replace(nodes[0], name="added", uid="added")

    def fork():
        with cluster.fork() as future:
            for pod in (*pods[:3], daemon):
                future.remove_pod(pod.uid)
            for pod, node in zip(pods[3:], nodes[1:4], strict=True):
                future.place(pod, node.name)
            future.remove_node(nodes[4].name)
            future.put_node(replace(nodes[5], unschedulable=True))
            future.put_node(added)

    return fork


def test_fork(benchmark, record, rounds, stage):
    fleet = stage.fleet
    large = ten_changes(loaded(fleet))
    small = ten_changes(loaded(Fleet(nodes=len(fleet.nodes) // 10, pods=len(fleet.pods) // 10)))
    small_seconds = []

    def between():
        small()
        began = perf_counter()
        small()
        small_seconds.append(perf_counter() - began)
        large()

    benchmark.pedantic(large, setup=between, rounds=100 * rounds)
    short = len(fleet.nodes) < 5000
    record.add("fork", benchmark.stats.stats.median * 1e6, median(small_seconds) * 1e6, short=short)
