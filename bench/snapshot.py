"""Each read-only command on a large JSON snapshot, against orjson parsing the same file.

A command is timed whole, from start to exit. orjson is timed at its best: only `loads`, with the file
already read and the garbage collector off. The two take turns, so a busy machine slows both.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from bench import results
from bench.cluster import Fleet
from bench.shapes import Json

TARGET_RATIO = 3
BERTH = Path(sys.executable).with_name("berth")
PARSE = """
import gc, os, sys, time, orjson
gc.disable()
data = open(sys.argv[1], "rb").read()
start = time.perf_counter()
tree = orjson.loads(data)
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""


def write_snapshot(fleet: Fleet, path: Path, *, compact: bool) -> None:
    """As kubectl prints it: pods by name, keys sorted, indented by four, and without managedFields."""
    fleet.pods.sort(key=lambda pod: pod.key)
    with path.open("wb") as file:
        file.write(b'{\n    "apiVersion": "v1",\n    "items": [')
        for index, item in enumerate(fleet.objects()):
            metadata = {key: value for key, value in item["metadata"].items() if key != "managedFields"}
            options = orjson.OPT_SORT_KEYS | (0 if compact else orjson.OPT_INDENT_2)
            text = orjson.dumps(item | {"metadata": metadata}, option=options)
            if not compact:
                text = (b"\n" + text).replace(b"  ", b"    ").replace(b"\n", b"\n        ")
            file.write(b"," + text if index else text)
        file.write(b'\n    ],\n    "kind": "List"\n}\n')


def manifest(fleet: Fleet, cpu: str) -> Json:
    """A Deployment that spreads itself among a running workload's pods, so that every pod is looked at."""
    metadata = fleet.workloads[0].metadata
    labels = {"app": metadata["labels"]["app"]}
    spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": labels}}
    spec = {
        "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}}}],
        "topologySpreadConstraints": [spread | {"topologyKey": "topology.kubernetes.io/zone"}],
    }
    return {
        "kind": "Deployment",
        "metadata": {"name": "probe", "namespace": metadata["namespace"]},
        "spec": {"template": {"metadata": {"labels": labels}, "spec": spec}},
    }


def commands(fleet: Fleet, folder: Path) -> dict[str, list[str]]:
    small, large = folder / "small.json", folder / "large.json"
    small.write_text(json.dumps(manifest(fleet, "250m")))
    large.write_text(json.dumps(manifest(fleet, "30")))
    return {
        "nodes": ["nodes"],
        "nodes -o json": ["nodes", "-o", "json"],
        "explain": ["explain", "--allow-unchecked", "-f", str(large)],
        "capacity": ["capacity", "--allow-unchecked", "-f", str(small)],
        "audit": ["audit", "--scheduler-name", "default-scheduler"],
        "apps": ["apps"],
        "apps -o json": ["apps", "-o", "json"],
    }


def time_command(arguments: list[str], snapshot: Path) -> float:
    command = [str(BERTH), *arguments, "--snapshot", str(snapshot), "--policy", "-"]
    start = time.perf_counter()
    done = subprocess.run(command, input="{}", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"berth {arguments[0]} exited with {done.returncode}: {done.stderr}")
    return time.perf_counter() - start


def time_orjson(snapshot: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", PARSE, snapshot]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, help="default: 30 for each node")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compact", action="store_true", help="no indentation, unlike kubectl")
    options = parser.parse_args()
    fleet = Fleet(options.nodes, options.pods or 30 * options.nodes)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "cluster.json")
        write_snapshot(fleet, snapshot, compact=options.compact)
        size = {
            "nodes": len(fleet.nodes),
            "pods": len(fleet.pods),
            "megabytes": snapshot.stat().st_size // 10**6,
        }
        print("{nodes:,} nodes, {pods:,} pods, {megabytes:,} MB\n".format(**size))
        print("| Command | Seconds | orjson | Ratio |\n|---|---|---|---|")
        for name, arguments in commands(fleet, Path(folder)).items():
            runs = [(time_orjson(snapshot), time_command(arguments, snapshot)) for _ in range(options.rounds)]
            parse, seconds = map(statistics.median, zip(*runs, strict=True))
            rows.append({"command": name, "seconds": seconds, "orjson": parse, "ratio": seconds / parse})
            print(
                f"| `{name}` | {seconds:.2f} | {parse:.2f} | {seconds / parse:.2f} x |",
                flush=True,
            )
    results.save("snapshot-compact" if options.compact else "snapshot", size | {"runs": rows})
    met = all(row["ratio"] <= TARGET_RATIO for row in rows)
    print(f"\nEvery command within {TARGET_RATIO} times orjson: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
