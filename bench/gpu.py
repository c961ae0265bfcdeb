"""How many GPUs a real kube-scheduler allocates, with and without Berth: python -m bench.gpu."""

import argparse
import sys
import time
from contextlib import ExitStack

from bench import results
from bench.gpu_workload import MIXES, Size, as_node, as_pod, generate
from bench.shapes import GPU, Json
from bench.tools import control_plane_folder
from tests.harness import Berth, ControlPlane, Proxy, wait_until

POLICY = {"candidates": 1, "score": {"strategy": "pack"}}
WATCH_DELAY_SECONDS = 0.2
TARGET_PERCENT = 98
_POLL_SECONDS = 1  # A list of every pod is no small job for the API server.


def _most_allocated(**weights: int) -> Json:
    resources = [{"name": name, "weight": weight} for name, weight in weights.items()]
    arguments = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    return {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": arguments}]}]}


# Each has kube-scheduler's options, and Berth's policy if Berth takes part.
SET_UPS: dict[str, tuple[Json, Json | None]] = {
    "default": ({}, None),
    "MostAllocated": (_most_allocated(cpu=1, memory=1), None),
    "MostAllocated, GPU x 5": (_most_allocated(cpu=1, memory=1, **{GPU: 5}), None),
    "Berth": ({}, POLICY),
}


def allocate(plane: ControlPlane, nodes: list[Size], pods: list[Size], set_up: str) -> Json:
    """All pods wait before kube-scheduler starts, and it takes them in the order of their names."""
    options, policy = SET_UPS[set_up]
    plane.wipe()
    plane.api.create_all([as_node(*each) for each in enumerate(nodes)])
    plane.api.create_all([as_pod(*each) for each in enumerate(pods)])
    with ExitStack() as stack:
        berth = None
        if policy is not None:
            proxy = stack.enter_context(Proxy(plane))
            proxy.delay_watches(WATCH_DELAY_SECONDS)
            berth = stack.enter_context(Berth(kubeconfig=proxy.kubeconfig, policy=policy))
        scheduler = plane.start_scheduler(berth and berth.url, qps=5000, **options)
        stack.callback(plane.stop_components)
        placed = wait_until(lambda: _final_places(plane, nodes, pods), 300, "every pod that fits to be bound")
        if berth:
            assert berth.metric("berth_stale_answers_total") == 0, "Berth was stale"
            assert "Skipping extender" not in scheduler.log(), "kube-scheduler went on without Berth"
    return {
        "gpus": 100 * sum(pod.gpus for pod in placed) / sum(node.gpus for node in nodes),
        "cpuOnlyPods": 100 * sum(not pod.gpus for pod in placed) / sum(not pod.gpus for pod in pods),
    }


def _final_places(plane: ControlPlane, nodes: list[Size], pods: list[Size]) -> list[Size] | None:
    """The bound pods, once no other fits anywhere."""
    time.sleep(_POLL_SECONDS)
    free, placed, waiting = list(nodes), [], set()
    for pod in plane.api.list("pods"):
        size = pods[_number(pod["metadata"]["name"])]
        if name := pod["spec"].get("nodeName"):
            row = _number(name)
            free[row] = Size(*(room - need for room, need in zip(free[row], size, strict=True)))
            placed.append(size)
        else:
            waiting.add(size)
    fits = (
        all(need <= room for need, room in zip(pod, node, strict=True)) for pod in waiting for node in free
    )
    return None if any(fits) else placed


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--scale", type=int, default=1, help="hundreds of nodes")
    options = parser.parse_args()
    runs = []
    with ControlPlane(control_plane_folder()) as plane:
        for mix in MIXES:
            for seed in options.seeds:
                nodes, pods = generate(MIXES[mix], seed, options.scale)
                for set_up in SET_UPS:
                    outcome = allocate(plane, nodes, pods, set_up)
                    runs.append({"mix": mix, "seed": seed, "setUp": set_up, **outcome})
                    print(f"{mix}, seed {seed}, {set_up}: {outcome['gpus']:.1f}%", file=sys.stderr)
    results.save("gpu", {"nodes": len(nodes), "policy": POLICY, "runs": runs})
    _print_table(runs)


def _print_table(runs: list[Json]) -> None:
    def span(mix: str, set_up: str, key: str) -> str:
        values = [run[key] for run in runs if (run["mix"], run["setUp"]) == (mix, set_up)]
        return f"{sum(values) / len(values):.1f}% ({min(values):.1f} to {max(values):.1f})"

    print("| Mix | Scheduler | GPUs allocated | cpu-only pods bound |\n|---|---|---|---|")
    for mix in MIXES:
        for set_up in SET_UPS:
            print(f"| {mix} | {set_up} | {span(mix, set_up, 'gpus')} | {span(mix, set_up, 'cpuOnlyPods')} |")
    ours = {(run["mix"], run["seed"]): run["gpus"] for run in runs if run["setUp"] == "Berth"}
    met = all(ours[run["mix"], run["seed"]] >= max(TARGET_PERCENT, run["gpus"]) for run in runs)
    verdict = "met" if met else "MISSED"
    print(f"\nAt least {TARGET_PERCENT}%, and no fewer than any other set-up, in every run: {verdict}")
