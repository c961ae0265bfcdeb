"""How many GPUs a real kube-scheduler allocates, with and without Berth: python -m bench.gpu."""

import argparse
import itertools
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import yaml

from bench import results
from bench.gpu_workload import Size, Workload, through_claims, through_plugin, workloads
from bench.shapes import GPU, Json
from bench.stage import SHIPPED_FLAGS
from bench.tools import control_plane_folder
from tests.harness import Berth, ControlPlane, Proxy, wait_until
from tests.harness.components import SHIPPED_CONFIG

SHIPPED_QPS = yaml.safe_load(SHIPPED_CONFIG.read_text())["clientConnection"]["qps"]
WATCH_DELAY_SECONDS = 0.2
TARGET_PERCENT = 99
_POLL_SECONDS = 1  # A list of every pod is no small job for the API server.


def _most_allocated(**weights: int) -> Json:
    resources = [{"name": name, "weight": weight} for name, weight in weights.items()]
    arguments = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    return {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": arguments}]}]}


# These are kube-scheduler's options in each set-up.
SET_UPS: dict[str, Json] = {
    "default": {},
    "most-allocated": _most_allocated(cpu=1, memory=1),
    "most-allocated-gpu": _most_allocated(cpu=1, memory=1, **{GPU: 5}),
    "berth": {},
}
THROUGH = {"plugin": through_plugin, "claims": through_claims}


def allocate(plane: ControlPlane, workload: Workload, set_up: str, through: str) -> Json:
    """All pods wait before kube-scheduler starts, and it takes them in the order of their names."""
    nodes, pods = workload
    plane.wipe()
    for bodies in THROUGH[through](workload):
        plane.api.create_all(bodies)
    with ExitStack() as stack:
        stack.callback(plane.stop_components)
        if through == "claims":
            plane.start_controllers("resourceclaim-controller")
            wait_until(lambda: _have_claims(plane), 300, "every pod's claim to be made")
        berth = None
        if set_up == "berth":
            proxy = stack.enter_context(Proxy(plane))
            proxy.delay_watches(WATCH_DELAY_SECONDS)
            berth = stack.enter_context(Berth(kubeconfig=proxy.kubeconfig, policy={}, flags=SHIPPED_FLAGS))
        scheduler = plane.start_scheduler(berth and berth.url, qps=SHIPPED_QPS, **SET_UPS[set_up])
        stack.callback(plane.stop_components)  # It stops before Berth does.
        placed = wait_until(lambda: _final_places(plane, nodes, pods), 300, "every pod that fits to be bound")
        if berth:
            assert berth.metric("berth_stale_answers_total") == 0, "Berth was stale"
            assert "Skipping extender" not in scheduler.log(), "kube-scheduler went on without Berth"
    return {
        "gpus": 100 * sum(pod.gpus for pod in placed) / sum(node.gpus for node in nodes),
        "cpuOnlyPods": 100 * sum(not pod.gpus for pod in placed) / max(1, sum(not pod.gpus for pod in pods)),
    }


def _have_claims(plane: ControlPlane) -> bool:
    time.sleep(_POLL_SECONDS)
    asking = (pod for pod in plane.api.list("pods") if "resourceClaims" in pod["spec"])
    return all("resourceClaimStatuses" in pod["status"] for pod in asking)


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
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--scale", type=int, default=1, help="hundreds of nodes in the generated mixes")
    parser.add_argument("--trace", type=Path, metavar="FOLDER", help="add a trace's mixes (bench/README.md)")
    parser.add_argument("--mixes", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--set-ups", nargs="+", choices=SET_UPS, default=list(SET_UPS))
    parser.add_argument(
        "--through", nargs="+", choices=THROUGH, default=list(THROUGH), help="how GPUs are served"
    )
    options = parser.parse_args()
    try:
        mixes = workloads(options.scale, options.trace)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if unknown := set(options.mixes or ()) - set(mixes):
        parser.error(f"no mix is called {min(unknown)}: choose from {', '.join(mixes)}")
    runs = []
    with ControlPlane(control_plane_folder()) as plane:
        cases = itertools.product(options.through, options.seeds, options.mixes or mixes, options.set_ups)
        for through, seed, mix, set_up in cases:
            # A profile can't weigh the devices of claims.
            if (through, set_up) == ("claims", "most-allocated-gpu"):
                continue
            workload = mixes[mix](seed)
            outcome = allocate(plane, workload, set_up, through)
            name = mix if through == "plugin" else f"{mix}, by claims"
            runs.append({"mix": name, "seed": seed, "setUp": set_up, "nodes": len(workload.nodes), **outcome})
            print(f"{name}, seed {seed}, {set_up}: {outcome['gpus']:.2f}%", file=sys.stderr)
            results.save("gpu", {"runs": runs})
    print(table(runs))


def table(runs: list[Json]) -> str:
    """Gives the mean and the range over the seeds, and judges Berth's mean against the target."""
    lines = ["| Mix | Set-up | GPUs allocated | cpu-only pods bound | Target |", "|---|---|---|---|---|"]
    by_mix: dict[str, dict[str, list[Json]]] = {}
    for run in runs:
        by_mix.setdefault(run["mix"], {}).setdefault(run["setUp"], []).append(run)
    for mix, by_set_up in by_mix.items():
        means = {set_up: mean(run["gpus"] for run in own) for set_up, own in by_set_up.items()}
        stock = [value for set_up, value in means.items() if set_up != "berth"]
        for set_up, own in by_set_up.items():
            verdict = ""
            if stock and set_up == "berth":
                verdict = "met" if means[set_up] >= max(TARGET_PERCENT, *stock) else "**missed**"
            spans = " | ".join(_span([run[key] for run in own]) for key in ("gpus", "cpuOnlyPods"))
            lines.append(f"| {mix} | {set_up} | {spans} | {verdict} |")
    return "\n".join(lines)


def _span(values: list[float]) -> str:
    return f"{mean(values):.1f}% ({min(values):.1f} to {max(values):.1f})"


if __name__ == "__main__":
    main()
