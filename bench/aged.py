"""Aged clusters: filled by spreading, and then thinned. Only resources count in them."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import orjson

from bench.shapes import Json
from extender.model.kinds import Kind

Size = tuple[int, ...]  # millicores, MiB, GPUs and pods
THINNED = 0.3
_CPUS = (100, 250, 250, 500, 500, 1000, 1000, 2000, 4000)
_MIB_FOR_A_CPU = (1024, 2048, 4096, 4096, 8192)
_MISSES_WHEN_FULL = 20


class Aged(NamedTuple):
    name: str
    nodes: np.ndarray  # a row for each node
    pods: np.ndarray
    homes: np.ndarray
    apps: np.ndarray  # The pods of one application have one size.

    def free(self) -> np.ndarray:
        free = self.nodes.copy()
        np.subtract.at(free, self.homes, self.pods)
        return free


def spread(nodes: np.ndarray, free: np.ndarray, size: np.ndarray, rng: Random) -> int | None:
    """kube-scheduler's LeastAllocated and BalancedAllocation, with ties broken at random."""
    fitting = np.flatnonzero((free >= size).all(axis=1))
    if not len(fitting):
        return None
    left = (free[fitting, :2] - size[:2]) / nodes[fitting, :2]
    scores = (left * 100).astype(int).sum(axis=1) // 2 + (100 - 50 * abs(left[:, 0] - left[:, 1])).astype(int)
    return int(rng.choice(fitting[scores == scores.max()]))


def generated(count: int, seed: int, *, mixed: bool = False, pods_each: int | None = None) -> Aged:
    """With `pods_each`, nodes are large enough for about that many pods after the thinning."""
    rng = Random(seed)
    cpus = [rng.choice((8, 16, 32)) if mixed else 16 for _ in range(count)]
    nodes = [(cpu * 1000, cpu * 4096, 0, 110) for cpu in ([52] * count if pods_each else cpus)]

    def pods() -> Iterator[tuple[int, Size]]:
        for app in range(10**9):
            cpu = rng.choice(_CPUS)
            size = cpu, cpu * rng.choice(_MIB_FOR_A_CPU) // 1000, 0, 1
            yield from [(app, size)] * rng.choice((1, 2, 3, 5, 10, 40 if pods_each else 5))

    most = pods_each and round(count * pods_each / (1 - THINNED))
    return _age(f"generated, {'three sizes' if mixed else 'one size'}", nodes, pods(), rng, most)


def from_trace(folder: Path, pods_file: str, count: int, seed: int) -> Aged:
    def rows(name: str) -> list[Size]:
        with (folder / name).open() as file:
            return [tuple(map(int, row)) for row in list(csv.reader(file))[1:]]

    rng, sizes = Random(seed), rows(pods_file)
    nodes = [(*each, 110) for each in rng.sample(rows("nodes.csv"), count)]
    apps = {size: number for number, size in enumerate(sorted(set(sizes)))}
    pods = ((apps[size], (*size, 1)) for size in rng.choices(sizes, k=100 * count))
    return _age(f"openb {pods_file.removeprefix('pods_').removesuffix('.csv')}", nodes, pods, rng)


def _age(
    name: str, sizes: list[Size], pods: Iterator[tuple[int, Size]], rng: Random, most: int | None = None
) -> Aged:
    nodes, placed, misses = np.array(sizes), [], 0
    free = nodes.copy()
    for app, size in pods:
        if misses >= _MISSES_WHEN_FULL or len(placed) == most:
            break
        # Scoring every node for each of 200,000 pods would take longer than the benchmark.
        some = slice(start := rng.randrange(0, len(nodes), 100), start + 100)
        if (at := spread(nodes[some], free[some], np.array(size), rng)) is None:
            misses += not most
            continue
        free[start + at] -= size
        placed.append((size, start + at, app))
    kept = rng.sample(placed, round(len(placed) * (1 - THINNED)))
    return Aged(name, nodes, *map(np.array, zip(*kept, strict=True)))


def write_snapshot(aged: Aged, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b'{"kind":"List","items":[')
        for number, item in enumerate(_objects(aged)):
            file.write(b"," * bool(number) + orjson.dumps(item))
        file.write(b"]}")


def _amounts(size: list[int]) -> Json:
    return {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi"} | ({"nvidia.com/gpu": size[2]} if size[2] else {})


def _objects(aged: Aged) -> Iterator[Json]:
    ready = [{"type": "Ready", "status": "True"}]
    for number, size in enumerate(aged.nodes.tolist()):
        metadata = {"name": f"n{number}", "labels": {"kubernetes.io/hostname": f"n{number}"}}
        status = {"allocatable": _amounts(size) | {"pods": size[3]}, "conditions": ready}
        yield {"kind": "Node", "metadata": metadata, "status": status}
    replicas = Counter(aged.apps.tolist())
    for number, (size, home, app) in enumerate(zip(*(each.tolist() for each in aged[2:]), strict=True)):
        name, labels = f"app{app}", {"app": f"app{app}"}
        hashed = labels | {"pod-template-hash": "1"}
        spec = {"containers": [{"name": "main", "image": "app", "resources": {"requests": _amounts(size)}}]}
        if count := replicas.pop(app, 0):
            strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}
            for kind, metadata, own, more in (
                ("Deployment", {"name": name, "uid": name}, labels, {"strategy": strategy}),
                (
                    "ReplicaSet",
                    {"name": f"{name}-1", "uid": f"{name}-1"} | _owned("Deployment", name),
                    hashed,
                    {},
                ),
            ):
                template = {"metadata": {"labels": own}, "spec": spec}
                body = {"replicas": count, "selector": {"matchLabels": own}, "template": template} | more
                yield {"kind": kind, "metadata": metadata | {"namespace": "default"}, "spec": body}
        metadata = {"name": f"p{number}", "namespace": "default", "uid": f"p{number}", "labels": hashed}
        yield {
            "kind": "Pod",
            "metadata": metadata | _owned("ReplicaSet", f"{name}-1"),
            "spec": spec | {"nodeName": f"n{home}"},
            "status": {"phase": "Running", "conditions": ready},
        }
    for kind in set(Kind) - {Kind.NODE, Kind.POD, Kind.DEPLOYMENT, Kind.REPLICA_SET}:
        yield {"apiVersion": kind.served.api_version, "kind": f"{kind.value}List", "items": []}


def _owned(kind: str, name: str) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}
