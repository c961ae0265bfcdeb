"""Seeded GPU workloads that ask for every GPU of a mixed cluster: generated ones, and a real trace."""

import csv
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.shapes import GPU, Json
from tests.harness import devices, objects


class Size(NamedTuple):
    millicores: int
    mebibytes: int
    gpus: int


class Workload(NamedTuple):
    nodes: list[Size]
    pods: list[Size]  # These are in their order of arrival.


def _size(cpu: int, gibibytes: int, gpus: int) -> Size:
    return Size(cpu * 1000, gibibytes * 1024, gpus)


# How many of each node a cluster of 100 has. The shapes are those of common cloud machines.
NODES = {
    _size(96, 768, 8): 15,
    _size(96, 384, 8): 25,
    _size(48, 192, 4): 15,
    _size(32, 256, 2): 15,
    _size(16, 64, 1): 10,
    _size(64, 256, 0): 20,
}


class Mix(NamedTuple):
    gpu_shares: dict[int, float]  # Pods that ask for each number of GPUs have this share of them all.
    cpu_only_share: float  # Pods that ask for no GPU have this share of the cluster's cpu.
    cpu_a_gpu: tuple[int, ...] = (4, 6, 8, 8, 10, 12)
    gibibytes_a_cpu: tuple[int, ...] = (2, 3, 4, 4)
    large_pods_late: bool = False


# GPU pods usually take 52% of the cpu. The cpu-only nodes have 19%, so beyond that others must help out.
MIXES = {
    "cpu-heavy": Mix({8: 0.1, 4: 0.1, 2: 0.2, 1: 0.6}, 0.3),
    "multi-gpu-heavy": Mix({8: 0.4, 4: 0.25, 2: 0.15, 1: 0.2}, 0.1),
    "whole-nodes": Mix({8: 0.65, 4: 0.05, 1: 0.3}, 0.2, cpu_a_gpu=(3, 8, 11, 11, 12)),
    "lopsided": Mix({8: 0.35, 4: 0.1, 2: 0.1, 1: 0.45}, 0.2, cpu_a_gpu=(3, 4, 11, 11, 12, 19)),
    "odd-sizes": Mix({6: 0.2, 5: 0.15, 3: 0.25, 2: 0.15, 1: 0.25}, 0.2),
    "memory-heavy": Mix({8: 0.25, 4: 0.15, 2: 0.2, 1: 0.4}, 0.15, gibibytes_a_cpu=(2, 4, 6, 8)),
    "large-pods-late": Mix({8: 0.45, 4: 0.15, 2: 0.1, 1: 0.3}, 0.2, large_pods_late=True),
}
_CPU_ONLY = (2, 4, 8, 8, 16, 32)
_MOST_CPU = 88
_TRACE_NODES_STEP = 5


def workloads(scale: int = 1, trace: Path | None = None) -> dict[str, Callable[[int], Workload]]:
    """Each takes a seed. `trace` is a folder with nodes.csv and a pods_NAME.csv for each mix."""
    found = {name: partial(generate, mix, scale=scale) for name, mix in MIXES.items()}
    if trace is None:
        return found
    nodes = _read_sizes(trace / "nodes.csv", "gpu")[::_TRACE_NODES_STEP]
    files = sorted(trace.glob("pods_*.csv"))
    if not files:
        raise ValueError(f"{trace} has no pods_NAME.csv")
    return found | {
        f"{trace.name}-{file.stem.removeprefix('pods_')}": partial(_draw, nodes, _read_sizes(file, "num_gpu"))
        for file in files
    }


def generate(mix: Mix, seed: int, scale: int = 1) -> Workload:
    chance = random.Random(seed)
    nodes = [size for size, count in NODES.items() for _ in range(count * scale)]
    chance.shuffle(nodes)

    def sized(cpu: int, gpus: int) -> Size:
        cpu = min(cpu, _MOST_CPU)
        return _size(cpu, cpu * chance.choice(mix.gibibytes_a_cpu), gpus)

    pods: list[Size] = []
    total = sum(node.gpus for node in nodes)
    for gpus, share in mix.gpu_shares.items():
        count = int(total * share / gpus) if gpus > 1 else total - sum(pod.gpus for pod in pods)
        pods += [sized(gpus * chance.choice(mix.cpu_a_gpu), gpus) for _ in range(count)]
    millicores = mix.cpu_only_share * sum(node.millicores for node in nodes)
    while millicores > 0:
        pods.append(sized(chance.choice(_CPU_ONLY), 0))
        millicores -= pods[-1].millicores
    chance.shuffle(pods)
    if mix.large_pods_late:
        pods.sort(key=lambda pod: chance.random() + pod.gpus / 16)
    return Workload(nodes, pods)


def _draw(nodes: list[Size], listed: list[Size], seed: int) -> Workload:
    """Takes the trace's pods in a random order, until they ask for as many GPUs as there are."""
    pods, wanted = [], sum(node.gpus for node in nodes)
    for pod in random.Random(seed).sample(listed, len(listed)):
        if wanted <= 0:
            break
        pods.append(pod)
        wanted -= pod.gpus
    return Workload(nodes, pods)


def _read_sizes(file: Path, gpus: str) -> list[Size]:
    columns = "cpu_milli", "memory_mib", gpus
    with file.open(encoding="utf-8-sig", newline="") as text:
        rows = csv.DictReader(text)
        try:
            sizes = [Size(*(int(row[column]) for column in columns)) for row in rows]
        except (KeyError, TypeError, ValueError):
            wanted = ", ".join(columns)
            raise ValueError(f"{file}, line {rows.line_num}: expected whole numbers for {wanted}") from None
    if not any(size.gpus for size in sizes):
        raise ValueError(f"{file} has no row with a GPU")
    return sizes


def _as_node(number: int, size: Size, **options: object) -> Json:
    return objects.node(f"node-{number:04}", **_amounts(size), **options)


def _as_pod(number: int, size: Size, **options: object) -> Json:
    return objects.pod(f"pod-{number:05}", **_amounts(size), **options)


def through_plugin(workload: Workload) -> tuple[list[Json], list[Json]]:
    """Returns what must exist first, and the pods. The nodes list their GPUs, as a device plugin has it."""
    nodes = [_as_node(number, size, resources=_gpus(size)) for number, size in enumerate(workload.nodes)]
    return nodes, [_as_pod(number, size, requests=_gpus(size)) for number, size in enumerate(workload.pods)]


def through_claims(workload: Workload) -> tuple[list[Json], list[Json]]:
    """The same, with a ResourceSlice for each node's GPUs and a claim from a template for each pod's."""
    first, pods = [devices.device_class()], []
    for number, size in enumerate(workload.nodes):
        first.append(node := _as_node(number, size))
        first += [devices.resource_slice(node["metadata"]["name"], size.gpus)] if size.gpus else []
    first += (devices.claim_template(f"gpus-{n}", n) for n in {pod.gpus for pod in workload.pods} - {0})
    for number, size in enumerate(workload.pods):
        claims = {"resourceClaims": devices.from_templates(f"gpus-{size.gpus}")} if size.gpus else {}
        pods.append(_as_pod(number, size, **claims))
    return first, pods


def _amounts(size: Size) -> Json:
    return {"cpu": f"{size.millicores}m", "memory": f"{size.mebibytes}Mi"}


def _gpus(size: Size) -> Json:
    return {GPU: str(size.gpus)} if size.gpus else {}
