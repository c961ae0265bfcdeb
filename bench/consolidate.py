"""`berth consolidate` on aged clusters, beside HiGHS and a model of Karpenter's rule, and its speed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

import highspy
import numpy as np

from bench import results
from bench.aged import Aged, from_trace, generated, spread, write_snapshot
from bench.shapes import Json

BERTH = Path(sys.executable).with_name("berth")
TARGET_RATIO, TARGET_EXCESS = 10, 0.02
SCHEDULERS = {"sidecar": ("--policy", "-"), "stock": ()}


class Result(NamedTuple):
    kept: int
    moves: int


def karpenter(aged: Aged, *, steered: bool) -> Result:
    """Deletes the longest run of the nodes with the fewest pods that first fit can place, or else one node.

    Steered, the pods land as it simulated. If not, the scheduler places them, and a node is bought again
    where one is left Pending.
    """
    homes, free, rng = aged.homes.copy(), aged.free(), Random(0)
    live, moves, bought = set(range(len(aged.nodes))), 0, set()

    def landing(nodes: list[int], *, first_fit: bool) -> dict[int, int] | None:
        room, places = free.copy(), {}
        room[nodes] = -1
        pods = sorted(np.flatnonzero(np.isin(homes, nodes)).tolist(), key=lambda p: (*-aged.pods[p, :2],))
        for pod in pods if first_fit else rng.sample(pods, len(pods)):
            size = aged.pods[pod]
            fits = (room >= size).all(axis=1)
            if not fits.any():
                return None
            places[pod] = int(fits.argmax()) if first_fit else spread(aged.nodes, room, size, rng)
            room[places[pod]] -= size
        return places

    while True:
        order = sorted(live - bought, key=lambda node: ((homes == node).sum(), node))
        low, high = 1, min(len(order), max(len(live) // 10, 1))
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (
                (low, middle - 1) if landing(order[:middle], first_fit=True) is None else (middle, high)
            )
        runs = (order[:low], *([node] for node in order))
        nodes = next((each for each in runs if each and landing(each, first_fit=True) is not None), None)
        if nodes is None:
            return Result(len(live), moves)
        moves += int(np.isin(homes, nodes).sum())
        while (places := landing(nodes, first_fit=steered)) is None:
            if len(nodes) == 1:
                bought.add(nodes[0])
            nodes = nodes[:-1]
        for pod, node in places.items():
            homes[pod] = node
            free[node] -= aged.pods[pod]
        free[nodes] = -1
        live -= set(nodes)


def solver(aged: Aged, seconds: float) -> Result:
    """The fewest nodes and then the fewest moves, where only the pods of emptied nodes move."""
    sizes, kinds = np.unique(aged.pods, axis=0, return_inverse=True)
    free, count = aged.free(), len(aged.nodes)
    held = np.zeros((len(sizes), count), dtype=int)
    np.add.at(held, (kinds, aged.homes), 1)
    model = highspy.Highs()
    for option, value in (("output_flag", False), ("threads", 1), ("mip_rel_gap", 0.0)):
        model.setOptionValue(option, value)
    gone = [model.addBinary(obj=int(held[:, n].sum()) - len(aged.pods) - 1) for n in range(count)]
    pairs = [(k, n) for k in range(len(sizes)) for n in range(count) if (free[n] >= sizes[k]).all()]
    arrive = {pair: model.addIntegral(ub=int(held[pair[0]].sum())) for pair in pairs}
    for k in range(len(sizes)):
        leaving = model.qsum(int(held[k, n]) * gone[n] for n in range(count) if held[k, n])
        model.addConstr(model.qsum(arrive[k, n] for n in range(count) if (k, n) in arrive) - leaving >= 0)
    for n, r in np.argwhere(free > 0).tolist():
        shares = (sizes[k, r] / free[n, r] * arrive[k, n] for k in range(len(sizes)) if (k, n) in arrive)
        model.addConstr(model.qsum(shares) + gone[n] <= 1)
    # The limit is of cpu time, so that a busy machine gives the same result.
    end = time.process_time() + seconds
    model.cbMipInterrupt.subscribe(lambda event: event.interrupt(time.process_time() > end))
    model.run()
    emptied = [n for n, value in enumerate(model.getSolution().col_value[:count]) if value > 0.5]
    return Result(count - len(emptied), int(held[:, emptied].sum()))


def run(snapshot: Path, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    command = [str(BERTH), *arguments, "--snapshot", str(snapshot)]
    done = subprocess.run(command, input="{}", capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"berth {arguments[0]} exited with {done.returncode}: {done.stderr}")
    return time.perf_counter() - start, done.stdout


def plan(aged: Aged, snapshot: Path, scheduler: str, *flags: str) -> tuple[float, Json]:
    """It checks the plan by its own sums."""
    seconds, text = run(snapshot, "consolidate", "-o", "json", *SCHEDULERS[scheduler], *flags)
    found, homes = json.loads(text), aged.homes.copy()
    for move in found["moves"]:
        homes[int(move["pod"].removeprefix("default/p"))] = int(move["to"][1:])
    emptied = [int(name[1:]) for name in found["remove"]]
    if (aged._replace(homes=homes).free() < 0).any() or np.isin(homes, emptied).any():
        sys.exit(f"the plan for {aged.name} overfills a node, or leaves a pod behind")
    return seconds, found


def measure_quality(clusters: list[Aged], snapshot: Path, solver_seconds: float) -> Json:
    names = ("HiGHS", "sidecar", "Karpenter, steered", "stock", "Karpenter", "stock, as many moves")
    print(f"| Nodes kept (moves) | Lower bound | {' | '.join(names)} |\n{'|---' * (len(names) + 2)}|")
    kept, moves = Counter[str](), Counter[str]()
    for aged in clusters:
        write_snapshot(aged, snapshot)
        plans = {name: plan(aged, snapshot, name)[1] for name in SCHEDULERS}
        row = {name: Result(len(each["kept"]), len(each["moves"])) for name, each in plans.items()}
        row["HiGHS"] = solver(aged, solver_seconds)
        row["Karpenter, steered"], row["Karpenter"] = (
            karpenter(aged, steered=each) for each in (True, False)
        )
        capped = plan(aged, snapshot, "stock", "--max-moves", str(row["Karpenter"].moves))[1]
        row[names[-1]] = Result(len(capped["kept"]), len(capped["moves"]))
        kept.update({name: each.kept for name, each in row.items()}, bound=plans["sidecar"]["lowerBound"])
        moves.update({name: each.moves for name, each in row.items()})
        cells = " | ".join(f"{row[name].kept} ({row[name].moves})" for name in names)
        print(f"| {aged.name} | {plans['sidecar']['lowerBound']} | {cells} |", flush=True)
    print(f"| all | {kept['bound']} | {' | '.join(f'{kept[name]} ({moves[name]:,})' for name in names)} |\n")
    _say(
        "With the sidecar, within 2% of the lower bound",
        kept["sidecar"] <= kept["bound"] * (1 + TARGET_EXCESS),
    )
    _say("Under a stock scheduler, no more nodes than Karpenter's rule", kept["stock"] <= kept["Karpenter"])
    _say("No more moves than Karpenter's rule", max(moves["sidecar"], moves["stock"]) <= moves["Karpenter"])
    return {"kept": kept, "moves": moves}


def measure_time(counts: list[int], snapshot: Path) -> Json:
    print(
        "\n| Nodes | Pods | Scheduler | Kept | Lower bound | `consolidate` | `nodes` | Ratio |\n"
        + "|---" * 8
        + "|"
    )
    rows = []
    for count in counts:
        write_snapshot(aged := generated(count, 0, pods_each=30), snapshot)
        yardstick = run(snapshot, "nodes")[0]
        for name in SCHEDULERS:
            seconds, found = plan(aged, snapshot, name)
            rows.append({"nodes": count, "scheduler": name, "seconds": seconds, "ratio": seconds / yardstick})
            print(
                f"| {count:,} | {len(aged.pods):,} | {name} "
                f"| {len(found['kept']):,} | {found['lowerBound']:,} "
                f"| {seconds:.2f} s | {yardstick:.2f} s | {seconds / yardstick:.1f} x |",
                flush=True,
            )
    _say(f"\nWithin {TARGET_RATIO} times `berth nodes`", all(row["ratio"] <= TARGET_RATIO for row in rows))
    return {"runs": rows}


def _say(target: str, met: bool) -> None:
    print(f"{target}: {'met' if met else 'MISSED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "time"], help="quality, time")
    parser.add_argument("--openb", type=Path, help="a folder with the trace's nodes.csv and pods_*.csv")
    parser.add_argument("--solver-seconds", type=float, default=10)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 5000], help="the sizes that are timed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "cluster.json")
        if "quality" in options.parts:
            clusters = [generated(60, seed, mixed=seed > 1) for seed in range(4)]
            traces = sorted(options.openb.glob("pods_*.csv")) if options.openb else []
            clusters += [from_trace(options.openb, each.name, 60, seed) for seed, each in enumerate(traces)]
            results.save("consolidate", measure_quality(clusters, snapshot, options.solver_seconds))
        if "time" in options.parts:
            results.save("consolidate-time", measure_time(options.nodes, snapshot))


if __name__ == "__main__":
    main()
